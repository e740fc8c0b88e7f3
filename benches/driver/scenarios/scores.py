"""Draining into rankings that do not sum: best scores and unique viewers.

Players and pages are skewed by Zipf's law, as the items of the other scenarios are. Only `deep` has equally busy
players. The baseline is left out, because release 0.2.0 has none of these scores.
"""

from dataclasses import replace
from functools import partial

from ..backlog import Workload
from ..bench import Bench
from ..drain import drain
from ..tallyd import Declared, Ranking
from . import delays, throughput

GAMES = Workload("games", 4_000_000)
GAMES_WITH_IDS = Workload("games", 1_000_000, ids=True)
VISITS = Workload("visits", 2_000_000, days=7)
# All of yesterday. Seven events in ten leave a line standing, which makes a million.
DEEP_GAMES = Workload("games", 1_420_000, days=1, whole_days=True, ids=True, deep=True)
PING_MS = 15

MOST_POINTS = ('item = "/player"', 'time = "/playedAt"', 'weight = "/points"', 'score = "max"')
RETRACTING = (*MOST_POINTS, 'id = "/gameId"', 'retract = { "/status" = "VOID" }')

BEST = Ranking("best", MOST_POINTS)
RETRACTED = Ranking("retracted", RETRACTING)
DEEP = Ranking("deep", (*RETRACTING, 'periods = ["day"]'))
VIEWERS = Ranking("viewers", ('item = "/page"', 'time = "/viewedAt"', 'distinct = "/viewer"', 'periods = ["week"]'))


def best(bench: Bench) -> None:
    race(bench, GAMES, BEST, "bare", at_least=0.4)


def retracted(bench: Bench) -> None:
    race(bench, GAMES_WITH_IDS, RETRACTED, "flink", at_least=1)


def viewers(bench: Bench) -> None:
    race(bench, VISITS, VIEWERS, "flink", at_least=1)


def race(bench: Bench, workload: Workload, ranking: Ranking, rival: str, at_least: float) -> None:
    results = throughput.race(bench, workload, ["tallyd", rival], lambda _: Declared(bench, ranking), pinged=True)
    throughput.compare(bench, results, {rival: at_least})

    ours = results.get("tallyd", [])
    bench.report.figure("tallyd, Redis's CPU time for an event", [run.redis_micros for run in ours], "µs")
    bench.report.figure("tallyd, Redis's memory", [run.redis_bytes / 1e6 for run in ours], "MB")
    delays.report(bench, {"another client's PING beside tallyd": [run.pings for run in ours]}, p99=PING_MS)


def deep(bench: Bench) -> None:
    """The same number of events, all of one player or shared among a thousand."""
    if "tallyd" not in bench.only:
        return

    cases = {"one item": 1, "1,000 items": 1000}
    measures = {}
    for what, players in cases.items():
        backlog = bench.topic(replace(DEEP_GAMES, players=players))
        daily = replace(backlog, boards={"day": backlog.boards["day"]})
        measures[what] = partial(drain, Declared(bench, DEEP), daily, pinged=True)
    results = bench.take_turns(measures)

    report = bench.report
    micros = {what: [1e6 / run.rate for run in runs] for what, runs in results.items()}
    for what, runs in results.items():
        report.figure(f"{what}: time for each of {bench.scaled(DEEP_GAMES.count):,} events", micros[what], "µs")
        report.figure(f"{what}: Redis's CPU time for an event", [run.redis_micros for run in runs], "µs")
        report.compare(f"{what}: the worker's memory", [run.resident_mb for run in runs], unit=" MB", at_most=150)
        delays.report(bench, {f"{what}: another client's PING": [run.pings for run in runs]}, p99=PING_MS)

    one, many = cases
    report.compare(f"the time for an event of {one}, over that of {many}", micros[one], micros[many], at_most=2)
