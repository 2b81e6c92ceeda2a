"""Reserves CPU cores for timed points, across all of a user's sweeps on this machine.

Each core has a lock file. A timed point takes exclusive locks on every core that it may use, and
other points take shared locks. The OS releases the locks of a process that dies.
"""

import fcntl
import os
import platform
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from lanewise.support import disk_cache
from lanewise.support.directories import create_private_directory
from lanewise.sweeps.errors import SweepError

# Not $TMPDIR, which batch systems set differently for each worker of one machine.
LOCK_DIRECTORY = Path("/tmp", f"lanewise-cores-{os.getuid()}")


def get_allowed_cores() -> list[int]:
    has_affinity = hasattr(os, "sched_getaffinity")
    return sorted(os.sched_getaffinity(0) if has_affinity else range(os.cpu_count() or 1))


def create_lock_directory() -> Path:
    """Return LOCK_DIRECTORY, or a directory in the cache if another user controls that path."""
    with suppress(OSError):
        if not LOCK_DIRECTORY.is_symlink():
            return Path(create_private_directory(LOCK_DIRECTORY))
    return Path(create_private_directory(disk_cache.get_directory() / f"cores-{platform.node()}"))


@contextmanager
def lock_cores(exclusive: bool, device: str) -> Iterator[None]:
    family, _, ordinal = device.partition(":")
    gpu_locks = [f"cuda{int(ordinal) if ordinal.isdecimal() else 0}"] if family == "cuda" else []
    with ExitStack() as stack:
        try:
            directory = create_lock_directory()
            # a fixed order prevents deadlock
            for name in (*map(str, get_allowed_cores()), *gpu_locks):
                descriptor = os.open(directory / name, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
                stack.callback(os.close, descriptor)
                fcntl.flock(descriptor, fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH)
        except OSError as error:
            raise SweepError(f"cannot reserve cores in {LOCK_DIRECTORY} or the cache: {error.strerror}") from None
        yield
