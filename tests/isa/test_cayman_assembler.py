"""The Cayman assembler: AMD's 2011 listing, encodings derived from the formats, and errors."""

import contextlib
import random
import re
import struct
from pathlib import Path

import pytest

from lanewise.errors import CompileError
from lanewise.isa.cayman import assemble, decode, disassemble
from lanewise.isa.cayman.decoder import decode_leniently
from lanewise.isa.cayman.program import (
    AluSource,
    CachedConstant,
    ConstantCacheLock,
    GprOperand,
    ImmediateOperand,
    PreviousVector,
    SpecialOperand,
    SwizzledRegister,
)

LISTING = Path(__file__).parents[3] / "shared" / "listings" / "cayman_wide.s"

EXAMPLE = """\
00 TEX: VALID_PIX
      0  SAMPLE R2.x_1w, R0.xy0x, t3, s1  UNNORM(XY)
      1  VFETCH R3.xy__, R0.z, fc2  FORMAT(32_32_FLOAT) OFFSET(16)
         FETCH_TYPE(NO_INDEX_OFFSET)
01 ALU_EXTENDED: KCACHE2(CB5:32-63)
02 ALU_PUSH_BEFORE: KCACHE0(CB1:16-31)
      2  x: MUL_e*2     R1.x,  -|R2.x|,  KC0[3].y      CLAMP
         y: ADD_INT     ____,  R3.y,  -7
         w: MULADD      R4[A0.x].w,  KC2[20].z,  2.5f,  -1.0f
      3  x: LDS_READ2_RET  QAB,  PV2.y,  R3.x      OFFSET(37)
      4  x: PREDGT      ____,  QA.pop,  0.0f      UPDATE_EXEC_MASK UPDATE_PRED
         z: MOV         R1.z,  QB.pop      PRED_SEL_ONE
03 JUMP POP_CNT(1) ADDR(6)
04 MEM_RAT_CACHELESS_STORE_DWORD: RAT(2)[R3].xy__, R1  VPM
05 POP (1) ADDR(6)
06 EXP_DONE: POS0, R1.xy01  BRSTCNT(4)
07 END
END_OF_PROGRAM
"""


@pytest.fixture
def amd_listing():
    if not LISTING.exists():
        pytest.skip("shared/listings is not present")
    return LISTING.read_text()


def strip_lines(text):
    return [line.rstrip() for line in text.splitlines()]


def test_listing_lays_out_as_1328_bytes_with_8_registers(amd_listing):
    assembly = assemble(amd_listing)
    program = decode(assembly.code)
    assert (len(assembly.code), assembly.register_count) == (1328, 8)
    assert (program.size, program.register_count) == (1328, 8)
    groups = [group for instruction in program.instructions for group in instruction.groups]
    assert len(program.instructions) == 13
    assert sum(len(instruction.fetches) for instruction in program.instructions) == 3
    assert (len(groups), sum(len(group.instructions) for group in groups)) == (42, 115)


def test_listing_disassembles_to_its_own_text(amd_listing):
    assert strip_lines(disassemble(assemble(amd_listing).code)) == strip_lines(amd_listing)


def test_automatic_layout_matches_amd(amd_listing):
    assert assemble(re.sub(r" (ADDR|CNT)\(\d+\)", "", amd_listing)).code == assemble(amd_listing).code


def test_listing_needs_a_bank_swizzle_in_each_group_that_has_one(amd_listing):
    groups = re.split(r"(?m)^(?= +\d+  [xyzw]:)", amd_listing)
    swizzled = [group for group in groups if "VEC_" in group]
    assert [int(group.split()[0]) for group in swizzled] == [9, 12, 17, 43]
    for group in swizzled:
        with pytest.raises(CompileError, match="read-port conflict"):
            assemble(amd_listing.replace(group, re.sub(r"VEC_\d+", "", group)))


def test_listing_breaks_out_of_its_loop(amd_listing):
    instructions = decode(assemble(amd_listing).code).instructions
    (test,) = instructions[3].groups[0].instructions
    assert (test.opcode.name, test.mask_action, test.scale) == ("PRED_SETNE_INT", "BREAK", 1)
    assert (instructions[2].target, instructions[7].target) == (8, 3)


def test_decoded_operands_are_structured():
    fetch, _, alu, jump, store, pop, export, _ = decode(assemble(EXAMPLE).code).instructions
    sample, vertex = fetch.fetches
    assert sample.destination == SwizzledRegister(2, "x_1w", False)
    assert sample.source == SwizzledRegister(0, "xy0x", False)
    assert [sample.fields[name] for name in ("resource", "sampler", "normalized")] == [3, 1, 0b1100]
    assert (vertex.source.swizzle[0], vertex.fields["fetch_type"]) == ("z", 2)

    multiply, add, fused = alu.groups[0].instructions
    assert (multiply.opcode.name, multiply.scale, multiply.clamp) == ("MUL_IEEE", 2, True)
    assert multiply.sources == (
        AluSource(GprOperand(2, 0), absolute=True, negate=True),
        AluSource(CachedConstant(ConstantCacheLock(0, 1, 16, 16, False, 0), 19, 1)),
    )
    assert (add.destination, add.sources[1]) == (None, AluSource(ImmediateOperand(2**32 - 7, 0)))
    assert fused.destination == GprOperand(4, 3, "A0.x")
    assert fused.sources == (
        AluSource(CachedConstant(ConstantCacheLock(2, 5, 32, 32, False, 0), 52, 2)),
        AluSource(ImmediateOperand(0x40200000, 1)),
        AluSource(ImmediateOperand(0x3F800000, None), negate=True),
    )
    (read,) = alu.groups[1].instructions
    assert (read.sources[0].operand, read.lds_offset) == (PreviousVector(1), 37)
    test, move = alu.groups[2].instructions
    assert (test.mask_action, test.updates_predicate) == ("DEACTIVATE", True)
    assert (move.sources[0].operand, move.required_predicate) == (SpecialOperand("QB.pop"), True)

    assert (jump.target, jump.pop_count, pop.pop_count) == (6, 1, 1)
    assert (store.rat_operation, store.source.number, store.fields["mask"]) == ("STORE_DWORD", 1, 3)
    assert (export.source.swizzle, export.fields["array_base"]) == ("xy01", 60)


def test_register_count_includes_a_burst():
    assert assemble(EXAMPLE).register_count == decode(assemble(EXAMPLE).code).register_count == 6


def test_every_instruction_maps_to_its_source_line():
    assembly = assemble(EXAMPLE)
    mnemonics = {}
    for control in decode(assembly.code).instructions:
        slots = (instruction for group in control.groups for instruction in group.instructions)
        mnemonics |= {
            instruction.offset: instruction.opcode.mnemonic for instruction in (control, *control.fetches, *slots)
        }
    assert mnemonics.keys() == assembly.lines.keys()
    for offset, mnemonic in mnemonics.items():
        assert mnemonic in EXAMPLE.splitlines()[assembly.lines[offset] - 1]


@pytest.mark.parametrize(
    ("text", "dwords"),
    [
        ("EXP_DONE: PIX0, R1", [1 << 15, 1 << 31 | 84 << 22 | 0o3210]),
        ("EXP: PARAM2, R3.w0_1 NO_BARRIER", [2 | 2 << 13 | 3 << 15, 83 << 22 | 0o5743]),
        ("LOOP_DX10 i3 FAIL_JUMP_ADDR(0) VALID_PIX", [0, 1 << 31 | 6 << 22 | 1 << 20 | 3 << 3]),
        (
            "ALU: ADDR(1) KCACHE1(CB2:48-63)\n0 y: PREDNE_INT ____, R0.z, 0 UPDATE_EXEC_MASK BREAK",
            [
                1 | 2 << 26,
                1 << 31 | 8 << 26 | 3 << 10 | 1,
                1 << 31 | 248 << 13 | 2 << 10,
                1 << 29 | 0x45 << 7 | 1 << 5 | 1 << 2,
            ],
        ),
        (
            "ALU: ADDR(1)\n0 x: LDS_WRITE_REL ____, T0.x, 9, 0x9 OFFSET(33)",
            [
                1,
                1 << 31 | 8 << 26 | 1 << 18,
                1 << 31 | 1 << 25 | 253 << 13 | 127,
                1 << 27 | 14 << 21 | 17 << 13 | 253,
                9,
                0,
            ],
        ),
    ],
)
def test_encodings(text, dwords):
    assert assemble(text).code == struct.pack(f"<{len(dwords)}I", *dwords)


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + EXAMPLE.replace("\n", "\r\n"),
        EXAMPLE.replace("  ", "\t").rstrip(),
        EXAMPLE.upper(),
        EXAMPLE.lower(),
        EXAMPLE.replace("\n", " ; a comment, é\n\n"),
        EXAMPLE.replace("MUL_e", "MUL_IEEE").replace("PREDGT", "PRED_SETGT"),
        re.sub(r"(?m)^\d\d ", "", EXAMPLE).replace("PV2", "PV").replace("END_OF_PROGRAM", ""),
    ],
)
def test_text_formatting_does_not_change_the_code(saved):
    assert assemble(saved).code == assemble(EXAMPLE).code


def test_bare_literals_share_channels_and_avoid_those_that_are_named():
    text = "ALU\n0 x: CNDE R0.x, 7, 8, 7\ny: ADD R0.y, (8, 0.0f).z, (0x9, 0.0f).x\nEND"
    assert decode(assemble(text).code).instructions[0].groups[0].literals == (9, 7, 8, 0)


def test_each_named_program_starts_on_a_256_byte_boundary():
    assembly = assemble(".kernel First\nEND\n.kernel end\nALU\n0 x: NOP\nEND")
    assert assembly.kernels == {"First": 0, "end": 256}
    assert decode(assembly.code[256:]).instructions[0].groups[0].offset == 256


def make_alu_program(*lines, header="ALU"):
    return "\n".join([header, *lines, "END"])


ERROR_CASES = [
    (
        make_alu_program("0 x: MOV R0.x, R1.x", "y: MOV R0.y, R2.x"),
        3,
        r"R1.x and R2.x .* cycle 0.*y: VEC_120",
    ),
    (
        make_alu_program("0 x: CNDE R0.x, R1.x, R2.x, R3.x", "y: MOV R0.y, R4.x"),
        3,
        "no bank swizzle avoids",
    ),
    (
        make_alu_program("0 x: CNDE R0.x, KC0[0].x, KC0[0].z, KC0[1].x", header="ALU KCACHE0(CB0:0-15)"),
        2,
        "constant read-port conflict",
    ),
    (make_alu_program("0 x: NOP", "y: NOP", "z: NOP", "w: NOP", "x: NOP"), 6, "overfull"),
    (make_alu_program("0 x: NOP", "x: NOP"), 3, "slot x follows slot x"),
    (make_alu_program("0 y: NOP", "x: NOP"), 3, "in the order xyzw"),
    (make_alu_program("0 t: SIN R0.x, R0.x"), 2, "no t slot"),
    (make_alu_program("0 x: CNDE R0.x, 2, 3, 4", "y: ADD R0.y, 5, 6"), 3, "too many literals"),
    (
        make_alu_program("0 x: ADD R0.x, (1, 0f).x, (2, 0f).x"),
        2,
        "literal channel is given two values",
    ),
    (make_alu_program("0 x: MOV R0.x, 0x100000000"), 2, "does not fit in 32 bits"),
    (make_alu_program("0 x: MOV R0.x, 1e39f"), 2, "too large for a float"),
    (make_alu_program("0 x: MOV R0.y, R0.x"), 2, "slot x can write only channel x"),
    (make_alu_program("0 x: MOV R128.x, R0.x"), 2, "no register R128"),
    (make_alu_program("0 x: MOV R0.x, PV.x"), 2, "first group of a clause"),
    (make_alu_program("0 x: NOP", "1 x: MOV R0.x, PV0.y"), 3, "leaves slot y empty"),
    (make_alu_program("0 x: NOP", "1 x: NOP", "2 x: MOV R0.x, PV0.x"), 4, "group just before, PV1"),
    (make_alu_program("0 x: MOV R0.x, PS0"), 2, "unknown source"),
    (make_alu_program("0 x: MULLO_INT R0.x, R0.x, R0.y"), 2, "all four slots"),
    (make_alu_program("0 x: SIN R0.x, R0.x", "y: SIN ____, R0.x"), 2, "slots x, y and z"),
    (make_alu_program("0 y: ADD_64 R0.y, 0, 0", "z: ADD_64 R0.z, 0, 0"), 2, "x and y, or z and w"),
    (make_alu_program("0 x: MOV R0.x, KC1[0].x"), 2, "does not lock KCACHE1"),
    (
        make_alu_program("0 x: MOV R0.x, KC0[16].x", header="ALU KCACHE0(CB0:0-15)"),
        2,
        "locks only 16",
    ),
    (make_alu_program("0 x: NOP", header="ALU KCACHE0(CB0:8-23)"), 1, "from a multiple of 16"),
    (make_alu_program("0 x: CNDE ____, 0, 0, 0"), 2, "must write a register"),
    (make_alu_program("0 x: CNDE R0.x, |R0.x|, 0, 0"), 2, r"cannot take \|"),
    (make_alu_program("0 x: CNDE*2 R0.x, 0, 0, 0"), 2, "cannot scale"),
    (make_alu_program("0 x: LDS_READ_RET R0.x, R0.x"), 2, "must be QA"),
    (make_alu_program("0 x: ADD R0.x, R0.x"), 2, "expected source 2 of 2"),
    (make_alu_program("0 x: MOV R0.x, R0.x, R1.x"), 2, "unexpected operand"),
    (make_alu_program("0 x: MOV R0.x, R0.x VEC_000"), 2, "unknown modifier"),
    (make_alu_program("0 x: MOV R0.x, R0.x BANK_SWIZZLE(7)"), 2, "reserved"),
    (make_alu_program("0 x: MOV R0.x, R0.x LAST", "y: NOP"), 2, "unknown modifier"),
    (make_alu_program("0 x: PREDE ____, 0, 0 BREAK"), 2, "need UPDATE_EXEC_MASK"),
    (
        make_alu_program("0 x: PREDE ____, 0, 0 UPDATE_PRED", "y: PREDE ____, 0, 0 UPDATE_PRED"),
        3,
        "only one",
    ),
    (
        make_alu_program("0 x: MOVA_INT ____, R0.x", "y: MOV R0.y, R1[A0.x].y"),
        3,
        "A0.x cannot be used",
    ),
    (make_alu_program("0 x: MOV R0[AL].x, R1[A0.x].x"), 2, "INDEX_MODE is given two"),
    (make_alu_program("0 x: FROB R0.x"), 2, "unknown ALU instruction 'FROB'"),
    (make_alu_program("x: NOP"), 2, "start with its number"),
    (make_alu_program("0 MOV R0.x, R0.x"), 2, "needs a slot"),
    (make_alu_program(*(f"{n} x: NOP" for n in range(129))), 1, "from 1 to 128 slots, not 129"),
    (make_alu_program(), 1, "not 0"),
    (make_alu_program("0 x: MOV R0.x, 5", header="ALU CNT(1)"), 1, r"CNT\(1\) is wrong.* 2 slots"),
    (make_alu_program("0 x: NOP", header="ALU ADDR(1)"), 3, "overlaps the code of line 1"),
    (make_alu_program("0 LD R0, R0, t0, s0"), 2, "belongs in a fetch clause"),
    (make_alu_program("0 x: NOP", header="TEX"), 2, "belongs in an ALU clause"),
    (make_alu_program("LD R0, R0, t0, s0", header="TEX ADDR(3)"), 1, "even address"),
    (make_alu_program("LD R0.xy, R0, t0, s0", header="TEX"), 2, "such as R0.xyzw"),
    (make_alu_program("LD R0, R0, t256, s0", header="TEX"), 2, "resource must be from 0 to 255"),
    (make_alu_program("VFETCH R0, R0.x, fc0 FORMAT(33)", header="TEX"), 2, "unknown value"),
    ("0 x: NOP", 1, "must follow a control-flow instruction"),
    ("00 NOP\n02 END", 2, "instruction 1, not 2"),
    ("JUMP ADDR(2)\nEND", 1, "leaves the control flow"),
    ("JUMP\nEND", 1, "needs the address"),
    ("\n\ns_endpgm", 3, "unknown instruction"),
    (".org 0x7FFFFFFFFF\nEND", 1, ".org must be"),
    (".byte 256", 1, "a byte must be"),
]


@pytest.mark.parametrize(("text", "line", "cause"), ERROR_CASES, ids=[instruction[2] for instruction in ERROR_CASES])
def test_illegal_code_is_rejected_with_line_and_cause(text, line, cause):
    with pytest.raises(CompileError, match=rf"^bad\.s:{line}: .*{cause}"):
        assemble(text, "bad.s")


def test_mutated_text_is_rejected_or_assembles_to_decodable_code():
    rng = random.Random(3)
    replacements = [*re.findall(r"\w+|\W", EXAMPLE), "", "", "99999999999", "LAST", "SLOT(1)", "OP(7)"]
    accepted = 0
    for _ in range(1500):
        tokens = re.findall(r"\w+|\W+", EXAMPLE)
        tokens[rng.randrange(len(tokens))] = rng.choice(replacements)
        assembly = None
        with contextlib.suppress(CompileError):
            assembly = assemble("".join(tokens))
        if assembly:
            accepted += 1
            assert decode_leniently(assembly.code)[1] == []
    assert 0 < accepted < 1500


def test_program_without_an_end_does_not_decode():
    with pytest.raises(CompileError, match="no END"):
        decode(assemble("EXP_DONE: PIX0, R0").code)
