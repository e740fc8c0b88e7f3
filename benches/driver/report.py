"""Markdown on standard output, progress on standard error."""

import sys
from collections.abc import Sequence
from statistics import median

# One value for each run. It is empty for a contender that was left out or failed.
Runs = Sequence[float]


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def number(value: float) -> str:
    """Three significant digits, or a whole number."""
    if abs(value) >= 100 or value == int(value):
        return f"{value:,.0f}"
    return f"{value:.3g}"


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    if rows:
        lines = [header, ["---"] * len(header), *rows]
        print("".join(f"| {' | '.join(cells)} |\n" for cells in lines), flush=True)


class Report:
    def __init__(self) -> None:
        self.failures = 0
        self._verdicts: list[bool] = []
        self._figures: list[list[str]] = []
        self._comparisons: list[list[str]] = []
        self._problems: list[str] = []

    def figure(self, what: str, runs: Runs, unit: str) -> None:
        if runs:
            spread = f"{number(min(runs))} to {number(max(runs))}" if len(runs) > 1 else "one run"
            self._figures.append([what, f"{number(median(runs))} {unit}", spread])

    def compare(
        self,
        what: str,
        runs: Runs,
        over: Runs = (1,),
        *,
        unit: str = "×",
        at_least: float | None = None,
        at_most: float | None = None,
    ) -> None:
        """Sets the median of `runs`, divided by that of `over`, against a target if there is one."""
        if not runs or not over:
            return
        value = median(runs) / median(over)
        target, verdict = "", ""
        if at_least is not None:
            target, verdict = f"at least {number(at_least)}{unit}", self._judge(value >= at_least)
        elif at_most is not None:
            target, verdict = f"at most {number(at_most)}{unit}", self._judge(value <= at_most)
        self._comparisons.append([what, f"{number(value)}{unit}", target, verdict])

    def fail(self, what: str, error: Exception) -> None:
        self.failures += 1
        say(f"FAILED {what}: {type(error).__name__}: {error}")
        first_line = str(error).partition("\n")[0]
        self._problems.append(f"**Failed:** {what}: {first_line}\n")

    def print_section(self, title: str) -> None:
        """Prints what was gathered since the last section."""
        if self._figures or self._comparisons or self._problems:
            print(f"### {title}\n")
        print_table(["what", "median", "spread"], self._figures)
        print_table(["comparison", "measured", "target", "verdict"], self._comparisons)
        for problem in self._problems:
            print(problem, flush=True)
        self._figures, self._comparisons, self._problems = [], [], []

    def print_summary(self) -> None:
        met = sum(self._verdicts)
        print(f"Targets: {met} met, {len(self._verdicts) - met} missed. Measurements that failed: {self.failures}.")

    def _judge(self, met: bool) -> str:
        self._verdicts.append(met)
        return "met" if met else "**missed**"
