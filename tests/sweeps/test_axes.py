import sys

import pytest

from lanewise.sweeps import SweepError
from lanewise.sweeps.expressions import evaluate_expression, expand_template, parse_axis
from lanewise.sweeps.grid import CallbackResolver, ParameterGrid


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("8, 16,32", [8, 16, 32]),
        ("1..3,9", [1, 2, 3, 9]),
        ("32..100:32", [32, 64, 96]),
        ("8..64:x2", [8, 16, 32, 64]),
        ("-1..1", [-1, 0, 1]),
        ("0.1..0.3:0.1", [0.1, 0.2, 0.3]),
        ("800..1000:100MHz", ["800MHz", "900MHz", "1000MHz"]),
        ("1MiB..4MiB:x2", ["1MiB", "2MiB", "4MiB"]),
        ("4..5 Gb/s", ["4Gb/s", "5Gb/s"]),
        ('float,min(a,b),"a,b"', ["float", "min(a,b)", '"a,b"']),
        ("010,1e3,1.0f,nan", ["010", "1e3", "1.0f", "nan"]),
    ],
)
def test_lists_and_ranges(text, values):
    assert parse_axis(text) == values


@pytest.mark.parametrize("text", ["4..1", "1..4:0", "0..4:x2", "1..4:x1", "1..", "1MHz..2GHz", "1..99999999999"])
def test_bad_ranges(text):
    with pytest.raises(SweepError, match="range"):
        parse_axis(text)


@pytest.mark.parametrize(("text", "expected"), [("(-1)**N", 1), ("1.01**N", 1.01**300), ("0.5**N", 0.5**300)])
def test_a_large_exponent_is_exact_if_the_power_is_small(text, expected):
    assert evaluate_expression(text, {"N": 300}) == expected


def test_templates():
    values = {"N": 100, "T": "0x10", "local": (8, 4), "device": "cpu"}
    assert expand_template("{round_up(N, T)},{N/4}x{local[1] << 1} {{N}}", values) == "112,25x8 {N}"
    assert evaluate_expression("1 < N % 7 <= 2 and not device != 'cpu'", values)


@pytest.mark.parametrize(
    "text",
    ["M", "N.real", "open('f')", "N/0", "9**9**9", "1.5**9**9", "1<<10**20", "'a'*N", "N +", "-" * 1999 + "N",
     "(" * 5000, "min()", "N[0]", "\0"],
)  # fmt: skip
def test_bad_expressions(text):
    with pytest.raises(SweepError):
        evaluate_expression(text, {"N": 4})


@pytest.mark.skipif(sys.version_info < (3, 14), reason="annotations are deferred from Python 3.14")
def test_callback_annotations_are_not_evaluated():
    def halve_tile(T: Size) -> Size:  # noqa: F821
        return T // 2

    (point,) = ParameterGrid({}, {"T": 8, "HALF": halve_tile}, None, "cpu", [], {}).enumerate_points(
        [], CallbackResolver()
    )
    assert point.values["HALF"] == 4


def test_points_are_filtered_and_distinct():
    macros = {"T": [2, 4, 4, 8], "HALF": lambda T: T // 2}
    grid = ParameterGrid({"N": [4, 8]}, macros, [lambda T: (T, 1)], "CPU", [], {})
    points = grid.enumerate_points(["T <= N", lambda local: local[0] > 2], CallbackResolver())
    assert [tuple(point.values.values()) for point in points] == [
        (4, 4, 2, [4, 1], "cpu"),
        (8, 4, 2, [4, 1], "cpu"),
        (8, 8, 4, [8, 1], "cpu"),
    ]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"defines": {"A": range(10**12)}}, "over the limit"),
        ({"defines": {"A": []}}, "no values"),
        ({"defines": {"device": [1]}}, "cannot be the name"),
        ({"where": "1 > 2"}, "no point"),
        ({"size": lambda M: M}, "asks for M"),
        ({"size": 1.5}, "whole numbers"),
        ({"reference": "device == 'cuda'"}, "reference"),
        ({"compare": ["z"]}, "no argument 'z'"),
        ({"settings": {"cus": [1], "units": [2]}}, "twice"),
        ({"gpus": "h100", "mode": "run"}, "explain"),
        ({"mode": "fly"}, "one of"),
        ({"rtol": float("nan")}, "rtol"),
        ({"timeout": 0}, "timeout"),
        ({"arguments": {"x": memoryview(b"a")}}, "cannot be copied"),
    ],
)
def test_invalid_options_are_rejected_before_execution(run_sweep, options, cause):
    with pytest.raises(SweepError, match=cause):
        run_sweep(**options, progress=lambda *_: pytest.fail("it started"))
