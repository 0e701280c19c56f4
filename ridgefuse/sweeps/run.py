"""A sweep from its cases to its rows."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from pathlib import Path

from ridgefuse.sweeps.cases import Case
from ridgefuse.sweeps.job import Outcome
from ridgefuse.sweeps.log import open_log
from ridgefuse.sweeps.rows import Row, row_of

# Evaluates the cases, in any order, and reports each once.
Workers = Callable[[Iterable[Case], Callable[[Case, Outcome], None]], None]


def run_sweep(
    cases: Iterable[Case],
    workers: Workers,
    output: Path | None,
    budget_ms: float | None,
    receive: Callable[[int, Row], None],
) -> int:
    """`receive` is given each case's number and row. Returns how many were in the output already."""
    resumed = 0
    with open_log(output) if output else nullcontext() as log:

        def done(case: Case, outcome: Outcome) -> None:
            row = row_of(case, outcome, budget_ms)
            if log:
                log.add(row)
            receive(case.number, row)

        def unknown() -> Iterator[Case]:
            nonlocal resumed
            for case in cases:
                if case.refusal:
                    done(case, Outcome(error=case.refusal))
                elif log and (earlier := log.earlier(case)):
                    resumed += 1
                    done(case, earlier)
                else:
                    yield case

        workers(unknown(), done)
    return resumed
