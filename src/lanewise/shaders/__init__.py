"""Run Radeon listings and binaries standalone, with given registers and resources."""

import importlib
import os
from pathlib import Path

from lanewise.support.process_state import use_default_float_environment

with use_default_float_environment():  # for the constants that modules compute
    from lanewise.compiler.radeon.input_files import TARGETS, detect_target, read_source
    from lanewise.errors import CompileError
    from lanewise.shaders.base import Shader
    from lanewise.shaders.buffers import Buffer
    from lanewise.shaders.results import BudgetExceeded, ShaderRun, ShaderTrace, TraceStep

__all__ = [
    "TARGETS",
    "BudgetExceeded",
    "Buffer",
    "Shader",
    "ShaderRun",
    "ShaderTrace",
    "TraceStep",
    "get_shader_class",
    "load_shader",
    "shader",
]


def get_shader_class(target: str) -> type[Shader]:
    shader_type: type[Shader] = getattr(importlib.import_module(f"{__name__}.{target}"), f"{target.title()}Shader")
    return shader_type


def shader(source: str | bytes, target: str | None = None, filename: str = "<shader>") -> Shader:
    """Create a shader from assembly text, an ELF object, or raw code, which needs `target`."""
    if not isinstance(source, str | bytes):
        raise CompileError(f"a shader is text or bytes, not {type(source).__name__}")
    return get_shader_class(detect_target(source, target, filename))(source, filename)


def load_shader(path: str | os.PathLike[str], target: str | None = None) -> Shader:
    return shader(read_source(Path(path)), target, os.fspath(path))
