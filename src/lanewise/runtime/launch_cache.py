"""Replay a prepared launch when its arguments recur, as they do in loops.

On a GPU, converting arguments and submitting a launch take as long as a short kernel.
"""

import struct
import weakref
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from lanewise.ir.signature import Signature
from lanewise.runtime.arrays import DeviceArray, Local
from lanewise.runtime.device import PreparedLaunch
from lanewise.support.lru_cache import LruCache

_CAPACITY = 64
_MIN_LAUNCH_COUNT = 2  # before one is prepared, which costs what dozens of replays save
_THRASHING_BACKOFF = 8  # multiplies that count after each _CAPACITY preparations
_NUMBER_TYPES = (int, float, np.number)
_CACHEABLE_TYPES = (*_NUMBER_TYPES, Local, DeviceArray, type(None))


def _make_argument_key(arg: Any) -> object:
    """Key numbers by value, distinguishing 0.0 from -0.0, and other objects by identity."""
    if isinstance(arg, _NUMBER_TYPES):
        return type(arg), arg or str(arg)
    return (Local, arg.nbytes) if isinstance(arg, Local) else id(arg)


class LaunchCache:
    """One kernel's prepared launches, by slot values and by the Python arguments of a call."""

    def __init__(self, signature: Signature) -> None:
        codes = "".join(code for _, code in signature.get_argument_slots())
        self._pack_values = struct.Struct(f"={codes}").pack
        self._launches: LruCache[Hashable, PreparedLaunch] = LruCache(_CAPACITY)
        self._miss_counts: LruCache[Hashable, int] = LruCache(_CAPACITY)
        # Two keys for each call. The list keeps the IDs in those keys from being reused.
        self._calls: LruCache[Hashable, tuple[PreparedLaunch, list[Any]]] = LruCache(2 * _CAPACITY)
        self._prepared_count = 0

    def find_launch(
        self, size: Any, local_size: Any, offset: Any, values: Sequence[Any]
    ) -> tuple[Hashable, PreparedLaunch | None]:
        """Return the key of a launch with the slot `values`, and its prepared form if any."""
        value_bits = self._pack_values(*values)
        key: Hashable = size, local_size, offset, value_bits
        try:
            return key, self._launches.get(key)
        except TypeError:  # sizes in lists or arrays
            key = repr((size, local_size, offset)), value_bits
            return key, self._launches.get(key)

    def record_miss(self, key: Hashable, prepare: Callable[[], PreparedLaunch | None]) -> None:
        """Count a launch that was not replayed. Once `key` is frequent, cache `prepare()`."""
        self._miss_counts[key] = count = (self._miss_counts.get(key) or 0) + 1
        backoff = _THRASHING_BACKOFF ** (self._prepared_count // _CAPACITY)
        if count >= _MIN_LAUNCH_COUNT * backoff and (launch := prepare()):
            self._launches[key] = launch
            self._miss_counts.discard(key)
            self._prepared_count += 1

    def find_call(self, size: Any, local_size: Any, offset: Any, args: Sequence[Any]) -> PreparedLaunch | None:
        """Return the prepared launch for the unconverted arguments `args`, if there is one."""
        try:
            entry = self._calls.get((size, local_size, offset, *map(id, args))) or self._calls.get(
                (size, local_size, offset, *map(_make_argument_key, args))
            )
        except TypeError:  # sizes in lists or arrays
            return None
        return entry[0] if entry else None

    def record_call(self, size: Any, local_size: Any, offset: Any, args: Sequence[Any], launch: PreparedLaunch) -> None:
        """Let `find_call` return `launch` for `args`, until a device array among them is freed."""
        if not all(isinstance(arg, _CACHEABLE_TYPES) for arg in args):
            return
        keys = [(size, local_size, offset, *map(f, args)) for f in (_make_argument_key, id)]
        calls = self._calls

        def evict_call(_: object) -> None:
            for key in keys:
                calls.discard(key)

        references = [weakref.ref(a, evict_call) if isinstance(a, DeviceArray) else a for a in args]
        with suppress(TypeError):  # sizes in lists or arrays
            for key in keys:
                calls[key] = launch, references
