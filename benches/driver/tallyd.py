"""tallyd as a contender, driven only through its commands, settings, routes and keys."""

import json
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .backlog import Backlog, Counts, Kind, require_counts
from .bench import Bench
from .clients import Redis, get, owner
from .drain import POLL_SECONDS, Contender, require_boards, require_scores
from .processes import TARGET, Child, Command, Failure, free_port, run

BINARIES = {"tallyd": Path(os.environ.get("TALLYD") or TARGET / "release/tallyd").resolve()}
if baseline := os.environ.get("TALLYD_BASELINE"):
    BINARIES["baseline"] = Path(baseline).resolve()
TOKEN = "a-token-for-the-benchmark-only-0123456789"
# Release 0.2.0, which may be the baseline, has the second name.
LEDGER_KEYS = ("ids", "ledger")


def pending_keys(prefix: str) -> list[str]:
    """While any of these keys exists, some committed records are not yet on the ranking's boards."""
    return [f"{prefix}inbox", f"{prefix}journal", f"{prefix}sightings"]


class Tallyd(Contender):
    """Each namespace has a PostgreSQL database of the same name, unless another is given."""

    server: Child  # while it is serving

    def __init__(
        self, bench: Bench, name: str = "tallyd", settings: Sequence[str] = (), database: str | None = None
    ) -> None:
        super().__init__(bench)
        self._database = database
        self._binary = BINARIES[name]
        self._settings = settings

    def reset(self, *backlogs: Backlog) -> None:
        super().reset(*backlogs)
        if self._database is None:
            self.bench.postgres.psql("postgres", f"create database {self.namespace}")

    def start(self) -> None:
        command = self._command(
            "worker",
            # A static member gets its partitions back at once after a crash. The peers are such members too.
            'kafka.properties."group.instance.id" = "bench"',
            'kafka.properties."session.timeout.ms" = "6000"',
            *self._subscriptions(),
        )
        self.process = Child(command, self.bench.folder / f"tallyd-worker-{self.namespace}.log")

    def stop(self) -> None:
        self.process.stop()

    def prefixes(self, kind: Kind) -> list[str]:
        """How the keys begin, for each projection that reads such events."""
        return [f"{self.namespace}:{{{'latency' if kind == 'timings' else 'ranking'}}}:"]

    def progress(self, backlog: Backlog) -> int:
        """The mean of the projections. The last event is not done while records wait under `pending_keys`."""
        committed = 0
        for shard in self.shards:
            reads = [("HGETALL", f"{prefix}checkpoints") for prefix in self._prefixes_on(shard, backlog.kind)]
            for flat in shard.pipeline(reads):
                for partition, checkpoint in zip(flat[::2], flat[1::2]):
                    if partition.startswith(f"{backlog.source}:"):
                        committed += int(json.loads(checkpoint)["next"])

        done = committed // len(self.prefixes(backlog.kind))
        if done == backlog.events and self._has_pending_records(backlog.kind):
            return done - 1
        return done

    def delete_ledgers(self, backlog: Backlog, shard: Redis) -> int:
        keys = [f"{prefix}{name}" for prefix in self._prefixes_on(shard, backlog.kind) for name in LEDGER_KEYS]
        return sum(shard.bytes_freed_by("DEL", key) for key in keys if shard.call("EXISTS", key))

    def counts(self, backlog: Backlog) -> Counts:
        if backlog.kind == "reservations":
            (prefix,) = self.prefixes(backlog.kind)
            return owner(self.shards, prefix).counts_by_day(f"{prefix}daily:")
        counts: dict[str, int] = {}
        with self.serving() as address:
            for day in {key.partition("|")[0] for key in backlog.exact}:
                answer = json.loads(get(address, f"/api/v1/admin/latency/routes?date={day}&limit=2000", TOKEN))
                counts |= {f"{day}|{route['route']}": route["count"] for route in answer["routes"]}
        return counts

    @contextmanager
    def serving(self, *settings: str) -> Iterator[str]:
        """Runs the read API, and yields its address. With further settings, it knows the topics too."""
        address = f"127.0.0.1:{free_port()}"
        own = (*settings, *self._subscriptions()) if settings else ()
        command = self._command("serve", f'http.listen = "{address}"', f'http.admin_token = "{TOKEN}"', *own)
        with Child(command, self.bench.folder / f"tallyd-serve-{self.namespace}.log") as server:
            server.await_ready(lambda: get(address, "/readyz"))
            self.server = server
            yield address

    def replay(self, file: Path | str, *options: str) -> dict[str, Any]:
        summary: dict[str, Any] = json.loads(run([*self._command("replay"), file, *options, "--json"]))
        if summary["expired"] or summary["rejected"]:
            raise Failure(f"replay did not apply every event: {summary}")
        return summary

    def replaying(self, file: Path, *options: str) -> Child:
        command = [*self._command("replay"), file, *options]
        return Child(command, self.bench.folder / f"tallyd-replay-{self.namespace}.log")

    def erase(self, item: str) -> None:
        run([*self._command("erase"), "--item", item])

    def rebuilding(self, feature: str) -> Child:
        command = [*self._command("replay", *self._subscriptions()), "--rebuild", "--only", feature]
        return Child(command, self.bench.folder / f"tallyd-rebuild-{self.namespace}.log")

    def send(self, file: Path | str, *options: str) -> None:
        """Publishes to the topic of its backlog. A rejected record makes the command fail."""
        run([*self._send_command(), file, *options])

    def sending(self, *options: str) -> Child:
        """Publishes each line that the child is told, to the topic of its backlog."""
        log = self.bench.folder / f"tallyd-send-{self.namespace}.log"
        return Child([*self._send_command(), "-", *options], log, talks=True)

    def _prefixes_on(self, shard: Redis, kind: Kind) -> list[str]:
        return [prefix for prefix in self.prefixes(kind) if owner(self.shards, prefix) is shard]

    def _has_pending_records(self, kind: Kind) -> bool:
        for shard in self.shards:
            reads = [("EXISTS", *pending_keys(prefix)) for prefix in self._prefixes_on(shard, kind)]
            if any(shard.pipeline(reads)):
                return True
        return False

    def _send_command(self) -> Command:
        # As the other backlogs are: even over the partitions, and in batches that a live producer could fill.
        producer = {"sticky.partitioning.linger.ms": 0, "batch.num.messages": 1000}
        settings = (f'kafka.properties."{name}" = "{value}"' for name, value in producer.items())
        return self._command("send", *settings, *self._subscriptions())

    def _subscriptions(self) -> list[str]:
        def topics(kind: Kind) -> str:
            return json.dumps([backlog.source for backlog in self.backlogs if backlog.kind == kind])

        return [
            f"latency.topics = {topics('timings')}",
            f"ranking.topics = {topics('reservations')}",
            "ranking.accommodation_topics = []",
            "statistics.topics = []",
        ]

    def _command(self, name: str, *settings: str) -> Command:
        urls = ",".join(shard.url for shard in self.shards)
        common = (
            f'namespace = "{self.namespace}"',
            'time_zone = "Asia/Seoul"',
            f'kafka.brokers = "{self.bench.brokers}"',
            f'redis.url = "{urls}"',
            f"redis.cluster = {json.dumps(len(self.shards) > 1)}",
            f'database.url = "{self._database or self.bench.postgres.url(self.namespace)}"',
        )
        config = self.bench.folder / f"tallyd-{name}-{self.namespace}.toml"
        config.write_text("\n".join((*common, *self._settings, *settings, "")))
        return [self._binary, name, "--config", config]


@dataclass(frozen=True)
class Ranking:
    name: str
    settings: Sequence[str]
    expected: Callable[[Backlog], Counts] = lambda backlog: backlog.exact  # its daily boards, if it sums


class Declared(Tallyd):
    """Public rankings that each read every backlog, and no built-in feature."""

    def __init__(
        self,
        bench: Bench,
        *rankings: Ranking,
        name: str = "tallyd",
        settings: Sequence[str] = (),
        database: str | None = None,
    ) -> None:
        lines = (f"rankings.{each.name}.{line}" for each in rankings for line in (*each.settings, "public = true"))
        super().__init__(bench, name, settings=["features = []", *lines, *settings], database=database)
        self._rankings = rankings
        # A poll reads every ranking's checkpoints, so frequent polls of many rankings would slow the drain.
        self.poll_seconds = POLL_SECONDS * max(1, len(rankings) / 10)

    def prefixes(self, kind: Kind) -> list[str]:
        return [f"{self.namespace}:{{rankings:{each.name}}}:" for each in self._rankings]

    def check(self, backlog: Backlog) -> None:
        for each, prefix in zip(self._rankings, self.prefixes(backlog.kind)):
            shard = owner(self.shards, prefix)
            if backlog.boards:
                require_scores(shard, prefix, backlog.boards)
            elif any(line.startswith("periods") for line in each.settings):
                require_counts(shard.counts_by_day(f"{prefix}day:"), each.expected(backlog))
            else:
                require_boards(shard, prefix, each.expected(backlog), backlog.segments)

    def _subscriptions(self) -> list[str]:
        topics = json.dumps([backlog.source for backlog in self.backlogs])
        return [f"rankings.{each.name}.topics = {topics}" for each in self._rankings]
