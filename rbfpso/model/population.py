"""How the units of a production run differ: a Gaussian over the network's output weights."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import numpy as np
from msgspec import Meta

from rbfpso.model.stage import Error, Floats, Name, Number, Positive

MAX_MODES = 16  # calibrating on a chip then takes under 1 kB of stack
MAX_SET_POINTS = 128

Vectors = tuple[tuple[Number, ...], ...]


@dataclass(frozen=True)
class Spread:
    """For one output, on the network's scale.

    A unit's weights are the typical ones + Σⱼ aⱼ modesⱼ, and each aⱼ is standard normal. A reading
    has the deviation noise · basis, or `least_noise` if that is more.
    """

    modes: Annotated[Vectors, Meta(min_length=1, max_length=MAX_MODES)]
    noise: tuple[Number, ...]
    least_noise: Positive


@dataclass(frozen=True)
class Population:
    """The `set_points` are a typical unit's inputs where the units were characterised."""

    column: Name  # the one that names each row's unit
    spreads: tuple[Spread, ...]  # one for each output, with equally many modes
    set_points: Annotated[Vectors, Meta(min_length=1, max_length=MAX_SET_POINTS)]
    shares: tuple[Positive, ...]  # of the rows, at each set point
    between: tuple[Error, ...]  # by output, in the user's units: the RMSE that few levels may hide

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
            and [len(point) for point in self.set_points] == [inputs] * len(self.shares)
        )
