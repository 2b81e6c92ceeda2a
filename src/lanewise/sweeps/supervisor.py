"""Runs jobs in child processes, and records their crashes and timeouts."""

import os
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Generator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack, suppress
from multiprocessing import Pipe
from pathlib import Path

from lanewise.support import disk_cache
from lanewise.sweeps import core_locks, jobs
from lanewise.sweeps.errors import SweepError
from lanewise.sweeps.jobs import Blobs, JobResult, SweepJob

_STDERR_TAIL_BYTES = 300
_REUSABLE_STATUSES = ("ok", "findings", "unfit", "failed")


class _JobProcess:
    def __init__(self) -> None:
        self._resources = ExitStack()
        self._directory = Path(self._resources.enter_context(tempfile.TemporaryDirectory("-lanewise")))
        self._is_ready = False
        self._connection, child_end = Pipe()
        environment = {
            "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
            "TMPDIR": str(self._directory),  # so that a killed child leaves nothing behind
            "LANEWISE_CACHE_DIR": str(disk_cache.get_directory().absolute()),  # the child calls chdir
        }
        with child_end, (self._directory / "log").open("wb") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "lanewise.sweeps.child", str(child_end.fileno())],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=log,
                pass_fds=[child_end.fileno()],
                start_new_session=True,  # so that Ctrl-C interrupts only the parent, and records no crash
                env=os.environ | environment,
            )
        self._resources.enter_context(self._connection)
        self._resources.enter_context(self._process)
        self._resources.callback(self.kill)

    def kill(self) -> None:
        if self._process.returncode is None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)  # with any clang that it started

    def close(self) -> None:
        self._resources.close()

    def _describe_exit(self) -> str:
        status = self._process.wait()
        cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        stderr_tail = (self._directory / "log").read_bytes()[-_STDERR_TAIL_BYTES:].decode(errors="replace")
        return ": ".join([f"its process ended ({cause})", *stderr_tail.strip().splitlines()[-1:]])

    def run_job(self, job: SweepJob, inputs: Blobs) -> JobResult:
        try:
            self._is_ready = self._is_ready or bool(self._connection.recv())
            self._connection.send((job, inputs))
            if not self._connection.poll(job.timeout):
                message = f"it ran past the limit of {job.timeout:g} s"
                return jobs.make_failed_result(job, "timeout", message, limit_seconds=job.timeout)
            result: JobResult = self._connection.recv()
            return result
        except (EOFError, OSError):
            return jobs.make_failed_result(job, "crashed", self._describe_exit())


class JobSupervisor:
    """A thread-safe pool of child processes, which are reused while they are healthy."""

    def __init__(self) -> None:
        self._idle: list[_JobProcess] = []
        self._busy: set[_JobProcess] = set()
        self._lock, self._is_stopped = threading.Lock(), False

    def run_job(self, job: SweepJob, inputs: Blobs) -> JobResult:
        launch, is_healthy = job.launch, False
        with core_locks.lock_cores(launch.mode == "run", launch.device):
            with self._lock:
                if self._is_stopped:
                    raise SweepError("the sweep was stopped")
                self._busy.add(child := self._idle.pop() if self._idle else _JobProcess())
            try:
                result = child.run_job(job, inputs)
                # Code without bounds checks may have corrupted its process.
                is_healthy = not launch.unchecked and all(
                    record["status"] in _REUSABLE_STATUSES for record in result.records.values()
                )
                return result
            finally:
                with self._lock:
                    self._busy.remove(child)
                    if is_healthy and not self._is_stopped:
                        self._idle.append(child)
                    else:
                        child.close()

    def close_idle_children(self) -> None:
        with self._lock:
            while self._idle:
                self._idle.pop().close()

    def stop_all(self) -> None:
        with self._lock:
            self._is_stopped = True
            for child in self._busy:
                child.kill()
        self.close_idle_children()


def run_local_jobs(pending_jobs: Sequence[SweepJob], inputs: Blobs, process_count: int) -> Generator[JobResult]:
    supervisor, threads = JobSupervisor(), ThreadPoolExecutor(process_count)

    def run_job(job: SweepJob) -> JobResult:
        job_inputs = {digest: inputs[digest] for digest, _ in job.launch.arguments.values()}
        return supervisor.run_job(job, job_inputs)

    try:
        if process_count == 1:  # one result is stored before the next point starts
            yield from map(run_job, pending_jobs)
        else:
            for future in as_completed(threads.submit(run_job, job) for job in pending_jobs):
                yield future.result()
    finally:
        threads.shutdown(wait=False, cancel_futures=True)
        supervisor.stop_all()
