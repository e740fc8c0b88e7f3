"""Avro from confluent-kafka's serializer and from fastavro."""

import io
import json
import uuid
from decimal import Decimal

import fastavro
import pytest
import sales
from confluent_kafka.schema_registry import Schema, SchemaReference
from confluent_kafka.schema_registry.avro import AvroSerializer
from harness import DAY, LATE, block
from sales import FRAMINGS, SALES, TOPIC, publish


def record(name, **fields):
    fields = [{"name": field, "type": kind} for field, kind in fields.items()]
    return {"type": "record", "name": name, "namespace": "shop", "fields": fields}


def logical(kind, name, **rest):
    return {"type": kind, "logicalType": name, **rest}


PRODUCT = record("Product", sku="string", title=["null", "string"])
FIELDS = {
    "line_id": "long",
    "status": {"type": "enum", "name": "Status", "symbols": ["PENDING", "PAID", "REFUNDED"]},
    "product": PRODUCT,
    "quantity": "int",
    "unit_price": record("Price", amount=logical("bytes", "decimal", precision=9, scale=2)),
    "placed_at": logical("long", "timestamp-millis"),
}
SALE = record("Sale", **FIELDS)


@pytest.mark.parametrize("framing", FRAMINGS)
def test_two_versions_with_a_reference_and_a_key(stack, registry, framing):
    registry.register_schema("shop/product", Schema(json.dumps(PRODUCT), "AVRO"))

    def serializer(schema, references=()):
        schema = Schema(json.dumps(schema), "AVRO", list(references))
        return AvroSerializer(registry, schema, conf={"schema.id.serializer": FRAMINGS[framing]})

    first = record("Sale", **FIELDS | {"product": "shop.Product"})
    second = first | {"fields": [{"name": "coupon", "type": ["null", "string"], "default": None}, *first["fields"]]}
    reference = SchemaReference("shop.Product", "shop/product", 1)
    versions = [serializer(schema, [reference]) for schema in (first, second)]
    keys = serializer(record("Key", id="long"))
    for at, sale in enumerate(SALES):
        publish(stack, TOPIC, versions[at % 2], sale | {"coupon": "WINTER"}, keys, {"id": sale["line_id"]})

    sales.declare(stack)
    sales.use_registry(stack)
    stack.configure({"rankings": {"sales": {"id": "key:/id"}}})
    stack.rank("coupons", TOPIC, item=["/coupon", "value:none"], time="/placed_at")
    sales.consume(stack)
    stack.shows("coupons", {"WINTER": 4, "none": 4})


def test_each_type_is_its_value(stack, registry):
    token = uuid.uuid4()
    cases = {
        "uuid": (logical("string", "uuid"), token, str(token)),
        "date": (logical("int", "date"), DAY, str(DAY)),
        "bytes": ("bytes", b"\xfb\xff\x00", "+/8A"),
        "long": ("long", -(2**63), str(-(2**63))),
        "union": (["null", "long", "string"], "seven", "seven"),
        "fixed": (
            {"name": "Wide", "size": 16} | logical("fixed", "decimal", precision=30, scale=9),
            Decimal("-123456789012345678901.000000001"),
            "-123456789012345678901.000000001",
        ),
        "array/1": ({"type": "array", "items": "string"}, ["a", "b"], "b"),
        "map/k": ({"type": "map", "values": "int"}, {"j": 1, "k": 2}, "2"),
    }
    fields = {pointer.split("/")[0]: case for pointer, case in cases.items()}
    time = logical("long", "timestamp-micros")
    schema = record("Types", at=time, **{name: kind for name, (kind, _, _) in fields.items()})
    value = {"at": LATE} | {name: value for name, (_, value, _) in fields.items()}
    publish(
        stack, "types", AvroSerializer(registry, json.dumps(schema)), value, AvroSerializer(registry, '"string"'), "k"
    )

    sales.use_registry(stack)
    for name, pointer in zip(fields, cases, strict=True):
        stack.rank(name, "types", item=f"/{pointer}", time="/at")
    stack.rank("key", "types", item="key:", time="/at")
    stack.start()
    stack.catches_up()
    for name, (_, _, text) in fields.items():
        stack.shows(name, {text: 1})
    stack.shows("key", {"k": 1})


def test_bare_records_are_read_by_a_schema_file(stack):
    (stack.folder / "sale.avsc").write_text(json.dumps(SALE))
    for sale in SALES:
        value = io.BytesIO()
        fastavro.schemaless_writer(value, SALE, sale)
        stack.send(TOPIC, value.getvalue())
    sales.declare(stack)
    stack.follow('format = "avro"')
    sales.consume(stack)


@pytest.mark.parametrize("codec", ["null", "deflate", "snappy", "zstandard"])
def test_container_files_count_once_when_replayed_twice(stack, codec):
    for name, part in {"sales-1.avro": SALES[:4], "sales-2.avro": SALES[4:], "sales-3.avro": []}.items():
        with open(stack.folder / name, "wb") as file:
            fastavro.writer(file, SALE, part, codec, sync_interval=60)
    sales.declare(stack)
    # Without ids, so that only knowing the files keeps the second replay from counting.
    stack.rank("lines", TOPIC, item="/product/sku", time="/placed_at")
    for _ in range(2):
        assert f"{len(SALES)} read" in stack.shell(block("replay sales-"))
        stack.shell("tallyd replay sales-*.avro --ranking lines")
    stack.start("serve")
    sales.verify(stack)
    stack.shows("lines", {"lantern": 3, "mug": 5})
