"""Every vector ALU instruction, with its modes and modifiers."""

import math
import re

import numpy as np
import pytest
from frontend.tahiti.alu_helpers import (
    EDGE_FLOATS,
    IEEE_DENORMAL_MODE,
    LANE_COUNT,
    MASK_64,
    find_semantics,
    format_register_range,
    from_bits,
    list_supported_instructions,
    make_operand_bits,
    parse_operand_width,
    read_wide_register,
    to_bits,
)
from frontend.tahiti.reference_semantics import MAX_ULPS, VECTOR_SEMANTICS, compute_fma

import lanewise as lw
from lanewise.isa.tahiti import OPCODES


def matches_expected(actual, expected, kind, ulps=0):
    if kind[0] == "f" and math.isnan(expected):
        return math.isnan(from_bits(actual, kind))
    return abs(actual - to_bits(expected, kind)) <= ulps or (ulps and expected == from_bits(actual, kind))


OPERAND_TYPES = ("b32", "b64", "f32", "f64", "f16")


def get_operand_type(parameter):
    return re.sub("[iu]", "b", parameter.type.value)


def run_vector_instructions(names, mode, device):
    """Run the instructions `names` in one program, and yield each lane's sources and result."""
    rng, lines, inputs, cases = np.random.default_rng(4), [], {"mode": mode}, []
    pool = {(kind, k): make_operand_bits(rng, kind) for kind in OPERAND_TYPES for k in range(3)}
    first = {key: 2 * index for index, key in enumerate(pool)}
    inputs |= {format_register_range("v", first[key], 2): bits for key, bits in pool.items()}
    for result, name in zip(range(32, 256, 2), names, strict=False):
        dst, *sources = OPCODES[name].parameters
        texts, columns = [], []
        for k, p in enumerate(sources):
            key = get_operand_type(p), k
            texts.append("3.25" if p.notation else format_register_range("v", first[key], p.count))
            columns.append([3.25] * LANE_COUNT if p.notation else from_bits(pool[key], p.type.value))
        if dst.is_read:
            lines.append(f"v_mov_b32 v{result}, v{first[get_operand_type(dst), 2]}")
            columns.append(from_bits(pool[get_operand_type(dst), 2], dst.type.value))
        if "cmp" in name:
            lines += [f"{name} s[0:1], {', '.join(texts)}", "s_mov_b64 s[2:3], exec"]
            lines += ["s_mov_b64 exec, -1", f"v_cndmask_b32 v{result}, 0, 1, s[0:1]"]
            lines.append(f"v_cndmask_b32 v{result + 1}, 0, 1, s[2:3]")
        else:
            lines.append(f"{name} {format_register_range('v', result, dst.count)}, {', '.join(texts)}")
        cases.append((name, dst, result, columns))
    assert len(cases) == len(names)
    read = [f"v{result + k}" for _, dst, result, _ in cases for k in range(dst.count)]
    run = lw.shader("\n".join([*lines, "s_endpgm"])).run(LANE_COUNT, inputs, read=read, device=device)
    for name, dst, result, columns in cases:
        for sources, actual in zip(zip(*columns, strict=True), read_wide_register(run, result, dst.count), strict=True):
            yield name, dst.type.value, sources, actual


VECTOR_INSTRUCTIONS = list_supported_instructions("VOP1", "VOP2", "VOP3", "VOPC")
BATCHES = [VECTOR_INSTRUCTIONS[k : k + 100] for k in range(0, len(VECTOR_INSTRUCTIONS), 100)]


@pytest.mark.parametrize(
    ("names", "device"),
    [*((names, "interpreter") for names in BATCHES), (VECTOR_INSTRUCTIONS[::13], "cpu")],
    ids=lambda parameter: parameter if isinstance(parameter, str) else parameter[0],
)
def test_vector_instructions(names, device):
    formulas, mismatches = {name: find_semantics(VECTOR_SEMANTICS, name) for name in names}, {}
    for name, kind, sources, actual in run_vector_instructions(names, IEEE_DENORMAL_MODE, device):
        expected = formulas[name](parse_operand_width(name), *sources)
        if "cmp" in name:  # the high word is the lane's bit of EXEC
            expected += (expected if "x_" in name else 1) << 32
        if not matches_expected(actual, expected, kind, MAX_ULPS.get(name[2:5], 0)):
            mismatches[name] = sources, hex(actual), expected
    assert not mismatches


@pytest.mark.parametrize("direction", [1, 2, 3])
def test_rounding_modes(direction):
    names = [f"v_{op}_f{width}" for op in ("add", "mul", "fma") for width in (32, 64)]
    names += ["v_cvt_f32_f64", "v_cvt_f32_i32", "v_cvt_f32_u32"]
    mode, mismatches = IEEE_DENORMAL_MODE | 5 * direction, {}
    for name, kind, sources, actual in run_vector_instructions(names, mode, "interpreter"):
        x, y, z, *_ = *sources, None, None
        if name[2:5] != "fma":
            y, z = (1.0, y) if "add" in name else (1.0 if y is None else y, None)
            z = math.copysign(0, x) * math.copysign(1, y) if z is None else z
        if not matches_expected(actual, expected := compute_fma(float(x), y, z, int(kind[1:]), direction), kind):
            mismatches[name] = sources, hex(actual), expected
    assert not mismatches


@pytest.mark.parametrize(("setting", "kept"), [(0, []), (1, [0]), (2, [1]), (3, [0, 1])])
@pytest.mark.parametrize("width", [32, 64])
def test_denormal_modes_set_in_the_program(width, setting, kept):
    """One product has a denormal source, and the other a denormal result."""
    count, dtype = width // 32, np.dtype(f"f{width // 8}")
    x, y = format_register_range("v", 0, count), format_register_range("v", 2, count)
    text = f"s_setreg_imm32_b32 hwreg(HW_REG_MODE, {2 + 2 * count}, 2), {setting}\n"
    shader = lw.shader(text + f"v_mul_f{width} {x}, {x}, {y}\ns_endpgm")
    sources = np.array([0.25, 1], dtype) * np.finfo(dtype).tiny, np.array([8, 0.5], dtype)
    run = shader.run(2, dict(zip((x, y), sources, strict=True)), device="interpreter")
    expected = [sources[0][k] * sources[1][k] if k in kept else 0 for k in range(2)]
    assert from_bits(np.array(read_wide_register(run, 0, count), np.uint64), f"f{width}") == expected


DIVISION_LISTINGS = {
    32: """
        v_div_scale_f32 v4, s[0:1], v2, v2, v0
        v_rcp_f32 v6, v4
        v_div_scale_f32 v8, vcc, v0, v2, v0
        v_fma_f32 v10, -v4, v6, 1.0
        v_fma_f32 v6, v10, v6, v6
        v_mul_f32 v10, v8, v6
        v_fma_f32 v12, -v4, v10, v8
        v_fma_f32 v10, v12, v6, v10
        v_fma_f32 v4, -v4, v10, v8
        v_div_fmas_f32 v4, v4, v6, v10
        v_div_fixup_f32 v0, v4, v2, v0
    """,
    64: """
        v_div_scale_f64 v[4:5], s[0:1], v[2:3], v[2:3], v[0:1]
        v_rcp_f64 v[6:7], v[4:5]
        v_div_scale_f64 v[8:9], vcc, v[0:1], v[2:3], v[0:1]
        v_fma_f64 v[10:11], -v[4:5], v[6:7], 1.0
        v_fma_f64 v[6:7], v[10:11], v[6:7], v[6:7]
        v_mul_f64 v[10:11], v[8:9], v[6:7]
        v_fma_f64 v[4:5], -v[4:5], v[10:11], v[8:9]
        v_div_fmas_f64 v[4:5], v[4:5], v[6:7], v[10:11]
        v_div_fixup_f64 v[0:1], v[4:5], v[2:3], v[0:1]
    """,
}


@pytest.mark.parametrize("width", [32, 64])
def test_the_division_sequence_rounds_correctly_over_the_whole_range(width):
    rng, count, kind = np.random.default_rng(5), width // 32, f"f{width // 8}"
    pairs = rng.integers(0, 2**width, (2, 400_000), f"u{width // 8}")
    pairs[:, :100_000] >>= rng.integers(0, width, (2, 100_000), pairs.dtype)
    with np.errstate(all="ignore"):
        x, y = pairs.view(kind)
        x[-441:], y[-441:] = np.reshape(np.meshgrid(EDGE_FLOATS, EDGE_FLOATS), (2, -1))
        expected = x / y
    inputs = {
        "mode": IEEE_DENORMAL_MODE,
        format_register_range("v", 0, count): x,
        format_register_range("v", 2, count): y,
    }
    run = lw.shader(DIVISION_LISTINGS[width] + "s_endpgm").run(x.size, inputs, read=["v0", "v1"][:count])
    actual = np.stack(list(run.registers.values()), axis=-1).view(kind).ravel()
    np.testing.assert_array_equal(actual, expected)
    assert (np.signbit(actual) == np.signbit(expected))[~np.isnan(expected)].all()


@pytest.mark.parametrize(
    ("name", "exact"),
    [
        ("v_add_i32", lambda x, y, c: x + y),
        ("v_sub_i32", lambda x, y, c: x - y),
        ("v_subrev_i32", lambda x, y, c: y - x),
        ("v_addc_u32", lambda x, y, c: x + y + c),
        ("v_subb_u32", lambda x, y, c: x - y - c),
        ("v_subbrev_u32", lambda x, y, c: y - x - c),
    ],
)
def test_carries_are_unsigned_and_zero_in_inactive_lanes(name, exact):
    rng, carries, lanes = np.random.default_rng(7), 0x0123456789ABCDEF, MASK_64 ^ 0xF0
    x, y = (make_operand_bits(rng, "b32").tolist() for _ in range(2))
    text = f"{name} v2, vcc, v0, v1{', vcc' * ('u32' in name)}\ns_mov_b64 exec, -1\n"
    shader = lw.shader(text + "v_cndmask_b32 v3, 0, 1, vcc\ns_endpgm")
    inputs = {"v0": np.array(x), "v1": np.array(y), "vcc": carries, "exec": lanes}
    expected = [exact(x[k], y[k], carries >> k % 64 & 1) % 2**33 for k in range(LANE_COUNT)]
    expected = [total * (lanes >> k % 64 & 1) for k, total in enumerate(expected)]
    assert read_wide_register(shader.run(LANE_COUNT, inputs, device="interpreter"), 2) == expected


def test_modifiers_of_sources_and_results():
    text = """
        v_add_f32 v1, -|v0|, 0.5 mul:4
        v_mul_f32 v2, v0, 1.0 clamp div:2
        v_cndmask_b32 v3, -v0, |v0|, s[0:1]
        s_endpgm
    """
    x = np.array([-3, 0.5, 1.5, 7, math.nan], np.float32)
    registers = lw.shader(text).run(5, {"v0": x, "s[0:1]": 1}, device="interpreter").registers
    np.testing.assert_array_equal(registers["v1"].view(np.float32), (0.5 - abs(x)) * 4)
    np.testing.assert_array_equal(registers["v2"].view(np.float32), [0, 0.25, 0.75, 1, 0])
    np.testing.assert_array_equal(registers["v3"].view(np.float32), [3, *-x[1:]])


def test_modifiers_of_a_half():
    text = "v_cvt_f32_f16 v1, -v0\nv_cvt_f32_f16 v2, -|v0|\ns_endpgm"
    x = np.array([-3, 0.5, 0], np.float16)
    registers = lw.shader(text).run(3, {"v0": x.view(np.uint16).astype(np.uint32)}).registers
    assert registers["v1"].tobytes() == (-x).astype(np.float32).tobytes()
    assert registers["v2"].tobytes() == (-abs(x)).astype(np.float32).tobytes()


@pytest.mark.parametrize(
    ("family", "bits", "invalid"),
    [("cmp", 0x7FC00000, 0), ("cmp", 0x7F800001, 1), ("cmps", 0x7FC00000, 1), ("cmps", 1, 0)],
)
def test_comparisons_signal_for_nan(family, bits, invalid):
    text = f"""
        v_{family}_lt_f32 vcc, 0, v0
        s_getreg_b32 s0, hwreg(HW_REG_TRAPSTS, 0, 1)
        v_clrexcp
        s_getreg_b32 s1, hwreg(HW_REG_TRAPSTS, 0, 1)
        s_endpgm
    """
    registers = lw.shader(text).run(2, {"v0": np.array([0, bits])}, device="interpreter").registers
    assert (registers["s0"][0], registers["s1"][0]) == (invalid, 0)
