"""The errors that Lanewise raises. Every package may import this module."""


class Error(Exception):
    """The base of every error that Lanewise raises."""


class CompileError(Error):
    """A source text, listing or stored program cannot be compiled."""


class LaunchError(Error):
    """A launch is invalid, or its device failed to execute it."""


class KernelFault(Error):
    """A running kernel performed an invalid operation, such as an out-of-bounds access."""

    file: str | None = None
    line: int | None = None
    column: int | None = None
    action: str | None = None  # "read", "write" or "atomic update", for an out-of-bounds access
    work_item: tuple[int, ...] | None = None
    buffer: str | None = None
    index: int | None = None


class KernelNotFoundError(LaunchError, KeyError, AttributeError):
    """A program has no kernel of that name."""

    __str__ = Exception.__str__


class CompileWarning(UserWarning):
    """Clang's warnings about a program that compiled."""
