"""Declared rankings, and what long retention and a large rolling window cost Redis."""

import itertools
import json
import time
from dataclasses import dataclass, replace
from functools import partial

from ..backlog import Backlog, Counts, Workload, added, board, require_items
from ..bench import Bench
from ..clients import get
from ..drain import POLL_SECONDS, STALL_SECONDS, drain, watch
from ..processes import Child, Failure
from ..tallyd import Declared, Ranking, Tallyd
from . import delays, throughput

# A timing stands for a view, and its route for the page.
VIEWS = Workload("timings", 4_000_000, routes=5000)
WINDOW_EVENTS = 1_000_000
WRITING_SECONDS = 8


def by_page(timings: Backlog) -> Counts:
    return {key.replace("|GET ", "|"): count for key, count in timings.exact.items()}


def standing(backlog: Backlog) -> Counts:
    return backlog.exact


def ever_made(backlog: Backlog) -> Counts:
    return added(backlog.exact, backlog.cancellations)


def creations(backlog: Backlog) -> Counts:
    return added(backlog.with_duplicates, backlog.cancellations)


def records(backlog: Backlog) -> Counts:
    return added(creations(backlog), backlog.cancellations)


def cents(backlog: Backlog) -> Counts:
    """An accommodation's number stands for its price."""
    return {key: count * int(key.partition("|")[2]) * 100 for key, count in backlog.exact.items()}


PLAIN = ('item = "/accommodationId"', 'time = "/reservedAt"')
BY_ID = (*PLAIN, 'id = "/reservationId"')
RETRACTING = (*BY_ID, 'retract = { "/type" = ["reservation.cancelled"] }')
# A cancellation has the version of its reservation, and a retraction wins a tie.
VERSIONED = (*RETRACTING, 'version = "/reservedAt"')
DISTINCT = (*PLAIN, 'distinct = "/reservationId"')
CREATED = 'where = { "/type" = ["reservation.created"] }'
PRICED = ('weight = "/accommodationId"', "decimals = 2")

VIEWED = Ranking("viewed", ['item = "/route"'], by_page)
BOOKED = Ranking("booked", RETRACTING, standing)
TEN = [
    Ranking("records", (*PLAIN, 'segments = { type = "/type" }'), records),
    Ranking("creations", (*PLAIN, CREATED, 'periods = ["hour", "day", "24h"]'), creations),
    Ranking("cancellations", (*PLAIN, 'where = { "/type" = ["reservation.cancelled"] }'), lambda it: it.cancellations),
    BOOKED,
    Ranking("made", (*BY_ID, CREATED, 'periods = ["day", "all"]'), ever_made),
    Ranking("revenue", (*RETRACTING, *PRICED, 'label = "/type"'), cents),
    Ranking("current", VERSIONED, standing),
    Ranking("current-revenue", (*VERSIONED, *PRICED, 'periods = ["day", "month"]'), cents),
    Ranking("guests", (*DISTINCT, CREATED), ever_made),
    Ranking("recent-guests", (*DISTINCT, 'periods = ["day", "7d"]'), ever_made),
]


@dataclass(frozen=True)
class Window:
    seconds: float  # until the first whole answer
    building: delays.Delays
    whole: delays.Delays


def views(bench: Bench) -> None:
    results = throughput.race(bench, VIEWS, ["tallyd", "bare"], Declared(bench, VIEWED))
    throughput.compare(bench, results, {"bare": 0.5})


def retention(bench: Bench) -> None:
    if "tallyd" not in bench.only:
        return
    # Fewer events a day leave less to sum before Redis sees them. The last case shows the setting's cost alone.
    cases = {"35 days": (35, 35), "3,650 days": (3650, 3650), "3,650 days, of which 35 have events": (3650, 35)}
    measures = {
        what: partial(
            drain,
            Tallyd(bench, settings=[f"ranking.retention_days = {kept}"]),
            # A day less, so that nothing expires if midnight passes.
            bench.topic(replace(throughput.UUIDS, count=400_000, days=filled - 1)),
        )
        for what, (kept, filled) in cases.items()
    }
    micros = {what: [run.redis_micros for run in runs] for what, runs in bench.take_turns(measures).items()}
    for what, runs in micros.items():
        bench.report.figure(f"Redis's CPU time for an event, {what}", runs, "µs")
    short, long, sparse = cases
    bench.report.compare(f"{long}, over {short}", micros[long], micros[short], at_most=1.5)
    bench.report.compare(f"{sparse}, over {short}", micros[sparse], micros[short])


def ten(bench: Bench) -> None:
    if "tallyd" not in bench.only:
        return
    backlog = bench.topic(replace(throughput.UUIDS, first=400_000))
    runs = bench.take_turns({"tallyd": partial(drain, Declared(bench, *TEN), backlog)})["tallyd"]
    memory = [run.resident_mb for run in runs]
    bench.report.figure(f"{backlog.events:,} events, each into all ten", [run.rate for run in runs], "events/s")
    bench.report.figure("peak resident memory", memory, "MB")
    bench.report.compare("the worker's memory", memory, unit=" MB", at_most=200)


def window(bench: Bench) -> None:
    if "tallyd" not in bench.only:
        return
    items = bench.scaled(WINDOW_EVENTS) // 2
    # 28 days are all in the window, even if midnight passes.
    backlog = bench.topic(Workload("timings", WINDOW_EVENTS, routes=items, days=28, every_route=True))
    runs = bench.take_turns({"tallyd": partial(use_window, bench, backlog, items)})["tallyd"]
    bench.report.figure(f"until the first whole answer, of {items:,} items", [run.seconds for run in runs], "s")
    phases = {"until then": [run.building for run in runs], "from then on": [run.whole for run in runs]}
    delays.report(bench, phases, p99=15)


def use_window(bench: Bench, backlog: Backlog, items: int) -> Window:
    """Fills the days. Then reads the window for the first time, and goes on reading, while more views arrive."""
    tallyd = Declared(bench, replace(VIEWED, settings=(*VIEWED.settings, 'periods = ["day", "30d"]')))
    live = Backlog("timings", bench.empty_topic("timings"))
    path = f"/api/v1/rankings/{VIEWED.name}?period=30d"
    offsets = itertools.count()
    seconds = bench.seconds(WRITING_SECONDS)

    def is_whole(address: str) -> bool:
        """Each read is of another page, which no cache has."""
        time.sleep(POLL_SECONDS)
        body = get(address, f"{path}&offset={next(offsets)}")
        answer = json.loads(body)
        if answer["state"] != "building" and (answer["state"], answer["total"]) != ("ok", items):
            raise Failure(f"the window does not have {items:,} items: {body[:500]!r}")
        return bool(answer["state"] == "ok")

    def require_writing() -> None:
        if tallyd.progress(live) < 100:
            raise Failure("no views are arriving")

    with tallyd.consuming(backlog, live), tallyd.serving() as address:
        for _ in watch(tallyd):
            pass
        command = delays.steady_producer(tallyd, live, routes=items, seconds=seconds)
        with Child(command, bench.folder / "producer.log", talks=True) as producer:
            producer.await_ready(require_writing)
            start = time.monotonic()
            with delays.pinging(bench) as building:
                while not is_whole(address):
                    if time.monotonic() - start > STALL_SECONDS:
                        raise Failure(f"the window was not built in {STALL_SECONDS} s")
                built = time.monotonic()
            with delays.pinging(bench) as whole:
                while time.monotonic() < max(start + seconds, built + 1):
                    if not is_whole(address):
                        raise Failure("the window is being built again")
            written = Backlog.from_truth(live.kind, live.source, json.loads(producer.read_line()))

        both = replace(backlog, exact=added(backlog.exact, written.exact))
        tallyd.check(both)
        expected = board(by_page(both))[:1000]
        # An answer may be a moment old.
        tallyd.process.await_ready(lambda: require_items(get(address, f"{path}&limit=1000"), "item", expected), 10)
    return Window(built - start, building, whole)
