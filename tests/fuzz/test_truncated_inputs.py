"""Generated kernels whose input buffers are too short read the same zeros on every device."""

import numpy as np
import pytest

import lanewise as lw
from fuzz.generator import generate_kernel
from fuzz.program import GeneratedKernel
from lanewise.compiler.program import KernelModule, build_program
from lanewise.runtime.device import TuningMode
from lanewise.runtime.tolerant_launch import TolerantLauncher, summarize_reads
from lanewise.targets.registry import get_device


def run_truncated(case: GeneratedKernel, device_name: str, tuning: TuningMode) -> list[bytes]:
    """Launch `case` with two thirds of each input buffer, and return its outputs."""
    kernel = KernelModule(build_program(case.source, options="-w"), case.name, True)
    backend, sites = get_device(device_name), summarize_reads(kernel).sites
    launcher = TolerantLauncher(kernel, backend, sites, tuning)
    values, memories = [], {}
    for index, argument in enumerate(case.args):
        if isinstance(argument, np.ndarray):
            memory = memories[index] = backend.allocate_memory(argument.nbytes)
            memory.write(argument.ravel().view(np.uint8))
            count = argument.size if index in case.outputs else argument.size * 2 // 3
            values += [memory.address, count * argument.itemsize]
        else:
            values += [argument.item()] if isinstance(argument, np.generic) else [0, argument.nbytes]
    launcher.launch(case.global_size, case.local_size, [*values, *launcher.log_arguments])
    outputs = {index: np.empty(memories[index].nbytes, np.uint8) for index in case.outputs}
    for index, output in outputs.items():
        memories[index].read(output)
    return [output.tobytes() for output in outputs.values()]


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("device_name", ["cpu", "cuda:0"])
def test_devices_agree_with_the_interpreter(device_name: str, seed: int) -> None:
    if device_name not in [found.name for found in lw.devices()]:
        pytest.skip("there is no NVIDIA GPU")
    case = generate_kernel(seed)
    expected = run_truncated(case, "interpreter", "auto")
    assert run_truncated(case, device_name, "quick") == expected
    assert run_truncated(case, device_name, "full") == expected
