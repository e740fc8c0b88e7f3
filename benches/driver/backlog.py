"""Generated events and their true counts."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, Self

from .processes import Failure

Kind = Literal["timings", "reservations"]

# By `<date>|<route or accommodation>`.
Counts = Mapping[str, int]


@dataclass(frozen=True)
class Workload:
    """`count` events in time order. `first` keeps only a prefix, for a contender that is slow."""

    kind: Kind
    count: int
    routes: int = 50
    first: int | None = None

    @property
    def hours(self) -> int:
        """How far back the events reach."""
        return 36 if self.kind == "timings" else 14 * 24


@dataclass(frozen=True)
class Backlog:
    kind: Kind
    source: str  # a topic or a file
    events: int
    reservations: int  # distinct ones
    exact: Counts
    with_duplicates: Counts

    @classmethod
    def from_truth(cls, kind: Kind, source: str, truth: dict[str, Any], copies: int = 1) -> Self:
        """Reads what the tools print. Only timings, which have no id, count again in each copy."""
        exact = {key: count * copies for key, count in truth["exact"].items()}
        with_duplicates = {key: count + truth["duplicates"].get(key, 0) for key, count in exact.items()}
        return cls(kind, source, truth["events"] * copies, truth["reservations"], exact, with_duplicates)


def distance(counts: Counts, expected: Counts) -> int:
    """The sum of every count's error, so that one too high cannot hide one too low."""
    return sum(abs(counts.get(key, 0) - expected.get(key, 0)) for key in {*counts, *expected})


def require_counts(counts: Counts, expected: Counts) -> None:
    if off := distance(counts, expected):
        key = min(key for key in {*counts, *expected} if counts.get(key, 0) != expected.get(key, 0))
        raise Failure(f"the counts are off by {off:,}; {key} is {counts.get(key, 0)}, not {expected.get(key, 0)}")
