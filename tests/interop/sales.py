"""The sales that the recipe "Protobuf events" ranks, for every format."""

from datetime import timedelta
from decimal import Decimal

from confluent_kafka.schema_registry import header_schema_id_serializer, prefix_schema_id_serializer
from confluent_kafka.serialization import MessageField, SerializationContext
from harness import EARLY, LATE

TOPIC = "shop.sales"
FRAMINGS = {"prefix": prefix_schema_id_serializer, "header": header_schema_id_serializer}
TITLES = {"lantern": "등불", "mug": 'A "big" mug'}


def sale(line, status, sku, quantity, price, time):
    return {
        "line_id": line,
        "status": status,
        "product": {"sku": sku, "title": TITLES[sku]},
        "quantity": quantity,
        "unit_price": {"amount": Decimal(price)},
        "placed_at": time,
    }


SALES = [
    sale(2**53, "PAID", "lantern", 2, "12.50", EARLY),
    sale(2**53 + 1, "PAID", "lantern", 1, "0.07", LATE),
    sale(2**53 + 1, "PAID", "lantern", 1, "0.07", LATE),
    sale(0, "PAID", "mug", 3, "4.99", EARLY),
    sale(1, "PAID", "mug", 1, "-1.28", LATE),
    sale(2, "PAID", "mug", 9, "4.99", LATE),
    sale(2, "REFUNDED", "mug", 9, "4.99", LATE),
    sale(3, "PENDING", "mug", 5, "4.99", LATE),
    sale(4, "PAID", "mug", 7, "4.99", EARLY - timedelta(seconds=2)),
]
SCORES = {"lantern": "25.07", "mug": "13.69"}


def declare(stack):
    stack.topic(TOPIC)
    stack.follow("[rankings.sales]")


def use_registry(stack):
    stack.follow("[schema_registry]", after="## Protobuf events")


def publish(stack, topic, serializer, value, key_serializer=None, key=None):
    headers = []

    def context(field):
        return SerializationContext(stack.topic(topic), field, headers)

    key = key_serializer and key_serializer(key, context(MessageField.KEY))
    stack.send(topic, serializer(value, context(MessageField.VALUE)), key, headers)


def verify(stack):
    assert {row["item"]: row["label"] for row in stack.shows("sales", SCORES)} == TITLES


def consume(stack):
    stack.start()
    stack.catches_up()
    verify(stack)
