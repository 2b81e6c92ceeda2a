"""Lift a whole Cayman program to SPMD IR, one control-flow instruction at a time."""

from collections.abc import Callable, Iterable
from functools import partial

from lanewise.builtins.math.floats import to_bits
from lanewise.errors import CompileError, LaunchError
from lanewise.frontend.cayman import memory, validation
from lanewise.frontend.cayman.bindings import CaymanBindings
from lanewise.frontend.cayman.clauses import AluClauseLifter
from lanewise.frontend.cayman.control_flow import EXIT_NODE, FALLTHROUGH, ErrorFactory, compute_successors
from lanewise.frontend.cayman.registers import CaymanRegisterFile, get_destinations
from lanewise.frontend.lifter_hooks import LifterHooks
from lanewise.frontend.structurize import CfgStructurizer
from lanewise.ir import F32, I32, Builder, Location, Value, Variable
from lanewise.isa.cayman import CaymanProgram, formats
from lanewise.isa.cayman.program import CaymanInstruction, ControlInstruction, GprOperand, SwizzledRegister
from lanewise.isa.cayman.syntax import CHANNELS

_EXPORT_TARGETS = ("pix", 0), ("pos", 60), ("param", 0)  # by export type: (name prefix, first array base)


def _make_compile_error(get_location: Callable[[int], Location], offset: int, message: str) -> CompileError:
    file, line = get_location(offset)[:2]
    return CompileError(f"{file}:{line}: {message}" if line else f"{file}: at byte {offset}: {message}")


def validate_program(program: CaymanProgram, get_location: Callable[[int], Location]) -> None:
    """Raise CompileError if `program` cannot be executed under any bindings."""
    validation.validate_instructions(program, partial(_make_compile_error, get_location))
    compute_successors(program, partial(_make_compile_error, get_location))


def lift_program(builder: Builder, program: CaymanProgram, bindings: CaymanBindings, hooks: LifterHooks) -> None:
    """Emit the IR of a `program` that has passed `validate_program`."""
    _CaymanLifter(builder, program, bindings, hooks).emit_cfg(0)


class _CaymanLifter(CfgStructurizer[int]):
    def __init__(self, builder: Builder, program: CaymanProgram, bindings: CaymanBindings, hooks: LifterHooks) -> None:
        self.instructions, self.bindings, self.hooks = program.instructions, bindings, hooks
        self.make_error: ErrorFactory = partial(_make_compile_error, bindings.get_location)
        self.action_successors = compute_successors(program, self.make_error)
        self.registers = CaymanRegisterFile(builder, program, bindings)
        successors = {node: list(dict.fromkeys(targets.values())) for node, targets in self.action_successors.items()}
        super().__init__(builder, successors)

    def get_modified_variables(self, nodes: Iterable[int]) -> list[Variable]:
        return self.registers.get_modified_variables(self.instructions[node] for node in nodes)

    def emit_node(self, node: int) -> list[tuple[Value, int]]:
        builder, hooks = self.builder, self.hooks
        if node == EXIT_NODE:
            hooks.on_program_end(self.registers.read_named_registers)
            builder.jump(builder.exit)
            return []
        instruction, successors = self.instructions[node], self.action_successors[node]
        builder.location = self.bindings.get_location(instruction.offset)
        hooks.on_block_entry([part.offset for part in instruction.iter_parts()])
        if instruction.opcode.form is formats.EXPORT:
            self.lift_export(instruction)
        elif instruction.rat_operation:
            self.lift_rat_write(instruction, instruction.rat_operation)
        self.report_instruction(instruction.offset, ())
        for fetch in instruction.fetches:
            self.lift_fetch(fetch)
        clause = AluClauseLifter(self.registers, self.bindings, self.make_error)
        for group in instruction.groups:
            clause.lift_group(group)
            self.report_instruction(group.offset, get_destinations([group]))
        branch_conditions: dict[int, Value] = {}
        for action, condition in clause.exit_conditions.items():
            if (target := successors[action]) != successors[FALLTHROUGH]:
                branch_conditions[target] = branch_conditions.get(target, builder.false) | condition
        branch_conditions[successors[FALLTHROUGH]] = builder.true
        return [(condition, target) for target, condition in branch_conditions.items()]

    def report_instruction(self, offset: int, written: Iterable[GprOperand]) -> None:
        self.hooks.on_instruction(offset, self.builder.true, partial(self.registers.read_named_registers, written))

    def read_channels(self, number: int) -> list[Value]:
        return [self.registers.read_register(GprOperand(number, channel)) for channel in range(4)]

    def apply_swizzle(self, words: list[Value], swizzle: str) -> dict[int, Value]:
        """Select from `words`, which holds the four channels and then the value of selector 1."""
        words_by_letter = dict(zip(CHANNELS + "1", words, strict=True)) | {"0": self.builder.const(I32, 0)}
        return {k: words_by_letter[letter] for k, letter in enumerate(swizzle) if letter in words_by_letter}

    def read_vector(
        self, vector: SwizzledRegister | None, register_offset: int = 0, is_float: bool = True
    ) -> dict[int, Value]:
        assert vector
        one = to_bits(self.builder.const(F32 if is_float else I32, 1))
        return self.apply_swizzle([*self.read_channels(vector.number + register_offset), one], vector.swizzle)

    def lift_export(self, instruction: ControlInstruction) -> None:
        fields = instruction.fields
        kind, first = _EXPORT_TARGETS[fields["type"]]
        for k in range(fields["burst_count"] + 1):
            target = f"{kind}{fields['array_base'] - first + k}"
            for channel, word in self.read_vector(instruction.source, k).items():
                self.hooks.on_export(target, channel, word, self.builder.true)

    def lift_rat_write(self, instruction: ControlInstruction, operation: str) -> None:
        fields = instruction.fields
        index, data = self.read_channels(fields["index_gpr"]), self.read_channels(fields["src_gpr"])
        if operation == "STORE_TYPED":
            self.bindings.get_texture(f"rat{fields['resource']}").emit_store(index, data, self.builder.true)
            return
        base = self.bindings.get_rat_base(fields["resource"])
        address = memory.get_byte_address(index[0])
        is_full_store = operation == "STORE_DWORD" and fields["mask"] == 0b1111
        is_intercepted = self.bindings.intercept_store(address, data) if is_full_store else self.builder.false
        with self.builder.if_then(~is_intercepted):
            memory.emit_rat_write(operation, base, address, data, fields["mask"])

    def lift_fetch(self, instruction: CaymanInstruction) -> None:
        builder, name, fields = self.builder, instruction.opcode.name, instruction.fields
        builder.location = self.bindings.get_location(instruction.offset)
        swizzled_source = self.read_vector(instruction.source, is_float=name != "LD")
        source = [swizzled_source.get(channel, builder.const(I32, 0)) for channel in range(4)]
        if name == "FETCH":
            buffer = self.bindings.get_fetch_buffer(fields["resource"])
            format = buffer.format if fields["use_const_fields"] else memory.decode_fetch_format(fields)
            if format is None:
                raise LaunchError(f"fc{fields['resource']} has no format, and a fetch states none")
            words = memory.emit_vertex_fetch(buffer, format, source[0], fields["offset"])
        else:
            texture = self.bindings.get_texture(f"t{fields['resource']}")
            sampler = partial(self.bindings.get_sampler_bits, fields["sampler"])
            words = memory.emit_texture_fetch(name, texture, sampler, fields, source)
        vector = instruction.destination
        assert vector
        results = self.apply_swizzle(words, vector.swizzle)
        written = [GprOperand(vector.number, channel) for channel in results]
        for register in written:
            self.registers.write_register(register, results[register.channel], builder.true)
        self.report_instruction(instruction.offset, written)
