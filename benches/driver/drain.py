"""Timing a contender through a backlog, and checking its counts."""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from .backlog import Backlog, Counts, require_counts
from .bench import Bench
from .processes import Child

POLL_SECONDS = 0.02
STALL_SECONDS = 60


class Contender(ABC):
    """A consumer that counts events."""

    deduplicates = True
    process: Child

    def __init__(self, bench: Bench) -> None:
        self.bench = bench
        self.namespace = ""
        self.backlogs: Sequence[Backlog] = ()

    @contextmanager
    def consuming(self, *backlogs: Backlog) -> Iterator[None]:
        """Reads the topics from their start, under a new name and into an empty Redis."""
        self.reset(*backlogs)
        self.start()
        try:
            yield
        except BaseException:
            self.process.kill()
            raise
        self.stop()

    def reset(self, *backlogs: Backlog) -> None:
        self.bench.redis.call("FLUSHALL", "SYNC")
        self.namespace = self.bench.fresh_name("run")
        self.backlogs = backlogs

    def check(self, backlog: Backlog) -> None:
        """Holds the contender to what its own design should give."""
        require_counts(self.counts(backlog), backlog.exact if self.deduplicates else backlog.with_duplicates)

    @abstractmethod
    def start(self) -> None:
        """Starts consuming, or resumes after `process` was killed."""

    @abstractmethod
    def stop(self) -> None: ...

    @abstractmethod
    def progress(self, backlog: Backlog) -> int:
        """How many of its events are done."""

    @abstractmethod
    def counts(self, backlog: Backlog) -> Counts: ...


@dataclass(frozen=True)
class Drain:
    rate: float  # events a second
    resident_mb: float = 0  # the peak
    redis_bytes: int = 0
    redis_micros: float = 0  # of its CPU, for each event


def watch(contender: Contender) -> Iterator[list[int]]:
    """Yields the progress in each backlog, every poll, until all are done."""
    before: list[int] = []
    moved = time.monotonic()
    while True:
        contender.process.require_running()
        done = [contender.progress(backlog) for backlog in contender.backlogs]
        yield done
        if all(events >= backlog.events for events, backlog in zip(done, contender.backlogs)):
            return
        if done != before:
            before, moved = done, time.monotonic()
        elif time.monotonic() - moved > STALL_SECONDS:
            raise contender.process.failure(f"stood at {done} events for {STALL_SECONDS} s")
        time.sleep(POLL_SECONDS)


def drain(contender: Contender, backlog: Backlog, rest: float = 0) -> Drain:
    """Times all but the first tenth, which leaves out starting up and joining the group.

    The contender then idles for `rest` seconds before its counts and Redis's memory are read.
    """
    redis = contender.bench.redis
    samples: list[tuple[float, int]] = []
    resident = 0
    with contender.consuming(backlog):
        cpu_before = redis.cpu_seconds()
        samples.append((time.perf_counter(), 0))
        for (done,) in watch(contender):
            samples.append((time.perf_counter(), done))
            resident = max(resident, contender.process.resident_bytes())
        cpu = redis.cpu_seconds() - cpu_before
        time.sleep(rest)
        contender.check(backlog)

    # A backlog so small that no poll saw it half done is timed from the poll before its end. A contender
    # that is one event short may only be finishing its writes, so that counts as the end here.
    under_way = [sample for sample in samples if sample[1] < backlog.events - 1]
    start, skipped = next((sample for sample in under_way if sample[1] >= backlog.events / 10), under_way[-1])
    rate = (backlog.events - skipped) / (samples[-1][0] - start)
    filled = redis.used_bytes()
    redis.call("FLUSHALL", "SYNC")
    return Drain(rate, resident / 1e6, filled - redis.used_bytes(), cpu * 1e6 / backlog.events)
