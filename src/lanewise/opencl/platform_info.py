"""The values of clGetPlatformInfo. The stub embeds a copy, to answer without Python."""

from lanewise.frontend.opencl.options import OPENCL_EXTENSIONS
from lanewise.hosting.c_memory import pack_string, pack_uint, pack_ulong
from lanewise.opencl.c_arguments import number_from

NAME, PROFILE, VERSION = "Lanewise", "FULL_PROFILE", "OpenCL 3.0 Lanewise"
EXTENSIONS = ("cl_khr_icd", "cl_khr_image2d_from_buffer", *OPENCL_EXTENSIONS)


def pack_version(major: int, minor: int = 0) -> bytes:
    return pack_uint(major << 22 | minor << 12)


def pack_name_versions(names: tuple[str, ...], major: int, minor: int = 0) -> bytes:
    """Pack `names` as an array of cl_name_version."""
    return b"".join(pack_version(major, minor) + name.encode().ljust(64, b"\0") for name in names)


PLATFORM_INFO = number_from(
    0x0900,
    profile=pack_string(PROFILE),
    version=pack_string(VERSION),
    name=pack_string(NAME),
    vendor=pack_string(NAME),
    extensions=pack_string(" ".join(EXTENSIONS)),
    host_timer_resolution=pack_ulong(1),
    numeric_version=pack_version(3),
    extensions_with_version=pack_name_versions(EXTENSIONS, 1),
) | number_from(0x0920, icd_suffix=pack_string("LW"))
