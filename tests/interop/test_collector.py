"""The OpenTelemetry Collector between the Python SDK and tallyd; needs scripts/interop --collector."""

import pytest
import spans
from harness import PEERS, block, free_port


@pytest.mark.parametrize("encoding", ["proto", "json"])
@pytest.mark.parametrize("exporter", ["kafka", "otlp_http"])
def test_the_collector_s_spans_count_once(stack, exporter, encoding):
    spans.read_spans(stack)
    port = free_port()
    (stack.folder / "recipe.yaml").write_text(stack.localize(block("receivers:")).replace(":4318", f":{port}"))
    changes = f"""
        exporters:
          kafka: {{traces: {{encoding: otlp_{encoding}}}}}
          otlp_http: {{encoding: {encoding}}}
        service:
          pipelines: {{traces: {{exporters: [{exporter}]}}}}
          telemetry: {{metrics: {{level: none}}}}
    """
    (stack.folder / "changes.yaml").write_text(changes)
    stack.spawn([PEERS / "collector", "--config=file:recipe.yaml", "--config=file:changes.yaml"], port)
    spans.export_twice(f"http://127.0.0.1:{port}")
    spans.verify(stack)
