"""Runs, checks or explains a kernel over a parameter grid. See docs/sweeps.md."""

from lanewise.support.process_state import use_default_float_environment

with use_default_float_environment():  # for the constants that modules compute
    from lanewise.sweeps.errors import SweepError
    from lanewise.sweeps.points import Point
    from lanewise.sweeps.results import Sweep, load
    from lanewise.sweeps.session import sweep

__all__ = ["Point", "Sweep", "SweepError", "load", "sweep"]
