"""The operator table of docs/operators.md. `python -m tests.conformance.table` brings it up to date."""

from collections import Counter
from pathlib import Path

import onnx

from ridgefuse.importer import supported_operators
from tests.conformance.cases import PASSING
from tests.importer.harness import is_incomparable, node_cases

PAGE = Path(__file__).parents[2] / "docs" / "operators.md"
MARKER = "<!-- The rest is written by: python -m tests.conformance.table -->\n"


def _nodes(graph):
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from _nodes(attribute.g)


def _cause(case, compiled):
    """Why a case that does not pass is not expected to."""
    graph = case.model.graph
    types = [value.type for value in (*graph.input, *graph.output)]
    missing = [node for node in _nodes(graph) if node.domain or node.op_type not in compiled]
    if is_incomparable(case):
        return "runs, but expects numpy's own random draws, or its rounding error where the result is 0"
    if not all(kind.HasField("tensor_type") for kind in types):
        return "a sequence or an optional as an input or an output"
    if any(kind.tensor_type.elem_type == onnx.TensorProto.STRING for kind in types):
        return "strings"
    if missing:
        return f"the domain `{missing[0].domain}`" if missing[0].domain else f"`{missing[0].op_type}`"
    return f"a mode of `{graph.node[0].op_type}`, which the refusal names"


def page():
    listed, ways = set(PASSING.read_text().split()), supported_operators()
    used = {case.name: {node.op_type for node in _nodes(case.model.graph)} for case in node_cases()}
    offered = Counter(name for names in used.values() for name in names)
    passed = Counter(name for case in listed for name in used[case])
    causes = Counter(_cause(case, ways) for case in node_cases() if case.name not in listed)
    untried = [name for name, way in ways.items() if way == "lowering" and not passed[name]]
    whole = [name for name in ways if 0 < passed[name] == offered[name]]
    partly = [name for name in ways if 0 < passed[name] < offered[name]]
    known = {schema.name for schema in onnx.defs.get_all_schemas() if not schema.domain}
    lines = [
        "",
        f"{len(listed):,} of onnx's {len(node_cases()):,} node cases pass, and none is wrong. The others:",
        "",
        "| Cases | Cause |",
        "|---|---|",
        *(f"| {count} | {cause} |" for cause, count in sorted(causes.items(), key=lambda c: (-c[1], c[0]))),
        "",
        f"All cases with these operators pass: {', '.join(whole)}.",
        "",
        f"Some pass: {', '.join(f'{name} ({passed[name]} of {offered[name]})' for name in partly)}.",
        "",
        f"Accepted, but in no case that passes, so checked only by our own tests: {', '.join(untried)}.",
        "",
        f"Not supported: {', '.join(sorted(known.difference(passed, untried)))}.",
    ]
    return PAGE.read_text("utf-8").partition(MARKER)[0] + MARKER + "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
