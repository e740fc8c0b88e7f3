"""Draining a backlog: speed and memory, beside the peers and the bare loop."""

import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

from ..backlog import Backlog, Workload
from ..bench import CONTENDERS, Bench
from ..drain import Drain, drain
from ..peers import Peer, peer
from ..report import say
from ..tallyd import Tallyd

TIMINGS = Workload("timings", 4_000_000)
MANY_ROUTES = Workload("timings", 2_000_000, routes=1000)
RESERVATIONS = Workload("reservations", 1_000_000)

# A peer reads a prefix that takes it some seconds, since the whole would take up to a quarter of an hour.
PREFIXES = {
    "spring-plain": {"timings": 30_000, "reservations": 30_000},
    "spring-tuned": {"timings": 1_000_000, "reservations": 400_000},
    "streams": {"timings": 1_000_000, "reservations": 400_000},
}
WARM_UP_SECONDS = 10

Results = dict[str, list[Drain]]


def timings(bench: Bench) -> None:
    results = race(bench, TIMINGS, CONTENDERS)
    compare(bench, results, {"bare": 0.7, "spring-plain": 30, "streams": 2})


def many_routes(bench: Bench) -> None:
    # Spring keeps no histograms, so the number of routes means little to it.
    compare(bench, race(bench, MANY_ROUTES, ["tallyd", "bare", "streams"]), {})


def reservations(bench: Bench) -> None:
    results = race(bench, RESERVATIONS, CONTENDERS)
    compare(bench, results, {"spring-plain": 25, "streams": 1})
    each = [run.redis_bytes / bench.topic(RESERVATIONS).reservations for run in results.get("tallyd", [])]
    bench.report.compare("tallyd's Redis memory for each distinct reservation", each, unit=" bytes", at_most=64)


def backlog_for(bench: Bench, name: str, workload: Workload) -> Backlog:
    return bench.topic(replace(workload, first=PREFIXES[name][workload.kind]) if name in PREFIXES else workload)


def race(bench: Bench, workload: Workload, names: Iterable[str]) -> Results:
    backlogs = {name: backlog_for(bench, name, workload) for name in names if name in bench.only}
    measures: dict[str, Callable[[], Drain]] = {}
    with ExitStack() as running:
        for name, backlog in backlogs.items():
            if name == "tallyd":
                measures[name] = partial(drain, Tallyd(bench), backlog)
            elif name == "bare":
                measures[name] = partial(bare_loop, bench, backlog)
            else:
                with bench.attempt(name):
                    say(f"warming up {name}")
                    contender = running.enter_context(peer(bench, name))
                    warm_up(contender, backlog)
                    measures[name] = partial(drain, contender, backlog)
        results = bench.take_turns(measures)

    for name, runs in results.items():
        remark = ", not deduplicated" if workload.kind == "reservations" and name.startswith("spring") else ""
        what = f"{CONTENDERS[name]}, {backlogs[name].events:,} events{remark}"
        bench.report.figure(what, [run.rate for run in runs], "events/s")
    for name, runs in results.items():
        if name != "bare":
            bench.report.figure(f"{CONTENDERS[name]}, peak resident memory", [run.resident_mb for run in runs], "MB")
    return results


def warm_up(contender: Peer, backlog: Backlog) -> None:
    until = time.monotonic() + contender.bench.seconds(WARM_UP_SECONDS)
    while time.monotonic() < until:
        drain(contender, backlog)


def bare_loop(bench: Bench, backlog: Backlog) -> Drain:
    result = bench.tool("read", brokers=bench.brokers, topic=backlog.source, kind=backlog.kind, count=backlog.events)
    return Drain(result["rate"], resident_mb=0, redis_bytes=0)


def compare(bench: Bench, results: Results, targets: dict[str, float]) -> None:
    """`targets` holds the least ratio of tallyd's speed to another contender's."""
    ours = results.get("tallyd", [])
    others = {name: runs for name, runs in results.items() if name != "tallyd"}
    for name, theirs in others.items():
        rates = [run.rate for run in ours], [run.rate for run in theirs]
        bench.report.compare(f"tallyd's speed over that of {CONTENDERS[name]}", *rates, at_least=targets.get(name))

    memory = [run.resident_mb for run in ours]
    bench.report.compare("tallyd's memory", memory, unit=" MB", at_most=150)
    for name, theirs in others.items():
        if name != "bare":
            what = f"tallyd's memory over that of {CONTENDERS[name]}"
            bench.report.compare(what, memory, [run.resident_mb for run in theirs], at_most=0.2)
