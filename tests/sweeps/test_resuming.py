import json
import sqlite3
import subprocess
import sys
from contextlib import closing

import numpy as np
import pytest

from lanewise.sweeps import SweepError, store
from lanewise.sweeps.jobs import JobResult

SELF_KILLING_SCRIPT = """
import os, signal, sys
from lanewise import cli
from lanewise.sweeps.store import ResultStore
add, calls = ResultStore.add_result, []
def add_until_killed(self, outcome):
    if len(calls) == 2:
        os.kill(os.getpid(), signal.SIGKILL)
    calls.append(add(self, outcome))
ResultStore.add_result = add_until_killed
cli.main()
"""


def test_killed_sweep_resumes_from_default_store(program_path, tmp_path):
    np.save(tmp_path / "x.npy", np.arange(64, dtype=">f4"))
    arguments = ["sweep", str(program_path), "--global", "64", "--local", "8..32:x2", "--json", "-"]
    arguments += [f"x={tmp_path / 'x.npy'}", "y=zeros:64"]
    assert subprocess.run([sys.executable, "-c", SELF_KILLING_SCRIPT, *arguments]).returncode == -9
    process = subprocess.run([sys.executable, "-m", "lanewise", *arguments], capture_output=True)
    results = json.loads(process.stdout)
    assert (process.returncode, results["resumed"]) == (0, 2)
    assert sorted(point["rank"] for point in results["points"]) == [1, 2, 3]
    assert b"2 of 3 points" in process.stderr and b"3 of 3 points" in process.stderr


def test_changed_inputs_invalidate_stored_results(run_sweep, program_path, tmp_path):
    class Started(Exception):
        pass

    def abort_sweep(done, total):
        raise Started(done)

    def count_stored_points(**options):
        with pytest.raises(Started) as started:
            run_sweep(store=tmp_path / "store", progress=abort_sweep, **options)
        return started.value.args[0]

    header, text = tmp_path / "work.h", f'#include "work.h"\n{program_path.read_text()}'
    header.write_text("#define WORK 1")
    program_path.write_text(text)
    run_sweep(store=tmp_path / "store")
    assert count_stored_points() == count_stored_points(local_sizes=[None, 8]) == 1
    other = {"x": np.arange(64, dtype=np.float32), "y": np.zeros(64, np.float32)}
    for change in (
        {"arguments": other}, {"size": 32}, {"options": "-cl-mad-enable"}, {"unchecked": True},
        {"devices": "cpu:scalar"}, {"mode": "check"}, {"fresh": True}, {"defines": {"BUG": 1}},
    ):  # fmt: skip
        assert count_stored_points(**change) == 0, change
    header.write_text("#define WORK 2")
    assert count_stored_points() == 0
    header.write_text("#define WORK 1")
    assert count_stored_points() == 1
    program_path.write_text(text.replace("+=", "-="))
    assert count_stored_points() == 0


def test_invalid_store_files_are_rejected_unmodified(run_sweep, tmp_path):
    text, foreign, later = (tmp_path / name for name in "abc")
    text.write_text("notes " * 100)
    store.ResultStore(later).close()
    for path, change in ((foreign, "CREATE TABLE t (x)"), (later, "UPDATE format SET version = 2")):
        with closing(sqlite3.connect(path)) as db, db:
            db.execute(change)
    for path, cause in ((text, "not a database"), (foreign, "not the store"), (later, "later")):
        before = path.read_bytes()
        with pytest.raises(SweepError, match=cause):
            run_sweep(store=path)
        assert path.read_bytes() == before
    with (
        closing(store.ResultStore(tmp_path / "d")),
        pytest.raises(SweepError, match="another sweep"),
    ):
        run_sweep(store=tmp_path / "d")


def test_large_outputs_are_chunked_in_a_temporary_store(monkeypatch, tmp_path):
    np.save(tmp_path / "a.npy", np.arange(1000))
    monkeypatch.setattr(store, "_CHUNK_BYTES", 100)
    monkeypatch.setenv("LANEWISE_CACHE_DIR", str(tmp_path / "a.npy" / "not a directory"))
    with store.open_store(None, "name") as result_store:
        result_store.add_result(JobResult({}, {"digest": (tmp_path / "a.npy").read_bytes()}))
        assert result_store.path is None and (result_store.load_output("digest") == np.arange(1000)).all()
