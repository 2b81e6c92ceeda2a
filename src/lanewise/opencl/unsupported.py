"""Entry points of unsupported features. Each returns the code that the specification names."""

from typing import Any

from lanewise.hosting.entry_points import Address, EntryPoint
from lanewise.opencl.commands import ClQueue
from lanewise.opencl.contexts import ClContext
from lanewise.opencl.declarations import OPENCL_API
from lanewise.opencl.devices import ClDevice
from lanewise.opencl.programs import ClProgram
from lanewise.opencl.status import ClStatus
from lanewise.runtime.api_errors import ApiError

_INVALID_OPERATION = ClStatus.INVALID_OPERATION
_INVALID_CONTEXT = ClStatus.INVALID_CONTEXT
_INVALID_VALUE = ClStatus.INVALID_VALUE
# For each feature: slot, name, code, and for a creator how many parameters precede errcode_ret.
_UNSUPPORTED_FUNCTIONS: dict[str, list[tuple[int, str, ClStatus, int]]] = {
    "native kernels": [(61, "clEnqueueNativeKernel", _INVALID_OPERATION, 0)],
    "built-in kernels": [(97, "clCreateProgramWithBuiltInKernels", _INVALID_VALUE, 4)],
    "sub-devices": [
        (89, "clCreateSubDevicesEXT", _INVALID_VALUE, 0),
        (93, "clCreateSubDevices", _INVALID_VALUE, 0),
    ],
    "changing a queue's properties": [(13, "clSetCommandQueueProperty", _INVALID_OPERATION, 0)],
    "queues on the device": [(143, "clSetDefaultDeviceCommandQueue", _INVALID_OPERATION, 0)],
    "program-scope destructors": [(144, "clSetProgramReleaseCallback", _INVALID_OPERATION, 0)],
    "pipes": [
        (124, "clCreatePipe", _INVALID_OPERATION, 5),
        (125, "clGetPipeInfo", ClStatus.INVALID_MEM_OBJECT, 0),
    ],
    "SPIR-V": [
        (138, "clCreateProgramWithIL", _INVALID_OPERATION, 3),
        (145, "clSetProgramSpecializationConstant", _INVALID_OPERATION, 0),
    ],
    "OpenCL 3.1": [(149, "clGetKernelSuggestedLocalWorkSize", _INVALID_OPERATION, 0)],
    "sharing with OpenGL": [
        (66, "clCreateFromGLBuffer", _INVALID_CONTEXT, 3),
        (67, "clCreateFromGLTexture2D", _INVALID_CONTEXT, 5),
        (68, "clCreateFromGLTexture3D", _INVALID_CONTEXT, 5),
        (69, "clCreateFromGLRenderbuffer", _INVALID_CONTEXT, 3),
        (70, "clGetGLObjectInfo", _INVALID_OPERATION, 0),
        (71, "clGetGLTextureInfo", _INVALID_OPERATION, 0),
        (72, "clEnqueueAcquireGLObjects", _INVALID_CONTEXT, 0),
        (73, "clEnqueueReleaseGLObjects", _INVALID_CONTEXT, 0),
        (74, "clGetGLContextInfoKHR", _INVALID_OPERATION, 0),
        (92, "clCreateEventFromGLsyncKHR", _INVALID_CONTEXT, 2),
        (108, "clCreateFromGLTexture", _INVALID_CONTEXT, 5),
    ],
    "sharing with EGL": [
        (119, "clCreateFromEGLImageKHR", _INVALID_OPERATION, 5),
        (120, "clEnqueueAcquireEGLObjectsKHR", _INVALID_OPERATION, 0),
        (121, "clEnqueueReleaseEGLObjectsKHR", _INVALID_OPERATION, 0),
        (122, "clCreateEventFromEGLSyncKHR", _INVALID_OPERATION, 3),
    ],
}
# By slot, the handle type that is validated before that code is returned.
_FIRST_PARAMETER_TYPES = {
    13: ClQueue,
    61: ClQueue,
    89: ClDevice,
    93: ClDevice,
    144: ClProgram,
    145: ClProgram,
}
_FIRST_PARAMETER_TYPES |= dict.fromkeys((97, 124, 138, 143), ClContext)


def _make_unsupported_entry(slot: int, name: str, feature: str, status: ClStatus, count: int) -> EntryPoint:
    def raise_unsupported(*arguments: Any) -> None:
        raise ApiError(status, f"Lanewise does not support {feature}")

    parameter_types = [_FIRST_PARAMETER_TYPES.get(slot, int), *[int] * (count - 1)]
    return EntryPoint(OPENCL_API, name, raise_unsupported, parameter_types, Address if count else None)


OPENCL_API.entry_points.update(
    (slot, _make_unsupported_entry(slot, name, feature, status, count))
    for feature, functions in _UNSUPPORTED_FUNCTIONS.items()
    for slot, name, status, count in functions
)
