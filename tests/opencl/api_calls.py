"""Raw C API calls through pyopencl's loader, for arguments that pyopencl would reject."""

import ctypes
from contextlib import contextmanager

import numpy as np
import pyopencl as cl
import pytest

LOADER = ctypes.CDLL(cl._cl.__file__)  # its symbols include those of the loader that it links


def _to_c_word(argument):
    if isinstance(argument, np.ndarray):
        argument = argument.ctypes.data
    argument = getattr(argument, "int_ptr", argument)
    return ctypes.c_size_t(argument) if isinstance(argument, int) else argument


def call_api(name, *arguments):
    """Call the API function `name` and return its status. Lists become word arrays."""
    converted = [make_word_array(*a) if isinstance(a, list) else a for a in arguments]
    return getattr(LOADER, name)(*map(_to_c_word, converted))


def call_create(name, *arguments):
    """Call the clCreate function `name`, and return the handle and the status."""
    getattr(LOADER, name).restype, status = ctypes.c_size_t, np.ones(1, np.int32)
    return call_api(name, *arguments, status), status[0]


def make_word_array(*numbers):
    return np.array([getattr(n, "int_ptr", n) for n in numbers], np.uint64)


@contextmanager
def expect_cl_error(name):
    with pytest.raises(cl.Error) as caught:
        yield
    assert cl.status_code.to_string(caught.value.code) == name


def upload_array(queue, array, flags=0):
    return cl.Buffer(queue.context, flags | cl.mem_flags.COPY_HOST_PTR, hostbuf=array)


def download_array(queue, buffer, dtype=np.int32):
    array = np.empty(buffer.size, np.uint8)
    cl.enqueue_copy(queue, array, buffer)
    return array.view(dtype)


def build_kernel(queue, source, options=""):
    return cl.Program(queue.context, source).build(options).all_kernels()[0]
