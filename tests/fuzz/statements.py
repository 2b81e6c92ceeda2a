"""Statements without nested blocks. Each generator returns the parts of one statement.

`h` hashes every value that the work-item observes, so a wrong path or value changes the result.
"""

from fuzz import expressions, indices
from fuzz.builder import DTYPES, Lvalue, is_float, is_unsigned
from fuzz.expressions import generate_condition, generate_storable, generate_value


def format_hash_update(text):
    return f"h = h * 31u + {text};"


def generate_hash_update(generator, scope):
    type_ = generator.choose_type()
    observed = generate_storable(generator, scope, type_)
    return [format_hash_update(expressions.format_as_bits(observed, type_))]


def generate_variable_update(generator, scope):
    """Assign a variable: a uniform one only in convergent code, and only a uniform value."""
    lvalue = generator.choose_one(*(v for v in scope.variables if scope.convergent or not v.uniform))
    return [generate_assignment(generator, scope.restrict_to_uniform() if lvalue.uniform else scope, lvalue)]


def generate_store(generator, scope):
    return [generate_assignment(generator, scope, expressions.generate_private_lvalue(generator, scope))]


def generate_assignment(generator, scope, lvalue):
    if is_float(lvalue.type):
        return f"{lvalue.text} = {generate_storable(generator, scope, lvalue.type)};"
    operators = ["^="] if lvalue.text == "h" else ["=", "^="]
    operators += ["+=", "-="] * is_unsigned(lvalue.type)
    return f"{lvalue.text} {generator.choose_one(*operators)} {generate_value(generator, scope, lvalue.type)};"


def generate_jump(generator, scope):
    test = generate_condition(generator, scope.restrict_to_uniform() if scope.convergent else scope)
    return [f"if ({test}) {generator.choose_one(*scope.jumps)}"]


def generate_short_circuit(generator, scope):
    """The side effect shows whether the middle operand was evaluated."""
    first, last = generate_condition(generator, scope, 0), generate_condition(generator, scope, 0)
    operators = [generator.choose_one("&&", "||") for _ in range(2)]
    return [f"if (({first} {operators[0]} (++h & 2)) {operators[1]} {last}) h ^= 0x55u;"]


def generate_conditional_store(generator, scope):
    type_ = generator.choose_type()
    length = max(1, generator.item_count - generator.choose_one(1, 2, 5, generator.item_count // 3))
    name = generator.add_buffer(generator.create_name("part"), type_, written=True, length=length).name
    skip = generator.choose_one(0, 0, 1, 3)
    index = f"(uint)(g - {skip})" if skip else "g"
    write = generate_assignment(generator, scope, Lvalue(f"{name}[{index}]", type_))
    return [f"if ({index} < {generator.get_scalar_argument(length)}) {write}"]


def generate_pointer_store(generator, scope):
    type_ = generator.choose_type()
    rows = [(1, expressions.generate_output_slot), (1, expressions.generate_private_element, "private-arrays")]
    generate_lvalue = generator.choose_weighted(rows)
    first, second = (generate_lvalue(generator, scope, type_).text for _ in range(2))
    target = Lvalue(f"*({generate_condition(generator, scope, 0)} ? &{first} : &{second})", type_)
    return [generate_assignment(generator, scope, target)]


def generate_struct_copy(generator, scope):
    source = generator.choose_one(
        expressions.generate_global_struct(generator, scope), expressions.get_private_struct(generator)
    )
    return [f"{expressions.get_private_struct(generator)} = {source};"]


def choose_atomic_operation(generator):
    """Return an element type, and atomic functions that commute with one another on it."""
    wide = {"atomics64", "longs"} <= generator.features and generator.with_probability(0.3)
    names = generator.choose_one(["add", "sub", "inc", "dec"], ["add"], ["min"], ["max"], ["xor"], ["or"], ["and"])
    signed = "add" not in names and generator.with_probability(0.5)
    type_ = ("" if signed else "u") + ("long" if wide else "int")
    return type_, [f"{'atom' if wide else 'atomic'}_{name}" for name in names]


def generate_atomic_call(generator, scope, array, length, type_, functions):
    function = generator.choose_one(*functions)
    operand = "" if function.endswith(("inc", "dec")) else f", {generate_value(generator, scope, type_, 1)}"
    return f"{function}(&{array}[{indices.generate_below(generator, scope, length)}]{operand});"


def generate_atomic(generator, scope):
    def create_bins():
        (type_, functions), length = (choose_atomic_operation(generator), generator.choose_one(1, 4, 19, 256))
        bins = generator.add_buffer(generator.create_name("bins"), type_, written=True, length=length)
        return bins.name, length, type_, functions

    return [
        generate_atomic_call(generator, scope, *generator.get_or_create("bins", create_bins, create_probability=0.4))
    ]


def generate_ticket_counter(generator, scope):
    """Use an atomic's result. Its value varies by run, but the set of all results does not."""
    counter = generator.add_buffer(generator.create_name("next"), "uint", written=True).name
    drawn = generator.add_buffer(generator.create_name("drawn"), "uint", written=True, length=64).name
    return [f"atomic_inc(&{drawn}[atomic_inc({counter}) & 63]);"]


def generate_vector_update(generator, scope):
    name, type_, lanes = expressions.get_private_vector(generator)
    if generator.with_probability(0.3) and lanes > 2:
        pair = "".join(f"{lane:x}" for lane in generator.rng.sample(range(lanes), 2))
        return [f"{name}.s{pair} ^= {_generate_vector_value(generator, scope, type_, 2, 1)};"]
    operator = generator.choose_one("=", "^=", "+=" if is_unsigned(type_) else "^=")
    return [f"{name} {operator} {_generate_vector_value(generator, scope, type_, lanes, 2)};"]


def generate_vector_store(generator, scope):
    _, type_, lanes = expressions.get_private_vector(generator)
    skip, data = (generator.choose_one(0, 0, 1), _generate_vector_value(generator, scope, type_, lanes, 1))
    index, items = indices.generate_exclusive(generator, 1)
    name = generator.add_buffer(generator.create_name("wide"), type_, written=True, length=items * lanes + skip).name
    return [f"vstore{lanes}({data}, {index(0)}, {name} + {skip});"]


def _generate_vector_value(generator, scope, type_, lanes, depth):
    full = f"{type_}{lanes}"
    if depth == 0:
        return generator.choose_one(_generate_swizzle, _generate_swizzle, _generate_vector_load, _generate_broadcast)(
            generator, scope, type_, lanes
        )
    first = _generate_vector_value(generator, scope, type_, lanes, depth - 1)
    second = _generate_vector_value(generator, scope, type_, lanes, 0)
    name, _, _ = expressions.get_private_vector(generator)
    operator = generator.choose_one("^", "|", *(["+", "-", "*"] if is_unsigned(type_) else ["&"]))
    scaled = f"convert_float{lanes}({first} & ({full})(63)) * 1.7f"
    rows = [
        (5, f"({first} {operator} {second})"),
        (1, f"({first} >> ({full})({name}.s0 & 7))"),
        (1, f"as_{full}({first} {generator.choose_one('<', '==', '>=')} {second})"),
        (1, f"({first} > {second} ? {second} : ~{first})"),
        (1, f"{generator.choose_one('min', 'max', 'add_sat', 'rotate')}({first}, {second})", "builtins"),
        (1, f"convert_{full}({scaled})", "floats"),
    ]
    return generator.choose_weighted(rows)


def _generate_swizzle(generator, scope, type_, lanes):
    name, source, available = expressions.get_private_vector(generator)
    text = f"{name}.s" + "".join(f"{generator.rng.randrange(available):x}" for _ in range(lanes))
    if available == 2 * lanes and generator.with_probability(0.7):
        text = f"{name}.{generator.choose_one('lo', 'hi', 'even', 'odd')}"
    if source == type_:
        return text
    # Conversion to an unsigned type wraps; to a signed one it need not.
    return f"as_{type_}{lanes}(convert_u{type_.removeprefix('u')}{lanes}({text}))"


def _generate_broadcast(generator, scope, type_, lanes):
    return f"({type_}{lanes})({generate_value(generator, scope, type_, 0)})"


def _generate_vector_load(generator, scope, type_, lanes):
    index, form = (indices.generate_nonnegative(generator, scope), generator.choose_one("scaled", "unaligned", "typed"))
    if form == "typed" and index.high * lanes * DTYPES[type_].itemsize < 2**20:
        text, stored = f"__global const {type_}{lanes}", 4 if lanes == 3 else lanes
        typed = generator.add_buffer(
            generator.create_name("vectors"), type_, length=index.high + 1, lanes=stored, text=text
        )
        return f"{typed.name}[{index.text}]"
    source = generator.get_input_buffer(type_)
    if form == "scaled" and index.high * lanes < indices.MAX_BUFFER_LENGTH:
        source.grow_to_include(index.high * lanes + lanes - 1)
        return f"vload{lanes}({index.text}, {source.name})"
    source.grow_to_include(index.high + lanes - 1)
    return f"vload{lanes}(0, {source.name} + {index.text})"
