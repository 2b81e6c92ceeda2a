"""Measures every math builtin against mpmath, and prints the table in docs/accuracy.md.

    python -m tools.ulp_table --device cpu:avx2 --device cpu:sse2

It exits with status 1 if a function exceeds its limit.
"""

import argparse
import sys

import numpy as np

import lanewise as lw
from tools.math_reference import (
    REFERENCES,
    TYPES,
    compute_exact_results,
    compute_ulp_errors,
    generate_samples,
    get_ulp_limit,
)


def evaluate_builtin(device, name, type, columns, options=""):
    """Evaluate the OpenCL C builtin `name` on `device` for each row of `columns`."""
    kinds = ["int" if column.dtype.kind == "i" else type for column in columns]
    parameters = "".join(f", global const {kind} *a{k}" for k, kind in enumerate(kinds))
    arguments = ", ".join(f"a{k}[i]" for k in range(len(kinds)))
    source = f"""
        #pragma OPENCL EXTENSION cl_khr_fp16 : enable
        kernel void k(global {type} *out{parameters}) {{
            size_t i = get_global_id(0);
            out[i] = {name}({arguments});
        }}"""
    out = np.zeros_like(columns[0])
    lw.compile(source, options=options, device=device).k(out.shape, None, out, *columns)
    return out


def measure_max_errors(devices, name, type, count):
    columns = generate_samples(name, type, count)
    exact = compute_exact_results(name, columns)
    return [compute_ulp_errors(name, evaluate_builtin(device, name, type, columns), exact).max() for device in devices]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", action="append", help="may be repeated (default: cpu)")
    parser.add_argument("--samples", type=int, default=20_000, help="for each function and type")
    arguments = parser.parse_args()
    devices = arguments.device or ["cpu"]
    headings = [f"{type}, {device}" for type in TYPES for device in devices]
    print(f"| Function | Limit | {' | '.join(headings)} |\n| --- |{' ---: |' * (len(headings) + 1)}")
    over_limit = []
    for name, reference in REFERENCES.items():
        cells = ["none" if reference.limit is None else f"{reference.limit:g}"]
        for type in TYPES:
            errors = measure_max_errors(devices, name, type, arguments.samples)
            cells += [f"{error:.2f}" for error in errors]
            if reference.limit is not None and max(errors) > get_ulp_limit(name, type):
                over_limit.append(f"{name}({type})")
        print(f"| `{name}` | {' | '.join(cells)} |", flush=True)
    if over_limit:
        sys.exit(f"over the limit: {', '.join(over_limit)}")


if __name__ == "__main__":
    main()
