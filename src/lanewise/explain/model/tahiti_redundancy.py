"""Finds avoidable Tahiti vector instructions: uniform ones and redundant ones."""

import re
from collections.abc import Iterator
from itertools import count

from lanewise.frontend.tahiti import def_use
from lanewise.frontend.tahiti.program import TahitiBasicBlock, TahitiProgram
from lanewise.isa.tahiti import EXEC, ConstantSource, TahitiInstruction, VgprRange

# The vector registers that are equal in all lanes, and the masks that hold all lanes or none.
UniformRegisters = frozenset[int]
_EXEC_REGISTERS = frozenset(def_use.get_register_numbers(EXEC))
_MASK_LOGIC = re.compile(r"s_(mov|not|wqm|cselect|(n?and|n?or|xn?or|andn2|orn2)(_saveexec)?)_b64")
_LANE_DEPENDENT = re.compile(r"v_(mbcnt|interp|writelane|read(first)?lane|movrel|nop|clrexcp)")
_TAKES_MASK = ("v_cndmask_b32", "v_addc_u32", "v_subb_u32", "v_subbrev_u32")
# The scalar unit has no floating point, and no high half of a product.
_HAS_SCALAR_FORM = re.compile(
    r"v_(add|sub|and|or|xor|not|lsh|ashr|bfe|bfm|bfrev|min|max|mul_lo|cndmask|cmp_)\w*_[biu]32"
)
_COMMUTATIVE = re.compile(r"v_(add|mul|and|or|xor|min|max)_(?!legacy)")
_UNIFORM_MASKS = (0, 2**64 - 1)


def _is_zeroing(op: TahitiInstruction) -> bool:
    return op.name == "v_xor_b32" and op.operands["src0"] == op.operands["src1"]


def _is_uniform(op: TahitiInstruction, uniform: UniformRegisters) -> bool:
    """Return whether all results of `op` are uniform, given the `uniform` registers."""
    is_logic = bool(_MASK_LOGIC.fullmatch(op.name))
    if not is_logic and (not op.name.startswith("v_") or _LANE_DEPENDENT.match(op.name)):
        return False
    if (not is_logic or "saveexec" in op.name) and not uniform >= _EXEC_REGISTERS:
        return False
    for role, operand in op.operands.items():
        location = operand.location
        is_mask = is_logic or (role == "src2" and op.name in _TAKES_MASK)
        if operand.is_read and (is_mask or isinstance(location, VgprRange)) and not _is_zeroing(op):
            if isinstance(location, ConstantSource):
                if location.bits not in _UNIFORM_MASKS:
                    return False
            elif not uniform.issuperset(def_use.get_register_numbers(location)):
                return False
    implicit_source = op.opcode.implicit_source
    return not implicit_source or uniform.issuperset(def_use.get_register_numbers(implicit_source))


def _propagate_uniformity(op: TahitiInstruction, uniform: UniformRegisters) -> UniformRegisters:
    written = def_use.get_written_registers(op)
    return uniform.union(written) if _is_uniform(op, uniform) else uniform.difference(written)


def find_uniform_instructions(program: TahitiProgram) -> list[TahitiInstruction]:
    """Find vector arithmetic that has a uniform result and a scalar equivalent."""
    states, pending = {program.entry: _EXEC_REGISTERS}, {program.entry}
    while pending:
        uniform, block = states[address := pending.pop()], program.blocks[address]
        for op in block.instructions:
            uniform = _propagate_uniformity(op, uniform)
        for successor in block.successors:
            if (merged := states.get(successor, uniform) & uniform) != states.get(successor):
                states[successor] = merged
                pending.add(successor)
    instructions = []
    for address, uniform in sorted(states.items()):
        for op in program.blocks[address].instructions:
            if _HAS_SCALAR_FORM.fullmatch(op.name) and not _is_zeroing(op) and _is_uniform(op, uniform):
                instructions.append(op)
            uniform = _propagate_uniformity(op, uniform)
    return instructions


class _LocalValueNumbering:
    """Value numbering in which a value is the sorted tuple of the terms that it sums."""

    def __init__(self) -> None:
        self._next_number, self._register_values = count(), dict[int, tuple[int, ...]]()
        self._terms: dict[object, int] = {}

    def intern_term(self, expression: object) -> tuple[int, ...]:
        return (self._terms.setdefault(expression, next(self._next_number)),)

    def read_register(self, number: int) -> tuple[int, ...]:
        return self._register_values.setdefault(number, (next(self._next_number),))

    def read_operand(self, op: TahitiInstruction, role: str) -> tuple[int, ...]:
        operand = op.operands[role]
        if isinstance(operand.location, ConstantSource):
            value = self.intern_term(operand.location) if operand.location.bits else ()
        else:
            words = [self.read_register(number) for number in def_use.get_register_numbers(operand.location)]
            value = words[0] if len(words) == 1 else self.intern_term(tuple(words) or object())
        signs = operand.absolute, operand.negated
        return self.intern_term((value, signs)) if any(signs) else value

    def number_result(self, op: TahitiInstruction) -> tuple[int, ...] | None:
        """Return the value of `op`, if it is a pure function that writes one vector register."""
        target = op.operands.get("dst")
        if not (op.name.startswith("v_") and target and isinstance(target.location, VgprRange)):
            return None
        if target.location.count > 1 or target.is_read or _LANE_DEPENDENT.match(op.name):
            return None
        if op.opcode.implicit_source or any(op.modifiers.values()):
            return None
        sources = [self.read_operand(op, role) for role in op.operands if role.startswith("src")]
        if _is_zeroing(op):
            return ()
        # A mask as a term is 1 in the lanes that it holds, as a carry is.
        if op.name in ("v_mov_b32", "v_add_i32", "v_addc_u32"):
            return tuple(sorted(sum(sources, ())))
        if op.name == "v_cndmask_b32" and sources[:2] == [(), self.intern_term(ConstantSource(1))]:
            return sources[2]
        return self.intern_term((op.name, *(sorted(sources) if _COMMUTATIVE.match(op.name) else sources)))

    def record_writes(self, op: TahitiInstruction, result: tuple[int, ...] | None) -> None:
        for number in def_use.get_written_registers(op):
            self._register_values.pop(number, None)
        if result is not None:
            value = result if len(result) <= 8 else self.intern_term(result)  # each addition may double the terms
            self._register_values[def_use.get_register_numbers(op.operands["dst"].location)[0]] = value


def _find_redundant_in_block(block: TahitiBasicBlock) -> Iterator[tuple[TahitiInstruction, TahitiInstruction]]:
    numbering, first = _LocalValueNumbering(), dict[tuple[int, ...], TahitiInstruction]()
    for op in block.instructions:
        result = numbering.number_result(op)
        if result and op.name != "v_mov_b32" and first.setdefault(result, op) is not op:
            yield first[result], op
        numbering.record_writes(op, result)
        if _EXEC_REGISTERS.intersection(def_use.get_written_registers(op)):  # newly enabled lanes hold other values
            numbering, first = _LocalValueNumbering(), {}


def find_redundant_instructions(program: TahitiProgram) -> list[tuple[TahitiInstruction, TahitiInstruction]]:
    """Find pairs in one basic block that compute the same value, up to reassociation."""
    return [pair for _, block in sorted(program.blocks.items()) for pair in _find_redundant_in_block(block)]
