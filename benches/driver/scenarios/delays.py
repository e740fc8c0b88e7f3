"""How soon an event is stored, and what a drain costs Redis's other clients."""

import json
from functools import partial

from ..backlog import Backlog, Kind
from ..bench import Bench
from ..drain import drain
from ..pings import Delays
from ..processes import Command, run
from ..tallyd import Tallyd, pending_keys
from .throughput import RESERVATIONS, TIMINGS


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
    return drain(Tallyd(bench), backlog, pinged=True).pings


def report(bench: Bench, results: dict[str, list[Delays]], p99: float) -> None:
    for kind, runs in results.items():
        for figure in ("p50", "p99", "max"):
            bench.report.figure(f"{kind}, {figure}", [each[figure] for each in runs], "ms")
        bench.report.compare(f"{kind}, p99", [each["p99"] for each in runs], unit=" ms", at_most=p99)
