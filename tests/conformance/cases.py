"""onnx's node cases through `ridgefuse.backend`.

`python -m tests.conformance.cases` runs them all, and rewrites the list of those that pass.
"""

import sys
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

import ridgefuse as rf
from ridgefuse.codegen.glsl.compiler import compile_glsl
from ridgefuse.engine.assemble import assemble
from tests.harness import plan_of
from tests.importer.harness import assert_same, is_incomparable, node_cases

PASSING = Path(__file__).with_name("passing.txt")


def _array(data):
    if isinstance(data, onnx.TensorProto):
        return numpy_helper.to_array(data)
    return np.asarray(data) if isinstance(data, np.generic | int | float) else data


def outcome(case):
    """One of "right", "refused", "incomparable", "wrong" and "crashed", and the reason."""
    try:
        for inputs, outputs in case.data_sets:
            got = rf.backend.run_model(case.model, list(map(_array, inputs)))
            if is_incomparable(case):
                return "incomparable", ""
            assert_same(got, list(map(_array, outputs)), case.rtol, case.atol)
    except rf.DeviceError as error:  # such as a shader that does not compile
        return "crashed", str(error)
    except rf.RidgefuseError as error:
        return "refused", str(error)
    except AssertionError as error:
        return "wrong", str(error)
    except Exception as error:
        return "crashed", repr(error)
    return "right", ""


def precompile(cases, target):
    """Fill the shader cache in a few runs of the compiler, whose start costs more than a small shader."""
    sources = []
    for case in cases:
        feeds = dict(
            zip((x.name for x in case.model.graph.input), map(_array, case.data_sets[0][0]), strict=False)
        )
        try:
            plan = plan_of(case.model, feeds, target)
            sources += assemble(plan, ["kernel"] * len(plan.kernels)).assembler.glsl()
        except rf.RidgefuseError:
            continue
    compile_glsl(["\n".join(x for x in text.split("\n") if not x.startswith("//")) for text in sources])


if __name__ == "__main__":
    right = []
    for case in node_cases():
        verdict, reason = outcome(case)
        right += [case.name] * (verdict == "right")
        if verdict in ("wrong", "crashed"):
            print(verdict, case.name, " ".join(reason.split())[:240], file=sys.stderr)
    PASSING.write_text("".join(f"{name}\n" for name in sorted(right)))
