"""Parse the command line with Typer, and run the command that it names."""

import io
import sys

import typer

from lanewise.cli.common import app, print_to_stderr
from lanewise.support.process_state import use_analysis_state


def _format_usage_error(error: typer.TyperException) -> str:
    text, context = error.format_message(), getattr(error, "ctx", None)
    if text.startswith("Usage: "):  # no command was given, so this is the help
        return text
    command = context.command_path if context else "lanewise"
    return f"lanewise: error: {text[:1].lower()}{text[1:].rstrip('.')} (see `{command} --help`)"


def dispatch_command() -> int:
    """Run the command in `sys.argv`, and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # reports quote text that the locale may lack
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with use_analysis_state():
            return app(prog_name="lanewise", standalone_mode=False) or 0
    except typer.TyperException as error:
        print_to_stderr(_format_usage_error(error))
        return 2
