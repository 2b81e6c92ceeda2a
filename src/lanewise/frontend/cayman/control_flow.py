"""Recover a per-work-item control-flow graph from Cayman's mask-stack instructions.

The hardware keeps a stack of lane masks. For a single lane the stack is statically known at every
instruction, so a deactivated lane can be traced at compile time to its reconvergence point. The
resulting graph has no masks.
"""

from collections.abc import Callable, Iterator

from lanewise.errors import CompileError
from lanewise.isa.cayman import CaymanProgram
from lanewise.isa.cayman.program import ControlInstruction

EXIT_NODE = -1
FALLTHROUGH = "NEXT"  # the edge of a lane whose predicates all hold; the others are MASK_ACTIONS
LOOP_START = "LOOP_START_DX10"
_POP_COUNTS = {"ALU_POP_AFTER": 1, "ALU_POP2_AFTER": 2}
_PUSH_OPCODES = ("PUSH", "ALU_PUSH_BEFORE")
_ELSE_OPCODES = ("ELSE", "ALU_ELSE_AFTER")
_MAX_STACK_DEPTH = 256
_BRANCH_ENTRY = -1  # a non-loop stack entry; a loop's entry is the index after its end

MaskStack = tuple[int, ...]
LaneState = tuple[int, MaskStack]
ErrorFactory = Callable[[int, str], CompileError]  # takes a byte offset and a message


def compute_successors(program: CaymanProgram, make_error: ErrorFactory) -> dict[int, dict[str, int]]:
    """Map each reachable instruction's index to its successor index for each mask action."""
    analysis, stacks, pending = _MaskStackAnalysis(program, make_error), {0: MaskStack()}, [0]
    successors: dict[int, dict[str, int]] = {EXIT_NODE: {}}
    while pending:
        index = pending.pop()
        states = analysis.get_next_states(index, stacks[index])
        successors[index] = {action: target for action, (target, _) in states.items()}
        for target, stack in states.values():
            if target != EXIT_NODE and target not in stacks:
                stacks[target] = stack
                pending.append(target)
            elif target != EXIT_NODE and stacks[target] != stack:
                raise analysis.make_error_at(target, "lanes arrive here with different stacks")
    return successors


def _get_mask_actions(instruction: ControlInstruction) -> Iterator[str]:
    for group in instruction.groups:
        for alu_instruction in group.instructions:
            if alu_instruction.opcode.name.startswith("KILL"):
                yield "KILL"
            elif alu_instruction.mask_action:
                yield alu_instruction.mask_action


class _MaskStackAnalysis:
    def __init__(self, program: CaymanProgram, make_error: ErrorFactory) -> None:
        self.instructions, self.make_error = program.instructions, make_error

    def make_error_at(self, index: int, message: str) -> CompileError:
        return self.make_error(self.instructions[min(index, len(self.instructions) - 1)].offset, message)

    def get_instruction(self, index: int) -> ControlInstruction:
        if index >= len(self.instructions):
            raise self.make_error_at(index, "the control flow runs past its end")
        return self.instructions[index]

    def pop_entries(self, index: int, stack: MaskStack, count: int) -> MaskStack:
        remaining_depth = len(stack) - count
        if remaining_depth < 0 or any(entry != _BRANCH_ENTRY for entry in stack[remaining_depth:]):
            raise self.make_error_at(index, f"{self.get_instruction(index).opcode.mnemonic} pops more than was pushed")
        return stack[:remaining_depth]

    def push_entry(self, index: int, stack: MaskStack, entry: int = _BRANCH_ENTRY) -> MaskStack:
        if len(stack) >= _MAX_STACK_DEPTH:
            raise self.make_error_at(index, f"the stack grows past {_MAX_STACK_DEPTH} entries")
        return (*stack, entry)

    def get_fallthrough_stack(self, index: int, stack: MaskStack) -> MaskStack:
        """Return the stack after instruction `index` if it does not jump."""
        instruction = self.get_instruction(index)
        name = instruction.opcode.name
        if name in _PUSH_OPCODES:
            return self.push_entry(index, stack)
        return self.pop_entries(index, stack, instruction.pop_count if name == "POP" else _POP_COUNTS.get(name, 0))

    def get_loop_target(self, index: int, stack: MaskStack, action: str) -> LaneState:
        depth = max((k for k, entry in enumerate(stack) if entry != _BRANCH_ENTRY), default=None)
        if depth is None:
            raise self.make_error_at(index, f"{action} is outside any loop")
        end = stack[depth]
        return (end, stack[:depth]) if action == "BREAK" else (end - 1, stack[: depth + 1])

    def get_next_states(self, index: int, stack: MaskStack) -> dict[str, LaneState]:
        instruction = self.get_instruction(index)
        name, target = instruction.opcode.name, instruction.target or 0
        if name == "END":
            return {FALLTHROUGH: (EXIT_NODE, ())}
        if name == LOOP_START:
            if target <= index + 1 or self.get_instruction(target - 1).opcode.name != "LOOP_END":
                raise self.make_error_at(index, "FAIL_JUMP_ADDR must be just after the loop's ENDLOOP")
            return {FALLTHROUGH: (index + 1, self.push_entry(index, stack, target))}
        if name == "LOOP_END":
            if stack[-1:] != (index + 1,):
                raise self.make_error_at(index, "ENDLOOP does not match the top of the stack")
            return {FALLTHROUGH: (target, stack)}
        if name in ("LOOP_BREAK", "LOOP_CONTINUE"):
            return {FALLTHROUGH: self.get_loop_target(index, stack, name.removeprefix("LOOP_"))}
        next_stack = self.get_fallthrough_stack(index, stack)
        states = {FALLTHROUGH: (index + 1, next_stack)}
        if name in _ELSE_OPCODES:
            pending = [(index + 1, next_stack), *self.get_jump_states(index, stack)]
            states[FALLTHROUGH] = self.find_reconvergence(index, pending, next_stack)
        for action in _get_mask_actions(instruction):
            if action == "KILL":
                states[action] = EXIT_NODE, ()
            elif action != "DEACTIVATE":
                states[action] = self.get_loop_target(index, next_stack, action)
            elif name in _ELSE_OPCODES or name in _POP_COUNTS:
                states[action] = index + 1, next_stack
            else:
                states[action] = self.find_reconvergence(index, [(index + 1, next_stack)], next_stack)
        return states

    def get_jump_states(self, index: int, stack: MaskStack) -> list[LaneState]:
        """Return the state that the wavefront jumps to, if any, when no lane remains active."""
        instruction = self.get_instruction(index)
        if instruction.opcode.name not in ("JUMP", "ELSE") or instruction.target is None:
            return []
        return [(instruction.target, self.pop_entries(index, stack, instruction.pop_count))]

    def find_reconvergence(self, start: int, pending: list[LaneState], inactive_stack: MaskStack) -> LaneState:
        """Find where an inactive lane is reactivated, for any jumps that other lanes cause."""
        seen, reconvergence_points = set(), set()
        while pending:
            state = index, stack = pending.pop()
            if state in seen:
                continue
            seen.add(state)
            name = self.get_instruction(index).opcode.name
            if len(stack) < len(inactive_stack):
                reconvergence_points.add(state)
            elif name in _ELSE_OPCODES and stack == inactive_stack:
                reconvergence_points.add((index + 1, stack))
            elif name == "END":
                reconvergence_points.add((EXIT_NODE, ()))
            elif name == "LOOP_END":
                reconvergence_points.add(self.get_loop_target(index, stack, "BREAK"))
            elif name == LOOP_START:
                pending.append((self.get_instruction(index).target or 0, stack))
            else:
                pending += [(index + 1, self.get_fallthrough_stack(index, stack)), *self.get_jump_states(index, stack)]
        if len({self.skip_pops(*state) for state in reconvergence_points}) != 1:
            raise self.make_error_at(start, "where lanes that stop here go on depends on the other lanes")
        return min(reconvergence_points)

    def skip_pops(self, index: int, stack: MaskStack) -> LaneState:
        while index != EXIT_NODE and self.get_instruction(index).opcode.name in ("POP", "NOP"):
            index, stack = index + 1, self.get_fallthrough_stack(index, stack)
        is_end = index == EXIT_NODE or self.get_instruction(index).opcode.name == "END"
        return (EXIT_NODE, ()) if is_end else (index, stack)
