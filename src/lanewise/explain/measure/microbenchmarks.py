"""GPU microbenchmarks. Each repeats one step, and is timed at two iteration counts."""

from typing import Literal, NamedTuple

KIB, MIB = 1 << 10, 1 << 20
WAVE_WIDTH = 32
STEPS_PER_ITERATION = 16  # amortizes the loop overhead

_SOURCE_TEMPLATE = """
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
typedef {type} T;
kernel void probe(global uint *data, global T *out, int trips, uint zero, uint words{image})
{{
    local uint shared[2048] __attribute__((aligned(16)));
    uint lid = get_local_id(0), gid = get_global_id(0), lane = lid & 31, all = get_global_size(0);
    for (uint i = lid; i < 2048; i += get_local_size(0))
        shared[i] = zero;
    barrier(CLK_LOCAL_MEM_FENCE);
    T a = (T)(zero + 1), b = (T)(zero + 3), x[{chains}];
    #pragma unroll
    for (int c = 0; c < {chains}; c++)
        x[c] = (T)({start});
    #pragma unroll 1
    for (uint trip = 0; trip < trips; trip++) {{
        uint base = trip * zero;
        #pragma unroll
        for (uint k = 0; k < {steps}; k++) {{
            uint n = trip * {steps} + k, hash = (gid + n * all) * 2654435761u;
            hash = (hash ^ hash >> 15) * 2246822519u >> 4;
            T v = x[k % {chains}];
            {step};
            x[k % {chains}] = v;
        }}
    }}
    T total = 0;
    #pragma unroll
    for (int c = 0; c < {chains}; c++)
        total += x[c];
    if (zero)
        out[gid] = total;
}}
"""


class GpuMicrobenchmark(NamedTuple):
    """A kernel whose `step` updates `v`. One wave measures latency, a full GPU throughput."""

    step: str
    type: str = "uint"
    shape: Literal["wave", "group", "full"] = "full"
    iterations: int = 64
    footprint: int = MIB  # in bytes; the kernel receives it as `words`
    start: str = "lid + c + 1"
    chases_pointers: bool = False  # each 128-byte line of the data holds the next one's index
    reads_image: bool = False

    @property
    def source(self) -> str:
        chains = 4 if self.shape == "full" else 1
        image = ", read_only image2d_t image" if self.reads_image else ""
        return _SOURCE_TEMPLATE.format(chains=chains, steps=STEPS_PER_ITERATION, image=image, **self._asdict())


_CALL_EXPRESSIONS = {
    "divide": "b / v", "sqrt": "sqrt(v)", "rsqrt": "rsqrt(v)", "exp": "exp(-v)",
    "exp2": "exp2(-v)", "log": "log(v)", "sin": "sin(v)", "tan": "tan(v)", "pow": "pow(v, -a / b)",
    "tanh": "tanh(v)", "atan": "atan(v)", "erf": "erf(v)", "cbrt": "cbrt(v)",
    "sinpi": "sinpi(v)", "hypot": "hypot(v, a)",
}  # fmt: skip
# Multiply-adds follow each call. They keep its argument in a usual range, and make issue the
# bound, so that the time beyond theirs counts the call's instructions.
PADDING_FMA_COUNT = 8
_PADDING_SOURCE = "; v = fma(v, (T)0.125, a)" * PADDING_FMA_COUNT
ROUTINE_STEPS = {
    f"{name}.{bits}": (f"v = {call}{_PADDING_SOURCE}", type)
    for name, call in _CALL_EXPRESSIONS.items()
    for bits, type in (("f32", "float"), ("f64", "double"))
}
ROUTINE_STEPS |= {
    "divide.i32": ("v = 0x7654321 / v + b", "int"),
    "divide.i64": ("v = 0x7654321012345678 / v + b", "long"),
}
_INSTRUCTION_STEPS = {
    "fp32": (f"v = v{_PADDING_SOURCE}", "float"),
    "fp64": (f"v = v{_PADDING_SOURCE}", "double"),
    "integer": ("v = rotate(v, 5u) ^ b", "uint"),  # two instructions
    "multiply": ("v = v * v + b", "uint"),
    "special": ("v = native_sin(v)", "float"),
}
_WIDE_READ = "uint4 w = ((global uint4 *)data)[gid + n * all & words / 4 - 1]; v += w.x ^ w.y ^ w.z ^ w.w"
_RANDOM_READ = "v += data[mul_hi(hash << 4, words)]"
DRAM_FOOTPRINT_BYTES, L2_FOOTPRINT_BYTES = 1024 * MIB, 2 * MIB


def _make_latency_benchmark(step: str, type: str = "uint") -> GpuMicrobenchmark:
    return GpuMicrobenchmark(step, type, "wave", iterations=1024)


def _make_pointer_chase(step: str, footprint: int = MIB) -> GpuMicrobenchmark:
    chases_pointers = footprint < DRAM_FOOTPRINT_BYTES
    return GpuMicrobenchmark(step, "uint", "wave", 1024, footprint, "zero", chases_pointers)


def _make_texture_benchmark(coordinates: str, shape: Literal["wave", "full"], iterations: int) -> GpuMicrobenchmark:
    sampler = "CLK_ADDRESS_CLAMP_TO_EDGE | CLK_FILTER_LINEAR"
    read = f"read_imagef(image, {sampler}, (float2)({coordinates}))"
    step = f"float4 t = {read}; v += t.x + t.y + t.z + t.w"
    return GpuMicrobenchmark(step, "float", shape, iterations, reads_image=True)


GPU_MICROBENCHMARKS: dict[str, GpuMicrobenchmark] = {
    **{name: GpuMicrobenchmark(*row) for name, row in (_INSTRUCTION_STEPS | ROUTINE_STEPS).items()},
    **{f"{name} latency": _make_latency_benchmark(*row) for name, row in (_INSTRUCTION_STEPS | ROUTINE_STEPS).items()},
    "branch latency": _make_latency_benchmark("if ((v += a) == zero) atomic_inc(data + k)"),
    "barrier latency": GpuMicrobenchmark("barrier(CLK_LOCAL_MEM_FENCE)", shape="group", iterations=1024),
    "local latency": _make_pointer_chase("v = shared[v]"),
    "l1 latency": _make_pointer_chase("v = data[v]", 8 * KIB),
    "l2 latency": _make_pointer_chase("v = data[v]", L2_FOOTPRINT_BYTES),
    "dram latency": _make_pointer_chase("v = data[v + (n * 2654435761u >> 4 & words - 1)]", DRAM_FOOTPRINT_BYTES),
    "barrier": GpuMicrobenchmark("barrier(CLK_LOCAL_MEM_FENCE)"),
    # Four instructions and one pass over the banks, which take equally long alone.
    "mixed": GpuMicrobenchmark(
        "v = fma(fma(fma(v, a, b), a, b), a, as_float((shared + base + lane)[k * 32]))", "float"
    ),
    "l1": GpuMicrobenchmark("v += (data + base + lane)[k * 32]"),
    "l1 lines": GpuMicrobenchmark("v += (data + base + lane * 33)[k * 1024]"),
    "texture": _make_texture_benchmark("lane + base + 0.75f, k + 0.75f", "full", 64),
    "texture latency": _make_texture_benchmark("v, a", "wave", 1024),
    "l2": GpuMicrobenchmark(_WIDE_READ, footprint=8 * L2_FOOTPRINT_BYTES, iterations=8),
    "l2 stray": GpuMicrobenchmark(_RANDOM_READ, footprint=8 * L2_FOOTPRINT_BYTES, iterations=4),
    "l2 overflow": GpuMicrobenchmark(_RANDOM_READ, footprint=192 * MIB, iterations=2),
    "dram": GpuMicrobenchmark(_WIDE_READ, footprint=DRAM_FOOTPRINT_BYTES, iterations=8),
    "dram stray": GpuMicrobenchmark(_RANDOM_READ, footprint=DRAM_FOOTPRINT_BYTES, iterations=2),
    "store": GpuMicrobenchmark(
        "data[gid + n * all & words - 1] = zero", footprint=8 * L2_FOOTPRINT_BYTES, iterations=8
    ),
    "store stray": GpuMicrobenchmark("data[hash & words - 1] = zero", footprint=8 * L2_FOOTPRINT_BYTES, iterations=2),
    "atomic": GpuMicrobenchmark("atomic_add(data + (gid + n * all & words - 1), zero)", iterations=2),
    "same line": GpuMicrobenchmark("if (!lane) v += atomic_add(data, zero)", iterations=1),
}

# Launches of many short groups. `room` limits how many are resident at once.
SHORT_GROUPS_SOURCE = """
kernel void empty(global uchar *data, local uint *room, uint half_way)
{
    if (!half_way)
        data[0] = room[get_global_id(0)];
}

kernel void copy(global uchar *data, local uint *room, uint half_way)
{
    data[get_global_id(0) + half_way] = data[get_global_id(0)];
}
"""
