"""Locks that `os.fork` acquires, so that a child never inherits one that another thread holds."""

import os
import threading
from contextlib import AbstractContextManager, ExitStack
from typing import Any

_locks: list[AbstractContextManager[Any]] = []
_forking_thread = threading.local()


def hold_during_fork(lock: AbstractContextManager[Any], is_outermost: bool = False) -> None:
    """Register the reentrant `lock`. With `is_outermost`, its holder may acquire or register other locks."""
    _locks.insert(0 if is_outermost else len(_locks), lock)


def _acquire_locks() -> None:
    _forking_thread.held_locks = held_locks = ExitStack()
    for lock in _locks:  # the list may grow while this waits for the first lock
        held_locks.enter_context(lock)


def _release_locks() -> None:
    if held_locks := vars(_forking_thread).pop("held_locks", None):
        held_locks.close()


os.register_at_fork(before=_acquire_locks, after_in_parent=_release_locks, after_in_child=_release_locks)
