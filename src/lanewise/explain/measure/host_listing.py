"""Classifies the instructions in the main loop of the CPU's optimized code."""

import re
from typing import NamedTuple

from lanewise.backend.cpu.machine_code import compile_assembly
from lanewise.compiler.cpu_codegen import emit_host_module, run_tuned_llvm
from lanewise.compiler.remarks import Remark, collect_remarks
from lanewise.compiler.request import CpuCompileRequest
from lanewise.compiler.worker import compilation_scope
from lanewise.explain.counters import ACTION_BY_OP, AccessCounters
from lanewise.ir import ACCESS_DESCRIPTIONS
from lanewise.support import disk_cache

_JUMP_PATTERN = re.compile(r"(?:j\w+|b(?:\.\w+)?|[ct]bn?z)\s.*?([.\w]+)$")
_SPILL_PATTERN = re.compile(r"v?mov\w*\s.*\(%r[sb]p\)|(?:ld|st)u?[rp]\s.*\[sp\b")
_MOVE_PATTERN = re.compile(r"v?mov(?:[alu]p[sd]|dq\w+|[lq])\s+%\w+, %\w+$|mov\s+[vxw][\w.]+, [vxw][\w.]+$")
_MASK_PATTERN = re.compile(r"v?p?(?:blendv|maskmov|movmsk|test[p\s])|k(?:mov|and|or|xor|not)|b(?:sl|it|if)")
_MAX_LISTING_LINES = 400


class HostListing(NamedTuple):
    target: str
    instructions: int  # in the main loop, as are the next three
    spills: int  # to the stack, and back
    moves: int  # from one register to another
    masks: int  # blends, masked accesses and tests of lanes
    remarks: list[Remark]
    text: str

    @property
    def is_vectorized(self) -> bool:
        return {remark.kind for remark in self.remarks} & {"scalar", "vector"} != {"scalar"}

    def is_gather_or_scatter(self, access: AccessCounters) -> bool:
        """Return whether the CPU code performs `access` lane by lane."""
        op = next(op for op, action in ACTION_BY_OP.items() if action == access.action)
        prefix = f"the {ACCESS_DESCRIPTIONS[op]} of {access.buffer.partition('#')[0]} "
        return any(
            r.kind in ("gather", "scatter") and r[:2] == access.line and r.message.startswith(prefix)
            for r in self.remarks
        )


def find_main_loop(assembly: str) -> list[str]:
    """Return the longest innermost loop of `assembly`, or all its lines if it has no loop."""
    stripped = (" ".join(line.split()) for line in assembly.partition(".Lfunc_end")[0].split("\n"))
    lines = [line for line in stripped if line.endswith(":") or line[:1].isalpha()]
    labels = {line[:-1]: k for k, line in enumerate(lines) if line.endswith(":")}
    loops = [
        (labels[jump[1]], k)
        for k, line in enumerate(lines)
        if (jump := _JUMP_PATTERN.match(line)) and labels.get(jump[1], k) < k
    ]
    # A backward jump across a return comes from a cold block, not a loop.
    loops = [(a, b) for a, b in loops if not any(x.startswith("ret") for x in lines[a:b])]
    inner = [(a, b) for a, b in loops if not any(a <= c and d < b for c, d in loops)]
    first, last = max(inner, key=lambda loop: loop[1] - loop[0], default=(0, len(lines)))
    return lines[first : last + 1]


def analyze_host_code(request: CpuCompileRequest) -> HostListing:
    def build_cache_entry() -> disk_cache.CacheEntry:
        with compilation_scope(request.kernel.name):
            module, _, code = emit_host_module(request)
        lines = find_main_loop(run_tuned_llvm(compile_assembly, module, request.target))
        ops = [line for line in lines if not line.endswith(":")]
        counts = (sum(bool(kind.match(op)) for op in ops) for kind in (_SPILL_PATTERN, _MOVE_PATTERN, _MASK_PATTERN))
        formatted_lines = (line if line.endswith(":") else f"    {line}" for line in lines[:_MAX_LISTING_LINES])
        return [len(ops), *counts, collect_remarks(code, True), "\n".join(formatted_lines)], b""

    key = request.make_cache_key("main loop")
    total, spills, moves, masks, stored_remarks, text = disk_cache.get_or_create(key, build_cache_entry)[0]
    return HostListing(request.target.name, total, spills, moves, masks, [Remark(*r) for r in stored_remarks], text)
