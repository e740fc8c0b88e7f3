"""Arguments, and the order of the scenarios."""

import argparse
import os
import platform
import re
import shutil
import signal
import sys
import tempfile
import time
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path

from .bench import CONTENDERS, Bench
from .report import say
from .scenarios import (
    catalogs,
    crashes,
    days,
    delays,
    files,
    formats,
    forms,
    large,
    ledger,
    limits,
    rankings,
    reads,
    rebuild,
    scores,
    sizes,
    throughput,
)
from .tallyd import BINARIES

SCENARIOS = {
    "timings": (throughput.timings, "Draining timings of 50 routes"),
    "routes": (throughput.many_routes, "Draining timings of 1,000 routes"),
    "services": (throughput.services, "Draining timings of 12 services with 100 routes each"),
    "ids": (throughput.ids, "Draining those timings with ids, a tenth of them duplicates"),
    "mapped": (throughput.mapped, "Draining timings through a mapping"),
    "formats": (formats.binary, "Draining timings as Avro, Protobuf and OTLP"),
    "ingest": (formats.ingest, "Publishing timings over HTTP"),
    "flood": (limits.flood, "The API process's memory under many large POSTs"),
    "reservations": (throughput.reservations, "Draining reservations"),
    "uuids": (throughput.uuids, "Draining reservations with UUIDs"),
    "footprint": (ledger.footprint, "Redis's memory for 200,000 UUIDs"),
    "ledger": (ledger.prefilled, "Draining reservations with UUIDs into a ledger of 10 million ids"),
    "views": (rankings.views, "Draining views of 5,000 pages into a ranking without ids"),
    "revenue": (rankings.revenue, "Draining order lines with versions into revenue by region"),
    "orders": (rankings.whole_orders, "Draining orders of five lines into revenue by region"),
    "best": (scores.best, "Draining games into the best scores of 100,000 players"),
    "retracted": (scores.retracted, "Draining games with ids and retractions into best scores"),
    "viewers": (scores.viewers, "Draining visits into the weekly unique viewers of 5,000 pages"),
    "deep": (scores.deep, "An item with a million lines, beside items with a thousand"),
    "sizes": (sizes.by_score, "Redis's bytes for an item, a line and a value under each score"),
    "retention": (rankings.retention, "Redis's time for a reservation as retention grows"),
    "ten": (rankings.ten, "Ten rankings of one topic, on one Redis and on a Redis Cluster"),
    "hundred": (rankings.hundred, "100 rankings of one topic, beside one"),
    "rebuild": (rebuild.standstill, "Live figures during a rebuild of 2 million items"),
    "window": (rankings.window, "Another client's PING while a 30d window is built, read and written"),
    "reads": (reads.warm, "Warm reads"),
    "boards": (reads.declared, "Warm reads of a declared ranking"),
    "catalogs": (catalogs.joined, "Reading a board and a catalog of a million items"),
    "segments": (limits.segments, "What listing 10,000 segments costs Redis"),
    "cold": (forms.cold, "Cold statistics"),
    "freshness": (delays.freshness, "From produced to stored, at 10,000 events/s"),
    "ping": (delays.ping, "Another client's PING while a backlog drains"),
    "memory": (large.memory, "Memory as the backlog grows"),
    "replay": (large.replay, "Replaying a file"),
    "files": (files.repeated, "Repeating a replay of thousands of small files"),
    "days": (days.kept, "Keeping and reading whole days of 12 services with 100 routes each"),
    "shuffled": (days.shuffled, "Replaying timings of 700 days in any order"),
    "kill": (crashes.kill, "kill -9 during a drain"),
}
# These are left to `all`, or to being named, so that the default run takes under 25 minutes on two cores.
EXTRA = {
    "ids",
    "mapped",
    "ingest",
    "flood",
    "files",
    "reservations",
    "ledger",
    "deep",
    "sizes",
    "retention",
    "hundred",
    "rebuild",
    "window",
    "catalogs",
    "segments",
    "cold",
    "memory",
    "replay",
    "days",
    "shuffled",
}
EXTRA_CONTENDER = "spring-plain"


def parse_arguments() -> argparse.Namespace:
    def listing(names: Iterable[str]) -> str:
        return "".join(f"\n  {name:14}{SCENARIOS[name][1]}" for name in names)

    usual = [name for name in SCENARIOS if name not in EXTRA]
    parser = argparse.ArgumentParser(
        prog="scripts/bench",
        description="Measures tallyd beside its peers and the bare limits. A missed target is not an error.",
        epilog=f"default scenarios, which take under 25 minutes on two cores:{listing(usual)}"
        f"\n\nfurther scenarios:{listing(name for name in SCENARIOS if name in EXTRA)}"
        f"\n\ncontenders: {', '.join(CONTENDERS)}"
        "\n\nbaseline is the binary that TALLYD_BASELINE names, and is left out if that is unset.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("scenarios", nargs="*", metavar="SCENARIO", help="`all` runs every scenario and contender")
    parser.add_argument("--runs", type=int, default=3, metavar="N", help="runs for each median; default: 3")
    parser.add_argument("--only", metavar="CONTENDER,...", help=f"default: all but {EXTRA_CONTENDER}")
    parser.add_argument("--scale", type=float, default=1, metavar="F", help="multiplies the number of events")
    arguments = parser.parse_intermixed_args()
    everything = "all" in arguments.scenarios
    contenders = [name for name in CONTENDERS if everything or name != EXTRA_CONTENDER]
    arguments.only = set(arguments.only.split(",") if arguments.only else contenders)
    if unknown := (set(arguments.scenarios) - {"all", *SCENARIOS}) | (arguments.only - set(CONTENDERS)):
        parser.error(f"unknown: {', '.join(sorted(unknown))}; --help lists the scenarios and contenders")
    if arguments.runs < 1 or not 0 < arguments.scale <= 100:
        parser.error("--runs must be 1 or more, and --scale above 0 and at most 100")
    if "baseline" not in BINARIES:
        arguments.only.discard("baseline")
    arguments.scenarios = list(SCENARIOS) if everything else arguments.scenarios or usual
    return arguments


def machine() -> str:
    models = re.findall(r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    return f"{len(os.sched_getaffinity(0))} cores ({models[0] if models else platform.machine()}), {memory:.0f} GiB"


def main() -> int:
    arguments = parse_arguments()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    folder = Path(tempfile.mkdtemp(prefix="tallyd-bench-"))
    print(f"{machine()}, shared by the servers, the load and the contender.")
    print(f"Runs: {arguments.runs}. Scale: {arguments.scale:g}.\n", flush=True)
    try:
        with ExitStack() as cleanup:
            bench = Bench(folder, cleanup, arguments.runs, arguments.only, arguments.scale)
            for name in arguments.scenarios:
                scenario, title = SCENARIOS[name]
                start = time.monotonic()
                say(f"== {name}")
                with bench.attempt(name):
                    scenario(bench)
                say(f"== {name} took {time.monotonic() - start:.0f} s")
                bench.report.print_section(title)
    except KeyboardInterrupt:
        shutil.rmtree(folder)
        return 130
    bench.report.print_summary()
    if bench.report.failures:
        say(f"The logs and settings are in {folder}")
        return 1
    shutil.rmtree(folder)
    return 0


if __name__ == "__main__":
    sys.exit(main())
