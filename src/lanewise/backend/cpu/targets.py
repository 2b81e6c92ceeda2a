"""The CPU instruction sets that the backend targets."""

from functools import cache
from typing import NamedTuple

from lanewise.backend.cpu.host import detect_host_cpu


class CpuTarget(NamedTuple):
    name: str
    architecture: str
    features: tuple[str, ...]
    vector_bits: int
    register_count: int

    def has_feature(self, feature: str) -> bool:
        return feature in self.features

    @property
    def has_fma(self) -> bool:
        return self.has_feature("fma") or self.architecture == "aarch64"


_X86_V3_FEATURES = ("avx2", "fma", "f16c", "bmi", "bmi2", "lzcnt", "popcnt", "movbe")
_X86_V4_FEATURES = (*_X86_V3_FEATURES, "avx512f", "avx512vl", "avx512bw", "avx512dq", "avx512cd")
# used if present
_OPTIONAL_AVX512_FEATURES = ("avx512vbmi", "avx512vbmi2", "avx512vpopcntdq", "avx512bitalg")
TARGETS = {
    target.name: target
    for target in (
        CpuTarget("avx512", "x86_64", _X86_V4_FEATURES, 512, 32),
        CpuTarget("avx2", "x86_64", _X86_V3_FEATURES, 256, 16),
        CpuTarget("sse2", "x86_64", ("sse2",), 128, 16),
        CpuTarget("neon", "aarch64", ("neon",), 128, 32),
    )
}


@cache
def get_supported_targets() -> dict[str, CpuTarget]:
    """Return this CPU's targets, widest first. "scalar" may use all the CPU's features."""
    _, architecture, features = detect_host_cpu()
    supported = {
        name: target
        for name, target in TARGETS.items()
        if target.architecture == architecture and (name == "neon" or features.issuperset(target.features))
    }
    if v4 := supported.get("avx512"):
        supported["avx512"] = v4._replace(
            features=(*_X86_V4_FEATURES, *(name for name in _OPTIONAL_AVX512_FEATURES if name in features))
        )
    widest = next(iter(supported.values()), CpuTarget("", architecture, (), 0, 16))
    return supported | {"scalar": widest._replace(name="scalar", vector_bits=0)}


def get_tune_cpu(target: CpuTarget) -> str:
    """Return the CPU whose scheduling model LLVM should use for `target`."""
    is_supported = target in get_supported_targets().values()
    return detect_host_cpu().name if is_supported else "generic"
