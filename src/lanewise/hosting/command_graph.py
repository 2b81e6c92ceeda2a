"""Command queues, events, and the dependency graph between their commands."""

from __future__ import annotations

import os
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterable, Sequence
from time import monotonic_ns
from typing import Any, ClassVar

from lanewise.support.preparation_time import preparation_clock

COMPLETE, RUNNING, SUBMITTED, QUEUED = range(4)  # and a failure is negative
CommandAction = Callable[[], Any]
# Protects all state in this module. Destructors may re-enter it from the gc on any thread.
graph_lock = threading.RLock()
ready_events: OrderedDict[CommandEvent, None] = OrderedDict()  # runnable, not yet claimed
os.register_at_fork(before=graph_lock.acquire, after_in_parent=graph_lock.release, after_in_child=graph_lock.release)


class CommandQueue:
    def __init__(self, is_out_of_order: bool, is_profiled: bool) -> None:
        self.is_out_of_order, self.is_profiled = is_out_of_order, is_profiled
        self.pending: OrderedDict[CommandEvent, None] = OrderedDict()
        self.barrier: CommandEvent | None = None  # the latest barrier, while pending
        self.idle_flag = memoryview(bytearray(8)).cast("Q")  # 1 while nothing is pending; may be in a handle's record

    def add_dependencies(self, event: CommandEvent) -> None:
        """Make the new `event` depend on its wait list, and on what queue ordering implies."""
        implicit: Iterable[CommandEvent]
        if not self.is_out_of_order:
            implicit = (next(reversed(self.pending)),) if self.pending else ()
        elif event.waits_for_queue:
            implicit = self.pending
        else:
            implicit = (self.barrier,) if self.barrier else ()
        for dependency in (*event.wait_list, *implicit):
            if dependency.status > COMPLETE and event not in dependency.dependents:
                dependency.dependents[event] = None
                event.dependency_count += 1

    def get_oldest_pending(self) -> CommandEvent | None:
        with graph_lock:
            return next(iter(self.pending), None)


class CommandEvent:
    """A command and its status. Each API subclasses it, to supply its negative failure statuses."""

    aborted_status: ClassVar[int]
    dependency_failed_status: ClassVar[int]
    status = QUEUED
    action: CommandAction | None = None
    retained: object = None  # kept alive until the command ends
    wait_list: Sequence[CommandEvent] = ()  # if one of these fails, so does this command
    waits_for_queue = False  # in an out-of-order queue, it waits for all earlier commands
    is_barrier = False  # in an out-of-order queue, all later commands wait for it
    is_canceled = False
    dependency_count = submitted_ns = started_ns = ended_ns = thread_id = 0

    def __init__(self, queue: CommandQueue | None) -> None:
        self.queue = queue
        self.dependents: dict[CommandEvent, None] = {}
        self.listeners: list[tuple[int, Callable[[int], Any]]] = []
        self.queued_ns = monotonic_ns() if queue and queue.is_profiled else 0

    def report_failure(self, error: Exception) -> int:
        """Report `error`, which the action raised, and return the status for this event."""
        raise NotImplementedError

    def add_listener(self, status: int, listener: Callable[[int], Any]) -> None:
        """Call `listener` once `status` is reached, with `status` or a failure code.

        It is called with `graph_lock` held, so it must only signal another thread.
        """
        with graph_lock:
            if self.status > status:
                self.listeners.append((status, listener))
            else:
                listener(self.status if self.status < 0 else status)

    def get_blocker(self) -> CommandEvent:
        """Return the oldest event of this queue that must complete first, or this one."""
        with graph_lock:
            queue = self.queue
            if queue and self in queue.pending and not queue.is_out_of_order:
                return next(iter(queue.pending))
            return self

    def set_status(self, status: int) -> None:
        """Set `status` and release dependents. After a Ctrl-C, a second call completes it."""
        if status <= COMPLETE:  # outside the lock, as this may call the program's destructors
            self.action, self.wait_list, self.retained = None, (), None
        with graph_lock:
            if self.status > COMPLETE:
                self.status = status
            if self.status <= COMPLETE:
                if queue := self.queue:
                    queue.pending.pop(self, None)
                    queue.idle_flag[0] = not queue.pending
                    if queue.barrier is self:
                        queue.barrier = None
                if self.dependents:
                    self._release_dependents()
            if self.listeners:
                self.listeners.sort(key=lambda pair: -pair[0])
                while self.listeners and self.listeners[0][0] >= self.status:
                    self.add_listener(*self.listeners.pop(0))

    def _release_dependents(self) -> None:
        now = monotonic_ns()
        for dependent in list(self.dependents):  # with no calls in its body, Ctrl-C cannot split it
            del self.dependents[dependent]
            dependent.dependency_count -= 1
            if not dependent.dependency_count:
                dependent.status, dependent.submitted_ns = SUBMITTED, now
                ready_events[dependent] = None

    def execute_command(self) -> None:
        status = self.aborted_status if self.is_canceled else COMPLETE
        for event in self.wait_list:
            if event.status < 0:
                status = self.dependency_failed_status
        origin_ns = self.queued_ns and monotonic_ns() - preparation_clock.total_ns
        try:
            if self.action and status == COMPLETE:
                self.action()
        except Exception as error:
            status = self.report_failure(error)
        if self.queued_ns:  # the start moves forward by the time that the action spent compiling
            self.started_ns, self.ended_ns = origin_ns + preparation_clock.total_ns, monotonic_ns()
        self.set_status(status)
