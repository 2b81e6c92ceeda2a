"""version1.db was written by release 0.1.0, and must always be reused. Never regenerate it."""

import json
import shutil
from pathlib import Path

import pytest
from sweeps import stored_sweeps
from typer.testing import CliRunner

from lanewise.cli.common import app
from lanewise.sweeps import session


@pytest.fixture
def store_path(tmp_path, monkeypatch):
    monkeypatch.setattr(session, "RELEASE", "0.1.0")  # another release measures again
    monkeypatch.chdir(tmp_path)
    return shutil.copy(Path(__file__).with_name("version1.db"), tmp_path)


@pytest.mark.parametrize(("name", "point_count"), [("check", 2), ("explain", 4)])
def test_python_sweep_reuses_every_stored_point(store_path, name, point_count):
    results = stored_sweeps.run_python_sweep(name, store_path)
    assert results.resumed == point_count
    assert [point.status for point in results.points] == ["ok"] * point_count


def test_command_reuses_every_stored_point(store_path):
    stored_sweeps.write_input_files()
    arguments = [*stored_sweeps.COMMAND.split(), "--store", store_path, "--quiet"]
    results = json.loads(CliRunner().invoke(app, arguments).stdout)
    assert (results["resumed"], [point["status"] for point in results["points"]]) == (2, ["ok"] * 2)
