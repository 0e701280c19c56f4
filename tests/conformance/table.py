"""The operator table of docs/operators.md. `python -m tests.conformance.table` brings it up to date."""

from collections import Counter
from pathlib import Path

import onnx

from ridgefuse.importer import supported_operators
from tests.conformance.cases import PASSING
from tests.importer.harness import node_cases

PAGE = Path(__file__).parents[2] / "docs" / "operators.md"
MARKER = "<!-- The rest is written by: python -m tests.conformance.table -->\n"
_WAYS = {"lowering": "directly", "function": "from its ONNX function"}


def page():
    listed, ways = set(PASSING.read_text().split()), supported_operators()
    alone = [case for case in node_cases() if len(case.model.graph.node) == 1]
    offered = Counter(case.model.graph.node[0].op_type for case in alone)
    passed = Counter(case.model.graph.node[0].op_type for case in alone if case.name in listed)
    known = {schema.name for schema in onnx.defs.get_all_schemas() if not schema.domain}
    lines = [
        "",
        f"{len(listed):,} of onnx's {len(node_cases()):,} node cases pass. The others are refused,",
        "but for those of `Bernoulli`, which expect the very numbers that numpy drew, and the two of the",
        "inverse `DFT`, which expect numpy's rounding error of 1.9e-7 where the result is 0.",
        "The table counts the cases that consist of one node.",
        "",
        "| Operator | Compiled | Cases that pass |",
        "|---|---|---|",
        *(f"| {name} | {_WAYS[way]} | {passed[name]} of {offered[name]} |" for name, way in ways.items()),
        "",
        f"Not supported: {', '.join(sorted(known - set(ways)))}.",
    ]
    return PAGE.read_text("utf-8").partition(MARKER)[0] + MARKER + "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
