"""Reports a sweep's progress on standard error."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich import progress as bars
from rich.console import Console

ProgressCallback = Callable[[int, int], None]  # takes the points that are stored, and the total
_LOG_INTERVAL_SECONDS = 2


def log_message(text: str) -> None:
    print(f"lanewise: {text}", file=sys.stderr, flush=True)


@contextmanager
def open_progress(progress: bool | ProgressCallback) -> Iterator[ProgressCallback]:
    """Yield a callback that draws a bar on a terminal, and otherwise logs periodically."""
    if not isinstance(progress, bool):
        yield progress
    elif not progress:
        yield lambda done, total: None
    elif not sys.stderr.isatty():
        next_log_time, tenths = 0.0, -1

        def log_progress(done: int, total: int) -> None:
            nonlocal next_log_time, tenths
            if 10 * done // total > tenths or time.monotonic() >= next_log_time:
                next_log_time, tenths = time.monotonic() + _LOG_INTERVAL_SECONDS, 10 * done // total
                log_message(f"{done:,} of {total:,} points")

        yield log_progress
    else:
        columns = bars.BarColumn(), bars.MofNCompleteColumn(), bars.TimeRemainingColumn()
        # No thread redraws it, as that would take a core from a timed point.
        with bars.Progress(*columns, console=Console(stderr=True), auto_refresh=False, transient=True) as bar:
            task = bar.add_task("")
            yield lambda done, total: bar.update(task, completed=done, total=total, refresh=True)
