"""The results of running and tracing a shader."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lanewise.errors import KernelFault

WordArray = NDArray[np.uint32]
_MAX_LANES_SHOWN = 4


class BudgetExceeded(KernelFault):
    """A wavefront exceeded its instruction budget."""


class ListingLine(NamedTuple):
    """An instruction's line number and text. The number is 0 for machine code."""

    number: int
    text: str


def format_words(words: WordArray, max_count: int) -> str:
    flat = words.ravel()
    if (flat == flat[0]).all():
        return f"{flat[0]:#x}"
    return " ".join(f"{word:#x}" for word in flat[:max_count]) + " ..." * (flat.size > max_count)


@dataclass(frozen=True)
class ShaderRun:
    """A run's results. Arrays are indexed [y, x] and hold bits; use `.view(np.float32)`."""

    registers: dict[str, WordArray]  # at the end of the program
    exports: dict[str, WordArray]  # with four channels; zero where nothing was exported
    counts: dict[int, int]  # how many times wavefronts ran the instruction at each address
    wavefront_instructions: NDArray[np.int64]  # executed by each
    seconds: float  # excluding compile time

    @property
    def instructions(self) -> int:
        return int(self.wavefront_instructions.sum())

    def __str__(self) -> str:
        wavefronts = len(self.wavefront_instructions)
        lines = [
            f"{self.instructions:,} instructions in {wavefronts:,} wavefront"
            f"{'s' * (wavefronts > 1)}, {1e3 * self.seconds:.1f} ms"
        ]
        named = self.exports | self.registers
        return "\n".join(lines + [f"{n}: {format_words(words, 8)}" for n, words in named.items()])


@dataclass(frozen=True)
class TraceStep:
    address: int
    line: int
    text: str
    mask: int  # bit k is set if lane k was active
    changed: dict[str, WordArray]  # all 64 lanes of each register that it changed

    def __str__(self) -> str:
        active = [lane for lane in range(64) if self.mask >> lane & 1] or [0]
        changes = (f"{n}={format_words(w[active], _MAX_LANES_SHOWN)}" for n, w in self.changed.items())
        return f"{self.address:04x} {self.mask:016x}  {self.text:44} {'  '.join(changes)}".rstrip()


@dataclass(frozen=True)
class ShaderTrace:
    steps: list[TraceStep]
    finished: bool  # false if the limit on steps, or a fault, ended it
    fault: KernelFault | None

    def __str__(self) -> str:
        end = [] if self.finished or self.fault else [f"stopped after {len(self.steps):,} steps"]
        return "\n".join([*map(str, self.steps), *end])
