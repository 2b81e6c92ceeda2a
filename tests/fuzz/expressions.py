"""Scalar expressions without side effects or undefined behavior, and the lvalues that they read.

`generate_value(generator, scope, type_)` has exactly that C type. Signed sums use unsigned
arithmetic. Floats use only correctly rounded operations, and `generate_storable` excludes
infinities, subnormals and negative zero, on which devices may differ.
"""

import numpy as np

from fuzz import indices
from fuzz.builder import DTYPES, Lvalue, ReadOnlyArray, is_float, is_unsigned

STRUCT_BYTES = 24
VECTOR_LANES = (2, 3, 4, 4, 8, 16)


def generate_value(generator, scope, type_, depth=2):
    if depth <= 0 or generator.with_probability(0.15):
        return _generate_leaf(generator, scope, type_)
    if generator.with_probability(0.12):
        options = [generate_value(generator, scope, type_, depth - 1) for _ in range(2)]
        return f"({type_})({generate_condition(generator, scope, depth - 1)} ? {options[0]} : {options[1]})"
    if is_float(type_):
        return _generate_float_operation(generator, scope, type_, depth - 1)
    rows = [
        (6, _generate_arithmetic),
        (3, _generate_bitwise),
        (2, _generate_shift),
        (2, _generate_division, "division"),
        (2, _generate_builtin_call, "builtins"),
        (len(generator.float_types), _generate_float_conversion),
    ]
    return generator.choose_weighted(rows)(generator, scope, type_, depth - 1)


def generate_storable(generator, scope, type_, depth=2):
    text = generate_value(generator, scope, type_, depth)
    if not is_float(type_):
        return text
    limit, offset = (_format_float(1000, type_), _format_float(generator.choose_one(0.1, 0.7, 3.3), type_))
    return f"fmin(fmax({text}, -{limit}), {limit}) + {offset}"


def format_as_bits(text, type_):
    """Return `text` reinterpreted as an unsigned integer."""
    if is_float(type_):
        return f"as_{'uint' if type_ == 'float' else 'ulong'}({text})"
    return text if is_unsigned(type_) else f"(u{type_}){text}"


def generate_condition(generator, scope, depth=1):
    if depth > 0 and generator.with_probability(0.3):
        left, right = (generate_condition(generator, scope, depth - 1), generate_condition(generator, scope, depth - 1))
        return f"{generator.choose_one('', '', '!')}({left} {generator.choose_one('&&', '||')} {right})"
    comparison = generator.choose_one("<", "<", "<=", ">", ">=", "==", "!=")
    match generator.choose_one("edge", "edge", "bit", "bit", "values"):
        case "edge":
            index = indices.generate_affine(generator, scope)
            edge = generator.choose_one(index.low, index.high, *[generator.rng.randint(index.low, index.high)] * 4)
            cast = generator.choose_one("", "", "", "(uint)")
            return f"{cast}{index.text} {comparison} {generator.generate_integer(scope, edge)}"
        case "bit":
            value = generate_value(generator, scope, generator.choose_integer_type(), depth)
            return f"({value} & {generator.choose_one(1, 2, 3, 4, 9)})"
    type_ = generator.choose_type()
    return f"{generate_value(generator, scope, type_, depth)} {comparison} {generate_value(generator, scope, type_, 0)}"


def generate_literal(generator, type_):
    if is_float(type_):
        return _format_float(generator.choose_one(0.5, 1.0, 0.3, 1.7, 2.25, 10.1), type_)
    limits = np.iinfo(DTYPES[type_])
    random_bits = generator.rng.randint(0, 2**limits.bits - 1)
    bits = generator.choose_one(1, 2, 3, 5, 8, 31, 100, limits.max, limits.max // 2 + 1, random_bits, random_bits)
    if type_ == "int" and bits <= limits.max:
        return str(bits)
    return _format_cast(f"{bits}{'ul' if limits.bits == 64 else 'u'}", _get_wrapping_type(type_), type_)


def generate_private_lvalue(generator, scope):
    """Generate an lvalue in memory that only this work-item accesses."""
    rows = [
        (3, lambda: generate_output_slot(generator, scope, generator.choose_type())),
        (2, lambda: generate_private_element(generator, scope, generator.choose_type()), "private-arrays"),
        (1, lambda: generate_struct_field(generator, scope, f"{get_private_struct(generator)}."), "structs"),
        (1, lambda: _generate_union_member(generator, scope), "unions"),
        (1, lambda: _generate_vector_lane(generator), "vectors"),
    ]
    return generator.choose_weighted(rows)()


def generate_output_slot(generator, scope, type_):
    def create_buffer():
        slots = generator.choose_one(1, 1, 2, 3, 4)
        index, length = indices.generate_exclusive(generator, slots)
        return (
            generator.add_buffer(generator.create_name("out"), type_, written=True, length=length).name,
            index,
            slots,
        )

    name, index, slots = generator.get_or_create(("output", type_), create_buffer)
    return Lvalue(f"{name}[{index(indices.generate_below(generator, scope, slots))}]", type_)


def generate_private_element(generator, scope, type_):
    def create_array():
        name, length = generator.create_name("array"), generator.choose_one(2, 3, 4, 5, 8, 17, 70)
        initializers = [generate_storable(generator, generator.id_scope, type_, 0) for _ in range(min(length, 3))]
        summary = format_as_bits(f"{name}[{generator.choose_one(0, length - 1, f'h % {length}')}]", type_)
        generator.declare_variable(name, f"{type_} {name}[{length}] = {{{', '.join(initializers)}}};", summary)
        return name, length

    name, length = generator.get_or_create(("private", type_), create_array)
    return Lvalue(f"{name}[{indices.generate_below(generator, scope, length)}]", type_)


def get_private_struct(generator):
    """Return the name of a private struct."""

    def define_type():
        generator.define_global("Record", "typedef struct { uchar a; int b; short c[3]; uint d[2]; } Record;")

    def create_struct():
        name, (first, second) = (
            generator.create_name("rec"),
            (generate_value(generator, generator.id_scope, "int", 0) for _ in range(2)),
        )
        fields = f"{{7, {first}, {{1, -2, 3}}, {{{second}, 9}}}}"
        summary = f"({name}.d[0] + {name}.d[1] + {name}.a + {name}.b + {name}.c[h % 3])"
        generator.declare_variable(name, f"Record {name} = {fields};", summary)
        return name

    generator.get_or_create("Record", define_type, create_probability=0)
    return generator.get_or_create("record", create_struct, create_probability=0.3)


def generate_global_struct(generator, scope):
    get_private_struct(generator)
    text = "__global const Record"
    records = generator.get_or_create(
        "records",
        lambda: generator.add_buffer(generator.create_name("records"), "uchar", lanes=STRUCT_BYTES, text=text),
        0,
    )
    return generate_buffer_element(generator, scope, records)


def generate_struct_field(generator, scope, prefix):
    name, type_, length = generator.choose_one(("a", "uchar", 0), ("b", "int", 0), ("c", "short", 3), ("d", "uint", 2))
    subscript = f"[{indices.generate_below(generator, scope, length)}]" if length else ""
    return Lvalue(prefix + name + subscript, type_)


def get_private_vector(generator):
    """Return a private vector's name, element type and lane count."""

    def create_vector():
        name = generator.create_name("vec")
        type_ = generator.choose_integer_type()
        lanes = generator.choose_one(*VECTOR_LANES)
        constants = ", ".join(str(generator.rng.randrange(100)) for _ in range(lanes))
        value = generate_value(generator, generator.id_scope, type_, 0)
        start = f"({type_}{lanes})({constants}) ^ ({type_}{lanes})({value})"
        sampled_lanes = generator.rng.sample(range(lanes), min(lanes, 4))
        terms = [f"{2 * lane + 1}ul * {name}.s{lane:x}" for lane in sampled_lanes]
        generator.declare_variable(name, f"{type_}{lanes} {name} = {start};", f"({' + '.join(terms)})")
        return name, type_, lanes

    return generator.get_or_create("vector", create_vector)


def generate_buffer_element(generator, scope, buffer):
    index = indices.generate_nonnegative(generator, scope)
    buffer.grow_to_include(index.high)
    return f"{buffer.name}[{index.text}]"


def generate_array_element(generator, scope, table):
    return f"{table.name}[{indices.generate_below(generator, scope, table.length)}]"


def _generate_union_member(generator, scope):
    def create_union():
        name, members = generator.create_name("pun"), "uint w[2]; short s[4]; uchar b[8];"
        start = (
            f"{{{{{generate_value(generator, generator.id_scope, 'uint', 0)}, {generate_literal(generator, 'uint')}}}}}"
        )
        generator.declare_variable(name, f"union {{ {members} }} {name} = {start};", f"({name}.w[0] + {name}.w[1])")
        return name

    name = generator.get_or_create("union", create_union, create_probability=0)
    member, type_, length = generator.choose_one(("w", "uint", 2), ("s", "short", 4), ("b", "uchar", 8))
    return Lvalue(f"{name}.{member}[{indices.generate_below(generator, scope, length)}]", type_)


def _generate_vector_lane(generator):
    name, type_, lanes = get_private_vector(generator)
    return Lvalue(f"{name}.s{generator.rng.randrange(lanes):x}", type_)


def _generate_leaf(generator, scope, type_):
    source = type_ if generator.with_probability(0.6) else generator.choose_integer_type()
    variables = [v for v in scope.variables if v.type == type_ or not is_float(v.type)]
    memory = int(scope.in_kernel)
    rows = [
        (1, lambda: Lvalue(generate_literal(generator, type_), type_)),
        (2, lambda: Lvalue(indices.choose_counter(generator, scope).text, "int")),
        (7 * bool(variables), lambda: generator.choose_one(*variables)),
        (
            4 * memory,
            lambda: Lvalue(generate_buffer_element(generator, scope, generator.get_input_buffer(source)), source),
        ),
        (2 * memory, lambda: Lvalue(_generate_boundary_read(generator, scope, source), source)),
        (1 * memory, lambda: Lvalue(_generate_selected_read(generator, scope, source), source), "pointers"),
        (
            0.3 * memory,
            lambda: generate_struct_field(generator, scope, f"{generate_global_struct(generator, scope)}."),
            "structs",
        ),
        (1, lambda: _generate_constant_read(generator, scope, source), "constants"),
        (2 * scope.has_storage, lambda: generate_private_lvalue(generator, scope)),
        (
            6 * bool(scope.local_arrays),
            lambda: _generate_array_read(generator, scope, generator.choose_one(*scope.local_arrays)),
        ),
    ]
    lvalue = generator.choose_weighted(rows)()
    if is_float(type_) and not is_float(lvalue.type):
        return f"({type_})(short){lvalue.text}"
    if is_float(lvalue.type) and not is_float(type_):
        return f"({type_})(int){lvalue.text}"
    return _format_cast(lvalue.text, lvalue.type, type_)


def _generate_array_read(generator, scope, table):
    return Lvalue(generate_array_element(generator, scope, table), table.type)


def _generate_constant_read(generator, scope, type_):
    def define_table():
        table = ReadOnlyArray(generator.create_name("table"), type_, generator.choose_one(3, 4, 8, 11))
        entries = ", ".join(generate_literal(generator, type_) for _ in range(table.length))
        generator.define_global(table.name, f"__constant {type_} {table.name}[] = {{{entries}}};")
        return table

    def add_table_argument():
        table = ReadOnlyArray(generator.create_name("weights"), type_, generator.choose_one(5, 25, 256))
        generator.add_buffer(table.name, type_, length=table.length, text=f"__constant {type_}")
        return table

    if scope.in_kernel and generator.with_probability(0.3):
        return _generate_array_read(
            generator, scope, generator.get_or_create("weights", add_table_argument, create_probability=0)
        )
    return _generate_array_read(
        generator, scope, generator.get_or_create(("table", type_), define_table, create_probability=0)
    )


def _generate_boundary_read(generator, scope, type_):
    """Generate a read that is in bounds only because of its clamp or its condition."""

    def create_buffer():
        length = max(1, generator.item_count - generator.choose_one(0, 1, 3, generator.item_count // 2))
        return generator.add_buffer(generator.create_name("edge"), type_, length=length)

    edge = generator.get_or_create(("edge", type_), create_buffer, create_probability=0)
    index = indices.generate_affine(generator, scope)
    if generator.with_probability(0.4):
        return f"{edge.name}[{indices.generate_below(generator, scope, edge.length)}]"
    length, index_text = generator.generate_integer(scope, edge.length), index.text
    signed = f"{index_text} < {length}" if index.low >= 0 else f"{index_text} >= 0 && {index_text} < {length}"
    in_bounds = generator.choose_one(signed, signed, f"(uint){index_text} < (uint){length}")
    return f"({type_})({in_bounds} ? {edge.name}[{index_text}] : {generate_literal(generator, type_)})"


def _generate_selected_read(generator, scope, type_):
    first = generator.get_input_buffer(type_)
    second = generator.get_or_create(
        ("other", type_), lambda: generator.add_buffer(generator.create_name("other"), type_), create_probability=0
    )
    index, skip = indices.generate_nonnegative(generator, scope), generator.choose_one(0, 1, 5)
    first.grow_to_include(index.high)
    second.grow_to_include(index.high + skip)
    chosen = f"{indices.generate_affine(generator, scope).text} & {generator.choose_one(1, 2, 8)}"
    return f"({chosen} ? {first.name} : {second.name} + {skip})[{index.text}]"


def _format_cast(text, source, target):
    return text if source == target else f"({target}){text}"


def _format_float(number, type_):
    return f"{float(number)}{'f' if type_ == 'float' else ''}"


def _get_wrapping_type(type_):
    return "ulong" if DTYPES[type_].itemsize == 8 else "uint"


def _get_promoted_type(type_):
    return type_ if DTYPES[type_].itemsize >= 4 else "int"


def _generate_arithmetic(generator, scope, type_, depth):
    operator = generator.choose_one("+", "+", "-", "*")
    cannot_overflow = _get_promoted_type(type_) != type_ and (operator != "*" or type_ != "ushort")
    work = type_ if cannot_overflow else _get_wrapping_type(type_)
    left, right = (_format_cast(generate_value(generator, scope, type_, depth), type_, work) for _ in range(2))
    return _format_cast(f"({left} {operator} {right})", _get_promoted_type(work), type_)


def _generate_bitwise(generator, scope, type_, depth):
    left, right = (generate_value(generator, scope, type_, depth) for _ in range(2))
    return _format_cast(
        f"({left} {generator.choose_one('^', '^', '|', '&', '^ ~')} {right})", _get_promoted_type(type_), type_
    )


def _generate_shift(generator, scope, type_, depth):
    """OpenCL takes the count modulo the width, so any count is defined."""
    count = generator.choose_one(str(generator.rng.randint(1, 7)), generate_value(generator, scope, "uint", 0))
    operand = generate_value(generator, scope, type_, depth)
    if generator.with_probability(0.5):
        return _format_cast(f"({operand} >> {count})", _get_promoted_type(type_), type_)
    work = _get_wrapping_type(type_)
    return _format_cast(f"({_format_cast(operand, type_, work)} << {count})", work, type_)


def _generate_division(generator, scope, type_, depth):
    operator, dividend = (generator.choose_one("/", "%"), generate_value(generator, scope, type_, depth))
    divisor = generate_value(generator, scope, type_, 0)
    constant = generator.choose_one(2, 3, 7, 10, 16, 100) * (1 if is_unsigned(type_) else generator.choose_one(1, -1))
    text = generator.choose_one(
        f"({dividend} {operator} {generator.generate_integer(scope, constant)})",
        f"({dividend} {operator} (({divisor} & 63) + 1))",
        f"({divisor} > 0 ? {dividend} {operator} {divisor} : 1)",  # inactive lanes hold 0 or -1
    )
    return _format_cast(text, _get_promoted_type(type_), type_)


def _generate_builtin_call(generator, scope, type_, depth):
    name, count = generator.choose_one(
        *[(name, 1) for name in ("popcount", "clz")],
        *[(name, 2) for name in ("min", "max", "rotate", "mul_hi", "add_sat", "sub_sat", "hadd")],
        *[(name, 3) for name in ("bitselect", "select")],
    )
    operands = [generate_value(generator, scope, type_, depth if i == 0 else 0) for i in range(count)]
    return f"{name}({', '.join(operands)})"


def _generate_float_conversion(generator, scope, type_, depth):
    rounding = generator.choose_one("", "", "_rte", "_rtn")
    source = generate_storable(generator, scope, generator.float_types[0], depth)
    if "builtins" in generator.features and generator.with_probability(0.5):
        return f"convert_{type_}_sat{rounding}({source})"
    return _format_cast(f"(int)({source})", "int", type_)


def _generate_float_operation(generator, scope, type_, depth):
    first, second = (generate_value(generator, scope, type_, depth) for _ in range(2))
    rows = [
        (8, f"({first} {generator.choose_one('+', '-', '*')} {second})"),
        (2, f"{generator.choose_one('fabs', 'floor', 'ceil', 'trunc', 'rint')}({first})", "builtins"),
        (1, f"fma({first}, {second}, {generate_literal(generator, type_)})", "builtins"),
        (2 * (type_ == "double"), f"({first} / (fabs({second}) + 1.0))", "division"),
    ]
    return generator.choose_weighted(rows)
