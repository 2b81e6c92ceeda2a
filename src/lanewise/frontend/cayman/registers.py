"""The register file of one work-item: IR variables, or arrays where A0.x indexes it."""

from collections.abc import Iterable, Iterator

from lanewise.frontend.cayman.bindings import CaymanBindings
from lanewise.ir import I32, I64, Allocation, Builder, Op, Value, Variable
from lanewise.isa.cayman import CaymanProgram
from lanewise.isa.cayman.program import AluGroup, ControlInstruction, GprOperand
from lanewise.isa.cayman.syntax import CHANNELS


def format_register(register: GprOperand) -> str:
    return f"R{register.number}.{CHANNELS[register.channel]}"


def get_used_registers(program: CaymanProgram) -> list[GprOperand]:
    numbers = {*range(program.register_count), *(n for x in program.iter_parts() for n in x.iter_registers())}
    return [GprOperand(number, channel) for number in sorted(numbers) for channel in range(4)]


def get_destinations(groups: Iterable[AluGroup]) -> Iterator[GprOperand]:
    return filter(None, (instruction.destination for group in groups for instruction in group.instructions))


class CaymanRegisterFile:
    def __init__(self, builder: Builder, program: CaymanProgram, bindings: CaymanBindings) -> None:
        self.builder = builder
        self.used_registers = get_used_registers(program)
        self.indexed_range = bindings.indexed_registers
        self.address = builder.create_variable(builder.const(I32, 0))
        self.predicate = builder.create_variable(builder.false)
        groups = [part for part in program.iter_parts() if isinstance(part, AluGroup)]
        operands = [*(x for group in groups for x in group.iter_operands()), *get_destinations(groups)]
        channels = {x.channel for x in operands if isinstance(x, GprOperand) and x.relative_to}
        self.arrays = {
            k: builder.buffer(Allocation(f"R.{CHANNELS[k]}", "private", 4 * len(self.indexed_range), 4))
            for k in sorted(channels)
        }
        in_arrays = [GprOperand(number, k) for k in self.arrays for number in self.indexed_range]
        self.variables = {
            x: builder.create_variable(bindings.get_initial_register(x))
            for x in self.used_registers
            if x not in in_arrays
        }
        for register in in_arrays:
            if (word := bindings.get_initial_register(register)).op is not Op.UNDEF:
                self.write_register(register, word, builder.true)

    def _get_element_pointer(self, register: GprOperand) -> tuple[Value, Value]:
        """Return a pointer to `register` and whether it is in range; if not, element 0's."""
        builder = self.builder
        relative_index = self.address.value if register.relative_to else builder.const(I32, 0)
        index = relative_index + (register.number - self.indexed_range.start)
        in_range = builder.emit_arithmetic(Op.ULT, index, len(self.indexed_range))
        offset = builder.resize_int(builder.select(in_range, index, 0), I64) * 4
        return builder.ptradd(self.arrays[register.channel], offset), in_range

    def read_register(self, register: GprOperand) -> Value:
        if register in self.variables:
            return self.variables[register].value
        return self.builder.load(I32, self._get_element_pointer(register)[0])

    def write_register(self, register: GprOperand, word: Value, mask: Value) -> None:
        builder = self.builder
        if register in self.variables:
            builder.set_variable(self.variables[register], builder.select(mask, word, self.variables[register].value))
            return
        pointer, in_range = self._get_element_pointer(register)
        with builder.if_then(mask & in_range):
            builder.store(pointer, word)

    def read_named_registers(self, written: Iterable[GprOperand] | None = None) -> dict[str, Value]:
        """Read by name all registers, or only those that writes to `written` may change."""
        selected = []
        for x in self.used_registers if written is None else written:
            selected += [other for other in self.used_registers if other.channel == x.channel] if x.relative_to else [x]
        return {format_register(register): self.read_register(register) for register in selected}

    def get_modified_variables(self, instructions: Iterable[ControlInstruction]) -> list[Variable]:
        written: list[GprOperand] = []
        for instruction in instructions:
            written += get_destinations(instruction.groups)
            for vector in filter(None, (fetch.destination for fetch in instruction.fetches)):
                written += [GprOperand(vector.number, k) for k in range(4)]
        variables = [self.variables[x] for x in dict.fromkeys(written) if x in self.variables]
        return [self.address, self.predicate, *variables]
