"""Run the text tests in cases/, whose format helpers/pass_cases.py describes."""

import pytest
from helpers.pass_cases import find_passes, load_cases

CASES = load_cases()
# These apply to every function, so they have no negative case.
UNCONDITIONAL_PASSES = {"select_lane_axis", "split_at_barriers", "vectorize_function"}


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case.pass_name}-{case.name}")
def test_pass_gives_expected_ir(case):
    case.check_result()


def test_every_pass_has_a_positive_and_a_negative_case():
    positive_names = {case.pass_name for case in CASES if case.expects_effect}
    negative_names = {case.pass_name for case in CASES if not case.expects_effect}
    names = find_passes().keys()
    assert names - positive_names == set()
    assert names - negative_names - UNCONDITIONAL_PASSES == set()
