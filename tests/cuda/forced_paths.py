"""Force small launches onto the code paths that only large ones would take."""

import itertools
import math

import pytest

import lanewise as lw
from lanewise.analysis.uniformity import UniformityAnalysis
from lanewise.compiler.nvidia import coarsening_model, configs
from lanewise.ir import I64, Op
from lanewise.transform.gpu.coarsen import find_divergent_tails
from lanewise.transform.options import CoarseningFactors, GpuConfig
from lanewise.transform.scalar.legalize import expand_ops

needs_gpu = pytest.mark.skipif(
    not any(device.name == "cuda:0" for device in lw.devices()),
    reason="this machine has no NVIDIA GPU",
)


def restore_bounds_checks(function):
    """Turn `trap_unless` back into `bounds_check`, which the interpreter supports."""

    def emit_bounds_check(old, base, offset, mask, is_in_bounds):
        builder = base.builder
        return builder.emit_op(
            Op.BOUNDS_CHECK, old.type, (base, offset, mask & ~is_in_bounds, builder.const(I64, 0)), old.attribute
        )

    return expand_ops(function, {Op.TRAP_UNLESS: emit_bounds_check})


def choose_random_factors(rng, function, local_size, groups=None):
    """Choose any valid factors. With `groups`, a block takes several groups."""
    uniformity, valid = UniformityAnalysis(function), []
    for items in itertools.product((1, 2, 3, 4), repeat=3):
        threads = local_size if groups else [w // n for w, n in zip(local_size, items, strict=True)]
        factors = CoarseningFactors(tuple(threads), items, tuple(rng.random() < 0.5 for _ in range(3)))
        fits = all(map(int.__le__, items, groups)) if groups else factors.local_size == local_size
        if fits and 1 < math.prod(items) <= 6:
            valid += [factors] * (find_divergent_tails(function, uniformity, factors.coarsened_axes) is not None)
    if not valid or not coarsening_model.can_coarsen(function):
        return coarsening_model.get_identity_factors(local_size)
    return rng.choice(valid)


def force_edge_splitting(monkeypatch, rng):
    def select_random_factors(function, local_size, groups, edges, attributes, properties):
        return [choose_random_factors(rng, function, local_size, edges and groups)]

    def make_random_config(self, function, factors):
        return GpuConfig(factors, rng.choice((4, 8, 64)), *(rng.random() < 0.6 for _ in range(3)))

    monkeypatch.setattr(configs.GpuConfigCompiler, "_get_default_config", make_random_config)
    monkeypatch.setattr(configs, "_MIN_SPLIT_STATEMENTS", 0)
    monkeypatch.setattr(coarsening_model, "_MAX_BLOCKS_PER_SM", 0)
    monkeypatch.setattr(coarsening_model, "select_candidate_factors", select_random_factors)
    monkeypatch.setenv("LANEWISE_CACHE_MB", "0")
    monkeypatch.setattr("lanewise.support.disk_cache.read_entry", lambda name: None)
