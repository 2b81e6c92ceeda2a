"""Twelve workloads. Each function is named after its kernel and its .cl file."""

import math
import zlib

import numpy as np
from numpy import float32 as f32
from numpy import float64 as f64
from numpy import int32 as i32
from numpy import uint8 as u8
from numpy import uint32 as u32

from benchmarks.workload import (
    Args,
    Array,
    ExpectedOutput,
    LocalArgument,
    Rng,
    Scale,
    Workload,
    WorkloadCase,
    make_poisoned_array,
    round_up_to_groups,
    sample_rows,
)


def radix_split(scale: Scale, rng: Rng) -> WorkloadCase:
    blocks, shift = {"small": 50, "large": 6000}[scale], 8
    keys = rng.integers(0, 2**32, (blocks, 256), u32)
    order = (keys >> shift & 15).astype(u8).argsort(kind="stable")
    expected = ExpectedOutput(np.take_along_axis(keys, order, 1))
    return WorkloadCase([u32(shift), keys, make_poisoned_array(keys.shape, u32)], (keys.size,), (256,), {2: expected})


def fft_radix4_pass(scale: Scale, rng: Rng) -> WorkloadCase:
    n, span = {"small": (2**14, 64), "large": (2**23, 1024)}[scale]
    src = rng.random(2 * n, f32)
    twiddles = np.exp(-2j * np.pi * np.outer(range(4), range(span)) / (4 * span))
    parts = src.view(np.complex64).reshape(4, -1, span).swapaxes(0, 1)
    butterfly = np.fft.fft(np.eye(4)).astype(np.complex64)
    expected = (butterfly @ (parts * twiddles.astype(np.complex64))).ravel().view(f32)
    return WorkloadCase(
        [i32(span), src, make_poisoned_array(2 * n)], (n // 4,), (64,), {2: ExpectedOutput(expected, atol=1e-5)}
    )


def layer_norm_gelu(scale: Scale, rng: Rng) -> WorkloadCase:
    tokens, width = {"small": 40, "large": 12_000}[scale], 768
    src, rows = rng.random((tokens, width), f32), sample_rows(rng, tokens, 1000)
    gain, bias = rng.standard_normal((2, width), f32)
    x = src[rows].astype(f64)
    v = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5) * gain + bias
    expected = 0.5 * v * (1 + np.tanh(math.sqrt(2 / math.pi) * (v + 0.044715 * v**3)))
    args: Args = [i32(width // 4), src, gain, bias, make_poisoned_array(src.shape), LocalArgument(8 * 64)]
    return WorkloadCase(args, (tokens * 64,), (64,), {4: ExpectedOutput(expected, atol=1e-4, rows=rows)})


def dense_int8(scale: Scale, rng: Rng) -> WorkloadCase:
    batch, inputs, outputs = {"small": (16, 128, 96), "large": (256, 1024, 1024)}[scale]
    x, shift = rng.integers(0, 256, (batch, inputs), u8), 12
    weights = rng.integers(-127, 128, (outputs, inputs), np.int8)
    bias = rng.integers(-9999, 9999, outputs, i32)
    expected = ((x.astype(f64) @ weights.T.astype(f64) + bias).astype(i32) >> shift).clip(-128, 127)
    args: Args = [i32(inputs), i32(outputs), i32(shift), x, weights, bias]
    args.append(make_poisoned_array(expected.shape, np.int8))
    return WorkloadCase(args, (outputs, batch), (32, 4), {6: ExpectedOutput(expected)})


def relax_edges(scale: Scale, rng: Rng) -> WorkloadCase:
    nodes, edges, items = {"small": (5000, 40_000, 2048), "large": (10**6, 6 * 10**6, 2**18)}[scale]
    ends, weights = rng.integers(0, nodes, (edges, 2), u32), rng.integers(1, 500, edges, np.uint16)
    ends[:, 0].sort()
    before = rng.integers(0, 1000, nodes, u32)
    before[rng.random(nodes) < 0.3] = 2**32 - 1
    start, expected = before[ends[:, 0]], before.copy()
    known = start != 2**32 - 1
    np.minimum.at(expected, ends[known, 1], start[known] + weights[known])
    args: Args = [u32(edges), ends, weights, before, before.copy()]
    return WorkloadCase(args, (items,), (256,), {4: ExpectedOutput(expected)})


def bilateral_bytes(scale: Scale, rng: Rng) -> WorkloadCase:
    w, h, radius = {"small": (101, 60, 2), "large": (960, 540, 3)}[scale]
    src, space, tone = rng.integers(0, 255, (h, w), u8), f32(0.1), f32(5e-4)  # 255 is the poison
    padded = np.pad(src.astype(f64), radius, constant_values=-1)
    rows = sample_rows(rng, h, 100)
    total, weights = np.zeros((2, len(rows), w))
    for dy, dx in np.ndindex(2 * radius + 1, 2 * radius + 1):
        value, far = padded[rows + dy, dx : dx + w], (dy - radius) ** 2 + (dx - radius) ** 2
        weight = (value >= 0) * np.exp(-far * space - (value - src[rows]) ** 2 * tone)
        total += weight * value
        weights += weight
    args: Args = [i32(w), i32(h), i32(radius), space, tone, src, make_poisoned_array((h, w), u8)]
    expected = ExpectedOutput(total / weights, atol=0.501, rows=rows)
    return WorkloadCase(args, *round_up_to_groups((w, h), (16, 16)), {6: expected})


def resize_rgb(scale: Scale, rng: Rng) -> WorkloadCase:
    src_w, src_h, w, h = {"small": (90, 70, 201, 150), "large": (1600, 900, 3840, 2160)}[scale]
    src, rows = rng.integers(0, 255, (src_h, src_w, 3), u8), sample_rows(rng, h, 150)

    def interpolate_axis(image: Array, positions: Array, size: int) -> Array:
        at = ((positions + 0.5) * len(image) / size - 0.5).clip(0, len(image) - 1)
        low, share = at.astype(int), (at % 1)[:, None, None]
        blended: Array = (1 - share) * image[low] + share * image[np.ceil(at).astype(int)]
        return blended.swapaxes(0, 1)

    expected = ExpectedOutput(interpolate_axis(interpolate_axis(src, rows, h), np.arange(w), w), atol=0.7, rows=rows)
    args: Args = [i32(src_w), i32(src_h), i32(w), i32(h), src, make_poisoned_array((h, w, 3), u8)]
    return WorkloadCase(args, *round_up_to_groups((w, h), (32, 8)), {5: expected})


def dct8x8(scale: Scale, rng: Rng) -> WorkloadCase:
    w, h = {"small": (200, 120), "large": (4096, 3072)}[scale]
    basis = np.cos(np.outer(range(8), np.arange(8) + 0.5) * np.pi / 8).astype(f32) / 2
    basis[0] /= math.sqrt(2)
    src = rng.random((h, w), f32)
    expected = (basis @ (src.reshape(-1, 8) @ basis.T).reshape(h // 8, 8, w)).reshape(h, w)
    return WorkloadCase(
        [u32(w), basis, src, make_poisoned_array((h, w))], (w, h), (8, 8), {3: ExpectedOutput(expected, atol=1e-5)}
    )


def crc32_packets(scale: Scale, rng: Rng) -> WorkloadCase:
    n = {"small": 1000, "large": 100_000}[scale]
    starts = np.concatenate([[0], rng.integers(64, 512, n).cumsum()]).astype(u32)
    data = rng.integers(0, 256, int(starts[-1]), u8)
    expected = np.array([zlib.crc32(packet.data) for packet in np.split(data, starts[1:-1])])
    return WorkloadCase(
        [i32(n), data, starts, make_poisoned_array(n, u32)],
        *round_up_to_groups((n,), (128,)),
        {3: ExpectedOutput(expected)},
    )


def ray_march(scale: Scale, rng: Rng) -> WorkloadCase:
    side, max_steps, horizon = {"small": 96, "large": 352}[scale], 96, 40.0
    rows = sample_rows(rng, side * side, 16_384)
    u, v = (np.stack([rows % side, rows // side]) + 0.5) / side - 0.5
    rays, t = np.stack([u, v - 0.3, np.ones_like(u)]), np.zeros(len(rows))
    rays /= np.linalg.norm(rays, axis=0)
    for _ in range(max_steps):
        x, y, z = np.array([[0.3], [2], [0]]) + t * rays
        torus = np.hypot(np.hypot(x % 4 - 2, z % 4 - 2) - 1, y) - 0.35
        clearance = np.minimum(torus, y + 0.5)
        t += clearance * ((clearance >= 1e-3) & (t <= horizon))
    expected = ExpectedOutput(t.clip(0, horizon), atol=2e-3, rows=rows, outliers=0.002)
    return WorkloadCase(
        [i32(max_steps), f32(horizon), make_poisoned_array(side**2)], (side, side), (16, 8), {2: expected}
    )


def binomial_tree(scale: Scale, rng: Rng) -> WorkloadCase:
    n, steps = {"small": (20, 62), "large": (768, 254)}[scale]
    options, rate, sigma = rng.uniform([20, 20, 1, 0], [60, 60, 4, 0], (n, 4)), 0.03, 0.25
    spot, strike, years, _ = options.T[..., None]
    up, ups = np.exp(sigma * np.sqrt(years / steps)), np.arange(steps + 1)
    p = (np.exp(rate * years / steps) - 1 / up) / (up - 1 / up)
    ways = np.array([float(math.comb(steps, k)) for k in range(steps + 1)])
    payoffs = (spot * up ** (2 * ups - steps) - strike).clip(0) * np.exp(-rate * years)
    expected = ExpectedOutput((ways * p**ups * (1 - p) ** (steps - ups) * payoffs).sum(1), atol=1e-2)
    args: Args = [f32(rate), f32(sigma), options.astype(f32), make_poisoned_array(n), LocalArgument(4 * (steps + 1))]
    return WorkloadCase(args, (n * (steps + 1),), (steps + 1,), {3: expected})


def screened_potential(scale: Scale, rng: Rng) -> WorkloadCase:
    side, count = {"small": (48, 30), "large": (256, 256)}[scale]
    spacing, kappa = f64(10 / side), f64(0.3)
    atoms = rng.uniform([0, 0, 0.5, -1], [10, 10, 5, 1], (count, 4))
    grid, rows = rng.random(side * side), sample_rows(rng, side * side, 8192)
    x, y, z, charge = atoms.T[..., None]
    r = np.sqrt((rows % side * spacing - x) ** 2 + (rows // side * spacing - y) ** 2 + z**2)
    expected = ExpectedOutput(grid[rows] + (charge * np.exp(-kappa * r) / r).sum(0), atol=1e-11, rows=rows)
    return WorkloadCase([i32(count), spacing, kappa, atoms, grid], (side, side), (16, 8), {4: expected})


WORKLOADS: list[Workload] = [
    radix_split,
    fft_radix4_pass,
    layer_norm_gelu,
    dense_int8,
    relax_edges,
    bilateral_bytes,
    resize_rgb,
    dct8x8,
    crc32_packets,
    ray_march,
    binomial_tree,
    screened_potential,
]
