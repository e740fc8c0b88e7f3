"""Small Redis and HTTP clients, so that the driver needs only the standard library."""

import http.client
import re
import select
import socket
import time
from binascii import crc_hqx
from collections.abc import Callable, Sequence
from contextlib import closing
from typing import Any

from .processes import Failure

SLOTS = 16_384

RedisCommand = Sequence[str | int]


class Redis:
    def __init__(self, port: int) -> None:
        self.port = port
        self.url = f"redis://127.0.0.1:{port}"
        self._socket = socket.create_connection(("127.0.0.1", port), timeout=30)
        self._replies = self._socket.makefile("rb")

    def call(self, *words: str | int) -> Any:
        return self.pipeline([words])[0]

    def pipeline(self, commands: Sequence[RedisCommand]) -> list[Any]:
        """Sends the commands in one round trip, and returns their replies."""
        self._socket.sendall(b"".join(map(encoded, commands)))
        return [self._reply() for _ in commands]

    def bytes_freed_by(self, *words: str) -> int:
        filled = self.used_bytes()
        self.call(*words)
        return filled - self.used_bytes()

    def used_bytes(self) -> int:
        return int(re.findall(r"^used_memory:(\d+)", self.call("INFO", "memory"), re.MULTILINE)[0])

    def cpu_seconds(self) -> float:
        return sum(map(float, re.findall(r"^used_cpu_(?:sys|user):([\d.]+)", self.call("INFO", "cpu"), re.MULTILINE)))

    def counts_by_day(self, prefix: str, suffix: str = "") -> dict[str, int]:
        """The sorted sets or hashes named `<prefix><date><suffix>`, as counts by `<date>|<member>`."""
        counts = {}
        for key in self.call("KEYS", f"{prefix}????-??-??{suffix}"):
            is_hash = self.call("TYPE", key) == "hash"
            flat = self.call("HGETALL", key) if is_hash else self.call("ZRANGE", key, 0, -1, "WITHSCORES")
            for member, count in zip(flat[::2], flat[1::2]):
                counts[f"{key.removeprefix(prefix).removesuffix(suffix)}|{member}"] = int(count)
        return counts

    def _reply(self) -> Any:
        line = self._replies.readline()
        rest = line[1:-2]
        match line[:1]:
            case b"+":
                return rest.decode()
            case b":":
                return int(rest)
            case b"$":
                return None if int(rest) < 0 else self._replies.read(int(rest) + 2)[:-2].decode()
            case b"*":
                return [self._reply() for _ in range(int(rest))]
        raise Failure(f"Redis answered {line!r}")


def encoded(command: RedisCommand) -> bytes:
    parts = [str(word).encode() for word in command]
    return b"*%d\r\n" % len(parts) + b"".join(b"$%d\r\n%b\r\n" % (len(part), part) for part in parts)


def slots_of(shard: int, shards: int) -> range:
    return range(SLOTS * shard // shards, SLOTS * (shard + 1) // shards)


def owner(shards: Sequence[Redis], key: str) -> Redis:
    """Of a single Redis, or of the primaries of a cluster that is divided by `slots_of`."""
    tag = key.partition("{")[2].partition("}")[0] or key
    slot = crc_hqx(tag.encode(), 0) % SLOTS
    return next(shard for number, shard in enumerate(shards) if slot in slots_of(number, len(shards)))


class Connection:
    """Stays open, so that the time of a request holds no handshake."""

    def __init__(self, address: str) -> None:
        self._connection = http.client.HTTPConnection(address, timeout=30)
        self._connection.connect()

    def get(self, path: str) -> bytes:
        self._connection.request("GET", path)
        return read_answer(self._connection, f"GET {path}")

    def close(self) -> None:
        self._connection.close()


def read_answer(connection: http.client.HTTPConnection, request: str) -> bytes:
    response = connection.getresponse()
    body = response.read()
    if response.status != 200:
        raise Failure(f"{request} answered {response.status}: {body[:300]!r}")
    return body


def get(address: str, path: str, token: str | None = None, meanwhile: Callable[[], object] | None = None) -> bytes:
    """Calls `meanwhile` every 5 ms until the answer begins, and at least once."""
    deadline = time.monotonic() + 30
    connection = http.client.HTTPConnection(address, timeout=30)
    try:
        connection.request("GET", path, headers={"Authorization": f"Bearer {token}"} if token else {})
        while meanwhile and time.monotonic() < deadline:
            meanwhile()
            if select.select([connection.sock], [], [], 0.005)[0]:
                break
        return read_answer(connection, f"GET {path}")
    finally:
        connection.close()


def post(address: str, path: str, headers: dict[str, str], body: bytes) -> bytes:
    with closing(http.client.HTTPConnection(address, timeout=30)) as connection:
        connection.request("POST", path, body, headers)
        return read_answer(connection, f"POST {path}")
