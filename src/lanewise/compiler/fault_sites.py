"""The description of a bounds check that compiled code carries, to report its failure."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple, Self

if TYPE_CHECKING:
    from lanewise.ir import AccessCheck


class FaultLocation(NamedTuple):
    """The source location, access and allocation of a bounds check."""

    file: str
    line: int
    column: int
    action: str
    size: int
    name: str  # of the allocation
    space: str
    element_bytes: int
    size_bytes: int | None  # None for a buffer argument

    @classmethod
    def from_check(cls, check: AccessCheck) -> Self:
        name, space, size_bytes, element_bytes, _ = check.allocation
        file, line, column = (check.location or ("<unknown>", 0, 0))[:3]
        action, size = check.info.action, check.info.size
        return cls(file, line, column, action, size, name, space, element_bytes, size_bytes)
