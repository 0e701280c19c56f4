import csv
import json
from html.parser import HTMLParser
from xml.etree import ElementTree

import onnx
import pytest
from msgspec.structs import replace

from ridgefuse.errors import InputError
from ridgefuse.report.analysis.compare import ComparedPlan, Comparison
from ridgefuse.report.charts.rooflines import roofline_chart
from ridgefuse.report.export import files
from ridgefuse.report.html.lanes import MOST_LANES, stations
from ridgefuse.report.model import Report
from ridgefuse.report.text import visible
from tests.report import samples
from tests.report.samples import awkward, blocks, convolutions, kernel, measurement, planned, prediction


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.text = [], [], ""
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags += [tag] * (tag != "text")  # a chart wraps a long title
        self.attributes += attributes

    def handle_data(self, data):
        self.text += data


def test_a_real_page_is_self_contained_and_names_every_node(tmp_path):
    files.write_html(Report(planned(), measurement(planned())), tmp_path / "page.html")
    page = Page(tmp_path / "page.html")
    anchors = {f"#{value}" for name, value in page.attributes if name == "id"}
    assert {value for name, value in page.attributes if name in ("href", "src")} <= anchors
    assert all(node in page.text for k in planned().kernels for node in k.nodes)
    assert "Predicted against measured" in page.text


@pytest.mark.parametrize("name", samples.AWKWARD_NAMES)
def test_names_stay_text(name, tmp_path):
    for stem, report in (("plain", awkward("plain")), ("odd", awkward(name))):
        files.write_html(report, tmp_path / f"{stem}.html")
        files.write_comparison_html(
            Comparison(
                [
                    ComparedPlan(report.prediction.model, each.prediction)
                    for each in (report, Report(blocks()))
                ]
            ),
            tmp_path / f"{stem}2.html",
        )
    for ending in (".html", "2.html"):
        page = Page(tmp_path / f"odd{ending}")
        assert page.tags == Page(tmp_path / f"plain{ending}").tags
        assert visible(name) in page.text
        assert "\x1b" not in page.text

    files.write_roofline(report, tmp_path / "roof.svg")
    assert visible(name) in "".join(ElementTree.parse(tmp_path / "roof.svg").getroot().itertext())
    files.write_trace(report, tmp_path / "trace.json")
    assert json.loads((tmp_path / "trace.json").read_text())["traceEvents"][-1]["args"]["nodes"][
        0
    ] == visible(name)
    files.write_csv(report, tmp_path / "kernels.csv")
    _, row = csv.reader((tmp_path / "kernels.csv").read_text("utf-8").splitlines())
    assert row[1].removeprefix("'").startswith(visible(name))
    assert not any(cell.startswith("=") for cell in row)


@pytest.mark.parametrize(
    "predicted", [prediction([]), prediction([kernel(0, [], 1.0, 0, flops=0, intensity=0.0)]), blocks(1)]
)
def test_nothing_to_plot_is_no_fault(predicted, tmp_path):
    report = Report(predicted, measurement(predicted, slower=0))
    for write in (
        files.write_html,
        files.write_csv,
        files.write_trace,
        files.write_onnx,
        files.write_roofline,
    ):
        write(report, tmp_path / f"{write.__name__}.svg")
        assert (tmp_path / f"{write.__name__}.svg").stat().st_size


def test_the_roofline_places_a_kernel_and_where_it_came_from():
    chart = roofline_chart(Report(blocks()))
    wide, narrow = chart.dots
    assert wide.at == pytest.approx((150, 5e10))
    assert wide.origin == pytest.approx((75, 5e10 * 3 / 4))
    assert (wide.radius / narrow.radius) ** 2 == pytest.approx(3)
    assert chart.lines[-1].points[1] == (5, 1e11)


def test_the_trace_lays_kernels_end_to_end(tmp_path):
    files.write_trace(Report(blocks(1), measurement(blocks(1))), tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    slices = [(e["tid"], e["ts"], round(e["dur"])) for e in events if e["ph"] == "X"]
    assert slices == [(1, 0, 1000), (1, 1000, 3000), (2, 0, 1250), (2, 1250, 3750)]


def test_the_onnx_graph_passes_the_checker(tmp_path):
    halves = [kernel(n, [f"n{n}"], 1.0, 0, inputs=("x",), outputs=("t2",)) for n in range(2)]
    again = kernel(3, ["again"], 1.0, 0, outputs=("t2",))
    for predicted in (planned(), prediction([*halves, kernel(2, ["last"], 1.0, 1), again]), convolutions()):
        files.write_onnx(Report(predicted), tmp_path / "fused.onnx")
        onnx.checker.check_model(tmp_path / "fused.onnx", full_check=True)
        graph = onnx.load(tmp_path / "fused.onnx").graph
        assert {value.name for value in graph.input} <= {"x", "input_ids", "attention_mask"}
        assert [node.name for node in graph.node if node.name] == [k.name for k in predicted.kernels]
    values = (*graph.input, *graph.value_info, *graph.output)
    shapes = {value.name: [dim.dim_value for dim in value.type.tensor_type.shape.dim] for value in values}
    assert shapes["x"] == shapes["relu"] == shapes["y"] == [1, 128, 16, 16]
    assert all(all(shapes[edge]) for node in graph.node for edge in node.output)


def test_a_skip_connection_keeps_its_lane():
    chain = [kernel(n, [], 1.0, 0) for n in range(2)]
    _, middle, join = stations([*chain, kernel(2, [], 1.0, 0, inputs=("t2", "t1"))])
    assert (middle.passing, middle.lane, middle.leaving) == ((0,), 1, (1,))
    assert (join.arriving, join.passing, join.sources) == ((1, 0), (), {"t2": (1,), "t1": (0,)})


def test_a_wide_graph_keeps_to_its_lanes():
    branches = [kernel(n, [], 1.0, 0, inputs=("x",)) for n in range(50)]
    found = stations([*branches, kernel(50, [], 1.0, 0, inputs=tuple(k.outputs[0] for k in branches))])
    assert max(station.lane for station in found) == MOST_LANES
    assert all(found[-1].sources.values())


def test_png(tmp_path):
    files.write_roofline(awkward("$x^$"), tmp_path / "roof.png")
    assert (tmp_path / "roof.png").read_bytes().startswith(b"\x89PNG")


def test_refusals_say_what_to_do(tmp_path):
    for name, message in (("a.gif", r"\.svg"), ("no/a.svg", "cannot write")):
        with pytest.raises(InputError, match=message):
            files.write_roofline(Report(blocks()), tmp_path / name)
    with pytest.raises(InputError, match="ridgefuse calibrate"):
        files.write_curves(replace(samples.CALIBRATED, calibration=None), tmp_path / "a.svg")
    assert not list(tmp_path.iterdir())


def test_curves(tmp_path):
    files.write_curves(samples.CALIBRATED, tmp_path / "curves.svg")
    assert len(ElementTree.parse(tmp_path / "curves.svg").findall(".//{*}circle")) == 2
