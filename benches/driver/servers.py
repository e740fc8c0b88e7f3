"""Private Kafka, Redis and PostgreSQL servers on loopback. They stop when `cleanup` closes."""

import os
import pwd
import shutil
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from .clients import Redis, slots_of
from .processes import ENVIRONMENT, ROOT, Child, Failure, free_port, run


def start_kafka(folder: Path, cleanup: ExitStack) -> str:
    """Returns the broker's address."""
    broker = Child([ROOT / "scripts/kafka"], folder / "kafka.log", talks=True, env={"KAFKA_HEAP": "1g"})
    return cleanup.enter_context(broker).read_line(timeout=300)


def start_redis(folder: Path, cleanup: ExitStack, *options: object) -> Redis:
    port = free_port()
    program = shutil.which("redis-server") or "valkey-server"
    command = [program, "--bind", "127.0.0.1", "--port", port, "--save", "", "--dir", folder, *options]
    cleanup.enter_context(Child(command, folder / "redis.log")).await_ready(lambda: Redis(port).call("PING"))
    return Redis(port)


def start_cluster(folder: Path, cleanup: ExitStack, size: int) -> list[Redis]:
    """Primaries with equal shares of the slots, and no replicas."""
    shards: list[Redis] = []
    for number in range(size):
        bus, slots = free_port(), slots_of(number, size)
        options = ["--cluster-enabled", "yes", "--cluster-port", bus, "--cluster-config-file", f"nodes-{bus}.conf"]
        shard = start_redis(folder, cleanup, *options)
        shard.call("CLUSTER", "ADDSLOTSRANGE", slots[0], slots[-1])
        for other in shards:
            other.call("CLUSTER", "MEET", "127.0.0.1", shard.port, bus)
        shards.append(shard)
    deadline = time.monotonic() + 30
    while not all("cluster_state:ok" in shard.call("CLUSTER", "INFO") for shard in shards):
        if time.monotonic() > deadline:
            raise Failure("the Redis Cluster did not form in 30 s")
        time.sleep(0.1)
    return shards


class Postgres:
    def __init__(self, folder: Path, cleanup: ExitStack) -> None:
        self._port = free_port()
        self._programs = self._find_programs()
        data = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="tallyd-bench-postgres-"))
        owner: dict[str, Any] = {"cwd": data}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            nobody = pwd.getpwnam("nobody")
            os.chown(data, nobody.pw_uid, nobody.pw_gid)
            owner |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}

        run([self._programs / "initdb", "-D", data, "-U", "bench", "-A", "trust", "-E", "UTF8", "--no-sync"], **owner)
        # No figure includes a write to PostgreSQL, so fsync would only slow the setting up.
        settings = ["--listen_addresses=127.0.0.1", "--unix_socket_directories=", "--fsync=off"]
        command = [self._programs / "postgres", "-D", data, "-p", self._port, *settings]
        server = cleanup.enter_context(Child(command, folder / "postgres.log", **owner))
        server.await_ready(lambda: self.psql("postgres", "select 1"))

    def url(self, database: str) -> str:
        return f"postgres://bench@127.0.0.1:{self._port}/{database}"

    def psql(self, database: str, *commands: str) -> str:
        options = ["--no-psqlrc", "--quiet", "--tuples-only", "--no-align", "--set=ON_ERROR_STOP=1"]
        return run(["psql", *options, *(f"--command={command}" for command in commands), self.url(database)])

    @staticmethod
    def _find_programs() -> Path:
        """Debian keeps the server's programs off the PATH."""
        folders = [*ENVIRONMENT["PATH"].split(os.pathsep), *map(str, Path("/usr/lib/postgresql").glob("*/bin"))]
        if not (initdb := shutil.which("initdb", path=os.pathsep.join(folders))):
            raise Failure("PostgreSQL's initdb is missing; scripts/bench installs it")
        return Path(initdb).resolve().parent
