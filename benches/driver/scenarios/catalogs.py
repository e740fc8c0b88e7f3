"""A board of a million items, joined to a catalog of as many entries in SQLite."""

import gc
import itertools
import json
import math
import random
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from statistics import median
from threading import Event

from ..bench import Bench
from ..clients import Connection, get
from ..pings import Delays, pinging
from ..processes import Failure
from ..products import BRANDS, Shop, TrueBoard, brand_name, model_code, restock
from ..report import Report, say
from ..tallyd import TOKEN, Declared, Ranking
from . import delays
from .reads import Endpoint, load, race, write_events

PRODUCTS = 1_000_000
ROWS = 20
# The details of this many rows at the top are shown before any read is timed.
SHOWN_ROWS = 1000
TIMED_PAGES = 500
TIMED_VALUES = 20
CROWD = 16
CROWD_SECONDS = 6
IDLE_SECONDS = 3
# A bulk change has one entry in this many.
CHANGED_EVERY = 20
# The API answers a repeated question from its cache for 0.5 s.
CACHE_SECONDS = 0.6
PAUSE_SECONDS = 0.002
POLL_SECONDS = 0.02
PATIENCE_SECONDS = 120

SUMMED = ('item = "/sku"', 'weight = "/quantity"', 'periods = ["all"]')
JOINED = Ranking("joined", (*SUMMED, 'catalog = "products"'))
PLAIN = Ranking("plain", SUMMED)
CATALOG = (
    'catalogs.products.id = "/sku"',
    'catalogs.products.version = "/version"',
    'catalogs.products.label = "/title"',
    'catalogs.products.fields = { brand = "/brand", category = "/category", image = "/image", price = "/price" }',
    'catalogs.products.listed = { "/stock" = { gt = 0 } }',
)
INTO_CATALOG = ("--catalog", "products")


@dataclass(frozen=True)
class Api:
    tallyd: Declared
    address: str
    shop: Shop
    # Each number stands for a brand or a model that this process has not been asked for.
    new_values: Iterator[int]


@dataclass(frozen=True)
class Start:
    seconds: float
    pings: Delays
    states: Counter[str]


@dataclass(frozen=True)
class Timing:
    client_ms: float  # the median
    api_ms: float  # the mean, by the API's own histogram, which leaves out the client's time


@dataclass(frozen=True)
class Pages:
    with_catalog: Timing
    without_catalog: Timing


@dataclass(frozen=True)
class Bystander:
    """The milliseconds of each of another client's reads, and the states of its answers."""

    with_catalog: list[float]
    without_catalog: list[float]
    states: Counter[str]


@dataclass(frozen=True)
class Crowded:
    bystander: Bystander
    pings: Delays
    answers_a_second: float
    not_ok: int


@dataclass(frozen=True)
class Filtered:
    first: Timing
    later: Timing


@dataclass(frozen=True)
class Erasure:
    command_seconds: float
    shown_seconds: float


@dataclass(frozen=True)
class Turn:
    start: Start
    shown_pages: Pages
    new_pages: Pages
    filtered: Filtered
    search: Timing
    idle: Bystander
    crowded: Crowded
    changing: Crowded
    change_seconds: float
    erasure: Erasure
    fallbacks: float
    peak_mb: float


def joined(bench: Bench) -> None:
    if "tallyd" not in bench.only:
        return
    say(f"generating {bench.scaled(PRODUCTS):,} products")
    shop = Shop(bench.scaled(PRODUCTS))
    with collector_paused():
        tallyd = open_shop(bench, shop)
        race_warm(tallyd, shop)
        turns = bench.take_turns({"tallyd": partial(take_turn, tallyd, shop)})["tallyd"]

    report_start(bench.report, [turn.start for turn in turns])
    report_reads(bench.report, turns)
    report_others(bench, turns)
    report_changes(bench.report, turns)


@contextmanager
def collector_paused() -> Iterator[None]:
    """Python's collector would stop a timed client while it walks the products."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


def open_shop(bench: Bench, shop: Shop) -> Declared:
    name = bench.fresh_name("shop")
    # Later scenarios would otherwise read this one's erasures.
    settings = (*CATALOG, f'kafka.erasure_topic = "{name}.erasures"')
    tallyd = Declared(bench, JOINED, PLAIN, settings=settings, database=f"sqlite://{bench.folder / name}.db")
    tallyd.reset()

    say("replaying the sales and the catalog")
    products = sorted(shop.products, key=attrgetter("number"))
    sales = (product.sale(bench.now) for product in products)
    load(tallyd, sales, "--ranking", JOINED.name, "--ranking", PLAIN.name)
    seconds = load(tallyd, (product.entry() for product in products), *INTO_CATALOG)
    bench.report.figure(f"`replay` of {len(products):,} entries", [len(products) / seconds], "entries/s")
    return tallyd


def race_warm(tallyd: Declared, shop: Shop) -> None:
    board = shop.listed_board()
    path = page_path(JOINED)
    with tallyd.bench.attempt("warm reads"), tallyd.serving() as address:
        body = first_answer(address, Counter())
        board.require(body, board.page(0, ROWS))
        endpoint = Endpoint("warm top 20 with details", path, body, share_of_bare=0.85)
        race(tallyd.bench, endpoint, {"tallyd": address}, None)


def take_turn(tallyd: Declared, shop: Shop) -> Turn:
    """All in one new API process. Its changes stay, in the stores and in the shop."""
    with tallyd.serving() as address:
        api = Api(tallyd, address, shop, itertools.count())
        return Turn(
            start=time_start(api),
            shown_pages=time_shown_pages(api),
            new_pages=time_new_pages(api),
            filtered=time_filters(api),
            search=time_searches(api),
            idle=stand_by(api, tallyd.bench.seconds(IDLE_SECONDS)),
            crowded=stand_in_crowd(api),
            changing=stand_in_crowd_during_changes(api),
            change_seconds=time_change(api),
            erasure=time_erasure(api),
            fallbacks=metric(api, "tallyd_fallback_answers_total"),
            peak_mb=tallyd.server.peak_resident_bytes() / 1e6,
        )


def page_path(ranking: Ranking, offset: int = 0, limit: int = ROWS) -> str:
    return f"/api/v1/rankings/{ranking.name}?limit={limit}&offset={offset}"


def filter_path(brand: int) -> str:
    return f"{page_path(JOINED)}&filter=brand:{brand_name(brand)}"


def search_path(model: int) -> str:
    return f"{page_path(JOINED)}&q={model_code(model).lower()}"


def state_of(body: bytes) -> str:
    return str(json.loads(body)["state"])


def metric(api: Api, name: str, label: str = "") -> float:
    """The sum of the metric's series that have the label."""
    lines = get(api.address, "/metrics", TOKEN).decode().splitlines()
    return sum(float(line.split()[-1]) for line in lines if line.startswith(f"{name}{{") and label in line)


def first_answer(address: str, states: Counter[str]) -> bytes:
    """The first that is `ok`. Adds the state of each answer to `states`."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while time.monotonic() < deadline:
        body = get(address, page_path(JOINED))
        states[state_of(body)] += 1
        if states["ok"]:
            return body
        time.sleep(POLL_SECONDS)
    raise Failure(f"no answer was `ok` in {PATIENCE_SECONDS} s: {dict(states)}")


def await_top(api: Api, board: TrueBoard) -> None:
    top = board.page(0, ROWS)
    api.tallyd.server.await_ready(lambda: board.require(get(api.address, page_path(JOINED)), top), PATIENCE_SECONDS)


def time_start(api: Api) -> Start:
    board = api.shop.listed_board()
    states: Counter[str] = Counter()
    with pinging(api.tallyd.bench) as pings:
        start = time.perf_counter()
        body = first_answer(api.address, states)
        seconds = time.perf_counter() - start
    board.require(body, board.page(0, ROWS))
    return Start(seconds, pings, states)


def time_uncached(api: Api, paths: Sequence[str]) -> tuple[Timing, list[bytes]]:
    """Asks for each path in turn, and returns the answers too. It fails if the cache gave any of them."""
    misses = partial(metric, api, "tallyd_cache_requests_total", 'result="miss"')
    api_seconds = partial(metric, api, "tallyd_http_request_duration_seconds_sum", 'route="rankings"')
    time.sleep(CACHE_SECONDS)
    misses_before = misses()
    api_seconds_before = api_seconds()

    times: list[float] = []
    with closing(Connection(api.address)) as connection:
        bodies = [timed_get(connection, path, times) for path in paths]

    if misses() - misses_before != len(paths):
        raise Failure(f"some of {len(paths)} reads such as {paths[0]} were cached")
    api_ms = (api_seconds() - api_seconds_before) * 1e3 / len(paths)
    return Timing(median(times), api_ms), bodies


def timed_get(connection: Connection, path: str, times: list[float]) -> bytes:
    """Adds the request's milliseconds to `times`."""
    start = time.perf_counter()
    body = connection.get(path)
    times.append((time.perf_counter() - start) * 1e3)
    return body


def time_pages(api: Api, ranking: Ranking, board: TrueBoard, offsets: Sequence[int]) -> Timing:
    timing, bodies = time_uncached(api, [page_path(ranking, offset) for offset in offsets])
    for offset, body in zip(offsets, bodies):
        board.require(body, board.page(offset, ROWS))
    return timing


def time_both_rankings(api: Api, offsets: Sequence[int]) -> Pages:
    with_catalog = time_pages(api, JOINED, api.shop.listed_board(), offsets)
    without_catalog = time_pages(api, PLAIN, api.shop.whole_board(), offsets)
    return Pages(with_catalog, without_catalog)


def time_shown_pages(api: Api) -> Pages:
    """Each page starts a row later, which makes it another question."""
    board = api.shop.listed_board()
    board.require(get(api.address, page_path(JOINED, limit=SHOWN_ROWS)), board.page(0, SHOWN_ROWS))
    return time_both_rankings(api, range(TIMED_PAGES))


def time_new_pages(api: Api) -> Pages:
    """The pages lie all over the board, and share no row."""
    listed = len(api.shop.listed_board().products)
    offsets = range(min(SHOWN_ROWS, listed // 2), listed, ROWS)
    return time_both_rankings(api, random.Random(1).sample(offsets, min(TIMED_PAGES, len(offsets))))


def time_filters(api: Api) -> Filtered:
    brands = list(itertools.islice(api.new_values, TIMED_VALUES))
    first = time_brands(api, brands)
    later = time_brands(api, brands)
    return Filtered(first, later)


def time_brands(api: Api, brands: Sequence[int]) -> Timing:
    timing, bodies = time_uncached(api, [filter_path(brand) for brand in brands])
    for brand, body in zip(brands, bodies):
        board = api.shop.brand_board(brand)
        board.require(body, board.page(0, ROWS))
    return timing


def time_searches(api: Api) -> Timing:
    """A model's products do not fill a page, so each search passes over the whole board."""
    models = list(itertools.islice(api.new_values, TIMED_VALUES))
    timing, bodies = time_uncached(api, [search_path(model) for model in models])
    board = api.shop.listed_board()
    for model, body in zip(models, bodies):
        board.require(body, api.shop.listed_of_model(model))
    return timing


def stand_by(api: Api, seconds: float, goes_on: Callable[[], bool] = lambda: False) -> Bystander:
    """Reads pages near the top of both rankings. A page comes again only after the cache has dropped it."""
    bystander = Bystander([], [], Counter())
    offsets = itertools.cycle(range(TIMED_PAGES))
    start = time.monotonic()
    with closing(Connection(api.address)) as connection:
        while time.monotonic() - start < (PATIENCE_SECONDS if goes_on() else seconds):
            offset = next(offsets)
            for ranking, times in ((JOINED, bystander.with_catalog), (PLAIN, bystander.without_catalog)):
                body = timed_get(connection, page_path(ranking, offset), times)
                bystander.states[state_of(body)] += 1
                time.sleep(PAUSE_SECONDS)
    return bystander


def search_and_filter(api: Api, is_over: Event) -> Counter[str]:
    """Returns the states of the answers."""
    states: Counter[str] = Counter()
    with closing(Connection(api.address)) as connection:
        while not is_over.is_set():
            value = next(api.new_values)
            path = search_path(value % api.shop.models) if value % 2 else filter_path(value % BRANDS)
            states[state_of(connection.get(path))] += 1
    return states


def stand_in_crowd(api: Api, goes_on: Callable[[], bool] = lambda: False) -> Crowded:
    bench = api.tallyd.bench
    is_over = Event()
    with pinging(bench) as pings, ThreadPoolExecutor(CROWD) as pool:
        start = time.perf_counter()
        try:
            crowd = [pool.submit(search_and_filter, api, is_over) for _ in range(CROWD)]
            bystander = stand_by(api, bench.seconds(CROWD_SECONDS), goes_on)
        finally:
            is_over.set()
        crowd_states = sum((client.result() for client in crowd), Counter[str]())
        seconds = time.perf_counter() - start

    states = crowd_states + bystander.states
    say(f"the answers' states: {dict(states)}")
    return Crowded(bystander, pings, crowd_states.total() / seconds, not_ok=states.total() - states["ok"])


def stand_in_crowd_during_changes(api: Api) -> Crowded:
    """The changed products swap their stock in pairs, so that a tenth stay sold out, and each gets a new price."""
    changed = api.shop.products[::CHANGED_EVERY]
    stocks = [product.stock for product in reversed(changed)]
    file = write_events(api.tallyd.bench, map(restock, changed, stocks))
    with api.tallyd.replaying(file, *INTO_CATALOG) as replay:
        crowded = stand_in_crowd(api, replay.is_running)
        replay.require_success()
    file.unlink()

    await_top(api, api.shop.listed_board())
    # The crowd's last filters have to agree with the changed catalog too.
    newest = next(api.new_values)
    time_brands(api, [value % BRANDS for value in range(newest - TIMED_VALUES, newest)])
    return crowded


def time_change(api: Api) -> float:
    """From the start of a `replay` that sells out the first listed product, until the cached top 20 lacks it."""
    first = api.shop.listed_board().products[0]
    entry = restock(first, 0)
    board = api.shop.listed_board()
    time.sleep(CACHE_SECONDS)
    get(api.address, page_path(JOINED))

    start = time.perf_counter()
    load(api.tallyd, [entry], *INTO_CATALOG)
    await_top(api, board)
    return time.perf_counter() - start


def time_erasure(api: Api) -> Erasure:
    first = api.shop.listed_board().products[0]
    api.shop.remove(first)
    board = api.shop.listed_board()

    start = time.perf_counter()
    api.tallyd.erase(first.sku)
    command_seconds = time.perf_counter() - start
    await_top(api, board)
    shown_seconds = time.perf_counter() - start

    time_pages(api, PLAIN, api.shop.whole_board(), [0])
    return Erasure(command_seconds, shown_seconds)


def p99(times: Sequence[float]) -> float:
    return sorted(times)[math.ceil(len(times) * 0.99) - 1]


def report_start(report: Report, runs: Sequence[Start]) -> None:
    report.figure("the first `ok` answer after the API starts", [run.seconds for run in runs], "s")
    unexpected = [run.states.total() - run.states["ok"] - run.states["building"] for run in runs]
    report_none(report, "answers before the first `ok` that were not `building`", unexpected)


def report_reads(report: Report, turns: Sequence[Turn]) -> None:
    report_pages(report, "uncached 20 rows near the top, shown before", [turn.shown_pages for turn in turns])
    report_pages(report, "uncached 20 rows anywhere, never shown", [turn.new_pages for turn in turns])

    what = f"a filter that matches one item in {BRANDS:,}"
    report.figure(f"{what}, a value's first read", [turn.filtered.first.client_ms for turn in turns], "ms")
    report.figure(f"{what}, a later uncached read", [turn.filtered.later.client_ms for turn in turns], "ms")
    report.figure("a search for a rare text", [turn.search.client_ms for turn in turns], "ms")
    report.compare("the API process's peak", [turn.peak_mb for turn in turns], unit=" MB", at_most=300)


def report_pages(report: Report, what: str, runs: Sequence[Pages]) -> None:
    for where, figure in (("at the client", attrgetter("client_ms")), ("within the API", attrgetter("api_ms"))):
        with_catalog = [figure(run.with_catalog) for run in runs]
        without_catalog = [figure(run.without_catalog) for run in runs]
        report.figure(f"{what}, {where}: with details", with_catalog, "ms")
        report.figure(f"{what}, {where}: without a catalog", without_catalog, "ms")
        report.compare(f"{what}, {where}: time over that without a catalog", with_catalog, without_catalog, at_most=5)


def report_others(bench: Bench, turns: Sequence[Turn]) -> None:
    report = bench.report
    crowds = {
        f"while {CROWD} clients search and filter": [turn.crowded for turn in turns],
        "while the catalog changes too": [turn.changing for turn in turns],
    }
    pings = {"PING during the first copy": [turn.start.pings for turn in turns]}

    report_bystander(report, "when idle", [turn.idle for turn in turns])
    for when, runs in crowds.items():
        report_bystander(report, when, [run.bystander for run in runs])
        report.figure(f"searches and filtered reads {when}", [run.answers_a_second for run in runs], "answers/s")
        report_none(report, f"answers that were not `ok` {when}", [run.not_ok for run in runs])
        pings[f"PING {when}"] = [run.pings for run in runs]

    # An open breaker has no metric of its own, but each read that meets one is counted here.
    report_none(report, "answers given without Redis", [turn.fallbacks for turn in turns])
    delays.report(bench, pings, p99=15)


def report_bystander(report: Report, when: str, runs: Sequence[Bystander]) -> None:
    what = f"another client's uncached 20 rows {when}, p99"
    report.figure(f"{what}: with details", [p99(run.with_catalog) for run in runs], "ms")
    report.figure(f"{what}: without a catalog", [p99(run.without_catalog) for run in runs], "ms")


def report_none(report: Report, what: str, counts: Sequence[float]) -> None:
    """Judges the sum, since a median could hide a run."""
    if counts:
        report.compare(f"{what}, in all runs", [sum(counts)], unit="", at_most=0)


def report_changes(report: Report, turns: Sequence[Turn]) -> None:
    what = "from starting the `replay` of a changed entry until it shows"
    report.compare(what, [turn.change_seconds for turn in turns], unit=" s", at_most=2)
    report.figure("`erase --item`", [turn.erasure.command_seconds for turn in turns], "s")
    report.figure("from starting it until the top 20 is right", [turn.erasure.shown_seconds for turn in turns], "s")
