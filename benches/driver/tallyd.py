"""tallyd as a contender, driven only through its commands, settings, routes and keys."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .backlog import Backlog, Counts, Kind
from .clients import get
from .drain import Contender
from .processes import TARGET, Child, Command, Failure, free_port, run

BINARY = Path(os.environ.get("TALLYD") or TARGET / "release/tallyd").resolve()
TOKEN = "a-token-for-the-benchmark-only-0123456789"


class Tallyd(Contender):
    """Each namespace has a PostgreSQL database of the same name."""

    def reset(self, *backlogs: Backlog) -> None:
        super().reset(*backlogs)
        self.bench.postgres.psql("postgres", f"create database {self.namespace}")

    def start(self) -> None:
        def topics(kind: Kind) -> str:
            return json.dumps([backlog.source for backlog in self.backlogs if backlog.kind == kind])

        command = self._command(
            "worker",
            # A static member gets its partitions back at once after a crash. The peers are such members too.
            'kafka.properties."group.instance.id" = "bench"',
            'kafka.properties."session.timeout.ms" = "6000"',
            f"latency.topics = {topics('timings')}",
            f"ranking.topics = {topics('reservations')}",
            "ranking.accommodation_topics = []",
            "statistics.topics = []",
        )
        self.process = Child(command, self.bench.folder / f"tallyd-worker-{self.namespace}.log")

    def stop(self) -> None:
        self.process.stop()

    def checkpoints(self, kind: Kind) -> str:
        return f"{self.namespace}:{{{'latency' if kind == 'timings' else 'ranking'}}}:checkpoints"

    def progress(self, backlog: Backlog) -> int:
        flat = self.bench.redis.call("HGETALL", self.checkpoints(backlog.kind))
        partitions = (value for field, value in zip(flat[::2], flat[1::2]) if field.startswith(f"{backlog.source}:"))
        return sum(int(json.loads(checkpoint)["next"]) for checkpoint in partitions)

    def counts(self, backlog: Backlog) -> Counts:
        if backlog.kind == "reservations":
            return self.bench.redis.counts_by_day(f"{self.namespace}:{{ranking}}:daily:")
        counts: dict[str, int] = {}
        with self.serving() as address:
            for day in {key.partition("|")[0] for key in backlog.exact}:
                answer = json.loads(get(address, f"/api/v1/admin/latency/routes?date={day}&limit=2000", TOKEN))
                counts |= {f"{day}|{route['route']}": route["count"] for route in answer["routes"]}
        return counts

    @contextmanager
    def serving(self) -> Iterator[str]:
        """Runs the read API, and yields its address."""
        address = f"127.0.0.1:{free_port()}"
        command = self._command("serve", f'http.listen = "{address}"', f'http.admin_token = "{TOKEN}"')
        with Child(command, self.bench.folder / f"tallyd-serve-{self.namespace}.log") as server:
            server.await_ready(lambda: get(address, "/readyz"))
            yield address

    def replay(self, file: Path | str) -> None:
        summary = json.loads(run([*self._command("replay"), file, "--json"]))
        if summary["expired"] or summary["rejected"]:
            raise Failure(f"replay did not apply every event: {summary}")

    def _command(self, name: str, *settings: str) -> Command:
        common = (
            f'namespace = "{self.namespace}"',
            'time_zone = "Asia/Seoul"',
            f'kafka.brokers = "{self.bench.brokers}"',
            f'redis.url = "{self.bench.redis.url}"',
            f'database.url = "{self.bench.postgres.url(self.namespace)}"',
        )
        config = self.bench.folder / f"tallyd-{name}-{self.namespace}.toml"
        config.write_text("\n".join((*common, *settings, "")))
        return [BINARY, name, "--config", config]
