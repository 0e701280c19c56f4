"""Each of onnx's node cases is right if passing.txt lists it, and refused if not."""

import os
import random

import pytest

from ridgefuse.target.store import generic_target
from tests.conformance.cases import PASSING, outcome, precompile
from tests.importer.harness import node_cases

SAMPLED = not os.environ.get("RIDGEFUSE_TEST_ALL_CASES")
SAMPLE_CASES = 150
BATCHES = 2 if SAMPLED else 16


def test_the_list_names_enough_real_cases():
    listed = PASSING.read_text().split()
    assert len(listed) >= 1950
    assert set(listed) <= {case.name for case in node_cases()}


@pytest.mark.device
@pytest.mark.parametrize("batch", range(BATCHES))
def test_a_batch_of_node_cases(device, batch):
    cases, listed = sorted(node_cases(), key=lambda case: case.name), set(PASSING.read_text().split())
    cases = random.Random(0).sample(cases, SAMPLE_CASES) if SAMPLED else cases
    # Neighbours stay together, since they often share shaders.
    cases = cases[batch * len(cases) // BATCHES : (batch + 1) * len(cases) // BATCHES]
    precompile([case for case in cases if case.name in listed], generic_target(device.info))
    surprises = {}
    for case in cases:
        verdict, reason = outcome(case)
        if verdict != "incomparable" and verdict != ("right" if case.name in listed else "refused"):
            surprises[case.name] = f"{verdict}: {reason}"
    assert surprises == {}, "if more cases pass now, list them: python -m tests.conformance.cases"
