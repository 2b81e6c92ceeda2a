"""Stored times and core locks belong to one machine and one user."""

from lanewise.sweeps import core_locks, machine


def test_times_are_not_reused_on_another_cpu(run_sweep, tmp_path, monkeypatch):
    store = tmp_path / "times.db"
    assert [run_sweep(store=store).resumed for _ in range(2)] == [0, 1]
    monkeypatch.setattr(machine, "read_cpu_models", lambda: ["another model"])
    assert run_sweep(store=store).resumed == 0


def test_lock_directory_that_another_user_can_write_is_not_used(tmp_path, monkeypatch):
    monkeypatch.setenv("LANEWISE_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(core_locks, "LOCK_DIRECTORY", tmp_path / "locks")
    core_locks.LOCK_DIRECTORY.mkdir()
    core_locks.LOCK_DIRECTORY.chmod(0o1777)
    with core_locks.lock_cores(True, "cpu"):
        assert not any(core_locks.LOCK_DIRECTORY.iterdir()) and any(tmp_path.glob("cache/cores-*/*"))
