"""The tuner's objective for a plant: the error of runs in which it reads its own outputs."""

from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Self

import numpy as np

from rbfpso.fit.draft import Draft, own_inputs
from rbfpso.fit.layout import Layout
from rbfpso.fit.objective import Evaluation, persistence
from rbfpso.fit.space import Space
from rbfpso.fit.training_set import Rows, TrainingSet
from rbfpso.model import Flags, Floats, InputStage, Ints, Lag, Model, OutputStage
from rbfpso.model.recurrence import propagate
from rbfpso.model.state import feed_back

_BLOCK_ROWS = 1024  # a block's Jacobian stays in the cache
_SMOOTH = 0.7  # an output that moves by less than this, in standard deviations a sample
_STEP_SHARE = 0.4  # of a typical change, most of which the linear term explains
_NUDGE = 1e-4  # of an output's spread


def feedback(of: Model | TrainingSet) -> tuple[Ints, Ints]:
    """[inputs] twice: the output that each input repeats, or −1 for a driver, and its delay."""
    assert of.dynamics is not None
    return of.dynamics.feedback([column.name for column in of.outputs])


def with_inputs(data: TrainingSet, kept: Flags) -> TrainingSet:
    """The same rows, with only some of their lags."""
    assert data.dynamics is not None
    given = data.given_validation
    return replace(
        data,
        inputs=tuple(compress(data.inputs, kept)),
        rows=replace(data.rows, x=data.rows.x[:, kept]),
        dynamics=replace(data.dynamics, lags=tuple(compress(data.dynamics.lags, kept))),
        given_validation=given and replace(given, x=given.x[:, kept]),
    )


def run_ages(rows: Rows, horizon: int | None = None) -> Ints:
    """[rows]: the steps since each row's run began.

    One begins at each break in the rows, and after the first measurement past each `horizon`.
    """
    places = np.arange(len(rows.origin))
    begins = np.diff(rows.origin, prepend=-2) != 1
    if horizon is not None:
        due = places - (places - np.maximum.accumulate(places * begins)) % horizon
        able = np.flatnonzero(begins | np.roll(np.isfinite(rows.y).any(axis=1), 1))
        begins[able[np.diff(due[able], prepend=-1) > 0]] = True
    return places - np.maximum.accumulate(places * begins)


def unfed(of: Model | TrainingSet, rows: Rows, horizon: int | None) -> Floats:
    """The lagged rows, with NaN for the lags that are a run's own outputs."""
    sources, delays = feedback(of)
    fed = (sources >= 0) & (delays <= run_ages(rows, horizon)[:, None])
    return np.ascontiguousarray(np.where(fed, np.nan, rows.x))


def run_squares(model: Model, rows: Rows, horizon: int | None = None) -> Floats:
    """[rows, outputs]: the runs' squared errors, weighted, and NaN where nothing was measured."""
    squares = (feed_back(model, unfed(model, rows, horizon)) - rows.y) ** 2
    return squares * relative_weights(rows)


def mean_square(squares: Floats) -> Floats:
    """[rows, outputs] -> [outputs], over the measured ones. It is never quite zero."""
    return np.nansum(squares, axis=0) / np.maximum(np.isfinite(squares).sum(axis=0), 1) + 1e-300


def relative_weights(rows: Rows) -> Floats:
    """[rows, outputs], with a mean of 1 where something was measured, and 0 elsewhere."""
    measured = np.isfinite(rows.y)
    if rows.weight is None or not measured.any():
        return 1.0 * measured
    weights = np.where(measured, rows.weight[:, None], 0.0)
    return weights / weights[measured].mean()


@dataclass(frozen=True, eq=False)
class LagSpace(Space):
    """t = z·carried + level + step · draft(u).

    For a smooth output, `carried` and `level` repeat its latest value and `step` is the size of a
    typical change. Its other lags enter u as differences from the latest. A draft's parameters are
    then near 1 however fast the data was sampled, and its priors favour a slow plant.
    """

    carried: Floats  # [inputs, outputs]
    level: Floats  # [outputs]
    step: Floats  # [outputs]

    @classmethod
    def standardising(cls, data: TrainingSet) -> Self:
        sources = feedback(data)[0]
        transform, carried = np.eye(len(sources)), np.zeros((len(sources), len(data.outputs)))
        level, step = np.zeros(len(data.outputs)), np.ones(len(data.outputs))
        for i, output in enumerate(data.outputs):
            if not len(own := np.flatnonzero((sources == i) & data.varying)):
                continue
            latest, older = own[0], own[1:]
            change = np.nanstd(data.rows.y[:, i] - data.rows.x[:, latest]) / output.scale
            if change < _SMOOTH:
                transform[older, older], transform[older, latest] = -1, 1
                carried[latest, i] = data.inputs[latest].scale / output.scale
                level[i] = (data.inputs[latest].offset - output.offset) / output.scale
                step[i] = _STEP_SHARE * max(change, 1 / len(data))
        transform = transform[data.varying]
        transform /= np.maximum((transform @ data.z.T).std(axis=1, keepdims=True), 1e-6)
        return cls(data, data.z.mean(axis=0), transform, carried, level, step)

    @cached_property
    def sources(self) -> Ints:
        """[coordinates]: the output that each one's lag repeats, or −1 for a driver."""
        return feedback(self.data)[0][own_inputs(self.transform)]

    @cached_property
    def lags(self) -> list[Lag]:
        """[coordinates]."""
        assert self.data.dynamics is not None
        return [self.data.dynamics.lags[i] for i in own_inputs(self.transform)]

    @cached_property
    def is_level(self) -> Flags:
        """[coordinates]: those that are the latest value of a smooth output."""
        return np.asarray(self.carried[own_inputs(self.transform)].any(axis=1))

    @cached_property
    def scales(self) -> Floats:
        """[outputs]: the user's units in one unit of t. A plant's outputs are never transformed."""
        return np.array([column.scale for column in self.data.outputs])

    @cached_property
    def _scaling(self) -> InputStage:
        return InputStage(self.data.inputs)

    def coordinates(self, x: Floats) -> Floats:
        """[rows, inputs] in the user's units -> [coordinates, rows]."""
        return self.u(self._scaling.forward(x.T))

    def inputs_of(self, draft: Draft) -> Flags:
        """[inputs]: those that the draft's model reads."""
        mixed = draft.mixing[draft.slopes.any(axis=0)].any(axis=0)
        read = mixed | draft.linear.any(axis=1) | self.is_level
        read[[i for product in draft.products for i in product]] = True
        return np.asarray(self.transform[read].any(axis=0))

    def narrowed(self, data: TrainingSet, kept: Flags, draft: Draft) -> tuple[Self, Draft]:
        """The same model, with the same θ, on rows that have only the `kept` inputs."""
        left = kept[own_inputs(self.transform)]
        transform, carried = self.transform[np.ix_(left, kept)], self.carried[kept]
        space = replace(
            self, data=data, centre=self.centre[kept], transform=transform, carried=carried
        )
        return space, draft.narrowed(left)

    def model(self, draft: Draft) -> Model:
        own = own_inputs(self.transform)
        carried = self.carried[own] / self.transform[np.arange(len(own)), own, None]  # as if of u
        whole = replace(
            draft,
            weights=draft.weights * self.step,
            coefficients=draft.coefficients * self.step,
            linear=draft.linear * self.step + carried,
            bias=draft.bias * self.step + self.level + self.centre @ self.carried,
        )
        data = self.data
        return Model(
            data.inputs, data.outputs, whole.network(self.centre, self.transform), data.dynamics
        )


@dataclass(eq=False)
class RunErrors:
    """The errors of the runs that `run_ages` marks out, wherever an output was measured."""

    space: LagSpace
    rows: Rows
    horizon: int | None

    def __post_init__(self) -> None:
        self._x = unfed(self.space.data, self.rows, self.horizon)
        self._y, self._root = np.nan_to_num(self.rows.y), np.sqrt(relative_weights(self.rows))
        self._plain = bool((self._root == 1).all())
        self.count = float(np.count_nonzero(self._root)) or 1.0  # until `recount` knows better
        self._run_labels = np.cumsum(run_ages(self.rows, self.horizon) == 0) - 1
        self._shift: Floats | None = None
        self._last: tuple[Layout, RunErrors, Layout] | None = None

    def free_starts(self, draft: Draft) -> float:
        """Let each run start from whatever level fits best, and not from a noisy measurement.

        The effect of a shift in that level, which a linear model hardly changes as it is tuned, is
        projected out of the errors. Returns its mean square: near 1 for a plant that never forgets.
        """
        sources, scales = feedback(self.space.data)[0], self.space.scales
        x = self._x + _NUDGE * scales[sources] * (sources >= 0)
        shift = (feed_back(self.space.model(draft), x) - self.run(draft)[1]) / (_NUDGE * scales)
        shift *= self._root
        self._last = None
        self._shift = shift / np.sqrt(self._by_run(shift**2) + 1e-12)
        return float(np.sum(shift**2) / np.sum(self._root**2))

    def _by_run(self, values: Floats) -> Floats:
        """[rows, outputs]: the sum over each row's run."""
        sums = [np.bincount(self._run_labels, column) for column in values.T]
        return np.transpose(sums)[self._run_labels]

    def __call__(self, layout: Layout, theta: Floats) -> Evaluation:
        if self._last is None or self._last[0] is not layout:
            self._last = layout, *self._narrowed(layout.template)
        _, runs, layout = self._last
        x, y, residuals = runs.run(layout.unpack(theta))
        sse = float(np.vdot(residuals, residuals))
        return Evaluation(sse, lambda: runs.normal_equations(layout, theta, x, y, residuals))

    def _narrowed(self, draft: Draft) -> tuple["RunErrors", Layout]:
        """Most of the lags on offer are not in use, and tuning is much quicker without them."""
        runs = copy(self)
        if (kept := self.space.inputs_of(draft)).any():
            data = with_inputs(self.space.data.take(np.arange(0)), kept)
            runs.space, draft = self.space.narrowed(data, kept, draft)
            runs._x = self._x.compress(kept, axis=1)
        runs._last = None
        return runs, Layout(draft)

    def run(self, draft: Draft) -> tuple[Floats, Floats, Floats]:
        """The lagged rows as the runs fill them in, their outputs and the weighted residuals."""
        x = self._x.copy()
        y = feed_back(self.space.model(draft), x)
        residuals = (self._y - y) * self._root / self.space.scales
        if self._shift is not None:
            residuals -= self._shift * self._by_run(self._shift * residuals)
        return x, y, residuals

    def sse(self, draft: Draft) -> float:
        return float(np.sum(self.run(draft)[2] ** 2)) + 1e-30

    def recount(self, draft: Draft, least: float) -> None:
        """A run's errors change slowly, so they tell only as much as a few independent ones."""
        if measured := float(np.count_nonzero(self._root)):
            residuals = self.run(draft)[2][self._root.any(axis=1)]
            self.count = max(measured / persistence(residuals), min(measured, least))

    def normal_equations(
        self,
        layout: Layout,
        theta: Floats,
        x: Floats,
        y: Floats,
        residuals: Floats,
        rivals: Draft | None = None,
    ) -> tuple[Floats, Floats]:
        """JᵀJ and Jᵀr. J has a further column for the weight of each node of `rivals`."""
        size = layout.size + (rivals.nodes if rivals else 0)
        curvature, descent = np.zeros((size, size)), np.zeros(size)
        absorbed = np.zeros((len(self.space.step), self._run_labels.max(initial=0) + 1, size))
        for rows, jacobians in self._jacobians(layout, theta, x, y, rivals, size):
            if self._shift is not None:
                labels, firsts = np.unique(self._run_labels[rows], return_index=True)
                along = jacobians * (self._shift[rows] * self._root[rows]).T[:, :, None]
                absorbed[:, labels] += np.add.reduceat(along, firsts, axis=1)
            for jacobian, errors, root in zip(
                jacobians, residuals[rows].T, self._root[rows].T, strict=True
            ):
                if not self._plain:
                    jacobian, errors = jacobian[root > 0] * root[root > 0, None], errors[root > 0]
                curvature += jacobian.T @ jacobian
                descent += errors @ jacobian
        if self._shift is not None:
            curvature -= np.tensordot(absorbed, absorbed, ([0, 1], [0, 1]))
        return curvature, descent

    def _jacobians(
        self, layout: Layout, theta: Floats, x: Floats, y: Floats, rivals: Draft | None, size: int
    ) -> Iterator[tuple[slice, Floats]]:
        """[outputs, rows, size], a block of rows at a time.

        A parameter moves an output directly, and through the earlier outputs that are fed back:
        J(t) = ∂f/∂θ + Σ ∂f/∂y(t − d) · J(t − d). Nothing passes a limit or a bound.
        """
        space, data = self.space, self.space.data
        sources, delays = feedback(data)
        fed = np.flatnonzero(
            (sources >= 0) & (space.transform.any(axis=0) | space.carried.any(axis=1))
        )
        sources, delays = sources[fed], delays[fed]
        z_per_t = space.scales[sources] / [data.inputs[i].scale for i in fed]
        lowest, highest = np.array([column.limits for column in data.inputs]).T[:, fed]
        floor, ceiling = OutputStage(data.outputs).clamped(np.array([[-np.inf, np.inf]])).T
        past = delays.max(initial=0)
        changes = np.zeros((len(space.step), past, size))
        for start in range(0, len(x), _BLOCK_ROWS):
            rows = slice(start, start + _BLOCK_ROWS)
            u = space.coordinates(x[rows])
            run = layout.forward(theta, u)
            history, count = changes[:, changes.shape[1] - past :], u.shape[1]
            changes = np.zeros((len(space.step), past + count, size))
            changes[:, :past] = history
            gains = np.empty((len(space.step), len(fed), count))
            for output, (step, places) in enumerate(zip(space.step, layout.places, strict=True)):
                own = slice(layout.size) if len(places) == layout.size else places
                changes[output][past:, own] = layout.jacobian(theta, run.scaled(step), output).T
                by_u = layout.input_gradient(theta, run, output)
                gains[output] = step * space.transform[:, fed].T @ by_u
                gains[output] += space.carried[fed, output, None]
            if rivals:
                weights = (rivals.weights * space.step).T[:, None]
                changes[:, past:, layout.size :] = rivals.activations(u).T * weights
            values, own_outputs = x[rows, fed], np.isnan(self._x[rows, fed])
            gains *= (z_per_t * (own_outputs & (lowest < values) & (values < highest))).T
            saturated = ((y[rows] <= floor) | (y[rows] >= ceiling)).T
            changes[:, past:][saturated] = gains.transpose(0, 2, 1)[saturated] = 0
            propagate(changes, gains, sources, delays)
            yield rows, changes[:, past:]


@dataclass(frozen=True, eq=False)
class Blend:
    """A weighted sum of several sets of runs."""

    parts: Sequence[tuple[float, RunErrors]]
    count: float

    def __call__(self, layout: Layout, theta: Floats) -> Evaluation:
        trials = [(weight, runs(layout, theta)) for weight, runs in self.parts]

        def normal_equations() -> tuple[Floats, Floats]:
            curvature, descent = np.zeros((layout.size, layout.size)), np.zeros(layout.size)
            for weight, trial in trials:
                for total, part in zip((curvature, descent), trial.normal_equations(), strict=True):
                    total += weight * part
            return curvature, descent

        return Evaluation(sum(weight * trial.sse for weight, trial in trials), normal_equations)
