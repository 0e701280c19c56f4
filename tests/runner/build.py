"""Builds the runner for the tests that use it. A conftest.py imports the fixtures."""

import fcntl
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def build(kind):
    """The folder of an up-to-date build. It is kept between runs, and workers take turns at making it."""
    (ROOT / "build").mkdir(exist_ok=True)
    with (ROOT / "build" / f"runner-{kind}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        done = subprocess.run([ROOT / "scripts" / "runner", kind], capture_output=True, text=True)
    if done.returncode:
        pytest.fail(f"the runner did not build:\n{done.stdout}{done.stderr}", pytrace=False)
    return ROOT / "build" / "runner" / kind


@pytest.fixture(scope="session")
def runner():
    """The path of ridgefuse-run."""
    return build("native") / "ridgefuse-run"


@pytest.fixture(scope="session")
def sanitized():
    """The same under the address and undefined-behaviour sanitisers."""
    return build("sanitized") / "ridgefuse-run"
