"""Copy NumPy arguments to a device with separate memory, and back, around one launch."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from lanewise.errors import KernelFault
from lanewise.runtime.device import AddressHolder, ByteArray, Device, DeviceMemory

_MAX_ACCESS_BYTES = 16


class ArrayTransfer(AddressHolder):
    """A slot placeholder for the device address of a host array."""

    memory: DeviceMemory
    offset: int

    def __init__(self, data: ByteArray, is_written: bool) -> None:
        self.data, self.is_written = data, is_written
        self.start = data.ctypes.data
        self.end = self.start + data.size


def _group_by_overlap(transfers: Sequence[ArrayTransfer]) -> list[list[ArrayTransfer]]:
    """Partition `transfers` into sets that share no byte, each sorted by address."""
    alias_sets: list[list[ArrayTransfer]] = []
    end = -1
    for transfer in sorted(transfers, key=lambda transfer: transfer.start):
        if transfer.start >= end:
            alias_sets.append([])
        alias_sets[-1].append(transfer)
        end = max(end, transfer.end)
    return alias_sets


def _skip_covered_bytes(transfers: Sequence[ArrayTransfer]) -> Iterator[tuple[ArrayTransfer, int]]:
    """Yield each array that extends the earlier ones, and the bytes they already cover."""
    end = 0
    for transfer in transfers:
        if transfer.end > end:
            yield transfer, max(end - transfer.start, 0)
            end = transfer.end


def _copy_to_device(device: Device, views: list[ArrayTransfer]) -> None:
    """Copy `views` into one allocation, preserving how they overlap on the host."""
    first = views[0].start
    if views[-1].start != first:
        first -= first % _MAX_ACCESS_BYTES
    memory = device.allocate_memory(max(view.end for view in views) - first)
    for view in views:
        view.memory, view.offset = memory, view.start - first
    for view, covered_bytes in _skip_covered_bytes(views):
        memory.write(view.data[covered_bytes:], view.offset + covered_bytes)


def _copy_to_host(alias_sets: list[list[ArrayTransfer]]) -> None:
    for views in alias_sets:
        for view, covered_bytes in _skip_covered_bytes([view for view in views if view.is_written]):
            view.memory.read(view.data[covered_bytes:], view.offset + covered_bytes)


@contextmanager
def stage_on_device(device: Device, values: Sequence[Any]) -> Iterator[list[Any]]:
    """Yield `values` with device addresses. Outputs are copied back, also after a fault."""
    alias_sets = _group_by_overlap([value for value in values if isinstance(value, ArrayTransfer)])
    for views in alias_sets:
        _copy_to_device(device, views)
    try:
        yield [v.memory.address + v.offset if isinstance(v, ArrayTransfer) else v for v in values]
    except KernelFault:
        _copy_to_host(alias_sets)
        raise
    _copy_to_host(alias_sets)
