import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pyopencl as cl
from opencl.api_calls import build_kernel, call_api, download_array, expect_cl_error, upload_array

from lanewise.hosting import command_graph
from lanewise.support import preparation_time
from lanewise.targets.cpu import loader

APPEND_SOURCE = "kernel void append(global long *a, int digit) { *a = 10 * *a + digit; }"
QUEUE_FLAGS = cl.command_queue_properties


class ExecutionOrderLog:
    """Each command appends a digit to a number, which records their execution order."""

    def __init__(self, queue):
        self.kernel = build_kernel(queue, APPEND_SOURCE)
        self.buffer = upload_array(queue, np.zeros(1, np.int64))
        self.reader = cl.CommandQueue(queue.context)

    def append_digit(self, queue, digit, *wait_for):
        return self.kernel(queue, (1,), None, self.buffer, np.int32(digit), wait_for=wait_for)

    def read_digits(self):
        return download_array(self.reader, self.buffer, np.int64)[0]


def test_an_in_order_queue_waits_behind_a_user_event(queue):
    digits, user_event = ExecutionOrderLog(queue), cl.UserEvent(queue.context)
    digits.append_digit(queue, 1)
    blocked = digits.append_digit(queue, 2, user_event)
    digits.append_digit(queue, 3)
    assert digits.read_digits() == 1 and blocked.command_execution_status > 0
    user_event.set_status(0)
    queue.finish()
    assert digits.read_digits() == 123
    with expect_cl_error("INVALID_OPERATION"):
        user_event.set_status(0)


def test_an_out_of_order_queue_keeps_only_barriers_and_wait_lists(context):
    queue = cl.CommandQueue(context, properties=QUEUE_FLAGS.OUT_OF_ORDER_EXEC_MODE_ENABLE)
    digits, user_event = ExecutionOrderLog(queue), cl.UserEvent(context)
    digits.append_digit(queue, 1, user_event)
    marker = cl.enqueue_marker(queue)
    digits.append_digit(queue, 2).wait()
    cl.enqueue_barrier(queue)
    digits.append_digit(queue, 3)
    assert digits.read_digits() == 2 and marker.command_execution_status > 0
    user_event.set_status(0)
    queue.finish()
    assert digits.read_digits() == 213 and marker.command_execution_status == 0


def test_a_failed_event_fails_its_dependents(queue):
    digits, user_event = ExecutionOrderLog(queue), cl.UserEvent(queue.context)
    first = digits.append_digit(queue, 1, user_event)
    second = digits.append_digit(queue, 2, first)
    digits.append_digit(queue, 3)
    user_event.set_status(-99)
    with expect_cl_error("EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST"):
        second.wait()
    queue.finish()
    assert digits.read_digits() == 3


def test_a_long_chain_needs_no_deep_stack(queue):
    user_event = cl.UserEvent(queue.context)
    events = [cl.enqueue_marker(queue, [user_event]) for _ in range(5000)]
    user_event.set_status(0)
    events[-1].wait()
    assert {event.command_execution_status for event in events} == {0}


def test_callbacks_registered_before_or_after_completion_run(queue):
    user_event, statuses, done = cl.UserEvent(queue.context), [], threading.Semaphore(0)
    event = cl.enqueue_marker(queue, [user_event])
    for status in (0, 1, 2):
        event.set_callback(status, lambda new_status: (statuses.append(new_status), done.release()))
    assert not statuses
    user_event.set_status(0)
    event.wait()
    event.set_callback(0, lambda new_status: (statuses.append(new_status), done.release()))
    assert all(done.acquire(timeout=60) for _ in range(4)) and sorted(statuses) == [0, 0, 1, 2]


def test_a_fault_fails_its_event_and_is_printed(queue, capsys):
    buffer = upload_array(queue, np.zeros(4, np.int32))
    write = build_kernel(queue, "kernel void f(global int *a) {\n a[get_global_id(0)] = 1; }")
    assert write(queue, (5,), None, buffer).command_execution_status < 0
    message = capsys.readouterr().err
    assert "<source>:2:" in message and "a[4]" in message
    write(queue, (4,), None, buffer).wait()


def test_profiling(context, queue):
    timed = cl.CommandQueue(context, properties=QUEUE_FLAGS.PROFILING_ENABLE)
    digits = ExecutionOrderLog(timed)
    first, second = digits.append_digit(timed, 1).profile, digits.append_digit(timed, 2).profile
    user_event = cl.UserEvent(context)
    blocked = digits.append_digit(timed, 3, user_event)
    user_event.set_status(0)
    blocked.wait()
    assert second.end <= blocked.profile.queued < blocked.profile.submit < blocked.profile.start
    assert 0 < first.queued <= first.submit <= first.start < first.end <= second.queued
    with expect_cl_error("PROFILING_INFO_NOT_AVAILABLE"):
        cl.enqueue_marker(queue).get_profiling_info(cl.profiling_info.END)


def test_many_threads_share_one_queue(queue):
    program = cl.Program(queue.context, "kernel void f(global int *a) { *a += 1; }").build()
    buffer = upload_array(queue, np.zeros(1, np.int32))

    def enqueue_increments(_):
        step = cl.Kernel(program, "f")
        for k in range(200):
            event = step(queue, (1,), None, buffer)
            if k % 50 == 0:
                event.wait()

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(enqueue_increments, range(6)))
    assert download_array(queue, buffer) == [1200]


def test_handles_outlive_their_references_and_are_then_rejected(platform):
    context = cl.Context(platform.get_devices())
    queue = cl.CommandQueue(context, platform.get_devices()[1])
    handle = cl.enqueue_marker(queue).int_ptr
    del context
    assert queue.context.num_devices == 2
    assert call_api("clReleaseEvent", handle) == cl.status_code.INVALID_EVENT
    assert call_api("clReleaseEvent", queue) == cl.status_code.INVALID_EVENT
    kept = cl.enqueue_marker(queue)
    assert len({cl.enqueue_marker(queue).int_ptr for _ in range(15000)} | {kept.int_ptr}) < 15000
    assert kept.command_queue == queue


def test_objects_of_another_context_are_rejected(queue, platform):
    other = cl.CommandQueue(cl.Context(platform.get_devices()[:1]))
    with expect_cl_error("INVALID_CONTEXT"):
        cl.enqueue_marker(queue, [cl.enqueue_marker(other)])
    with expect_cl_error("INVALID_CONTEXT"):
        download_array(queue, cl.Buffer(other.context, 0, 4))


def test_profiling_leaves_out_compile_time(context, monkeypatch):
    """The tolerant variant is compiled within the command, after a read has trapped."""
    delay_ns, compile_kernel, clock = 10**12, loader.compile_kernel, SimpleNamespace(offset_ns=0)

    def compile_slowly(request):
        clock.offset_ns += delay_ns
        return compile_kernel(request)

    monkeypatch.setattr(loader, "compile_kernel", compile_slowly)
    for module in (command_graph, preparation_time):
        monkeypatch.setattr(module, "monotonic_ns", lambda: time.monotonic_ns() + clock.offset_ns)
    queue = cl.CommandQueue(context, properties=cl.command_queue_properties.PROFILING_ENABLE)
    kernel = build_kernel(queue, "kernel void k(global int *a, global int *b) { b[0] = a[a[0] + 9]; }")
    buffers = [upload_array(queue, np.zeros(1, np.int32)) for _ in range(2)]
    event = kernel(queue, (1,), None, *buffers)
    event.wait()
    times = event.profile
    assert times.queued <= times.submit <= times.start <= times.end
    assert times.end - times.start < delay_ns <= times.end - times.queued
