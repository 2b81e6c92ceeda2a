"""Random programs that branch and modify EXEC, compared with a small reference interpreter."""

import random

import numpy as np
import pytest

import lanewise as lw

ALL_LANES = 2**64 - 1
LOGIC_OPS = {
    "and": lambda x, y: x & y,
    "or": lambda x, y: x | y,
    "xor": lambda x, y: x ^ y,
    "andn2": lambda x, y: x & ~y,
}


def format_sgpr_pair(number):
    return f"s[{2 * number}:{2 * number + 1}]"


class MaskProgramGenerator:
    def __init__(self, seed):
        self.rng, self.lines, self.label_count = random.Random(seed), [], 0

    def emit_lines(self, *lines):
        self.lines += lines

    def create_label(self):
        self.label_count += 1
        return f"L{self.label_count}"

    def choose_vgpr(self):
        return f"v{self.rng.randrange(5)}"

    def emit_condition(self):
        self.emit_lines(f"v_cmp_lt_i32 vcc, {self.choose_vgpr()}, {self.choose_vgpr()}")

    def emit_body(self, depth):
        for _ in range(self.rng.randint(1, 4)):
            nested = [self.emit_branch, self.emit_loop, self.emit_loop] if depth < 3 else []
            self.rng.choice([self.emit_arithmetic] * 4 + [self.emit_random_mask_op, *nested])(depth)

    def emit_arithmetic(self, depth):
        name = self.rng.choice(["v_mul_lo_u32", "v_xor_b32", "v_cndmask_b32"])
        mask = f", {format_sgpr_pair(self.rng.randrange(4))}" * ("mask" in name)
        self.emit_lines(f"{name} {self.choose_vgpr()}, {self.choose_vgpr()}, {self.choose_vgpr()}{mask}")

    def emit_random_mask_op(self, depth):
        """Emit mask logic that no compiler would, to invalidate the mask analysis's assumptions."""
        masks = self.rng.choices(["exec", "exec", "vcc", *map(format_sgpr_pair, range(4))], k=3)
        if self.rng.random() < 0.5:
            self.emit_lines(f"s_{self.rng.choice(list(LOGIC_OPS))}_b64 {', '.join(masks)}")

    def emit_branch(self, depth):
        saved, other, end = format_sgpr_pair(depth), self.create_label(), self.create_label()
        self.emit_condition()
        self.emit_lines("s_and_b64 vcc, vcc, exec", f"s_xor_b64 {saved}, exec, vcc")
        self.emit_lines("s_or_b64 exec, vcc, vcc", f"s_cbranch_execz {other}")
        self.emit_body(depth + 1)
        self.emit_lines(f"{other}:", f"s_or_b64 vcc, {saved}, {saved}", f"s_or_b64 {saved}, exec, exec")
        self.emit_lines("s_or_b64 exec, vcc, vcc", f"s_cbranch_execz {end}")
        self.emit_body(depth + 1)
        self.emit_lines(f"{end}:", f"s_or_b64 exec, exec, {saved}")

    def emit_loop(self, depth):
        exited = format_sgpr_pair(depth)
        top = self.create_label()
        end = self.create_label()
        counter = f"s{10 + depth}"
        self.emit_lines(f"s_xor_b64 {exited}, exec, exec", f"s_mov_b32 {counter}, 3", f"{top}:")
        self.emit_body(depth + 1)
        self.emit_condition()
        self.emit_lines(f"s_or_b64 {exited}, vcc, {exited}", f"s_andn2_b64 exec, exec, {exited}")
        self.emit_lines(f"s_sub_u32 {counter}, {counter}, 1", f"s_cbranch_scc1 {end}")
        self.emit_lines(f"s_cbranch_execnz {top}", f"{end}:", f"s_or_b64 exec, exec, {exited}")


def interpret_program(lines, vectors, lanes):
    """Interpret `lines`, and return the final registers and the instruction count."""
    state = dict.fromkeys(["vcc", *map(format_sgpr_pair, range(4))], 0) | {"exec": lanes} | vectors
    pc = count = scc = 0

    def unpack_mask(mask):
        return np.array([mask >> lane & 1 for lane in range(64)], bool)

    while pc < len(lines):
        name, *words = lines[pc].replace(",", "").split()
        pc, count = pc + 1, count + bool(words)
        x, y, *mask = *(state.get(word, word) for word in words[1:]), None, None
        if name.startswith("s_cbranch"):
            taken = {"scc1": scc, "execz": not state["exec"], "execnz": state["exec"]}[name[10:]]
            pc = lines.index(f"{words[0]}:") if taken else pc
        elif name == "s_mov_b32":
            state[words[0]] = int(x)
        elif name == "s_sub_u32":
            state[words[0]], scc = x - 1, x == 0
        elif name.startswith("s_"):
            state[words[0]] = LOGIC_OPS[name[2:-4]](x, y) & ALL_LANES
        elif name == "v_cmp_lt_i32":
            state["vcc"] = sum(1 << int(lane) for lane in np.flatnonzero(x < y)) & state["exec"]
        elif words:
            new = x * y if "mul" in name else x ^ y if "xor" in name else np.where(unpack_mask(mask[0]), y, x)
            state[words[0]] = np.where(unpack_mask(state["exec"]), new, state[words[0]])
    return state, count + 1


@pytest.mark.parametrize(("seed", "device"), [(seed, "interpreter" if seed % 12 else "cpu") for seed in range(60)])
def test_random_masked_control_flow(seed, device):
    generator, rng = MaskProgramGenerator(seed), np.random.default_rng(seed)
    generator.emit_body(0)
    generator.emit_loop(0)
    inputs = {f"v{k}": rng.integers(-9, 9, 128, np.int32) for k in range(5)}
    lanes = ALL_LANES if seed % 2 else int(rng.integers(2**63))
    shader = lw.shader("\n".join([*generator.lines, "s_endpgm"]))
    read = [name for name in shader.registers if name in inputs][seed % 3 :]
    run = shader.run(128, inputs | {"exec": lanes}, group=128, read=read, device=device)
    for wavefront, part in enumerate((slice(64), slice(64, 128))):
        state, count = interpret_program(generator.lines, {n: v[part] for n, v in inputs.items()}, lanes)
        assert run.wavefront_instructions[wavefront] == count
        for name in read:
            assert (run.registers[name][part].view(np.int32) == state[name]).all(), name
