"""kill -9 during a drain, and how far the final counts are from the truth.

Each contender reads timings and reservations at once. The result is a count, not a speed, so it is
measured once.
"""

import random
import time
from contextlib import nullcontext

from ..backlog import Backlog, distance
from ..bench import CONTENDERS, Bench
from ..drain import Contender, watch
from ..peers import peer
from ..report import say
from ..tallyd import Tallyd
from .throughput import RESERVATIONS, TIMINGS, backlog_for

KILLS = 5


def kill(bench: Bench) -> None:
    for name in CONTENDERS:
        if name in ("baseline", "bare", "flink") or name not in bench.only:
            continue
        with bench.attempt(name):
            backlogs = [backlog_for(bench, name, workload) for workload in (TIMINGS, RESERVATIONS)]
            running = nullcontext(Tallyd(bench)) if name == "tallyd" else peer(bench, name)
            with running as contender, contender.consuming(*backlogs):
                kills = drain_with_kills(name, contender)
                for backlog in backlogs:
                    report(bench, name, contender, backlog, kills)


def drain_with_kills(name: str, contender: Contender) -> int:
    """Spaces the kills along the backlog that is furthest on. Returns how many came before its end."""
    rng = random.Random(1)
    kills = 0
    due = 1 / (KILLS + 1)
    for done in watch(contender):
        share = max(events / backlog.events for events, backlog in zip(done, contender.backlogs))
        if kills < KILLS and due <= share < 1:
            # Progress shows just after a commit, which is the kindest moment to die.
            time.sleep(rng.uniform(0, 0.05))
            contender.process.kill()
            kills += 1
            say(f"killed {name} at {share:.0%}")
            contender.start()
            due = max((kills + 1) / (KILLS + 1), share + 0.02)
    return kills


def report(bench: Bench, name: str, contender: Contender, backlog: Backlog, kills: int) -> None:
    counts = contender.counts(backlog)
    off = distance(counts, backlog.exact)
    what = f"{CONTENDERS[name]}, {backlog.events:,} {backlog.kind}, {kills} kills"
    unit = " miscounted"
    if off:
        unit += f" ({off / sum(backlog.exact.values()):.2%} of the true total)"
    bench.report.compare(what, [off], unit=unit, at_most=0 if name == "tallyd" else None)
    if not contender.deduplicates and backlog.kind == "reservations":
        by_kills = distance(counts, backlog.with_duplicates)
        bench.report.compare(f"{what}, the producer's duplicates aside", [by_kills], unit=" miscounted")
