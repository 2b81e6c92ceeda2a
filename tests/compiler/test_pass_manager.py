"""The pass manager, its environment variables, and the analysis cache."""

import re

import numpy as np
import pytest
from helpers.kernels import compile_kernel
from helpers.pass_cases import find_passes

from lanewise.compiler import pass_manager
from lanewise.compiler.pass_manager import run_if, run_if_applied, run_passes
from lanewise.errors import CompileError
from lanewise.ir import I32, Allocation, Builder, Load, Rewriter, walk_instances
from lanewise.ir.text import to_text
from lanewise.transform.context import PassContext
from lanewise.transform.loops.hoist_loads import hoist_invariant_loads
from lanewise.transform.loops.unroll import unroll_loops
from lanewise.transform.scalar.dead_code import run_dead_code_elimination


@pytest.fixture(autouse=True)
def clear_pass_variables(monkeypatch):
    for name in ("LANEWISE_DUMP", "LANEWISE_TIME_PASSES", "LANEWISE_DISABLE_PASSES"):
        monkeypatch.delenv(name, raising=False)


def build_unused_load():
    builder = Builder("k")
    builder.load(I32, builder.buffer(Allocation("a", "global")))
    return builder.finish_function()


def count_loads(function):
    return len(list(walk_instances(function.root.body, Load)))


def copy_function(function, context):
    return Rewriter(function).rewrite_function()


def keep_function(function, context):
    return function


def run_two_passes():
    """Run a pass that does not apply, and one that returns a new function."""
    return run_passes(build_unused_load(), (hoist_invariant_loads, unroll_loops), PassContext())


def test_pass_names_match_the_pipelines():
    assert find_passes().keys() == pass_manager.PASS_NAMES
    assert not pass_manager.REQUIRED_PASS_NAMES & pass_manager.OPTIONAL_PASS_NAMES


def test_dead_code_is_eliminated_only_from_a_new_function():
    function = build_unused_load()
    assert count_loads(run_passes(function, [keep_function], PassContext())) == 1
    assert count_loads(run_passes(function, [copy_function], PassContext())) == 0
    context = PassContext(keeps_unused_loads=True)
    assert count_loads(run_passes(function, [copy_function], context)) == 1


def test_predicate_sees_the_by_products_of_earlier_passes():
    def set_lane_axis(function, context):
        context.lane_axis = 1
        return function

    conditional, context = run_if(lambda context: context.lane_axis, copy_function), PassContext()
    run_passes(build_unused_load(), [conditional, set_lane_axis], context)
    assert context.applied_passes == set()
    context = PassContext()
    run_passes(build_unused_load(), [set_lane_axis, conditional], context)
    assert context.applied_passes == {"copy_function"}


def test_run_if_applied_requires_a_new_function():
    for trigger, expected in ((keep_function, False), (copy_function, True)):
        context = PassContext()
        run_passes(build_unused_load(), [trigger, run_if_applied([trigger], unroll_loops)], context)
        assert ("unroll_loops" in context.applied_passes) == expected


def test_analysis_is_cached_until_the_function_changes():
    function, context = build_unused_load(), PassContext(lane_axis=0)
    strides = context.get_strides(function)
    assert context.get_strides(run_passes(function, [keep_function], context)) is strides
    assert context.get_strides(run_passes(function, [copy_function], context)) is not strides
    context.lane_axis = 1
    assert context.get_strides(function) is not strides
    assert context.get_analysis(count_loads, function) == 1
    run_passes(function, [run_dead_code_elimination], context)
    assert context.get_analysis(count_loads, function) == 0


def test_dump_prints_the_selected_passes(monkeypatch, capsys):
    for value, expected_names in {
        "1": ["unroll_loops"],
        "verify": [],
        "hoist_invariant_loads,fold_conditions": ["hoist_invariant_loads"],
    }.items():
        monkeypatch.setenv("LANEWISE_DUMP", value)
        function, output = run_two_passes(), capsys.readouterr().err
        assert re.findall(r"; after (\w+)", output) == expected_names
        assert (to_text(function) in output) == (value == "1")


def test_verify_rejects_an_invalid_result(monkeypatch):
    def drop_terminator(function, context):
        copy = copy_function(function, context)
        copy.root.body.pop()
        return copy

    monkeypatch.setenv("LANEWISE_DUMP", "verify")
    with pytest.raises(CompileError):
        run_passes(build_unused_load(), [drop_terminator], PassContext())


def test_time_is_printed_for_the_selected_passes(monkeypatch, capsys):
    for value, expected_names in {
        "1": ["hoist_invariant_loads", "unroll_loops"],
        "unroll_loops": ["unroll_loops"],
    }.items():
        monkeypatch.setenv("LANEWISE_TIME_PASSES", value)
        run_two_passes()
        assert re.findall(r"\d ms  (\w+) on k", capsys.readouterr().err) == expected_names


def test_invalid_pass_name_is_reported(monkeypatch):
    for variable, value, message in (
        ("LANEWISE_DUMP", "unroll_loop", "no pass is named 'unroll_loop'; did you mean unroll_loops"),
        ("LANEWISE_TIME_PASSES", "x", "no pass is named 'x'; the passes are .*unroll_loops"),
        ("LANEWISE_DISABLE_PASSES", "1", "no pass is named '1'"),
        ("LANEWISE_DISABLE_PASSES", "unroll_loops,legalize_ops", "legalize_ops is required"),
    ):
        with monkeypatch.context() as patch:
            patch.setenv(variable, value)
            with pytest.raises(CompileError, match=f"{variable}: {message}"):
                run_two_passes()


def test_disabled_passes_are_skipped_and_miss_the_disk_cache(monkeypatch, capsys, tmp_path):
    def get_launched_pass_names():
        output = np.zeros(64, np.int32)
        body = "for (int j = 0; j < 3; j++) a[i] += i > 5 ? j : 1;"
        compile_kernel("global int *a", body, device="cpu", tuning="full")(64, 64, output)
        assert (output == 3).all()
        return set(re.findall(r"ms  (\w+) on k", capsys.readouterr().err))

    monkeypatch.setenv("LANEWISE_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("LANEWISE_TIME_PASSES", "1")
    assert "unroll_loops" in get_launched_pass_names()
    monkeypatch.setenv("LANEWISE_DISABLE_PASSES", ",".join(pass_manager.OPTIONAL_PASS_NAMES))
    names = get_launched_pass_names()
    assert "vectorize_function" in names
    assert not names & pass_manager.OPTIONAL_PASS_NAMES
