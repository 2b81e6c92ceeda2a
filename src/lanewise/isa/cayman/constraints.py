"""Validate an ALU group against the hardware's slot and read-port constraints."""

from collections.abc import Collection, Iterator, Sequence
from itertools import product

from lanewise.errors import CompileError
from lanewise.isa.cayman.formats import BANK_SWIZZLES, READ_CYCLES
from lanewise.isa.cayman.opcodes import RequiredSlots
from lanewise.isa.cayman.program import AluGroup, AluInstruction, CachedConstant, GprOperand, PreviousVector
from lanewise.isa.cayman.syntax import CHANNELS

CONSTANT_PORT_COUNT = 2
ALL_SLOTS = range(len(CHANNELS))  # raw data is assumed to forward every slot
_FIXED_SLOTS = {RequiredSlots.ONE: range(0), RequiredSlots.XYZ: range(3), RequiredSlots.ALL: ALL_SLOTS}


class AluSlotError(CompileError):
    """An error in the ALU instruction at byte `offset`."""

    def __init__(self, offset: int, cause: str) -> None:
        super().__init__(cause)
        self.offset = offset


Violations = Iterator[tuple[AluInstruction, str]]


def check_group(group: AluGroup, forwarded_slots: Collection[int]) -> None:
    """Raise AluSlotError if `group` is illegal. The previous group filled `forwarded_slots`."""
    for violations in (
        _find_missing_slots(group),
        _find_invalid_pv_reads(group, forwarded_slots),
        _find_state_conflicts(group),
        _find_constant_port_conflicts(group),
        _find_register_port_conflicts(group),
    ):
        for instruction, cause in violations:
            raise AluSlotError(instruction.offset, cause)


def _find_missing_slots(group: AluGroup) -> Violations:
    opcodes = {instruction.slot: instruction.opcode for instruction in group.instructions}
    for instruction in group.instructions:
        required_slots = instruction.opcode.required_slots
        slots = [instruction.slot ^ 1] if required_slots is RequiredSlots.PAIR else _FIXED_SLOTS[required_slots]
        if any(opcodes.get(slot) is not instruction.opcode for slot in slots):
            yield instruction, f"{instruction.opcode.mnemonic} must fill {required_slots.value}"


def _find_invalid_pv_reads(group: AluGroup, forwarded_slots: Collection[int]) -> Violations:
    for instruction in group.instructions:
        for source in instruction.sources:
            if isinstance(source.operand, PreviousVector) and source.operand.slot not in forwarded_slots:
                slot = CHANNELS[source.operand.slot]
                if forwarded_slots:
                    yield instruction, f"PV.{slot} has no value: the group before leaves slot {slot} empty"
                else:
                    yield instruction, "PV has no value in the first group of a clause"


def _find_state_conflicts(group: AluGroup) -> Violations:
    """Yield conflicts over the group's single predicate, mask and address register."""
    updating = [op for op in group.instructions if op.updates_predicate or op.mask_action]
    for instruction in updating[1:]:
        if instruction.opcode.required_slots is not RequiredSlots.PAIR or instruction.slot != updating[0].slot ^ 1:
            yield instruction, "only one instruction of a group may update the predicate or the mask"
    if any(instruction.opcode.name == "MOVA_INT" for instruction in group.instructions):
        for instruction in group.instructions:
            for operand in (instruction.destination, *(source.operand for source in instruction.sources)):
                if isinstance(operand, GprOperand | CachedConstant) and "A0" in (operand.relative_to or ""):
                    yield instruction, "A0.x cannot be used in the group whose MOVA_INT sets it"


def _find_constant_port_conflicts(group: AluGroup) -> Violations:
    halves = set()
    for instruction in group.instructions:
        for source in instruction.sources:
            if isinstance(constant := source.operand, CachedConstant):
                halves.add((constant.lock.cache, constant.index, constant.channel // 2))
        if len(halves) > CONSTANT_PORT_COUNT:
            cause = f"a group can read only {CONSTANT_PORT_COUNT} halves (xy or zw) of constants"
            yield instruction, f"constant read-port conflict: {cause}"


def _find_register_port_conflicts(group: AluGroup) -> Violations:
    instructions = group.instructions
    swizzles = [instruction.fields["bank_swizzle"] for instruction in instructions]
    for instruction, cause in _find_swizzle_conflicts(instructions, swizzles):
        yield instruction, f"read-port conflict: {cause}; {_suggest_bank_swizzles(instructions)}"


def _find_swizzle_conflicts(instructions: Sequence[AluInstruction], swizzles: Sequence[int]) -> Violations:
    """Yield read-port conflicts: in each of three cycles, a channel reads only one register."""
    ports: dict[tuple[int, int], GprOperand] = {}
    for instruction, swizzle in zip(instructions, swizzles, strict=True):
        for index, source in enumerate(instruction.sources):
            register = source.operand
            shares_first_read = index == 1 and register == instruction.sources[0].operand
            if isinstance(register, GprOperand) and not shares_first_read:
                cycle = READ_CYCLES[swizzle][index]
                owner = ports.setdefault((cycle, register.channel), register)
                if owner.number != register.number:
                    channel = CHANNELS[register.channel]
                    names = f"R{owner.number}.{channel} and R{register.number}.{channel}"
                    yield instruction, f"{names} are both read in cycle {cycle}"


def _suggest_bank_swizzles(instructions: Sequence[AluInstruction]) -> str:
    for swizzles in product(range(len(BANK_SWIZZLES)), repeat=len(instructions)):
        if not any(_find_swizzle_conflicts(instructions, swizzles)):
            return "these bank swizzles avoid it: " + ", ".join(
                f"{CHANNELS[instruction.slot]}: {BANK_SWIZZLES[swizzle]}"
                for instruction, swizzle in zip(instructions, swizzles, strict=True)
            )
    return "no bank swizzle avoids it, so split the group"
