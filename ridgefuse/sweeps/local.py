"""Workers that are processes on this machine.

`multiprocessing` would either fork a process that may have a device open or run the user's script again, and
its pools fail as a whole when one process dies.
"""

from __future__ import annotations

import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Iterable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from tempfile import TemporaryDirectory

from ridgefuse.sweeps.cases import Case
from ridgefuse.sweeps.job import Job, Outcome, evaluate

_SERVE = "from ridgefuse.sweeps.local import serve; serve()"
# Planning has no use for BLAS threads, which would compete with the other workers.
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


def run_locally(cases: Iterable[Case], done: Callable[[Case, Outcome], None], workers: int | None) -> None:
    most = workers or _cores()
    idle: list[_Worker] = []
    busy: dict[Future[Outcome | None], tuple[_Worker, Case, bool]] = {}

    def start(worker: _Worker, case: Case, *, again: bool) -> None:
        busy[threads.submit(worker.ask, case.job)] = worker, case, again

    def collect() -> None:
        for future in wait(busy, return_when=FIRST_COMPLETED).done:
            outcome = future.result()
            worker, case, again = busy.pop(future)
            if outcome:
                idle.append(worker)
                done(case, outcome)
                continue
            worker.stop()
            if again:
                done(case, Outcome(error="two workers died on it, perhaps for want of memory"))
            else:
                start(_Worker(scratch), case, again=True)

    with TemporaryDirectory(prefix="ridgefuse-") as scratch, ThreadPoolExecutor(most) as threads:
        try:
            for case in cases:
                while len(busy) >= most:
                    collect()
                start(idle.pop() if idle else _Worker(scratch), case, again=False)
            while busy:
                collect()
        finally:
            for worker in (*idle, *(worker for worker, _, _ in busy.values())):
                worker.stop()


class _Worker:
    def __init__(self, scratch: str) -> None:
        settings = {**_ONE_THREAD, "TMPDIR": scratch, "PYTHONPATH": os.pathsep.join(map(str, sys.path))}
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", _SERVE],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | settings,
            start_new_session=True,  # so that Ctrl-C reaches only the sweep, which stops its workers
        )
        assert self._process.stdin and self._process.stdout
        self._jobs, self._outcomes = self._process.stdin, self._process.stdout

    def ask(self, job: Job) -> Outcome | None:
        """None if the process has died."""
        try:
            pickle.dump(job, self._jobs)
            self._jobs.flush()
            outcome: Outcome = pickle.load(self._outcomes)
        except (OSError, EOFError, pickle.UnpicklingError):
            return None
        return outcome

    def stop(self) -> None:
        self._process.kill()
        self._process.wait()
        self._outcomes.close()
        with suppress(OSError):
            self._jobs.close()


def serve() -> None:
    """A worker's life. It ends when the sweep's pipes close, even if the sweep was killed."""
    with suppress(EOFError, BrokenPipeError, pickle.UnpicklingError), os.fdopen(os.dup(1), "wb") as outcomes:
        os.dup2(2, 1)  # whatever is printed stays out of the replies
        while True:
            pickle.dump(evaluate(pickle.load(sys.stdin.buffer)), outcomes)
            outcomes.flush()


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
