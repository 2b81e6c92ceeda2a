"""Seeded inputs and expected outputs, used only by the feature benchmarks."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from benchmarks.workload import Array, ExpectedOutput, Rng, Scale, Size, make_poisoned_array, sample_rows

_GROUP_SIZE, _WINDOW_SIZE = 64, 12


@dataclass(frozen=True)
class FeatureLaunch:
    kernel: str
    size: Size
    local_size: Size
    args: dict[str, Array | np.generic]  # an array with three axes is an RGBA image
    outputs: dict[str, ExpectedOutput] = field(default_factory=dict)
    printed: list[str] = field(default_factory=list)  # sorted

    @property
    def source(self) -> Path:
        return Path(__file__).with_name(f"{self.kernel}.cl")


def make_outliers_launch(scale: Scale, rng: Rng) -> FeatureLaunch:
    n = 1 << (12 if scale == "small" else 23)
    samples, rows = rng.standard_normal(n, np.float32), sample_rows(rng, n, 4096)
    windows = samples[np.minimum(rows[:, None] + np.arange(_WINDOW_SIZE), n - 1)].astype(np.float64)
    expected = (windows[:, 0] - windows.mean(1)) / np.maximum(windows.std(1), 1e-30)
    args = {"samples": samples, "scores": make_poisoned_array(n), "n": np.int32(n)}
    # The last window is one value repeated, so its score is all rounding.
    scores = ExpectedOutput(expected[:-1], 1e-3, 1e-4, rows[:-1])
    return FeatureLaunch("outliers", (n,), (_GROUP_SIZE,), args, {"scores": scores})


def make_rotate_image_launch(scale: Scale, rng: Rng) -> FeatureLaunch:
    side, cosine, sine = 64 if scale == "small" else 2048, np.float32(0.96), np.float32(0.28)
    source = rng.integers(0, 256, (side, side, 4), np.uint8)
    y, x = np.mgrid[:side, :side].astype(np.float32) + 0.5 - side / 2
    u, v = (t + side / 2 - 0.5 for t in (cosine * x - sine * y, sine * x + cosine * y))
    expected = np.zeros(source.shape, np.float32)
    for column in (np.floor(u), np.floor(u) + 1):
        for row in (np.floor(v), np.floor(v) + 1):
            texels = source[tuple(t.clip(0, side - 1).astype(np.int32) for t in (row, column))]
            expected += texels * ((1 - abs(u - column)) * (1 - abs(v - row)))[..., None]
    args = {"source": source, "target": np.zeros_like(source), "cosine": cosine, "sine": sine}
    return FeatureLaunch("rotate_image", (side, side), (16, 16), args, {"target": ExpectedOutput(expected, atol=1)})


def make_log_readings_launch(scale: Scale, rng: Rng) -> FeatureLaunch:
    n = 64 if scale == "small" else 1 << 16
    readings = (rng.integers(-4000, 4000, n) / 8).astype(np.float32)
    flags = rng.integers(0, 1 << 32, n, np.uint32)
    rows = zip(range(n), readings.tolist(), flags.tolist(), strict=True)
    lines = sorted(f"sensor {i:5} reads {x:8.3f}, flags {bits:08x}" for i, x, bits in rows)
    return FeatureLaunch("log_readings", (n,), (64,), {"readings": readings, "flags": flags}, {}, lines)


def make_copy_launch(scale: Scale, rng: Rng) -> FeatureLaunch:
    data = rng.integers(0, 1 << 32, 1 << (10 if scale == "small" else 25), np.uint32)
    return FeatureLaunch("touch", (1,), (1,), {"data": data}, {"data": ExpectedOutput(data)})


_TAHITI_TEMPLATES = (
    "v_add_f32 v{0}, v{1}, v{2}",
    "v_mad_f32 v{0}, -v{1}, |v{2}|, s{3} clamp",
    "v_and_b32 v{0}, {5:#x}, v{1}",
    "v_cmp_lt_i32 vcc, s{3}, v{1}",
    "v_cndmask_b32 v{0}, v{1}, v{2}, vcc",
    "s_add_u32 s{3}, s{4}, {5}",
    "s_load_dword s{3}, s[4:5], {0}",
    "buffer_load_dword v{0}, v{1}, s[8:11], 0 offen offset:{2}",
    "ds_write_b32 v{0}, v{1} offset:{2}",
    "s_waitcnt vmcnt(0) lgkmcnt(0)",
)
_CAYMAN_TEMPLATES = ("ADD R{0}.{c}, R{1}.{c}, R{2}.{c}", "MUL_e R{0}.{c}, -R{1}.{c}, |R{2}.{c}|",
           "AND_INT R{0}.{c}, R{1}.{c}, {5:#x}", "MOV R{0}.{c}, R{1}.{c}")  # fmt: skip


def generate_listing(target: str, scale: Scale, rng: Rng) -> str:
    """Generate blocks of 32 random instructions for `target`."""
    lines, blocks = [], 2 if scale == "small" else 1000
    for block in range(blocks):
        lines.append(f"block{block}:" if target == "tahiti" else "ALU:")
        for k, row in enumerate(rng.integers(0, [100] * 5 + [1 << 30] * 2, (32, 7)).tolist()):
            if target == "tahiti":
                lines.append("  " + _TAHITI_TEMPLATES[row[-1] % len(_TAHITI_TEMPLATES)].format(*row))
            else:
                group, slot = "" if k % 4 else 8 * block + k // 4, "xyzw"[k % 4]
                text = _CAYMAN_TEMPLATES[row[-1] % len(_CAYMAN_TEMPLATES)].format(*row, c=slot)
                lines.append(f"{group:>6} {slot}: {text}")
        if target == "tahiti":
            lines.append(f"  s_cbranch_vccnz block{block}")
    return "\n".join([*lines, "  s_endpgm\n" if target == "tahiti" else "END\nEND_OF_PROGRAM\n"])
