"""Run every fuzz target. LANEWISE_FUZZ=100 runs a hundred times as many seeds."""

import os
import random

import pytest
from integration.fuzz_targets import FUZZ_TARGETS

import lanewise as lw


@pytest.mark.filterwarnings("error::RuntimeWarning", "error::SyntaxWarning")
@pytest.mark.parametrize("name", FUZZ_TARGETS)
def test_mutated_input_is_parsed_or_rejected(name, tmp_path):
    fuzz_target, seed_count = FUZZ_TARGETS[name]
    rejected_count, seed_count = 0, seed_count * int(os.environ.get("LANEWISE_FUZZ", 1))
    for seed in range(seed_count):
        try:
            fuzz_target(random.Random(seed), tmp_path)
        except lw.Error as error:
            assert str(error), seed
            rejected_count += 1
        except Exception as error:
            error.add_note(f"with seed {seed}")
            raise
    # Any bytes disassemble, and any printf format prints.
    assert rejected_count or name in ("fuzz_disassemblers", "fuzz_printf_formats")
    # these have checksums
    assert rejected_count < seed_count or name in ("fuzz_portable_file", "fuzz_opencl_binaries")
