"""Validate and read OpenCL's array and property arguments, and write the results of queries."""

from collections.abc import Callable, Mapping

from lanewise.hosting.c_memory import pack_ulong, read_bytes, read_words, write_output
from lanewise.opencl.status import ClStatus, invalid_value_error
from lanewise.runtime.api_errors import ApiError

InfoValue = bytes | Callable[[], bytes]


def require_pointer(address: int, label: str) -> int:
    if not address:
        raise invalid_value_error(f"{label} is NULL")
    return address


def read_required_array(address: int, count: int, label: str) -> tuple[int, ...]:
    """Read `count` words at `address`. The array must not be NULL or empty."""
    if not count:
        raise invalid_value_error(f"{label} has a length of 0")
    return read_words(require_pointer(address, label), count)


def read_optional_array(
    address: int, count: int, label: str, status: ClStatus = ClStatus.INVALID_VALUE
) -> tuple[int, ...]:
    """Read `count` words at `address`, which must be NULL exactly if `count` is 0."""
    if bool(address) != bool(count):
        raise ApiError(status, f"{label} is {'not ' * bool(address)}NULL, with a length of {count}")
    return read_words(address, count)


def read_properties(address: int, status: ClStatus) -> tuple[dict[int, int], bytes]:
    """Read a zero-terminated property list. Return it parsed, and as raw bytes."""
    parsed: dict[int, int] = {}
    while address and read_words(address + 16 * len(parsed), 1)[0]:
        name, value = read_words(address + 16 * len(parsed), 2)
        if name in parsed:
            raise ApiError(status, f"the property {name:#x} is given twice")
        parsed[name] = value
    return parsed, read_bytes(address, 16 * len(parsed) + 8) if address else b""


def check_callback(address: int, user_data: int) -> None:
    if user_data and not address:
        raise invalid_value_error("there is user data for a callback, but no callback")


def number_from[T](first: int, /, **info: T) -> dict[int, T]:
    """Map consecutive query codes from `first` to values. The keywords are only labels."""
    return dict(enumerate(info.values(), first))


class InfoOutput:
    """The last three parameters of a clGet*Info call: capacity, value and size pointers."""

    layout = "ppp"

    def __init__(self, capacity: int, address: int, size_address: int) -> None:
        self.capacity, self.address, self.size_address = capacity, address, size_address

    def write_size(self, size: int) -> None:
        if self.address and self.capacity < size:
            reason = f"the answer has {size} bytes, and there is room for {self.capacity}"
            raise invalid_value_error(reason)
        write_output(self.size_address, pack_ulong(size))

    def write_info(self, param_name: int, info: Mapping[int, InfoValue]) -> None:
        if param_name not in info:
            reason = f"{param_name:#x} is not something that can be asked of this object"
            raise invalid_value_error(reason)
        value = info[param_name]
        self.write_value(value if isinstance(value, bytes) else value())

    def write_value(self, data: bytes) -> None:
        self.write_size(len(data))
        write_output(self.address, data)
