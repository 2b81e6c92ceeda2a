"""A common interface to Lanewise and other OpenCL runtimes: load, launch and read back."""

import functools
import importlib
import warnings
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from benchmarks.workload import Args, Array, LocalArgument, Size


class LoadedKernel(Protocol):
    """A compiled kernel whose arguments are on the device."""

    def launch(self, global_size: Size, local_size: Size) -> None:
        """Run the kernel and wait for it."""

    def read(self, index: int) -> Array: ...

    def write(self, index: int, array: Array) -> None: ...


@dataclass(frozen=True)
class LanewiseRuntime:
    device: str
    tuning: str | None = None
    environment: dict[str, str] = field(default_factory=dict, compare=False)

    @property
    def name(self) -> str:
        return f"{self.device}/{self.tuning}" if self.tuning else self.device

    def compile(self, source: str) -> Any:
        tuning = {"tuning": self.tuning} if self.tuning else {}
        return import_lanewise().compile(source, device=self.device, **tuning)

    def load(self, source: str, kernel: str, args: Args) -> LoadedKernel:
        return _LanewiseKernel(self, source, kernel, args)


@dataclass(frozen=True)
class PeerRuntime:
    """Another OpenCL runtime. It can be loaded only in a process with its `environment`."""

    name: str
    platform: str  # part of the platform's name, in lower case
    environment: dict[str, str] = field(compare=False)
    options: str = "-cl-std=CL1.2 -w"

    def load(self, source: str, kernel: str, args: Args) -> LoadedKernel:
        return _PeerKernel(get_opencl_queue(self.platform), source, self.options, kernel, args)


BenchmarkRuntime = LanewiseRuntime | PeerRuntime


def import_lanewise() -> Any:
    """Import Lanewise lazily, so that a peer's process never loads a second LLVM."""
    return importlib.import_module("lanewise")


def list_lanewise_devices() -> list[str]:
    """Return the device names on this machine, with the first GPU as "cuda"."""
    return [device.name.removesuffix(":0") for device in import_lanewise().devices()]


@functools.cache
def get_opencl_queue(platform: str) -> Any:
    import pyopencl as cl

    warnings.simplefilter("ignore", cl.CompilerWarning)
    for candidate in cl.get_platforms():
        if platform in candidate.name.lower():
            context = cl.Context(candidate.get_devices()[:1])
            _CONTEXTS.append(context)
            return cl.CommandQueue(context)
    raise LookupError(f"no OpenCL platform is named like {platform!r}")


_CONTEXTS: list[Any] = []  # on some platforms a queue does not keep its context alive


class _LanewiseKernel:
    def __init__(self, runtime: LanewiseRuntime, source: str, kernel: str, args: Args) -> None:
        lw = import_lanewise()
        self._kernel = runtime.compile(source)[kernel]
        self._args: list[Any] = []
        for arg in args:
            if isinstance(arg, np.ndarray):
                self._args.append(lw.to_device(arg, runtime.device))
            else:
                self._args.append(lw.Local(arg.nbytes) if isinstance(arg, LocalArgument) else arg)

    def launch(self, global_size: Size, local_size: Size) -> None:
        self._kernel(global_size, local_size, *self._args)

    def read(self, index: int) -> Array:
        return np.asarray(self._args[index].numpy())

    def write(self, index: int, array: Array) -> None:
        self._args[index].write(array)


class _PeerKernel:
    def __init__(self, queue: Any, source: str, options: str, kernel: str, args: Args) -> None:
        import pyopencl as cl

        self._cl: Any = cl
        self._queue = queue
        self._originals = args
        program = cl.Program(queue.context, source).build(options)
        self._kernel = cl.Kernel(program, kernel)
        self._buffers = {}
        for index, arg in enumerate(args):
            value: Any = cl.LocalMemory(arg.nbytes) if isinstance(arg, LocalArgument) else arg
            if isinstance(arg, np.ndarray):
                value = cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, arg.nbytes)
                self._buffers[index] = value
                self.write(index, arg)
            self._kernel.set_arg(index, value)

    def launch(self, global_size: Size, local_size: Size) -> None:
        self._cl.enqueue_nd_range_kernel(self._queue, self._kernel, global_size, local_size)
        self._queue.finish()

    def read(self, index: int) -> Array:
        array: Array = np.empty_like(self._originals[index])
        self._cl.enqueue_copy(self._queue, array, self._buffers[index])
        return array

    def write(self, index: int, array: Array) -> None:
        self._cl.enqueue_copy(self._queue, self._buffers[index], array)
        self._queue.finish()
