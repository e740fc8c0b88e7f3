"""How soon an event is stored, and what a drain costs Redis's other clients."""

import json
from functools import partial

from ..backlog import Backlog, Kind
from ..bench import Bench
from ..drain import watch
from ..processes import Child
from ..tallyd import Tallyd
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
    topic = bench.empty_topic(kind)
    with tallyd.consuming(Backlog(kind, topic, events=0, reservations=0, exact={}, with_duplicates={})):
        result = bench.tool(
            "freshness",
            brokers=bench.brokers,
            topic=topic,
            kind=kind,
            redis=bench.redis.url,
            checkpoints=tallyd.checkpoints(kind),
            seconds=bench.seconds(4),
        )
        tallyd.check(Backlog.from_truth(kind, topic, result))
    return dict(result["delays"])


def pings_during(bench: Bench, backlog: Backlog) -> Delays:
    tallyd = Tallyd(bench)
    with tallyd.consuming(backlog):
        progress = watch(tallyd)
        # Pings to an idle Redis would dilute the percentiles.
        next(done for (done,) in progress if done > 0)
        with Child([bench.tools, "ping", f"--redis={bench.redis.url}"], bench.folder / "ping.log", talks=True) as probe:
            for _ in progress:
                pass
            probe.close_input()
            delays = json.loads(probe.read_line())
        tallyd.check(backlog)
    return dict(delays)


def report(bench: Bench, results: dict[str, list[Delays]], p99: float) -> None:
    for kind, runs in results.items():
        for figure in ("p50", "p99", "max"):
            bench.report.figure(f"{kind}, {figure}", [run[figure] for run in runs], "ms")
        bench.report.compare(f"{kind}, p99", [run["p99"] for run in runs], unit=" ms", at_most=p99)
