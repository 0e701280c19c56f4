import pytest

from ridgefuse.sweeps.job import evaluate


@pytest.fixture
def planned(monkeypatch):
    """Plans in this process, which saves starting others, and lists the names of the models planned."""
    names = []

    def run_here(cases, done, workers):
        for case in cases:
            names.append(case.model)
            done(case, evaluate(case.job))

    monkeypatch.setattr("ridgefuse.api.sweep.run_locally", run_here)
    return names
