"""Count the time that each thread spends preparing code, which profiling events leave out."""

import threading
from collections.abc import Callable
from functools import wraps
from time import monotonic_ns


class PreparationClock(threading.local):
    total_ns = 0


preparation_clock = PreparationClock()


def count_as_preparation[**Parameters, Result](function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Add the duration of each call of `function` to `preparation_clock`. Nested calls count once."""

    @wraps(function)
    def time_call(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        origin_ns = monotonic_ns() - preparation_clock.total_ns
        try:
            return function(*args, **kwargs)
        finally:
            preparation_clock.total_ns = monotonic_ns() - origin_ns

    return time_call
