"""Before a command runs, reject output paths that are unwritable or would replace an input."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from lanewise.errors import Error

_OUTPUT_OPTIONS = ("-o", "--json", "--sarif", "--html", "--csv", "--plot", "--save")
_INPUT_OPTIONS = ("--against", "--gpu", "--based-on", "--expect", "--store")
_SOURCE_SUFFIXES = (".cl", ".h", ".clh", ".inc")  # which of them a kernel includes is not known yet


def _iter_option_values(context: Any, options: tuple[str, ...] | None) -> Iterator[tuple[str, str]]:
    """Yield (flag, value) for `options`, or for the positional arguments if it is None."""
    for parameter in context.command.params:
        flag, value = parameter.opts[0], context.params.get(parameter.name)
        if flag in options if options else parameter.param_type_name == "argument":
            words = value if isinstance(value, list | tuple) else [value]
            yield from ((flag, str(word)) for word in words if word is not None)


def _collect_input_paths(context: Any) -> dict[str, str]:
    """Map the real path of every possible input file to the argument that names it."""
    words = [word for _, word in (*_iter_option_values(context, None), *_iter_option_values(context, _INPUT_OPTIONS))]
    return {
        os.path.realpath(part): word
        for word in (*words, *context.meta.get("command", ()))
        for part in (word, word.rpartition(":")[0], word.partition("=")[2], *re.split("[=:,]", word))
        if part
    }


def validate_output_paths(context: Any) -> bool:
    """Validate the output paths in `context`. Return whether one is standard output."""
    inputs, flags_by_path = _collect_input_paths(context), dict[str, str]()
    for flag, word in _iter_option_values(context, _OUTPUT_OPTIONS):
        if flag == "--save" and "=" not in word:
            raise Error(f"--save takes NAME=FILE.npy, not {word!r}")
        buffer, _, name = word.partition("=") if flag == "--save" else ("", "", word)
        path, real_path = Path(name), "-" if word == "-" else os.path.realpath(name)
        if real_path in flags_by_path and (real_path == "-" or path.is_file() or not path.exists()):
            raise Error(f"{flags_by_path[real_path]} and {flag} cannot both write to {name}")
        flags_by_path[real_path] = flag
        if real_path == "-":
            continue
        try:
            with suppress(FileNotFoundError, NotADirectoryError):
                path.stat()  # `is_dir` and its like hide other errors, such as too long a name
        except OSError as error:
            raise Error(f"cannot write {path}: {error.strerror}") from None
        if path.is_dir() or not path.parent.is_dir():
            raise Error(f"cannot write {path}: it is not a file in a folder that exists")
        in_place = buffer and inputs.get(real_path, "").startswith(f"{buffer}=")
        if path.is_file() and ((real_path in inputs and not in_place) or path.suffix in _SOURCE_SUFFIXES):
            description = "an input" if real_path in inputs else "a source file"
            raise Error(f"{flag} would replace {path}, which is {description}; choose another name")
    return "-" in flags_by_path
