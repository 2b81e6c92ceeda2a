"""Run a kernel's lifted Cayman code on the CPU device."""

import struct
from collections.abc import Sequence
from typing import Any

from lanewise.backend.radeon.cayman import ARGUMENT_BLOCK_OFFSET
from lanewise.compiler.driver import compile_kernel
from lanewise.compiler.program import KernelModule, create_generated_kernel, make_buffer_parameter
from lanewise.compiler.request import CompileRequest, RadeonTarget
from lanewise.compiler.specialization import LaunchSpecialization
from lanewise.errors import LaunchError
from lanewise.ir import SMALL_BUFFER_BYTES
from lanewise.ir.signature import IMPLICIT_SLOTS, Parameter, Signature
from lanewise.runtime.device import KernelRunner, LaunchGrid, OutOfBoundsError, TuningMode
from lanewise.runtime.tiering import get_argument_format
from lanewise.support import disk_cache
from lanewise.targets.cpu.device import get_default_cpu
from lanewise.targets.radeon.cayman_kernel import CaymanMachineKernel
from lanewise.transform.lifted.flat_memory import ALIGNMENT_BITS

_FIRST_ADDRESS = 1 << 24  # below it lie null and the code object's constant tables
_BUFFER_GAP_BYTES = 1 << 16


class CaymanRunner(KernelRunner):
    """Passes the lifted kernel each buffer, then each argument dword that it reads."""

    def __init__(self, kernel: KernelModule, specialization: LaunchSpecialization, tuning: TuningMode) -> None:
        if specialization.has_large_buffers:
            raise LaunchError(f"a buffer on cayman must have fewer than {SMALL_BUFFER_BYTES:,} bytes")
        signature, self.name = kernel.signature, kernel.name
        compiled = compile_kernel(CompileRequest(kernel, specialization, RadeonTarget("cayman")))
        self.machine = machine = CaymanMachineKernel(compiled, signature)
        slots = [name for name, _ in signature.get_argument_slots()]
        self.buffer_slots = [slots.index(array.name) for array in machine.buffers.values()]
        self.argument_struct = struct.Struct(f"={ARGUMENT_BLOCK_OFFSET}x{get_argument_format(signature)}")
        parameters = (
            *(make_buffer_parameter(array.name) for array in machine.buffers.values()),
            *(Parameter(name, "value", "", "uint", 1, 4, "private", "none", "") for name in machine.dwords),
        )
        key = disk_cache.make_key(kernel.cache_key, specialization, "cayman")
        lifted_signature = Signature(kernel.name, parameters, None, "")
        lifted = create_generated_kernel(lifted_signature, key, machine.lift_to_ir)
        self.cpu_runner = get_default_cpu().create_runner(
            lifted, LaunchSpecialization(specialization.local_size, (), (), False), tuning
        )

    def run_grid(self, grid: LaunchGrid, values: Sequence[Any]) -> None:
        arguments = [*values[: -len(IMPLICIT_SLOTS)], *[0] * len(IMPLICIT_SLOTS)]
        next_address = _FIRST_ADDRESS
        addresses = {0: 0}  # an array that is passed twice has one address, and null stays null
        for slot in sorted(self.buffer_slots, key=lambda slot: -values[slot + 1]):
            if values[slot] not in addresses:
                addresses[values[slot]] = next_address
                next_address += values[slot + 1] + _BUFFER_GAP_BYTES >> ALIGNMENT_BITS << ALIGNMENT_BITS
            arguments[slot] = addresses[values[slot]]
        if next_address >> 32:
            raise LaunchError(f"the buffers of kernel {self.name} exceed cayman's 4 GiB of addresses")
        argument_block = memoryview(self.argument_struct.pack(*grid.geometry, *arguments)).cast("I")
        host_values = [value for slot in self.buffer_slots for value in values[slot : slot + 2]]
        host_values += [argument_block[index] for index in self.machine.dwords.values()]
        try:
            self.cpu_runner.run_grid(grid, (*host_values, *[0] * len(IMPLICIT_SLOTS)))
        except OutOfBoundsError as fault:
            raise self.machine.map_fault_to_source(fault) from None
