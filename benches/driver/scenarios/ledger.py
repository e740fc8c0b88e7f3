"""The ledger of ids: its size when small, and a drain into a large ledger."""

import random
from collections import Counter
from contextlib import ExitStack, closing
from dataclasses import replace
from datetime import datetime
from pathlib import Path

from ..backlog import SEOUL, Backlog, added
from ..bench import Bench
from ..orders import skewed
from ..report import say
from ..servers import start_redis
from ..tallyd import BINARIES, Tallyd
from .throughput import UUIDS, compare, race, redis_for_each

# Four events in five bring a new id.
FEW_UUIDS = replace(UUIDS, count=250_000)
EARLIER_IDS = 10_000_000
ACCOMMODATIONS = 5000
BYTES_FOR_AN_ID = 48


class Prefilled(Tallyd):
    """Starts each turn on a new Redis, which loads a snapshot of the same earlier reservations."""

    def __init__(self, bench: Bench) -> None:
        super().__init__(bench)
        self._snapshot = bench.folder / f"{bench.fresh_name('ledger')}.rdb"
        self._redis_process = ExitStack()
        self._earlier = Backlog("reservations", "")

    def fill(self, id_count: int) -> None:
        say(f"replaying {id_count:,} earlier reservations")
        file = self.bench.folder / "earlier-reservations.jsonl"
        self._earlier = write_reservations(file, id_count, self.bench.now - UUIDS.hours * 3600, self.bench.now)

        self._restart_redis()
        super().reset()
        self.replay(file)
        file.unlink()
        super().check(self._earlier)
        self.shards[0].call("SAVE")

    def reset(self, *backlogs: Backlog) -> None:
        """Keeps the namespace. The snapshot has no checkpoints, so each turn reads the topics from their start.

        From the second turn on, the worker may therefore log that Redis lost data.
        """
        self._restart_redis()
        self.backlogs = backlogs

    def check(self, backlog: Backlog) -> None:
        super().check(replace(backlog, exact=added(self._earlier.exact, backlog.exact)))

    def close(self) -> None:
        self._redis_process.close()
        self._snapshot.unlink(missing_ok=True)

    def _restart_redis(self) -> None:
        self._redis_process.close()
        options = ["--dbfilename", self._snapshot.name, "--rdbcompression", "no"]
        self.shards = [start_redis(self.bench.folder, self._redis_process, *options)]


def footprint(bench: Bench) -> None:
    redis_for_each(bench, FEW_UUIDS, race(bench, FEW_UUIDS, BINARIES), ledger_alone=BYTES_FOR_AN_ID)


def prefilled(bench: Bench) -> None:
    if "tallyd" not in bench.only:
        return
    earlier_ids = bench.scaled(EARLIER_IDS)
    with closing(Prefilled(bench)) as tallyd:
        tallyd.fill(earlier_ids)
        # Flink starts each turn with empty state, which favours Flink.
        results = race(bench, UUIDS, ["tallyd", "flink"], lambda _: tallyd)
    compare(bench, results, {"flink": 1})
    redis_for_each(bench, UUIDS, results, earlier_ids=earlier_ids, ledger_alone=BYTES_FOR_AN_ID)


def write_reservations(file: Path, count: int, since: float, until: float) -> Backlog:
    """Each reservation has a new UUID. bench-tools gives every backlog the same UUIDs, so it cannot write these."""
    rng = random.Random(1)
    exact: Counter[str] = Counter()
    at = ""
    with file.open("w") as records:
        for number in range(count):
            # Formatting a time for every reservation would take longer than all the rest.
            if number % 100 == 0:
                moment = datetime.fromtimestamp(since + (until - since) * number / count, SEOUL)
                at = moment.isoformat(timespec="milliseconds")
            digits = rng.randbytes(15).hex()
            uuid = f"{digits[:8]}-{digits[8:12]}-4{digits[12:15]}-8{digits[15:18]}-{digits[18:]}"
            accommodation = skewed(rng, ACCOMMODATIONS)
            records.write(
                f'{{"type":"reservation.created","reservationId":"{uuid}",'
                f'"accommodationId":{accommodation},"reservedAt":"{at}"}}\n'
            )
            exact[f"{at[:10]}|{accommodation}"] += 1
    return Backlog("reservations", str(file), count, count, exact)
