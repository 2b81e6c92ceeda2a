"""Lanewise inside a host process: process state, signals, forks and the compile cache."""

import ctypes
import gc
import os
import platform
import signal
import sys
import threading
import warnings
from contextlib import contextmanager

import numpy as np
import pytest
from helpers.kernels import compile_kernel, run_python

import lanewise as lw
from lanewise.backend.cpu.machine_code import compile_object
from lanewise.backend.cpu.pool_module import build_pool_module
from lanewise.backend.cpu.targets import TARGETS
from lanewise.support import disk_cache
from lanewise.support.directories import create_private_directory
from lanewise.support.process_state import has_default_float_modes, use_analysis_state

INCREMENT = "kernel void k(global int *a) { a[get_global_id(0)] += 1; }"
SPIN = "kernel void k(volatile global int *a) { while (a[0] == 0) a[1] += 1; }"
MXCSR_BITS = {
    "downward": 0x2000,
    "upward": 0x4000,
    "toward_zero": 0x6000,
    "ftz": 0x8000,
    "daz": 0x40,
}
needs_mxcsr = pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64"), reason="uses x86-64 Linux's fenv_t"
)


@contextmanager
def toggle_mxcsr_bits(bits):
    libm, saved = ctypes.CDLL("libm.so.6"), (ctypes.c_uint32 * 8)()
    libm.fegetenv(saved)
    changed = (ctypes.c_uint32 * 8)(*saved[:7], saved[7] ^ bits)
    libm.fesetenv(changed)
    try:
        yield
    finally:
        libm.fesetenv(saved)


@needs_mxcsr
@pytest.mark.parametrize("device", ["cpu", "interpreter"])
@pytest.mark.parametrize("mode", MXCSR_BITS)
def test_float_modes_reach_no_kernel_constant_or_argument(mode, device, tmp_path, monkeypatch):
    monkeypatch.setenv("LANEWISE_CACHE_DIR", str(tmp_path))
    parameters = "global const float *x, global float4 *y, float a, float b"
    body = "float c = 1e-30f, d = 0.7f; y[i] = (float4)(x[i] * 1.7f, c * 1e-10f, d / 3, i ? a : b);"
    x = np.linspace(1, 2, 4096, dtype="f4")
    x[::2] *= np.float32(1e-39)
    expected = np.empty((len(x), 4), "f4")
    expected[:] = 0, np.float32(1e-30) * np.float32(1e-10), np.float32(0.7) / 3, 0.1
    expected[:, 0], expected[0, 3] = x * np.float32(1.7), 1e-40
    actual, from_cache = np.zeros_like(expected), np.zeros_like(expected)
    with toggle_mxcsr_bits(MXCSR_BITS[mode]):
        compile_kernel(parameters, body, device=device)(len(x), None, x, actual, 0.1, 1e-40)
        assert not has_default_float_modes()
    compile_kernel(parameters, body, device=device)(len(x), None, x, from_cache, 0.1, 1e-40)
    assert actual.tobytes() == from_cache.tobytes() == expected.tobytes()


@needs_mxcsr
def test_pool_threads_keep_no_float_mode_or_trap():
    script = """
        import ctypes
        libm, x = ctypes.CDLL("libm.so.6"), np.linspace(1, 2, 1 << 20, dtype="f4")
        expected, infinity = x * np.float32(1.7), np.zeros(1, "f4")
        program = lw.compile('''kernel void scale(global float *x) { x[get_global_id(0)] *= 1.7f; }
                                kernel void invert(global float *x) { x[0] = 1 / x[0]; }''')
        libm.fesetround(0x800)
        program.scale(len(x), None, x.copy())
        libm.fesetround(0)
        program.scale(len(x), None, x)
        libm.feenableexcept(4)  # FE_DIVBYZERO
        program.invert(1, None, infinity)
        print((x == expected).all(), infinity[0], libm.fegetexcept())"""
    assert run_python(script) == "True inf 4"


@pytest.mark.parametrize("name", ["sse2", "neon"])
def test_pool_compiles_for_each_architecture(name):
    assert compile_object(build_pool_module(TARGETS[name].architecture), TARGETS[name], 0)


def test_overlapping_analyses_restore_interpreter_settings():
    def get_settings():
        return sys.getrecursionlimit(), gc.get_threshold()

    def hold_state():
        with use_analysis_state():
            entered.set()
            released.wait()

    before, entered, released = get_settings(), threading.Event(), threading.Event()
    thread = threading.Thread(target=hold_state)
    with use_analysis_state():
        thread.start()
        entered.wait()
    limit_while_held = sys.getrecursionlimit()
    released.set()
    thread.join()
    compile_kernel("global int *a", "a[i] = 917;")(4, None, np.zeros(4, "i4"))
    assert limit_while_held >= 6000 and get_settings() == before


def test_host_compilation_does_not_change_ptx(tmp_path):
    script = f"""
        import lanewise.cli
        if sys.argv[1] == "after":
            lw.compile({INCREMENT!r}).k(4, None, np.zeros(4, np.int32))
        sys.argv = ["lanewise", "compile", sys.argv[2], "--target", "ptx"]
        lanewise.cli.main()"""
    source = os.path.join(os.path.dirname(__file__), "../../benchmarks/kernels/nbody.cl")
    before, after = (
        run_python(script, order, source, LANEWISE_CACHE_DIR=tmp_path / order) for order in ("before", "after")
    )
    assert ".entry" in before and before == after


BUILD_ON_DAEMON_THREAD = f"""
        import itertools, threading, time
        def build_and_launch(step):
            a = np.zeros(1 << 16, np.int32)
            lw.compile({INCREMENT!r}.replace("1", str(step))).k(len(a), None, a)
            return a[-1]
        def build_forever():
            for step in itertools.count():
                build_and_launch(step)
        build_and_launch(7)
        threading.Thread(target=build_forever, daemon=True).start()"""


def test_fork_and_exit_during_a_build():
    script = f"""{BUILD_ON_DAEMON_THREAD}
        for _ in range(20):
            time.sleep(0.037)
            if (child_pid := os.fork()) == 0:
                os._exit(int(build_and_launch(7) != 7 or sys.getrecursionlimit() != 1000))
            assert os.waitpid(child_pid, 0)[1] == 0"""
    run_python(script)


@pytest.mark.parametrize("group_count", [1, 64])
def test_exit_while_a_daemon_thread_runs_a_kernel(group_count):
    run_python(f"""
        import threading, time
        a = np.zeros(2, np.int32)
        spin = lw.compile({SPIN!r}).k
        threading.Thread(target=spin, args=({group_count}, 1, a), daemon=True).start()
        while not a[1]:
            time.sleep(0.01)""")


@pytest.mark.parametrize("number", [signal.SIGALRM, signal.SIGTERM, signal.SIGUSR1])
def test_any_signal_handler_can_end_a_kernel(number):
    script = f"""
        import signal, threading, time
        spin, increment = lw.compile({SPIN!r}).k, lw.compile({INCREMENT!r}).k
        a, counts = np.array([1, 0], np.int32), np.zeros(1 << 20, np.int32)
        for _ in range(20):
            spin(4096, 1, a)  # short launches, which predict another
        def handle_signal(*_):
            increment(len(counts), None, counts)
            if counts[0] == 2:
                raise TimeoutError
        def send_signals():
            for sent_count in range(2):
                a[1] = 0
                while not a[1] or counts[-1] < sent_count:
                    time.sleep(0.01)
                time.sleep(0.1)
                os.kill(os.getpid(), {int(number)})
        signal.signal({int(number)}, handle_signal)
        a[0] = 0
        threading.Thread(target=send_signals).start()
        try:
            spin(4096, 1, a)
        except TimeoutError:
            a[0] = 1
            spin(4096, 1, a)
            print(counts.min(), counts.max())"""
    assert run_python(script) == "2 2"


def test_fault_is_reported_with_a_signal_handler_installed():
    k = compile_kernel("global int *a, int n", "for (int j = 0; j < n; j++) a[j] = i;")
    previous = signal.signal(signal.SIGUSR1, lambda *_: None)
    try:
        with pytest.raises(lw.KernelFault, match=r"a\[8\]"):
            k(1, 1, np.zeros(8, "i4"), 9)
    finally:
        signal.signal(signal.SIGUSR1, previous)


def test_one_group_per_compute_unit_runs_concurrently():
    script = """
        k = lw.compile('''kernel void k(volatile global int *arrived) {
            atomic_inc(arrived);
            while (*arrived < get_num_groups(0));
        }''').k
        from lanewise.targets.cpu.device import CpuRunner
        run = CpuRunner.run_grid
        def run_with_short_estimate(self, *args):
            self.seconds_per_group = 1e-7
            run(self, *args)
        for launch_index in range(200):
            if launch_index == 100:
                CpuRunner.run_grid = run_with_short_estimate
            arrived = np.zeros(1, np.int32)
            k(k.device.units, 1, arrived)
        print(arrived[0])"""
    assert run_python(script, LANEWISE_THREADS=2) == "2"


@pytest.mark.parametrize("depth", [0, 1, 2], ids=["entry", "shard", "root"])
def test_cache_ignores_what_another_user_can_write(depth, tmp_path, monkeypatch):
    monkeypatch.setenv("LANEWISE_CACHE_DIR", str(tmp_path))
    name = disk_cache.make_key("entry")
    disk_cache.write_entry(name, 1, b"code")
    assert disk_cache.read_entry(name) == (1, b"code")
    (entry,) = tmp_path.glob("*/*")
    [entry, *entry.parents][depth].chmod(0o777)
    with warnings.catch_warnings(record=True, action="always") as caught:
        assert disk_cache.read_entry(name) is None
        entry.unlink()
        disk_cache.write_entry(name, 1, b"code")
    assert entry.exists() == (depth == 0) and len(caught) == (depth > 0)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can change an owner")
def test_directory_of_another_user_is_refused(tmp_path):
    os.chown(create_private_directory(tmp_path / "other"), 12345, 12345)
    with pytest.raises(PermissionError, match="another user"):
        create_private_directory(tmp_path / "other")


def test_writable_ancestor_needs_the_sticky_bit(tmp_path):
    tmp_path.chmod(0o777)
    with pytest.raises(PermissionError, match="another user"):
        create_private_directory(tmp_path / "child")
    tmp_path.chmod(0o1777)
    assert os.path.isdir(create_private_directory(tmp_path / "child"))


def test_forked_child_does_not_keep_a_compiler_pipe_open():
    script = """
        import subprocess
        from lanewise.support.subprocesses import start_process
        read_end, write_end = os.pipe()
        with start_process(["cat"], subprocess.PIPE) as process:
            if os.fork() == 0:
                os.close(write_end)
                os.read(read_end, 1)  # until the parent exits
                os._exit(0)
            try:
                print(process.communicate(b"text", timeout=10)[0].decode())
            finally:
                process.kill()"""
    assert run_python(script) == "text"
