"""Profiles a launch on the CPU and predicts its execution time on GPUs."""

from lanewise.support.process_state import use_default_float_environment

with use_default_float_environment():  # for the constants that modules compute
    from lanewise.explain.counters import Counters
    from lanewise.explain.model.timing import Prediction, predict
    from lanewise.explain.report.results import Explanation, GpuReport, LaunchReport
    from lanewise.explain.session import explain_kernel, explain_launch

__all__ = [
    "Counters", "Explanation", "GpuReport", "LaunchReport", "Prediction", "explain_kernel",
    "explain_launch", "predict",
]  # fmt: skip
