"""The named suites. Each is a package whose functions are named after the .cl files beside them."""

import importlib
import sys
from pathlib import Path

import numpy as np

from benchmarks.workload import Scale, Workload, WorkloadCase

SEED = 1
SUITES = {"core": "kernels", "wide": "wide", "held-out": "held_out"}


def load_workloads(*suites: str) -> dict[str, Workload]:
    modules = [importlib.import_module(f"benchmarks.{SUITES[suite]}.cases") for suite in suites]
    return {workload.__name__: workload for module in modules for workload in module.WORKLOADS}


def get_source_path(workload: Workload) -> Path:
    return Path(str(sys.modules[workload.__module__].__file__)).with_name(f"{workload.__name__}.cl")


def make_case(workload: Workload, scale: Scale) -> WorkloadCase:
    return workload(scale, np.random.default_rng(SEED))
