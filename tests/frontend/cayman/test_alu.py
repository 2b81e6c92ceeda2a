"""Each Cayman ALU instruction, compared with Python on edge-case and random operands."""

import math
import struct
from fractions import Fraction

import numpy as np
import pytest

import lanewise as lw
from lanewise.isa.cayman.opcodes import ALU, RequiredSlots
from lanewise.shaders.cayman import CaymanShader

LANE_COUNT, MASK_32, FLT_MAX = 256, 2**32 - 1, float(np.finfo(np.float32).max)
RNG = np.random.default_rng(7)


def mix_edge_values(edge_values, random_values):
    mixed = np.where(RNG.random(random_values.shape) < 0.4, RNG.choice(edge_values, random_values.shape), random_values)
    return mixed.astype(random_values.dtype)


INT_OPERANDS = mix_edge_values(
    [0, 1, 8, 31, 32, 2**23, 2**31, MASK_32], RNG.integers(0, 2**32, (3, LANE_COUNT), np.uint32)
)
FLOAT_OPERANDS = mix_edge_values(
    [0, 1, -1, 0.5, -2.5, 1e-40, 3e9, 1e30, np.inf, -np.inf, np.nan],
    RNG.normal(0, 9, (3, LANE_COUNT)).astype(np.float32),
)


def to_signed(x, bits=32):
    return (x + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1)


def multiply_legacy(x, y):
    return np.float32(0) if x == 0 or y == 0 else x * y


def to_int(x, low=-(2**31), high=2**31 - 1):
    return 0 if math.isnan(x) else int(min(max(float(x), low), high))


def compute_sad(x, y):
    return sum(abs(p - q) for p, q in zip(x.to_bytes(4), y.to_bytes(4), strict=True))


def extract_field(x, offset, width):
    return x >> offset % 32 & 2 ** (width % 32) - 1


def compute_fma(x, y, z):
    if not np.isfinite([x, y, z]).all():
        return np.float64(x) * y + z
    return float(Fraction(float(x)) * Fraction(float(y)) + Fraction(float(z)))


def replace_infinity(x, replacement):
    with np.errstate(over="ignore"):
        return math.copysign(replacement, x) if np.isinf(np.float32(x)) else x


def make_trig(function):
    return lambda x: function(2 * np.pi * np.fmod(np.float64(x), 1))


INT_SEMANTICS = {
    "ADD_INT": lambda x, y: x + y,
    "SUB_INT": lambda x, y: x - y,
    "ADDC_UINT": lambda x, y: x + y >> 32,
    "SUBB_UINT": lambda x, y: int(x < y),
    "MULLO_INT": lambda x, y: to_signed(x) * to_signed(y),
    "MULLO_UINT": lambda x, y: x * y,
    "MULHI_INT": lambda x, y: to_signed(x) * to_signed(y) >> 32,
    "MULHI_UINT": lambda x, y: x * y >> 32,
    "MUL_INT24": lambda x, y: to_signed(x, 24) * to_signed(y, 24),
    "MULHI_INT24": lambda x, y: to_signed(x, 24) * to_signed(y, 24) >> 32,
    "MUL_UINT24": lambda x, y: (x % 2**24) * (y % 2**24),
    "MULHI_UINT24": lambda x, y: (x % 2**24) * (y % 2**24) >> 32,
    "MULADD_INT24": lambda x, y, z: to_signed(x, 24) * to_signed(y, 24) + z,
    "MULADD_UINT24": lambda x, y, z: (x % 2**24) * (y % 2**24) + z,
    "MAX_INT": lambda x, y: max(x, y, key=to_signed),
    "MIN_INT": lambda x, y: min(x, y, key=to_signed),
    "MAX_UINT": max,
    "MIN_UINT": min,
    "ASHR_INT": lambda x, y: to_signed(x) >> y % 32,
    "LSHR_INT": lambda x, y: x >> y % 32,
    "LSHL_INT": lambda x, y: x << y % 32,
    "AND_INT": lambda x, y: x & y,
    "OR_INT": lambda x, y: x | y,
    "XOR_INT": lambda x, y: x ^ y,
    "NOT_INT": lambda x: ~x,
    "BFE_UINT": extract_field,
    "BFE_INT": lambda x, y, z: to_signed(extract_field(to_signed(x), y, z), z % 32) if z % 32 else 0,
    "BFI_INT": lambda x, y, z: z ^ x & (y ^ z),
    "BFM_INT": lambda x, y: int("0" + "1" * (x % 32) + "0" * (y % 32), 2),
    "BFREV_INT": lambda x: int(f"{x:032b}"[::-1], 2),
    "BCNT_INT": int.bit_count,
    "FFBH_UINT": lambda x: f"{x:032b}".find("1"),
    "FFBH_INT": lambda x: f"{x:032b}".find("10"[x >> 31]),
    "FFBL_INT": lambda x: f"{x:032b}"[::-1].find("1"),
    "BIT_ALIGN_INT": lambda x, y, z: (x << 32 | y) >> z % 32,
    "BYTE_ALIGN_INT": lambda x, y, z: (x << 32 | y) >> z % 4 * 8,
    "LERP_UINT": lambda *words: int.from_bytes(
        (p + q + r % 2) // 2 for p, q, r in zip(*(w.to_bytes(4) for w in words), strict=True)
    ),
    "SAD_ACCUM_UINT": lambda x, y, z: compute_sad(x, y) + z,
    "SAD_ACCUM_HI_UINT": lambda x, y, z: compute_sad(x, y) * 65536 + z,
    "SETE_INT": lambda x, y: -(x == y),
    "SETNE_INT": lambda x, y: -(x != y),
    "SETGT_INT": lambda x, y: -(to_signed(x) > to_signed(y)),
    "SETGE_INT": lambda x, y: -(to_signed(x) >= to_signed(y)),
    "SETGT_UINT": lambda x, y: -(x > y),
    "SETGE_UINT": lambda x, y: -(x >= y),
    "CNDE_INT": lambda x, y, z: y if x == 0 else z,
    "CNDGT_INT": lambda x, y, z: y if to_signed(x) > 0 else z,
    "CNDGE_INT": lambda x, y, z: y if to_signed(x) >= 0 else z,
    "INT_TO_FLT": lambda x: float(to_signed(x)),
    "UINT_TO_FLT": float,
    "OFFSET_TO_FLT": lambda x: to_signed(x, 4) / 16,
    "UBYTE0_FLT": lambda x: float(x % 256),
    "UBYTE3_FLT": lambda x: float(x >> 24),
    "FLT16_TO_FLT32": lambda x: struct.unpack("<e", (x % 65536).to_bytes(2, "little"))[0],
    "PRED_SETGT_UINT": lambda x, y: float(x <= y),
    "PRED_SETGE_INT": lambda x, y: float(to_signed(x) < to_signed(y)),
}
FLOAT_SEMANTICS = {
    "MOV": lambda x: x,
    "ADD": lambda x, y: x + y,
    "MUL": multiply_legacy,
    "MUL_IEEE": lambda x, y: x * y,
    "MULADD": lambda x, y, z: multiply_legacy(x, y) + z,
    "MULADD_M2": lambda x, y, z: (multiply_legacy(x, y) + z) * 2,
    "MULADD_M4": lambda x, y, z: (multiply_legacy(x, y) + z) * 4,
    "MULADD_D2": lambda x, y, z: (multiply_legacy(x, y) + z) / 2,
    "MULADD_IEEE": lambda x, y, z: x * y + z,
    "MUL_LIT": lambda x, y, z: multiply_legacy(x, y) if y > -FLT_MAX and z > 0 else -FLT_MAX,
    "FMA": compute_fma,
    "MAX": lambda x, y: x if x >= y else y,
    "MIN": lambda x, y: x if x < y else y,
    "MAX_DX10": np.fmax,
    "MIN_DX10": np.fmin,
    "FRACT": lambda x: x - np.floor(x),
    "TRUNC": np.trunc,
    "CEIL": np.ceil,
    "FLOOR": np.floor,
    "RNDNE": np.rint,
    "SETE": lambda x, y: float(x == y),
    "SETNE": lambda x, y: float(x != y),
    "SETGT": lambda x, y: float(x > y),
    "SETGE_DX10": lambda x, y: -int(x >= y),
    "SETNE_DX10": lambda x, y: -int(x != y),
    "CNDE": lambda x, y, z: y if x == 0 else z,
    "CNDGT": lambda x, y, z: y if x > 0 else z,
    "CNDGE": lambda x, y, z: y if x >= 0 else z,
    "FLT_TO_INT": to_int,
    "FLT_TO_INT_FLOOR": lambda x: to_int(np.floor(x)),
    "FLT_TO_INT_RPI": lambda x: to_int(np.floor(float(x) + 0.5)),
    "FLT_TO_UINT": lambda x: to_int(x, 0, MASK_32),
    "FLT32_TO_FLT16": lambda x: int(np.float16(x).view(np.uint16)),
    "PRED_SETNE": lambda x, y: float(x == y),
    "PRED_SET_POP": lambda x, y: 0.0 if x <= y else x - y,
    "PRED_SET_INV": lambda x: 0.0 if x == 1 else 1.0 if x == 0 else x,
    "PRED_SETGT_PUSH": lambda x, y: 0.0 if x == 0 and y > 0 else x + 1,
}
APPROXIMATE_SEMANTICS = {
    "EXP_IEEE": lambda x: np.exp2(float(x)),
    "LOG_IEEE": lambda x: np.log2(float(x)),
    "LOG_CLAMPED": lambda x: np.log2(float(x)) if x else -FLT_MAX,
    "RECIP_IEEE": lambda x: 1 / np.float64(x),
    "RECIP_CLAMPED": lambda x: replace_infinity(1 / np.float64(x), FLT_MAX),
    "RECIP_FF": lambda x: replace_infinity(1 / np.float64(x), 0),
    "RECIPSQRT_IEEE": lambda x: 1 / np.sqrt(float(x)),
    "RECIPSQRT_CLAMPED": lambda x: replace_infinity(1 / np.sqrt(float(x)), FLT_MAX),
    "RECIPSQRT_FF": lambda x: replace_infinity(1 / np.sqrt(float(x)), 0),
    "SQRT_IEEE": np.sqrt,
    "SIN": make_trig(np.sin),
    "COS": make_trig(np.cos),
}


def run_alu_groups(groups, inputs, size=LANE_COUNT, read=None):
    """Run `groups`, each a list of instructions from slot x, and return the registers."""
    lines = [
        f"{number if slot == 'x' else ''} {slot}: {text}"
        for number, group in enumerate(groups)
        for slot, text in zip("xyzw", group, strict=False)
    ]
    shader = lw.shader("\n".join(["ALU:", *lines, "END"]), "cayman")
    return shader.run(size, inputs, read=read).registers


def make_single_instruction_group(name, register):
    opcode = ALU.by_name[name]
    sources = ", ".join(f"R0.{c}" for c in "xyz"[: opcode.source_count])
    others = {RequiredSlots.ONE: 0, RequiredSlots.XYZ: 2, RequiredSlots.ALL: 3}[opcode.required_slots]
    return [f"{name} R{register}.x, {sources}", *[f"{name} ____, {sources}"] * others]


@pytest.mark.parametrize(
    ("table", "operands"),
    [
        (INT_SEMANTICS, INT_OPERANDS),
        (FLOAT_SEMANTICS, FLOAT_OPERANDS),
        (APPROXIMATE_SEMANTICS, FLOAT_OPERANDS),
    ],
)
def test_single_result_instructions(table, operands):
    inputs = dict(zip(["R0.x", "R0.y", "R0.z"], operands, strict=True))
    read = [f"R{k + 1}.x" for k in range(len(table))]
    actual = run_alu_groups(
        [make_single_instruction_group(name, k) for k, name in enumerate(table, 1)], inputs, read=read
    )
    for k, (name, oracle) in enumerate(table.items(), 1):
        rows = operands[: ALU.by_name[name].source_count].T
        with np.errstate(all="ignore"):
            expected = [oracle(*row) for row in (rows.tolist() if operands is INT_OPERANDS else rows)]
            if isinstance(expected[0], int):
                assert actual[f"R{k}.x"].tolist() == [word & MASK_32 for word in expected], name
                continue
            tolerances = {"rtol": 3e-7, "atol": 1e-15} if table is APPROXIMATE_SEMANTICS else {"rtol": 0}
            np.testing.assert_allclose(
                actual[f"R{k}.x"].view(np.float32), np.float32(expected), err_msg=name, **tolerances
            )


def make_register_inputs(**arrays):
    return {f"{r}.{c}": x for r, rows in arrays.items() for c, x in zip("xyzw", rows, strict=False)}


def test_reductions_chains_and_modifiers():
    a, b = RNG.integers(-9, 9, (2, 4, LANE_COUNT)).astype(np.float32)
    groups = [
        [f"DOT4 R2.{c}, R0.{c}, R1.{c}" for c in "xyzw"],
        [f"MAX4 R3.{c}, -|R0.{c}|" for c in "xyzw"],
        ["DOT_IEEE R4.x, R0.x, R1.x", "DOT ____, R0.y, R1.y", "MUL_e*4 ____, R0.z, R1.z"],
        ["ADD_PREV R5.x, R0.x", "MUL_e/2 R5.y, R0.y, 0.5 CLAMP(1)", "MUL_e ____, R0.z, R1.z"],
        ["MBCNT_32LO_ACCUM_PREV_INT R6.x, -1", "MBCNT_32HI_INT ____, -1"],
        ["MOV T0.x, R0.y", "MOV T0.y, R0.x"],
        ["ADD R7.x, T0.x, -PV5.y"],
    ]
    actual = run_alu_groups(groups, make_register_inputs(R0=a, R1=b))
    floats = {name: words.view(np.float32) for name, words in actual.items()}
    assert all((floats[f"R2.{c}"] == (a * b).sum(axis=0)).all() for c in "xyzw")
    assert (floats["R3.w"] == -abs(a).min(axis=0)).all()
    assert (floats["R4.x"] == a[0] * b[0] + a[1] * b[1] + 4 * a[2] * b[2]).all()
    assert (floats["R5.x"] == a[0] + a[2] * b[2]).all()
    assert (floats["R5.y"] == np.clip(a[1] / 4, 0, 1)).all()
    assert (actual["R6.x"] == np.arange(LANE_COUNT) % 64).all()
    assert (floats["R7.x"] == a[1] - a[0]).all()


def test_cube_matches_the_standard_face_table():
    points = np.float32([[5, 1, 2], [-5, 1, 2], [1, 5, 2], [1, -5, 2], [1, 2, 5], [1, 2, -5]])
    group = [f"CUBE R1.{c}, R0.{p}, R0.{q}" for c, p, q in zip("xyzw", "zzxy", "yxzz", strict=True)]
    actual = run_alu_groups([group], make_register_inputs(R0=points.T), 6)
    t, s, major, face = (actual[f"R1.{c}"].view(np.float32).tolist() for c in "xyzw")
    assert (s, t) == ([-2, 2, 1, 1, 1, -1], [-1, -1, 2, -2, -2, -2])
    assert (major, face) == ([10, -10] * 3, [0, 1, 2, 3, 4, 5])


def test_double_precision_instructions():
    a, b = RNG.normal(0, 1e3, (2, LANE_COUNT))
    inputs = make_register_inputs(R0=a.view(np.uint32).reshape(-1, 2).T, R1=b.view(np.uint32).reshape(-1, 2).T)

    def make_group(name, register, halves, operands="R0.{0}, R1.{0}"):
        slots = zip("xyzw", halves, strict=False)
        return [f"{name} R{register}.{c}, {operands.format(half)}" for c, half in slots]

    groups = [
        make_group("ADD_64", 2, "yx", "R0.{0}, -R1.{0}"),
        make_group("MUL_64", 3, "yyyx"),
        make_group("MAX_64", 4, "yx"),
        make_group("SQRT_64", 5, "yyy", "|R0.y|, R0.x"),
        make_group("FRACT_64", 6, "yx", "R0.{0}"),
        make_group("LDEXP_64", 7, "yx", "R0.{0}, 5"),
        make_group("FLT64_TO_FLT32", 8, "yx", "R0.{0}"),
        make_group("FLT32_TO_FLT64", 9, "xx", "R8.{0}"),
        make_group("SETGT_64", 10, "yx"),
        make_group("FREXP_64", 11, "yxyx", "R0.{0}"),
    ]
    actual = run_alu_groups(groups, inputs)

    def read_double(register, channels="xy"):
        return np.stack([actual[f"R{register}.{c}"] for c in channels], axis=1).view(np.float64)[:, 0]

    expected_results = [a - b, a * b, np.fmax(a, b), np.sqrt(abs(a)), a - np.floor(a), a * 32]
    for register, expected in enumerate(expected_results, 2):
        assert (read_double(register) == expected).all(), groups[register - 2]
    assert (read_double(9) == a.astype(np.float32)).all()
    assert (actual["R10.x"] == (a > b) * MASK_32).all()
    assert (np.frexp(a) == np.array([read_double(11, "zw"), actual["R11.y"].view(np.int32)])).all()


def test_unsupported_alu_instruction_list():
    unsupported = {name for name, is_supported in CaymanShader.get_coverage()["ALU"].items() if not is_supported}
    assert {name for name in unsupported if not name.startswith("INTERP_")} == {
        "SET_MODE", "SET_LDS_SIZE", "STORE_FLAGS", "LOAD_STORE_FLAGS", "LDS_1A", "LDS_1A1D",
        "LDS_2A", "FLT_TO_UINT4", "CNDNE_64",
    }  # fmt: skip
