import csv
import io
import json
from pathlib import Path
from xml.etree import ElementTree

import pytest
from typer.testing import CliRunner

from lanewise import sweeps
from lanewise.cli.common import app
from lanewise.errors import Error

# Never change this file: every release must open it.
VERSION_1_FILE = Path(__file__).with_name("version1.json")
SPECIAL_STRINGS = ["=1+1", "-x", "@a", "+1", "007", "1/2", "<script>&\x1b\udc80", 'a,"b"']


@pytest.fixture
def special_sweep():
    points = [
        sweeps.Point({"A": text, "B": -k}, {}, "ok", text, 1e-6 * k, k) for k, text in enumerate(SPECIAL_STRINGS, 1)
    ]
    axes = {name: [point.values[name] for point in points] for name in "AB"}
    return sweeps.Sweep("<b>.cl", "run", axes, points, ["<i>"], 0, "0.1.0")


def test_csv_escapes_spreadsheet_formulas(special_sweep):
    rows = list(csv.DictReader(io.StringIO(special_sweep.to_csv())))
    assert [row["A"] for row in rows[:6]] == [f"'{text}" for text in SPECIAL_STRINGS[:6]]
    assert (rows[0]["message"], rows[0]["B"], rows[7]["A"]) == ("'=1+1", "-1", 'a,"b"')
    assert float(rows[1]["seconds"]) == 2e-6


def test_text_is_escaped(special_sweep):
    svg = ElementTree.fromstring(special_sweep.to_svg().encode())
    assert any("A=<script>&" in text for text in svg.itertext())
    bars = [float(rect.get("width")) for rect in svg.findall("{*}rect")[1:]]
    assert bars == pytest.approx([bars[0] * k for k in range(1, 9)], rel=0.01)
    assert not any(tag in special_sweep.to_html() for tag in ("<script", "<b>", "<i>"))
    assert "\x1b" not in special_sweep.table()


def test_json_round_trip(special_sweep, tmp_path):
    special_sweep.save(tmp_path / "r.json")
    assert sweeps.load(tmp_path / "r.json") == special_sweep


def test_version_1_results_load_and_render(tmp_path):
    assert [point.values["TILE"] for point in sweeps.load(VERSION_1_FILE).winners] == [16]
    arguments = ["sweep", str(VERSION_1_FILE), "--plot", str(tmp_path / "p.html"), "--csv", "-"]
    result = CliRunner().invoke(app, arguments)
    assert result.exit_code == 1 and result.stdout.startswith("rank,N,TILE,local,device,status,seconds")
    assert "<svg" in (tmp_path / "p.html").read_text()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"version": 2}, "later release"),
        ({"format": "other"}, "format"),
        ({"points": []}, "no points"),
        ({"points": [{}]}, "no 'values'"),
        ({"axes": {}}, "damaged"),
    ],
)
def test_invalid_results_files_are_rejected(tmp_path, change, cause):
    (tmp_path / "r.json").write_text(json.dumps(json.loads(VERSION_1_FILE.read_text()) | change))
    with pytest.raises(sweeps.SweepError, match=cause):
        sweeps.load(tmp_path / "r.json")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("", "--global"),
        ("--global {M}", "there is no M"),
        ("--global 8 -D A=1 -D A=2", "twice"),
        ("--global 8 --plot p.png", ".svg or .html"),
        ("--global 8 --csv missing/r.csv", "cannot write"),
        ("--global 8 --set clok=1", "did you mean clock"),
        ("--global 8 --device abacus", "unknown device"),
        ("--global 8 x=missing.npy", "cannot read"),
    ],
)
def test_bad_commands(program_path, arguments, cause):
    error = CliRunner().invoke(app, ["sweep", str(program_path), *arguments.split()]).exception
    assert isinstance(error, Error) and cause in str(error)
