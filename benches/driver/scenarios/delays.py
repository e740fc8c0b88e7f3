"""How soon an event is stored, and what a drain costs Redis's other clients."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from ..backlog import Backlog, Kind
from ..bench import Bench
from ..drain import watch
from ..processes import Child, Command, run
from ..tallyd import Tallyd, pending_keys
from .throughput import RESERVATIONS, TIMINGS

# Milliseconds, by "p50", "p99" and "max".
Delays = dict[str, float]


def freshness(bench: Bench) -> None:
    if "tallyd" in bench.only:
        kinds: list[Kind] = ["timings", "reservations"]
        report(bench, bench.take_turns({kind: partial(produced_to_stored, bench, kind) for kind in kinds}), p99=50)


def ping(bench: Bench) -> None:
    if "tallyd" in bench.only:
        backlogs = [bench.topic(TIMINGS), bench.topic(RESERVATIONS)]
        report(bench, bench.take_turns({each.kind: partial(pings_during, bench, each) for each in backlogs}), p99=15)


def produced_to_stored(bench: Bench, kind: Kind) -> Delays:
    tallyd = Tallyd(bench)
    empty = Backlog(kind, bench.empty_topic(kind))
    with tallyd.consuming(empty):
        result = json.loads(run(steady_producer(tallyd, empty, seconds=bench.seconds(4))))
        tallyd.check(Backlog.from_truth(kind, empty.source, result))
    return dict(result["delays"])


def steady_producer(tallyd: Tallyd, empty: Backlog, **options: object) -> Command:
    """Sends 10,000 events a second, and prints their truth and delays once all are stored."""
    (prefix,) = tallyd.prefixes(empty.kind)
    return tallyd.bench.tool_command(
        "freshness",
        brokers=tallyd.bench.brokers,
        topic=empty.source,
        kind=empty.kind,
        redis=tallyd.bench.redis.url,
        checkpoints=f"{prefix}checkpoints",
        journal=",".join(pending_keys(prefix)),
        **options,
    )


def pings_during(bench: Bench, backlog: Backlog) -> Delays:
    tallyd = Tallyd(bench)
    with tallyd.consuming(backlog):
        progress = watch(tallyd)
        # Pings to an idle Redis would dilute the percentiles.
        next(done for (done,) in progress if done > 0)
        with pinging(bench) as delays:
            for _ in progress:
                pass
        tallyd.check(backlog)
    return delays


@contextmanager
def pinging(bench: Bench) -> Iterator[Delays]:
    """What it yields is filled in when the block ends."""
    delays: Delays = {}
    with Child(bench.tool_command("ping", redis=bench.redis.url), bench.folder / "ping.log", talks=True) as probe:
        yield delays
        probe.close_input()
        delays.update(json.loads(probe.read_line()))


def report(bench: Bench, results: dict[str, list[Delays]], p99: float) -> None:
    for kind, runs in results.items():
        for figure in ("p50", "p99", "max"):
            bench.report.figure(f"{kind}, {figure}", [each[figure] for each in runs], "ms")
        bench.report.compare(f"{kind}, p99", [each["p99"] for each in runs], unit=" ms", at_most=p99)
