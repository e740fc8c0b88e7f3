"""Ten million timings: memory as the backlog grows, and the same events from a file."""

import time
from functools import cache, partial

from ..backlog import Backlog, Workload
from ..bench import CONTENDERS, Bench
from ..drain import Drain, drain
from ..tallyd import BINARIES, Tallyd

SMALL = Workload("timings", 1_000_000)
LARGE = Workload("timings", 10_000_000)
# A worker merges a day's last commits 2 s after them. Until then they take up to about 1 MB more.
REST = 3


def memory(bench: Bench) -> None:
    if "tallyd" not in bench.only:
        return
    small = f"{bench.scaled(SMALL.count):,} timings"
    # More timings reach rarer buckets. The same ones again reach none, which shows the cost of their number alone.
    twice = f"the same {small} twice"
    large = f"{bench.scaled(LARGE.count):,} timings"
    results = bench.take_turns(
        {
            small: partial(drain, Tallyd(bench), bench.topic(SMALL), REST),
            twice: partial(drain, Tallyd(bench), bench.topic(SMALL, copies=2), REST),
        }
    )
    results[large] = large_drains(bench)
    worker = {what: [run.resident_mb for run in runs] for what, runs in results.items()}
    redis = {what: [run.redis_bytes / 1e6 for run in runs] for what, runs in results.items()}

    report = bench.report
    for what in (small, large):
        report.figure(f"worker, {what}", worker[what], "MB")
    for what in results:
        report.figure(f"Redis, {what}", redis[what], "MB")
    report.compare(f"worker, {large}", worker[large], unit=" MB", at_most=150)
    report.compare("worker, with ten times the backlog", worker[large], worker[small], at_most=1.2)
    report.compare("Redis, with twice the timings in the same buckets", redis[twice], redis[small], at_most=1.05)
    report.compare("Redis, with ten times the timings", redis[large], redis[small])


def replay(bench: Bench) -> None:
    if "tallyd" not in bench.only:
        return
    from_kafka = [run.rate for run in large_drains(bench)]
    with bench.file(LARGE) as backlog:
        names = [name for name in BINARIES if name in bench.only]
        rates = bench.take_turns({name: partial(replay_rate, Tallyd(bench, name), backlog) for name in names})
    for name, runs in rates.items():
        what = f"{CONTENDERS[name]}, `replay` of {backlog.events:,} timings, with its start-up"
        bench.report.figure(what, runs, "events/s")
    bench.report.figure("the same events from Kafka", from_kafka, "events/s")
    bench.report.compare("`replay` over the worker", rates["tallyd"], from_kafka, at_least=1)
    bench.report.compare("`replay` over that of the baseline", rates["tallyd"], rates.get("baseline", []))


@cache
def large_drains(bench: Bench) -> list[Drain]:
    return bench.take_turns({"tallyd": partial(drain, Tallyd(bench), bench.topic(LARGE), REST)})["tallyd"]


def replay_rate(tallyd: Tallyd, backlog: Backlog) -> float:
    tallyd.reset()
    start = time.perf_counter()
    tallyd.replay(backlog.source)
    rate = backlog.events / (time.perf_counter() - start)
    tallyd.check(backlog)
    return rate
