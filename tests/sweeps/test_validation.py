import numpy as np
import pytest

from lanewise.sweeps.validation import OutputValidator, RunOutputs, describe_mismatch

NAN, INF = float("nan"), float("inf")


@pytest.mark.parametrize(
    ("actual", "expected", "agree"),
    [
        ([1.00001, NAN, INF], [1.0, NAN, INF], True),
        ([1.001], [1.0], False),
        ([NAN], [1.0], False),
        ([1.0], [NAN], False),
        ([-INF], [INF], False),
        ([1e-7, 1.0, 1.0], [0.0, 1.0, 1.0], True),  # cancellation
        ([0.0, 0.0], [1e-20, 2e-20], False),  # the tolerance scales with the expected magnitude
        ([0.0, 0.0, 1e30], [1.0, 1.0, 1e30], False),
        ([10**9 + 1], [10**9], False),
        ([1.0], [1.0, 1.0], False),
    ],
)
def test_default_tolerance(actual, expected, agree):
    assert (not describe_mismatch("y", np.array(actual), np.array(expected), 1e-4, None)) == agree


def test_structs_are_compared_by_field():
    kind = np.dtype([("f", "f4"), ("n", "i4")])
    expected = np.array([(1, 2)], kind)
    assert not describe_mismatch("y", np.array([(1.05, 2)], kind), expected, 0, 0.1)
    assert "y.n[0] is 3, not 2" in describe_mismatch("y", np.array([(1, 3)], kind), expected, 0, 5)


@pytest.mark.parametrize(
    ("results", "statuses"),
    [
        ([1, 1.00001, 2], "..w"),
        ([1, 2, 1, 3, 4], ".w.ww"),
        ([1, 2], "dd"),
        ([2, 1, 1], "ddd"),
        ([1, 2, 1, 2.00001], "dddd"),
        ([1, None, 1], ".w."),
        ([None, None, 1], "..w"),
    ],
)
def test_first_point_is_the_reference_only_with_a_plurality(results, statuses):
    validator = OutputValidator(lambda digest: np.array([float(digest)]), 1e-4, None)
    outputs = [frozenset([] if result is None else [("y", str(result))]) for result in results]
    failures = validator.validate_by_plurality([RunOutputs("", digests) for digests in outputs])
    assert "".join(failures[digests].status[0] if digests in failures else "." for digests in outputs) == statuses
