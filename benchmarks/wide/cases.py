"""Twenty-four workloads. Each function is named after its kernel and its .cl file."""

import hashlib
import math

import numpy as np
from numpy import float32 as f32
from numpy import float64 as f64
from numpy import int32 as i32
from numpy import uint8 as u8
from numpy import uint32 as u32
from numpy.lib.stride_tricks import sliding_window_view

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


def bitonic_sort(scale: Scale, rng: Rng) -> WorkloadCase:
    blocks = {"small": 40, "large": 4096}[scale]
    keys = rng.integers(0, 2**32, (blocks, 512), u32)
    return WorkloadCase(
        [keys, make_poisoned_array(keys.shape, u32)], (blocks * 256,), (256,), {1: ExpectedOutput(np.sort(keys))}
    )


def merge_by_rank(scale: Scale, rng: Rng) -> WorkloadCase:
    pairs, run = {"small": (12, 1024), "large": (128, 8192)}[scale]
    keys = np.sort(rng.integers(0, 50_000, (pairs, 2, run), i32))
    expected = np.sort(keys.reshape(pairs, -1))
    return WorkloadCase(
        [i32(run), keys, make_poisoned_array(expected.shape, i32)], (keys.size,), (256,), {2: ExpectedOutput(expected)}
    )


def scan_blelloch(scale: Scale, rng: Rng) -> WorkloadCase:
    blocks = {"small": 100, "large": 16_384}[scale]
    src = rng.integers(0, 1000, (blocks, 512), u32)
    sums = src.cumsum(1, u32)
    args: Args = [src, make_poisoned_array(src.shape, u32), make_poisoned_array(blocks, u32), LocalArgument(4 * 512)]
    return WorkloadCase(args, (blocks * 256,), (256,), {1: ExpectedOutput(sums - src), 2: ExpectedOutput(sums[:, -1])})


def compact_atomic(scale: Scale, rng: Rng) -> WorkloadCase:
    n = {"small": 50_001, "large": 12_000_001}[scale]
    src, threshold = rng.random(n, f32), f32(0.7)
    kept = src[src > threshold]
    args: Args = [u32(n), threshold, src, make_poisoned_array(len(kept)), np.zeros(1, u32)]
    outputs = {3: ExpectedOutput(kept, unordered=True), 4: ExpectedOutput(np.array([len(kept)]))}
    return WorkloadCase(args, *round_up_to_groups((n,), (256,)), outputs)


def transpose_tiled(scale: Scale, rng: Rng) -> WorkloadCase:
    w, h = {"small": (300, 210), "large": (5000, 4000)}[scale]
    src = rng.random((h, w), f32)
    args: Args = [i32(w), i32(h), src, make_poisoned_array((w, h))]
    size = (math.ceil(w / 32) * 32, math.ceil(h / 32) * 8)
    return WorkloadCase(args, size, (32, 8), {3: ExpectedOutput(src.T.copy())})


def _sum_neighbors(grid: Array) -> Array:
    """Sum the two neighbors along every axis, for each interior point of `grid`."""
    inner = (slice(1, -1),) * grid.ndim
    total = np.zeros_like(grid[inner])
    for axis in range(grid.ndim):
        for side in (slice(None, -2), slice(2, None)):
            total += grid[(*inner[:axis], side, *inner[axis + 1 :])]
    return total


def stencil7(scale: Scale, rng: Rng) -> WorkloadCase:
    nx, ny, nz = {"small": (50, 30, 21), "large": (400, 300, 200)}[scale]
    src, c0, c1 = rng.random((nz, ny, nx), f32), f32(0.4), f32(0.1)
    expected = src.copy()
    expected[1:-1, 1:-1, 1:-1] = c0 * src[1:-1, 1:-1, 1:-1] + c1 * _sum_neighbors(src)
    args: Args = [i32(nx), i32(ny), i32(nz), c0, c1, src, make_poisoned_array(src.shape)]
    return WorkloadCase(args, *round_up_to_groups((nx, ny, nz), (32, 4, 2)), {6: ExpectedOutput(expected, rtol=1e-5)})


def heat_tiled(scale: Scale, rng: Rng) -> WorkloadCase:
    w, h = {"small": (208, 160), "large": (4000, 3008)}[scale]
    src, alpha = rng.random((h, w)), f64(0.2)
    expected = src + alpha * (_sum_neighbors(np.pad(src, 1)) - 4 * src)
    args: Args = [i32(w), i32(h), alpha, src, make_poisoned_array((h, w), f64)]
    return WorkloadCase(args, (w, h), (16, 16), {4: ExpectedOutput(expected, rtol=1e-12)})


def lattice_boltzmann(scale: Scale, rng: Rng) -> WorkloadCase:
    nx, ny = {"small": (128, 50), "large": (1600, 1000)}[scale]
    moves = [(0, 0), (1, 0), (0, 1), (-1, 0), (0, -1), (1, 1), (-1, 1), (-1, -1), (1, -1)]
    weights = np.array([4 / 9] + [1 / 9] * 4 + [1 / 36] * 4, f32)[:, None, None]
    src, omega = weights * (1 + 0.2 * rng.random((9, ny, nx), f32)), f32(1.2)
    solid = (rng.random((ny // 10, nx // 8)) < 0.05).repeat(10, 0).repeat(8, 1)
    f = np.stack([np.roll(src[q], move, (1, 0)) for q, move in enumerate(moves)])
    density, c = f.sum(0), np.array(moves, f32)
    u = np.einsum("qd,qyx->dyx", c, f) / density
    cu = 3 * np.einsum("qd,dyx->qyx", c, u)
    rest = weights * density * (1 + cu + 0.5 * cu * cu - 1.5 * (u * u).sum(0))
    bounced = f[[moves.index((-x, -y)) for x, y in moves]]
    expected = ExpectedOutput(np.where(solid, bounced, f + omega * (rest - f)), rtol=1e-4)
    args: Args = [i32(nx), i32(ny), omega, solid.astype(u8), src, make_poisoned_array(src.shape)]
    return WorkloadCase(args, (nx, ny), (64, 1), {5: expected})


def fft_stockham(scale: Scale, rng: Rng) -> WorkloadCase:
    batch = {"small": 40, "large": 12_000}[scale]
    src = rng.random((batch, 512), f32) - f32(0.5)
    expected = ExpectedOutput(np.fft.fft(src.astype(f64).view(np.complex128)).view(f64), atol=1e-4)
    return WorkloadCase([src, make_poisoned_array(src.shape)], (batch * 128,), (128,), {1: expected})


def sha256(scale: Scale, rng: Rng) -> WorkloadCase:
    n = {"small": 2000, "large": 1_000_000}[scale]
    primes = np.array([p for p in range(2, 312) if all(p % d for d in range(2, p))])
    initial, k = ((roots % 1 * 2**32).astype(u32) for roots in (primes[:8] ** 0.5, np.cbrt(primes)))
    messages, rows = rng.integers(0, 2**32, (n, 8), u32), sample_rows(rng, n, 20_000)
    digests = b"".join(hashlib.sha256(m.tobytes()).digest() for m in messages[rows].astype(">u4"))
    expected = ExpectedOutput(np.frombuffer(digests, ">u4").reshape(-1, 8), rows=rows)
    args: Args = [u32(n), initial, k, messages, make_poisoned_array((n, 8), u32)]
    return WorkloadCase(args, *round_up_to_groups((n,), (64,)), {4: expected})


def hash_lookup(scale: Scale, rng: Rng) -> WorkloadCase:
    slots, n = {"small": (2**12, 30_000), "large": (2**19, 3_000_000)}[scale]
    universe = (1 + rng.choice(2**32 - 1, slots, replace=False)).astype(u32)
    values = rng.integers(1, 2**32, slots, u32)
    values[slots // 2 :] = 0  # these keys are absent
    h = (universe ^ universe >> 16) * u32(0x85EBCA6B)
    h = (h ^ h >> 13) * u32(0xC2B2AE35)
    slot, table, waiting = (h ^ h >> 16) % slots, np.zeros((slots, 2), u32), np.arange(slots // 2)
    while len(waiting):
        free = waiting[table[slot[waiting], 0] == 0]
        placed = free[np.unique(slot[free], return_index=True)[1]]
        table[slot[placed]] = np.stack([universe[placed], values[placed]], 1)
        waiting = np.setdiff1d(waiting, placed, assume_unique=True)
        slot[waiting] = (slot[waiting] + 1) % slots
    query_indices = rng.integers(0, slots, n)
    args: Args = [u32(n), u32(slots - 1), table, universe[query_indices], make_poisoned_array(n, u32)]
    return WorkloadCase(args, *round_up_to_groups((n,), (256,)), {4: ExpectedOutput(values[query_indices])})


def bfs_level(scale: Scale, rng: Rng) -> WorkloadCase:
    n, level = {"small": 30_000, "large": 3_000_000}[scale], 3
    degrees = rng.geometric(1 / 8, n)
    first_edge = np.concatenate([[0], degrees.cumsum()]).astype(i32)
    targets = rng.integers(0, n, first_edge[-1], i32)
    levels = rng.choice(np.array([-1, 1, 2, level], i32), n, p=[0.6, 0.05, 0.15, 0.2])
    reached = np.zeros(n, bool)
    reached[targets[np.repeat(levels == level, degrees)]] = True
    expected = np.where(reached & (levels < 0), level + 1, levels)
    args: Args = [i32(n), i32(level), first_edge, targets, levels, np.zeros(1, i32)]
    return WorkloadCase(
        args, *round_up_to_groups((n,), (256,)), {4: ExpectedOutput(expected), 5: ExpectedOutput(np.ones(1))}
    )


def ray_spheres(scale: Scale, rng: Rng) -> WorkloadCase:
    side, count = {"small": (96, 20), "large": (768, 64)}[scale]
    spheres = rng.uniform([-4, -4, 7, 0.3, 0, 0, 0, 1], [4, 4, 12, 0.9, 1, 1, 1, 1], (count, 8))
    spheres = spheres.astype(f32)
    centers, radii = spheres[:, :3].astype(f64), spheres[:, 3]

    def find_nearest_hit(origins: Array, rays: Array) -> tuple[Array, Array]:
        to_center = centers - origins[:, None]
        along = (to_center * rays[:, None]).sum(2)
        gap = along**2 - (to_center**2).sum(2) + radii**2
        t = along - np.sqrt(np.abs(gap))
        t[(gap < 0) | (t <= 1e-3)] = np.inf
        return t.argmin(1), t.min(1)

    rows, light = sample_rows(rng, side * side, 16_384), np.array([0.48, 0.6, -0.64])
    rays = np.stack([rows % side + 0.5, rows // side + 0.5, np.full(len(rows), 1.5 * side)], 1)
    rays = rays / side - 0.5
    rays /= np.linalg.norm(rays, axis=1, keepdims=True)
    hit, reach = find_nearest_hit(np.zeros_like(rays), rays)
    seen = np.isfinite(reach)
    points = reach[seen, None] * rays[seen]
    normals = (points - centers[hit[seen]]) / radii[hit[seen], None]
    lit = np.isinf(find_nearest_hit(points + 0.01 * normals, light[None])[1])
    image = np.zeros((len(rows), 4))
    image[seen] = spheres[hit[seen], 4:] * (0.1 + lit * (normals @ light).clip(0))[:, None]
    args: Args = [i32(side), i32(count), spheres, make_poisoned_array((side * side, 4))]
    expected = ExpectedOutput(image, atol=2e-3, rows=rows, outliers=0.002)
    return WorkloadCase(args, (side, side), (8, 8), {3: expected})


def asian_option(scale: Scale, rng: Rng) -> WorkloadCase:
    paths, steps = {"small": (2048, 16), "large": (131_072, 64)}[scale]
    spot, strike, drift, volatility = f32(100), f32(90), f32(2e-4), f32(0.025)
    seeds, rows = rng.integers(1, 2**32, paths, u32), sample_rows(rng, paths, 8192)
    state, draws = seeds[rows], np.empty((2 * steps, len(rows)))
    for draw in draws:
        state ^= state << 13
        state ^= state >> 17
        state ^= state << 5
        draw[:] = ((state >> 8) + 1) / 2**24
    normals = np.sqrt(-2 * np.log(draws[::2])) * np.cos(2 * np.pi * draws[1::2])
    prices = spot * np.exp((drift + volatility * normals).cumsum(0))
    expected = ExpectedOutput((prices.mean(0) - strike).clip(0), atol=3e-3, rows=rows)
    args: Args = [i32(steps), spot, strike, drift, volatility, seeds, make_poisoned_array(paths)]
    return WorkloadCase(args, (paths,), (128,), {6: expected})


def sobel_bytes(scale: Scale, rng: Rng) -> WorkloadCase:
    w, h = {"small": (301, 200), "large": (7680, 4320)}[scale]
    src, expected = rng.integers(0, 256, (h, w), u8), np.zeros((h, w), u8)
    wide = src.astype(np.int16)
    dx, dy = wide[:, 2:] - wide[:, :-2], wide[2:] - wide[:-2]
    gx, gy = dx[:-2] + 2 * dx[1:-1] + dx[2:], dy[:, :-2] + 2 * dy[:, 1:-1] + dy[:, 2:]
    expected[1:-1, 1:-1] = np.minimum((abs(gx) + abs(gy)) >> 1, 255)
    args: Args = [i32(w), i32(h), src, make_poisoned_array((h, w), u8)]
    return WorkloadCase(args, *round_up_to_groups((w, h), (32, 8)), {3: ExpectedOutput(expected)})


def median_bytes(scale: Scale, rng: Rng) -> WorkloadCase:
    w, h = {"small": (301, 200), "large": (3840, 2160)}[scale]
    src, rows = rng.integers(0, 255, (h, w), u8), sample_rows(rng, h, 200)  # 255 is the poison
    windows = sliding_window_view(np.pad(src, 1, mode="edge"), (3, 3))[rows]
    expected = ExpectedOutput(np.sort(windows.reshape(len(rows), w, 9))[..., 4], rows=rows)
    args: Args = [i32(w), i32(h), src, make_poisoned_array((h, w), u8)]
    return WorkloadCase(args, *round_up_to_groups((w, h), (16, 16)), {3: expected})


def blend_rgba(scale: Scale, rng: Rng) -> WorkloadCase:
    n = {"small": 50_001, "large": 3840 * 2160}[scale]
    upper, lower = rng.integers(0, 256, (2, n, 4), u8)
    alpha = upper[:, 3:].astype(np.uint16)
    expected = ((upper * alpha + lower * (255 - alpha) + 127) // 255).astype(u8)
    expected[:, 3] = 255
    args: Args = [u32(n), upper, lower, make_poisoned_array((n, 4), u8)]
    return WorkloadCase(args, *round_up_to_groups((n,), (256,)), {3: ExpectedOutput(expected)})


def softmax_rows(scale: Scale, rng: Rng) -> WorkloadCase:
    rows, columns = {"small": (50, 1000), "large": (16_384, 1000)}[scale]
    src = 12 * rng.random((rows, columns), f32)
    expected = np.exp(src - src.max(1, keepdims=True))
    expected /= expected.sum(1, keepdims=True)
    args: Args = [i32(columns), src, make_poisoned_array(src.shape)]
    return WorkloadCase(args, (rows * 128,), (128,), {2: ExpectedOutput(expected, rtol=2e-5)})


def conv_layer(scale: Scale, rng: Rng) -> WorkloadCase:
    channels, count, side = {"small": (5, 8, 32), "large": (32, 64, 112)}[scale]
    image, bias = rng.random((channels, side, side), f32), rng.standard_normal(count, f32)
    filters = rng.standard_normal((count, channels, 3, 3), f32)
    windows = sliding_window_view(np.pad(image, [(0, 0), (1, 1), (1, 1)]), (3, 3), (1, 2))
    sums = np.tensordot(filters.astype(f64), windows, ([1, 2, 3], [0, 3, 4]))
    expected = ExpectedOutput((sums + bias[:, None, None]).clip(0), atol=2e-4)
    args: Args = [i32(channels), i32(side), i32(side), image, filters, bias, make_poisoned_array(sums.shape)]
    return WorkloadCase(args, (side, side, count), (16, 8, 1), {6: expected})


def gemm_blocked(scale: Scale, rng: Rng) -> WorkloadCase:
    n = {"small": 128, "large": 1024}[scale]
    a, b = rng.standard_normal((2, n, n), f32)
    expected = ExpectedOutput(a.astype(f64) @ b.astype(f64), atol=2e-3)
    return WorkloadCase([i32(n), a, b, make_poisoned_array((n, n))], (n // 4, n // 4), (16, 16), {3: expected})


def gemv_doubles(scale: Scale, rng: Rng) -> WorkloadCase:
    rows, columns = {"small": (300, 200), "large": (6000, 4000)}[scale]
    matrix, x = rng.random((rows, columns)), rng.random(columns)
    args: Args = [i32(rows), i32(columns), matrix, x, make_poisoned_array(rows, f64)]
    return WorkloadCase(args, *round_up_to_groups((rows,), (64,)), {4: ExpectedOutput(matrix @ x, rtol=1e-12)})


def lennard_jones(scale: Scale, rng: Rng) -> WorkloadCase:
    side, cutoff2 = {"small": 16, "large": 48}[scale], f64(6.25)
    n, sites = side**3, np.indices((side,) * 3).reshape(3, -1).T
    positions = np.pad(1.1 * sites + 0.1 * rng.random((n, 3)), [(0, 0), (0, 1)]).copy("C")
    steps = (np.indices((5, 5, 5)).reshape(3, -1).T - 2) @ [side * side, side, 1]
    neighbors = ((steps[steps != 0, None] + np.arange(n)) % n).astype(i32)
    rows = sample_rows(rng, n, 4096)
    d = positions[rows] - positions[neighbors[:, rows]]
    r2 = (d * d).sum(2, keepdims=True)
    forces = (d * (r2 < cutoff2) * (48 / r2**7 - 24 / r2**4)).sum(0)
    args: Args = [i32(n), i32(len(neighbors)), cutoff2, positions, neighbors, make_poisoned_array((n, 4), f64)]
    return WorkloadCase(args, (n,), (128,), {5: ExpectedOutput(forces, atol=1e-10, rows=rows)})


def kmeans_assign(scale: Scale, rng: Rng) -> WorkloadCase:
    n, clusters, features = {"small": (5000, 8, 10), "large": (200_000, 32, 34)}[scale]
    data, centers = rng.random((features, n), f32), rng.random((clusters, features), f32)
    rows, exact = sample_rows(rng, n, 50_000), centers.astype(f64)
    nearest = ((exact**2).sum(1)[:, None] - 2 * exact @ data[:, rows]).argmin(0)
    args: Args = [i32(n), i32(clusters), i32(features), data, centers, make_poisoned_array(n, i32)]
    return WorkloadCase(args, *round_up_to_groups((n,), (256,)), {5: ExpectedOutput(nearest, rows=rows, outliers=1e-4)})


def edit_distance(scale: Scale, rng: Rng) -> WorkloadCase:
    n, length = {"small": 2000, "large": 200_000}[scale], 24
    query, words = rng.integers(97, 101, length, np.int8), rng.integers(97, 101, (n, 32), np.int8)
    lengths, rows = rng.integers(8, 33, n, i32), sample_rows(rng, n, 8192)
    table = np.add.outer(np.indices((33, length + 1)).sum(0), np.zeros(len(rows), int))
    for i, j in np.ndindex(32, length):
        replaced = table[i, j] + (words[rows, i] != query[j])
        table[i + 1, j + 1] = np.minimum(replaced, np.minimum(table[i, j + 1], table[i + 1, j]) + 1)
    expected = ExpectedOutput(table[lengths[rows], length, np.arange(len(rows))], rows=rows)
    args: Args = [i32(n), i32(length), query, words, lengths, make_poisoned_array(n, i32)]
    return WorkloadCase(args, *round_up_to_groups((n,), (64,)), {5: expected})


WORKLOADS: list[Workload] = [
    bitonic_sort,
    merge_by_rank,
    scan_blelloch,
    compact_atomic,
    transpose_tiled,
    stencil7,
    heat_tiled,
    lattice_boltzmann,
    fft_stockham,
    sha256,
    hash_lookup,
    bfs_level,
    ray_spheres,
    asian_option,
    sobel_bytes,
    median_bytes,
    blend_rgba,
    softmax_rows,
    conv_layer,
    gemm_blocked,
    gemv_doubles,
    lennard_jones,
    kmeans_assign,
    edit_distance,
]
