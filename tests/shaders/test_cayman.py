"""Standalone Cayman shaders: control flow, memory, instruction counts and diagnostics."""

import importlib.util
from pathlib import Path

import numpy as np
import pytest

import lanewise as lw
from lanewise.shaders import BudgetExceeded

EXAMPLES_DIRECTORY = Path(__file__).parents[2] / "examples" / "radeon"
LISTINGS_DIRECTORY = Path(__file__).parents[3] / "shared" / "listings"
COLLATZ_BASES = [
    2**20,
    2**20 + 1,
    63728127,
    2**64 + 1,
    2**121 - 1,
    2**122 - 1,
    2**128 - 2**32 + 1,
    2**128 - 1,
]
ITEM_IDS = np.arange(64)


def assemble_shader(text):
    return lw.shader(text.replace(" / ", "\n"), "cayman", "test.s")


@pytest.fixture(scope="module")
def collatz_example():
    if not LISTINGS_DIRECTORY.is_dir():
        pytest.skip("the 2011 listings are not here")
    spec = importlib.util.spec_from_file_location("reference", LISTINGS_DIRECTORY / "collatz_reference.py")
    reference = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(reference)
    return (reference, lw.Image(reference.build_table()), lw.load_shader(LISTINGS_DIRECTORY / "cayman_wide.s"))


@pytest.mark.parametrize("base", COLLATZ_BASES)
def test_the_wide_listing_matches_its_reference(collatz_example, base):
    reference, table, wide = collatz_example
    before = np.random.default_rng(1).integers(0, 2**32, (10, 21, 4), np.uint32)
    before[..., 1] %= 1500
    before[::2, :, 2] = 2**32 - 5
    inputs = {"cb0": reference.constant_buffer(base, 3), "t0": table, "t1": lw.Image(before)}
    actual = wide.run((21, 10), inputs, read=()).exports["pix0"]
    for y, x in np.ndindex(10, 21):
        expected = reference.expected_pixel(x, y, base, 3, tuple(before[y, x].tolist()))
        assert tuple(actual[y, x]) == expected


def test_the_example_agrees_with_numpy():
    x, y = (np.indices((64, 64), np.float32)[::-1] + 0.5) * np.float32(3 / 64)
    x, y, zx, zy = x - 2.25, y - 1.5, np.zeros_like(x), np.zeros_like(x)
    steps, inside = np.zeros((64, 64)), np.ones((64, 64), bool)
    with np.errstate(all="ignore"):
        for _ in range(255):
            inside &= zx * zx + zy * zy <= 4
            zx, zy, steps = zx * zx - zy * zy + x, 2 * zx * zy + y, steps + inside
    run = lw.load_shader(EXAMPLES_DIRECTORY / "cayman_mandelbrot.s").run((64, 64))
    assert (run.exports["pix0"][..., 0] == steps).all()
    iterations = steps.reshape(8, 8, 8, 8).max(axis=(1, 3)).ravel()
    assert (run.wavefront_instructions == 12 + 9 * iterations).all()


BRANCH_LISTING = """
ALU_PUSH_BEFORE: / 0 x: AND_INT ____, R0.x, 1
  1 x: PREDNE_INT ____, PV0.x, 0.0f UPDATE_EXEC_MASK
JUMP ADDR(5)
ALU_PUSH_BEFORE: / 2 y: MOV R1.y, 10 / 3 x: PREDGT_INT ____, R0.x, 40 UPDATE_EXEC_MASK
JUMP POP_CNT(1) ADDR(5)
ALU_POP_AFTER: / 4 y: ADD_INT R1.y, R1.y, 1
ELSE POP_CNT(1) ADDR(7)
ALU_POP_AFTER: / 5 y: MOV R1.y, 20
ALU: / 6 x: PREDGE_INT ____, R0.x, 8 UPDATE_PRED
  7 y: ADD_INT R1.y, R1.y, 100 PRED_SEL_ZERO / z: MOV R1.z, 7 PRED_SEL_ONE
  8 x: KILLE_INT ____, R0.x, 63
EXP_DONE: PIX0, R1._yz1
END
"""


def test_branches_predicates_and_kills():
    run = assemble_shader(BRANCH_LISTING).run(64)
    expected = np.where(ITEM_IDS % 2, 10 + (ITEM_IDS > 40), 20) + 100 * (ITEM_IDS < 8)
    assert (run.registers["R1.y"] == expected).all()
    assert (run.exports["pix0"][:63, 2] == 7 * (ITEM_IDS[:63] >= 8)).all()
    assert run.exports["pix0"][:, 3].view(np.float32).tolist() == [1] * 63 + [0]


def test_a_trace_shows_the_lanes_of_each_branch():
    masks = {step.text: step.mask for step in assemble_shader(BRANCH_LISTING).trace(64).steps}
    assert masks["y: MOV R1.y, (0x0000000A, 1.401298464e-44f).x"] == 0xAAAAAAAAAAAAAAAA
    assert masks["y: ADD_INT R1.y, R1.y, 1"] == 0xAAAAAA << 40
    assert masks["END"] == 2**63 - 1


def test_break_and_continue():
    text = """
    LOOP_DX10 i0 FAIL_JUMP_ADDR(8)
      ALU_PUSH_BEFORE: / 0 y: ADD_INT R1.y, R1.y, 1
        1 x: PREDGT_INT ____, PV0.y, R0.x UPDATE_EXEC_MASK
      JUMP POP_CNT(1) ADDR(5) / LOOP_BREAK ADDR(7) / POP POP_CNT(1) ADDR(5)
      ALU: / 2 x: AND_INT ____, R1.y, 3
        3 x: PREDNE_INT ____, PV2.x, 0.0f UPDATE_EXEC_MASK CONTINUE
      ALU: / 4 z: ADD_INT R1.z, R1.z, R1.y
    ENDLOOP i0 PASS_JUMP_ADDR(1) / END"""
    expected = [sum(k for k in range(n + 1) if k % 4) for n in ITEM_IDS]
    assert assemble_shader(text).run(64).registers["R1.z"].tolist() == expected


def test_budget_stops_an_infinite_loop():
    text = "LOOP_DX10 i0 FAIL_JUMP_ADDR(3) / NOP / ENDLOOP i0 PASS_JUMP_ADDR(1) / END"
    with pytest.raises(BudgetExceeded, match=r"test\.s:[23]:.* 1,000 instructions"):
        assemble_shader(text).run(64, budget=1000)


def test_registers_and_constants_relative_to_a0():
    text = """
    ALU: KCACHE0(CB1:0-15) / 0 x: AND_INT R0.x, R0.x, 7 / 1 x: MOVA_INT ____, R0.x
      2 y: MOV R2[A0.x].y, KC0[1][A0.x].z / 3 w: MOV R1.w, R2[A0.x].y
      4 z: MOV R1.z, R3.y / END"""
    actual = assemble_shader(text).run(64, {"cb1": list(range(40)), "R3.y": 99}).registers
    assert (actual["R1.w"] == ITEM_IDS % 8 * 4 + 6).all()
    assert (actual["R1.z"] == np.where(ITEM_IDS % 8 == 1, 10, 99)).all()


def test_local_memory_across_a_barrier():
    text = """
    ALU: / 0 x: LSHL R2.x, R0.x, 2 / 1 x: LDS_WRITE ____, R2.x, R0.x
      2 x: LDS_INC ____, 1024, 9 / 3 x: LDS_RSUB ____, 1028, 1 / 4 x: LDS_MAX_INT ____, 1032, R0.x
      5 x: GROUP_BARRIER ____
    ALU: / 6 x: SUB_INT ____, 508, R2.x / 7 x: LDS_READ2_RET QAB, PV6.x, 1024
      8 x: LDS_BYTE_READ_RET QA, 1032
      9 x: MOV R3.x, QA.pop / y: MOV R3.y, QB.pop / 10 z: MOV R3.z, QA.pop / END"""
    clear = "ALU: / 20 x: LDS_WRITE_REL ____, 1024, 0.0f, 0.0f OFFSET(2) / 21 x: GROUP_BARRIER ____"
    actual = assemble_shader(clear + text).run(128, group=128).registers
    assert actual["R3.x"].tolist() == list(range(127, -1, -1))
    assert (actual["R3.y"] == 128 % 10).all() and (actual["R3.z"] == 127).all()


def test_fetch_formats_and_textures():
    text = """
    TEX: / VFETCH R2.xyzw, R0.x, fc0
      VFETCH R3.xy_w, R0.x, fc0 FORMAT(8_8) OFFSET(1) NUM_FORMAT(NORM) FORMAT_COMP(SIGNED)
      SAMPLE R4.x___, R1.yz00, t0, s1 / GET_TEXTURE_RESINFO R5, R0.0000, t0, s0
    END"""
    rows = np.random.default_rng(2).integers(-128, 128, (64, 3), np.int8)
    texels = np.float32([[0, 8, 16, 24], [100, 108, 116, 124]])
    inputs = {"fc0": rows, "t0": lw.Image(texels, "R"), "s1": lw.Sampler(filter="linear")}
    actual = assemble_shader(text).run(64, inputs | {"R1.y": 0.5, "R1.z": 0.5}).registers
    assert (np.stack([actual[f"R2.{c}"] for c in "xyz"], 1).view(np.int32) == rows).all()
    assert (actual["R2.w"] == 1).all() and (actual["R3.w"].view(np.float32) == 1).all()
    assert np.allclose(actual["R3.y"].view(np.float32), np.maximum(rows[:, 2] / 127, -1))
    assert (actual["R4.x"].view(np.float32) == 62).all()
    assert (actual["R5.x"][0], actual["R5.y"][0]) == (4, 2)


def test_writes_to_memory():
    text = """
    MEM_RAT_CACHELESS_STORE_DWORD: RAT(0)[R0].x_z_, R2
    MEM_RAT_ADD: RAT(1)[R1], R2 / MEM_RAT_MSKOR: RAT(2)[R1], R3 / END"""
    words, total, odd = np.zeros(256, np.uint32), np.zeros(1, np.uint32), np.full(3, 0xFF, np.uint8)
    inputs = {"rat0": words, "rat1": total, "rat2": odd, "R0.x": 4 * ITEM_IDS, "R2.x": ITEM_IDS}
    assemble_shader(text).run(64, inputs | {"R2.z": 5, "R3.x": 0x010200, "R3.w": 0x0FFF00})
    assert words.reshape(64, 4).tolist() == [[k, 0, 5, 0] for k in ITEM_IDS]
    assert (total[0], odd.tolist()) == (ITEM_IDS.sum(), [0xFF, 0x02, 0xF1])


@pytest.mark.parametrize(
    "line",
    [
        "MEM_RAT_CACHELESS_STORE_DWORD: RAT(0)[R0].x___, R0",
        "TEX: / VFETCH R1.x___, R0.x, fc0 FORMAT(32)",
        "ALU: / 0 x: LDS_WRITE ____, 32766, R0.x",
        "ALU: KCACHE0(CB0:0-15) / 0 x: MOV R0.x, KC0[3].x",
    ],
)
def test_out_of_bounds_accesses_fault(line):
    memory = np.zeros(64, np.uint32)
    inputs = dict.fromkeys(["rat0", "fc0", "cb0"], memory[:8])
    with pytest.raises(lw.KernelFault, match=r"test\.s:\d.*out-of-bounds"):
        assemble_shader(f"{line} / END").run(64, inputs)
    assert not memory[8:].any()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("NOP / EMIT / END", r"test\.s:2: EMIT is not executed"),
        ("ALU: / 0 x: MOV R0.x, TIME_LO / END", ":2: MOV with TIME_LO is not executed"),
        ("TEX: / GATHER4 R0, R0, t0, s0 / END", ":2: GATHER4 is not executed"),
        ("POP POP_CNT(1) ADDR(1) / END", ":1: POP pops more than was pushed"),
        ("LOOP_BREAK ADDR(1) / END", ":1: BREAK is outside any loop"),
        ("ALU: / 0 x: MOV R0.x, QA.pop / END", ":2: QA.pop is read while it is empty"),
        (
            "ALU_PUSH_BEFORE: / 0 x: PREDE_INT ____, R0.x, 1 UPDATE_EXEC_MASK / "
            "JUMP POP_CNT(1) ADDR(4) / POP POP_CNT(1) ADDR(3) / EXP_DONE: PIX0, R0 / END",
            ":1: .* depends on the other lanes",
        ),
    ],
)
def test_compile_errors_report_the_line(text, message):
    with pytest.raises(lw.CompileError, match=message):
        assemble_shader(text).run(64)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({}, "uses cb0, which is not among the inputs"),
        ({"v0": 1}, "there is no input 'v0'"),
        ({"cb0": np.zeros(4)}, "32-bit words, not float64"),
        ({"cb0": [1], "R0.x": 2**32}, "out of range"),
    ],
)
def test_invalid_inputs(inputs, message):
    with pytest.raises(lw.LaunchError, match=message):
        assemble_shader("ALU: KCACHE0(CB0:0-15) / 0 x: MOV R0.x, KC0[0].x / END").run(64, inputs)
