"""A generated shop: a sale and a catalog entry for each product, and the true answers."""

import json
import random
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from .processes import Failure

BRANDS = 10_000
CATEGORIES = 50
PRODUCTS_OF_A_MODEL = 5
SOLD_OUT_EVERY = 10
FULL_STOCK = 25

STYLES = ["Classic", "Compact", "Deluxe", "Folding", "Handmade", "Lightweight", "Modern", "Rustic", "Vintage"]
MATERIALS = ["Bamboo", "Ceramic", "Cotton", "Glass", "Leather", "Stainless Steel", "Walnut"]
THINGS = ["Backpack", "Bookshelf", "Coffee Table", "Desk Lamp", "Kettle", "Picture Frame", "Serving Tray", "Stool"]

# A JSON object.
Record = dict[str, Any]


def brand_name(brand: int) -> str:
    return f"Brand-{brand}"


def model_code(model: int) -> str:
    """No code is a part of another."""
    return f"K{model}X"


@dataclass(slots=True)
class Product:
    number: int
    sold: int
    brand: int
    model: int
    stock: int
    version: int = 1

    @property
    def sku(self) -> str:
        return f"sku-{self.number:09}"

    @property
    def title(self) -> str:
        words = [choices[self.number % len(choices)] for choices in (STYLES, MATERIALS, THINGS)]
        return f"{' '.join(words)} {model_code(self.model)}"

    def details(self) -> Record:
        return {
            "brand": brand_name(self.brand),
            "category": f"Category-{self.number % CATEGORIES}",
            "image": f"https://images.example.com/products/{self.sku}/large.jpg",
            "price": 500 + self.number % 20_000 + self.version,
        }

    def entry(self) -> Record:
        return {"sku": self.sku, "version": self.version, "title": self.title, "stock": self.stock, **self.details()}

    def sale(self, at: float) -> Record:
        return {"sku": self.sku, "quantity": self.sold, "occurredAt": at}


@dataclass(frozen=True)
class TrueBoard:
    products: Sequence[Product]  # in the board's order
    has_details: bool

    def page(self, offset: int, limit: int) -> Sequence[Product]:
        return self.products[offset : offset + limit]

    def row(self, product: Product) -> Record:
        better = bisect_left(self.products, -product.sold, key=lambda other: -other.sold)
        row: Record = {"rank": better + 1, "item": product.sku, "score": product.sold}
        if self.has_details:
            row["label"] = product.title
            row["details"] = product.details()
        return row

    def difference(self, body: bytes, shown: Sequence[Product]) -> str | None:
        """How the answer differs from one of this board that shows those products."""
        answer = json.loads(body)
        if answer["state"] != "ok":
            return f"the state is {answer['state']}"
        if answer["total"] != len(self.products):
            return f"the total is {answer['total']}, not {len(self.products)}"
        if len(answer["items"]) != len(shown):
            return f"there are {len(answer['items'])} rows, not {len(shown)}"

        for row, product in zip(answer["items"], shown):
            expected = self.row(product)
            if any(row.get(key) != value for key, value in expected.items()):
                return f"a row is {row}, not {expected}"
        return None

    def require(self, body: bytes, shown: Sequence[Product]) -> None:
        if difference := self.difference(body, shown):
            raise Failure(f"{difference}\n{body[:500]!r}")


class Shop:
    """Sales follow Zipf's law, so the lower places are long ties. The best seller is among the sold-out tenth."""

    def __init__(self, count: int) -> None:
        self.models = count // PRODUCTS_OF_A_MODEL
        self.products = generate(count, self.models)
        self._by_brand: defaultdict[int, list[Product]] = defaultdict(list)
        self._by_model: defaultdict[int, list[Product]] = defaultdict(list)
        for product in self.products:
            self._by_brand[product.brand].append(product)
            self._by_model[product.model].append(product)

    def whole_board(self) -> TrueBoard:
        return TrueBoard(self.products, has_details=False)

    def listed_board(self) -> TrueBoard:
        return TrueBoard(in_stock(self.products), has_details=True)

    def brand_board(self, brand: int) -> TrueBoard:
        return TrueBoard(in_stock(self._by_brand[brand]), has_details=True)

    def listed_of_model(self, model: int) -> list[Product]:
        return in_stock(self._by_model[model])

    def remove(self, product: Product) -> None:
        self.products.remove(product)
        self._by_brand[product.brand].remove(product)
        self._by_model[product.model].remove(product)


def generate(count: int, models: int) -> list[Product]:
    """In the board's order, in which the greater id comes first within a tie."""
    rng = random.Random(1)
    numbers = rng.sample(range(count), count)
    sales = [(count // (place + 1), number) for place, number in enumerate(numbers)]
    sales.sort(reverse=True)

    products = []
    for place, (sold, number) in enumerate(sales):
        stock = 0 if place == 0 or rng.randrange(SOLD_OUT_EVERY) == 0 else FULL_STOCK
        products.append(Product(number, sold, brand=number % BRANDS, model=number % models, stock=stock))
    return products


def in_stock(products: Iterable[Product]) -> list[Product]:
    return [product for product in products if product.stock > 0]


def restock(product: Product, stock: int) -> Record:
    """Changes the product's stock and price, and returns its new entry."""
    product.stock = stock
    product.version += 1
    return product.entry()
