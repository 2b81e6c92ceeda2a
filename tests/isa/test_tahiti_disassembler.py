"""Decoding Tahiti code, and round-tripping arbitrary bytes through text."""

import random
import struct

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from isa.tahiti_oracle import generate_instructions

from lanewise.errors import CompileError
from lanewise.isa.tahiti import (
    EXEC,
    OPCODES,
    VCC,
    ConstantSource,
    Encoding,
    OperandType,
    SgprRange,
    SpecialSource,
    TahitiOperand,
    VgprRange,
    assemble,
    decode,
    decode_at,
    disassemble,
)


def assemble_and_decode(text):
    (instruction,) = decode(assemble(text).code)
    return instruction


def get_operand_locations(text):
    return {role: operand.location for role, operand in assemble_and_decode(text).operands.items()}


@settings(max_examples=300, deadline=None, derandomize=True, database=None)
@given(st.binary(max_size=96), st.sampled_from([None, "llvm", "amd"]))
def test_any_bytes_round_trip(code, syntax):
    assert assemble(disassemble(code, syntax)).code == code


@pytest.mark.parametrize("syntax", ["llvm", "amd"])
def test_every_opcode_round_trips_with_bits_flipped(syntax):
    # Random bytes are seldom legal, so mutate legal instructions instead.
    rng = random.Random(3)
    code = bytearray()
    for line in generate_instructions(rng, OPCODES.values(), count_per_form=3):
        original = assemble(line).code
        for flips in range(4):
            word = int.from_bytes(original, "little")
            for _ in range(flips):
                word ^= 1 << rng.randrange(8 * len(original))
            code += word.to_bytes(len(original), "little")
    text = disassemble(code, syntax)
    assert 0.02 < text.count(".long") / text.count("\n") < 0.5
    assert assemble(text).code == code


@pytest.mark.parametrize("source", ["v_mov_b32 v0,", "v_rcp_f64 v[0:1],", "v_cvt_f32_f16 v0,"])
@pytest.mark.parametrize("dword", [0, 64, 0x3C00, 0xFFFF, 0x3F800000, 0x3FF00000, 0xFFFFFFFF])
def test_a_literal_that_could_be_inline_stays_a_literal(source, dword):
    code = assemble(f"{source} 100").code[:4] + struct.pack("<I", dword)
    text = disassemble(code)
    assert ".long" not in text
    assert assemble(text).code == code


def test_unknown_illegal_and_truncated_bytes_are_data():
    two_scalars = struct.pack("<II", 0xD2060000, 0x00000200)
    for code, cause in (
        (b"\xff\xff\xff\xff", "in no encoding"),
        (struct.pack("<I", 0xBFFF0000), "SOPP has no opcode 127"),
        (two_scalars, "constant bus"),
        (assemble("v_mov_b32 v0, 100").code[:7], "ends in the middle"),
    ):
        assert disassemble(code).startswith(f"  .long 0x{code[3::-1].hex()}")
        with pytest.raises(CompileError, match=f"at 0x0: .*{cause}"):
            decode(code)
    assert disassemble(b"\x01\x02").startswith("  .byte 0x01, 0x02")
    assert disassemble(b"") == ""


def test_amd_filler_bits_select_the_header_and_preserve_operands():
    line = "v_mul_lo_u32 v0, v1, v2"
    amd, llvm = assemble(f"shader main\n{line}").code, assemble(line).code
    assert amd != llvm
    assert decode(amd)[0].operands == decode(llvm)[0].operands
    assert disassemble(amd).startswith("shader main")
    mixed = disassemble(llvm + llvm + amd)
    assert f"runs as {line}" in mixed
    assert assemble(mixed).code == llvm + llvm + amd


def test_branches_get_labels_only_where_an_instruction_starts():
    code = assemble("s_branch 1\nv_mov_b32 v0, 100\ns_branch -4\ns_branch 0").code
    assert [i.branch_target for i in decode(code)] == [8, None, 0, 20]
    text = disassemble(code)
    assert [line.split("//")[0].strip() for line in text.splitlines()] == [
        "label_0000:",
        "s_branch 1",
        "v_mov_b32_e32 v0, 0x64",
        "s_branch label_0000",
        "s_branch label_0005",
        "label_0005:",
    ]


def test_decode_at_follows_a_branch_over_data():
    code = assemble("s_branch on\n.long -1\non: s_endpgm").code
    assert decode_at(code, decode_at(code, 0).branch_target).name == "s_endpgm"
    with pytest.raises(CompileError, match="outside the code"):
        decode_at(code, 12)


def test_operands_are_the_same_in_both_vector_encodings():
    short, long = (assemble_and_decode(f"v_addc_u32_e{bits} v0, vcc, 1, v2, vcc") for bits in (32, 64))
    assert (short.encoding, long.encoding) == (Encoding.VOP2, Encoding.VOP3)
    assert short.operands == long.operands
    assert short.operands["carry"] == TahitiOperand(VCC, OperandType.B64, is_read=False, is_written=True)
    assert short.operands["src2"] == TahitiOperand(VCC, OperandType.B64, is_read=True, is_written=False)


def test_modifiers_are_decoded():
    instruction = assemble_and_decode("v_ldexp_f64 v[0:1], -|s[2:3]|, v4 clamp div:2")
    assert instruction.operands["src0"] == TahitiOperand(SgprRange(2, 2), OperandType.F64, True, False, True, True)
    assert instruction.operands["src1"].type is OperandType.I32
    assert instruction.modifiers == {"clamp": 1, "omod": 3}


@pytest.mark.parametrize(
    ("text", "bits"),
    [
        ("v_mov_b32 v0, -1", 0xFFFFFFFF),
        ("v_mov_b32 v0, 1.0", 0x3F800000),
        ("v_rcp_f64 v[0:1], 1.0", 0x3FF0000000000000),
        ("v_rcp_f64 v[0:1], 1.5", 0x3FF8000000000000),
        ("s_mov_b64 s[0:1], -1", 0xFFFFFFFFFFFFFFFF),
        ("s_mov_b64 s[0:1], 0x80000000", 0x80000000),
        ("s_ashr_i64 s[0:1], -100, 1", 2**64 - 100),
        ("s_movk_i32 s0, -2", 0xFFFFFFFE),
    ],
)
def test_constants_are_extended_to_their_type(text, bits):
    assert get_operand_locations(text)["src0"] == ConstantSource(bits)


def test_operands_by_role():
    assert get_operand_locations("s_cselect_b64 exec, scc, 0") == {
        "dst": EXEC,
        "src0": SpecialSource.SCC,
        "src1": ConstantSource(0),
    }
    assert get_operand_locations("v_madmk_f32 v0, v1, 2.0, v3") == {
        "dst": VgprRange(0),
        "src0": VgprRange(1),
        "src1": ConstantSource(0x40000000),
        "src2": VgprRange(3),
    }
    assert get_operand_locations("buffer_load_dwordx2 v[4:5], off, s[8:11], s1") == {
        "data": VgprRange(4, 2),
        "resource": SgprRange(8, 4),
        "soffset": SgprRange(1),
    }
    assert get_operand_locations("exp mrt1 off, v7, off, off") == {"target": ConstantSource(1), "src1": VgprRange(7)}


def test_an_atomic_writes_its_data_only_with_glc():
    text = "buffer_atomic_add v1, off, s[0:3], 0"
    assert not assemble_and_decode(text).operands["data"].is_written
    assert assemble_and_decode(f"{text} glc").operands["data"].is_written
