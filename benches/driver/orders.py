"""Seeded orders that change after they are placed, and the revenue that they should lead to.

A record of the kind `orders` is an order with an array of lines. A record of `order-lines` is one flat line.
"""

import random
from collections import Counter, defaultdict
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import NamedTuple
from uuid import UUID

from .backlog import SEOUL, Backlog, Kind

PRODUCTS = 5000
REGIONS = ["Seoul", "Gyeonggi", "Busan", "Incheon", "Daegu", "Daejeon", "Gwangju", "Jeju"]
LINES_IN_AN_ORDER = 5
# How many earlier orders a later record may refer to.
REMEMBERED = 10_000


class Line(NamedTuple):
    product: int
    quantity: int

    @property
    def unit_cents(self) -> int:
        return 199 + self.product * 37 % 9800

    def fields(self) -> str:
        return f'"sku":"sku-{self.product}","quantity":{self.quantity},"unitPrice":{self.unit_cents / 100:.2f}'


class Order(NamedTuple):
    id: str
    version: int
    status: str
    lines: list[Line]
    region: str
    placed_at: str

    def flat_record(self) -> str:
        (line,) = self.lines
        return self._record("lineId", f"{line.fields()},")

    def nested_record(self) -> str:
        """A refund has no lines."""
        if self.status == "REFUNDED":
            return self._record("orderId", "")
        lines = ",".join(f"{{{line.fields()}}}" for line in self.lines)
        return self._record("orderId", f'"lines":[{lines}],')

    def _record(self, id_field: str, line_fields: str) -> str:
        return (
            f'{{"{id_field}":"{self.id}","version":{self.version},"status":"{self.status}",{line_fields}'
            f'"region":"{self.region}","placedAt":"{self.placed_at}"}}\n'
        )


class History(NamedTuple):
    first: Order
    newest: Order


def skewed(rng: random.Random, highest: int) -> int:
    """From 1 to `highest`, by Zipf's law."""
    return int((highest + 1) ** rng.random())


def versions(count: int, line_count: int, since: float, until: float) -> Iterator[Order]:
    """Of twenty records, twelve are new, five change a quantity and a region, one is a refund, and two are resends.

    Two of the five changes also drop a line, if the order has several. A resend is an order's first version,
    which a later version may have replaced.
    """
    rng = random.Random(1)
    recent: list[History] = []
    for number in range(count):
        draw = rng.randrange(20) if recent else 0
        quantity = rng.randint(1, 5)
        region = rng.choice(REGIONS)
        if draw < 12:
            at = datetime.fromtimestamp(since + (until - since) * number / count, SEOUL)
            lines = [Line(skewed(rng, PRODUCTS), quantity)]
            lines += [Line(skewed(rng, PRODUCTS), rng.randint(1, 5)) for _ in range(line_count - 1)]
            uuid = str(UUID(int=rng.getrandbits(128), version=4))
            order = Order(uuid, 1, "PAID", lines, region, at.isoformat(timespec="milliseconds"))
            if len(recent) < REMEMBERED:
                recent.append(History(order, order))
            else:
                recent[rng.randrange(REMEMBERED)] = History(order, order)
            yield order
            continue

        index = rng.randrange(len(recent))
        history = recent[index]
        if draw >= 18:
            yield history.first
            continue

        newest = history.newest
        lines = [newest.lines[0]._replace(quantity=quantity), *newest.lines[1:]]
        if draw in (15, 16) and len(lines) > 1:
            lines.pop()
        status = "REFUNDED" if draw == 17 else "PAID"
        order = newest._replace(version=newest.version + 1, status=status, lines=lines, region=region)
        recent[index] = History(history.first, order)
        yield order


def write(file: Path, kind: Kind, count: int, since: float, until: float) -> Backlog:
    """The backlog's counts are cents."""
    is_flat = kind == "order-lines"
    newest: dict[str, Order] = {}
    with file.open("w") as records:
        for order in versions(count, 1 if is_flat else LINES_IN_AN_ORDER, since, until):
            records.write(order.flat_record() if is_flat else order.nested_record())
            if order.version >= newest.get(order.id, order).version:
                newest[order.id] = order

    overall: Counter[str] = Counter()
    segments: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for order in newest.values():
        if order.status == "REFUNDED":
            continue
        for line in order.lines:
            for counts in (overall, segments[f"region:{order.region}"]):
                counts[f"{order.placed_at[:10]}|sku-{line.product}"] += line.quantity * line.unit_cents
    return Backlog(kind, str(file), count, exact=overall, segments=segments)
