"""Workers that are processes on this machine."""

from __future__ import annotations

import signal
import warnings
from collections.abc import Callable, Iterable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Any

import loky

from ridgefuse.sweeps.cases import Case
from ridgefuse.sweeps.job import Outcome, evaluate

_ATTEMPTS = 2
_IDLE_S = 30  # after which a worker ends, so that none outlives a sweep that was killed
# Planning has no use for BLAS threads, which would compete with the other workers.
_ENVIRONMENT = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


def run_locally(cases: Iterable[Case], done: Callable[[Case, Outcome], None], workers: int | None) -> None:
    """Each process is a pool of its own, so that one that dies takes no other's case with it."""
    most = workers or loky.cpu_count()
    idle: list[Any] = []
    busy: dict[Future[Outcome], tuple[Any, Case, int]] = {}

    def start(case: Case, attempt: int) -> None:
        process = idle.pop() if idle else _process()
        try:
            busy[process.submit(evaluate, case.job)] = process, case, attempt
        except loky.BrokenProcessPool:  # it died while idle
            start(case, attempt)

    def collect() -> None:
        for future in wait(busy, return_when=FIRST_COMPLETED).done:
            process, case, attempt = busy.pop(future)
            if not isinstance(future.exception(), loky.BrokenProcessPool):
                idle.append(process)
                done(case, future.result())
            elif attempt < _ATTEMPTS:
                start(case, attempt + 1)
            else:
                done(case, Outcome(error="its worker died twice, perhaps for want of memory"))

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "A worker stopped while")  # loky replaces it, and nothing is lost
        try:
            for case in cases:
                while len(busy) >= most:
                    collect()
                start(case, 1)
            while busy:
                collect()
        finally:
            for process in (*idle, *(process for process, _, _ in busy.values())):
                process.shutdown(kill_workers=True)


def _process() -> Any:
    """Unlike multiprocessing's, it neither forks a process with a device open nor runs the user's script."""
    ignore_interrupts = {"initializer": signal.signal, "initargs": (signal.SIGINT, signal.SIG_IGN)}
    return loky.ProcessPoolExecutor(1, timeout=_IDLE_S, env=_ENVIRONMENT, **ignore_interrupts)
