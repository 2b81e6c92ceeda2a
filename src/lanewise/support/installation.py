"""The cache directory and the fingerprint of this installation. `lanewise run` imports this before its child starts."""

import os
import sys

_PACKAGE_DIRECTORY = os.path.dirname(os.path.dirname(__file__))


def get_cache_directory() -> str:
    if directory := os.environ.get("LANEWISE_CACHE_DIR"):
        return directory
    base = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    if sys.platform == "linux" and os.path.isabs(base):
        return os.path.join(base, "lanewise")
    import platformdirs  # slow to import

    return platformdirs.user_cache_dir("lanewise")


def format_file_stamp(path: str) -> str:
    """Return the name, size and modification time of the file `path`, or "" if it is missing."""
    try:
        status = os.stat(path)
    except FileNotFoundError:
        return ""
    return f"{path.rpartition('/')[2]} {status.st_size} {status.st_mtime_ns}"


def compute_package_fingerprint() -> bytes:
    """Return a text that changes when any file of the package does."""
    stamps, directories = [], [_PACKAGE_DIRECTORY]
    for directory in directories:
        for entry in os.scandir(directory):
            if not entry.is_dir():
                stamps.append(format_file_stamp(entry.path))
            elif entry.name != "__pycache__" and not entry.is_symlink():
                directories.append(entry.path)
    return os.fsencode("\n".join(sorted(stamps)))
