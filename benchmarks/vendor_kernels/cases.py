"""Workloads named after their .cl files, with one scale and no reference outputs.

A GPU's results are compared with those of Lanewise's CPU device.
"""

from typing import Any

import numpy as np
from numpy import float32 as f32
from numpy import int32 as i32
from numpy import uint8 as u8
from numpy import uint32 as u32

import lanewise as lw
from benchmarks.workload import Array, Rng, Scale, Size, Workload, WorkloadCase

N = 1 << 22


def _make_case(args: list[Any], size: Size = (N,), group: Size = (256,)) -> WorkloadCase:
    return WorkloadCase(args, size, group, {})


def _compute_offsets(lengths: Array) -> Array:
    return np.append(0, lengths.cumsum()).astype(i32)


def binary_search(scale: Scale, rng: Rng) -> WorkloadCase:
    table, keys = np.sort(rng.integers(0, 1 << 17, 1 << 16, i32)), rng.integers(0, 1 << 17, N, i32)
    return _make_case([i32(len(table)), table, keys, np.zeros(N, i32)])


def gcd_pairs(scale: Scale, rng: Rng) -> WorkloadCase:
    return _make_case([*rng.integers(1, 1 << 31, (2, N), u32), np.zeros(N, u32)])


def find_roots(scale: Scale, rng: Rng) -> WorkloadCase:
    parent = (np.arange(N) * rng.random(N)).astype(i32)
    return _make_case([i32(N), parent, np.zeros(N, i32)])


def match_text(scale: Scale, rng: Rng) -> WorkloadCase:
    text = rng.integers(0, 4, 4 * N, u8)
    return _make_case([i32(4 * N), i32(9), text, text[:9].copy(), np.zeros(1, i32)], (4 * N,))


def life_step(scale: Scale, rng: Rng) -> WorkloadCase:
    board = (rng.random((4096, 4096)) < 0.3).astype(u8)
    return _make_case([i32(4096), board, np.zeros_like(board)], board.shape, (32, 8))


def reduce_interleaved(scale: Scale, rng: Rng) -> WorkloadCase:
    return _make_case([rng.integers(0, 100, 2 * N, i32), np.zeros(2 * N // 256, i32)], (2 * N,))


def page_rank(scale: Scale, rng: Rng) -> WorkloadCase:
    n = N // 4
    first = _compute_offsets(rng.geometric(0.1, n))
    links, (rank, degree) = rng.integers(0, n, first[-1], i32), rng.random((2, n), f32) + 1
    return _make_case([i32(n), first, links, rank, degree, np.zeros(n, f32)], (n,))


def bounce_particles(scale: Scale, rng: Rng) -> WorkloadCase:
    return _make_case([f32(0.2), rng.random((N, 5), f32)])


def decode_runs(scale: Scale, rng: Rng) -> WorkloadCase:
    first = _compute_offsets(rng.integers(1, 24, N // 4))
    values = rng.integers(1, 1000, N // 4, i32)
    return _make_case([first, values, np.zeros(first[-1], i32)], (N // 4,))


def inside_polygon(scale: Scale, rng: Rng) -> WorkloadCase:
    polygon, points = rng.random((51, 2), f32), rng.random((N // 2, 2), f32)
    return _make_case([i32(50), polygon, points, np.zeros(N // 2, i32)], (N // 2,))


def sample_ball(scale: Scale, rng: Rng) -> WorkloadCase:
    return _make_case([rng.integers(0, 1 << 32, 2 * N, u32), np.zeros(2 * N, f32)], (2 * N,))


def insertion_sort(scale: Scale, rng: Rng) -> WorkloadCase:
    return _make_case([i32(16), rng.integers(0, 1000, (16, N // 4), i32)], (N // 4,), (64,))


def walk_tree(scale: Scale, rng: Rng) -> WorkloadCase:
    nodes, n = np.arange(1 << 14), N // 2
    is_leaf = (nodes >= len(nodes) // 2) | ((nodes > 15) & (rng.random(len(nodes)) < 0.2))
    feature = np.where(is_leaf, -1, rng.integers(0, 8, len(nodes))).astype(i32)
    threshold, rows = rng.random(len(nodes), f32), rng.random((n, 8), f32)
    return _make_case([i32(8), feature, threshold, rows, np.zeros(n, i32)], (n,))


def filter_halo(scale: Scale, rng: Rng) -> WorkloadCase:
    return _make_case([i32(4 * N), rng.random(4 * N, f32), np.zeros(4 * N, f32)], (4 * N,), (128,))


def newton_roots(scale: Scale, rng: Rng) -> WorkloadCase:
    return _make_case([np.exp(12 * rng.random(N)), np.zeros(N)])


def run_bytecode(scale: Scale, rng: Rng) -> WorkloadCase:
    code, table = rng.integers(0, 4, (32, N // 4), u8), rng.integers(0, 1 << 32, 1024, u32)
    return _make_case([i32(32), code, table, np.zeros(N // 4, u32)], (N // 4,))


def _make_image_pair(rng: Rng) -> list[lw.Image]:
    pixels = rng.integers(0, 256, (4096, 4096, 4), u8)
    return [lw.Image(pixels), lw.Image(np.zeros_like(pixels))]


def rotate_image(scale: Scale, rng: Rng) -> WorkloadCase:
    return _make_case([f32(0.8), f32(0.6), *_make_image_pair(rng)], (4096, 4096), (16, 16))


def blur_image(scale: Scale, rng: Rng) -> WorkloadCase:
    return _make_case(_make_image_pair(rng), (4096, 4096), (16, 16))


def enlarge_image(scale: Scale, rng: Rng) -> WorkloadCase:
    picture = lw.Image(rng.random((1536, 1536, 4), f32))
    return _make_case([picture, np.zeros((3072, 3072, 4), f32)], (3072, 3072), (16, 16))


def back_project(scale: Scale, rng: Rng) -> WorkloadCase:
    turns = np.exp(1j * np.linspace(0, np.pi, 180)).astype(np.complex64).view(f32)
    scan = lw.Image(rng.random((180, 2048), f32), "R")
    return _make_case([i32(180), turns, scan, np.zeros((1024, 1024), f32)], (1024, 1024), (16, 16))


def cast_volume(scale: Scale, rng: Rng) -> WorkloadCase:
    volume = lw.Image(rng.integers(0, 256, (128, 128, 128), u8), "R")
    return _make_case([i32(128), volume, np.zeros((1024, 1024), f32)], (1024, 1024), (16, 16))


IRREGULAR: list[Workload] = [
    binary_search, gcd_pairs, find_roots, match_text, life_step, reduce_interleaved, page_rank,
    bounce_particles, decode_runs, inside_polygon, sample_ball, insertion_sort, walk_tree,
    filter_halo, newton_roots, run_bytecode,
]  # fmt: skip
IMAGES: list[Workload] = [rotate_image, blur_image, enlarge_image, back_project, cast_volume]
