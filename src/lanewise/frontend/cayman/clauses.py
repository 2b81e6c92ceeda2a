"""Lift one ALU clause: operands, slots, predication and the LDS output queues."""

from collections.abc import Sequence

from lanewise.builtins.math.floats import fabs, to_bits
from lanewise.frontend.cayman import alu, memory, multi_slot_alu
from lanewise.frontend.cayman.bindings import CaymanBindings
from lanewise.frontend.cayman.control_flow import ErrorFactory
from lanewise.frontend.cayman.registers import CaymanRegisterFile
from lanewise.ir import BOOL, F32, I32, I64, Op, Value
from lanewise.ir.words import split_words
from lanewise.isa.cayman import formats
from lanewise.isa.cayman.opcodes import AluSourceType, RequiredSlots
from lanewise.isa.cayman.program import (
    AluGroup,
    AluInstruction,
    AluSource,
    CachedConstant,
    GprOperand,
    ImmediateOperand,
    PreviousVector,
    SpecialOperand,
)


class AluClauseLifter:
    def __init__(self, registers: CaymanRegisterFile, bindings: CaymanBindings, make_error: ErrorFactory) -> None:
        self.builder, self.registers, self.bindings = registers.builder, registers, bindings
        self.make_error = make_error
        self.previous_results: dict[int, Value] = {}
        self.lds_queues: dict[str, list[Value]] = {"QA": [], "QB": []}
        # A lane whose predicate fails runs to the end of the clause, and then takes that exit.
        self.exit_conditions: dict[str, Value] = {}
        self.remains_active = self.builder.true

    def lift_group(self, group: AluGroup) -> None:
        builder, registers = self.builder, self.registers
        self.sources = {
            instruction.slot: [self.read_source(instruction, k) for k in range(len(instruction.sources))]
            for instruction in group.instructions
        }
        for operand in set(group.iter_operands()):
            if isinstance(operand, SpecialOperand) and operand.name.endswith(".pop"):
                del self.lds_queues[operand.name[:2]][0]
        self.results: dict[int, Value] = {}
        self.predicates: dict[int, Value] = {}
        self.result_cache: dict[tuple[str, tuple[Value, ...]], Value] = {}
        masks = {instruction.slot: self.get_predicate_mask(instruction) for instruction in group.instructions}
        for instruction in reversed(group.instructions):
            builder.location = self.bindings.get_location(instruction.offset)
            if instruction.slot not in self.results and instruction.opcode.form is not formats.LDS:
                self.lift_single_slot(instruction)
        for instruction in group.instructions:
            builder.location = self.bindings.get_location(instruction.offset)
            self.commit_result(instruction, masks[instruction.slot])
        if any(instruction.opcode.name == "GROUP_BARRIER" for instruction in group.instructions):
            builder.barrier()
        for instruction in (instruction for instruction in group.instructions if instruction.opcode.name == "MOVA_INT"):
            address = builder.select(masks[instruction.slot], self.results[instruction.slot], registers.address.value)
            builder.set_variable(registers.address, address)
        self.previous_results = self.results

    def get_predicate_mask(self, instruction: AluInstruction) -> Value:
        required, predicate = instruction.required_predicate, self.registers.predicate.value
        return self.builder.true if required is None else predicate if required else ~predicate

    def read_operand(self, instruction: AluInstruction, source: AluSource) -> Value:
        builder, operand = self.builder, source.operand
        if isinstance(operand, GprOperand):
            return self.registers.read_register(operand)
        if isinstance(operand, ImmediateOperand):
            return builder.const(I32, operand.bits)
        if isinstance(operand, PreviousVector):
            return self.previous_results[operand.slot]
        if isinstance(operand, CachedConstant):
            relative_index = self.registers.address.value if operand.relative_to else builder.const(I32, 0)
            dword = (relative_index + operand.index) * 4 + operand.channel
            return self.bindings.load_constant(operand.lock.buffer, dword)
        assert isinstance(operand, SpecialOperand)
        if not (queue := self.lds_queues[operand.name[:2]]):
            raise self.make_error(instruction.offset, f"{operand.name} is read while it is empty")
        return queue[0]

    def read_source(self, instruction: AluInstruction, index: int) -> Value:
        builder, source = self.builder, instruction.sources[index]
        builder.location = self.bindings.get_location(instruction.offset)
        word = self.read_operand(instruction, source)
        if not (source.absolute or source.negate) or multi_slot_alu.is_low_word(instruction, index):
            return word
        float_value = builder.bitcast(word, F32)
        float_value = fabs(float_value) if source.absolute else float_value
        return to_bits(-float_value if source.negate else float_value)

    def lift_single_slot(self, instruction: AluInstruction) -> None:
        builder, slot, name = self.builder, instruction.slot, instruction.opcode.name
        if name in multi_slot_alu.MULTI_SLOT_EMITTERS:
            self.lift_multi_slot(instruction)
            return
        words = self.sources[slot] or [builder.const(I32, 0)]
        if name in alu.MBCNT_SHIFTS:
            below = (1 << builder.resize_int(self.bindings.get_lane_id(), I64)) - 1
            words = [words[0] & builder.resize_int(below >> alu.MBCNT_SHIFTS[name], I32)]
        emitter = alu.ALU_EMITTERS.get(name, alu.ALU_EMITTERS["MOV"])
        if name in alu.CHAINED_EMITTERS:
            distance, emitter = alu.CHAINED_EMITTERS[name]
            if slot + distance not in self.results:
                raise self.make_error(instruction.offset, f"{name} needs a result in the slot {distance} further on")
            words = [*words, self.results[slot + distance]]
        is_float = instruction.opcode.source_type is AluSourceType.FLOAT
        args = tuple(builder.bitcast(word, F32 if is_float else I32) for word in words)
        if name in alu.PREDICATE_EMITTERS:
            result, self.predicates[slot] = alu.PREDICATE_EMITTERS[name](*args)
        elif (name, args) in self.result_cache:
            result = self.result_cache[name, args]
        else:
            result = self.result_cache[name, args] = emitter(*args)
        if name.startswith("CND") and is_float:
            result = builder.bitcast(result, F32)
        self.results[slot] = to_bits(self.apply_output_modifiers(instruction, result))

    def lift_multi_slot(self, instruction: AluInstruction) -> None:
        span, name = instruction.opcode.required_slots, instruction.opcode.name
        slots: Sequence[int] = range(instruction.slot + 1)
        if span is RequiredSlots.PAIR:
            slots = slots[-2:]
        results = multi_slot_alu.MULTI_SLOT_EMITTERS[name]([self.sources[slot] for slot in slots])
        if results[0].type is BOOL:
            result, self.predicates[slots[0]] = alu.emit_predicate_result(results[0])
            results, self.predicates[slots[1]] = [result], results[0]
        words = [word for x in results for word in split_words(self.apply_output_modifiers(instruction, x))]
        self.results |= {slot: words[k % len(words)] for k, slot in enumerate(slots)}

    def apply_output_modifiers(self, instruction: AluInstruction, result: Value) -> Value:
        """Apply the output scale and clamp to a float `result`. NaN clamps to 0."""
        if result.type.is_float and instruction.scale != 1:
            result *= instruction.scale
        if result.type.is_float and instruction.clamp:
            result = self.builder.select(result > 0, self.builder.emit_arithmetic(Op.FMIN, result, 1), 0)
        return result

    def commit_result(self, instruction: AluInstruction, mask: Value) -> None:
        builder, slot, registers = self.builder, instruction.slot, self.registers
        if instruction.opcode.form is formats.LDS:
            self.lift_lds_access(instruction, mask)
        elif instruction.destination:
            registers.write_register(instruction.destination, self.results[slot], mask)
        if instruction.updates_predicate:
            predicate = builder.select(mask, self.predicates[slot], registers.predicate.value)
            builder.set_variable(registers.predicate, predicate)
        if action := "KILL" if instruction.opcode.name.startswith("KILL") else instruction.mask_action:
            fails = mask & ~self.predicates[slot]
            self.exit_conditions[action] = self.exit_conditions.get(action, builder.false) | self.remains_active & fails
            self.remains_active &= ~fails

    def lift_lds_access(self, instruction: AluInstruction, mask: Value) -> None:
        builder, opcode = self.builder, instruction.opcode
        returned = [builder.create_variable(builder.const(I32, 0)) for _ in range(opcode.queued_results)]
        with builder.if_then(mask):
            words = memory.lift_lds_operation(
                opcode.name, self.bindings.get_lds_base(), instruction.lds_offset, self.sources[instruction.slot]
            )
            for variable, word in zip(returned, words, strict=False):
                builder.set_variable(variable, word)
        for queue, variable in zip(self.lds_queues.values(), returned, strict=False):
            queue.append(variable.value)
        self.results[instruction.slot] = builder.const(I32, 0)
