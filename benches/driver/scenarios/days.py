"""Timings of many days: what Redis holds, reading a range, and replaying them out of order."""

import json
import random
import time
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from ..backlog import Backlog, Workload, board, require_counts
from ..bench import Bench
from ..clients import get
from ..drain import empty
from ..tallyd import TOKEN, Tallyd
from .large import replay_rate
from .throughput import SERVICES

DAY = replace(SERVICES, days=1, whole_days=True)
THIN_DAY = 200_000
RANGE_DAYS = 28
# The first day is the other reader's, so that it warms nothing of the range.
MONTH = replace(DAY, count=(1 + RANGE_DAYS) * THIN_DAY, days=1 + RANGE_DAYS)
YEARS = Workload("timings", 200_000, days=700)
LATENCY = "/api/v1/admin/latency"


@dataclass(frozen=True)
class ColdRead:
    ms: float
    other_ms: float  # the slowest answer to another reader meanwhile
    resident_mb: float  # the API process's peak


def kept(bench: Bench) -> None:
    if "tallyd" in bench.only:
        one_day(bench)
        a_range(bench)


def one_day(bench: Bench) -> None:
    with bench.file(DAY) as day:
        sizes = bench.take_turns(
            {
                "with detail": partial(redis_mb, Tallyd(bench), day),
                "without detail": partial(redis_mb, Tallyd(bench, settings=["latency.detail_days = 0"]), day),
            }
        )
    for (what, runs), target in zip(sizes.items(), (100, 5)):
        bench.report.compare(f"Redis for a day of {day.events:,} timings, {what}", runs, unit=" MB", at_most=target)


def redis_mb(tallyd: Tallyd, day: Backlog) -> float:
    tallyd.reset()
    tallyd.replay(day.source)
    tallyd.check(day)
    return empty(tallyd.bench.redis) / 1e6


def a_range(bench: Bench) -> None:
    tallyd = Tallyd(bench, settings=["latency.retention_days = 35"])
    tallyd.reset()
    with bench.file(MONTH) as month:
        tallyd.replay(month.source)
    reads = bench.take_turns({"tallyd": partial(cold_read, tallyd, month)})["tallyd"]

    report = bench.report
    what = f"a cold `…/routes` over {RANGE_DAYS} thinner days, of {bench.scaled(THIN_DAY):,} timings each"
    report.compare(what, [read.ms for read in reads], unit=" ms", at_most=500)
    report.compare("another reader's slowest answer meanwhile", [read.other_ms for read in reads], unit=" ms")
    report.compare("the API process's peak memory", [read.resident_mb for read in reads], unit=" MB", at_most=150)


def cold_read(tallyd: Tallyd, month: Backlog) -> ColdRead:
    """From a new API process, while another reader asks for one day of one service again and again."""
    other_day, *days = sorted({key.partition("|")[0] for key in month.exact})
    waits: list[float] = []
    with tallyd.serving() as address:

        def other_reader() -> None:
            asked = time.perf_counter()
            get(address, f"{LATENCY}?date={other_day}&service=service-0", TOKEN)
            waits.append(time.perf_counter() - asked)

        other_reader()
        waits.clear()
        start = time.perf_counter()
        body = get(address, f"{LATENCY}/routes?from={days[0]}&to={days[-1]}&limit=2000", TOKEN, other_reader)
        elapsed = time.perf_counter() - start
        resident = tallyd.server.peak_resident_bytes()

    totals = board({key: count for key, count in month.exact.items() if not key.startswith(other_day)})
    answered = {route["route"]: route["count"] for route in json.loads(body)["routes"]}
    require_counts(answered, {route: count for count, route in totals})
    return ColdRead(elapsed * 1000, max(waits) * 1000, resident / 1e6)


def shuffled(bench: Bench) -> None:
    if "tallyd" not in bench.only:
        return
    tallyd = Tallyd(bench, settings=["latency.retention_days = 730"])
    with bench.file(YEARS) as in_order, bench.file(YEARS) as mixed:
        lines = Path(mixed.source).read_bytes().splitlines(keepends=True)
        random.Random(1).shuffle(lines)
        Path(mixed.source).write_bytes(b"".join(lines))
        files = {"sorted": in_order, "shuffled": mixed}
        rates = bench.take_turns({order: partial(replay_rate, tallyd, file) for order, file in files.items()})
    for order, runs in rates.items():
        bench.report.figure(f"`replay` of {mixed.events:,} timings, {order}, with its start-up", runs, "events/s")
    bench.report.compare("the time for the shuffled over that for the sorted", rates["sorted"], rates["shuffled"])
