"""Input size limits of the assemblers and disassemblers."""

from lanewise.errors import CompileError

MAX_LISTING_BYTES = 64 << 20
MAX_CODE_BYTES = 16 << 20
MAX_SECTION_BYTES = 256 << 20  # total for an object, decompressed


def check_size(description: str, size_bytes: int, limit_bytes: int) -> None:
    if size_bytes > limit_bytes:
        raise CompileError(f"{description} is over the limit of {limit_bytes >> 20} MiB")
