"""Compares the launch times of Lanewise and its peers, per kernel."""

import math
import statistics
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field
from typing import Any

from benchmarks.child_process import ChildCallError, ChildProcess
from benchmarks.measure import create_job, measure_fastest_launch
from benchmarks.runtimes import BenchmarkRuntime, LanewiseRuntime, PeerRuntime
from benchmarks.workload import Scale, Workload

NAME_WIDTH, CELL_WIDTH = 20, 13


@dataclass(frozen=True)
class SpeedupGoal:
    """Speed relative to the best peer for each kernel, at the large scale."""

    geometric_mean: float
    lowest: float


CPU_GOAL, GPU_GOAL = SpeedupGoal(2.0, 0.9), SpeedupGoal(1.3, 0.95)


@dataclass
class ThroughputRow:
    name: str
    milliseconds: dict[str, float] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)
    ratio: float | None = None  # the best peer's time over ours


def compare_throughput(
    lanewise: LanewiseRuntime | None,
    peers: list[PeerRuntime],
    workloads: Iterable[Workload],
    scale: Scale,
    repeats: int,
    rounds: int,
) -> dict[str, Any]:
    """Print a table as it is measured, and return it as data."""
    runtimes: list[BenchmarkRuntime] = [lanewise, *peers] if lanewise else [*peers]
    print_cells(f"ms, {scale}", [*(runtime.name for runtime in runtimes), "speed-up"])
    rows = []
    with ExitStack() as stack:
        children = {runtime: stack.enter_context(ChildProcess(runtime.environment)) for runtime in runtimes}
        for workload in workloads:
            row = _measure_workload(children, workload, scale, repeats, rounds)
            peer_times = [row.milliseconds[p.name] for p in peers if p.name in row.milliseconds]
            if lanewise and lanewise.name in row.milliseconds and peer_times:
                row.ratio = min(peer_times) / row.milliseconds[lanewise.name]
            _print_row(row, runtimes)
            rows.append(row)
    required_runtimes = [lanewise] if lanewise else peers
    failed = [row.name for row in rows if any(runtime.name in row.failures for runtime in required_runtimes)]
    if failed:
        print("failed:", ", ".join(failed))
    report = {"scale": scale, "kernels": [asdict(row) for row in rows], "failed": failed}
    goal = GPU_GOAL if lanewise and lanewise.device.startswith("cuda") else CPU_GOAL
    return report | _summarize_speedups(rows, goal)


def _measure_workload(
    children: dict[BenchmarkRuntime, ChildProcess], workload: Workload, scale: Scale, repeats: int, rounds: int
) -> ThroughputRow:
    row = ThroughputRow(workload.__name__)
    with create_job(workload, scale) as job:
        for runtime, child in [*children.items()] * rounds:
            best = row.milliseconds.pop(runtime.name, math.inf)
            try:
                if runtime.name not in row.failures:
                    seconds = child.call(measure_fastest_launch, runtime, job, repeats)
                    row.milliseconds[runtime.name] = min(1e3 * seconds, best)
            except ChildCallError as failure:
                row.failures[runtime.name] = str(failure)
    return row


def _summarize_speedups(rows: list[ThroughputRow], goal: SpeedupGoal) -> dict[str, Any]:
    ratios = {row.name: row.ratio for row in rows if row.ratio}
    if not ratios:
        return {}
    mean, worst = statistics.geometric_mean(ratios.values()), min(ratios, key=ratios.__getitem__)
    covered = f"{len(ratios)} of {len(rows)} kernels"
    print(f"geometric mean {mean:.2f}x over {covered} (goal {goal.geometric_mean}x)")
    print(f"lowest {ratios[worst]:.2f}x, on {worst} (goal {goal.lowest}x)")
    return {"geometric_mean": mean, "lowest": ratios[worst], "goal": asdict(goal)}


def _print_row(row: ThroughputRow, runtimes: list[BenchmarkRuntime]) -> None:
    times = [row.milliseconds.get(runtime.name) for runtime in runtimes]
    cells = ["failed" if time is None else f"{time:.3f}" for time in times]
    print_cells(row.name, [*cells, f"{row.ratio:.2f}x" if row.ratio else "-"])
    for name, failure in row.failures.items():
        print(f"    {name}: {failure}", flush=True)


def print_cells(name: str, cells: list[str]) -> None:
    print(f"{name:{NAME_WIDTH}}" + "".join(f" {cell:>{CELL_WIDTH}}" for cell in cells), flush=True)
