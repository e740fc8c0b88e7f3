"""Declared rankings, on one Redis and on a cluster, and what long retention and a large rolling window cost Redis."""

import itertools
import json
import time
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial

from .. import orders
from ..backlog import Backlog, Counts, Workload, added, board, by_page, require_items
from ..bench import Bench
from ..clients import get, owner
from ..drain import POLL_SECONDS, STALL_SECONDS, drain, watch
from ..pings import Delays, pinging
from ..processes import Child, Failure
from ..servers import start_cluster
from ..tallyd import BINARIES, Declared, Ranking, Tallyd
from . import delays, throughput

VIEWS = Workload("timings", 4_000_000, routes=5000)
ORDER_LINES = Workload("order-lines", 600_000)
ORDERS = Workload("orders", 335_000)  # records, of about 200,000 orders
INTO_HUNDRED = replace(VIEWS, count=1_000_000)
INTO_TEN = replace(throughput.UUIDS, first=150_000)
SHARDS = 3
WINDOW_EVENTS = 1_000_000
WRITING_SECONDS = 8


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
BY_REGION = (
    'time = "/placedAt"',
    'version = "/version"',
    "decimals = 2",
    'segments = { region = "/region" }',
    'retract = { "/status" = "REFUNDED" }',
)
REVENUE = Ranking(
    "revenue",
    (*BY_REGION, 'id = "/lineId"', 'item = "/sku"', 'weight = "/quantity"', 'multiplier = "/unitPrice"'),
    standing,
)
ORDER_REVENUE = Ranking(
    "order-revenue",
    (
        *BY_REGION,
        'id = "/orderId"',
        'lines = "/lines"',
        'item = "line:/sku"',
        'weight = "line:/quantity"',
        'multiplier = "line:/unitPrice"',
    ),
    standing,
)
# `tallyd send` needs a ranking that accepts the records. Every release reads this declaration.
ANY_ORDER = Ranking("any-order", ('item = "/region"', 'time = "/placedAt"'), standing)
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
    building: Delays
    whole: Delays


def views(bench: Bench) -> None:
    names = [*BINARIES, "bare", "flink"]
    results = throughput.race(bench, VIEWS, names, lambda name: Declared(bench, VIEWED, name=name))
    throughput.compare(bench, results, {"bare": 0.68, "flink": 3})


def revenue(bench: Bench) -> None:
    results = race_orders(bench, ORDER_LINES, REVENUE, [*BINARIES, "flink"])
    throughput.compare(bench, results, {"flink": 2})


def whole_orders(bench: Bench) -> None:
    # Release 0.2.0 has no `lines`, and fails here as a baseline.
    results = race_orders(bench, ORDERS, ORDER_REVENUE, [*BINARIES, "flink"])
    throughput.compare(bench, results, {"flink": 1.5})


def race_orders(bench: Bench, workload: Workload, ranking: Ranking, names: list[str]) -> throughput.Results:
    chosen = [name for name in names if name in bench.only]
    if not chosen:
        return {}

    file = bench.folder / "orders.jsonl"
    since = bench.now - workload.hours * 3600
    written = orders.write(file, workload.kind, bench.scaled(workload.count), since, bench.now)
    backlog = replace(written, source=bench.empty_topic(workload.kind))

    sender = Declared(bench, ANY_ORDER)
    sender.reset(backlog)
    sender.send(file, "--ranking", ANY_ORDER.name)
    file.unlink()

    backlogs = dict.fromkeys(chosen, backlog)
    return throughput.race_through(bench, backlogs, lambda name: Declared(bench, ranking, name=name))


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
    backlog, report = bench.topic(INTO_TEN), bench.report
    single, spread = Declared(bench, *TEN), Declared(bench, *TEN)
    with ExitStack() as cleanup:
        spread.shards = start_cluster(bench.folder, cleanup, SHARDS)
        contenders = {"one Redis": single, f"{SHARDS} shards": spread}
        results = bench.take_turns({what: partial(drain, tallyd, backlog) for what, tallyd in contenders.items()})
        homes = [spread.shards.index(owner(spread.shards, prefix)) for prefix in spread.prefixes(backlog.kind)]

    for what, runs in results.items():
        report.figure(f"{what}: {backlog.events:,} events, each into all ten", [run.rate for run in runs], "events/s")
        report.figure(f"{what}: Redis's CPU time for an event", [run.redis_micros for run in runs], "µs")
        report.figure(f"{what}: Redis's memory", [run.redis_bytes / 1e6 for run in runs], "MB")
        report.compare(f"{what}: the worker's memory", [run.resident_mb for run in runs], unit=" MB", at_most=200)
    alone, sharded = results.values()
    for shard in range(SHARDS):
        names = ", ".join(ranking.name for ranking, home in zip(TEN, homes) if home == shard)
        what = f"shard {shard + 1} ({names or 'no ranking'})"
        report.figure(f"{what}: CPU time for an event", [run.shard_micros[shard] for run in sharded], "µs")
        report.figure(f"{what}: memory", [run.shard_bytes[shard] / 1e6 for run in sharded], "MB")

    busiest, fullest = [max(run.shard_micros) for run in sharded], [max(run.shard_bytes) for run in sharded]
    report.compare("the busiest shard's share of the CPU time", busiest, [run.redis_micros for run in sharded])
    report.compare("the fullest shard's share of the memory", fullest, [run.redis_bytes for run in sharded])
    report.compare("the cluster's speed over one Redis's", [run.rate for run in sharded], [run.rate for run in alone])
    # The most that the cluster could gain if each shard and the worker had cores of their own.
    report.compare("one Redis's CPU time over the busiest shard's", [run.redis_micros for run in alone], busiest)


def hundred(bench: Bench) -> None:
    if "tallyd" not in bench.only:
        return
    backlog = bench.topic(INTO_HUNDRED)
    copies = [replace(VIEWED, name=f"{VIEWED.name}-{number}") for number in range(100)]
    contenders = {"one ranking": Declared(bench, VIEWED), "100 rankings": Declared(bench, *copies)}
    results = bench.take_turns({what: partial(drain, tallyd, backlog) for what, tallyd in contenders.items()})

    report = bench.report
    for what, runs in results.items():
        report.figure(f"{what}: {backlog.events:,} views", [run.rate for run in runs], "events/s")
        report.figure(f"{what}: Redis's CPU time for an event", [run.redis_micros for run in runs], "µs")
        report.figure(f"{what}: the worker's memory", [run.resident_mb for run in runs], "MB")

    seconds = {what: [backlog.events / run.rate for run in runs] for what, runs in results.items()}
    what = "the time for 100 rankings over that for one"
    report.compare(what, seconds["100 rankings"], seconds["one ranking"], at_most=14)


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
            with pinging(bench) as building:
                while not is_whole(address):
                    if time.monotonic() - start > STALL_SECONDS:
                        raise Failure(f"the window was not built in {STALL_SECONDS} s")
                built = time.monotonic()
            with pinging(bench) as whole:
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
