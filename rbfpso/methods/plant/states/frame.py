"""Between a record in the user's units and the standardised runs that a `System` is fitted to."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Self

import numpy as np

from rbfpso.fit.draft import pivoted
from rbfpso.fit.lags import Timeline
from rbfpso.fit.training_set import TrainingSet
from rbfpso.methods.plant.states.likelihood import Runs
from rbfpso.methods.plant.states.system import System
from rbfpso.model import Dynamics, Flags, Floats, Input, Ints, Lag, Model, Network, Output
from rbfpso.model.tail import Monomial, by_degree

_MARGIN = 1e-6  # deviations: a state that never moved still needs a range


@dataclass(frozen=True, eq=False)
class Frame:
    """z = (a lagged driver − its mean) / its deviation. `data` has the columns' own scaling."""

    data: TrainingSet
    lags: tuple[Lag, ...]
    leading: Ints  # as in `Runs`
    inputs: tuple[Input, ...]  # one for each lag
    means: Floats
    deviations: Floats

    @classmethod
    def of(
        cls, timeline: Timeline, data: TrainingSet, lags: Sequence[Lag], leading: Sequence[Lag]
    ) -> Self:
        values = np.array([timeline.column(lag.column) for lag in lags])
        ends = np.nanmin(values, axis=1).tolist(), np.nanmax(values, axis=1).tolist()
        inputs = tuple(map(Input.spanning, (lag.name for lag in lags), *ends))
        places = np.array(list(map(lags.index, leading)), np.intp)
        means, deviations = np.nanmean(values, axis=1), np.nanstd(values, axis=1)
        return cls(data, tuple(lags), places, inputs, means, deviations)

    def runs(self, timeline: Timeline, pieces: Sequence[Ints]) -> Runs:
        """A run for each unbroken piece of the timeline. Before a recording, all was steady."""
        places, firsts = np.concatenate(pieces), np.cumsum([0, *map(len, pieces)])
        z = np.empty((len(places), len(self.lags)))
        for i, lag in enumerate(self.lags):
            then = places - np.minimum(lag.delay, timeline.ages[places])
            z[:, i] = timeline.complete[then, timeline.dataset.columns.index(lag.column)]
        offsets, scales = np.array([(c.offset, c.scale) for c in self.data.outputs]).T
        y = (timeline.y[places] - offsets) / scales
        weights = np.isfinite(y).T * timeline.weights[places]
        bounds = np.array([column.bounds for column in self.data.outputs], float).T
        bounds = np.where(np.isnan(bounds), [[-np.inf], [np.inf]], (bounds - offsets) / scales)
        return Runs(
            (z - self.means) / self.deviations,
            np.nan_to_num(y),
            np.ascontiguousarray(
                weights / weights[weights > 0].mean() if weights.any() else weights
            ),
            firsts,
            -self.means / self.deviations,
            self.leading,
            bounds,
        )

    def limits(self, system: System, model: Model) -> Floats:
        """[2, variables]: where this system's model holds each, in the system's own units."""
        assert model.dynamics is not None
        ends = {lag: c.limits for lag, c in zip(model.dynamics.lags, model.inputs, strict=True)}
        drivers = np.array([ends.get(lag, (-np.inf, np.inf)) for lag in self.lags]).T
        states = np.array([c.limits for c in model.inputs[len(model.inputs) - system.states :]])
        return np.hstack([(drivers - self.means) / self.deviations, states.reshape(-1, 2).T])

    def model(self, system: System, x: Floats) -> Model:
        """The system as a Model. x, [samples, states], gives the states' ranges."""
        assert self.data.dynamics is not None
        states = system.states
        taken = {*self.data.dynamics.drivers, *(column.name for column in self.data.outputs)}
        names = [_unlike(f"state{k + 1}", taken) for k in range(states)]
        lags = [*self.lags, *(Lag(name, 1) for name in names)]
        ends = (x.min(axis=0) - _MARGIN).tolist(), (x.max(axis=0) + _MARGIN).tolist()
        of_states = list(map(Input.spanning, (lag.name for lag in lags[len(self.lags) :]), *ends))
        inputs = [*self.inputs, *of_states]
        hidden = [
            Output(n, c.range, c.offset, c.scale) for n, c in zip(names, of_states, strict=True)
        ]

        # Each variable is v = gain · z + level, where z is the model's scaled input.
        offsets, scales = np.array([(c.offset, c.scale) for c in inputs]).T
        deviations = np.append(self.deviations, np.ones(states))
        gains = scales / deviations
        levels = (offsets - np.append(self.means, np.zeros(states))) / deviations
        used = system.used_variables | (np.arange(len(inputs)) >= system.drivers)
        used[0] |= not used.any()
        network = _network(system, gains, levels, used)
        degrees = zip(compress(inputs, used), network.degrees.tolist(), strict=True)
        inputs = [column.for_degree(degree) for column, degree in degrees]
        dynamics = self.data.dynamics
        dynamics = Dynamics(dynamics.drivers, tuple(compress(lags, used)), dynamics.sample_period)
        return Model(tuple(inputs), (*self.data.outputs, *hidden), network, dynamics).hiding(states)


def _network(system: System, gains: Floats, levels: Floats, used: Flags) -> Network:
    """Of the `used` z, with the targets first and each state scaled as its input is."""
    states, variables, places = system.states, system.variables, (used.cumsum() - 1).tolist()
    matrix = system.matrix.copy()
    matrix[:states, 0] -= levels[system.drivers :]
    matrix[:states] /= gains[system.drivers :, None]
    weights = np.roll(matrix, -states, axis=0).T  # [basis, targets + states]

    bias, linear = (
        weights[0] + levels @ weights[1 : 1 + variables],
        weights[1 : 1 + variables].copy(),
    )
    tail: dict[Monomial, Floats] = {}
    for (i, j), weight in zip(system.products.tolist(), weights[1 + variables :], strict=False):
        bias += levels[i] * levels[j] * weight
        linear[i] += levels[j] * weight
        linear[j] += levels[i] * weight
        tail[places[i], places[j]] = gains[i] * gains[j] * weight
    tail |= {(places[i],): gains[i] * linear[i] for i in np.flatnonzero(linear.any(axis=1))}
    monomials = by_degree(tail)
    coefficients = np.array([tail[monomial] for monomial in monomials]).reshape(-1, len(bias))
    if not system.bells:
        return Network.polynomial(int(used.sum()), monomials, np.vstack([bias, coefficients]))

    projection, pivots = pivoted((system.mixing * gains)[:, used])
    terms = system.slopes != 0
    slopes = np.where(terms, system.slopes * pivots, 1.0)
    centres = np.where(
        terms, (system.shifts - system.slopes * (system.mixing @ levels)) / slopes, 0
    )
    widths = np.where(terms, 1 / np.abs(slopes), np.inf)
    heights = weights[system.first_bell :]
    return Network(centres, widths, heights, bias, monomials, coefficients, projection)


def _unlike(name: str, taken: set[str]) -> str:
    while name in taken:
        name += "_"
    return name
