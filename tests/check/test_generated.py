"""Generated kernels are clean until a fault is injected. LANEWISE_SEEDS=N runs N seeds."""

import math
import os
import random
import warnings

import numpy as np
import pytest
from fuzz.generator import generate_kernel, generate_program
from fuzz.program import SourceStatement

import lanewise as lw
from benchmarks.workload import LocalArgument

SEEDS = range(int(os.environ.get("LANEWISE_SEEDS", "5")))
INJECTION_MARKER = "// planted"
# The fault is injected into the one work-item `victim`.
FAULT_TEMPLATES = {
    "race": "if (g == {victim}) result[(g + 1) % {items}] = ~0ul;",
    "uninitialized": "{{ uint u[2]; u[0] = h; if (u[g == {victim}] > 7) result[g] = 1; }}",
    "misaligned": "*(global uint *)((global char *)&result[g] + (g == {victim})) = h;",
    "division-by-zero": "h /= g != {victim};",
    "barrier-divergence": "if (g != {victim}) barrier(CLK_LOCAL_MEM_FENCE);",
}


def compile_and_check(kernel):
    with warnings.catch_warnings(action="ignore", category=lw.CompileWarning):
        compiled = lw.compile(kernel.source)[kernel.name]
    args = [lw.Local(a.nbytes) if isinstance(a, LocalArgument) else a.copy() for a in kernel.args]
    return compiled, args, compiled.check(kernel.global_size, kernel.local_size, *args)


@pytest.mark.parametrize("seed", SEEDS)
def test_clean_kernel_has_no_findings_and_unchanged_results(seed):
    kernel = generate_kernel(seed)
    compiled, checked_args, report = compile_and_check(kernel)
    assert not report.findings, report
    unchecked_args = [lw.Local(a.nbytes) if isinstance(a, LocalArgument) else a for a in kernel.args]
    compiled(kernel.global_size, kernel.local_size, *unchecked_args)
    for index in kernel.outputs:
        np.testing.assert_array_equal(checked_args[index], unchecked_args[index])


@pytest.mark.parametrize("seed", SEEDS)
def test_injected_out_of_bounds_access_is_reported(seed):
    kernel = generate_kernel(seed, out_of_bounds=True)
    report = compile_and_check(kernel)[2]
    assert [(f.kind, f.line) for f in report.findings] == [("out-of-bounds", kernel.fault_line)]


@pytest.mark.parametrize("seed", SEEDS)
def test_injected_fault_is_reported(seed):
    program, rng, kind = (generate_program(seed), random.Random(seed), [*FAULT_TEMPLATES][seed % len(FAULT_TEMPLATES)])
    work_item_count = math.prod(program.global_size)
    if math.prod(program.local_size) == 1 and (kind == "barrier-divergence" or work_item_count == 1):
        kind = "division-by-zero"
    # Insert it before any return, so that every work-item reaches it.
    returns = [k for k, s in enumerate(program.body) if "return" in repr(s)]
    text = FAULT_TEMPLATES[kind].format(victim=rng.randrange(work_item_count), items=work_item_count)
    insert_index = rng.randint(0, min(returns, default=len(program.body)))
    program.body.insert(insert_index, SourceStatement([f"{text} {INJECTION_MARKER}"]))
    kernel = program.render_kernel()
    (line,) = (n for n, source in enumerate(kernel.source.splitlines(), 1) if INJECTION_MARKER in source)
    report = compile_and_check(kernel)[2]
    assert {finding.kind for finding in report.findings} == {kind}, report
    assert all(line in [f.line, *(r.line for r in f.related)] for f in report.findings), report
