"""Runs one engine on one model in a process of its own.

So a peer may crash or come from another environment, and its peak memory is its own. Between turns
the process blocks on its socket.
"""

import contextlib
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path

from benchmarks.speed.peers import ENGINES, EngineError, Job, Loaded, describe_exit
from models.catalog import Arrays

ROOT = Path(__file__).resolve().parents[2]
REPLY_TIMEOUT_S = 900
# A quick engine repeats its run for this long, so that waking up is not what is measured.
TURN_S = 0.2


@dataclass(frozen=True)
class Turn:
    """A worker's reply. For the first, `elapsed_ms` covers importing, loading and one run."""

    elapsed_ms: float
    outputs: Arrays
    peak_rss_mb: float
    version: str
    remark: str
    waited_s: float = 0.0
    cpu_while_waiting_s: float = 0.0


def _peak_rss_mb() -> float:
    if sys.platform == "linux":  # where getrusage would start from the parent's peak
        status = Path("/proc/self/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def _serve(connection: Connection) -> None:
    load, job = connection.recv()
    start = time.perf_counter()
    engine = (ENGINES[load] if isinstance(load, str) else load)(job)
    outputs = engine.run(job.inputs)
    elapsed_ms = 1e3 * (time.perf_counter() - start)
    connection.send(Turn(elapsed_ms, outputs, _peak_rss_mb(), engine.version, engine.remark))
    while True:
        wall_s, cpu_s = time.perf_counter(), time.process_time()
        connection.recv()
        waiting = time.perf_counter() - wall_s, time.process_time() - cpu_s
        times_s: list[float] = []
        while sum(times_s) < TURN_S:
            start = time.perf_counter()
            outputs = engine.run(job.inputs)
            times_s.append(time.perf_counter() - start)
        elapsed_ms = 1e3 * statistics.median(times_s)
        connection.send(Turn(elapsed_ms, outputs, _peak_rss_mb(), engine.version, engine.remark, *waiting))


def serve(descriptor: int) -> None:
    """The worker's main function. Whatever an engine raises is a result to report, not a crash."""
    connection = Connection(descriptor)
    try:
        _serve(connection)
    except EngineError as error:
        connection.send(error)
    except Exception as error:
        with contextlib.suppress(BrokenPipeError):
            connection.send(EngineError(f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"))


class Worker:
    """The benchmark's end of a worker process. Close it when done."""

    def __init__(self, python: str, environment: Mapping[str, str] | None = None) -> None:
        self._connection, theirs = Pipe()
        self._log = tempfile.TemporaryFile("w+", errors="replace")  # noqa: SIM115
        program = f"from benchmarks.speed.peers_worker import serve; serve({theirs.fileno()})"
        with theirs:
            self._process = subprocess.Popen(
                [python, "-c", program],
                env={
                    **os.environ,
                    "PYTHONPATH": str(ROOT),
                    "OMP_WAIT_POLICY": "passive",
                    **(environment or {}),
                },
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
            )

    def load(self, engine: str | Callable[[Job], Loaded], job: Job) -> Turn:
        return self._ask((engine, job))

    def take_turn(self) -> Turn:
        return self._ask(None)

    def close(self) -> None:
        """Lets the engine exit by itself first, since it may write its caches then."""
        self._connection.close()
        try:
            self._process.wait(timeout=10)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
        self._log.close()

    def _ask(self, request: object) -> Turn:
        try:
            self._connection.send(request)
            if not self._connection.poll(REPLY_TIMEOUT_S):
                raise EngineError(f"did not answer in {REPLY_TIMEOUT_S} s")
            reply: Turn | EngineError = self._connection.recv()
        except (EOFError, ConnectionError):
            status = self._process.wait()
            self._log.seek(0)
            raise EngineError(describe_exit(status, self._log.read())) from None
        if isinstance(reply, EngineError):
            raise reply
        return reply
