"""Reference semantics of the vector instructions, in Python and NumPy arithmetic."""

import math
import operator
from fractions import Fraction

import mpmath
import numpy as np
from frontend.tahiti.alu_helpers import (
    COMPARISONS,
    FLT_MAX,
    LOGIC_OPS,
    MASK_32,
    count_leading_sign_bits,
    extract_field,
    format_binary,
    pack_fields,
    split_fields,
    to_bits,
    to_signed,
)


def compute_sad(x, y, width=8, masked=False):
    pairs = zip(split_fields(x, width), split_fields(y, width), strict=True)
    return sum(abs(p - q) for p, q in pairs if q or not masked)


def compute_quad_sad(x, y, z, masked):
    return pack_fields([compute_sad(x >> 8 * k, y, 8, masked) + t for k, t in enumerate(split_fields(z, 16, 4))], 16)


def to_integer(x, low, high, rounding=math.trunc):
    return 0 if math.isnan(x) else rounding(min(max(x, low), high))


def round_to_float32(x):
    with np.errstate(all="ignore"):
        return float(np.float32(x))


def flush_denormal(x):
    return math.copysign(0, x) if abs(x) < 2.0**-126 else x


def round_fraction(exact, width, direction=0):
    """Round the nonzero `exact` by MODE's `direction`: nearest even, up, down, toward zero."""
    digits, least, maximum = (24, -149, 128) if width == 32 else (53, -1074, 1024)
    size = abs(exact)
    exponent = size.numerator.bit_length() - size.denominator.bit_length()
    unit = Fraction(2) ** max(exponent - (size < Fraction(2) ** exponent) - digits + 1, least)
    result = (round, math.ceil, math.floor, math.trunc)[direction](exact / unit) * unit
    sign = 1 if exact > 0 else -1
    if abs(result) < 2**maximum:
        return math.copysign(float(result), sign)
    away = direction in (0, 1 if exact > 0 else 2)
    return sign * (math.inf if away else float(np.finfo(f"f{width // 8}").max))


def compute_fma(x, y, z, width, direction=0):
    if not all(map(math.isfinite, (x, y, z))):
        return z if math.isfinite(x) and math.isfinite(y) else x * y + z
    if exact := Fraction(x) * Fraction(y) + Fraction(z):
        return round_fraction(exact, width, direction)
    return -(-x * y - z) if direction == 2 else x * y + z


def make_min_max(select):
    def select_operand(*sources):
        numbers = [x for x in sources if not math.isnan(x)] or [math.nan]
        return select(numbers, key=lambda x: (x, math.copysign(1, x)))

    return select_operand


def compute_median(*sources):
    if any(map(math.isnan, sources)):
        return make_min_max(min)(*sources)
    return sorted(sources, key=lambda x: (x, math.copysign(1, x)))[1]


def multiply_legacy(x, y):
    return 0.0 if x == 0 or y == 0 else x * y


def compute_mad(x, y, z, multiply=operator.mul):
    return flush_denormal(
        round_to_float32(
            flush_denormal(round_to_float32(multiply(flush_denormal(x), flush_denormal(y)))) + flush_denormal(z)
        )
    )


def compute_cube(x, y, z):
    if abs(z) >= abs(x) and abs(z) >= abs(y):
        return (5, -x, -y, 2 * z) if z < 0 else (4, x, -y, 2 * z)
    if abs(y) >= abs(x):
        return (3, x, -z, 2 * y) if y < 0 else (2, x, z, 2 * y)
    return (1, z, -y, 2 * x) if x < 0 else (0, -z, -y, 2 * x)


def truncate_to_half(x):
    with np.errstate(all="ignore"):
        half = np.float16(x)
    return int(half.view(np.uint16)) - (abs(float(half)) > abs(x))


def insert_byte(x, byte_index, word):
    parts = split_fields(word)
    parts[byte_index % 4] = to_integer(x, 0, 255, round)
    return pack_fields(parts, 8)


def is_in_class(x, classes, width):
    size, normal = abs(x), 2.0 ** (-126 if width == 32 else -1022)
    rank = 3 if size == math.inf else 2 if size >= normal else 1 if size else 0
    return classes >> (1 if math.isnan(x) else 5 - rank if math.copysign(1, x) < 0 else 6 + rank) & 1


def compute_trig_preop(x, segment):
    exponent = to_bits(x, "f64") >> 52 & 0x7FF
    start = segment % 32 * 53 + max(exponent - 1077, 0)
    with mpmath.workprec(3000):
        window = int(mpmath.ldexp(2 / mpmath.pi, start + 53)) % 2**53
    return math.ldexp(window, 128 * (exponent >= 1968) - 53 - start) if start < 1200 else 0.0


def make_transcendental(function, width=32):
    def evaluate_flushed(x):
        x = flush_denormal(x) if width == 32 else x
        with np.errstate(all="ignore"):
            result = float(function(np.float64(x)))
        return flush_denormal(round_to_float32(result)) if width == 32 else result

    return evaluate_flushed


def make_clamped(function, width=32):
    maximum = float(np.finfo(f"f{width // 8}").max)
    return make_transcendental(lambda x: np.clip(function(x), -maximum, maximum), width)


def make_legacy(function):
    return make_transcendental(lambda x: np.copysign(0, y) if np.isinf(y := function(x)) else y)


def make_trig(function):
    return make_transcendental(lambda x: function(2 * mpmath.mpf(x)) if np.isfinite(x) else np.nan)


def compute_rsq(x):
    return 1 / np.sqrt(x)


def compute_ldexp(x, n):
    with np.errstate(all="ignore"):
        return np.ldexp(x, max(min(n, 9999), -9999))


def compute_fract(x, width):
    return min(x - np.floor(x), 1 - 2.0 ** -(24 if width == 32 else 53)) if x - x == 0 else math.nan


# Each takes the width of the last type in the name, and then the sources.
VECTOR_SEMANTICS = {
    "mov": lambda width, x: x,
    "not": lambda width, x: ~x,
    **{name: lambda width, x, y, f=LOGIC_OPS[name]: f(x, y) for name in ("and", "or", "xor")},
    "add_f": lambda width, x, y: x + y,
    "sub_f": lambda width, x, y: x - y,
    "subrev_f": lambda width, x, y: y - x,
    "mul_f|mul_lo": lambda width, x, y: x * y,
    "mul_legacy": lambda width, x, y: multiply_legacy(x, y),
    "mullit": lambda width, x, y, z: multiply_legacy(x, y) if y > -FLT_MAX and z > 0 else -FLT_MAX,
    "mul_i32_i24": lambda width, x, y: to_signed(x, 24) * to_signed(y, 24),
    "mul_u32_u24": lambda width, x, y: x % 2**24 * (y % 2**24),
    "mul_hi_i32_i24": lambda width, x, y: to_signed(x, 24) * to_signed(y, 24) >> 32,
    "mul_hi_u32_u24": lambda width, x, y: x % 2**24 * (y % 2**24) >> 32,
    "mul_hi_.32$": lambda width, x, y: x * y >> 32,
    "mad_i32": lambda width, x, y, z: to_signed(x, 24) * to_signed(y, 24) + z,
    "mad_u32": lambda width, x, y, z: x % 2**24 * (y % 2**24) + z,
    "ma[cd]_f|mad.k": lambda width, x, y, z: compute_mad(x, y, z),
    "ma[cd]_legacy": lambda width, x, y, z: compute_mad(x, y, z, multiply_legacy),
    "fma": lambda width, x, y, z: compute_fma(x, y, z, width),
    "min3?_[iuf]": lambda width, *all: make_min_max(min)(*all),
    "max3?_[iuf]": lambda width, *all: make_min_max(max)(*all),
    "med3": lambda width, *all: compute_median(*all),
    "min_legacy": lambda width, x, y: x if x < y else y,
    "max_legacy": lambda width, x, y: x if x > y else y,
    "lshl_": lambda width, x, n: x << n % width,
    "lshr_|ashr_": lambda width, x, n: x >> n % width,
    "lshlrev": lambda width, n, x: x << n % width,
    "lshrrev|ashrrev": lambda width, n, x: x >> n % width,
    "bfm": lambda width, size, offset: 2 ** (size % 32) - 1 << offset % 32,
    "bfe_u": lambda width, x, offset, size: extract_field(x, offset % 32, size % 32, False),
    "bfe_i": lambda width, x, offset, size: extract_field(x, offset % 32, size % 32, True),
    "bfi": lambda width, mask, x, y: y ^ (mask & (x ^ y)),
    "bfrev": lambda width, x: int(format_binary(x, 32)[::-1], 2),
    "bcnt": lambda width, x, y: x.bit_count() + y,
    "ffbh_u": lambda width, x: format_binary(x, 32).find("1"),
    "ffbl": lambda width, x: format_binary(x, 32)[::-1].find("1"),
    "ffbh_i": lambda width, x: count_leading_sign_bits(x, 32),
    "alignbit": lambda width, x, y, n: (x << 32 | y) >> n % 32,
    "alignbyte": lambda width, x, y, n: (x << 32 | y) >> n % 4 * 8,
    "lerp": lambda width, *all: pack_fields(
        [(p + q + r % 2) // 2 for p, q, r in zip(*map(split_fields, all), strict=True)], 8
    ),
    "sad_u8": lambda width, x, y, z: compute_sad(x, y) + z,
    "sad_hi": lambda width, x, y, z: compute_sad(x, y) * 2**16 + z,
    "sad_u16": lambda width, x, y, z: compute_sad(x, y, 16) + z,
    "sad_u32": lambda width, x, y, z: abs(x - y) + z,
    "msad": lambda width, x, y, z: compute_sad(x, y, masked=True) + z,
    "qsad": lambda width, *all: compute_quad_sad(*all, False),
    "mqsad": lambda width, *all: compute_quad_sad(*all, True),
    **{
        f"cube{name}": lambda width, *all, k=k: compute_cube(*all)[k] for k, name in enumerate(("id", "sc", "tc", "ma"))
    },
    "ldexp": lambda width, x, n: compute_ldexp(x, n),
    "frexp_mant": lambda width, x: math.frexp(x)[0],
    "frexp_exp": lambda width, x: math.frexp(x)[1],
    "fract": lambda width, x: compute_fract(x, width),
    "trunc": lambda width, x: np.trunc(x),
    "ceil": lambda width, x: np.ceil(x),
    "floor": lambda width, x: np.floor(x),
    "rndne": lambda width, x: np.rint(x),
    "rcp_(f|iflag)": lambda width, x: make_transcendental(np.reciprocal, width)(x),
    "rcp_clamp": lambda width, x: make_clamped(np.reciprocal, width)(x),
    "rcp_legacy": lambda width, x: make_legacy(np.reciprocal)(x),
    "rsq_f": lambda width, x: make_transcendental(compute_rsq, width)(x),
    "rsq_clamp": lambda width, x: make_clamped(compute_rsq, width)(x),
    "rsq_legacy": lambda width, x: make_legacy(compute_rsq)(x),
    "sqrt": lambda width, x: make_transcendental(np.sqrt, width)(x),
    "exp": lambda width, x: make_transcendental(np.exp2)(x),
    "log_f": lambda width, x: make_transcendental(np.log2)(x),
    "log_clamp": lambda width, x: make_clamped(np.log2)(x),
    "sin": lambda width, x: make_trig(mpmath.sinpi)(x),
    "cos": lambda width, x: make_trig(mpmath.cospi)(x),
    "trig_preop": lambda width, x, segment: compute_trig_preop(x, segment),
    r"cvt_f\d\d_[fiu]\d": lambda width, x: x,
    "cvt_i32": lambda width, x: to_integer(x, -(2**31), 2**31 - 1),
    "cvt_u32": lambda width, x: to_integer(x, 0, MASK_32),
    "cvt_flr": lambda width, x: to_integer(x, -(2**31), 2**31 - 1, math.floor),
    "cvt_rpi": lambda width, x: to_integer(x + 0.5, -(2**31), 2**31 - 1, math.floor),
    "cvt_off": lambda width, x: to_signed(x, 4) / 16,
    **{f"cvt_f32_ubyte{k}": lambda width, x, k=k: split_fields(x)[k] for k in range(4)},
    "cvt_pk(accum)?_u8": lambda width, *all: insert_byte(*all),
    "cvt_pk_u16": lambda width, *all: pack_fields([min(x, 0xFFFF) for x in all], 16),
    "cvt_pk_i16": lambda width, *all: pack_fields([min(max(x, -0x8000), 0x7FFF) for x in all], 16),
    "cvt_pknorm_i": lambda width, *all: pack_fields(
        [to_integer(round_to_float32(x * 32767), -32767, 32767, round) for x in all], 16
    ),
    "cvt_pknorm_u": lambda width, *all: pack_fields(
        [to_integer(round_to_float32(x * 65535), 0, 65535, round) for x in all], 16
    ),
    "cvt_pkrtz": lambda width, *all: pack_fields(map(truncate_to_half, all), 16),
    "cmpx?_class": lambda width, x, classes: is_in_class(x, classes, width),
    **{f"cmps?x?_{name}_": lambda width, x, y, f=f: f(x, y) for name, f in COMPARISONS.items()},
    **{f"cmps?x?_n{name}_": lambda width, x, y, f=f: not f(x, y) for name, f in COMPARISONS.items()},
}
MAX_ULPS = {"rsq": 1, "exp": 1, "log": 1, "sin": 2, "cos": 2}
