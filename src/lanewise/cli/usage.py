"""Typer subclasses for help layout, output validation and lazy command loading."""

import importlib
import inspect
import sys
from collections.abc import Callable
from contextlib import nullcontext, redirect_stdout
from contextvars import ContextVar
from typing import Any, TextIO

import typer
from typer.core import TyperCommand, TyperGroup

from lanewise.cli.output_validation import validate_output_paths

data_stream: ContextVar[TextIO] = ContextVar("data_stream")  # the real standard output
_COMMAND_MODULES = {  # in the order of the help text
    **{name: name for name in ("run", "check", "explain", "sweep", "compile", "trace")},
    "asm": "radeon", "compare": "compare", "devices": "devices", "disasm": "radeon",
    "gpus": "gpus", "icd": "icd",
}  # fmt: skip


class CliCommand(TyperCommand):
    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        arguments = (p for p in self.params if p.param_type_name == "argument")
        return ["[OPTIONS]", *(str(argument.metavar) for argument in arguments)]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[Any]] = {}
        for option in (p for p in self.get_params(ctx) if p.param_type_name == "option"):
            title = getattr(option, "rich_help_panel", None) or "Options"
            sections.setdefault(title, []).append(option.get_help_record(ctx))
        for title, rows in sections.items():
            with formatter.section(title):
                formatter.write_dl(rows)

    def invoke(self, ctx: Any) -> Any:
        """Run the command.

        If data goes to standard output, kernel output goes to standard error.
        """
        prints_data, token = validate_output_paths(ctx), data_stream.set(sys.stdout)
        try:
            with redirect_stdout(sys.stderr) if prints_data else nullcontext():
                return super().invoke(ctx)
        finally:
            data_stream.reset(token)


class CliGroup(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        """List the commands with their first paragraphs untruncated."""
        commands = ((name, self.get_command(ctx, name)) for name in self.list_commands(ctx))
        helps = ((name, command.help or "") for name, command in commands if command)
        with formatter.section("Commands"):
            formatter.write_dl([(n, inspect.cleandoc(text).split("\n\n")[0]) for n, text in helps])


class LazyCliGroup(CliGroup):
    """Imports only the requested command, because imports dominate the time of a short run."""

    def list_commands(self, ctx: Any) -> list[str]:
        return [*_COMMAND_MODULES]

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        if cmd_name not in self.commands:
            known_module = _COMMAND_MODULES.get(cmd_name)
            for module in [known_module] if known_module else _COMMAND_MODULES.values():
                importlib.import_module(f"{__package__}.{module}")
            app = importlib.import_module(f"{__package__}.common").app
            self.commands = typer.main.get_group(app).commands
        return self.commands.get(cmd_name)


class CliApp(typer.Typer):
    def __init__(self, help: str, group: type[CliGroup] = CliGroup) -> None:
        super().__init__(
            cls=group,
            help=help,
            no_args_is_help=True,
            add_completion=False,
            pretty_exceptions_enable=False,
            rich_markup_mode=None,
            context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
        )

    def command[Function: Callable[..., Any]](self, *args: Any, **options: Any) -> Callable[[Function], Function]:
        options.setdefault("cls", CliCommand)
        return super().command(*args, **options)
