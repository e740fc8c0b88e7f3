"""OpenTelemetry's Python SDK and Java agent, exporting straight to tallyd."""

import pytest
import spans
from harness import BRIEF_JVM, ENVIRONMENT, PEERS, block, fetch, free_port
from opentelemetry.exporter.otlp.proto.http import Compression


@pytest.mark.parametrize("compression", [Compression.NoCompression, Compression.Gzip])
def test_the_python_sdk_s_spans_count_once(stack, compression):
    spans.read_spans(stack)
    spans.export_twice(stack.url, headers={"Authorization": "Bearer TOKEN"}, compression=compression)
    spans.verify(stack)


def test_a_spring_service_is_timed_by_the_java_agent(stack):
    spans.read_spans(stack)
    stack.create_topics("reservations", "request-timings")
    for jar in ("opentelemetry-javaagent.jar", "app.jar"):
        (stack.folder / jar).symlink_to(PEERS / jar)
    port = free_port()
    settings = {
        "JAVA_TOOL_OPTIONS": BRIEF_JVM,
        "OTEL_BSP_SCHEDULE_DELAY": "200",
        "SERVER_ADDRESS": "127.0.0.1",
        "SERVER_PORT": str(port),
        "SPRING_KAFKA_BOOTSTRAP_SERVERS": stack.brokers,
    }
    stack.spawn(["sh", "-ec", stack.localize(block("-javaagent:"))], port, env=ENVIRONMENT | settings)
    for method, path, status in [
        ("GET", "/rooms/7", 200),
        ("GET", "/rooms/8?view=sea", 200),
        ("GET", "/rooms/0", 500),
        ("GET", "/rooms/attic", 400),
        ("GET", "/nowhere", 404),
        ("POST", "/reservations?accommodationId=9", 201),
    ]:
        assert fetch(f"http://127.0.0.1:{port}{path}", method)[0] == status
    expected = {"GET /rooms/{id}": (4, 1), "GET /**": (1, 0), "POST /reservations": (1, 0)}
    stack.shows_routes("shop", expected, ("count", "errorCount"))
    stack.catches_up()
