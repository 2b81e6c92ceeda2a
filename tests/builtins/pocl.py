"""Run kernels on PoCL as a reference, in a subprocess that does not load our LLVM."""

import os
import tempfile

import numpy as np
import pytest

from benchmarks.child_process import ChildProcess
from benchmarks.peers import find_cpu_peers, get_peers_directory
from benchmarks.runtimes import get_opencl_queue


def call_in_subprocess(function, *args):
    peers = [peer for peer in find_cpu_peers(get_peers_directory()) if "pocl" in peer.name]
    if not peers:
        pytest.skip("PoCL is not installed")
    with ChildProcess(peers[0].environment) as child:
        return child.call(function, *args)


def _build_kernel(source):
    import pyopencl as cl

    queue = get_opencl_queue("portable")
    return cl, queue, cl.Program(queue.context, source).build(["-w"]).k


def capture_printf(source):
    _, queue, kernel = _build_kernel(source)
    with tempfile.TemporaryFile("w+") as output:
        os.dup2(output.fileno(), 1)
        kernel(queue, (1,), None).wait()
        queue.finish()
        output.seek(0)
        return output.read()


def sample_images(source, images, samplers, points):
    """Return the colors that kernel `k` reads, for each (array, order, type) and sampler."""
    cl, queue, kernel = _build_kernel(source)
    context, copy_flag = queue.context, cl.mem_flags.COPY_HOST_PTR
    points_buffer, out = (cl.Buffer(context, copy_flag, hostbuf=points) for _ in range(2))
    results = np.zeros((len(images), len(samplers), *points.shape), np.float32)
    for row, (array, order, type) in zip(results, images, strict=True):
        format = cl.ImageFormat(getattr(cl.channel_order, order), getattr(cl.channel_type, type))
        image = cl.create_image(context, copy_flag, format, array.shape[-2::-1], hostbuf=array)
        for colors, (normalized, addressing, filter) in zip(row, samplers, strict=True):
            mode = getattr(cl.addressing_mode, addressing.upper())
            sampler = cl.Sampler(context, normalized, mode, getattr(cl.filter_mode, filter.upper()))
            kernel(queue, (len(points),), None, image, sampler, points_buffer, out)
            cl.enqueue_copy(queue, colors, out)
    return results
