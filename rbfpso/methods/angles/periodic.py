"""The method for a table whose first inputs go all the way round: Fourier series, as curves.

Each target gets the Gaussian process of harmonics.py. A chip should not sum sines, so the series
that multiplies each monomial is then stored as a periodic cubic curve with even knots.
With θ each angle, μ each monomial of the other inputs and t the standardised target,

    t = Σ_μ μ · (c_μ + Σ_θ curve_μθ(θ)).

Knots are given out greedily, to the curve whose error they lower most, until that error is
negligible beside the error of a new reading. A goal, a worst error or a limit on size picks an
earlier or later model from that same sequence.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import numpy as np

from rbfpso.errors import NoRoomError
from rbfpso.fit.repeats import sampled
from rbfpso.fit.training_set import Rows, TrainingSet
from rbfpso.methods.angles.harmonics import (
    FourierBasis,
    FourierPosterior,
    aliases,
    likeliest_spectrum,
)
from rbfpso.methods.angles.winding import covers_the_turn, set_angles
from rbfpso.methods.contest import NEGLIGIBLE
from rbfpso.methods.contract import Design, goal_rmse, rms, size_point
from rbfpso.methods.predictive import Prediction
from rbfpso.methods.specs import Specs, bounded, refuse_shares_of_zero, with_own_errors
from rbfpso.model import Curve, Flags, Floats, Input, InputStage, Ints, Model, Monomial, Network
from rbfpso.model.likelihood import mistaken, robust_scale, soundness
from rbfpso.options import Options

_PIECES = [count << k for k in range(10) for count in (4, 6)]  # two sizes to each doubling
_TURN = np.linspace(-1, 1, 4099, endpoint=False)  # a prime number of places, so none aliases knots
_FITTED_ROWS = 20_000  # more would lower the error by under 1%
_PROBES, _SCORED_ROWS = 512, 2048  # either gives an RMSE to within a few percent
_MOST_ROUNDS = 20  # of screening or of reweighting, both of which stop once they have settled
_LIMIT_SHARE = 0.9  # of a worst error, for the series: the rest is for the curves and for rounding
_FINER = 100  # under a worst error, curves are refined until their loss is this many times smaller
_FLOAT32_VARIANCE = 1e-13  # of a standardised target: a closer curve would be lost in rounding


def periodic(
    data: TrainingSet, options: Options, followed: Flags, fits: Callable[[Model], bool]
) -> Design:
    """The first inputs run from −1 to 1 over a turn. `fits` says which models are small enough.

    `followed` has a flag for each of those inputs: whether a target goes round with it.
    """
    circles = len(followed)
    turns = [Input.angle(column.name, 2.0, -1.0, 2.0) for column in data.inputs[:circles]]
    data = replace(
        data, inputs=(*turns, *data.inputs[circles:]), outputs=bounded(data.outputs, options)
    )
    refuse_shares_of_zero(data, options)
    screened = not (options.keep_outliers or options.max_error)
    fit = _Fit.screened(data, followed) if screened else _Fit.of(data, followed)
    specs = Specs.of(options, [c.name for c in data.inputs], [c.name for c in data.outputs])
    goal = goal_rmse(data, options)
    limits = None  # [rows, targets], less what float32 may add
    if specs:
        rounding = specs.float32_error(fit.model([], []), data)
        limits = specs.units(data.rows.y) * np.maximum(specs.max_error - rounding, 0)

    def suffices(model: Model, aim: _Fit) -> bool:
        if limits is None and goal is None:
            return False
        within_limits = limits is None or aim.is_within(model, limits)
        return within_limits and (goal is None or bool((fit.expected_rmse(model) <= goal).all()))

    aim = fit if limits is None else fit.held_within(limits)
    sizes, chosen = [], None
    for model in aim.growing_models(finest=limits is not None):
        # What an integer export costs depends on the error that it must keep to.
        rmse = fit.expected_rmse(model)
        if not fits(with_own_errors(model, fit.sampled_rows, rmse)):
            continue
        sizes.append(size_point(chosen := model, rmse))
        if suffices(model, aim):
            break
    if chosen is None:
        raise NoRoomError("the limit on size leaves no room even for the angle itself")
    given = data.given_validation
    return Design(
        chosen if specs is None else specs.stamped(chosen, data),
        fit.expected_rmse(chosen) if given is None else given.rmse(chosen),
        tuple(sizes),
        outliers=tuple(np.flatnonzero(~fit.kept).tolist()),
        notes=fit.notes,
        predictive=fit.predict,
    )


@dataclass(frozen=True, eq=False)
class _Wave:
    """What multiplies one monomial for one target: Re Σ amplitudes · exp(iπ · orders · v)."""

    target: int
    monomial: Monomial  # of the network's variables
    angle: int
    orders: Ints
    amplitudes: Floats  # complex
    importance: float  # the monomial's mean square, over the variance of a new reading

    def curve(self, pieces: int) -> Curve:
        """With the series' own value and slope at each knot. The last knot repeats the first."""
        knots = np.linspace(-1, 1, pieces + 1)
        terms = self.amplitudes * np.exp(1j * np.pi * np.outer(knots[:-1], self.orders))
        values, slopes = terms.sum(axis=1).real, (terms @ (1j * np.pi * self.orders)).real
        return Curve.through(self.angle, knots, np.r_[values, values[0]], np.r_[slopes, slopes[0]])

    @cached_property
    def losses(self) -> dict[int, float]:
        """By the number of pieces, or 0 for no curve: the share that it adds to the variance."""
        exact = (np.exp(1j * np.pi * np.outer(_TURN, self.orders)) @ self.amplitudes).real
        stored = {0: 0.0} | {pieces: self.curve(pieces).at(_TURN) for pieces in _PIECES}
        return {n: self.importance * float(np.mean((exact - y) ** 2)) for n, y in stored.items()}


@dataclass(frozen=True, eq=False)
class _Fit:
    """The posterior of each target, given the rows that are `kept`."""

    data: TrainingSet
    followed: Flags  # [circular inputs]
    kept: Flags
    posteriors: list[FourierPosterior]

    @classmethod
    def of(cls, data: TrainingSet, followed: Flags, kept: Flags | None = None) -> Self:
        """Where a rig sets the target, noise in the angle that is read moves the remainder too.

        A staircase would fit that noise exactly, and be wrong between the set points. So such an
        angle is fitted at its set points, and each target is moved there along the fitted series.
        """
        kept = np.ones(len(data), bool) if kept is None else kept
        fit = cls(data, followed, kept, [])
        rows = fit.fitted_rows
        weights = fit.weights
        angles, others = fit.split(data.z[rows].T)
        at_set_points = angles.copy()
        for i in np.flatnonzero(followed):
            at_set_points[i] = 2 * np.pi * set_angles(angles[i] / (2 * np.pi))
        for t in data.t[rows].T:
            basis = FourierBasis.of(at_set_points, others, t)
            columns = basis.columns(at_set_points, others)
            spectrum = likeliest_spectrum(basis, columns, t, weights)
            if (at_set_points != angles).any():
                first_fit = FourierPosterior.of(spectrum, columns, t, weights)
                t = t + (columns - basis.columns(angles, others)) @ first_fit.mean
            fit.posteriors.append(FourierPosterior.of(spectrum, columns, t, weights))
        return fit

    @classmethod
    def screened(cls, data: TrainingSet, followed: Flags) -> Self:
        """Without the rows that are mistakes.

        A mistake inflates the noise that it is judged by, so the median residual names suspects.
        They stay out only if the fit without them also finds them mistaken by its own deviations.
        """
        fit = cls.of(data, followed)
        for _ in range(_MOST_ROUNDS):
            kept = np.ones(len(data), bool)
            for residuals in fit.standardised_residuals().T:
                scale = robust_scale(residuals) + 1e-9
                scales = np.where(fit.kept, scale, max(scale, 1.0))
                kept &= ~mistaken(soundness(residuals, scales, freedom=len(data) / 2))
            if (kept == fit.kept).all():
                break
            fit = cls.of(data, followed, kept)
        return fit

    @property
    def circles(self) -> int:
        return len(self.followed)

    @cached_property
    def fitted_rows(self) -> Ints:
        return np.sort(
            np.random.default_rng(0).permutation(np.flatnonzero(self.kept))[:_FITTED_ROWS]
        )

    @property
    def weights(self) -> Floats:
        """Of the fitted rows, with a mean of 1."""
        weights = self.data.rows.weights[self.fitted_rows]
        return np.asarray(weights / weights.mean())

    def split(self, z: Floats) -> tuple[Floats, Floats]:
        """Scaled inputs -> the angles in radians, and the others."""
        return np.pi * z[: self.circles], z[self.circles :]

    def predict(self, x: Floats) -> Prediction:
        """The series, with a deviation that allows for lines that may be aliases."""
        series = self.series(x)
        return series._replace(model_std=np.hypot(series.model_std, self.alias_std(x)))

    def alias_std(self, x: Floats) -> Floats:
        """[rows, targets], in the user's units."""
        angles, others = self.split(InputStage(self.data.inputs).forward(x.T))
        variances = [variance(angles, others) for variance in self._aliases]
        return np.asarray(np.sqrt(variances).T * self.data.target_scales)

    @cached_property
    def _aliases(self) -> list[Callable[[Floats, Floats], Floats]]:
        angles, others = self.split(self.data.z[self.fitted_rows].T)
        return [aliases(each, angles, others, self.weights) for each in self.posteriors]

    @property
    def notes(self) -> tuple[str, ...]:
        points, known = self.probes
        if (rms(self.alias_std(points)) <= rms(known.std)).all():
            return ()
        return (
            "a ripple has fewer than three evenly spaced points to a cycle, so it may really be a "
            "faster one, and the validation RMSE allows for that. A few readings between the "
            "present angles would settle it",
        )

    def series(self, x: Floats) -> Prediction:
        angles, others = self.split(InputStage(self.data.inputs).forward(x.T))
        parts = np.empty((3, len(x), len(self.posteriors)))
        for k, (posterior, output) in enumerate(
            zip(self.posteriors, self.data.outputs, strict=True)
        ):
            columns = posterior.spectrum.basis.columns(angles, others)
            parts[0, :, k] = output.offset + output.scale * (columns @ posterior.mean)
            scale = output.scale * posterior.spectrum.widening(len(self.fitted_rows))
            parts[1, :, k] = scale * np.sqrt(posterior.model_variance(columns))
            parts[2, :, k] = scale * math.sqrt(posterior.spectrum.noise_variance)
        return Prediction(*parts)

    def standardised_residuals(self) -> Floats:
        """[rows, targets]: each row's, from a fit that has not seen it."""
        rows, residuals = self.data.rows, np.empty(self.data.rows.y.shape)
        weights = rows.weights / rows.weights[self.fitted_rows].mean()
        unseen = np.setdiff1d(np.arange(len(residuals)), self.fitted_rows)
        for start in range(0, len(unseen), _FITTED_ROWS):
            block = unseen[start : start + _FITTED_ROWS]
            mean, model_std, noise = self.predict(rows.x[block])
            deviations = np.hypot(model_std, noise / np.sqrt(weights[block, None]))
            residuals[block] = (rows.y[block] - mean) / deviations
        for k, each in enumerate(self.posteriors):
            residuals[self.fitted_rows, k] = each.left_out_residuals / each.left_out_deviations
        return residuals

    @cached_property
    def probes(self) -> tuple[Floats, Prediction]:
        """Points over the angles' ranges, with other inputs between rows, and the series there."""
        rng, x = np.random.default_rng(0), self.data.rows.x
        first, second = x[rng.choice(self.fitted_rows, (2, _PROBES))]
        points = first + rng.random((_PROBES, 1)) * (second - first)
        for i in range(self.circles):
            low, high = (-1, 1) if covers_the_turn(x[:, i] / 2) else (x[:, i].min(), x[:, i].max())
            points[:, i] = rng.permutation(np.linspace(low, high, _PROBES, endpoint=False))
        return points, self.series(points)

    def expected_rmse(self, model: Model) -> Floats:
        """[targets]: of a new reading anywhere in range. It is never under the rows' own."""
        points, known = self.probes
        std = np.hypot(known.std, self.alias_std(points))
        predicted = rms(np.hypot(std, model.forward(points)[0] - known.mean))
        return np.maximum(predicted, self.sampled_rows.rmse(model))

    @cached_property
    def sampled_rows(self) -> Rows:
        return self.data.rows.take(sampled(self.fitted_rows, _SCORED_ROWS))

    def is_within(self, model: Model, limits: Floats) -> bool:
        """Whether it keeps the limits, [rows, targets], on the rows and on the series between."""
        rows = self.data.rows
        points, known = self.probes
        on_rows = np.abs(model.forward(rows.x)[0] - rows.y) <= limits
        between = np.abs(model.forward(points)[0] - known.mean) <= limits.max(axis=0)
        return bool(on_rows.all() and between.all())

    def held_within(self, limits: Floats) -> Self:
        """With more weight on rows that pass their limits, until none does (Lawson's method)."""
        rows, posteriors = self.fitted_rows, []
        angles, others = self.split(self.data.z[rows].T)
        for k, posterior in enumerate(self.posteriors):
            columns, t = posterior.spectrum.basis.columns(angles, others), self.data.t[rows, k]
            room = _LIMIT_SHARE * limits[rows, k] / self.data.outputs[k].scale + 1e-9
            solved = partial(FourierPosterior.of, posterior.spectrum, columns, t)
            weights = self.weights
            for _ in range(_MOST_ROUNDS):
                excess = np.abs(t - columns @ posterior.mean) / room
                if excess.max() <= 1:
                    break
                weights = weights * np.clip(excess / _LIMIT_SHARE, 1, 2) ** 2
                posterior = solved(weights)
            posteriors.append(posterior)
        return replace(self, posteriors=posteriors)

    def growing_models(self, finest: bool) -> Iterator[Model]:
        """From no curve to ones whose error is negligible; with `finest`, well past that."""
        waves = list(self._waves())
        pieces = [0] * len(waves)
        negligible = NEGLIGIBLE / 2 / (_FINER if finest else 1)
        while True:
            yield self.model(waves, pieces)
            losses = np.zeros(len(self.posteriors))
            for wave, count in zip(waves, pieces, strict=True):
                losses[wave.target] += wave.losses[count]
            steps = [
                ((wave.losses[count] - loss) / (more - count), k, more)
                for k, (wave, count) in enumerate(zip(waves, pieces, strict=True))
                for more, loss in wave.losses.items()
                if more > count and losses[wave.target] > negligible
            ]
            if not steps:
                return
            _, chosen, more = max(steps)
            pieces[chosen] = more

    def _waves(self) -> Iterator[_Wave]:
        points, known = self.probes
        z = InputStage(self.data.inputs).forward(points.T)
        variances = (rms(known.std) / self.data.target_scales) ** 2 + _FLOAT32_VARIANCE
        for target, posterior in enumerate(self.posteriors):
            basis, (cosines, sines) = posterior.spectrum.basis, posterior.mean.reshape(-1, 2).T
            series = [(each.monomial, each.angle) for each in basis.harmonics]
            for monomial, angle in dict.fromkeys(series):
                own = (basis.orders > 0) & [each == (monomial, angle) for each in series]
                factors = tuple(i + self.circles for i in monomial)
                importance = np.mean(z[list(factors)].prod(axis=0) ** 2) / variances[target]
                amplitudes = cosines[own] - 1j * sines[own]
                yield _Wave(target, factors, angle, basis.orders[own], amplitudes, importance)

    def model(self, waves: list[_Wave], pieces: list[int]) -> Model:
        """The monomials, and each wave as a curve of so many pieces, if any."""
        inputs, targets = len(self.data.inputs), len(self.posteriors)
        weights: dict[Monomial, Floats] = {}
        for target, posterior in enumerate(self.posteriors):
            harmonics = posterior.spectrum.basis.harmonics
            for harmonic, weight in zip(harmonics, posterior.mean[::2], strict=True):
                if not harmonic.order:
                    monomial = tuple(i + self.circles for i in harmonic.monomial)
                    weights.setdefault(monomial, np.zeros(targets))[target] = weight
        curves: list[Curve] = []
        for wave, count in zip(waves, pieces, strict=True):
            if count:
                weights[(*wave.monomial, inputs + len(curves))] = np.eye(targets)[wave.target]
                curves.append(wave.curve(count))
        monomials = [monomial for monomial in weights if monomial]
        rows = np.array([weights[monomial] for monomial in ((), *monomials)])
        return self.data.model(Network.polynomial(inputs, tuple(monomials), rows, tuple(curves)))
