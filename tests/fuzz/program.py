"""A random kernel as a tree of statements, and its rendering as source and arguments."""

import re
from dataclasses import dataclass, field

import numpy as np

from benchmarks.workload import LocalArgument

KERNEL_NAME = "fuzz"
FAULT_MARKER = "// out of bounds"


@dataclass(frozen=True)
class GeneratedKernel:
    source: str
    name: str
    global_size: tuple[int, ...]
    local_size: tuple[int, ...]
    args: list
    outputs: dict[int, str]  # the buffers that the kernel may write: position and name
    fault_line: int | None  # of the injected out-of-bounds access, from 1


@dataclass(eq=False)
class SourceStatement:
    """Lines of text and nested blocks (lists of statements).

    Dropping any whole statement leaves the kernel well defined.
    """

    parts: list


@dataclass
class SourceDeclaration:
    """Rendered only if its name is used. `summary` goes into the work-item's result."""

    name: str
    statement: SourceStatement
    summary: str | None = None


@dataclass
class ValueParameter:
    """A kernel parameter that is not a buffer."""

    name: str
    text: str
    value: np.generic | LocalArgument


@dataclass
class BufferParameter:
    """A kernel parameter that grows to end exactly at the highest index that may be used."""

    name: str
    text: str
    dtype: np.dtype
    seed: int
    written: bool
    length: int = 1
    lanes: int = 1

    def grow_to_include(self, index):
        self.length = max(self.length, index + 1)

    @property
    def value(self):
        rng, count = np.random.default_rng(self.seed), self.length * self.lanes
        if self.dtype.kind == "f":
            return rng.uniform(-100, 100, count).astype(self.dtype)
        limits = np.iinfo(self.dtype)
        random_values = rng.integers(limits.min, limits.max, count, self.dtype, endpoint=True)
        boundary_values = np.array([0, 1, 2, 3, limits.min, limits.max], self.dtype)
        return np.where(rng.random(count) < 0.15, rng.choice(boundary_values, count), random_values)


@dataclass
class GeneratedProgram:
    global_size: tuple[int, ...]
    local_size: tuple[int, ...]
    file_scope: list[SourceDeclaration] = field(default_factory=list)
    parameters: list[ValueParameter | BufferParameter] = field(default_factory=list)
    variables: list[SourceDeclaration] = field(default_factory=list)
    body: list[SourceStatement] = field(default_factory=list)

    def get_blocks(self):
        """Return every list of statements, outermost first."""
        all_blocks = [self.body]
        for declaration in self.file_scope:
            all_blocks += _get_nested_blocks(declaration.statement)
        for block in all_blocks:
            for statement in block:
                all_blocks += _get_nested_blocks(statement)
        return all_blocks

    def render_kernel(self):
        body = _render_lines(self.body, 1)
        used = _find_identifiers(body) | {"g", "h", "result"}
        variables = _find_used_declarations(self.variables, used)
        summaries = [variable.summary for variable in variables if variable.summary]
        result = "".join(f" + {2 * i + 3}ul * {text}" for i, text in enumerate(summaries))
        parameters = [parameter for parameter in self.parameters if parameter.name in used]
        used |= _find_identifiers(parameter.text for parameter in parameters)
        lines = [
            *_render_lines([item.statement for item in _find_used_declarations(self.file_scope, used)], 0),
            f"__kernel void {KERNEL_NAME}({', '.join(p.text for p in parameters)}) {{",
            *_render_lines([variable.statement for variable in variables], 1),
            *body,
            f"    result[g] = h{result};",
            "}",
        ]
        lines = _get_pragmas(_find_identifiers(lines)) + lines
        return GeneratedKernel(
            source="\n".join(lines) + "\n",
            name=KERNEL_NAME,
            global_size=self.global_size,
            local_size=self.local_size,
            args=[parameter.value for parameter in parameters],
            outputs={
                position: parameter.name
                for position, parameter in enumerate(parameters)
                if isinstance(parameter, BufferParameter) and parameter.written
            },
            fault_line=next((n for n, line in enumerate(lines, 1) if FAULT_MARKER in line), None),
        )


def _get_nested_blocks(statement):
    return [part for part in statement.parts if isinstance(part, list)]


def _render_lines(block, depth):
    lines = []
    for statement in block:
        for part in statement.parts:
            lines += _render_lines(part, depth + 1) if isinstance(part, list) else ["    " * depth + part]
    return lines


def _find_identifiers(lines):
    return set(re.findall(r"\w+", " ".join(lines)))


def _find_used_declarations(declarations, used):
    """Return the declarations reachable from `used`, and add their identifiers to `used`."""
    needed = []
    for declaration in reversed(declarations):
        if declaration.name in used:
            needed.insert(0, declaration)
            used |= _find_identifiers(_render_lines([declaration.statement], 0))
    return needed


def _get_pragmas(identifiers):
    pragmas = ["#pragma OPENCL FP_CONTRACT OFF"]
    if "double" in identifiers:
        pragmas.append("#pragma OPENCL EXTENSION cl_khr_fp64 : enable")
    if any(word.startswith("atom_") for word in identifiers):
        pragmas.append("#pragma OPENCL EXTENSION cl_khr_int64_base_atomics : enable")
        pragmas.append("#pragma OPENCL EXTENSION cl_khr_int64_extended_atomics : enable")
    return pragmas
