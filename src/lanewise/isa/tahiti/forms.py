"""Instruction forms: an opcode in one encoding, with the constraints between its operands."""

from collections.abc import Sequence
from functools import cache

from lanewise.errors import CompileError
from lanewise.isa.bitfields import WordLayout
from lanewise.isa.tahiti.encodings import DS_WITH_TWO_OFFSETS, LAYOUTS, VOP3_WITH_CARRY, Encoding
from lanewise.isa.tahiti.memory_operands import OPERAND_AFFECTING_MODIFIERS, resolve_operand_specs
from lanewise.isa.tahiti.modifiers import get_modifier_codec
from lanewise.isa.tahiti.opcodes import TahitiOpcode
from lanewise.isa.tahiti.operand_codecs import EncodedOperand, OperandCodec, make_operand_codec

_INLINE_ZERO = 0x80


class InstructionForm:
    def __init__(self, opcode: TahitiOpcode, encoding: Encoding, number: int) -> None:
        self.opcode = opcode
        self.encoding = encoding
        self.number = number
        self.layout = layout = _select_layout(opcode, encoding)
        self.bits = layout.encode({"op": number} if "op" in layout.fields else {})
        is_vop3 = encoding is Encoding.VOP3
        names = _get_output_modifiers(opcode, layout) if is_vop3 else opcode.modifiers
        self.modifiers = get_modifier_codec(layout, names)
        self.suffix = "" if opcode.vop3_number is None else "_e64" if is_vop3 else "_e32"
        # AMD's compiler puts an inline zero in the unused third source of opcodes that exist only
        # as VOP3. LLVM leaves the field clear.
        has_two_sources = opcode.encoding is Encoding.VOP3 and opcode.parameters[-1].role == "src1"
        self.amd_filler_bits = _INLINE_ZERO << layout.fields["src2"].low if has_two_sources else 0
        self._uses_constant_bus = encoding.name.startswith("VOP")
        self._operand_modifier_mask = sum(layout.fields[n].mask for n in names if n in OPERAND_AFFECTING_MODIFIERS)
        self._codecs: dict[int, tuple[OperandCodec, ...]] = {}

    def get_operand_codecs(self, word: int) -> tuple[OperandCodec, ...]:
        """Return the codec of each operand, given the modifiers in `word`."""
        key = word & self._operand_modifier_mask
        codecs = self._codecs.get(key)
        if codecs is None:
            parameters = resolve_operand_specs(self.opcode, self.modifiers.decode_bits(key)[0])
            codecs = self._codecs[key] = tuple(make_operand_codec(parameter, self.layout) for parameter in parameters)
        return codecs

    def encode_word(self, modifier_bits: int, operands: Sequence[EncodedOperand]) -> tuple[int, int]:
        """Return the word and its byte size. Raise CompileError if the `operands` conflict."""
        word = self.bits | modifier_bits
        literal = bus_source = None
        may_conflict = self.opcode.implicit_source is not None
        for operand in operands:
            word |= operand.bits
            if operand.literal is not None:
                if literal is not None and literal != operand.literal:
                    raise CompileError("an instruction has room for only one literal")
                literal = operand.literal
            if operand.bus_source is not None:
                may_conflict = may_conflict or bus_source is not None
                bus_source = operand.bus_source
        if may_conflict and self._uses_constant_bus:
            self._check_constant_bus(operands)
        if self.encoding is Encoding.EXP and self.modifiers.decode_bits(modifier_bits)[0]["compr"]:
            _check_packed_pairs(operands)
        return word, self.layout.size if literal is None else 8

    def _check_constant_bus(self, operands: Sequence[EncodedOperand]) -> None:
        if self.opcode.name == "v_writelane_b32" and operands[-1].bus_source == "m0":
            return  # a lane number in M0 has a path of its own
        sources = {operand.bus_source for operand in operands if operand.bus_source is not None}
        if self.opcode.implicit_source:
            sources.add(str(self.opcode.implicit_source))
        if len(sources) > 1:
            raise CompileError(
                "the constant bus carries one scalar register or literal per instruction, "
                f"and this one reads {' and '.join(sorted(sources))}"
            )


def _check_packed_pairs(operands: Sequence[EncodedOperand]) -> None:
    for first, second in (operands[1:3], operands[3:5]):
        if second.text not in ("off", first.text):
            raise CompileError("with compr each register is written twice, as in v0, v0, v1, v1")


def _select_layout(opcode: TahitiOpcode, encoding: Encoding) -> WordLayout:
    if encoding is Encoding.VOP3 and any(parameter.role == "carry" for parameter in opcode.parameters):
        return VOP3_WITH_CARRY
    return DS_WITH_TWO_OFFSETS if "offset1" in opcode.modifiers else LAYOUTS[encoding]


def _get_output_modifiers(opcode: TahitiOpcode, layout: WordLayout) -> tuple[str, ...]:
    if opcode.encoding is Encoding.VOPC or not any(parameter.type.is_float for parameter in opcode.parameters):
        return ()
    return tuple(name for name in ("clamp", "omod") if name in layout.fields)


@cache
def get_forms(opcode: TahitiOpcode) -> tuple[InstructionForm, ...]:
    """Return the forms of `opcode`, shortest first."""
    short = InstructionForm(opcode, opcode.encoding, opcode.number)
    if opcode.vop3_number is None:
        return (short,)
    return short, InstructionForm(opcode, Encoding.VOP3, opcode.vop3_number)
