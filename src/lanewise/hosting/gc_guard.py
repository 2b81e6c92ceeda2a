"""Prevent Python's cycle collector from deadlocking on a transfer inside the driver.

pyopencl's event for a non-blocking transfer waits in its destructor. The collector could run that
on a thread that is executing an earlier command, or holds a lock that the transfer needs.
Collection cannot be disabled per thread, so all objects are frozen while it runs on such a thread.
"""

import gc
import sys
from types import FrameType

from lanewise.hosting.command_graph import COMPLETE, CommandEvent, graph_lock

_pending_transfers: set[CommandEvent] = set()  # in flight, with events that the program holds
_is_frozen = False


def guard_transfer(transfer: CommandEvent) -> None:
    """Keep the guard installed until `transfer` completes."""
    with graph_lock:
        _pending_transfers.add(transfer)
        if _on_gc_event not in gc.callbacks:
            gc.callbacks.append(_on_gc_event)
        transfer.add_listener(COMPLETE, lambda status: _release_transfer(transfer))


def _release_transfer(transfer: CommandEvent) -> None:
    """Uninstall the gc callback as soon as possible, since it can swallow a Ctrl-C."""
    _pending_transfers.discard(transfer)
    if not (_pending_transfers or _is_frozen):
        gc.callbacks.remove(_on_gc_event)


def _on_gc_event(phase: str, info: object) -> None:
    """Take no lock here: a thread that holds `graph_lock` may be waiting for this one."""
    global _is_frozen
    if phase == "start":
        _is_frozen = True  # first, so that no other thread removes this callback before "stop"
        _is_frozen = bool(_pending_transfers) and _is_in_driver(sys._getframe().f_back)
        if _is_frozen:
            gc.freeze()
    elif _is_frozen:
        gc.unfreeze()
        _is_frozen = False


def _is_in_driver(frame: FrameType | None) -> bool:
    """Return whether this package is on the stack, as in every API call and worker thread."""
    while frame and frame.f_globals.get("__package__") != __package__:
        frame = frame.f_back
    return frame is not None
