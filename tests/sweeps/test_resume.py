import csv
import io
import json
import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

import ridgefuse as rf
from ridgefuse.sweeps.rows import COLUMNS
from ridgefuse.sweeps.spellings import Csv
from ridgefuse.target.store import resolve_target
from tests.api import tiny

MODELS = {name: tiny.dense(1000 * n) for n, name in enumerate(["plain", '=a,"b"\nc', "é\udcff"], start=1)}


@pytest.fixture(params=["rows.csv", "rows.jsonl"])
def output(request, tmp_path):
    return tmp_path / request.param


def stored(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file) if path.suffix == ".csv" else map(json.loads, file))


def test_a_file_cut_anywhere_is_completed(output, planned):
    rows, whole = rf.sweep(MODELS, "t4", output=output), output.read_bytes()
    ends = [place + 1 for place, byte in enumerate(whole) if byte == ord("\n")][-len(MODELS) :]
    for length in (0, 5, *range(ends[0] - 7, ends[0] + 3), ends[1] + 30, len(whole) - 1, len(whole)):
        output.write_bytes(whole[:length])
        planned.clear()
        assert rf.sweep(MODELS, "t4", output=output) == rows
        assert output.read_bytes() == whole
        assert len(planned) == sum(end - 1 > length for end in ends)


def test_each_row_is_in_the_file_before_the_next_model_is_made(output, planned):
    def models():
        for done, pair in enumerate(MODELS.items()):
            assert len(stored(output)) == done
            yield pair

    assert len(rf.sweep(models(), "t4", output=output)) == 3


def test_a_new_budget_judges_again_without_planning(output, planned):
    rf.sweep(MODELS, "t4", output=output, budget_ms=1e-9)
    rf.sweep(MODELS, "t4", output=output, budget_ms=1e3)
    assert len(planned) == 3 and [row["verdict"] for row in stored(output)] == ["meets"] * 3


def test_a_changed_model_target_or_compiler_replaces_its_row(output, planned, monkeypatch):
    first = rf.sweep({"a": tiny.dense(1), "b": tiny.dense(2)}, "t4", output=output)
    (changed,) = rf.sweep({"a": tiny.dense(9000)}, "t4", output=output)
    times = {row["model"]: float(row["predicted_ms"]) for row in stored(output)}
    assert times == {"a": changed["predicted_ms"], "b": first[1]["predicted_ms"]}
    t4 = resolve_target("t4")
    slower = replace(t4, roofs=replace(t4.roofs, dispatch_us=1e3))
    assert rf.sweep({"b": tiny.dense(2)}, slower, output=output)[0]["predicted_ms"] > 1
    monkeypatch.setattr("ridgefuse.sweeps.cases.compiler_digest", lambda: "another")
    rf.sweep({"b": tiny.dense(2)}, slower, output=output)
    assert planned == ["a", "b", "a", "b", "b"] and len(stored(output)) == 2


def test_an_error_is_tried_again_and_never_doubled(output, planned):
    path = output.with_name("late.onnx")
    for _ in range(2):
        assert rf.sweep(path, "t4", output=output)[0]["error"]
    tiny.saved(tiny.dense(), path.parent, path.name)
    rf.sweep(path, "t4", output=output)
    assert [bool(row["error"]) for row in stored(output)] == [False]


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: b"my notes",
        lambda text: text + b"a line of notes\n",
        lambda text: text + b"a line of notes",
        lambda text: text.replace(b"\n1,", b"\n2,").replace(b'"format": 1', b'"format": 2'),
        lambda text: text.replace(b"0.0", b"O.O"),
        lambda text: re.sub(rb"0\.0[0-9]+", b"NaN", text),
        lambda text: re.sub(rb"0\.0[0-9]+", b'"1,234"', text),
    ],
)
def test_a_file_that_is_not_a_sweeps_is_left_alone(output, planned, damage):
    rf.sweep(MODELS, "t4", output=output)
    output.write_bytes(damaged := damage(output.read_bytes()))
    with pytest.raises(rf.InputError, match="cannot resume"):
        rf.sweep(MODELS, "t4", output=output)
    assert output.read_bytes() == damaged


def test_other_json_without_a_final_newline_is_not_taken_for_a_row_cut_short(tmp_path, planned):
    output, text = tmp_path / "rows.jsonl", json.dumps(rf.plan(tiny.dense(), "t4").to_json())
    output.write_text(text)
    with pytest.raises(rf.InputError, match="line 1: it lacks a sweep's keys"):
        rf.sweep(MODELS, "t4", output=output)
    assert output.read_text() == text


def in_semicolons(text):
    rows = ([cell.replace(".", ",") for cell in row] for row in csv.reader(io.StringIO(text)))
    csv.writer(saved := io.StringIO(), delimiter=";", quoting=csv.QUOTE_ALL).writerows(rows)
    return saved.getvalue().encode()


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r").encode("utf-16"),
        lambda text: text.rstrip().encode("cp1252"),
        lambda text: (text + ",,,\n\n").replace("false", "FALSE").encode(),
        in_semicolons,
    ],
)
def test_a_csv_as_spreadsheets_save_it_is_resumed(tmp_path, planned, save):
    rows = rf.sweep(MODELS, "t4", output=(path := tmp_path / "rows.csv"))
    path.write_bytes(save(path.read_text(encoding="utf-8")))
    assert rf.sweep(MODELS | {"new": tiny.dense()}, "t4", output=path)[:3] == rows
    assert planned == [*MODELS, "new"] and len(stored(path)) == 4


def test_a_column_of_notes_is_kept(tmp_path, planned):
    rf.sweep({"a": tiny.dense()}, "t4", output=(path := tmp_path / "rows.csv"))
    header, row = path.read_text().splitlines()
    path.write_text(f'notes,{header}\n"=A1\nfine",{row}\n')
    rf.sweep({"a": tiny.dense(), "b": tiny.dense()}, "t4", output=path, budget_ms=1e3)
    assert [(row["notes"], row["verdict"]) for row in stored(path)] == [("=A1\nfine", "meets"), ("", "meets")]


def replaced(path):
    path.with_name("copy").write_bytes(path.read_bytes())
    path.with_name("copy").replace(path)


@pytest.mark.parametrize(
    "edit", [replaced, Path.unlink, lambda path: path.write_bytes(path.read_bytes()[:-40])]
)
@pytest.mark.parametrize("after", [1, 3])
def test_no_row_is_lost_to_an_editor_while_the_sweep_runs(output, planned, edit, after):
    rows = rf.sweep(MODELS, "t4", output=output, progress=lambda _, done, __: done == after and edit(output))
    assert [row["id"] for row in stored(output)] == [row["id"] for row in rows]


def test_rows_go_beside_a_file_that_became_something_else(output, planned):
    with pytest.raises(rf.InputError, match="all the rows are in"):
        rf.sweep(MODELS, "t4", output=output, progress=lambda *_: output.write_text("my notes"))
    (spare,) = output.parent.glob("rows-*")
    assert output.read_text() == "my notes" and len(stored(spare)) == 3


def test_two_sweeps_cannot_share_a_file(output, planned):
    def models():
        yield from rf.sweep(MODELS, "t4", output=output)

    with pytest.raises(rf.InputError, match="another sweep"):
        rf.sweep(models(), "t4", output=output)


@settings(max_examples=50)
@given(st.text(st.characters(exclude_categories=()) | st.sampled_from('=+-@,"\r\n ')))
def test_any_name_stays_one_harmless_cell(name):
    spelling = Csv()
    line = spelling.line(spelling.spelled(dict.fromkeys(COLUMNS, "end") | {"model": name}))
    (row,) = spelling.rows(spelling.header() + line)
    assert len(line.splitlines()) == 1 and row["digest"] == "end"
    assert not (row["model"] or "").lstrip().startswith(("=", "+", "-", "@"))
