import re

from msgspec.structs import replace

from ridgefuse.engine.prediction import TargetSummary, UnsupportedNode
from ridgefuse.report.analysis.compare import ComparedPlan, Comparison
from ridgefuse.report.charts.rooflines import comparison_chart
from ridgefuse.report.terminal.comparison import print_comparison
from ridgefuse.target.store import resolve_target
from tests.report.samples import blocks, kernel, prediction, printed

T4 = TargetSummary("t4", False, None, resolve_target("t4").roofs)


def rows(*variants, budget_ms=None):
    return Comparison(variants, budget_ms).to_json()["rows"]


def test_rows_are_grouped_by_target_with_the_quickest_of_each_marked():
    variants = [
        ComparedPlan(f"{name} {target.name}", replace(blocks(n), target=target), name)
        for name, n in (("large", 2), ("small", 1))
        for target in (blocks().target, T4)
    ]
    assert [(r["label"], r["quickest"], r["kernel_count"]) for r in rows(*variants)] == [
        ("large bench", False, 4),
        ("large t4", False, 4),
        ("small bench", True, 2),
        ("small t4", True, 2),
    ]
    group = r"\n.*\n  large .*\n\* small +4.0 ms +4.2 ms +2.2 to 8.2 ms +0.52×.*\n"
    assert re.match(
        rf"On bench{group}\nOn t4 \(uncalibrated\){group}", printed(print_comparison, Comparison(variants))
    )


def test_sizes_do_not_compete_and_a_partial_total_does_not_win():
    assert not any(
        r["quickest"] for r in rows(*(ComparedPlan(f"n={n}", blocks(n), size=f"n={n}") for n in (1, 2)))
    )
    partial = replace(blocks(1), unsupported=(UnsupportedNode("odd", "Odd", ""),))
    found = rows(ComparedPlan("partial", partial), ComparedPlan("whole", blocks(2)), budget_ms=100)
    assert [(r["quickest"], r["verdict"]) for r in found] == [(False, "unknown"), (True, "meets")]


def test_a_budget_judges_the_whole_runs_interval():
    found = rows(*(ComparedPlan(str(n), blocks(n)) for n in (1, 2, 5)), budget_ms=10)
    assert [r["verdict"] for r in found] == ["meets", "too close", "misses"]
    assert rows(ComparedPlan("", blocks(1)), budget_ms=8.1)[0]["verdict"] == "too close"


def test_the_layers_that_differ_are_named_with_their_algorithms():
    def made(*layers):
        return prediction(
            [kernel(n, [name], ms, n, algorithm=how) for n, (name, ms, how) in enumerate(layers)]
        )

    before = ComparedPlan("a", made(("same", 5.0, "direct"), ("quicker", 4.0, "direct"), ("gone", 1.0, "")))
    after = ComparedPlan("b", made(("same", 5.0, "direct"), ("quicker", 1.0, "Winograd"), ("new", 2.0, "")))
    assert [tuple(layer.values()) for layer in rows(before, after)[1]["layers"]] == [
        ("quicker", 4, 1),
        ("new", None, 2),
        ("gone", 1, None),
    ]
    output = printed(print_comparison, Comparison([before, after]))
    assert re.search(r"quicker +4.0 ms → 1.0 ms +-3.0 ms\n +direct → Winograd", output)


def test_the_chart_names_each_precisions_roof_and_numbers_the_variants():
    variants = [
        ComparedPlan(roof, prediction([kernel(0, ["a"], 1.0, 0, precision=roof)], target=T4))
        for roof in ("fp32", "matrix")
    ]
    chart = comparison_chart(Comparison(variants), variants)
    assert [line.label.rsplit(" ", 2)[0] for line in chart.lines] == ["fp32", "fp16 matrix", "cache", "DRAM"]
    assert [dot.label for dot in chart.dots if not dot.series] == ["1", "2"]
