"""A user program for each feature. `python -m` runs the one pickled in a directory."""

import importlib
import pickle
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.features.inputs import FeatureLaunch
from benchmarks.runtimes import PeerRuntime, get_opencl_queue, import_lanewise

CLOCKS = {"wall": time.perf_counter, "cpu": time.process_time}
_TIME_BUDGET_SECONDS = 0.8


class PreparedProgram(NamedTuple):
    run_once: Callable[[], object]
    get_results: Callable[[], dict[str, Any]]


def prepare_api_launch(launch: FeatureLaunch, tool: str, device: str) -> PreparedProgram:
    lw = import_lanewise()
    kernel = lw.load(launch.source, device=device)[launch.kernel]
    args = [lw.Image(x) if x.ndim == 3 else x for x in launch.args.values()]
    call = kernel if tool == "run" else getattr(kernel, tool)

    def run_once() -> None:
        report = call(launch.size, launch.local_size, *args)
        if tool == "check" and report.findings:
            sys.exit(str(report))

    return PreparedProgram(run_once, lambda: {name: launch.args[name] for name in launch.outputs})


def prepare_opencl_launch(launch: FeatureLaunch, platform: str) -> PreparedProgram:
    import pyopencl as cl

    queue, names = get_opencl_queue(platform), list(launch.args)
    rgba = cl.ImageFormat(cl.channel_order.RGBA, cl.channel_type.UNORM_INT8)
    flags = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
    args = [
        cl.create_image(queue.context, flags, rgba, x.shape[1::-1], hostbuf=x) if x.ndim == 3 else x
        for x in launch.args.values()
    ]
    # given -cl-std=CL1.2, PoCL 7.1 has no read_imagef
    runtime = PeerRuntime(platform, platform, {}, "-w")
    kernel = runtime.load(launch.source.read_text(), launch.kernel, args)

    def read_output(name: str) -> Any:
        index, array = names.index(name), launch.args[name]
        if array.ndim != 3:
            return kernel.read(index)
        cl.enqueue_copy(queue, array, args[index], origin=(0, 0), region=array.shape[1::-1])
        return array

    return PreparedProgram(
        lambda: kernel.launch(launch.size, launch.local_size),
        lambda: {name: read_output(name) for name in launch.outputs},
    )


def prepare_api_copies(launch: FeatureLaunch) -> PreparedProgram:
    data = launch.args["data"]
    array, results = import_lanewise().to_device(np.zeros_like(data)), {}

    def run_once() -> None:
        array.write(data)
        results["data"] = array.numpy()

    return PreparedProgram(run_once, lambda: results)


def prepare_opencl_copies(launch: FeatureLaunch, platform: str) -> PreparedProgram:
    """Prepare a write, a fill of a second buffer, a copy to that buffer, and a read."""
    import pyopencl as cl

    queue, data = get_opencl_queue(platform), launch.args["data"]
    first, second = (cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, data.nbytes) for _ in "ab")
    downloaded = np.zeros_like(data)

    def run_once() -> None:
        cl.enqueue_copy(queue, first, data)
        cl.enqueue_fill_buffer(queue, second, np.uint32(7), 0, data.nbytes)
        cl.enqueue_copy(queue, second, first)
        cl.enqueue_copy(queue, downloaded, second)

    return PreparedProgram(run_once, lambda: {"data": downloaded})


def prepare_translation(source: str | bytes, target: str) -> PreparedProgram:
    """Prepare to assemble `source` if it is text, or else to disassemble it."""
    isa, results = importlib.import_module(f"lanewise.isa.{target}"), {}

    def run_once() -> None:
        is_text = isinstance(source, str)
        results["output"] = isa.assemble(source).code if is_text else isa.disassemble(source)

    return PreparedProgram(run_once, lambda: results)


def main(directory: Path) -> None:
    """Time each run. The first includes importing and compiling."""
    prepare, args, clock_name, max_uses = pickle.loads((directory / "program").read_bytes())
    clock, seconds = CLOCKS[clock_name], []
    start = clock()
    prepared = prepare(*args)
    while len(seconds) < max_uses and sum(seconds[1:]) < _TIME_BUDGET_SECONDS:
        prepared.run_once()
        seconds.append(clock() - start)
        start = clock()
    (directory / "results").write_bytes(pickle.dumps((seconds, prepared.get_results())))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
