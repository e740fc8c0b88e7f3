"""Timing a contender through a backlog, and checking its counts."""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field

from .backlog import Backlog, Counts, by_week, require_counts
from .bench import Bench
from .clients import Redis
from .pings import Delays, pinging
from .processes import Child

POLL_SECONDS = 0.02
STALL_SECONDS = 60


class Contender(ABC):
    """A consumer that counts events."""

    deduplicates = True
    poll_seconds = POLL_SECONDS
    process: Child

    def __init__(self, bench: Bench) -> None:
        self.bench = bench
        self.shards: Sequence[Redis] = [bench.redis]  # or the primaries of a cluster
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
        for shard in self.shards:
            shard.call("FLUSHALL", "SYNC")
        self.namespace = self.bench.fresh_name("run")
        self.backlogs = backlogs

    def check(self, backlog: Backlog) -> None:
        """Holds the contender to what its own design should give."""
        require_counts(self.counts(backlog), backlog.exact if self.deduplicates else backlog.with_duplicates)

    def delete_ledgers(self, backlog: Backlog, shard: Redis) -> int:
        """Deletes the ids that the contender keeps on the shard, and returns the bytes freed."""
        return 0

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
    shard_bytes: Sequence[int] = ()
    shard_micros: Sequence[float] = ()  # of each one's CPU, for each event
    ledger_bytes: int = 0  # the part of `redis_bytes` that holds ids
    pings: Delays = field(default_factory=dict)  # if the drain was pinged

    @property
    def redis_bytes(self) -> int:
        return sum(self.shard_bytes)

    @property
    def redis_micros(self) -> float:
        return sum(self.shard_micros)


def require_boards(redis: Redis, prefix: str, daily: Counts, segments: Mapping[str, Counts]) -> None:
    """Checks a ranking's daily and weekly boards, overall and of those segments."""
    places = [(prefix, "", daily), *((f"{prefix}segment:", f":{name}", counts) for name, counts in segments.items())]
    for start, end, counts in places:
        require_counts(redis.counts_by_day(f"{start}day:", end), counts)
        require_counts(redis.counts_by_day(f"{start}week:", end), by_week(counts))


def require_scores(redis: Redis, prefix: str, boards: Mapping[str, Counts]) -> None:
    """Checks the boards of a ranking that does not sum, whose weeks are therefore given."""
    for period, scores in boards.items():
        require_counts(redis.counts_by_day(f"{prefix}{period}:"), scores)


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
        time.sleep(contender.poll_seconds)


def drain(contender: Contender, backlog: Backlog, rest: float = 0, *, pinged: bool = False) -> Drain:
    """Times all but the first tenth, which leaves out starting up and joining the group.

    The contender then idles for `rest` seconds before its counts and Redis's memory are read.
    With `pinged`, another client times Redis's PING from the first progress to the last.
    """
    samples: list[tuple[float, int]] = []
    resident = 0
    pings: Delays | None = None
    with contender.consuming(backlog):
        shards = contender.shards
        cpu_before = [shard.cpu_seconds() for shard in shards]
        samples.append((time.perf_counter(), 0))
        with ExitStack() as probe:
            for (done,) in watch(contender):
                samples.append((time.perf_counter(), done))
                resident = max(resident, contender.process.resident_bytes())
                # Pings to an idle Redis would dilute the percentiles.
                if pinged and pings is None and done > 0:
                    pings = probe.enter_context(pinging(contender.bench))
        micros = [(shard.cpu_seconds() - before) * 1e6 / backlog.events for shard, before in zip(shards, cpu_before)]
        time.sleep(rest)
        contender.check(backlog)

    # A backlog so small that no poll saw it half done is timed from the poll before its end. A contender
    # that is one event short may only be finishing its writes, so that counts as the end here.
    under_way = [sample for sample in samples if sample[1] < backlog.events - 1]
    start, skipped = next((sample for sample in under_way if sample[1] >= backlog.events / 10), under_way[-1])
    rate = (backlog.events - skipped) / (samples[-1][0] - start)

    ledger_bytes = [contender.delete_ledgers(backlog, shard) for shard in shards]
    shard_bytes = [freed + empty(shard) for shard, freed in zip(shards, ledger_bytes)]
    return Drain(rate, resident / 1e6, shard_bytes, micros, sum(ledger_bytes), pings or {})


def empty(redis: Redis) -> int:
    """Returns the bytes that this freed."""
    return redis.bytes_freed_by("FLUSHALL", "SYNC")
