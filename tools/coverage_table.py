"""Generates docs/radeon-coverage.md from the lifters' tables: python -m tools.coverage_table"""

import textwrap
from pathlib import Path

from lanewise.shaders import TARGETS, get_shader_class

PAGE_PATH = Path(__file__).parent.parent / "docs" / "radeon-coverage.md"
_PAGE_HEADER = """\
# Radeon instruction coverage

Every instruction counted here assembles and disassembles. A program that can reach an instruction
that is not executed is rejected before it runs, with that instruction's name.
[Running Radeon code](radeon-running.md) lists the limits of the executed instructions.
`python -m tools.coverage_table` writes this page.
"""


def _render_section(target: str) -> list[str]:
    groups = get_shader_class(target).get_coverage()
    lines = [f"## {target.title()}", "", "| Group | Executed | Of |", "| --- | ---: | ---: |"]
    lines += [f"| {title} | {sum(rows.values())} | {len(rows)} |" for title, rows in groups.items()]
    supported_flags = [is_supported for rows in groups.values() for is_supported in rows.values()]
    lines += [f"| **All** | **{sum(supported_flags)}** | **{len(supported_flags)}** |", "", "Not executed:", ""]
    for title, rows in groups.items():
        if missing := [f"`{name}`" for name, is_executed in rows.items() if not is_executed]:
            lines += textwrap.wrap(f"- {title}: {', '.join(missing)}", 100, subsequent_indent="  ")
    return lines


def render_page() -> str:
    return "\n".join([_PAGE_HEADER, *("\n".join([*_render_section(target), ""]) for target in TARGETS)])


if __name__ == "__main__":
    PAGE_PATH.write_text(render_page())
