"""The 16 Tahiti instruction encodings and their bit layouts."""

from enum import Enum

from lanewise.isa.bitfields import BitField, WordLayout, bits, fixed_bits


class Encoding(Enum):
    # Where two share leading bits the longer prefix comes first, as decoding takes the first match.
    SOP1 = "sop1"
    SOPC = "sopc"
    SOPP = "sopp"
    SOPK = "sopk"
    SOP2 = "sop2"
    SMRD = "smrd"
    VOP1 = "vop1"
    VOPC = "vopc"
    VOP2 = "vop2"
    VOP3 = "vop3"
    VINTRP = "vintrp"
    DS = "ds"
    MUBUF = "mubuf"
    MTBUF = "mtbuf"
    MIMG = "mimg"
    EXP = "exp"


def _dword1_bits(high: int, low: int | None = None) -> BitField:
    return bits(high + 32, None if low is None else low + 32)


_VOP3 = {
    "tag": fixed_bits(31, 26, 0b110100),
    "op": bits(25, 17),
    "dst": bits(7, 0),
    "src0": _dword1_bits(8, 0),
    "src1": _dword1_bits(17, 9),
    "src2": _dword1_bits(26, 18),
    "omod": _dword1_bits(28, 27),
    "src0_neg": _dword1_bits(29),
    "src1_neg": _dword1_bits(30),
    "src2_neg": _dword1_bits(31),
}
_DS = {
    "tag": fixed_bits(31, 26, 0b110110),
    "op": bits(25, 18),
    "gds": bits(17),
    "address": _dword1_bits(7, 0),
    "data0": _dword1_bits(15, 8),
    "data1": _dword1_bits(23, 16),
    "dst": _dword1_bits(31, 24),
}
_BUFFER = {
    "offset": bits(11, 0),
    "offen": bits(12),
    "idxen": bits(13),
    "glc": bits(14),
    "addr64": bits(15),
    "address": _dword1_bits(7, 0),
    "data": _dword1_bits(15, 8),
    "resource": _dword1_bits(20, 16),
    "slc": _dword1_bits(22),
    "tfe": _dword1_bits(23),
    "soffset": _dword1_bits(31, 24),
}

LAYOUTS = {
    Encoding.SOP1: WordLayout(
        32, tag=fixed_bits(31, 23, 0b101111101), dst=bits(22, 16), op=bits(15, 8), src0=bits(7, 0)
    ),
    Encoding.SOPC: WordLayout(
        32, tag=fixed_bits(31, 23, 0b101111110), op=bits(22, 16), src1=bits(15, 8), src0=bits(7, 0)
    ),
    Encoding.SOPP: WordLayout(
        32, tag=fixed_bits(31, 23, 0b101111111), op=bits(22, 16), imm=bits(15, 0)
    ),
    Encoding.SOPK: WordLayout(
        32, tag=fixed_bits(31, 28, 0b1011), op=bits(27, 23), dst=bits(22, 16), imm=bits(15, 0)
    ),
    Encoding.SOP2: WordLayout(
        32, tag=fixed_bits(31, 30, 0b10), op=bits(29, 23), dst=bits(22, 16), src1=bits(15, 8),
        src0=bits(7, 0),
    ),
    Encoding.SMRD: WordLayout(
        32, tag=fixed_bits(31, 27, 0b11000), op=bits(26, 22), dst=bits(21, 15), base=bits(14, 9),
        immediate=bits(8), offset=bits(7, 0),
    ),
    Encoding.VOP1: WordLayout(
        32, tag=fixed_bits(31, 25, 0b0111111), dst=bits(24, 17), op=bits(16, 9), src0=bits(8, 0)
    ),
    Encoding.VOPC: WordLayout(
        32, tag=fixed_bits(31, 25, 0b0111110), op=bits(24, 17), src1=bits(16, 9), src0=bits(8, 0)
    ),
    Encoding.VOP2: WordLayout(
        32, tag=fixed_bits(31, 31, 0), op=bits(30, 25), dst=bits(24, 17), src1=bits(16, 9),
        src0=bits(8, 0),
    ),
    Encoding.VOP3: WordLayout(
        64, **_VOP3, src0_abs=bits(8), src1_abs=bits(9), src2_abs=bits(10), clamp=bits(11)
    ),
    Encoding.VINTRP: WordLayout(
        32, tag=fixed_bits(31, 26, 0b110010), dst=bits(25, 18), op=bits(17, 16),
        attribute=bits(15, 8), src0=bits(7, 0),
    ),
    Encoding.DS: WordLayout(64, **_DS, offset=bits(15, 0)),
    Encoding.MUBUF: WordLayout(
        64, **_BUFFER, tag=fixed_bits(31, 26, 0b111000), op=bits(24, 18), lds=bits(16)
    ),
    Encoding.MTBUF: WordLayout(
        64, **_BUFFER, tag=fixed_bits(31, 26, 0b111010), nfmt=bits(25, 23), dfmt=bits(22, 19),
        op=bits(18, 16),
    ),
    Encoding.MIMG: WordLayout(
        64, tag=fixed_bits(31, 26, 0b111100), slc=bits(25), op=bits(24, 18), lwe=bits(17),
        tfe=bits(16), r128=bits(15), da=bits(14), glc=bits(13), unorm=bits(12), dmask=bits(11, 8),
        address=_dword1_bits(7, 0), data=_dword1_bits(15, 8), resource=_dword1_bits(20, 16),
        sampler=_dword1_bits(25, 21),
    ),
    Encoding.EXP: WordLayout(
        64, tag=fixed_bits(31, 26, 0b111110), vm=bits(12), done=bits(11), compr=bits(10),
        target=bits(9, 4), enable=bits(3, 0), src0=_dword1_bits(7, 0), src1=_dword1_bits(15, 8),
        src2=_dword1_bits(23, 16), src3=_dword1_bits(31, 24),
    ),
}  # fmt: skip

# VOP3 with a second result, and DS with two addresses, divide the same bits differently.
VOP3_WITH_CARRY = WordLayout(64, **_VOP3, carry=bits(14, 8))
DS_WITH_TWO_OFFSETS = WordLayout(64, **_DS, offset1=bits(15, 8), offset0=bits(7, 0))

# Where the opcodes of the short vector encodings start among those of VOP3.
VOP3_BASE = {Encoding.VOPC: 0, Encoding.VOP2: 256, Encoding.VOP1: 384}

# These fields leave out the low bits of an aligned register's number.
IMPLICIT_LOW_BITS = {"base": 1, "resource": 2, "sampler": 2}

# A 32-bit instruction may be followed by a literal, which we treat as its second dword.
LITERAL_FIELD = _dword1_bits(31, 0)
