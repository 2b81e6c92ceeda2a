"""The OpenCL C built-in library, as Python functions that emit IR. `lookup` finds one by name."""
