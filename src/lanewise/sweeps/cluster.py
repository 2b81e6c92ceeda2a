"""Runs a sweep's jobs on a Dask cluster, without a shared file system."""

import secrets
import warnings
from collections import Counter, deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from typing import Any

from lanewise.sweeps import jobs
from lanewise.sweeps.errors import SweepError
from lanewise.sweeps.jobs import Blobs, JobResult, SweepJob
from lanewise.sweeps.supervisor import JobSupervisor
from lanewise.version import RELEASE

_supervisor = JobSupervisor()  # one per worker process


def _run_job(job: SweepJob, inputs: Blobs) -> JobResult:
    if job.launch.release != RELEASE:
        raise SweepError(f"a worker has Lanewise {RELEASE}, not {job.launch.release}")
    return _supervisor.run_job(job, inputs)


def _close_idle_children() -> None:
    _supervisor.close_idle_children()


def _connect_to_scheduler(address: str) -> Any:
    try:
        import distributed
    except ImportError:
        raise SweepError("a scheduler needs Dask: pip install 'dask[distributed]'") from None
    try:
        return distributed.Client(address, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise SweepError(f"cannot reach the scheduler {address}: {error}") from None


def run_jobs(
    pending_jobs: Sequence[SweepJob], inputs: Blobs, address: str, log_message: Callable[[str], None]
) -> Generator[JobResult]:
    """Yield results from the scheduler at `address`, which reassigns a lost worker's jobs."""
    with _connect_to_scheduler(address) as client:
        try:
            if not client.nthreads():
                log_message(f"waiting for a worker to join {address}")
            yield from _schedule_jobs(client, pending_jobs, inputs)
        except (CancelledError, OSError) as error:
            raise SweepError(f"lost the scheduler {address}: {error}") from None
        finally:
            with suppress(OSError, CancelledError, RuntimeError):
                if client.status == "running":
                    client.run(_close_idle_children, on_error="ignore")


def _schedule_jobs(client: Any, pending_jobs: Sequence[SweepJob], inputs: Blobs) -> Generator[JobResult]:
    import distributed

    input_futures: dict[str, Any] = {}
    running: dict[Any, tuple[SweepJob, str]] = {}
    waiting, name = deque(pending_jobs), f"lanewise-{secrets.token_hex(8)}"
    finished = distributed.as_completed(loop=client.loop)

    def submit_input(digest: str) -> Any:
        """Submit an input as a task, which can be rerun: scattered data is lost with its worker."""
        if digest not in input_futures:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Sending large graph")
                input_futures[digest] = client.submit(bytes, inputs[digest], key=f"{name}-input-{digest}")
        return input_futures[digest]

    def fill_free_slots() -> None:
        """Assign jobs explicitly, as Dask's data locality would queue timed jobs on one worker."""
        loads = Counter(worker for _, worker in running.values())
        is_timed = pending_jobs[0].launch.mode == "run"
        free_slots = sorted(
            (slot, worker)
            for worker, threads in client.nthreads().items()
            for slot in range(loads[worker], 1 if is_timed else threads)
        )
        # While there is no worker, the scheduler holds one job for the first that joins.
        for _, worker in (free_slots or [(0, "")] * (not running))[: len(waiting)]:
            job = waiting.popleft()
            job_inputs = {digest: submit_input(digest) for digest, _ in job.launch.arguments.values()}
            placement_options = {"workers": [worker], "allow_other_workers": True} if worker else {}
            future = client.submit(_run_job, job, job_inputs, key=f"{name}-{len(waiting)}", **placement_options)
            running[future] = job, worker
            finished.add(future)

    fill_free_slots()
    for future in finished:
        job, _ = running.pop(future)
        try:
            outcome = future.result()
        except distributed.KilledWorker:
            outcome = jobs.make_failed_result(job, "crashed", "several workers died while they had it")
        except (ImportError, RuntimeError) as error:
            hint = "the scheduler and every worker need this release of Lanewise"
            raise SweepError(f"the cluster cannot run a point ({hint}): {error}") from None
        future.release()
        yield outcome
        fill_free_slots()
