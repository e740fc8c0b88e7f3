"""How long live figures stand still while a large ranking is rebuilt."""

import json
import time
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial

from ..backlog import SEOUL, Backlog, Workload, added
from ..bench import Bench
from ..drain import POLL_SECONDS, watch
from ..processes import Child, Failure
from ..tallyd import Declared
from .rankings import VIEWED

# Every other view goes round the pages, so there are half as many items.
EVENTS = 4_000_000
LIVE_PAGE = "/live"
LIVE_VIEWS_IN_A_POLL = 20
PATIENCE_SECONDS = 1200


@dataclass(frozen=True)
class Rebuild:
    seconds: float
    standstill_before: float  # the longest, in seconds, without a rebuild
    standstill: float


class LiveViews:
    """Sends up to 1,000 views of one page a second, and watches the page's score on its day's board."""

    def __init__(self, tallyd: Declared, sender: Child) -> None:
        at = datetime.fromtimestamp(tallyd.bench.now, SEOUL)
        (prefix,) = tallyd.prefixes("timings")
        self.day = at.date()
        self.sent = 0
        self._tallyd = tallyd
        self._sender = sender
        self._board = f"{prefix}day:{self.day}"
        self._view = json.dumps({"route": LIVE_PAGE, "occurredAt": at.isoformat(timespec="milliseconds")})
        self._score = 0
        self._rose_at = time.monotonic()
        self._deadline = self._rose_at + PATIENCE_SECONDS
        self._longest_standstill = 0.0

    def poll(self) -> None:
        self._tallyd.process.require_running()
        self._sender.tell("\n".join([self._view] * LIVE_VIEWS_IN_A_POLL))
        self.sent += LIVE_VIEWS_IN_A_POLL
        time.sleep(POLL_SECONDS)

        score = int(self._tallyd.bench.redis.call("ZSCORE", self._board, LIVE_PAGE) or 0)
        now = time.monotonic()
        if now > self._deadline:
            raise Failure(f"the live score is {score:,} of {self.sent:,}, and {PATIENCE_SECONDS} s have passed")
        self._longest_standstill = max(self._longest_standstill, now - self._rose_at)
        if score > self._score:
            self._score = score
            self._rose_at = now

    def take_longest_standstill(self) -> float:
        """In seconds, since the last call. Polls until a newer view shows, so that no standstill is cut short."""
        sent = self.sent
        while self._score <= sent:
            self.poll()
        longest = self._longest_standstill
        self._longest_standstill = 0
        return longest


def standstill(bench: Bench) -> None:
    if "tallyd" not in bench.only:
        return
    items = bench.scaled(EVENTS) // 2
    backlog = bench.topic(Workload("timings", EVENTS, routes=items, every_route=True))
    runs = bench.take_turns({"tallyd": partial(rebuild_beside_traffic, bench, backlog)})["tallyd"]

    report = bench.report
    report.figure(f"a rebuild of {items:,} items", [run.seconds for run in runs], "s")
    report.figure("the longest standstill before the rebuild", [run.standstill_before for run in runs], "s")
    standstills = [run.standstill for run in runs]
    report.figure("the longest standstill in the rebuild", standstills, "s")
    report.compare("the longest standstill in the rebuild", standstills, unit=" s", at_most=1)


def rebuild_beside_traffic(bench: Bench, backlog: Backlog) -> Rebuild:
    tallyd = Declared(bench, VIEWED)
    live = Backlog("timings", bench.empty_topic("timings"))
    # `tallyd send` chooses among a ranking's topics, so the sender knows only the live topic.
    producer = Declared(bench, VIEWED)
    producer.reset(live)

    with tallyd.consuming(live, backlog):
        for _ in watch(tallyd):
            pass

        with producer.sending("--ranking", VIEWED.name) as sender:
            views = LiveViews(tallyd, sender)
            # The first standstill is the sender's start-up.
            views.take_longest_standstill()
            quiet_until = time.monotonic() + bench.seconds(3)
            while time.monotonic() < quiet_until:
                views.poll()
            before = views.take_longest_standstill()

            start = time.monotonic()
            with tallyd.rebuilding(f"rankings.{VIEWED.name}") as rebuild:
                while rebuild.is_running():
                    views.poll()
                rebuild.require_success()
            seconds = time.monotonic() - start
            during = views.take_longest_standstill()

            sender.close_input()
            sender.require_success()

        tallyd.backlogs = [replace(live, events=views.sent), backlog]
        for _ in watch(tallyd):
            pass
        tallyd.check(replace(backlog, exact=added(backlog.exact, {f"{views.day}|{LIVE_PAGE}": views.sent})))
    return Rebuild(seconds, before, during)
