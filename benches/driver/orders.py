"""Seeded order lines that change after they are placed, and the revenue that they should lead to."""

import random
from collections import Counter, defaultdict
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import NamedTuple
from uuid import UUID

from .backlog import SEOUL, Backlog

PRODUCTS = 5000
REGIONS = ["Seoul", "Gyeonggi", "Busan", "Incheon", "Daegu", "Daejeon", "Gwangju", "Jeju"]
# How many earlier lines a later record may refer to.
REMEMBERED = 10_000


class Line(NamedTuple):
    id: str
    version: int
    status: str
    product: int
    quantity: int
    region: str
    placed_at: str

    @property
    def unit_cents(self) -> int:
        return 199 + self.product * 37 % 9800

    def record(self) -> str:
        return (
            f'{{"lineId":"{self.id}","version":{self.version},"status":"{self.status}","sku":"sku-{self.product}",'
            f'"quantity":{self.quantity},"unitPrice":{self.unit_cents / 100:.2f},"region":"{self.region}",'
            f'"placedAt":"{self.placed_at}"}}\n'
        )


def lines(count: int, since: float, until: float) -> Iterator[Line]:
    """Of twenty, twelve are new, five change a quantity and a region, one is a refund, and two are sent again.

    What is sent again is a line's first version, which a later one may have replaced.
    """
    rng = random.Random(1)
    recent: list[tuple[Line, Line]] = []  # the first version and the newest
    for number in range(count):
        draw = rng.randrange(20) if recent else 0
        quantity, region = rng.randint(1, 5), rng.choice(REGIONS)
        if draw < 12:
            at = datetime.fromtimestamp(since + (until - since) * number / count, SEOUL)
            product = int((PRODUCTS + 1) ** rng.random())  # Zipf's law
            uuid = str(UUID(int=rng.getrandbits(128), version=4))
            line = Line(uuid, 1, "PAID", product, quantity, region, at.isoformat(timespec="milliseconds"))
            if len(recent) < REMEMBERED:
                recent.append((line, line))
            else:
                recent[rng.randrange(REMEMBERED)] = line, line
            yield line
            continue
        index = rng.randrange(len(recent))
        first, newest = recent[index]
        if draw >= 18:
            yield first
            continue
        status = "REFUNDED" if draw == 17 else "PAID"
        line = newest._replace(version=newest.version + 1, status=status, quantity=quantity, region=region)
        recent[index] = first, line
        yield line


def write(file: Path, count: int, since: float, until: float) -> Backlog:
    """Its counts are cents."""
    newest: dict[str, Line] = {}
    with file.open("w") as records:
        for line in lines(count, since, until):
            records.write(line.record())
            if line.version >= newest.get(line.id, line).version:
                newest[line.id] = line

    overall: Counter[str] = Counter()
    segments: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for line in newest.values():
        if line.status != "REFUNDED":
            for counts in (overall, segments[f"region:{line.region}"]):
                counts[f"{line.placed_at[:10]}|sku-{line.product}"] += line.quantity * line.unit_cents
    return Backlog("orders", str(file), count, exact=overall, segments=segments)
