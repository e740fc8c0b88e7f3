"""Children that never outlive the driver, and waits that always end."""

import ctypes
import os
import select
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Self

ROOT = Path(__file__).resolve().parents[2]
TARGET = ROOT / os.environ.get("CARGO_TARGET_DIR", "target")

# Without the settings that could point a child at the user's own servers or data.
ENVIRONMENT = {
    name: value for name, value in os.environ.items() if not name.startswith(("TALLYD", "KAFKA_", "PG", "SPRING_"))
} | {"LC_ALL": "C"}

PR_SET_PDEATHSIG = 1
LIBC = ctypes.CDLL(None)

Command = Sequence[object]


class Failure(Exception):
    """A measurement could not be made, or its result was wrong."""


def end_with_parent() -> None:
    LIBC.prctl(PR_SET_PDEATHSIG, int(signal.SIGTERM))


def run(command: Command, timeout: float = 600, **options: Any) -> str:
    """Runs a command to its end and returns its standard output."""
    words = [str(word) for word in command]
    done = subprocess.run(
        words,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        check=False,
        timeout=timeout,
        env=ENVIRONMENT,
        preexec_fn=end_with_parent,
        **options,
    )
    if done.returncode != 0:
        raise Failure(f"{' '.join(words)} exited with {done.returncode}: {(done.stderr or done.stdout)[-1000:]}")
    return str(done.stdout)


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


class Child:
    """A running process. With `talks`, its standard input and output are pipes; all else goes to the log."""

    def __init__(
        self, command: Command, log: Path, *, talks: bool = False, env: dict[str, str] | None = None, **options: Any
    ) -> None:
        self.log = log
        self._unread = b""
        with log.open("ab") as output:
            self._process = subprocess.Popen(
                [str(word) for word in command],
                stdin=subprocess.PIPE if talks else subprocess.DEVNULL,
                stdout=subprocess.PIPE if talks else output,
                stderr=output,
                bufsize=0,
                env=ENVIRONMENT | (env or {}),
                preexec_fn=end_with_parent,  # noqa: PLW1509, since the driver has no threads
                **options,
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def read_line(self, timeout: float = 90) -> str:
        output = self._process.stdout
        assert output is not None
        deadline = time.monotonic() + timeout
        while b"\n" not in self._unread:
            if not select.select([output], [], [], max(0, deadline - time.monotonic()))[0]:
                raise self.failure(f"said nothing for {timeout:g} s")
            if not (chunk := output.read(1 << 16)):
                raise self.failure("ended")
            self._unread += chunk
        line, _, self._unread = self._unread.partition(b"\n")
        return line.decode()

    def tell(self, line: str) -> None:
        assert self._process.stdin is not None
        self.require_running()
        self._process.stdin.write(f"{line}\n".encode())

    def ask(self, line: str) -> str:
        self.tell(line)
        return self.read_line()

    def close_input(self) -> None:
        assert self._process.stdin is not None
        self._process.stdin.close()

    def await_ready(self, probe: Callable[[], object], timeout: float = 60) -> None:
        """Repeats `probe` until it stops raising."""
        deadline = time.monotonic() + timeout
        while True:
            self.require_running()
            try:
                probe()
                return
            except (OSError, Failure) as error:
                if time.monotonic() > deadline:
                    raise self.failure(f"was not ready in {timeout:g} s: {error}") from error
            time.sleep(0.05)

    def resident_bytes(self) -> int:
        self.require_running()
        return int(Path(f"/proc/{self._process.pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")

    def peak_resident_bytes(self) -> int:
        self.require_running()
        status = Path(f"/proc/{self._process.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) * 1024

    def is_running(self) -> bool:
        return self._process.poll() is None

    def require_running(self) -> None:
        if not self.is_running():
            raise self.failure(f"exited with {self._process.returncode}")

    def require_success(self, timeout: float = 60) -> None:
        """Waits for the process to exit."""
        if status := self._process.wait(timeout):
            raise self.failure(f"exited with {status}")

    def failure(self, what: str) -> Failure:
        tail = self.log.read_text(errors="replace")[-1500:]
        return Failure(f"{self.log.stem} {what}\nThe end of {self.log}:\n{tail}")

    def stop(self) -> None:
        self._process.terminate()
        try:
            self._process.wait(20)
        except subprocess.TimeoutExpired:
            pass
        self.kill()

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()
        for pipe in (self._process.stdin, self._process.stdout):
            if pipe is not None:
                pipe.close()
