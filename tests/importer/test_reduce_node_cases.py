"""onnx's node cases of the operators that reduce, and the form that the passes expect of their stages."""

import pytest
from onnx import helper

from ridgefuse.importer.context import LOWERINGS
from ridgefuse.ir.expr import Reduce
from ridgefuse.ir.node import walk
from ridgefuse.ir.types import DEVICE_TYPES
from tests.importer.harness import _array, lower, node_cases, outcome

DISPUTED = "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"
FAMILIES = [
    "linear",
    "conv",
    "pool",
    "resize",
    "norm",
    "reduce",
    "scan",
    "attention",
    "recurrent",
    "quantize",
]


def cases_of(family):
    module = f"ridgefuse.importer.ops.{family}"
    ops = {name for name, function in LOWERINGS.items() if function.__module__.startswith(module)}
    return [case for case in node_cases() if {node.op_type for node in case.model.graph.node} <= ops]


def has_device_types(case):
    values = [*case.model.graph.input, *case.model.graph.output]
    return all(
        helper.tensor_dtype_to_np_dtype(v.type.tensor_type.elem_type).name in DEVICE_TYPES for v in values
    )


@pytest.mark.parametrize("family", FAMILIES)
def test_node_cases_are_right_in_stages_of_the_expected_form(family):
    cases = cases_of(family)
    assert cases
    for case in cases:
        verdict, reason = outcome(case)
        if verdict == "refused" and (case.name == DISPUTED or not has_device_types(case)):
            continue
        assert verdict == "right", f"{case.name}: {reason}"
        names = [value.name for value in case.model.graph.input]
        for stage in lower(
            case.model, dict(zip(names, map(_array, case.data_sets[0][0]), strict=False))
        ).stages:
            reductions = [node for node in walk([stage.body]) if isinstance(node, Reduce)]
            assert reductions in ([], [stage.body]), f"{case.name}: {stage}"
            joins_steps = family == "recurrent" and stage.output.rank == 4
            assert len(stage.inputs) <= 3 or joins_steps, f"{case.name}: {stage}"
