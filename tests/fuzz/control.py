"""Statements with nested blocks: branches, loops, goto, calls and barriers."""

from dataclasses import replace

from benchmarks.workload import LocalArgument
from fuzz import expressions, indices, statements
from fuzz.builder import DTYPES, BoundedIndex, GeneratorScope, Lvalue, ReadOnlyArray, is_float, is_unsigned
from fuzz.expressions import format_as_bits, generate_condition, generate_storable, generate_value
from fuzz.program import SourceStatement, ValueParameter
from fuzz.statements import format_hash_update

MAX_NESTING_DEPTH = 4
BARRIER = "barrier(CLK_LOCAL_MEM_FENCE);"


def generate_statement(generator, scope):
    generator.statements_left -= 1
    kernel = int(scope.in_kernel)
    may_nest = int(scope.depth < MAX_NESTING_DEPTH and generator.statements_left > 0)
    convergent = int(scope.convergent)
    rows = [
        (5, statements.generate_hash_update),
        (5, statements.generate_variable_update),
        (7 * bool(scope.jumps), statements.generate_jump),
        (1, statements.generate_short_circuit),
        (5 * kernel, statements.generate_store),
        (1 * kernel, statements.generate_conditional_store),
        (1 * kernel, statements.generate_pointer_store, "pointers"),
        (0.7 * kernel, statements.generate_struct_copy, "structs"),
        (1.5 * kernel, statements.generate_atomic, "atomics"),
        (0.3 * kernel, statements.generate_ticket_counter, "atomics"),
        (2 * kernel, statements.generate_vector_update, "vectors"),
        (1 * kernel, statements.generate_vector_store, "vectors"),
        (2 * kernel * may_nest, _generate_call, "helpers"),
        (8 * may_nest, _generate_branch),
        (2 * may_nest, _generate_switch, "switch"),
        (7 * may_nest, _generate_counted_loop, "loops"),
        (3 * may_nest, _generate_while_loop, "loops"),
        (1 * may_nest, _generate_wrapping_loop, "loops", "narrow"),
        (1 * may_nest * kernel, _generate_grid_stride_loop, "loops"),
        (1.5 * may_nest * kernel, _generate_pointer_loop, "loops", "pointers"),
        (1 * may_nest, _generate_forward_goto, "goto"),
        (1.5 * may_nest, _generate_irreducible_loop, "goto", "loops"),
        (10 * convergent, _generate_exchange, "barriers"),
        (3 * convergent, _generate_reduction_or_scan, "barriers", "loops"),
        (2 * convergent, _generate_local_atomics, "barriers", "atomics"),
        (1 * convergent, _generate_exchange_in_helper, "barriers", "helpers"),
    ]
    return SourceStatement(generator.choose_weighted(rows)(generator, scope))


def generate_block(generator, scope, max_count=3):
    inner = replace(scope, depth=scope.depth + 1)
    generated = [generate_statement(generator, inner)]
    while len(generated) < max_count and generator.statements_left > 0 and generator.with_probability(0.6):
        generated.append(generate_statement(generator, inner))
    return generated


def _choose_scopes(generator, scope):
    """Return the scopes of a construct's controlling expression and of its body."""
    if generator.with_probability(0.7 if scope.convergent else 0.25):
        return scope.restrict_to_uniform(), scope
    return scope, scope.enter_divergent()


def _generate_branch(generator, scope):
    condition_scope, body = _choose_scopes(generator, scope)
    parts = [f"if ({generate_condition(generator, condition_scope)}) {{", generate_block(generator, body)]
    if generator.with_probability(0.4):
        parts += ["} else {", generate_block(generator, body, 2)]
    return [*parts, "}"]


def _generate_switch(generator, scope):
    condition_scope, body = _choose_scopes(generator, scope)
    body = replace(body, jumps=(*body.jumps, "break;"))
    labels = [f"case {n}:" for n in generator.rng.sample(range(8), generator.choose_one(2, 3, 4))]
    if generator.with_probability(0.7):
        labels[generator.rng.randrange(len(labels))] = "default:"
    parts = [f"switch ({generate_value(generator, condition_scope, generator.choose_integer_type(), 1)} & 7) {{"]
    for label in labels:
        parts += [
            f"{label};",
            generate_block(generator, body, 1) + [SourceStatement(["break;"])] * generator.with_probability(0.5),
        ]
    return [*parts, "}"]


def _generate_trip_count(generator, condition_scope):
    """Return a small count and its maximum. The count may change while the loop runs."""
    max_count = generator.choose_one(1, 3, 3, 7) if condition_scope.depth < 2 else 3
    if generator.with_probability(0.4):
        return generator.generate_integer(condition_scope, max_count), max_count
    return (
        f"(int)({generate_value(generator, condition_scope, generator.choose_integer_type(), 0)} & {max_count})",
        max_count,
    )


def _generate_counted_loop(generator, scope):
    condition_scope, body = _choose_scopes(generator, scope)
    name, (count, max_count) = (generator.create_name("i"), _generate_trip_count(generator, condition_scope))
    start, step = generator.choose_one(0, 0, 0, 1, -2), generator.choose_one("++", "++", " += 2")
    first, rest = generator.choose_one(
        (start, f"{name} < {count}; {name}{step}"),
        (start, f"{name} <= {count}; {name}{step}"),
        (count, f"{name} > {start}; {name}--"),
    )
    inside = generate_block(generator, body.enter_loop(BoundedIndex(name, min(start, 0), max_count, body.convergent)))
    if generator.with_probability(0.6):
        return [f"for (int {name} = {first}; {rest}) {{", inside, "}"]
    # The counter is uniform in the loop, but not after work-items leave at different times.
    return [f"int {name} = {first};", f"for (; {rest}) {{", inside, f"}} {format_hash_update(name)}"]


def _generate_while_loop(generator, scope):
    condition_scope, body = _choose_scopes(generator, scope)
    name, max_count = generator.create_name("i"), generator.choose_one(2, 3, 5)
    inside = generate_block(generator, body.enter_loop(BoundedIndex(name, 0, max_count, body.convergent)))
    test = f"{name}++ < {max_count} && {generate_condition(generator, condition_scope)}"
    after = format_hash_update(name)
    if generator.with_probability(0.5):
        return [f"int {name} = 0;", f"while ({test}) {{", inside, f"}} {after}"]
    return [f"int {name} = 0;", "do {", inside, f"}} while ({test}); {after}"]


def _generate_wrapping_loop(generator, scope):
    condition_scope, body = _choose_scopes(generator, scope)
    name, start = (generator.create_name("i"), f"253 + ({generate_value(generator, condition_scope, 'uint', 0)} & 3)")
    inside = generate_block(generator, body.enter_loop(BoundedIndex(f"(int){name}", 0, 255, body.convergent)))
    return [f"for (uchar {name} = {start}; {name} != 2; {name}++) {{", inside, "}"]


def _generate_grid_stride_loop(generator, scope):
    name = generator.create_name("i")
    type_ = generator.choose_type()
    length = generator.rng.randint(1, 3 * generator.item_count)
    stream = generator.add_buffer(generator.create_name("stream"), type_, written=True, length=length).name
    body = scope.enter_divergent().enter_loop(BoundedIndex(f"(int){name}", 0, length - 1))
    write = SourceStatement([statements.generate_assignment(generator, body, Lvalue(f"{stream}[{name}]", type_))])
    stride = " * ".join(f"get_global_size({d})" for d in range(len(generator.program.global_size)))
    counter = generator.choose_one("int", "int", "uint", "size_t")
    header = f"for ({counter} {name} = g; {name} < {generator.get_scalar_argument(length)}; {name} += {stride}) {{"
    return [header, [*generate_block(generator, body, 1), write], "}"]


def _generate_pointer_loop(generator, scope):
    type_, name, step = (generator.choose_type(), generator.create_name("p"), generator.choose_one(1, 1, 2, 3))
    source, start, (count, max_count) = (
        generator.get_input_buffer(type_),
        indices.generate_nonnegative(generator, scope),
        _generate_trip_count(generator, scope),
    )
    source.grow_to_include(start.high + max_count * step - 1)
    begin = f"__global const {type_} *{name} = {source.name} + {start.text}"
    read = SourceStatement([format_hash_update(format_as_bits(f"*{name}", type_))])
    inside = [read, *generate_block(generator, scope.enter_divergent().enter_loop(), 2)]
    if generator.with_probability(0.6):
        end = f"*{name}_end = {name} + {count} * {step}"
        return [f"for ({begin}, {end}; {name} != {name}_end; {name} += {step}) {{", inside, "}"]
    # Two pointers into different buffers are swapped in every iteration.
    other = generator.add_buffer(generator.create_name("other"), type_, length=max_count + 1).name
    source.grow_to_include(start.high + max_count)
    swap = f"{name}_old = {name}, {name} = {name}_next, {name}_next = {name}_old + 1"
    return [
        f"{begin}, *{name}_next = {other}, *{name}_old;",
        f"for (int left = {count}; left > 0; left--, {swap}) {{",
        inside,
        "}",
    ]


def _generate_forward_goto(generator, scope):
    label, body = generator.create_name("skip"), scope.enter_divergent()
    inside = generate_block(generator, replace(body, jumps=(*body.jumps, f"goto {label};", f"goto {label};")))
    return [f"if ({generate_condition(generator, body)}) goto {label};", inside, f"{label}:;"]


def _generate_irreducible_loop(generator, scope):
    """Generate a cycle with two entries."""
    name, middle, body = (generator.create_name("i"), generator.create_name("middle"), scope.enter_divergent())
    entry = f"int {name} = 0; if ({generate_condition(generator, body)}) goto {middle};"
    if generator.with_probability(0.5):
        body = body.enter_loop(BoundedIndex(name, 0, 2))
        top, bottom = f"for (; {name} < 3; {name}++) {{", "}"
    else:
        label = generator.create_name("again")
        top, bottom = (f"{label}:;", f"if ({name}++ < 3 && {generate_condition(generator, body)}) goto {label};")
    return [entry, top, generate_block(generator, body, 2), f"{middle}:;", generate_block(generator, body, 2), bottom]


def _generate_call(generator, scope):
    def define_helper():
        name = generator.create_name("helper")
        type_ = generator.choose_type()
        result = generator.choose_integer_type()
        inner = GeneratorScope(
            counters=(BoundedIndex("k", 0, 15), BoundedIndex("(int)get_local_size(0)", 1, 256, uniform=True)),
            variables=(Lvalue("h", "uint"), Lvalue("(*out)", type_)),
            in_kernel=False,
            has_storage=False,
            depth=MAX_NESTING_DEPTH - 3,
        )
        inner = replace(inner, jumps=(f"return ({result})(h + 1);",))
        body = generate_block(generator, inner)
        last = f"    return ({result})h ^ {generate_value(generator, inner, result, 1)};"
        generator.define_global(name, f"{result} {name}(uint h, int k, {type_} *out) {{", body, last, "}")
        return name, type_

    name, type_ = generator.get_or_create("helper", define_helper, create_probability=0)
    lvalues = [v for v in scope.variables if v.type == type_ and not v.uniform and v.text != "h"]
    out = generator.choose_one(*lvalues) if lvalues and generator.with_probability(0.6) else None
    if out is None and "private-arrays" in generator.features:
        out = expressions.generate_private_element(generator, scope, type_)
    out = out or create_variable(generator, type_)
    return [f"h += {name}(h, {indices.generate_below(generator, scope, 16)}, &{out.text});"]


def create_variable(generator, type_, uniform=False):
    name = generator.create_name("u" if uniform else "v")
    start = generate_storable(
        generator, generator.id_scope.restrict_to_uniform() if uniform else generator.id_scope, type_, 1
    )
    generator.declare_variable(name, f"{type_} {name} = {start};", format_as_bits(name, type_))
    return Lvalue(name, type_, uniform)


def create_local_array(generator, type_, length):
    name = generator.create_name("tile")
    if generator.with_probability(0.5):
        generator.declare_variable(name, f"__local {type_} {name}[{length}];")
    else:
        size = LocalArgument(length * DTYPES[type_].itemsize)
        generator.program.parameters.append(ValueParameter(name, f"__local {type_} *{name}", size))
    return ReadOnlyArray(name, type_, length)


def _generate_fill(generator, scope, tile):
    """Generate code that writes each element of `tile` once."""
    if tile.length == generator.group_item_count:
        index = generator.choose_one("lid", "lid", f"{tile.length - 1} - lid")
        return f"{tile.name}[{index}] = {generate_storable(generator, scope, tile.type, 1)};"
    name = generator.create_name("i")
    inner = replace(scope, counters=(*scope.counters, BoundedIndex(name, 0, tile.length - 1)))
    loop = f"for (int {name} = lid; {name} < {tile.length}; {name} += {generator.group_item_count})"
    return f"{loop} {tile.name}[{name}] = {generate_storable(generator, inner, tile.type, 1)};"


def _generate_tile_read(generator, scope, tile, barrier=BARRIER):
    """Generate reads of `tile`. In a loop, a barrier keeps the next iteration's writes out."""
    seen = format_as_bits(expressions.generate_array_element(generator, scope, tile), tile.type)
    parts = [format_hash_update(seen)]
    if scope.depth < MAX_NESTING_DEPTH and generator.with_probability(0.5):
        parts += [
            "{",
            generate_block(generator, replace(scope, local_arrays=(*scope.local_arrays, tile), jumps=()), 2),
            "}",
        ]
    return parts + [barrier] * (scope.in_loop or generator.with_probability(0.3))


def _generate_exchange(generator, scope):
    type_, barrier = generator.choose_type(), BARRIER
    length = generator.group_item_count + generator.choose_one(0, 0, 0, 2, generator.group_item_count) * (
        "loops" in generator.features
    )
    if generator.with_probability(0.15):
        groups = generator.item_count // generator.group_item_count
        shared = generator.add_buffer(generator.create_name("shared"), type_, written=True, length=groups * length)
        tile = ReadOnlyArray(f"({shared.name} + group * {length})", type_, length)
        barrier = "barrier(CLK_GLOBAL_MEM_FENCE);"
    else:
        tile = create_local_array(generator, type_, length)
    return [_generate_fill(generator, scope, tile), barrier, *_generate_tile_read(generator, scope, tile, barrier)]


def _generate_reduction_or_scan(generator, scope):
    size = generator.group_item_count
    tile = create_local_array(generator, generator.choose_type(), generator.group_item_count)
    name, half = tile.name, 1 << max(0, (size - 1).bit_length() - 1)
    operator = "+=" if is_float(tile.type) or is_unsigned(tile.type) else "^="
    start, add = generator.generate_integer(scope, half), f"{name}[lid] {operator} {name}[lid + s];"
    halving = f"if (lid < s{'' if size == 2 * half else f' && lid + s < {size}'}) {add}"
    doubling = f"for (int s = 1; s < {generator.generate_integer(scope, size)}; s *= 2) {{"
    scan = f"{tile.type} t = lid >= s ? {name}[lid - s] : 0; {BARRIER} {name}[lid] {operator} t;"
    header, step = generator.choose_one(
        *[(f"for ({generator.choose_one('int', 'uint')} s = {start}; s > 0; s >>= 1) {{", halving)] * 2,
        (doubling, f"if ((lid & (2 * s - 1)) == 0 && lid + s < {size}) {add}"),
        (doubling, scan),
    )
    fill = f"{name}[lid] = {_generate_small_value(generator, scope, tile.type)};"
    return [fill, BARRIER, header, f"    {step}", f"    {BARRIER}", "}", *_generate_tile_read(generator, scope, tile)]


def _generate_small_value(generator, scope, type_):
    """Generate a value whose sum over a whole group is still storable."""
    if is_float(type_):
        return f"({type_})({generate_value(generator, scope, 'uint', 1)} & 255) * 0.013f"
    return generate_value(generator, scope, type_, 1)


def _generate_local_atomics(generator, scope):
    type_, functions = statements.choose_atomic_operation(generator)
    tile = create_local_array(
        generator,
        type_,
        generator.choose_one(1, 5, 16) if "loops" in generator.features else generator.group_item_count,
    )
    update = statements.generate_atomic_call(generator, scope, tile.name, tile.length, type_, functions)
    update = generator.choose_one(update, f"if ({generate_condition(generator, scope)}) {update}")
    return [
        _generate_fill(generator, scope, tile),
        BARRIER,
        update,
        BARRIER,
        *_generate_tile_read(generator, scope, tile),
    ]


def _generate_exchange_in_helper(generator, scope):
    def define_helper():
        generator.define_global(
            "swap_with",
            "uint swap_with(__local uint *slots, int me, int other, uint mine) {",
            f"    slots[me] = mine; {BARRIER}",
            f"    uint theirs = slots[other]; {BARRIER}",
            "    return theirs;",
            "}",
        )
        return create_local_array(generator, "uint", generator.group_item_count).name

    slots = generator.get_or_create("swap_with", define_helper, create_probability=0)
    other = indices.generate_below(generator, scope, generator.group_item_count)
    return [f"h += swap_with({slots}, lid, {other}, h);"]
