"""Helpers for the Tahiti ALU tests: operands, bit arithmetic and instruction lists."""

import math
import operator
import re

import numpy as np

from lanewise.frontend.tahiti.lifter import get_coverage

LANE_COUNT = 256
IEEE_DENORMAL_MODE = 0x3F0
MASK_32, MASK_64 = 2**32 - 1, 2**64 - 1
FLT_MAX = float(np.finfo(np.float32).max)
EDGE_INTEGERS = [
    0,
    1,
    2,
    7,
    31,
    32,
    33,
    63,
    64,
    255,
    0x7FFF,
    0x8000,
    0xFFFF,
    2**23,
    2**24 - 1,
    0x80010,
]
EDGE_INTEGERS += [2**31 - 1, 2**31, MASK_32, MASK_32 - 1, 0xFF00FF00, 0x200004]
EDGE_FLOATS = [0.0, -0.0, 1, -1, 0.5, -0.5, 1.5, 2.5, 255.5, 1e-40, -1e-40, 1e-310, 3e9, -3e9, 5e9]
EDGE_FLOATS += [70000, 1e-7, 3e38, math.inf, -math.inf, math.nan]


def make_operand_bits(rng, kind):
    """Return a mix of edge-case and random values of type `kind`, as bits."""
    if kind[0] == "f":
        random_values = rng.normal(size=LANE_COUNT) * 10.0 ** rng.integers(-2, 4, LANE_COUNT)
        mixed = np.where(rng.random(LANE_COUNT) < 0.4, rng.choice(EDGE_FLOATS, LANE_COUNT), random_values)
        size = int(kind[1:]) // 8
        with np.errstate(all="ignore"):
            return mixed.astype(f"f{size}").view(f"u{size}").astype(np.uint64)
    random_values = rng.integers(0, 2**32, (2, LANE_COUNT))
    low, high = np.where(rng.random((2, LANE_COUNT)) < 0.6, rng.choice(EDGE_INTEGERS, (2, LANE_COUNT)), random_values)
    return low.astype(np.uint64) | (high.astype(np.uint64) << 32) * (kind[1:] == "64")


def from_bits(bits, kind):
    size = int(kind[1:]) // 8
    typed = np.asarray(bits).astype(f"u{size}").view(f"{kind[0].replace('b', 'u')}{size}")
    return typed.tolist()


def to_bits(number, kind):
    size = int(kind[1:]) // 8
    if kind[0] != "f":
        return int(number) % 2 ** (8 * size)
    with np.errstate(all="ignore"):
        return int(np.array(number, f"f{size}").view(f"u{size}"))


def to_signed(x, width=32):
    return (x + 2 ** (width - 1)) % 2**width - 2 ** (width - 1)


def split_fields(x, width=8, count=None):
    return [x >> width * k & 2**width - 1 for k in range(count or 32 // width)]


def pack_fields(parts, width):
    return sum(part % 2**width << width * k for k, part in enumerate(parts))


def extract_field(x, offset, width, is_signed):
    bits = x >> offset & 2**width - 1
    return to_signed(bits, width) if is_signed and width else bits


def format_binary(x, width):
    return format(x % 2**width, f"0{width}b")


def count_leading_sign_bits(x, width):
    return format_binary(x, width).find("0" if x < 0 else "1")


LOGIC_OPS = {
    "and": operator.and_, "or": operator.or_, "xor": operator.xor,
    "andn2": lambda x, y: x & ~y, "orn2": lambda x, y: x | ~y, "nand": lambda x, y: ~(x & y),
    "nor": lambda x, y: ~(x | y), "xnor": lambda x, y: ~(x ^ y),
}  # fmt: skip
COMPARISONS = {
    "f": lambda x, y: False, "t": lambda x, y: True, "tru": lambda x, y: True,
    "lt": operator.lt, "le": operator.le, "gt": operator.gt, "ge": operator.ge, "eq": operator.eq,
    "ne": operator.ne, "lg": lambda x, y: x < y or x > y, "o": lambda x, y: x == x and y == y,
    "u": lambda x, y: x != x or y != y,
}  # fmt: skip

TESTED_ELSEWHERE = re.compile(
    r"v_(nop|clrexcp|cndmask|.*lane|movrel|mbcnt|div_|(add|sub|subrev)_i|addc|subb)"
    r"|s_(.*pc_|.etreg|movrel|.*saveexec)"
)


def find_semantics(table, name):
    (function,) = [f for pattern, f in table.items() if re.match(f"._({pattern})", name)]
    return function


def list_supported_instructions(*encodings):
    names = (name for group in encodings for name, is_supported in get_coverage()[group].items() if is_supported)
    return [name for name in names if not TESTED_ELSEWHERE.match(name)]


def format_register_range(bank, first, count):
    return f"{bank}{first}" if count == 1 else f"{bank}[{first}:{first + count - 1}]"


def read_wide_register(run, first, count=2):
    words = [run.registers[f"v{first + k}"].astype(np.uint64) << 32 * k for k in range(count)]
    return sum(words).tolist()


def parse_operand_width(name):
    return int((re.findall(r"_[biuf](32|64)", name) or [32])[-1])
