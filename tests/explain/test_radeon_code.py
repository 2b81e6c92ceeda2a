"""Tests the profiling of Radeon machine code, and the advice for listings."""

from pathlib import Path

import numpy as np
import pytest

import lanewise as lw
from lanewise import gpus
from lanewise.explain import predict
from lanewise.explain.listing import explain_listing
from lanewise.explain.profile.replay import LaunchReplay
from lanewise.explain.session import profile_launch
from lanewise.shaders import shader

LISTINGS = Path(__file__).parents[3] / "shared/listings"
SHEETS = [gpus.sheet("hd7970"), gpus.sheet("hd6970")]
SOURCE = """kernel void k(global const int *trips, global float *x) {
    int i = get_global_id(1) * 40 + get_global_id(0);
    float v = x[i];
    #pragma unroll 1
    for (int k = 0; k < trips[i]; k++)
        v = native_sin(v);
    x[i] = v;
}"""


def test_machine_code_counts_depend_on_input_data():
    trip_counts, x = np.random.default_rng(0).integers(0, 50, (8, 40), np.int32), np.ones(320, "f4")
    kernel, sizes = lw.compile(SOURCE).k, ((40, 8), (20, 4))
    values = kernel.convert_arguments([trip_counts, x], [])
    counters, notes = profile_launch(LaunchReplay(kernel.code, *sizes, values, None), SHEETS)
    assert not notes and (x == 1).all()
    groups = trip_counts.reshape(2, 4, 2, 20).transpose(0, 2, 1, 3).reshape(4, 80)
    longest = groups[:, :64].max(axis=1).sum() + groups[:, 64:].max(axis=1).sum()
    for sheet in SHEETS:
        code = counters[64].machine[sheet.architecture]
        (sine,) = (op for op in code.instructions if "sin" in op.text.lower())
        assert sine.executions == longest
        assert sine.line.number == 6 or sine.slots  # a VLIW group has its first slot's line
        prediction = predict(counters[64], sheet)
        assert prediction.registers == (code.registers, "machine code")
        cycles = sheet.slots * sum(op.executions * op.passes for op in code.instructions) / 4
        assert prediction.limits["issue"] == pytest.approx(cycles / sheet.clock)


def get_advice_lines(text, kind):
    report = explain_listing(shader(f"{text.replace('; ', chr(10))}\ns_endpgm", "tahiti"), None)
    return [line for advice in report.advice if advice.kind == kind for line in advice.lines]


@pytest.mark.parametrize(
    ("text", "lines"),
    [
        ("v_mov_b32 v5, s1; v_lshlrev_b32 v6, 2, v5; v_and_b32 v7, v6, v0", [2]),
        ("v_mov_b32 v5, s1; v_add_f32 v6, v5, v5; v_mbcnt_lo_u32_b32 v7, -1, 0", []),
        ("v_mov_b32 v5, 1; v_cndmask_b32 v6, 0, v5, s[2:3]; v_not_b32 v6, v6", []),
        (  # only some lanes take the new value
            "v_mov_b32 v5, 1; v_cmp_lt_u32 vcc, 3, v0; s_and_saveexec_b64 s[2:3], vcc; "
            "v_mov_b32 v5, 2; s_mov_b64 exec, s[2:3]; v_not_b32 v6, v5",
            [],
        ),
        (  # divergent from the second iteration
            "v_mov_b32 v5, 1; top:; v_not_b32 v6, v5; v_mov_b32 v5, v0; s_cbranch_scc0 top",
            [],
        ),
    ],
)
def test_uniform_values(text, lines):
    assert get_advice_lines(text, "uniform-in-vector") == lines


@pytest.mark.parametrize(
    ("text", "lines"),
    [
        ("v_add_i32 v4, s[2:3], v0, v1; v_add_i32 v5, vcc, v1, v0", [2]),
        ("v_mul_f32 v4, v0, v1; v_mov_b32 v6, v1; v_mul_f32 v5, v6, v0", [3]),
        ("v_sub_f32 v4, v0, v1; v_sub_f32 v5, v1, v0", []),
        ("v_mul_f32 v4, v0, v1; v_mul_f32 v5, -v0, v1", []),
        ("v_add_i32 v0, vcc, v0, v1; v_add_i32 v0, vcc, v0, v1", []),
        ("v_not_b32 v4, v0; s_not_b64 exec, exec; v_not_b32 v4, v0", []),
        ("v_addc_u32 v4, vcc, v0, v1, vcc; v_addc_u32 v5, vcc, v0, v1, vcc", []),
    ],
)
def test_redundant_instructions(text, lines):
    assert get_advice_lines(text, "done-twice") == lines


@pytest.mark.skipif(not LISTINGS.is_dir(), reason="the 2011 listings are not here")
def test_the_2011_listings():
    loop = explain_listing(lw.load_shader(LISTINGS / "tahiti_loop.s"))
    assert sum(loop.instructions.values()) == 655_379
    (counter,) = loop.advice
    assert (counter.kind, counter.lines) == ("uniform-in-vector", [12, 19]) and counter.share > 0.99
    wide = explain_listing(lw.load_shader(LISTINGS / "tahiti_wide.s"), None)
    (twice,) = (advice for advice in wide.advice if advice.kind == "done-twice")
    assert {0x58, 0x74, 0x198, 0x1BC, 0x1D4, 0x1EC, 0x224} <= set(twice.addresses)
    cayman = explain_listing(lw.load_shader(LISTINGS / "cayman_wide.s"), None)
    assert cayman.slot_use == 115 / (4 * 42) and "68% of VLIW slots" in str(cayman)
    with pytest.raises(lw.LaunchError, match="h100 cannot run tahiti code"):
        explain_listing(lw.load_shader(LISTINGS / "tahiti_loop.s"), sheets=[gpus.sheet("h100")])
