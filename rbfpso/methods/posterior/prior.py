"""What a sensor's law is expected to be like: the hyperparameters of `gaussian_process.py`.

A particle is one set of hyperparameters, [columns, VARIABLES]. Each is held as an independent
standard normal variable v, so that a sampler needs to know nothing of its meaning. A size is then
exp(mean + deviation · v), and an either-or question is settled by whether v passes a threshold.

A column's first variables are its `PoleVariables`. The rest are `InputVariables` or, for the last
column, `SharedVariables`. Each field of those is [particles, 1].
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rbfpso.model import Floats


@dataclass(frozen=True)
class Prior:
    """What a sensor's law is like, once every column is warped onto ±1.

    A pair is the mean and the deviation of a logarithm.
    """

    slope: tuple[float, float] = (-1.0, 1.5)  # the size of an input's linear effect
    decay: tuple[float, float] = (-2.5, 1.2)  # of each power's effect, against the one before
    wiggle: tuple[float, float] = (-3.0, 3.0)  # of what no power explains, against the slope
    length: tuple[float, float] = (0.3, 0.7)  # over which a wiggle changes
    rippled: float = -1.3  # below this, the length is far shorter still: 1 time in 10
    tilt: float = 1.5  # the deviation of the slope of a wiggle's ln size: one end is often special
    interaction: tuple[float, float] = (-0.3, 1.3)  # against the product of the inputs' effects
    noise: tuple[float, float] = (-9.0, 2.5)
    pole: tuple[float, float] = (-1.5, 1.7)  # how far beyond an end a warp is infinite, in spans
    unwarped: float = 0.4  # an end has no pole while its variable is below this: 2 times in 3
    plain: float = 0.3  # above this, no column is warped at all: 2 times in 5
    # A pole of the response bends it between two levels of an input, where no row can object.
    pole_penalty: float = 12.0  # the log likelihood that such a pole must earn


class PoleVariables(NamedTuple):
    """Where a column's warp is infinite. With u for `Prior.unwarped`, the kind of an end is

    over u        a pole at its distance
    under −u      below a positive column, a pole at its zero, which makes a plain logarithm
    otherwise     no pole
    """

    kind_below: Floats
    distance_below: Floats
    kind_above: Floats
    distance_above: Floats


class InputVariables(NamedTuple):
    """The effect of one input: a polynomial, plus a stationary "wiggle" for what that leaves."""

    slope: Floats
    decay: Floats
    wiggle: Floats
    length_or_degree: Floats  # the wiggle's length; or with no wiggle, the polynomial's degree
    exact: Floats  # over 0: there is no wiggle
    tilt: Floats


class SharedVariables(NamedTuple):
    """Those of the whole process."""

    interaction: Floats
    noise_before: Floats  # the response's warp
    noise_after: Floats
    rough: Floats  # over 0: the wiggles' kernel is Matérn 5/2, and not Gaussian
    plain: Floats  # over `Prior.plain`: no column is warped
    unused: Floats


VARIABLES = len(PoleVariables._fields) + len(InputVariables._fields)


def named(
    particles: Floats,
) -> tuple[list[PoleVariables], list[InputVariables], SharedVariables]:
    """[particles, columns, VARIABLES] -> those of every column, of every input, and the rest."""
    columns = particles.transpose(1, 2, 0)[..., None]
    of_poles, others = np.split(columns, [len(PoleVariables._fields)], axis=1)
    inputs = list(map(InputVariables._make, others[:-1]))
    return list(map(PoleVariables._make, of_poles)), inputs, SharedVariables._make(others[-1])


def sized(prior: tuple[float, float], variable: Floats) -> Floats:
    """The size that a variable stands for, given the mean and the deviation of its logarithm."""
    return np.exp(prior[0] + prior[1] * variable)
