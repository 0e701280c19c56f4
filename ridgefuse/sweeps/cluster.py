"""Workers that belong to a Dask cluster."""

from __future__ import annotations

import logging
import shlex
from collections.abc import Callable, Iterable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from time import monotonic
from typing import Any

from ridgefuse.engine.cache import compiler_digest
from ridgefuse.errors import InputError
from ridgefuse.sweeps.cases import Case
from ridgefuse.sweeps.job import Job, Outcome, evaluate

_JOBS_PER_THREAD = 2  # one that runs, and one that is ready
_PATIENCE_S = 60.0  # with no worker at all. A sweep that gives up can be resumed


def run_on_cluster(cases: Iterable[Case], done: Callable[[Case, Outcome], None], address: str) -> None:
    """The scheduler gives a dead worker's jobs to others, and gives up on one that keeps killing them."""
    with _connect(address) as client:
        from distributed import KilledWorker

        executor = client.get_executor(pure=False)
        busy: dict[Future[Outcome], Case] = {}

        def collect() -> None:
            staffed = monotonic()
            while not (finished := wait(busy, _PATIENCE_S / 20, FIRST_COMPLETED).done):
                if ask(client.nthreads):
                    staffed = monotonic()
                elif monotonic() - staffed > _PATIENCE_S:
                    raise InputError(
                        f"the cluster at {address!r} has had no worker for {_PATIENCE_S:g} s. Start one, and "
                        f"run the sweep again to resume it: dask worker {shlex.quote(address)}"
                    )
            for future in finished:
                try:
                    outcome = future.result()
                except KilledWorker:
                    outcome = Outcome(error="several workers died on it, perhaps for want of memory")
                except InputError:
                    raise
                except Exception as error:
                    raise _lost(address, error) from error
                done(busy.pop(future), outcome)

        def ask(question: Callable[..., Any], *arguments: object) -> Any:
            try:
                return question(*arguments)
            except Exception as error:  # Dask's errors for a lost connection share no base
                raise _lost(address, error) from error

        if not ask(client.nthreads):
            logging.getLogger("ridgefuse").warning("waiting for a worker to join %s", address)
        for case in cases:
            while len(busy) >= _JOBS_PER_THREAD * max(sum(ask(client.nthreads).values()), 1):
                collect()
            busy[ask(executor.submit, _evaluate, case.job, compiler_digest())] = case
        while busy:
            collect()


def _evaluate(job: Job, compiler: str) -> Outcome:
    if compiler != compiler_digest():
        raise InputError(
            "a worker has another Ridgefuse, which may predict other times. Install this one on every worker."
        )
    return evaluate(job)


def _connect(address: str) -> Any:
    try:
        from distributed import Client
        from distributed.comm.addressing import get_address_host_port
    except ImportError:
        raise InputError("a scheduler needs Dask. Install it: pip install 'dask[distributed]'") from None
    try:
        get_address_host_port(address)  # a Client that fails on its address takes a minute to close
        return Client(address, set_as_default=False)  # type: ignore[no-untyped-call]
    except (OSError, ValueError, NotImplementedError) as error:
        raise InputError(
            f"cannot reach a Dask scheduler at {address!r}: {error}\nStart one: dask scheduler"
        ) from None


def _lost(address: str, error: Exception) -> InputError:
    return InputError(
        f"the cluster at {address!r} failed or went away: {error!r}\n"
        "Check that it is running and has Ridgefuse installed, then run the sweep again to resume it."
    )
