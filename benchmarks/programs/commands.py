"""The programs to time: the project's own hosts, or commands from a TOML file."""

import os
import shlex
import subprocess
import tomllib
from dataclasses import dataclass
from pathlib import Path

_PACKAGE_DIRECTORY = Path(__file__).parent


@dataclass(frozen=True)
class HostCommand:
    name: str
    arguments: list[str]
    directory: Path


def compile_c(source: Path, output: Path, *options: str) -> Path:
    """Compile `source` with $CC and $CFLAGS, and return `output`."""
    compiler = shlex.split(f"{os.environ.get('CC', 'cc')} {os.environ.get('CFLAGS', '')}")
    subprocess.run([*compiler, "-O2", source, "-o", output, *options], check=True)
    return output


def build_preload_library(directory: Path) -> Path:
    source = _PACKAGE_DIRECTORY / "preload.c"
    return compile_c(source, directory / "preload.so", "-shared", "-fPIC", "-ldl")


def list_host_sources() -> dict[str, Path]:
    return {path.stem: path for path in sorted(_PACKAGE_DIRECTORY.glob("hosts/*.c"))}


def build_host(source: Path, directory: Path) -> HostCommand:
    executable = compile_c(source, directory / source.stem, "-lOpenCL", "-lm")
    return HostCommand(source.stem, [str(executable)], directory)


def load_commands(path: Path) -> dict[str, HostCommand]:
    """Read one table per program, with `command` and a `directory` relative to `path`."""
    return {
        name: HostCommand(name, shlex.split(table["command"]), path.parent.resolve() / table.get("directory", ""))
        for name, table in tomllib.loads(path.read_text()).items()
    }
