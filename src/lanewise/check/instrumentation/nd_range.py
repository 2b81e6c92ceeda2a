"""The geometry of a checked launch."""

from typing import NamedTuple

import numpy as np


class CheckedNdRange(NamedTuple):
    """The global size, local size and global offset of a launch."""

    size: tuple[int, ...]
    local_size: tuple[int, ...]
    offset: tuple[int, ...]

    @property
    def group_counts(self) -> list[int]:
        return [-(-n // width) for n, width in zip(self.size, self.local_size, strict=True)]

    def get_group_id(self, group_index: int) -> list[int]:
        return [int(k) for k in np.unravel_index(group_index, self.group_counts, order="F")]

    def get_group_size(self, group_index: int) -> list[int]:
        """Return the local size of group `group_index`. The last on an axis may be smaller."""
        axes = zip(self.size, self.local_size, self.get_group_id(group_index), strict=True)
        return [min(width, n - k * width) for n, width, k in axes]

    def get_global_id(self, group_index: int, local_index: int) -> list[int]:
        local = np.unravel_index(local_index, self.get_group_size(group_index), order="F")
        axes = zip(self.offset, self.get_group_id(group_index), self.local_size, local, strict=True)
        return [offset + k * width + int(local_id) for offset, k, width, local_id in axes]
