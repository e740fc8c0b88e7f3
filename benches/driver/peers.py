"""The JVMs of benches/peers as contenders. One stays up, and warm, from run to run."""

import json
from abc import abstractmethod
from typing import Self

from .backlog import Backlog, Counts
from .bench import Bench
from .drain import Contender
from .processes import ROOT, Child, free_port

# Left alone, a JVM may take a quarter of the machine's memory, which would flatter tallyd. The
# parallel collector is the one made for throughput. Standard output is kept for replies.
JVM_OPTIONS = ["-Xmx512m", "-XX:+UseParallelGC", "-XX:-UsePerfData", "-Xlog:disable", "-Xlog:all=warning:stderr"]


class Peer(Contender):
    def __init__(self, bench: Bench, module: str, *arguments: str) -> None:
        super().__init__(bench)
        jar = ROOT / f"benches/peers/{module}/target/{module}.jar"
        self._command = ["java", *JVM_OPTIONS, f"-Djava.io.tmpdir={bench.folder}", "-jar", jar, *arguments]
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


def peer(bench: Bench, name: str) -> Peer:
    return Streams(bench) if name == "streams" else Spring(bench, name.removeprefix("spring-"))
