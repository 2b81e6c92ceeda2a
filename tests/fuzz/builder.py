"""State shared by the generator's modules: types, scopes, randomness and the program so far."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, replace

import numpy as np

from fuzz.program import BufferParameter, SourceDeclaration, SourceStatement, ValueParameter

FEATURES = frozenset(
    {
        "atomics",
        "atomics64",
        "barriers",
        "builtins",
        "constants",
        "division",
        "doubles",
        "floats",
        "gathers",
        "goto",
        "helpers",
        "longs",
        "loops",
        "narrow",
        "pointers",
        "private-arrays",
        "structs",
        "switch",
        "unions",
        "vectors",
    }
)

DTYPES = {
    name: np.dtype(code)
    for name, code in {
        "char": "i1",
        "uchar": "u1",
        "short": "i2",
        "ushort": "u2",
        "int": "i4",
        "uint": "u4",
        "long": "i8",
        "ulong": "u8",
        "float": "f4",
        "double": "f8",
    }.items()
}


def is_float(type_):
    return DTYPES[type_].kind == "f"


def is_unsigned(type_):
    return DTYPES[type_].kind == "u"


@dataclass(frozen=True)
class BoundedIndex:
    """An integer expression whose value always lies in [low, high]."""

    text: str
    low: int
    high: int
    uniform: bool = False  # the same for the whole work-group


@dataclass(frozen=True)
class Lvalue:
    """An assignable expression and its C type."""

    text: str
    type: str
    uniform: bool = False


@dataclass(frozen=True)
class ReadOnlyArray:
    """An array of fixed length that nothing writes while it is in scope."""

    name: str
    type: str
    length: int


@dataclass(frozen=True)
class GeneratorScope:
    """The variables and jumps that generated code may use at one point."""

    counters: tuple[BoundedIndex, ...]
    variables: tuple[Lvalue, ...] = ()
    local_arrays: tuple[ReadOnlyArray, ...] = ()
    jumps: tuple[str, ...] = ()  # if convergent, these may be taken only by the whole group
    convergent: bool = False  # the whole group arrives together, so barriers are allowed
    in_kernel: bool = True  # the kernel's parameters can be named
    has_storage: bool = True  # private aggregates and the work-item's own outputs can be used
    in_loop: bool = False
    depth: int = 0

    def restrict_to_uniform(self):
        """Return this scope with only the values that are uniform in the work-group."""
        return replace(
            self,
            counters=tuple(counter for counter in self.counters if counter.uniform),
            variables=tuple(variable for variable in self.variables if variable.uniform),
            has_storage=False,
        )

    def enter_divergent(self):
        """Return the scope for divergent code, which must not jump past a barrier."""
        return replace(self, convergent=False, jumps=()) if self.convergent else self

    def enter_loop(self, *counters):
        outer = tuple(jump for jump in self.jumps if jump not in ("break;", "continue;"))
        return replace(
            self,
            counters=(*self.counters, *counters, *counters),  # twice, to be picked more often
            jumps=(*outer, "break;", "continue;"),
            in_loop=True,
        )


class KernelGenerator:
    def __init__(self, rng, features, program):
        self.rng = rng
        self.features = features
        self.program = program
        self.item_count = math.prod(program.global_size)
        self.group_item_count = math.prod(program.local_size)
        self.statements_left = 0
        self.id_scope = GeneratorScope(counters=())  # what the initial value of a variable may use
        self._names = Counter()
        self._created = defaultdict(list)
        integers = ["int", "uint"]
        integers += ["char", "uchar", "short", "ushort"] * ("narrow" in features)
        integers += ["long", "ulong"] * ("longs" in features)
        # Few types per kernel, so that its statements meet in the same variables and buffers.
        self.integer_types = rng.sample(integers, min(3, len(integers)))
        floats = ["float"] * ("floats" in features) + ["double"] * ("doubles" in features)
        self.float_types = rng.sample(floats, min(1, len(floats)))

    def with_probability(self, probability):
        return self.rng.random() < probability

    def choose_one(self, *options):
        return self.rng.choice(options)

    def choose_weighted(self, rows):
        """Choose among the `rows` (weight, choice, features...) whose features are enabled."""
        allowed = [row for row in rows if row[0] and self.features.issuperset(row[2:])]
        return self.rng.choices([row[1] for row in allowed], [row[0] for row in allowed])[0]

    def choose_integer_type(self):
        return self.choose_one(*self.integer_types)

    def choose_type(self):
        return self.choose_one(*self.integer_types, *self.float_types)

    def create_name(self, prefix):
        self._names[prefix] += 1
        return f"{prefix}{self._names[prefix] - 1}"

    def get_or_create(self, key, factory, create_probability=0.15):
        """Return an earlier object for `key`, or with `create_probability` a new one."""
        if not self._created[key] or self.with_probability(create_probability):
            self._created[key].append(factory())
            return self._created[key][-1]
        return self.choose_one(*self._created[key])

    def declare_variable(self, name, text, summary=None):
        self.program.variables.append(SourceDeclaration(name, SourceStatement([text]), summary))

    def define_global(self, name, *parts):
        self.program.file_scope.append(SourceDeclaration(name, SourceStatement(list(parts))))

    def get_scalar_argument(self, value, type_="int"):
        def create_argument():
            name = self.create_name("n")
            scalar = DTYPES[type_].type(value)
            self.program.parameters.append(ValueParameter(name, f"{type_} {name}", scalar))
            return name

        return self.get_or_create((type_, value), create_argument, create_probability=0)

    def generate_integer(self, scope, value):
        """Return the int `value` as either a literal or a kernel argument."""
        return self.get_scalar_argument(value) if scope.in_kernel and self.with_probability(0.4) else str(value)

    def add_buffer(self, name, type_, *, written=False, length=1, lanes=1, text=None):
        pointee = text or f"__global {'' if written else 'const '}{type_}"
        restrict = "restrict " if self.with_probability(0.15) else ""
        seed = self.rng.getrandbits(32)
        declaration = f"{pointee} *{restrict}{name}"
        buffer = BufferParameter(name, declaration, DTYPES[type_], seed, written, length, lanes)
        self.program.parameters.append(buffer)
        return buffer

    def get_input_buffer(self, type_):
        return self.get_or_create(("input", type_), lambda: self.add_buffer(self.create_name("in"), type_))
