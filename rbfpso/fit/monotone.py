"""Monotone models: a penalty on wrong slopes, a search for the worst one, and what ends it.

With d = ±1 the direction that output t must take along the scaled input zᵢ, tuning adds

    stiffness · Σ points, max(0, margin − d · ∂t/∂zᵢ)²

to its sum of squares. A penalty holds only at its points, so the least of d · ∂t/∂zᵢ over the whole
box is then sought by Rprop (Riedmiller and Braun, 1993) from many starts. What that slope still
lacks is added to the linear term in zᵢ, which changes no other slope. Points are [inputs, points].
"""

from dataclasses import dataclass, replace

import numpy as np

from rbfpso.fit.layout import Layout
from rbfpso.fit.objective import Evaluation, Objective
from rbfpso.model import Floats, Ints, Model, Network

_STEP = 1e-5  # of a central difference
_STARTS, _SLICES, _DESCENTS = 1024, 128, (10, 30)  # points, those that go on, and their steps
_SHORTEST, _LONGEST = 3e-4, 0.03  # first strides: for the narrowest bell, and for crossing the box
_SHRINK, _GROW = 0.4, 1.5  # a stride, after its direction has changed and has not
_ON_FACES = 0.1  # for each input: how far points are thrown past the box, before they are clipped
_SAFETY = 1.01  # times the worst slope found, which is not quite the worst there is
_GRID = 2001  # points along one input: far finer than any node that a search places
_ROUNDING = 1e-12  # of a standardised output: a flat stretch may fall by so much
_LEAST_SLOPE = 1e-7  # so that rounding cannot undo a rise
_LEAST_MARGIN = 0.1  # of the usual one between a range and its limits; then it goes altogether


@dataclass(frozen=True, eq=False)
class WrongSlopes:
    """Another objective, plus `stiffness` Σ max(0, margin − direction · slope)² at the points u."""

    errors: Objective
    u: Floats  # [inputs, points]
    directions: Ints  # [outputs, inputs]
    stiffness: float
    margin: float

    @property
    def count(self) -> float:
        return self.errors.count

    def __call__(self, layout: Layout, theta: Floats) -> Evaluation:
        trial, run = self.errors(layout, theta), layout.forward(theta, self.u)
        slopes = np.array([layout.input_gradient(theta, run, k) for k in range(len(run.outputs))])
        signs = self.directions[:, :, None]
        lacks = np.maximum(self.margin - signs * slopes, 0) * signs

        def normal_equations() -> tuple[Floats, Floats]:
            curvature, descent = trial.normal_equations()
            for output, i in np.argwhere(lacks.any(axis=2)):
                wrong, places = lacks[output, i] != 0, layout.places[output]
                step = _STEP * np.eye(len(self.u))[:, [i]]
                above, below = (
                    layout.jacobian(theta, layout.forward(theta, self.u[:, wrong] + h), output)
                    for h in (step, -step)
                )
                jacobian = (above - below) / (2 * _STEP)
                curvature[np.ix_(places, places)] += self.stiffness * (jacobian @ jacobian.T)
                descent[places] += self.stiffness * (jacobian @ lacks[output, i, wrong])
            return curvature, descent

        return Evaluation(
            trial.sse + self.stiffness * float(np.vdot(lacks, lacks)), normal_equations
        )


def is_monotone(model: Model, directions: Ints) -> bool:
    """A quick test along the range of the one input that has a direction, if any has."""
    if not directions.any():
        return True
    source, z = directions.any(axis=0).argmax(), np.zeros((len(model.inputs), _GRID))
    z[source] = np.linspace(-1, 1, _GRID)
    return bool((directions[:, [source]] * np.diff(model.network.forward(z))).min() >= -_ROUNDING)


def box_points(inputs: int, count: int, rng: np.random.Generator) -> Floats:
    """[inputs, count] within ±1, with many on the faces and at the corners."""
    reach = 1 + _ON_FACES * inputs * rng.random(count)
    return np.clip(reach * rng.uniform(-1, 1, (inputs, count)), -1, 1)


def worst_slopes(
    model: Model, directions: Ints, rng: np.random.Generator, ends: str = "range"
) -> tuple[Floats, Floats]:
    """The least of direction · ∂t/∂z, [outputs, inputs], and its hollows in z, the worst first.

    Many points within the inputs' `ends` descend a little, and the lowest go on. However narrow a
    bell is, some of them start on its flanks.
    """
    network = model.network
    box = np.array([getattr(column, ends) for column in model.inputs])
    low, high = np.hsplit(model.stages[0].forward(box), 2)
    z = (low + high) / 2 + (high - low) / 2 * box_points(len(low), 2 * _STARTS, rng)
    z[:, _STARTS:] = np.clip(_on_flanks(network, z[:, _STARTS:], rng), low, high)
    worst, hollows = np.full(directions.shape, np.inf), np.empty((1 + len(z), 0))
    for output, i in np.argwhere(directions * network.used_inputs):
        sign, step, at = directions[output, i], _STEP * np.eye(len(z))[:, [i]], z
        for descents in _DESCENTS:
            least, best, last = np.full(at.shape[1], np.inf), at, np.zeros(at.shape)
            strides = np.exp(rng.uniform(np.log(_SHORTEST), np.log(_LONGEST), at.shape))
            for _ in range(descents):  # Rprop; the gradient of a slope is the slope of the gradient
                here, beside = (sign * network.jacobian(at + h)[output] for h in (0, step))
                least, best = np.minimum(least, here[i]), np.where(here[i] < least, at, best)
                uphill = np.sign(beside - here)
                strides *= np.where(uphill * last < 0, _SHRINK, _GROW)
                at, last = np.clip(at - uphill * strides, low, high), uphill
            # The lowest of each slice along the input, so that they do not all share one hollow.
            slices = np.array_split(best[i].argsort(), _SLICES)
            kept = [each[least[each].argmin()] for each in slices]
            at = best[:, kept]
        worst[output, i] = least.min() + _ROUNDING
        hollows = np.hstack([hollows, np.vstack([least, best])])
    return worst, hollows[1:, hollows[0].argsort()]


def _on_flanks(network: Network, z: Floats, rng: np.random.Generator) -> Floats:
    """The points, moved to within a few widths of each node in turn."""
    moved = []
    parts = np.array_split(z, max(network.nodes, 1), axis=1)
    for centre, width, part in zip(network.centres, network.widths, parts, strict=False):
        features = network.feature_map / width[:, None]
        wanted = (centre / width)[:, None] + rng.normal(size=(len(width), part.shape[1]))
        gram = features.T @ features + np.eye(len(z))
        moved.append(np.linalg.solve(gram, features.T @ wanted + part))
    return np.hstack(moved or [z])


def tilted(model: Model, directions: Ints, rng: np.random.Generator) -> Model:
    """With linear terms that make up what the worst slopes lack. Each changes no other slope."""
    worst, _ = worst_slopes(model, directions, rng)
    lacks = np.where(worst < 0, _LEAST_SLOPE - _SAFETY * worst, 0) * directions
    return replace(model, network=model.network.with_linear(model.network.linear + lacks.T))


def clamped_in_time(model: Model, directions: Ints, rng: np.random.Generator) -> Model:
    """With limits drawn in towards the ranges, until it is monotone for any value of any input."""
    shares = np.ones(len(model.inputs))  # of each margin between the range and the limits
    ranges, limits = np.array([(c.range, c.limits) for c in model.inputs]).transpose(1, 0, 2)
    low, high = model.stages[0].forward(ranges).T
    while True:
        worst, z = worst_slopes(model, directions, rng, "limits")
        if worst.min() >= 0:
            return model
        if not shares.any():
            return tilted(model, directions, rng)
        beyond = (z[:, 0] != np.clip(z[:, 0], low, high)) & (shares > 0)
        shares[beyond if beyond.any() else ...] /= 2
        shares[shares < _LEAST_MARGIN] = 0
        ends = (ranges + shares[:, None] * (limits - ranges)).astype(np.float32).tolist()
        inputs = (replace(c, limits=(a, b)) for c, (a, b) in zip(model.inputs, ends, strict=True))
        model = replace(model, inputs=tuple(inputs))
