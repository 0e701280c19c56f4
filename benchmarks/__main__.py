"""python -m benchmarks NAME [OPTION ...] runs one benchmark, and NAME --help describes it."""

import ast
import importlib
import runpy
import sys
from pathlib import Path

GROUPS = {
    "speed": ("race", "sizes", "generation", "growth", "clients", "runner", "startup", "roofs"),
    "prediction": ("accuracy", "published", "second_opinion", "remote", "sweep"),
    "planner": ("fusion", "optimize", "tuning", "regret", "exhaustive", "planning"),
    "gpu": ("main_loops", "registers", "pipelines", "device_report"),
}
MODULES = {name: f"benchmarks.{group}.{name}" for group, names in GROUPS.items() for name in names}


def listing() -> str:
    """Read from the files, since some import packages that may not be installed."""
    lines = [__doc__]
    for group, names in GROUPS.items():
        lines += ["", str(importlib.import_module(f"benchmarks.{group}").__doc__)]
        for name in names:
            text = (Path(__file__).parent / group / f"{name}.py").read_text(encoding="utf-8")
            lines.append(f"  {name:16}{str(ast.get_docstring(ast.parse(text))).splitlines()[0]}")
    return "\n".join(lines)


if __name__ == "__main__":
    chosen = sys.argv.pop(1) if sys.argv[1:] else "--help"
    if chosen not in MODULES:
        print(listing())
        sys.exit(0 if chosen in ("-h", "--help") else f"\nerror: there is no benchmark named {chosen!r}")
    runpy.run_module(MODULES[chosen], run_name="__main__", alter_sys=True)
