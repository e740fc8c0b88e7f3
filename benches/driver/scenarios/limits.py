"""What heavy requests cost others: the API process's memory, and Redis's time."""

import http.client
import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from ..backlog import Backlog, Workload
from ..bench import CONTENDERS, Bench
from ..clients import get
from ..drain import drain
from ..processes import Failure
from ..tallyd import BINARIES, Declared, Ranking, Tallyd
from .formats import INGEST_TOKEN

CLIENTS = 32
LINES_IN_A_BODY = 100_000
PATIENCE_SECONDS = 300

SEGMENTS = 10_000
DAYS = 7
BY_SHOP = Ranking("by-shop", ['item = "/sku"', 'segments.shop = "/shop"', 'periods = ["day", "7d"]'], lambda _: {})


def builds(bench: Bench) -> list[str]:
    return [name for name in BINARIES if name in bench.only]


def flood(bench: Bench) -> None:
    with bench.file(Workload("timings", CLIENTS * LINES_IN_A_BODY)) as timings:
        lines = Path(timings.source).read_bytes().splitlines(keepends=True)
        bodies = [b"".join(lines[at : at + LINES_IN_A_BODY]) for at in range(0, len(lines), LINES_IN_A_BODY)]
        peaks = bench.take_turns({name: partial(peak_mb, Tallyd(bench, name), timings, bodies) for name in builds(bench)})
    for name, runs in peaks.items():
        what = f"{CONTENDERS[name]}: peak under {len(bodies)} POSTs of {len(bodies[0]) / 1e6:.0f} MB at once"
        bench.report.figure(what, runs, "MB")


def peak_mb(tallyd: Tallyd, sent: Backlog, bodies: list[bytes]) -> float:
    """A worker then has to find the right counts in Kafka."""
    backlog = replace(sent, source=tallyd.bench.empty_topic("flood"))
    tallyd.reset(backlog)
    with tallyd.serving(f'http.ingest_token = "{INGEST_TOKEN}"') as address, ThreadPoolExecutor(CLIENTS) as pool:
        list(pool.map(partial(post_until_taken, address), range(len(bodies)), bodies))
        peak = tallyd.server.peak_resident_bytes()
    drain(tallyd, backlog)
    return peak / 1e6


def post_until_taken(address: str, number: int, body: bytes) -> None:
    headers = {"Authorization": f"Bearer {INGEST_TOKEN}", "Idempotency-Key": str(number)}
    deadline = time.monotonic() + PATIENCE_SECONDS
    while time.monotonic() < deadline:
        with closing(http.client.HTTPConnection(address, timeout=60)) as connection:
            try:
                connection.request("POST", "/api/v1/events", body, headers)
            except ConnectionError:
                continue  # A baseline may refuse a body by closing the connection.
            response = connection.getresponse()
            answer = response.read()
        if response.status == 200:
            return
        if response.status not in (429, 503):
            raise Failure(f"POST answered {response.status}: {answer[:300]!r}")
        time.sleep(float(response.headers["Retry-After"]))
    raise Failure(f"a POST was not taken within {PATIENCE_SECONDS} s")


@dataclass(frozen=True)
class RedisCost:
    longest_command_ms: float
    ms_for_a_read: float


def segments(bench: Bench) -> None:
    file = bench.folder / "shops.jsonl"
    with file.open("w") as lines:
        for day in range(DAYS):
            for shop in range(SEGMENTS):
                lines.write(json.dumps({"sku": shop, "shop": shop, "occurredAt": bench.now - day * 86_400}) + "\n")
    for period in ("day", "7d"):
        measures = {name: partial(cost, Declared(bench, BY_SHOP, name=name), file, period) for name in builds(bench)}
        for name, runs in bench.take_turns(measures).items():
            what = f"{CONTENDERS[name]}: {SEGMENTS:,} segments of `{period}`"
            bench.report.figure(f"{what}, Redis's time for a read", [run.ms_for_a_read for run in runs], "ms")
            longest = [run.longest_command_ms for run in runs]
            bench.report.compare(f"{what}, the longest command", longest, unit=" ms", at_most=10)


def cost(tallyd: Declared, file: Path, period: str) -> RedisCost:
    """Of a page of 1,000 from the middle. The longest command may also be one that builds the window."""
    redis = tallyd.bench.redis
    tallyd.reset()
    tallyd.replay(file, "--ranking", BY_SHOP.name)
    redis.call("CONFIG", "SET", "slowlog-log-slower-than", 100, "slowlog-max-len", 100_000)
    redis.call("SLOWLOG", "RESET")
    path = f"/api/v1/rankings/{BY_SHOP.name}/segments?period={period}&limit=1000&offset="
    with tallyd.serving() as address:
        tallyd.server.await_ready(lambda: require_page(get(address, f"{path}5000")))
        before = redis.cpu_seconds()
        # Each is another question, so that no cache answers it. All lie within the boards that are built.
        reads = [path.replace("limit=1000", f"limit={limit}") + "5000" for limit in range(999, 989, -1)]
        for read in reads:
            time.sleep(0.5)
            require_page(get(address, read))
        seconds = redis.cpu_seconds() - before
    longest_micros = max((int(entry[2]) for entry in redis.call("SLOWLOG", "GET", -1)), default=0)
    redis.call("CONFIG", "SET", "slowlog-log-slower-than", 10_000, "slowlog-max-len", 128)
    return RedisCost(longest_micros / 1e3, seconds * 1e3 / len(reads))


def require_page(body: bytes) -> None:
    answer = json.loads(body)
    if answer["state"] != "ok" or len(answer["segments"]) < 990:
        raise Failure(f"the page of segments is not whole: {body[:300]!r}")
