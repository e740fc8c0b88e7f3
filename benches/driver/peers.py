"""The JVMs of benches/peers as contenders. One stays up, and warm, from run to run."""

import json
from abc import abstractmethod
from typing import Self

from .backlog import Backlog, Counts, by_page
from .bench import Bench
from .drain import Contender, require_boards, require_scores
from .processes import ROOT, Child, free_port

# The parallel collector is the one made for throughput. Standard output is kept for replies.
JVM_OPTIONS = ["-XX:+UseParallelGC", "-XX:-UsePerfData", "-Xlog:disable", "-Xlog:all=warning:stderr"]


class Peer(Contender):
    # Left alone, a JVM may take a quarter of the machine's memory, which would flatter tallyd.
    heap = "512m"

    def __init__(self, bench: Bench, module: str, *arguments: str) -> None:
        super().__init__(bench)
        jar = ROOT / f"benches/peers/{module}/target/{module}.jar"
        options = [*JVM_OPTIONS, f"-Xmx{self.heap}", f"-Djava.io.tmpdir={bench.folder}"]
        self._command = ["java", *options, "-jar", jar, *arguments]
        self._log = bench.folder / f"{bench.fresh_name(module)}.log"

    def __enter__(self) -> Self:
        self._launch()
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()

    def start(self) -> None:
        if not self.process.is_running():
            self._launch()
        self._subscribe()

    def stop(self) -> None:
        self.process.ask("stop")

    def progress(self, backlog: Backlog) -> int:
        return int(self.process.ask(f"progress {backlog.source}"))

    @abstractmethod
    def _subscribe(self) -> None: ...

    def _launch(self) -> None:
        self.process = Child(self._command, self._log, talks=True)
        if (greeting := self.process.read_line()) != "ready":
            self.process.kill()
            raise self.process.failure(f"said {greeting!r}")


class Spring(Peer):
    deduplicates = False

    def __init__(self, bench: Bench, design: str) -> None:
        port = free_port()
        super().__init__(
            bench,
            "spring",
            f"--server.port={port}",
            f"--spring.data.redis.url={bench.redis.url}",
            f"--spring.kafka.bootstrap-servers={bench.brokers}",
        )
        self.address = f"127.0.0.1:{port}"
        self._design = design

    def counts(self, backlog: Backlog) -> Counts:
        return self.bench.redis.counts_by_day(f"{self.namespace}:{'routes' if backlog.kind == 'timings' else 'daily'}:")

    def _subscribe(self) -> None:
        for backlog in self.backlogs:
            self.process.ask(f"start {self.namespace} {self._design} {backlog.kind} {backlog.source}")


class Streams(Peer):
    def __init__(self, bench: Bench) -> None:
        super().__init__(bench, "streams", bench.brokers, str(bench.folder / "streams-state"))

    def counts(self, backlog: Backlog) -> Counts:
        return dict(json.loads(self.process.ask(f"counts {backlog.source}")))

    def _subscribe(self) -> None:
        topics = " ".join(f"{'timings-with-ids' if each.ids else each.kind} {each.source}" for each in self.backlogs)
        self.process.ask(f"start {self.namespace} {topics}")


class Flink(Peer):
    """Ranks one topic, and takes timings as views. Its boards are named as tallyd's are."""

    heap = "1g"  # It holds the ids, which the others keep outside their heaps or not at all.

    def __init__(self, bench: Bench) -> None:
        super().__init__(bench, "flink", bench.brokers, bench.redis.url, str(bench.folder / "flink-checkpoints"))

    def counts(self, backlog: Backlog) -> Counts:
        return self.bench.redis.counts_by_day(f"{self.namespace}:day:")

    def check(self, backlog: Backlog) -> None:
        if backlog.boards:
            require_scores(self.bench.redis, f"{self.namespace}:", backlog.boards)
            return
        daily = by_page(backlog) if backlog.kind == "timings" else backlog.exact
        require_boards(self.bench.redis, f"{self.namespace}:", daily, backlog.segments)

    def _subscribe(self) -> None:
        (backlog,) = self.backlogs
        self.process.ask(f"start {self.namespace} {backlog.kind} {backlog.source}")


def peer(bench: Bench, name: str) -> Peer:
    if name == "flink":
        return Flink(bench)
    return Streams(bench) if name == "streams" else Spring(bench, name.removeprefix("spring-"))
