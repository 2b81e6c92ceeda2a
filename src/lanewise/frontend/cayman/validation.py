"""Classify instructions as supported, and diagnose the unsupported ones."""

from collections.abc import Iterable, Iterator

from lanewise.frontend.cayman.alu import ALU_EMITTERS, CHAINED_EMITTERS, PREDICATE_EMITTERS
from lanewise.frontend.cayman.control_flow import LOOP_START, ErrorFactory
from lanewise.frontend.cayman.memory import decode_fetch_format, get_rat_atomic
from lanewise.frontend.cayman.multi_slot_alu import MULTI_SLOT_EMITTERS
from lanewise.isa.cayman import CaymanProgram, formats, opcodes
from lanewise.isa.cayman.constraints import AluSlotError, check_group
from lanewise.isa.cayman.opcodes import RAT_OPERATIONS, AluOpcode, CaymanOpcode
from lanewise.isa.cayman.program import (
    AluGroup,
    AluInstruction,
    CachedConstant,
    CaymanInstruction,
    GprOperand,
    InterpolatorInput,
    SpecialOperand,
)

_CONTROL_OPCODES = {
    "NOP", "END", "JUMP", "PUSH", "ELSE", "POP", LOOP_START, "LOOP_END", "LOOP_BREAK",
    "LOOP_CONTINUE", "WAIT_ACK", "LDS_DEALLOC", "SET_PRIORITY", "CALL_FS",
}  # fmt: skip
_CLAUSES_AND_EXPORTS = (formats.ALU_CLAUSE, formats.ALU_EXTENSION, formats.FETCH_CLAUSE, formats.EXPORT)
_STORE_OPERATIONS = ("STORE_DWORD", "STORE_RAW", "STORE_TYPED")
_FETCH_OPCODES = ("FETCH", "LD", "GET_TEXTURE_RESINFO", "SAMPLE", "SAMPLE_L", "SAMPLE_LB", "SAMPLE_LZ")
_ALU_OPCODES = {*ALU_EMITTERS, *PREDICATE_EMITTERS, *CHAINED_EMITTERS, *MULTI_SLOT_EMITTERS}
_ALU_OPCODES |= {"NOP", "MOVA_INT", "GROUP_BARRIER"}
# Fields whose nonzero values select unsupported features.
_UNSUPPORTED_FIELDS = (
    "condition", "src_rel", "dst_rel", "resource_index_mode", "sampler_index_mode", "alt_const",
    "endian_swap", "structured_read", "lds_req", "inst_mod",
)  # fmt: skip


def is_supported(opcode: CaymanOpcode) -> bool:
    name, form = opcode.name, opcode.form
    if isinstance(opcode, AluOpcode):
        return form is formats.LDS or name in _ALU_OPCODES
    if form is formats.RAT:
        operation = RAT_OPERATIONS[opcode.identity["sub_op"]]
        return operation in _STORE_OPERATIONS or get_rat_atomic(operation) is not None
    return name in _CONTROL_OPCODES or name in _FETCH_OPCODES or form in _CLAUSES_AND_EXPORTS


def get_coverage() -> dict[str, dict[str, bool]]:
    tables: dict[str, Iterable[CaymanOpcode]] = {
        "Control flow": opcodes.CONTROL, "ALU": opcodes.ALU, "Fetch": opcodes.FETCH,
        "Global data share": opcodes.GDS,
    }  # fmt: skip
    return {title: {row.mnemonic: is_supported(row) for row in table} for title, table in tables.items()}


def validate_instructions(program: CaymanProgram, make_error: ErrorFactory) -> None:
    """Raise for the first instruction of `program` that is illegal or unsupported."""

    def reject_unsupported(instruction: AluInstruction | CaymanInstruction, features: Iterator[str]) -> None:
        if not is_supported(instruction.opcode):
            raise make_error(instruction.offset, f"{instruction.opcode.mnemonic} is not executed")
        if feature := next(features, None):
            raise make_error(instruction.offset, f"{instruction.opcode.mnemonic} with {feature} is not executed")

    forwarded_slots: list[int] = []
    for part in program.iter_parts():
        if not isinstance(part, AluGroup):
            reject_unsupported(part, _find_unsupported_features(part))
            forwarded_slots = []
            continue
        for instruction in part.instructions:
            reject_unsupported(instruction, _find_unsupported_alu_features(instruction))
        try:
            check_group(part, forwarded_slots)
        except AluSlotError as error:
            raise make_error(error.offset, str(error)) from None
        forwarded_slots = [instruction.slot for instruction in part.instructions]


def _find_unsupported_features(instruction: CaymanInstruction) -> Iterator[str]:
    fields, form = instruction.fields, instruction.opcode.form
    yield from (name.upper() for name in _UNSUPPORTED_FIELDS if fields.get(name))
    if form is formats.VERTEX and not (fields["use_const_fields"] or decode_fetch_format(fields)):
        yield f"FORMAT({formats.DATA_FORMATS.get(fields['data_format'], fields['data_format'])})"
    if form is formats.RAT and fields["burst_count"]:
        yield "BRSTCNT"
    if form is formats.RAT and not fields["type"] & 1:
        yield "no index"


def _find_unsupported_alu_features(instruction: AluInstruction) -> Iterator[str]:
    name = instruction.opcode.name
    if name == "MOVA_INT" and instruction.fields["dst_gpr"]:
        yield "a destination other than A0.x"
    if (instruction.updates_predicate or instruction.mask_action) and not (
        name in PREDICATE_EMITTERS or name.startswith("PRED")
    ):
        yield "UPDATE_PRED or UPDATE_EXEC_MASK"
    for operand in (instruction.destination, *(source.operand for source in instruction.sources)):
        if isinstance(operand, GprOperand | CachedConstant) and operand.relative_to not in (None, "A0.x"):
            yield f"an operand relative to {operand.relative_to}"
        if isinstance(operand, CachedConstant) and (operand.lock.is_loop_relative or operand.lock.buffer_index_mode):
            yield "an indexed constant cache"
        if isinstance(operand, SpecialOperand) and not operand.name.startswith("Q"):
            yield operand.name
        if isinstance(operand, InterpolatorInput):
            yield "an interpolator's parameter"
