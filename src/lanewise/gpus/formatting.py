"""Formats GPU sheets as text."""

import textwrap
from collections.abc import Sequence

from lanewise.gpus.spec import PARAMETER_KINDS, Sheet
from lanewise.support.formatting import format_table

_LINE_WIDTH = 100


def _format_giga(number: float) -> str:
    return f"{number / 1e9:,.1f}".removesuffix(".0")


def format_overview(sheets: Sequence[Sheet]) -> str:
    rows = [["Name", "GPU", "GFLOP/s", "Double", "GB/s", "Per watt", "Double", "Mean error"]]
    for sheet in sheets:
        peaks = sheet.fp32_flops, sheet.fp64_flops, sheet.bytes_per_second
        error = f"{sheet.validation.mean_error:.0%}" if sheet.validation else "not validated"
        per_watt = (_format_giga(flops / sheet.power) for flops in peaks[:2])
        rows.append([sheet.name, sheet.title, *(f"{x / 1e9:,.0f}" for x in peaks), *per_watt, error])
    return "\n".join(format_table(rows))


def format_details(sheet: Sheet) -> str:
    """Format the peak rates of `sheet`, then its parameters grouped by source."""
    lines = [f"{sheet.name}: {sheet.title}"]
    for precision, flops in (("Single", sheet.fp32_flops), ("Double", sheet.fp64_flops)):
        per_watt = _format_giga(flops / sheet.power)
        lines.append(f"{precision} precision: {_format_giga(flops)} GFLOP/s, {per_watt} per watt")
    lines.append(f"Memory: {_format_giga(sheet.bytes_per_second)} GB/s")
    if validation := sheet.validation:
        lines.append(
            f"Validated on {validation.kernels} kernels: mean error {validation.mean_error:.0%}, "
            f"median {validation.median_error:.0%}, worst {validation.worst_ratio:.2f}x"
        )
    else:
        lines.append("Not validated on hardware")
    formatted = {
        name: kind.format_value(getattr(sheet, name)).replace(" ", "") for name, kind in PARAMETER_KINDS.items()
    }
    formatted["routines"] = str(len(sheet.routines))
    for source in dict.fromkeys(sheet.sources[name] for name in formatted):
        pairs = "  ".join(f"{name}={x}" for name, x in formatted.items() if sheet.sources[name] == source)
        lines += ["", *textwrap.wrap(f"Source: {source}", _LINE_WIDTH)]
        lines += textwrap.wrap(pairs, _LINE_WIDTH, initial_indent="  ", subsequent_indent="  ")
    return "\n".join(lines)
