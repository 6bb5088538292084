"""How the units of a production run differ: a Gaussian over the network's output weights."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import numpy as np
from msgspec import Meta

from rbfpso.model.limit import Limit
from rbfpso.model.stage import Count, Error, Floats, Name, Number, Positive

MAX_MODES = 16  # calibrating on a chip then takes under 1 kB of stack
MAX_SET_POINTS = 128
_TIDY_SHARE = 2e-4  # of a span: too little to change which points are worth measuring

Vectors = tuple[tuple[Number, ...], ...]


@dataclass(frozen=True)
class Spread:
    """For one output, on the network's scale.

    A unit's weights are the typical ones + Σⱼ aⱼ modesⱼ, and each aⱼ is standard normal. A reading
    has the deviation noise · basis, or `least_noise` if that is more.

    A calibrated unit's worst error near a set point is bounded by that point's entry in `misses`,
    which is what even a full calibration usually leaves there, plus `margin` standard deviations.
    """

    modes: Annotated[Vectors, Meta(min_length=1, max_length=MAX_MODES)]
    noise: tuple[Number, ...]
    least_noise: Positive
    misses: tuple[Error, ...] = ()  # in the user's units; none means that they are all 0
    margin: Positive = 3.0


@dataclass(frozen=True)
class Population:
    """The `set_points` are a typical unit's inputs where the units were characterised."""

    column: Name  # the one that names each row's unit
    spreads: tuple[Spread, ...]  # one for each output, with equally many modes
    set_points: Annotated[Vectors, Meta(min_length=1, max_length=MAX_SET_POINTS)]
    shares: tuple[Positive, ...]  # of the rows, at each set point
    between: tuple[Error, ...]  # by output, in the user's units: the RMSE that few levels may hide
    set_columns: tuple[Name, ...] = ()  # those that the rig sets; a unit reads the others
    limits: tuple[Limit | None, ...] = ()  # by output: what each unit is to be held to, if anything
    points: Count | None = None  # how many planned points that takes, or come nearest to it

    @cached_property
    def modes(self) -> Floats:
        """[outputs, modes, weights]."""
        return np.array([spread.modes for spread in self.spreads])

    def noise(self, basis: Floats) -> Floats:
        """[weights, rows] -> [outputs, rows]."""
        return np.array([np.maximum(s.noise @ basis, s.least_noise) for s in self.spreads])

    def suits(self, inputs: int, weights: int, outputs: int) -> bool:
        """Whether its tables have the sizes that such a network needs."""
        return (
            len(self.spreads) == len(self.between) == outputs
            and len({len(spread.modes) for spread in self.spreads}) == 1
            and all(len(row) == weights for s in self.spreads for row in (*s.modes, s.noise))
            and all(len(spread.misses) in (0, len(self.shares)) for spread in self.spreads)
            and len(self.limits) in (0, outputs)
            and [len(point) for point in self.set_points] == [inputs] * len(self.shares)
        )


def tidied(values: Floats, uncertainty: Floats | float = 0.0) -> Floats:
    """[points, columns] as a person would set them: each is the shortest decimal that is near.

    Near is within its `uncertainty`, or a small share of its column's span. In a positive column,
    which may span decades, the share is of ten times the value if that is less.
    """
    # A column that does not vary is still rid of the rounding errors of a float32.
    sizes = np.maximum(np.ptp(values, axis=0), 1e-3 * np.abs(values))
    is_positive = values.min(axis=0) > 1e-10 * sizes  # and not just a zero that was rounded
    sizes = np.where(is_positive, np.minimum(sizes, 10 * values), sizes)
    tolerances = np.maximum(_TIDY_SHARE * sizes, uncertainty)
    return np.vectorize(shortest_decimal)(values, tolerances)


def shortest_decimal(value: float, tolerance: float) -> float:
    """The number with the fewest digits that is within `tolerance` of the value."""
    decimals = (float(f"{value:.{digits}g}") if digits else 0.0 for digits in range(18))
    return next((each for each in decimals if abs(each - value) <= tolerance), value)
