"""Read Radeon assembly and binary files, and detect their target."""

import re
from pathlib import Path

from lanewise.errors import CompileError
from lanewise.isa.elf import is_elf, read_elf
from lanewise.support.files import read_with_limit

TARGETS = ("tahiti", "cayman")
_CAYMAN_PROCESSOR = 0x0F
_TAHITI_LINE = re.compile(r"^[ \t]*(?:\S+:[ \t]*)?(?:[sv]_\w|\.(?:long|text|amdgcn))", re.I | re.M)
_CAYMAN_END = re.compile(r"^[ \t]*END_OF_PROGRAM\b", re.I | re.M)


def detect_target(source: str | bytes, requested: str | None, filename: str) -> str:
    """Return the `requested` target, or else the one inferred from `source`."""
    if requested is not None:
        if requested.lower() not in TARGETS:
            raise CompileError(f"unknown target {requested!r}: choose from {', '.join(TARGETS)}")
        return requested.lower()
    if isinstance(source, str):
        text = "\n".join(source.removeprefix("\ufeff").splitlines())
        return "tahiti" if _TAHITI_LINE.search(text) and not _CAYMAN_END.search(text) else "cayman"
    if not is_elf(source):
        raise CompileError(f"{filename} is raw code, so name its target: {' or '.join(TARGETS)}")
    return "cayman" if read_elf(source).processor == _CAYMAN_PROCESSOR else "tahiti"


def read_source(path: Path) -> str | bytes:
    """Return bytes for an ELF, .bin or .o file, and assembly text for any other."""
    data = read_with_limit(path)
    is_code = is_elf(data) or path.suffix.lower() in (".bin", ".o")
    return data if is_code else data.decode("utf-8-sig", errors="replace")
