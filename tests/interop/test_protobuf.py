"""Protobuf from protoc's classes, bare and through confluent-kafka's serializer."""

import base64
import shutil
from datetime import timedelta
from decimal import Decimal

import pytest
import sales
from confluent_kafka.schema_registry import Schema
from confluent_kafka.schema_registry.confluent.type import decimal_pb2
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from google.protobuf import descriptor_pool, duration_pb2, message_factory, timestamp_pb2, wrappers_pb2
from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet
from google.type import date_pb2, money_pb2
from grpc_tools import protoc
from harness import DAY, EARLY, HERE, LATE, ROOT
from sales import FRAMINGS, SALES, TOPIC, publish


@pytest.fixture
def protos(stack):
    folder = stack.folder / "protos"
    for source in (ROOT / "docs/examples/protos", HERE / "protos"):
        shutil.copytree(source, folder, dirs_exist_ok=True)
    return folder


def compile_message(folder, file, name):
    modules = (decimal_pb2, duration_pb2, timestamp_pb2, wrappers_pb2, date_pb2, money_pb2)
    known = FileDescriptorSet(file=[FileDescriptorProto.FromString(each.DESCRIPTOR.serialized_pb) for each in modules])
    given, compiled = folder.parent / "known.pb", folder.parent / "compiled.pb"
    given.write_bytes(known.SerializeToString())
    options = [f"-I{folder}", f"--descriptor_set_in={given}", f"-o{compiled}", "--include_imports"]
    assert protoc.main(["protoc", *options, file]) == 0
    pool = descriptor_pool.DescriptorPool()
    for descriptor in FileDescriptorSet.FromString(compiled.read_bytes()).file:
        pool.Add(descriptor)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(name))


@pytest.fixture(params=["descriptors", "text"])
def registry(request, registry, protos, monkeypatch):
    """The serializer registers descriptors. srfake answers with those, but Confluent's registry with .proto text."""

    def with_text(method):
        def call(subject, schema, *rest, **options):
            if not schema.schema_str.startswith("syntax"):
                file = FileDescriptorProto.FromString(base64.b64decode(schema.schema_str)).name
                schema = Schema((protos / file).read_text(), "PROTOBUF", schema.references)
            return method(subject, schema, *rest, **options)

        return call

    if request.param == "text":
        for name in ("register_schema_full_response", "lookup_schema"):
            monkeypatch.setattr(registry, name, with_text(getattr(registry, name)))
    return registry


def as_message(kind, sale):
    units, fraction = divmod(sale["unit_price"]["amount"], 1)
    return kind(**sale | {"unit_price": {"currency_code": "EUR", "units": int(units), "nanos": int(fraction * 10**9)}})


@pytest.mark.parametrize("framing", FRAMINGS)
def test_two_versions_with_an_import(stack, registry, protos, framing):
    def send(part, **added):
        kind = compile_message(protos, "shop/sale.proto", "shop.Sale")
        serializer = ProtobufSerializer(kind, registry, {"schema.id.serializer": FRAMINGS[framing]})
        for sale in part:
            publish(stack, TOPIC, serializer, as_message(kind, sale | added))

    send(SALES[::2])
    file = protos / "shop/sale.proto"
    file.write_text(file.read_text().replace("placed_at = 6;", "placed_at = 6; string coupon_code = 7;"))
    send(SALES[1::2], coupon_code="WINTER")

    sales.declare(stack)
    sales.use_registry(stack)
    stack.rank("coupons", TOPIC, item=["/couponCode", "value:none"], time="/placedAt")
    sales.consume(stack)
    stack.shows("coupons", {"WINTER": 4, "none": 4})


def test_bare_messages_are_read_by_a_schema_file(stack, protos):
    kind = compile_message(protos, "shop/sale.proto", "shop.Sale")
    for sale in SALES:
        stack.send(TOPIC, as_message(kind, sale).SerializeToString())
    sales.declare(stack)
    stack.follow('format = "protobuf"')
    sales.consume(stack)


@pytest.mark.parametrize("framing", FRAMINGS)
def test_a_nested_message_with_well_known_types_and_a_key(stack, registry, protos, framing):
    visit, key = (compile_message(protos, "visits.proto", f"visits.{name}") for name in ("Site.Visit", "Key"))
    values, keys = (
        ProtobufSerializer(kind, registry, {"schema.id.serializer": FRAMINGS[framing]}) for kind in (visit, key)
    )
    full = visit(
        path="/rooms/7",
        occurred_at=EARLY,
        took=timedelta(seconds=1, microseconds=500),
        status={"value": 503},
        campaign={"value": "winter"},
        first_seen={"year": DAY.year, "month": DAY.month, "day": DAY.day},
        spent={"value": (-12345).to_bytes(2, signed=True), "precision": 5, "scale": 3},
        device="PHONE",
        floor=0,
        token=b"\xfb\xff\x00",
        steps=[1, 2**32 - 1],
        tags={"utm_source": "mail"},
        guest="kim",
    )
    sparse = visit(path="/rooms/8", occurred_at=LATE, took=timedelta(milliseconds=20))
    publish(stack, "visits", values, full, keys, key(id=2**64 - 1))
    publish(stack, "visits", values, sparse, keys, key())

    boards = {
        "key:/id": {str(2**64 - 1): 1, "0": 1},
        "/campaign": {"winter": 1, "none": 1},
        "/firstSeen": {str(DAY): 1, "none": 1},
        "/spent": {"-12.345": 1, "none": 1},
        "/device": {"PHONE": 1, "DESKTOP": 1},
        "/floor": {"0": 1, "none": 1},
        "/token": {"+/8A": 1, "none": 1},
        "/steps/1": {str(2**32 - 1): 1, "none": 1},
        "/tags/utm_source": {"mail": 1, "none": 1},
        "/guest": {"kim": 1, "none": 1},
    }
    for at, source in enumerate(boards):
        stack.rank(f"board-{at}", "visits", item=[source, "value:none"], time="/occurred_at")
    topic = stack.topic("visits")
    mapping = {"type": "request.timed", "fields": {"durationMs": "took", "service": "value:site"}}
    stack.configure({"features": ["latency"], "latency": {"topics": [topic]}, "mappings": {topic: mapping}})
    sales.use_registry(stack)
    stack.start()
    stack.catches_up()
    for at, scores in enumerate(boards.values()):
        stack.shows(f"board-{at}", scores)
    stack.shows_routes("site", {"/rooms/{id}": (2, 1, 20, Decimal("1000.5"))})


@pytest.mark.parametrize("registry", ["text"], indirect=True)
def test_confluent_s_field_option_is_read_without_its_import(stack, registry):
    """Kafka Connect's Protobuf converter registers such text, which protoc would refuse."""
    text = """syntax = "proto3";
        message Stay {
          int32 nights = 1 [(confluent.field_meta) = {params: [{key: "connect.type", value: "int16"}]}];
        }"""
    schema = registry.register_schema("stays-value", Schema(text, "PROTOBUF"))
    stack.send("stays", b"\0" + schema.to_bytes(4) + b"\0\x08\x03", headers={"day": str(DAY)})
    sales.use_registry(stack)
    stack.rank("lengths", "stays", item="/nights", time="header:day")
    stack.start()
    stack.shows("lengths", {"3": 1})
