"""A plant's observer: how a measurement corrects the whole state, and how a run starts.

Each step leaves a prediction ŷ of every target. The measurements y then move the observer's *slots*
v in proportion to the residuals, as in a Luenberger observer:

    v ← v + Σⱼ gainⱼ (yⱼ − ŷⱼ)        over the targets j that were measured

The slots are the `corrected` values that the network will read, and then the `offsets`.

A Kalman filter would find the gain from a covariance that it carries along, which is too dear for a
small chip. Here tables stand in for it. There is one for each set of targets that may be measured
together, and its stages follow how often they have been: the first have the large gains of a
filter that knows little of the state, and the last is the steady gain.

Everything is in the columns' own units. `rbfpso.methods.observer` learns the numbers.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

from msgspec import Meta

from rbfpso.model.scaling import Output
from rbfpso.model.stage import Count, Name, Number, Positive

START_ROUNDS = 8  # a round halves the first residual where the plant has its average slope
MOST_COUNTED = 2**14  # measurements and samples are counted in a C int, which may have 16 bits

Row = tuple[Number, ...]


@dataclass(frozen=True)
class Offset:
    """A slow error that is added to a driver's reading, or to a target's prediction.

    Each step multiplies it by `persistence`, after holding it within ±`limit`. It starts at 0.
    """

    column: Name
    persistence: Annotated[float, Meta(ge=0, le=1)]
    limit: Positive


@dataclass(frozen=True)
class Stage:
    """The gain, [measured targets, slots], once each target has been measured `after` times."""

    after: Annotated[int, Meta(ge=0, le=MOST_COUNTED)]
    gain: tuple[Row, ...]


@dataclass(frozen=True)
class Gains:
    """The table for a sample at which these targets are `measured`, or only some of them.

    `start`, shaped as a gain or empty, moves a run's first state to meet its first measurements. It
    is applied in `START_ROUNDS` rounds, each with a fresh prediction, to follow a curved plant.
    """

    measured: Annotated[tuple[Name, ...], Meta(min_length=1)]
    stages: Annotated[tuple[Stage, ...], Meta(min_length=1, max_length=64)]
    start: tuple[Row, ...] = ()

    @property
    def all_gains(self) -> list[tuple[Row, ...]]:
        gains = [stage.gain for stage in self.stages]
        return [self.start, *gains] if any(self.start) else gains


@dataclass(frozen=True)
class Deviations:
    """The RMS residual of one target.

    `by_age[k]` holds from 2ᵏ samples after the target was last measured, so the first is for one
    step ahead and the last for a free run. `aided` holds while only other targets are measured.
    """

    by_age: Annotated[tuple[Positive, ...], Meta(min_length=1, max_length=15)]
    aided: Positive


@dataclass(frozen=True)
class Observer:
    """`corrected` names fed-back values by their column and the lag that will next read them.

    A sample takes the first of `tables` that has all its measured targets. The last has every one.

    `rest`, [hidden states, 1 + drivers], gives the value that each state starts a run with, as a
    constant plus a slope times each driver's distance from its resting value. It is then kept
    within the state's training range.
    """

    corrected: tuple[tuple[Name, Count], ...]
    offsets: tuple[Offset, ...]
    tables: Annotated[tuple[Gains, ...], Meta(min_length=1, max_length=32)]
    deviations: tuple[Deviations, ...]  # one for each target
    rest: tuple[Row, ...] = ()
    warmup: Annotated[int, Meta(ge=0, le=MOST_COUNTED)] = 0  # samples that find the hidden states

    @property
    def slots(self) -> int:
        return len(self.corrected) + len(self.offsets)

    def check(
        self, drivers: Sequence[str], targets: Sequence[str], states: int, depths: dict[str, int]
    ) -> None:
        """Raise ValueError unless it suits a plant whose columns are read to these `depths`."""
        counts = [[stage.after for stage in table.stages] for table in self.tables]
        offsets = [offset.column for offset in self.offsets]
        read = [name for name in drivers if name in depths]
        conditions = {
            "needs a last table for all the targets": [*self.tables[-1].measured] == [*targets],
            "has a table for what is no target": all(
                [*table.measured] == [name for name in targets if name in table.measured]
                for table in self.tables
            ),
            "corrects a value that is not fed back": all(
                name not in drivers and 1 <= lag <= depths.get(name, 0)
                for name, lag in self.corrected
            ),
            "corrects a value twice": len(set(self.corrected)) == len(self.corrected),
            "has an offset for a wrong column": (
                len(set(offsets)) == len(offsets) and set(offsets) <= {*read, *targets}
            ),
            "has a gain of the wrong shape": all(
                [*map(len, gain)] == [self.slots] * len(table.measured)
                for table in self.tables
                for gain in table.all_gains
            ),
            "has stages out of order": all(c[0] == 0 and c == sorted(set(c)) for c in counts),
            "needs deviations for each target": len(self.deviations) == len(targets),
            "needs a rest for each hidden state": (
                [*map(len, self.rest)] == [1 + len(drivers)] * states
            ),
        }
        for complaint, holds in conditions.items():
            if not holds:
                raise ValueError(f"the observer {complaint}")


def believable(target: Output) -> tuple[float, float]:
    """A measurement is held within these before it corrects anything, so no glitch is unbounded.

    They lie as far out as a prediction can follow: an input's limits, and then the largest offset.
    """
    low, high = target.range
    return low - 1.5 * target.span, high + 1.5 * target.span
