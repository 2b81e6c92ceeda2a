"""Any bytes disassemble to text that assembles to the same bytes."""

import random
import re
import struct

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lanewise.errors import CompileError
from lanewise.isa.cayman import assemble, decode, disassemble, formats, opcodes
from lanewise.isa.cayman.opcodes import RequiredSlots

END = 0x88000000_00000000
SELECTORS = [
    *range(4),
    127,
    *(first + entry for first in opcodes.CACHE_SELECTORS for entry in (0, 31)),
    *opcodes.INLINE_CONSTANTS,
    *opcodes.SPECIAL_SOURCES,
    *[opcodes.LITERAL_SELECTOR] * 8,
    *[opcodes.PREVIOUS_SELECTOR] * 3,
    448,
    479,
]
LITERALS = [0, 1, 2, 0xFFFFFFFF, 0x80000000, 0x3F800000, 0x7FC00001, 0xFF800000, 0x7F7FFFFF]


def assert_round_trip(code):
    text = disassemble(code)
    assert assemble(text).code == code, text
    return text


def generate_word(rng, opcode, density=0.5, **fixed_fields):
    """Encode `opcode` with a fraction `density` of its fields randomized."""
    fields = {
        name: rng.randint(field.minimum, field.maximum)
        for name, field in opcode.form.layout.fields.items()
        if rng.random() < density
    }
    word = opcode.form.layout.encode(fields | fixed_fields | opcode.identity)
    return word.to_bytes(opcode.form.layout.size, "little")


def generate_group(rng, opcode):
    """Generate a group with `opcode` in its required slots, and often other instructions."""
    required_slots = {
        RequiredSlots.ONE: [rng.randrange(4)],
        RequiredSlots.PAIR: [2, 3],
        RequiredSlots.XYZ: [0, 1, 2],
        RequiredSlots.ALL: range(4),
    }
    rows = dict.fromkeys(required_slots[opcode.required_slots], opcode)
    for slot in range(4):
        if rng.random() < 0.3:
            rows.setdefault(slot, rng.choice([row for row in opcodes.ALU if row.required_slots is RequiredSlots.ONE]))
    code, pairs = b"", 0
    for slot, row in sorted(rows.items()):
        fixed_fields = {"slot": slot, "last": slot == max(rows), "index_mode": rng.choice([0, 4, 5, 6])}
        for index in range(row.source_count):
            selector = fixed_fields[f"src{index}_sel"] = rng.choice(SELECTORS)
            channel = fixed_fields[f"src{index}_chan"] = rng.choice([0, 0, 0, 1, 2, 3])
            if selector == opcodes.LITERAL_SELECTOR:
                pairs = max(pairs, channel // 2 + 1)
        code += generate_word(rng, row, 0.3, **fixed_fields)
    return code + b"".join(struct.pack("<I", rng.choice(LITERALS) * rng.randrange(2)) for _ in range(2 * pairs))


def generate_program(rng, opcode, table):
    """Generate a small program that contains a random instance of `opcode`."""
    control = opcodes.CONTROL.by_name
    end = struct.pack("<Q", END)
    if table is opcodes.ALU:
        body = generate_group(rng, opcodes.ALU.by_name["DOT4"]) + generate_group(rng, opcode)
        modes = [rng.choice([0, 1, 2, 2, 2, 2, 3, 3]) for _ in range(4)]
        locks = {"kcache_mode0": modes[0], "kcache_mode1": modes[1]}
        more_locks = {"kcache_mode2": modes[2], "kcache_mode3": modes[3]}
        extension = generate_word(rng, control["ALU_EXTENDED"], **more_locks)
        clause = generate_word(rng, control["ALU"], address=3, count=len(body) // 8 - 1, **locks)
        return extension + clause + end + body
    if table is not opcodes.CONTROL:
        clause = control["TEX" if table is opcodes.FETCH else "GDS"]
        return generate_word(rng, clause, address=2, count=0) + end + generate_word(rng, opcode)
    if opcode.form in formats.CLAUSE_UNIT_BYTES:
        body = rng.randbytes(formats.CLAUSE_UNIT_BYTES[opcode.form])
        return generate_word(rng, opcode, address=2, count=0) + end + body
    jumps = {"address": rng.randrange(2)} if "address" in opcode.form.layout.fields else {}
    return generate_word(rng, opcode, **jumps) + end


TABLES = [opcodes.CONTROL, opcodes.ALU, opcodes.FETCH, opcodes.GDS]


@pytest.mark.parametrize("table", TABLES, ids=lambda table: table.kind)
def test_every_opcode_round_trips_as_an_instruction_with_random_fields(table):
    rng = random.Random(1)
    for opcode in table:
        decoded_count = 0
        for _ in range(2000):
            text = assert_round_trip(generate_program(rng, opcode, table))
            lines = [line.partition(";")[0] for line in text.splitlines()]
            decoded_count += any(re.search(rf" {opcode.mnemonic}\b", line) for line in lines)
            if decoded_count == 3:
                break
        assert decoded_count == 3, opcode


@pytest.mark.parametrize("table", TABLES, ids=lambda table: table.kind)
def test_no_two_rows_share_a_name_or_an_encoding(table):
    for opcode in table:
        assert table.by_name[opcode.name] is table.by_name[opcode.mnemonic.upper()] is opcode
        assert table.decode_word(opcode.form.layout.encode(opcode.identity))[0] is opcode


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(st.binary(max_size=600))
def test_any_bytes_round_trip(code):
    assert_round_trip(code)


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(st.integers(0, 2**32), st.lists(st.integers(0, 2**16), max_size=4), st.integers(0, 40))
def test_corrupted_programs_round_trip(seed, flips, cut):
    rng = random.Random(seed)
    programs = [generate_program(rng, rng.choice(list(table)), table) for table in rng.choices(TABLES, k=2)]
    code = bytearray(programs[0].ljust(256, rng.choice([b"\0", b"\xbf"])) + programs[1])
    for flip in flips:
        code[flip // 8 % len(programs[0])] ^= 1 << flip % 8
    assert_round_trip(bytes(code[: len(code) - cut]))


def test_random_control_flow_with_overlapping_clauses_round_trips():
    rng = random.Random(2)
    rows = [row for row in opcodes.CONTROL if "address" in row.form.layout.fields]
    rows += [row for row in rows if row.form in formats.CLAUSE_UNIT_BYTES] * 3
    for _ in range(200):
        words = [
            generate_word(rng, rng.choice(rows), address=rng.randrange(40), count=rng.randrange(3))
            for _ in range(rng.randrange(1, 50))
        ]
        assert_round_trip(b"".join(words))


@pytest.mark.parametrize("code", [b"", b"\0", bytes(1000), b"\xff" * 1001, b"\x7fELF" + bytes(60)])
def test_constant_byte_patterns_round_trip(code):
    assert_round_trip(code)


def test_truncated_and_unknown_bytes_are_data_with_a_cause():
    code = assemble("ALU\n0 x: MOV R0.x, 5\nEND").code
    assert re.search(r"00 CF_DATA .*clause of this ALU is cut off", assert_round_trip(code[:-1]))
    with pytest.raises(CompileError, match=r"byte 0: .*cut off"):
        decode(code[:-1])
    unknown = code[:256] + struct.pack("<II", 1 << 31, 0xFF << 7) * 2
    assert re.search(r"0  \.long 0x80000000, 0x00007F80  ; unknown ALU opcode", assert_round_trip(unknown))
    with pytest.raises(CompileError, match="byte 256: unknown ALU opcode"):
        decode(unknown)


def test_illegal_group_is_data_and_its_neighbors_are_not():
    text = "ALU\n0 x: MOV R0.x, R1.x\ny: MOV R0.y, R2.x VEC_120\n1 x: MOV R3.x, PV0.y\nEND"
    code = bytearray(assemble(text).code)
    code[256 + 8 + 6] &= ~0x1C  # clears the bank swizzle
    listing = assert_round_trip(bytes(code))
    assert re.search(r"0  \.long .*; read-port conflict", listing)
    assert "1  x: MOV         R3.x,  PV0.y" in listing
