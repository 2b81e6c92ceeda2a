"""Validates the outputs of the points of one problem size."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lanewise.runtime.arrays import as_bytes

Array = NDArray[Any]
OutputDigests = frozenset[tuple[str, str]]  # the name and digest of each buffer that was written
_CHUNK_ELEMENTS = 1 << 20


class RunOutputs(NamedTuple):
    """The outputs of one execution."""

    label: str
    outputs: OutputDigests


class ValidationResult(NamedTuple):
    status: str
    message: str


def _compute_median_magnitude(array: Array) -> float:
    """Return the median magnitude of the finite, nonzero elements of `array`."""
    magnitudes = np.abs(array[np.isfinite(array) & (array != 0)])
    return float(np.quantile(magnitudes, 0.5, method="lower")) if magnitudes.size else 0.0


def describe_mismatch(name: str, actual: Array, expected: Array, rtol: float, atol: float | None) -> str:
    """Describe how `actual` differs from `expected`, or return "". Only floats have a tolerance."""
    if actual.size != expected.size:
        return f"{name} has {actual.size} elements, not {expected.size}"
    actual, expected = actual.ravel(), expected.ravel()
    if actual.dtype.names and actual.dtype.names == expected.dtype.names:
        fields = (describe_mismatch(f"{name}.{f}", actual[f], expected[f], rtol, atol) for f in actual.dtype.names)
        return next(filter(None, fields), "")
    if not {actual.dtype.kind, expected.dtype.kind} <= set("biufc"):
        return "" if np.array_equal(as_bytes(actual), as_bytes(expected)) else f"{name} has other bytes"
    if actual.dtype.kind in "fc":
        atol = rtol * _compute_median_magnitude(expected) if atol is None else atol
        common_type = np.result_type(actual, expected, np.float64)
        mismatches = np.empty(actual.size, bool)
        for part in (slice(k, k + _CHUNK_ELEMENTS) for k in range(0, actual.size, _CHUNK_ELEMENTS)):
            with np.errstate(all="ignore"):
                pair = actual[part].astype(common_type), expected[part].astype(common_type)
                mismatches[part] = ~np.isclose(*pair, rtol, atol, equal_nan=True)
    else:
        mismatches = actual != expected
    if not mismatches.any():
        return ""
    index, count = int(mismatches.argmax()), int(mismatches.sum())
    return f"{name}[{index}] is {actual[index]!s}, not {expected[index]!s} ({count} of {actual.size} differ)"


@dataclass(frozen=True)
class OutputValidator:
    """Each `validate_` method returns a result only for the outputs that fail."""

    load_output: Callable[[str], Array]
    rtol: float
    atol: float | None

    def _compare_with_arrays(self, outputs: OutputDigests, expected: Mapping[str, Array]) -> str:
        digests = dict(outputs)
        for name, array in expected.items():
            if name not in digests:
                return f"{name} is never written"
            if message := describe_mismatch(name, self.load_output(digests[name]), array, self.rtol, self.atol):
                return message
        return ""

    def _compare_outputs(self, outputs: OutputDigests, reference: OutputDigests) -> str:
        if extra := dict(outputs).keys() - dict(reference).keys():
            return f"{min(extra)} is written, and should not be"
        differing = sorted(reference - outputs)
        return self._compare_with_arrays(outputs, {name: self.load_output(digest) for name, digest in differing})

    def validate_against_expected(
        self, runs: Sequence[RunOutputs], expected: Mapping[str, Array]
    ) -> dict[OutputDigests, ValidationResult]:
        return {
            outputs: ValidationResult("wrong", message)
            for outputs in {run.outputs for run in runs}
            if (message := self._compare_with_arrays(outputs, expected))
        }

    def validate_against_reference(
        self, runs: Sequence[RunOutputs], reference: RunOutputs | None
    ) -> dict[OutputDigests, ValidationResult]:
        distinct = {run.outputs for run in runs}
        if reference is None:
            return dict.fromkeys(distinct, ValidationResult("disputed", "no reference point has outputs"))
        return {
            outputs: ValidationResult("wrong", f"{message}, against {reference.label}")
            for outputs in distinct
            if (message := self._compare_outputs(outputs, reference.outputs))
        }

    def validate_by_plurality(self, runs: Sequence[RunOutputs]) -> dict[OutputDigests, ValidationResult]:
        """Use the first of `runs` as the reference, if it agrees with the most runs."""
        first, votes = runs[0], Counter(run.outputs for run in runs)
        failures = self.validate_against_reference(runs, first)
        support = sum(count for outputs, count in votes.items() if outputs not in failures)
        if 2 * support > len(runs):
            return failures
        clusters: Counter[OutputDigests] = Counter()
        for outputs in (outputs for outputs in votes if outputs in failures):
            matching_clusters = (cluster for cluster in clusters if not self._compare_outputs(outputs, cluster))
            representative = next(matching_clusters, outputs)
            clusters[representative] += votes[outputs]
            if clusters[representative] >= support:
                dissenting_run = next(run for run in runs if run.outputs == representative)
                message = f"with {dissenting_run.label}, {failures[representative].message}"
                return dict.fromkeys(votes, ValidationResult("disputed", message))
        return failures
