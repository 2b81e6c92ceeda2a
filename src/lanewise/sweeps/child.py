"""The child process that executes jobs, which isolates crashes and infinite loops."""

import os
import signal
import sys
import threading
import warnings
from multiprocessing.connection import Connection

from lanewise.errors import CompileWarning
from lanewise.sweeps.execution import JobExecutor


def _exit_with_parent() -> None:
    """Kill this process group when stdin closes, which happens on any exit of the parent."""
    os.read(0, 1)
    os.killpg(0, signal.SIGKILL)


def main(descriptor: int) -> None:
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    warnings.simplefilter("ignore", CompileWarning)
    executor = JobExecutor()
    with Connection(descriptor) as parent:
        parent.send("ready")
        while True:
            parent.send(executor.run_job(*parent.recv()))


if __name__ == "__main__":
    main(int(sys.argv[1]))
