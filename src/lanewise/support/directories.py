"""Checks that no other user can modify a directory that holds machine code or locks."""

import errno
import grp
import os
import pwd
import stat


def _is_private_group(group_id: int, user_id: int) -> bool:
    """Return whether `group_id` is the per-user group of `user_id`, as used with umask 002."""
    try:
        group, user = grp.getgrgid(group_id), pwd.getpwuid(user_id)
    except KeyError:
        return False
    is_primary = (group.gr_gid, group.gr_name) == (user.pw_gid, user.pw_name)
    return is_primary and set(group.gr_mem) <= {user.pw_name}


def is_private(status: os.stat_result) -> bool:
    """Return whether only this user and root can write the file that `status` describes."""
    user_id = os.geteuid()
    if status.st_uid not in (user_id, 0) or status.st_mode & stat.S_IWOTH:
        return False
    return not status.st_mode & stat.S_IWGRP or _is_private_group(status.st_gid, user_id)


def create_private_directory(path: str | os.PathLike[str]) -> str:
    """Create the directory `path` if it is missing, and return it with symbolic links resolved.

    Raise PermissionError if another user can write it, or can replace it through an ancestor.
    """
    resolved = os.path.realpath(path)
    directories = [resolved]
    while (parent := os.path.dirname(directories[-1])) != directories[-1]:
        directories.append(parent)
    for directory in reversed(directories):
        if not os.path.exists(directory):
            os.makedirs(directory, 0o700, exist_ok=True)
        status = os.lstat(directory)
        is_sticky = status.st_mode & stat.S_ISVTX and status.st_uid in (os.geteuid(), 0)
        if not (is_private(status) or (is_sticky and directory != resolved)):
            raise PermissionError(errno.EACCES, f"another user can write {directory}")
    return resolved
