"""Sampler objects."""

from lanewise.builtins.image_formats import ADDRESSING_MODES, FILTER_MODES, NORMALIZED_COORDS
from lanewise.hosting.c_memory import Uint, pack_uint, pack_ulong
from lanewise.opencl.c_arguments import InfoOutput, number_from, read_properties
from lanewise.opencl.contexts import ClContext
from lanewise.opencl.declarations import ClObject, api_entry, declare_retain_release
from lanewise.opencl.status import ClStatus, invalid_value_error

_ADDRESSING, _FILTERS = number_from(0x1130, **ADDRESSING_MODES), number_from(0x1140, **FILTER_MODES)
_DEFAULT_PROPERTIES = number_from(0x1152, normalized_coords=1, addressing_mode=0x1132, filter_mode=0x1140)


class ClSampler(ClObject):
    type_label, invalid_status = "sampler", ClStatus.INVALID_SAMPLER
    properties = b""

    def __init__(self, context: ClContext, normalized: int, addressing: int, filter: int) -> None:
        self.context, self.settings = context, (normalized, addressing, filter)
        self.bits = NORMALIZED_COORDS * normalized | _ADDRESSING[addressing] | _FILTERS[filter]


declare_retain_release(ClSampler, "Sampler", 23)


@api_entry(22)
def clCreateSampler(context: ClContext, normalized: Uint, addressing: Uint, filter: Uint) -> ClSampler:
    if normalized > 1 or addressing not in _ADDRESSING or filter not in _FILTERS:
        reason = f"no sampler has the settings {normalized}, {addressing:#x}, {filter:#x}"
        raise invalid_value_error(reason)
    return ClSampler(context, normalized, addressing, filter)


@api_entry(133)
def clCreateSamplerWithProperties(context: ClContext, properties: int) -> ClSampler:
    parsed, raw_properties = read_properties(properties, ClStatus.INVALID_VALUE)
    if unknown := parsed.keys() - _DEFAULT_PROPERTIES.keys():
        raise invalid_value_error(f"{min(unknown):#x} is not a property of a sampler")
    sampler = clCreateSampler(context, *(_DEFAULT_PROPERTIES | parsed).values())
    sampler.properties = raw_properties
    return sampler


@api_entry(25)
def clGetSamplerInfo(sampler: ClSampler, param_name: Uint, output: InfoOutput) -> None:
    info = number_from(
        0x1150, reference_count=pack_uint(sampler.reference_count), context=pack_ulong(sampler.context.handle)
    )
    info |= dict(zip(_DEFAULT_PROPERTIES, map(pack_uint, sampler.settings), strict=True))
    output.write_info(param_name, info | number_from(0x1158, properties=sampler.properties))
