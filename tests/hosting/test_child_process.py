"""Running a child program with `hosting.launcher`."""

import signal

from lanewise.hosting.launcher import run_child


def test_the_exit_status_is_returned_if_sigchld_is_ignored():
    previous_handler = signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    try:
        assert run_child(["sh", "-c", "exit 3"], lambda directory: {}).status == 3
    finally:
        signal.signal(signal.SIGCHLD, previous_handler)
