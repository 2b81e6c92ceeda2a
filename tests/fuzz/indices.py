"""Index expressions with known ranges, in the forms on which a vectorizer speculates."""

import math

from fuzz.builder import BoundedIndex

MAX_BUFFER_LENGTH = 100_000


def choose_counter(generator, scope):
    return generator.choose_one(*scope.counters)


def generate_affine(generator, scope):
    """Generate an int sum of scaled IDs and counters. It may be negative but cannot overflow."""
    terms, low, high = [], 0, 0
    for _ in range(generator.choose_one(1, 1, 1, 2, 2, 3)):
        term = choose_counter(generator, scope)
        pitch = generator.program.global_size[0] + generator.choose_one(0, 0, 1, 3)
        stride = generator.choose_one(1, 1, 1, 1, 2, 3, 4, -1, -2, pitch)
        if abs(stride) * (term.high - term.low) > MAX_BUFFER_LENGTH // 4:
            stride = 1
        terms.append(term.text if stride == 1 else f"{term.text} * {generator.generate_integer(scope, stride)}")
        low += min(stride * term.low, stride * term.high)
        high += max(stride * term.low, stride * term.high)
    if offset := generator.choose_one(0, 0, 0, 1, -1, 2, -3, 7):
        terms.append(generator.generate_integer(scope, offset))
    text = " + ".join(terms)
    return BoundedIndex(text if text.isalnum() else f"({text})", low + offset, high + offset)


def generate_nonnegative(generator, scope):
    """Generate a nonnegative index of any integer type."""
    rows = [
        (8, _generate_shifted),
        (1, _generate_widened),
        (1, _generate_wrapping_uint),
        (3, _generate_narrowed, "narrow"),
        (1, _generate_divided, "division"),
        (1, _generate_bitwise),
        (2, _generate_indirect, "gathers"),
    ]
    return generator.choose_weighted(rows)(generator, scope)


def generate_below(generator, scope, length):
    """Generate an index in [0, `length`)."""
    if generator.with_probability(0.15):
        return str(generator.rng.randrange(length))
    fitting = [c for c in scope.counters if c.low >= 0 and c.high < length]
    if fitting and generator.with_probability(0.4):
        index = generator.choose_one(*fitting).text
        return generator.choose_one(index, f"{generator.generate_integer(scope, length - 1)} - {index}")
    last, index = (generator.generate_integer(scope, length - 1), generate_affine(generator, scope).text)
    rows = [
        (2, f"clamp({index}, 0, {last})"),
        (1, f"min(max({index}, 0), {last})"),
        (1, f"min((uint){index}, (uint){last})"),
        (1, f"{index} & {(1 << length.bit_length() - 1) - 1}"),
        (2, f"{generate_nonnegative(generator, scope).text} % {generator.generate_integer(scope, length)}", "division"),
    ]
    return generator.choose_weighted(rows)


def generate_exclusive(generator, slots):
    """Return a map from slot number to an index unique to the work-item, and the length."""
    items, size = generator.item_count, generator.program.global_size
    pitch, rotation = size[0] + generator.choose_one(0, 1, 5), generator.rng.randrange(items)
    step = next(n for n in range(generator.choose_one(3, 7, 33), 10_000) if math.gcd(n, items) == 1)
    row = {1: "0", 2: "y", 3: f"(z * {size[1 % len(size)]} + y)"}[len(size)]
    rows = [
        (6, ("g", items)),
        (2, (f"({generator.generate_integer(generator.id_scope, items - 1)} - g)", items)),
        (1, ("(g ^ 1)", items + 1)),
        (1, (f"((g * {step} + {rotation}) % {items})", items), "division"),
        (2 * (items <= 256), (f"(uchar)(g + {generator.choose_one(100, 250, 253)})", 256), "narrow"),
        (1 * (items <= 256), (f"((char)(g + {generator.choose_one(100, 125)}) + 128)", 256), "narrow"),
        (1 * (slots == 1), ("(ushort)(g + 65531)", 65_536), "narrow"),
        (4 * (len(size) > 1), (f"({row} * {pitch} + x)", items // size[0] * pitch)),
    ]
    item, length = generator.choose_weighted(rows)
    if slots == 1:
        return lambda slot: item, length
    if generator.with_probability(0.5):
        return lambda slot: f"{item} * {slots} + ({slot})", length * slots
    plane = generator.generate_integer(generator.id_scope, length)
    return lambda slot: f"({slot}) * {plane} + {item}", length * slots


def _generate_shifted(generator, scope):
    index = generate_affine(generator, scope)
    if index.low >= 0:
        return index
    return BoundedIndex(f"({index.text} + {generator.generate_integer(scope, -index.low)})", 0, index.high - index.low)


def _generate_widened(generator, scope):
    term = choose_counter(generator, scope)
    stride = generator.choose_one(1, 1, 2, 3)
    offset = generator.choose_one(0, 1, 4)
    offset -= min(0, term.low * stride)
    type_ = generator.choose_weighted([(1, "size_t"), (1, "uint"), (1, "long", "longs")])
    return BoundedIndex(f"(({type_}){term.text} * {stride} + {offset})", 0, term.high * stride + offset)


def _generate_wrapping_uint(generator, scope):
    """The sum passes 2^32 or 2^31 in the middle of a vector, and the second term undoes that."""
    index = _generate_shifted(generator, scope)
    addend = (generator.choose_one(2**32, 2**31) - generator.rng.randint(1, max(1, index.high))) % 2**32
    addend, inverse = (
        generator.get_scalar_argument(value, "uint") if scope.in_kernel else f"{value}u"
        for value in (addend, 2**32 - addend)
    )
    return BoundedIndex(f"((uint){index.text} + {addend} + {inverse})", 0, index.high)


def _generate_narrowed(generator, scope):
    bits = generator.choose_one(8, 8, 8, 16)
    name, half = {8: "char", 16: "short"}[bits], 1 << bits - 1
    index, distance_to_wrap = (generate_affine(generator, scope).text, generator.choose_one(1, 3, 6, 13, 40))
    if generator.with_probability(0.5):
        text = f"(u{name})({index} + {generator.generate_integer(scope, 2 * half - distance_to_wrap)})"
    else:
        text = f"(({name})({index} + {generator.generate_integer(scope, half - distance_to_wrap)}) + {half})"
    return BoundedIndex(text, 0, 2 * half - 1)


def _generate_divided(generator, scope):
    index = _generate_shifted(generator, scope)
    divisor = generator.choose_one(2, 3, 4, 5, 8, 16, generator.program.global_size[0])
    if generator.with_probability(0.5):
        return BoundedIndex(f"({index.text} / {generator.generate_integer(scope, divisor)})", 0, index.high // divisor)
    return BoundedIndex(f"({index.text} % {generator.generate_integer(scope, divisor)})", 0, divisor - 1)


def _generate_bitwise(generator, scope):
    index, bits = _generate_shifted(generator, scope), generator.choose_one(1, 1, 2, 3, 7)
    operator, high = generator.choose_one(
        ("^", index.high | 7), ("|", index.high | 7), ("&", bits), (">>", index.high >> bits)
    )
    return BoundedIndex(f"({index.text} {operator} {bits})", 0, high)


def _generate_indirect(generator, scope):
    mask = generator.choose_one(3, 15, 63, 255)
    integers = [variable for variable in scope.variables if variable.type in generator.integer_types]
    if integers and generator.with_probability(0.5):
        return BoundedIndex(f"({generator.choose_one(*integers).text} & {mask})", 0, mask)
    if not scope.in_kernel:
        return _generate_bitwise(generator, scope)
    source, index = (generator.get_input_buffer(generator.choose_integer_type()), _generate_shifted(generator, scope))
    source.grow_to_include(index.high)
    return BoundedIndex(f"({source.name}[{index.text}] & {mask})", 0, mask)
