"""Every scalar ALU instruction, against Python's integers."""

import numpy as np
import pytest
from frontend.tahiti.alu_helpers import (
    COMPARISONS,
    LOGIC_OPS,
    MASK_32,
    MASK_64,
    count_leading_sign_bits,
    extract_field,
    find_semantics,
    format_binary,
    format_register_range,
    from_bits,
    list_supported_instructions,
    make_operand_bits,
    pack_fields,
    parse_operand_width,
    read_wide_register,
    split_fields,
    to_signed,
)

import lanewise as lw
from lanewise.isa.tahiti import OPCODES


def with_nonzero_flag(result, width):
    return result, result % 2**width != 0


def with_overflow_flag(exact):
    return exact, exact != to_signed(exact)


def find_nonzero_nibbles(x, width):
    return [part != 0 for part in split_fields(x, 4, width // 4)]


# Each takes the width, SCC and the operands that are read, and gives the result and SCC.
SCALAR_SEMANTICS = {
    "movk?_": lambda width, scc, x: (x, scc),
    "cmovk?_": lambda width, scc, old, x: (x if scc else old, scc),
    "cselect": lambda width, scc, x, y: (x if scc else y, scc),
    "add_u": lambda width, scc, x, y: (x + y, x + y > MASK_32),
    "addc": lambda width, scc, x, y: (x + y + scc, x + y + scc > MASK_32),
    "sub_u": lambda width, scc, x, y: (x - y, y > x),
    "subb": lambda width, scc, x, y: (x - y - scc, y + scc > x),
    "addk?_i": lambda width, scc, x, y: with_overflow_flag(x + y),
    "sub_i": lambda width, scc, x, y: with_overflow_flag(x - y),
    "mulk?_": lambda width, scc, x, y: (x * y, scc),
    "min": lambda width, scc, x, y: (min(x, y), x < y),
    "max": lambda width, scc, x, y: (max(x, y), x > y),
    **{f"{name}_": lambda width, scc, x, y, f=f: with_nonzero_flag(f(x, y), width) for name, f in LOGIC_OPS.items()},
    "not": lambda width, scc, x: with_nonzero_flag(~x, width),
    "abs_": lambda width, scc, x: with_nonzero_flag(abs(x), width),
    "absdiff": lambda width, scc, x, y: with_nonzero_flag(abs(to_signed(x - y)), width),
    "lshl": lambda width, scc, x, n: with_nonzero_flag(x << n % width, width),
    "lshr|ashr": lambda width, scc, x, n: with_nonzero_flag(x >> n % width, width),
    "bfm": lambda width, scc, size, offset: (2 ** (size % width) - 1 << offset % width, scc),
    "bfe_u": lambda width, scc, x, y: with_nonzero_flag(extract_field(x, y % width, y >> 16 & 127, False), width),
    "bfe_i": lambda width, scc, x, y: with_nonzero_flag(extract_field(x, y % width, y >> 16 & 127, True), width),
    "brev": lambda width, scc, x: (int(format_binary(x, width)[::-1], 2), scc),
    "sext_i32_i8": lambda width, scc, x: (to_signed(x, 8), scc),
    "sext_i32_i16": lambda width, scc, x: (to_signed(x, 16), scc),
    "wqm": lambda width, scc, x: with_nonzero_flag(
        pack_fields([15 * on for on in find_nonzero_nibbles(x, width)], 4), width
    ),
    "quadmask": lambda width, scc, x: with_nonzero_flag(pack_fields(find_nonzero_nibbles(x, width), 1), width),
    **{f"bcnt{d}": lambda width, scc, x, d=d: with_nonzero_flag(format_binary(x, width).count(d), width) for d in "01"},
    **{f"ff{d}": lambda width, scc, x, d=d: (format_binary(x, width)[::-1].find(d), scc) for d in "01"},
    "flbit_i32_b": lambda width, scc, x: (format_binary(x, width).find("1"), scc),
    "flbit_i32(_i64)?$": lambda width, scc, x: (count_leading_sign_bits(x, width), scc),
    "bitset0": lambda width, scc, x, n: (x & ~(1 << n % width), scc),
    "bitset1": lambda width, scc, x, n: (x | 1 << n % width, scc),
    **{f"bitcmp{d}": lambda width, scc, x, n, d=d: (0, x >> n % width & 1 == d) for d in (0, 1)},
    **{f"cmpk?_{name}_": lambda width, scc, x, y, f=f: (0, f(x, y)) for name, f in COMPARISONS.items()},
}


@pytest.mark.parametrize("encoding", ["SOP1", "SOP2", "SOPC", "SOPK"])
def test_scalar_instructions(encoding):
    """Each wavefront takes one set of operands from its first lane."""
    rng, names, cases = np.random.default_rng(6), list_supported_instructions(encoding), []
    pool = [make_operand_bits(rng, "b64")[:96] for _ in range(3)]
    pool[1][:16] = pool[0][:16]
    lines = [f"v_readfirstlane_b32 s{k}, v{k}" for k in range(6)]
    for result, name in zip(range(8, 256, 3), names, strict=False):
        texts, columns, parameters = [], [], OPCODES[name].parameters
        for p in parameters:
            if p.notation:
                texts.append("-300" if p.type.is_signed else "0x8000")
                columns.append([int(texts[-1], 0)] * 96)
                continue
            texts.append(format_register_range("s", 8 if p.is_written else 2 * len(columns), p.count))
            columns += [from_bits(pool[len(columns)], p.type.value)] * p.is_read
        start = "s[0:1]" if parameters[0].is_written and parameters[0].is_read else "0"
        lines += [f"s_mov_b64 s[8:9], {start}", "s_bitcmp1_b32 s4, 0", f"{name} {', '.join(texts)}"]
        lines += [f"v_mov_b32 v{result + k}, {s}" for k, s in enumerate(("s8", "s9", "scc"))]
        cases.append((name, parameters[0], result, columns))
    inputs = {format_register_range("v", 2 * k, 2): bits.repeat(64) for k, bits in enumerate(pool)}
    run = lw.shader("\n".join([*lines, "s_endpgm"])).run(96 * 64, inputs, device="interpreter")
    mismatches = {}
    for name, dst, result, columns in cases:
        results = read_wide_register(run, result, dst.count)[::64]
        flags = read_wide_register(run, result + 2, 1)[::64]
        for k, sources in enumerate(zip(*columns, strict=True)):
            expected, flag = find_semantics(SCALAR_SEMANTICS, name)(
                parse_operand_width(name), int(pool[2][k]) & 1, *sources
            )
            if (results[k], flags[k]) != (expected % 2**dst.type.width, flag):
                mismatches[name] = sources, results[k], flags[k], expected, flag
    assert len(cases) == len(names) and not mismatches


@pytest.mark.parametrize("name", LOGIC_OPS)
def test_saveexec(name):
    lanes, other = 0xFFFF0000FF00F0CC, 0x123456789ABCDEAA
    shader = lw.shader(f"s_{name}_saveexec_b64 s[0:1], s[0:1]\nv_mov_b32 v0, scc\ns_endpgm")
    registers = shader.run(64, {"exec": lanes, "s[0:1]": other}, device="interpreter").registers
    assert (registers["s0"][0], registers["s1"][0]) == (lanes & MASK_32, lanes >> 32)
    assert pack_fields(registers["v0"].tolist(), 1) == LOGIC_OPS[name](other, lanes) & MASK_64
