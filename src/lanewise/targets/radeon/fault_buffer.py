"""The buffer in which compiled GCN code records failed bounds checks."""

import struct
from collections.abc import Sequence

import numpy as np

from lanewise.backend.radeon.gcn import FAULT_ROW_BYTES, LOCAL_ID_BITS, MAX_FAULT_ROWS
from lanewise.compiler.fault_sites import FaultLocation
from lanewise.runtime.device import ByteArray, OutOfBoundsError

_FAULT_ROW = struct.Struct("<qII3I4x")


def create_fault_buffer() -> ByteArray:
    """Allocate the counter, the rows, and one overflow row for all later faults."""
    return np.zeros((MAX_FAULT_ROWS + 2) * FAULT_ROW_BYTES, np.uint8)


def find_first_fault(buffer: ByteArray, sites: Sequence[FaultLocation]) -> OutOfBoundsError | None:
    """Return the recorded fault with the lowest work-item ID, or None."""
    count = min(int.from_bytes(buffer[:4].tobytes(), "little"), MAX_FAULT_ROWS)
    rows = list(_FAULT_ROW.iter_unpack(buffer[_FAULT_ROW.size : (count + 1) * _FAULT_ROW.size].tobytes()))
    if not rows:
        return None
    offset, site_index, packed_local_id, x, y, z = min(rows, key=lambda row: (row[:2:-1], row[2]))
    ids = [packed_local_id >> axis * LOCAL_ID_BITS & (1 << LOCAL_ID_BITS) - 1 for axis in range(3)]
    return OutOfBoundsError(sites[site_index], offset, (x, y, z), (ids[0], ids[1], ids[2]))
