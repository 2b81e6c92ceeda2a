"""Seeded random kernels: race-free, in bounds, terminating and bit-exact on every device."""

import math
import random
from dataclasses import replace

from fuzz import control
from fuzz.builder import FEATURES, BoundedIndex, GeneratorScope, KernelGenerator, Lvalue
from fuzz.program import FAULT_MARKER, GeneratedKernel, GeneratedProgram, SourceStatement
from fuzz.statements import format_hash_update

MAX_WORK_ITEMS = 4000
MAX_GROUP_SIZE = 256
RETURN = "{ result[g] = h; return; }"


def generate_kernel(seed, without=(), out_of_bounds=False) -> GeneratedKernel:
    """Generate the kernel for `seed`, with none of the FEATURES named in `without`.

    With `out_of_bounds`, one work-item makes one access outside an array, at `fault_line`.
    """
    return generate_program(seed, without, out_of_bounds).render_kernel()


def generate_program(seed, without=(), out_of_bounds=False) -> GeneratedProgram:
    if unknown := set(without) - FEATURES:
        raise ValueError(f"no feature {sorted(unknown)} among {sorted(FEATURES)}")
    rng = random.Random(seed)
    # Each kernel leaves out some features, so that the others meet more often.
    features = {f for f in sorted(FEATURES) if rng.random() < (0.9 if f == "loops" else 0.65)}
    generator = KernelGenerator(rng, features - set(without), GeneratedProgram(*_choose_launch_sizes(rng)))
    generator.add_buffer("result", "ulong", written=True, length=generator.item_count)
    generator.id_scope = GeneratorScope(_declare_ids(generator), has_storage=False)
    generator.declare_variable("h", "uint h = g * 2654435761u + 1;")
    variables = [Lvalue("h", "uint")]
    variables += [
        control.create_variable(generator, generator.choose_type()) for _ in range(generator.choose_one(2, 3))
    ]
    variables += [control.create_variable(generator, generator.choose_integer_type(), uniform=True)]
    scope = replace(generator.id_scope, variables=tuple(variables), has_storage=True)

    body, budget = generator.program.body, rng.randint(6, 18)
    if "barriers" in generator.features:
        jumps = (RETURN,) * (generator.with_probability(0.3) and not out_of_bounds)
        body += _generate_statements(generator, replace(scope, convergent=True, jumps=jumps), budget * 2 // 3)
        budget //= 3
    if out_of_bounds:
        body.insert(rng.randint(0, len(body)), _generate_fault(generator))
    # No barrier follows, so work-items may now return on their own.
    body += _generate_statements(generator, replace(scope, jumps=(RETURN,) * generator.with_probability(0.4)), budget)
    return generator.program


def _generate_statements(generator, scope, budget):
    generator.statements_left, generated = budget, []
    while generator.statements_left > 0:
        generated.append(control.generate_statement(generator, scope))
    return generated


def _choose_launch_sizes(rng):
    dimensions = rng.choice([1, 1, 1, 2, 2, 3])
    widths = [1, 2, 3, 4, 5, 7, 8, 8, 12, 13, 16, 16, 17, 24, 31, 32, 33, 64, 65, 100, 128, 256]
    limit = rng.choice([300, 300, 1000, MAX_WORK_ITEMS])
    while True:
        local = [rng.choice(widths)] + [rng.choice(widths[:11]) for _ in range(dimensions - 1)]
        groups = [rng.choice([1, 1, 2, 3, 4, 5, 7, 12, 37]) for _ in local]
        size = [width * count for width, count in zip(local, groups, strict=True)]
        few_groups = math.prod(groups) <= 60
        if few_groups and math.prod(local) <= MAX_GROUP_SIZE and math.prod(size) <= limit:
            return tuple(size), tuple(local)


def _declare_ids(generator):
    size, local = generator.program.global_size, generator.program.local_size
    dimensions = range(len(size))

    def format_linear_id(id_, size_function):
        text = f"{id_}({dimensions[-1]})"
        for d in reversed(dimensions[:-1]):
            text = f"({text}) * {size_function}({d}) + {id_}({d})"
        return text

    counters = []
    for name, d in zip("xyz", dimensions, strict=False):
        composed = f"get_group_id({d}) * get_local_size({d}) + get_local_id({d})"
        generator.declare_variable(
            name, f"int {name} = {generator.choose_one(*[f'get_global_id({d})'] * 3, composed)};"
        )
        counters += [BoundedIndex(name, 0, size[d] - 1)] * (len(size) > 1) * (2 if d == 0 else 1)
        counters += [BoundedIndex(f"(int)get_local_id({d})", 0, local[d] - 1)] * (len(size) > 1)
    generator.declare_variable("g", f"int g = {format_linear_id('get_global_id', 'get_global_size')};")
    generator.declare_variable("lid", f"int lid = {format_linear_id('get_local_id', 'get_local_size')};")
    generator.declare_variable("group", f"int group = {format_linear_id('get_group_id', 'get_num_groups')};")
    small = generator.rng.randint(0, 9)
    return (
        *counters,
        *[BoundedIndex("g", 0, generator.item_count - 1)] * 4,
        *[BoundedIndex("lid", 0, generator.group_item_count - 1)] * 2,
        BoundedIndex("group", 0, generator.item_count // generator.group_item_count - 1, uniform=True),
        BoundedIndex(generator.get_scalar_argument(small), small, small, uniform=True),
    )


def _generate_fault(generator):
    """Generate one access, by one work-item, just outside an otherwise unused array."""
    items = generator.item_count
    faulting_item = generator.rng.randrange(generator.item_count)
    length = generator.choose_one(3, 8, 20)
    outside = generator.get_scalar_argument(generator.choose_one(length, length, length + 1, -1))
    single_item_index = f"g == {faulting_item} ? {outside} : g % {length}"
    rows = [(5, "global"), (1, "private", "private-arrays"), (1, "constant", "constants")]
    space = generator.choose_weighted([*rows, (1, "local", "barriers")])
    before, prefix, index = [], "", single_item_index
    if space == "global":
        trip_count = generator.get_scalar_argument(3)
        prefix, index, length = generator.choose_one(
            ("", single_item_index, length),
            ("", "g + 1", items),
            ("", "g - 1", items),
            ("", "2 * g + 1", 2 * items - 1),
            ("", f"{generator.get_scalar_argument(items)} - g", items),
            (f"if (g == {faulting_item}) ", outside, length),
            (f"for (int t = 0; t < {trip_count}; t++) ", f"t * {items} + g", 3 * items - 1),
        )
        generator.add_buffer("trap", "uint", written=True, length=length)
    elif space == "private":
        generator.declare_variable("trap", f"uint trap[{length}] = {{h, 2, 3}};", f"trap[h % {length}]")
    elif space == "constant":
        generator.define_global("trap", f"__constant uint trap[{length}] = {{1, 2, 3}};")
    else:
        generator.declare_variable("trap", f"__local uint trap[{length}];")
        fill = f"for (int t = lid; t < {length}; t += {generator.group_item_count}) trap[t] = h;"
        before = [fill, control.BARRIER]
    can_write = space == "private" or (space == "global" and index != single_item_index)
    access = format_hash_update(f"trap[{index}]")
    if can_write and generator.with_probability(0.5):
        access = f"trap[{index}] = h;"
    return SourceStatement([*before, f"{prefix}{access} {FAULT_MARKER}"])
