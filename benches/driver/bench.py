"""What the scenarios share: the servers, the backlogs, and taking turns."""

import itertools
import json
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from .backlog import SEOUL, Backlog, Workload
from .clients import Redis
from .processes import TARGET, Command, Failure, run
from .report import Report, say
from .servers import Postgres, start_kafka, start_redis

T = TypeVar("T")

CONTENDERS = {
    "tallyd": "tallyd",
    "baseline": "the baseline",
    "bare": "the bare limit",
    "spring-plain": "plain Spring",
    "spring-tuned": "tuned Spring",
    "streams": "Kafka Streams",
    "flink": "Flink",
}


class Bench:
    """Each server starts, and each backlog is produced, when a scenario first asks for it."""

    def __init__(self, folder: Path, cleanup: ExitStack, runs: int, only: set[str], scale: float) -> None:
        self.folder = folder
        self.runs = runs
        self.only = only
        self.scale = scale
        self.report = Report()
        self.tools = TARGET / "release/bench-tools"
        # One moment for the whole run, so that a prefix holds the same events as its backlog.
        self.now = time.time()
        self._cleanup = cleanup
        self._serial = itertools.count(1)
        self._topics: dict[tuple[Workload, int], Backlog] = {}

    @cached_property
    def brokers(self) -> str:
        say("starting Kafka")
        return start_kafka(self.folder, self._cleanup)

    @cached_property
    def redis(self) -> Redis:
        return start_redis(self.folder, self._cleanup)

    @cached_property
    def postgres(self) -> Postgres:
        return Postgres(self.folder, self._cleanup)

    def tool(self, name: str, **options: object) -> Any:
        return json.loads(run(self.tool_command(name, **options)) or "null")

    def tool_command(self, name: str, **options: object) -> Command:
        flags = {f"--{key.replace('_', '-')}": value for key, value in options.items() if value is not False}
        return [self.tools, name, *(flag if value is True else f"{flag}={value}" for flag, value in flags.items())]

    def fresh_name(self, prefix: str) -> str:
        return f"{prefix}{next(self._serial)}"

    def scaled(self, events: int) -> int:
        return max(1000, round(events * self.scale))

    def seconds(self, seconds: int) -> int:
        """A duration that a small scale shortens and a large one leaves alone."""
        return max(1, round(seconds * min(1, self.scale)))

    def empty_topic(self, prefix: str) -> str:
        topic = self.fresh_name(prefix)
        self.tool("create", brokers=self.brokers, topic=topic)
        return topic

    def topic(self, workload: Workload, copies: int = 1) -> Backlog:
        """A topic that holds the workload `copies` times over."""
        if (workload, copies) not in self._topics:
            topic = self.empty_topic(workload.kind)
            for _ in range(copies):
                truth = self._generate(workload, brokers=self.brokers, topic=topic)
            backlog = replace(Backlog.from_truth(workload.kind, topic, truth, copies), ids=workload.ids)
            if truth["stored"] != backlog.events:
                raise Failure(f"Kafka took {truth['stored']:,} of {backlog.events:,} events")
            self._topics[workload, copies] = backlog
        return self._topics[workload, copies]

    @contextmanager
    def file(self, workload: Workload) -> Iterator[Backlog]:
        path = self.folder / f"{self.fresh_name(workload.kind)}.jsonl"
        try:
            yield Backlog.from_truth(workload.kind, str(path), self._generate(workload, file=path))
        finally:
            path.unlink(missing_ok=True)

    @contextmanager
    def attempt(self, what: str) -> Iterator[None]:
        """Reports a failure and goes on."""
        try:
            yield
        except Exception as error:  # noqa: BLE001
            self.report.fail(what, error)

    def take_turns(self, measures: Mapping[str, Callable[[], T]]) -> dict[str, list[T]]:
        """Goes round the measures once for each run, so that a slow minute of the machine hits all alike.

        A measure that fails once has no results at all: a speed counts only if it was always right.
        """
        results: dict[str, list[T]] = {name: [] for name in measures}
        for turn in range(self.runs):
            for name, measure in measures.items():
                if len(results[name]) == turn:
                    say(f"run {turn + 1}: {name}")
                    with self.attempt(name):
                        results[name].append(measure())
        return {name: runs if len(runs) == self.runs else [] for name, runs in results.items()}

    def _generate(self, workload: Workload, **destination: object) -> Any:
        first = self.scaled(workload.first or workload.count)
        say(f"generating {first:,} {workload.kind}")
        midnight = datetime.fromtimestamp(self.now, SEOUL).replace(hour=0, minute=0, second=0, microsecond=0)
        until = int((midnight.timestamp() if workload.whole_days else self.now) * 1000)
        return self.tool(
            "generate",
            kind=workload.kind,
            routes=workload.routes,
            services=workload.services,
            ids=workload.ids,
            every_route=workload.every_route,
            uuids=workload.uuids,
            foreign=workload.foreign,
            players=workload.players,
            deep=workload.deep,
            encoding=workload.encoding,
            count=self.scaled(workload.count),
            first=first,
            since=until - workload.hours * 3_600_000,
            until=until,
            **destination,
        )
