"""The Cayman instruction formats: the bit layout and listing syntax of each.

Control-flow and ALU words have 64 bits, and fetches 128. The fields `op` and `sub_op` identify an
instruction.
"""

from lanewise.isa.bitfields import BitField, WordLayout, bits
from lanewise.isa.cayman.syntax import (
    AlternativeSyntax,
    CacheLockSyntax,
    CaymanFormat,
    KeywordSyntax,
    MemoryTargetSyntax,
    NumberSyntax,
    SplitFieldSyntax,
    SwizzleSyntax,
    SyntaxElement,
    UnnormalizedSyntax,
)

SLOT_BYTES = 8  # the unit of every address in control flow
FETCH_BYTES = 16
PROGRAM_ALIGNMENT = 256

# The cycle in which each of the three sources is read, by bank swizzle.
READ_CYCLES = ((0, 1, 2), (0, 2, 1), (1, 2, 0), (1, 0, 2), (2, 0, 1), (2, 1, 0))
BANK_SWIZZLES = tuple("VEC_" + "".join(map(str, cycles)) for cycles in READ_CYCLES)
# What happens to a lane whose test fails under UPDATE_EXEC_MASK.
MASK_ACTIONS = ("DEACTIVATE", "BREAK", "CONTINUE", "KILL")
CONDITIONS = ("ACTIVE", "FALSE", "BOOL", "NOT_BOOL")
FETCH_TYPES = ("VERTEX_DATA", "INSTANCE_DATA", "NO_INDEX_OFFSET")
NUMBER_FORMATS = ("NORM", "INT", "SCALED")
WRITE_TYPES = ("WRITE", "WRITE_IND", "WRITE_ACK", "WRITE_IND_ACK")
DATA_FORMATS = {
    0x01: "8",
    0x05: "16",
    0x06: "16_FLOAT",
    0x07: "8_8",
    0x0D: "32",
    0x0E: "32_FLOAT",
    0x0F: "16_16",
    0x10: "16_16_FLOAT",
    0x19: "2_10_10_10",
    0x1A: "8_8_8_8",
    0x1B: "10_10_10_2",
    0x1D: "32_32",
    0x1E: "32_32_FLOAT",
    0x1F: "16_16_16_16",
    0x20: "16_16_16_16_FLOAT",
    0x22: "32_32_32_32",
    0x23: "32_32_32_32_FLOAT",
    0x2C: "8_8_8",
    0x2D: "16_16_16",
    0x2E: "16_16_16_FLOAT",
    0x2F: "32_32_32",
    0x30: "32_32_32_FLOAT",
}


def align_up(offset: int, alignment: int) -> int:
    return offset + -offset % alignment


def _make_enum_syntax(field: str, template: str, names: tuple[str, ...], omit: int = 0) -> NumberSyntax:
    return NumberSyntax(field, template, names=dict(enumerate(names)), omit=omit)


# Control flow

_BARRIER = {"barrier": 1}
_NO_BARRIER = KeywordSyntax("barrier", {0: "NO_BARRIER"})
_VALID_PIX = KeywordSyntax("valid_pixel", {1: "VALID_PIX"})
_VPM = KeywordSyntax("valid_pixel", {1: "VPM"})
_ADDRESS = NumberSyntax("address", "ADDR({})", omit=None)
_COUNT = NumberSyntax("count", "CNT({})", bias=1, omit=None)
_POP_COUNT = NumberSyntax("pop_count", "POP_CNT({})")
_LOOP_CONSTANT = NumberSyntax("cf_const", "i{}", omit=None)
_CONTROL_COMMON = {"valid_pixel": bits(52), "op": bits(61, 54), "barrier": bits(63)}
_CONTROL_WORD1 = {
    "pop_count": bits(34, 32),
    "cf_const": bits(39, 35),
    "condition": bits(41, 40),
    "count": bits(47, 42),
    **_CONTROL_COMMON,
}
_CONTROL = WordLayout(64, address=bits(23, 0), jumptable_sel=bits(26, 24), **_CONTROL_WORD1)


def _make_control_format(*modifiers: SyntaxElement, layout: WordLayout = _CONTROL, colon: bool = False) -> CaymanFormat:
    common = (_make_enum_syntax("condition", "COND({})", CONDITIONS), _NO_BARRIER, _VALID_PIX, _VPM)
    return CaymanFormat(layout, (), (*modifiers, *common), colon=colon, defaults=_BARRIER)


BASIC_CONTROL = _make_control_format(_POP_COUNT, NumberSyntax("address", "ADDR({})"))
BRANCH = _make_control_format(_POP_COUNT, NumberSyntax("pop_count", "({})"), _ADDRESS)
LOOP_START = _make_control_format(_LOOP_CONSTANT, NumberSyntax("address", "FAIL_JUMP_ADDR({})", omit=None))
LOOP_END = _make_control_format(_LOOP_CONSTANT, NumberSyntax("address", "PASS_JUMP_ADDR({})", omit=None))
FETCH_CLAUSE = _make_control_format(_ADDRESS, _COUNT, colon=True)
GDS_CLAUSE = _make_control_format(_ADDRESS, _COUNT, colon=True)
WAVE_SYNC = _make_control_format(
    _make_enum_syntax("gws_op", "GWS({})", ("SEMA_V", "SEMA_P", "BARRIER", "INIT")),
    layout=WordLayout(
        64,
        value=bits(9, 0),
        resource=bits(20, 16),
        sign=bits(25),
        value_index_mode=bits(27, 26),
        resource_index_mode=bits(29, 28),
        gws_op=bits(31, 30),
        **_CONTROL_WORD1,
    ),
)


def _make_cache_lock_fields(first_cache: int) -> dict[str, BitField]:
    return {
        f"kcache_bank{first_cache}": bits(25, 22),
        f"kcache_bank{first_cache + 1}": bits(29, 26),
        f"kcache_mode{first_cache}": bits(31, 30),
        f"kcache_mode{first_cache + 1}": bits(33, 32),
        f"kcache_line{first_cache}": bits(41, 34),
        f"kcache_line{first_cache + 1}": bits(49, 42),
        "op": bits(61, 58),
        "barrier": bits(63),
    }


ALU_CLAUSE = CaymanFormat(
    WordLayout(
        64,
        address=bits(21, 0),
        count=bits(56, 50),
        alt_const=bits(57),
        whole_quad=bits(62),
        **_make_cache_lock_fields(0),
    ),
    modifiers=(_ADDRESS, _COUNT, CacheLockSyntax(0), CacheLockSyntax(1), _NO_BARRIER),
    colon=True,
    defaults=_BARRIER,
)
ALU_EXTENSION = CaymanFormat(
    WordLayout(
        64,
        **{f"kcache_index_mode{cache}": BitField(4 + 2 * cache, 2) for cache in range(4)},
        **_make_cache_lock_fields(2),
    ),
    modifiers=(CacheLockSyntax(2), CacheLockSyntax(3), _NO_BARRIER),
    colon=True,
    defaults=_BARRIER,
)

_OUTPUT = {
    "type": bits(14, 13),
    "src_gpr": bits(21, 15),
    "src_rel": bits(22),
    "index_gpr": bits(29, 23),
    "elem_size": bits(31, 30),
    "burst_count": bits(51, 48),
    "eop": bits(53),  # Cayman ignores it, but LLVM sets it on a shader's last export
    "mark": bits(62),
    **_CONTROL_COMMON,
}
_BURST = NumberSyntax("burst_count", "BRSTCNT({})")
EXPORT = CaymanFormat(
    WordLayout(64, array_base=bits(12, 0), src_sel=bits(43, 32), **_OUTPUT),
    (
        AlternativeSyntax(
            NumberSyntax("array_base", "PIX{}", omit=None, implies={"type": 0}),
            NumberSyntax("array_base", "POS{}", omit=None, implies={"type": 1}, bias=-60),
            NumberSyntax("array_base", "PARAM{}", omit=None, implies={"type": 2}),
        ),
        SwizzleSyntax("src"),
    ),
    (_BURST, _NO_BARRIER, _VPM, _VALID_PIX),
    colon=True,
    defaults=_BARRIER,
    reserved={"type": (3,)},
)


def _make_memory_write_format(target: MemoryTargetSyntax, write_type: int, **fields: BitField) -> CaymanFormat:
    return CaymanFormat(
        WordLayout(64, array_size=bits(43, 32), mask=bits(47, 44), **fields, **_OUTPUT),
        (target, SwizzleSyntax("src", count=0)),
        (_make_enum_syntax("type", "TYPE({})", WRITE_TYPES, write_type), _BURST, _NO_BARRIER, _VPM, _VALID_PIX),
        colon=True,
        defaults={"type": write_type, **_BARRIER},
    )


MEMORY_WRITE = _make_memory_write_format(MemoryTargetSyntax("BASE", "array_base"), 0, array_base=bits(12, 0))
RAT = _make_memory_write_format(
    MemoryTargetSyntax("RAT", "resource"),
    1,
    resource=bits(3, 0),
    sub_op=bits(9, 4),
    resource_index_mode=bits(12, 11),
)

# ALU. Operands depend on the rest of the group, so `alu_syntax` parses and formats them.

LDS_OFFSET = SplitFieldSyntax("offset", 6)
_SOURCE_BIT_OFFSETS = (0, 13, 32)
_ALU_COMMON = {
    "index_mode": bits(28, 26),
    "pred_sel": bits(30, 29),
    "last": bits(31),
    "bank_swizzle": bits(52, 50),
    "slot": bits(62, 61),
}
_DESTINATION = {"dst_gpr": bits(59, 53), "dst_rel": bits(60), "clamp": bits(63)}


def _make_alu_format(source_count: int, negatable: bool, *modifiers: SyntaxElement, **fields: BitField) -> CaymanFormat:
    for index, low in enumerate(_SOURCE_BIT_OFFSETS[:source_count]):
        fields[f"src{index}_sel"] = BitField(low, 9)
        fields[f"src{index}_rel"] = BitField(low + 9, 1)
        fields[f"src{index}_chan"] = BitField(low + 10, 2)
        if negatable:
            fields[f"src{index}_neg"] = BitField(low + 12, 1)
    return CaymanFormat(
        WordLayout(64, **fields, **_ALU_COMMON),
        modifiers=(
            KeywordSyntax("bank_swizzle", dict(list(enumerate(BANK_SWIZZLES))[1:])),
            *modifiers,
            KeywordSyntax("pred_sel", {2: "PRED_SEL_ZERO", 3: "PRED_SEL_ONE"}),
        ),
        reserved={"bank_swizzle": (6, 7), "pred_sel": (1,)},
    )


OP2 = _make_alu_format(
    2,
    True,
    KeywordSyntax("update_exec_mask", {1: "UPDATE_EXEC_MASK"}),
    KeywordSyntax("omod", dict(list(enumerate(MASK_ACTIONS))[1:])),
    KeywordSyntax("update_pred", {1: "UPDATE_PRED"}),
    src0_abs=bits(32),
    src1_abs=bits(33),
    update_exec_mask=bits(34),
    update_pred=bits(35),
    write=bits(36),
    omod=bits(38, 37),  # the action on failing lanes under UPDATE_EXEC_MASK, otherwise a scale
    op=bits(49, 39),
    **_DESTINATION,
)
OP3 = _make_alu_format(3, True, op=bits(49, 45), **_DESTINATION)
LDS = _make_alu_format(
    3,
    False,
    LDS_OFFSET,
    op=bits(49, 45),
    sub_op=bits(58, 53),
    **dict(zip(LDS_OFFSET.fields, map(bits, (59, 44, 60, 63, 12, 25)), strict=True)),
)

# Fetches

_FETCH_SOURCE = {
    "op": bits(4, 0),
    "whole_quad": bits(7),
    "src_gpr": bits(22, 16),
    "src_rel": bits(23),
    "dst_sel": bits(52, 41),
}
_FETCH_DESTINATION = {"dst_gpr": bits(38, 32), "dst_rel": bits(39)}
_ELEMENT_FORMAT = {
    "data_format": bits(59, 54),
    "num_format": bits(61, 60),
    "signed": bits(62),
    "srf_mode": bits(63),
    "endian_swap": bits(81, 80),
    "lds_req": bits(30),
    "coalesced_read": bits(31),
}
_ELEMENT_MODIFIERS = (
    _make_enum_syntax("num_format", "NUM_FORMAT({})", NUMBER_FORMATS),
    _make_enum_syntax("signed", "FORMAT_COMP({})", ("UNSIGNED", "SIGNED")),
    _make_enum_syntax("endian_swap", "ENDIAN_SWAP({})", ("NONE", "8IN16", "8IN32")),
)

TEXTURE = CaymanFormat(
    WordLayout(
        128,
        inst_mod=bits(6, 5),
        resource=bits(15, 8),
        alt_const=bits(24),
        resource_index_mode=bits(26, 25),
        sampler_index_mode=bits(28, 27),
        lod_bias=bits(59, 53, signed=True),
        normalized=bits(63, 60),
        offset_x=bits(68, 64, signed=True),  # in half texels
        offset_y=bits(73, 69, signed=True),
        offset_z=bits(78, 74, signed=True),
        sampler=bits(83, 79),
        src_sel=bits(95, 84),
        **_FETCH_SOURCE,
        **_FETCH_DESTINATION,
    ),
    (
        SwizzleSyntax("dst"),
        SwizzleSyntax("src"),
        NumberSyntax("resource", "t{}", omit=None),
        NumberSyntax("sampler", "s{}", omit=None),
    ),
    (UnnormalizedSyntax(),),
    defaults={"normalized": 0b1111},
)


def _make_vertex_format(destination: SyntaxElement, **fields: BitField) -> CaymanFormat:
    return CaymanFormat(
        WordLayout(
            128,
            fetch_type=bits(6, 5),
            resource=bits(15, 8),
            src_sel=bits(27, 24),
            structured_read=bits(29, 28),
            use_const_fields=bits(53),  # take the format from the buffer's descriptor
            offset=bits(79, 64),
            const_buf_no_stride=bits(82),
            alt_const=bits(84),
            resource_index_mode=bits(86, 85),
            **fields,
            **_FETCH_SOURCE,
            **_ELEMENT_FORMAT,
        ),
        (destination, SwizzleSyntax("src", count=2, width=2), NumberSyntax("resource", "fc{}", omit=None)),
        (
            NumberSyntax("data_format", "FORMAT({})", names=DATA_FORMATS, omit=None, implies={"use_const_fields": 0}),
            NumberSyntax("offset", "OFFSET({})"),
            *_ELEMENT_MODIFIERS,
            _make_enum_syntax("fetch_type", "FETCH_TYPE({})", FETCH_TYPES),
        ),
        defaults={"use_const_fields": 1},
    )


VERTEX = _make_vertex_format(SwizzleSyntax("dst"), **_FETCH_DESTINATION)
SEMANTIC = _make_vertex_format(NumberSyntax("semantic", "SEM{}", omit=None), semantic=bits(39, 32))
MEMORY_READ = CaymanFormat(
    WordLayout(
        128,
        elem_size=bits(6, 5),
        sub_op=bits(10, 8),
        uncached=bits(11),
        indexed=bits(12),
        src_sel_y=bits(14, 13),
        src_sel=bits(25, 24),
        burst_count=bits(29, 26),
        array_base=bits(76, 64),
        array_size=bits(95, 84),
        **_FETCH_SOURCE,
        **_FETCH_DESTINATION,
        **_ELEMENT_FORMAT,
    ),
    (SwizzleSyntax("dst"), SwizzleSyntax("src", count=1, width=2)),
    (NumberSyntax("data_format", "FORMAT({})", names=DATA_FORMATS), *_ELEMENT_MODIFIERS, _BURST),
)
GDS = CaymanFormat(
    WordLayout(
        128,
        op=bits(4, 0),
        mem_op=bits(10, 8),
        src_gpr=bits(17, 11),
        src_rel_mode=bits(19, 18),
        src_sel=bits(28, 20),
        dst_gpr=bits(38, 32),
        dst_rel_mode=bits(40, 39),
        sub_op=bits(46, 41),
        second_gpr=bits(54, 48),
        resource_index_mode=bits(57, 56),
        resource=bits(61, 58),
        alloc_consume=bits(62),
        bcast_first_req=bits(63),
        dst_sel=bits(75, 64),
    ),
    (SwizzleSyntax("dst"), SwizzleSyntax("src", count=3)),
)

# The bytes that CNT counts, for each instruction that starts a clause.
CLAUSE_UNIT_BYTES = {ALU_CLAUSE: SLOT_BYTES, FETCH_CLAUSE: FETCH_BYTES, GDS_CLAUSE: FETCH_BYTES}
