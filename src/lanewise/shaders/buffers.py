"""Buffers with the fields of a Tahiti buffer descriptor."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from lanewise.errors import LaunchError
from lanewise.isa.tahiti.immediates import DATA_FORMATS, NUMBER_FORMATS

_MAX_STRIDE = (1 << 14) - 1
_DEFAULT_NUMBER_FORMATS = {"f": "float", "i": "sint"}


def _parse_format_name(name: str, names: dict[int, str], description: str) -> int:
    codes = {text.partition("_FORMAT_")[2].lower(): code for code, text in names.items()}
    if str(name).lower() not in codes:
        raise LaunchError(f"unknown {description} {name!r}: choose from {', '.join(codes)}")
    return codes[str(name).lower()]


class Buffer:
    """An array and its descriptor fields. With a `stride`, it is indexed by element.

    `format` and `number` apply to typed accesses, such as "8_8_8_8" and "unorm".
    """

    def __init__(self, array: NDArray[Any], stride: int = 0, format: str = "32", number: str | None = None) -> None:
        if not isinstance(array, np.ndarray):
            raise LaunchError(f"a buffer needs a NumPy array, not {type(array).__name__}")
        if stride not in range(_MAX_STRIDE + 1):
            raise LaunchError(f"a buffer's stride is from 0 to {_MAX_STRIDE:,}, not {stride!r}")
        if array.nbytes >> 32:
            raise LaunchError("a descriptor covers less than 4 GiB")
        number = number or _DEFAULT_NUMBER_FORMATS.get(array.dtype.kind, "uint")
        self.array = array
        self.descriptor_fields = {
            "stride": int(stride),
            "records": array.nbytes // int(stride or 1),
            "data_format": _parse_format_name(format, DATA_FORMATS, "data format"),
            "number_format": _parse_format_name(number, NUMBER_FORMATS, "number format"),
        }
