"""Times a launch at steady state, excluding compilation, autotuning and transfers."""

import statistics
from collections.abc import Callable, Sequence
from time import perf_counter
from typing import Any

from lanewise.runtime.device import KernelRunner

_TARGET_SAMPLING_SECONDS, _MAX_SAMPLES = 0.05, 200
_MAX_TRIAL_WAIT_SECONDS = 1.0  # of launches, for a pending autotuning trial


def _get_tuning_state(runners: Sequence[KernelRunner]) -> tuple[object, float]:
    """Return a value that changes whenever `runners` compile, and their pending seconds."""
    states = [runner.get_tuning_progress() for runner in runners]
    counts = [(state.compile_count, state.round_count) for state in states]
    return counts, sum(state.pending_seconds for state in states)


def time_launches(
    launch: Callable[[], object], restore_buffers: Callable[[], None], runners: Sequence[KernelRunner], repeats: int
) -> tuple[float, dict[str, Any]]:
    """Return the median seconds of `launch`, which has already run once, and statistics.

    Samples are discarded while its `runners` are still compiling or autotuning.
    """
    samples: list[float] = []
    warm_ups, wait_seconds, sampling_start = 1, 0.0, perf_counter()
    while len(samples) < repeats or (
        len(samples) < _MAX_SAMPLES and perf_counter() - sampling_start < _TARGET_SAMPLING_SECONDS
    ):
        restore_buffers()
        old_counts, old_pending_seconds = _get_tuning_state(runners)
        start_time = perf_counter()
        launch()
        samples.append(perf_counter() - start_time)
        counts, pending_seconds = _get_tuning_state(runners)
        has_compiled, awaits_trial = counts != old_counts, pending_seconds > old_pending_seconds
        if has_compiled or (awaits_trial and wait_seconds < _MAX_TRIAL_WAIT_SECONDS):
            wait_seconds = 0 if has_compiled else wait_seconds + samples[-1]
            warm_ups, samples, sampling_start = warm_ups + len(samples), [], perf_counter()
    return statistics.median(samples), {
        "fastest_seconds": min(samples),
        "slowest_seconds": max(samples),
        "launches": len(samples),
        "warm_ups": warm_ups,
    }
