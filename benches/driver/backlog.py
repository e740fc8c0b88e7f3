"""Generated events and their true counts."""

import json
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date, timedelta, timezone
from typing import Any, Literal, Self

from .processes import Failure

SEOUL = timezone(timedelta(hours=9))

Kind = Literal["timings", "reservations", "order-lines", "orders", "games", "visits"]

# By `<date>|<route, accommodation or product>`.
Counts = Mapping[str, int]
# Scores and their items, the greatest first.
Board = list[tuple[int, str]]


@dataclass(frozen=True)
class Workload:
    """`count` events in time order. `first` keeps only a prefix, for a contender that is slow."""

    kind: Kind
    count: int
    routes: int = 50
    first: int | None = None
    days: int | None = None
    every_route: bool = False  # half of the timings go round the routes, so that none is left out
    uuids: bool = False
    foreign: bool = False  # timings that need a mapping
    services: int = 0  # each has `routes` routes, whose names no other has
    ids: bool = False  # of timings or games; a tenth of the events are duplicates, and games are retracted too
    encoding: str = "json"  # of timings; or avro, protobuf or otlp
    whole_days: bool = False  # the events end at the last midnight
    players: int = 100_000  # of games
    deep: bool = False  # players are equally busy, and half of the retractions take a player's best game

    @property
    def hours(self) -> int:
        """How far back the events reach."""
        if self.days:
            return self.days * 24
        return 36 if self.kind == "timings" else 14 * 24


@dataclass(frozen=True)
class Backlog:
    kind: Kind
    source: str  # a topic or a file
    events: int = 0
    reservations: int = 0  # distinct ones
    exact: Counts = field(default_factory=dict)
    with_duplicates: Counts = field(default_factory=dict)
    cancellations: Counts = field(default_factory=dict)  # which both of those have taken off
    ids: bool = False  # timings have a requestId
    segments: Mapping[str, Counts] = field(default_factory=dict)  # `exact`, by `<field>:<value>`
    boards: Mapping[str, Counts] = field(default_factory=dict)  # by kind of period, for scores that are not sums

    @classmethod
    def from_truth(cls, kind: Kind, source: str, truth: dict[str, Any], copies: int = 1) -> Self:
        """Reads what the tools print. Only timings without ids count again in each copy."""
        exact = {key: count * copies for key, count in truth["exact"].items()}
        with_duplicates = {key: count + truth["duplicates"].get(key, 0) for key, count in exact.items()}
        events = truth["events"] * copies
        cancellations = truth["cancellations"]
        boards = truth["boards"]
        return cls(kind, source, events, truth["reservations"], exact, with_duplicates, cancellations, boards=boards)


def added(*parts: Counts) -> Counts:
    total: Counter[str] = Counter()
    for part in parts:
        total.update(part)
    return total


def by_week(counts: Counts) -> Counts:
    """Under the dates of their Mondays."""
    weeks: Counter[str] = Counter()
    for key, count in counts.items():
        day = date.fromisoformat(key[:10])
        weeks[f"{day - timedelta(days=day.weekday())}{key[10:]}"] += count
    return weeks


def by_page(timings: Backlog) -> Counts:
    """A timing stands for a view, and its route for the page."""
    return {key.replace("|GET ", "|"): count for key, count in timings.exact.items()}


def board(counts: Counts) -> Board:
    """Of all the days together."""
    scores: Counter[str] = Counter()
    for key, count in counts.items():
        scores[key.partition("|")[2]] += count
    return sorted(((score, item) for item, score in scores.items() if score), reverse=True)


def require_items(answer: bytes, id_field: str, expected: Board) -> None:
    if [(item["score"], item[id_field]) for item in json.loads(answer)["items"]] != expected:
        raise Failure(f"the ranking is not {expected[:10]}: {answer[:500]!r}")


def distance(counts: Counts, expected: Counts) -> int:
    """The sum of every count's error, so that one too high cannot hide one too low."""
    return sum(abs(counts.get(key, 0) - expected.get(key, 0)) for key in {*counts, *expected})


def require_counts(counts: Counts, expected: Counts) -> None:
    if counts == expected:  # This is much quicker than the distance.
        return
    if off := distance(counts, expected):
        key = min(key for key in {*counts, *expected} if counts.get(key, 0) != expected.get(key, 0))
        raise Failure(f"the counts are off by {off:,}; {key} is {counts.get(key, 0)}, not {expected.get(key, 0)}")
