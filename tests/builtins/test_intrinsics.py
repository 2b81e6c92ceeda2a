"""Math built-ins as intrinsic ops, and their lowering."""

import numpy as np
import pytest

import lanewise as lw
from lanewise.builtins.math import LIBRARY_EMITTERS
from lanewise.compiler.math_lowering import lower_hardware_intrinsics, lower_intrinsics
from lanewise.compiler.pass_manager import run_passes
from lanewise.compiler.program import build_program
from lanewise.errors import CompileError
from lanewise.ir import F32, F64, Builder, Intrinsic, MathFunction, Op, walk_instances, walk_statements, walk_values
from lanewise.ir.text import from_text, to_text
from lanewise.transform.context import PassContext
from lanewise.transform.gpu.constant_division import replace_constant_divisions


def translate_expression(expression, type="float", options=""):
    source = f"kernel void k(global {type} *p, {type} x, int n) {{ *p = {expression}; }}"
    return build_program(source, options=options).translate_kernel("k")


def get_called_functions(function):
    return [call.function for call in walk_instances(function.root.body, Intrinsic)]


def get_ops(function):
    return {value.op for value in walk_values(function.root.body)}


@pytest.mark.parametrize(
    ("expression", "options", "expected"),
    [
        ("exp(x) + exp(x)", "", ["exp"]),
        ("rootn(half_sin(x), n)", "", ["sin", "rootn"]),
        ("pow(x, 2.5f)", "", ["pow"]),
        ("pow(x, 3.0f) + pown(x, 2)", "", []),
        ("native_exp(x) + ldexp(x, n)", "", []),
        ("erf(log(x))", "-cl-fast-relaxed-math", ["erf"]),
    ],
)
def test_front_end_emits_intrinsics(expression, options, expected):
    assert get_called_functions(translate_expression(expression, options=options)) == expected


def test_intrinsic_round_trips_through_text():
    text = to_text(translate_expression("pown(x, n)"))
    (function,) = get_called_functions(parsed := from_text(text))
    assert function is MathFunction.POWN
    assert to_text(parsed) == text


@pytest.mark.parametrize("attribute", ['"pow"', '"exp"', '"gamma"', "null"])
def test_intrinsic_with_wrong_function_is_rejected(attribute):
    with pytest.raises(CompileError):
        from_text(to_text(translate_expression("pown(x, n)")).replace('"pown"', attribute))


@pytest.mark.parametrize("type", [F32, F64], ids=str)
def test_expanded_sizes_match_the_library(type):
    for function in MathFunction:
        builder, types = Builder("k"), function.get_operand_types(type)
        LIBRARY_EMITTERS[function](*(builder.param(f"x{k}", t) for k, t in enumerate(types)))
        size = len(list(walk_statements(builder.function.root.body)))
        assert function.expanded_sizes[type.bits] == pytest.approx(size, rel=0.1), function


@pytest.mark.parametrize(
    ("expression", "type", "uses_hardware"),
    [
        ("exp(x)", "float", True),
        ("tanh(fabs(x))", "float", True),
        ("exp(x)", "double", False),
        ("exp(1.5f)", "float", False),
        ("sinh(x)", "float", False),
    ],
)
def test_lowering_selects_the_form_for_the_target(expression, type, uses_hardware):
    function = translate_expression(expression, type)
    library_ops = get_ops(run_passes(function, (lower_intrinsics,), PassContext()))
    hardware_ops = get_ops(run_passes(function, (lower_hardware_intrinsics,), PassContext()))
    assert Op.INTRINSIC not in library_ops | hardware_ops
    assert Op.NATIVE_EXP2 not in library_ops
    assert (Op.NATIVE_EXP2 in hardware_ops) == uses_hardware


def test_lowering_returns_a_function_without_intrinsics_unchanged():
    function = translate_expression("x * x")
    assert run_passes(function, (lower_intrinsics,), PassContext()) is function


@pytest.mark.parametrize(("divisor", "is_replaced"), [("3", True), ("1e38f", False), ("n", False)])
def test_division_by_a_constant_becomes_a_multiplication(divisor, is_replaced):
    function = translate_expression(f"x / {divisor}")
    ops = get_ops(run_passes(function, (replace_constant_divisions,), PassContext()))
    assert (Op.FMUL in ops, Op.FDIV_APPROX not in ops) == (is_replaced, is_replaced)


def test_tiers_agree_when_an_exponent_is_specialized():
    source = "kernel void k(global float *x, int n) { x += get_global_id(0); *x = pown(*x, n); }"
    x, results = np.linspace(1, 2, 1024, dtype="f4"), []
    for tuning in ("quick", "full"):
        lw.compile(source, device="cpu", tuning=tuning).k(x.size, None, y := x.copy(), np.int32(7))
        results.append(y.tobytes())
    assert results[0] == results[1]
