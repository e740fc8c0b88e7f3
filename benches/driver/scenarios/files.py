"""Whether a replay's time grows faster than the number of its files."""

import json
import time
from functools import partial
from pathlib import Path

from ..bench import CONTENDERS, Bench
from ..processes import Failure
from ..tallyd import Declared, Ranking
from .limits import builds

FEW = 1_000
MANY = 4_000
LINES_IN_A_FILE = 5
VIEWS = Ranking("views", ['item = "/sku"', 'periods = ["all"]'], lambda _: {})


def repeated(bench: Bench) -> None:
    files = [bench.folder / f"views-{number}.jsonl" for number in range(MANY)]
    for number, file in enumerate(files):
        times = (bench.now - number * LINES_IN_A_FILE - line for line in range(LINES_IN_A_FILE))
        file.write_text("".join(json.dumps({"sku": "a", "occurredAt": at}) + "\n" for at in times))
    for name in builds(bench):
        tallyd = Declared(bench, VIEWS, name=name)
        runs = bench.take_turns({str(count): partial(ms_for_a_file, tallyd, files[:count]) for count in (FEW, MANY)})
        what = f"{CONTENDERS[name]}: time for a file in a repeated `replay` of {MANY:,} files"
        bench.report.figure(what, runs[str(MANY)], "ms")
        bench.report.compare(f"{what}, over that with {FEW:,}", runs[str(MANY)], runs[str(FEW)], at_most=1.5)


def ms_for_a_file(tallyd: Declared, files: list[Path]) -> float:
    arguments = [*(str(file) for file in files), "--ranking", VIEWS.name]
    tallyd.reset()
    tallyd.replay(*arguments)
    start = time.perf_counter()
    summary = tallyd.replay(*arguments)
    seconds = time.perf_counter() - start
    if summary["alreadyCounted"] != len(files) * LINES_IN_A_FILE:
        raise Failure(f"the repeated replay did not know every line: {summary}")
    return seconds * 1e3 / len(files)
