import os
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack

import numpy as np
import pytest

import lanewise as lw

distributed = pytest.importorskip("distributed", reason="needs the cluster extra")
psutil = pytest.importorskip("psutil")


@pytest.fixture
def cluster(tmp_path):
    """Start a scheduler and two worker processes with separate directories and caches."""
    with ExitStack() as stack:
        scheduler = stack.enter_context(
            distributed.LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address="127.0.0.1:0", processes=True)
        )
        workers = []
        for name in "ab":
            (home := tmp_path / name).mkdir()
            command = [sys.executable, "-m", "distributed.cli.dask_worker"]
            command += [scheduler.scheduler_address, "--host", "127.0.0.1", "--nthreads", "1"]
            command += ["--no-nanny", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
            worker_environment = {"LANEWISE_CACHE_DIR": str(home / "cache"), "TMPDIR": str(home)}
            workers.append(subprocess.Popen(command, cwd=home, env=os.environ | worker_environment))
            stack.enter_context(workers[-1])
            stack.callback(workers[-1].kill)
        scheduler.wait_for_workers(2, timeout=120)
        yield scheduler, workers


def has_exited(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_sweep_survives_worker_loss_without_shared_files(cluster, tmp_path):
    (scheduler, workers), project = cluster, tmp_path / "my projéct"
    (project / "lib").mkdir(parents=True)
    (project / "lib" / "a.h").write_text('#include "../b.h"\n#define FACTOR (BASE + BUG)\n')
    (project / "b.h").write_text(f'#include "{project}/c.h"\n')
    (project / "c.h").write_text("#define BASE 2\n")
    (project / "k.cl").write_text("#include <a.h>\n__kernel void k(__global int *x) { x[get_global_id(0)] *= FACTOR; }")
    killed = []

    def delete_files_and_kill_worker(done, total):
        shutil.rmtree(project, ignore_errors=True)
        # The other worker has waited for the cores, and is now busy with a point.
        if done == 1:
            (busy,) = (state for state in scheduler.scheduler.workers.values() if state.processing)
            worker = psutil.Process(busy.pid)
            killed.extend([worker, *worker.children()])
            worker.kill()

    x = np.arange(64, dtype=np.int32)
    results = lw.sweep(
        project / "k.cl",
        options=f"-I '{project}/lib'",
        size=64,
        arguments={"x": x},
        defines={"BUG": [0, 1]},
        local_sizes=[8, 16],
        expect={"x": 2 * x},
        scheduler=scheduler.scheduler_address,
        progress=delete_files_and_kill_worker,
    )
    assert sorted((p.values["BUG"], p.status) for p in results.points) == [
        (0, "ok"), (0, "ok"), (1, "wrong"), (1, "wrong"),
    ]  # fmt: skip
    assert {worker.poll() for worker in workers} == {None, -9}
    assert len(scheduler.scheduler.workers) == 1
    for process in killed:  # the worker's child ends by itself
        for _ in range(600):
            if has_exited(process):
                break
            time.sleep(0.1)
        assert has_exited(process)


def test_invalid_scheduler_address_is_reported(run_sweep):
    with pytest.raises(lw.Error, match="cannot reach the scheduler nonsense://"):
        run_sweep(scheduler="nonsense://127.0.0.1:1")
