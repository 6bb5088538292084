"""Cycles on a Cortex-M, estimated from QEMU's trace of the instructions that a call executed.

The timings are for memory with no wait states. They are those of Arm's Technical Reference Manuals:
DDI 0432C, table 3-1, for the Cortex-M0; DDI 0439D, section 3.3 and table 7-1, for the Cortex-M4.
Where a manual gives a range, a division takes the longest, and a pipeline refill the middle.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rbfpso.exporters.cost import SLOW_MULTIPLIER

Instruction = tuple[str, str]  # mnemonic and operands, as disassembled

_REFILL = 2  # after a taken branch
_SINGLE_ACCESS = r"v?(ldr|str)(?!d)"
_FLOAT_ARITHMETIC = r"v(add|sub|n?mul|n?ml[as]|fn?m[as]|div|sqrt|cvt)"
_ACCUMULATES = r"v(n?ml[as]|fn?m[as])"
_DATA_PROCESSING = r"add|sub|rsb|mov|mvn|and|orr|eor|bic|ls[lr]|asr|mul|ml[as]|[su](xt|bfx|sat)"


class Traced(NamedTuple):
    """What one call took beyond a cycle for each instruction, and its 32-bit multiplications."""

    stalls: int
    multiplications: int


@dataclass(frozen=True)
class MeasuredCost:
    """Bytes of flash, static RAM and stack; and for each row, a count of `unit`.

    On Arm some of the rows are traced. `traced` has the slowest of them for each count.
    """

    flash: int
    ram: int
    stack: int
    counts: NDArray[np.uint32]
    unit: str  # "instructions", or "cycles" on AVR
    traced: dict[int, Traced] = field(default_factory=dict)
    slow_multiplier: bool = False  # whether the chip may be made with one

    @property
    def row_cycles(self) -> NDArray[np.int64]:
        """For each row. Where nothing was traced, as on RISC-V and AVR, these are its counts."""
        return self.counts + self._for_each_row("stalls")

    @property
    def row_slow_cycles(self) -> NDArray[np.int64] | None:
        """The same on a Cortex-M0 with the 32-cycle multiplier."""
        if not (self.traced and self.slow_multiplier):
            return None
        return self.row_cycles + (SLOW_MULTIPLIER - 1) * self._for_each_row("multiplications")

    @property
    def cycles(self) -> float | None:
        """On Arm, the mean for a call."""
        return float(self.row_cycles.mean()) if self.traced else None

    def _for_each_row(self, figure: str) -> NDArray[np.int64]:
        """A count that was not traced takes, for each instruction, what its neighbours do."""
        if not self.traced:
            return np.zeros(len(self.counts), np.int64)
        known = sorted(self.traced)
        shares = [getattr(self.traced[count], figure) / count for count in known]
        return np.asarray(np.rint(np.interp(self.counts, known, shares) * self.counts), np.int64)


@dataclass(frozen=True)
class Timings:
    """Cycles by the pattern of an instruction; others take one. A register list adds its words."""

    slow: tuple[tuple[str, int], ...]
    pipelined: bool  # whether a load or store depends on the instruction before it, as on the M4

    def stalls(self, block: Sequence[Instruction]) -> int:
        """The cycles that a straight run of instructions takes beyond one each."""
        pairs = zip([("", ""), *block], block, strict=False)
        return sum(self._alone(*own) + self._after(last, own) - 1 for last, own in pairs)

    def _alone(self, mnemonic: str, operands: str) -> int:
        text = f"{mnemonic} {operands}"
        cycles = next((n for pattern, n in self.slow if re.match(pattern, text)), 1)
        listed = operands.partition("{")[2]
        return cycles + len(re.findall(r"\w+", listed)) + len(re.findall(r"\bd\d", listed))

    def _after(self, last: Instruction, own: Instruction) -> int:
        """What an instruction loses or gains by following this one."""
        written = last[1].partition(",")[0]
        waits = written in re.findall(r"\w+", own[1])
        if waits and re.match(_FLOAT_ARITHMETIC, last[0]):
            # A multiply-accumulate needs its addend, the first operand, a cycle later.
            factors = re.findall(r"\w+", own[1])[1:]
            return int(written in factors or not re.match(_ACCUMULATES, own[0]))
        if not (self.pipelined and re.match(_SINGLE_ACCESS, own[0])):
            return 0
        if re.match(r"v?ldr(?!d)", last[0]) and not waits:
            return -(self._alone(*own) > 1)
        in_address = written in re.findall(r"\w+", own[1].partition("[")[2])
        return int(in_address and bool(re.match(_DATA_PROCESSING, last[0])))


CORTEX_M0 = Timings((("ldr|str|bl |pop .*pc", 2),), pipelined=False)
CORTEX_M4 = Timings(
    (
        ("v(div|sqrt)", 14),
        ("[su]div", 12),
        ("tb[bh]", 4),
        (r"v(n?ml[as]|fn?m[as])|(ldr|str)d|v(ldr|str)\S* d", 3),
        (r"str\S* \w+, \[\w+(, #\S+)?\]", 1),  # it goes to the write buffer
        (r"v?(ldr|str)|vmov\S* \w+, \w+, ", 2),
    ),
    pipelined=True,
)


def traced_calls(trace: str, timings: Timings) -> list[Traced]:
    """One for each call by the harness. There are none if this QEMU has no disassembler."""

    @cache
    def of_block(block: tuple[Instruction, ...]) -> Traced:
        return Traced(timings.stalls(block), sum(name.startswith("mul") for name, _ in block))

    calls: list[Traced] = []
    inside, follows = False, 0
    for symbol, start, end, block in _blocks(trace):
        if symbol.startswith("run__") and not inside:
            calls.append(Traced(0, 0))
            inside = True
        if inside:
            inside = not symbol.startswith("measure")
            own, so_far = of_block(block) if inside else Traced(0, 0), calls[-1]
            stalls = so_far.stalls + own.stalls + _REFILL * (start != follows)
            calls[-1] = Traced(stalls, so_far.multiplications + own.multiplications)
        follows = end
    return calls


def _blocks(trace: str) -> Iterator[tuple[str, int, int, tuple[Instruction, ...]]]:
    """Each block as it is executed: its function, its first address and the one after its last.

    QEMU lists a block when it translates it, and from then on names it by its translation.
    """
    known: dict[str, tuple[int, int, tuple[Instruction, ...]]] = {}
    listing = r"^0x(\w+):  (\w{4}(?: \w{4})?) +(\S+) *(.*)$"
    executed = r"^Trace \d+: (\w+) \S+ ?(.*)\n(Stopped)?"
    listed_from = 0
    for found in re.finditer(executed, trace, re.M):
        translation, symbol, stopped = found.groups()
        if lines := re.findall(listing, trace[listed_from : found.start()], re.M):
            end = int(lines[-1][0], 16) + 2 * len(lines[-1][1].split())
            known[translation] = int(lines[0][0], 16), end, tuple(line[2:] for line in lines)
        listed_from = found.end()
        if translation in known and not stopped:
            yield symbol, *known[translation]
