"""Times kernels on a vendor's OpenCL driver with event profiling."""

import importlib
import os
import statistics
import time
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lanewise.errors import LaunchError

_NVIDIA_LIBRARY = "libnvidia-opencl.so.1"


class VendorDevice:
    """The first device of the platform whose name contains `platform`.

    examples/vectors.py shows users `build`, `buffer` and `kernel_seconds`, so those names are released.
    """

    def __init__(self, platform: str = "nvidia") -> None:
        # Containers often hold NVIDIA's driver without registering it.
        os.environ.setdefault("OCL_ICD_VENDORS", _NVIDIA_LIBRARY)
        try:
            self.cl: Any = importlib.import_module("pyopencl")
        except ImportError:
            raise LaunchError("this needs pyopencl: pip install pyopencl") from None
        cl = self.cl
        warnings.simplefilter("ignore", cl.CompilerWarning)
        try:
            platforms = [p for p in cl.get_platforms() if platform in p.name.lower()]
        except cl.Error:
            platforms = []
        if not platforms:
            raise LaunchError(f"this needs a GPU, and no {platform} OpenCL driver was found")
        self.device = platforms[0].get_devices()[0]
        self.context = cl.Context([self.device])
        properties = cl.command_queue_properties.PROFILING_ENABLE
        self.queue = cl.CommandQueue(self.context, properties=properties)

    def build(self, source: str, name: str) -> Any:
        program = self.cl.Program(self.context, source).build(["-cl-std=CL1.2", "-w"])
        return self.cl.Kernel(program, name)

    def buffer(self, array: np.ndarray[Any, Any]) -> Any:
        buffer = self.cl.Buffer(self.context, self.cl.mem_flags.READ_WRITE, array.nbytes)
        self.cl.enqueue_copy(self.queue, buffer, array)
        return buffer

    def create_image(self, array: np.ndarray[Any, Any], order: str, data_type: str) -> Any:
        """Create an image of `array`, whose last axis is the channel unless `order` is "R"."""
        cl, dimensions = self.cl, array.shape if order == "R" else array.shape[:-1]
        format = getattr(cl.channel_order, order), getattr(cl.channel_type, data_type)
        flags = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
        return cl.create_image(self.context, flags, cl.ImageFormat(*format), dimensions[::-1], None, array)

    def kernel_seconds(
        self,
        kernel: Any,
        size: Sequence[int],
        local_size: Sequence[int],
        args: Sequence[Any],
        repeats: int = 5,
        reset: Callable[[], None] = lambda: None,
    ) -> float:
        """Return the median device time of `repeats` launches, after one warm-up launch."""
        kernel.set_args(*args)
        events = []
        for _ in range(repeats + 1):
            reset()
            events.append(self.cl.enqueue_nd_range_kernel(self.queue, kernel, size, local_size))
        self.queue.finish()
        return 1e-9 * float(statistics.median(e.profile.end - e.profile.start for e in events[1:]))

    def measure_host_seconds(self, enqueue: Callable[[], object], repeats: int) -> float:
        """Return the median wall-clock time to `enqueue` a command and wait for it."""
        times = []
        for _ in range(repeats):
            start = time.perf_counter()
            enqueue()
            self.queue.finish()
            times.append(time.perf_counter() - start)
        return statistics.median(times)
