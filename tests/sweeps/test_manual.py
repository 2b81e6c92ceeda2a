import json
import re
import shlex
import shutil
from pathlib import Path

import pytest
from typer.testing import CliRunner

from lanewise import sweeps
from lanewise.cli.common import app

ROOT = Path(__file__).parents[2]
MANUAL = (ROOT / "docs" / "sweeps.md").read_text()


@pytest.fixture(autouse=True)
def examples_directory(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(("number", "status", "statuses"), [(0, 1, ["ok", "ok", "wrong"]), (1, 0, ["ok"] * 1000)])
def test_documented_commands(number, status, statuses):
    command = re.findall(r"```sh\n(.*?)```", MANUAL, re.S)[number].replace("\\\n", "")
    result = CliRunner().invoke(app, [*shlex.split(command)[1:], "--json", "-"])
    assert result.exit_code == status
    assert [point["status"] for point in json.loads(result.stdout)["points"]] == statuses
    assert Path(command.split()[-1]).stat().st_size


def test_documented_python_example():
    exec(re.search(r"```python\n(.*?)```", MANUAL, re.S)[1], {})
    assert [point.rank for point in sweeps.load("tiles.json").points] == [1, 2]
