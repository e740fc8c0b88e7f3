"""JSON from confluent-kafka's serializer."""

import json

import pytest
import sales
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from sales import FRAMINGS, SALES, TOPIC, publish


@pytest.mark.parametrize("framing", FRAMINGS)
def test_framed_values_and_keys_are_read_beside_plain_json(stack, registry, framing):
    def serializer(title, required):
        schema = json.dumps({"title": title, "type": "object", "required": [required]})
        return JSONSerializer(schema, registry, conf={"schema.id.serializer": FRAMINGS[framing]})

    values, keys = serializer("Sale", "product"), serializer("Key", "id")
    for at, sale in enumerate(SALES):
        value, key = json.loads(json.dumps(sale, default=str)), {"id": sale["line_id"]}
        if at % 3 == 2:
            stack.send(TOPIC, json.dumps(value), json.dumps(key))
        else:
            publish(stack, TOPIC, values, value, keys, key)
    sales.declare(stack)
    sales.use_registry(stack)
    stack.configure({"rankings": {"sales": {"id": "key:/id"}}})
    sales.consume(stack)
