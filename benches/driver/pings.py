"""What another client of the same Redis feels."""

import json
from collections.abc import Iterator
from contextlib import contextmanager

from .bench import Bench
from .processes import Child

# Milliseconds, by "p50", "p99" and "max".
Delays = dict[str, float]


@contextmanager
def pinging(bench: Bench) -> Iterator[Delays]:
    """What it yields is filled in when the block ends."""
    delays: Delays = {}
    with Child(bench.tool_command("ping", redis=bench.redis.url), bench.folder / "ping.log", talks=True) as probe:
        yield delays
        probe.close_input()
        delays.update(json.loads(probe.read_line()))
