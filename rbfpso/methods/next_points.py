"""The points to measure next: those that would lower a model's expected error most.

The unknown part of the true curve is taken to be a Gaussian process with the covariance

    k(x, x′) = a(x) · a(x′) · c(x, x′).

Here c is the posterior covariance of a stationary Matérn process, given the inputs measured so far,
and says how far a measurement's benefit reaches. In each gap between those inputs, the amplitude a
gives k the variance of the predictive distribution, which is large where the curve is hard to
follow, as at a knee; half of it is then moved to where the rows themselves bend most. A new reading
at p, with noise variance n(p), lowers the mean square error by

    Σₓ weight(x) · k(x, p)² / (k(p, p) + n(p))

whatever its value turns out to be (Cohn, Ghahramani and Jordan, "Active learning with statistical
models", 1996). Points are chosen one at a time by that, and then each is exchanged for a better one
given all the others. Several targets add their gains as shares of their present errors.
"""

import warnings
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import solve_triangular
from scipy.spatial.distance import cdist
from threadpoolctl import threadpool_limits

from rbfpso.errors import RbfpsoError
from rbfpso.evaluate.binding import Tell, read_measurements
from rbfpso.fit.repeats import averaged, farthest_first, sampled
from rbfpso.fit.training_set import Rows, TrainingSet, static_rows
from rbfpso.methods.auto.few_points import has_few_points
from rbfpso.methods.posterior.ensemble import Ensemble
from rbfpso.methods.predictive import Prediction
from rbfpso.model import Floats, Ints, Model
from rbfpso.model.columns import has_angles
from rbfpso.model.population import shortest_decimal, tidied
from rbfpso.model.scaling import wrapped

MOST_SUGGESTIONS = 200
_CANDIDATES = 1000  # places that may be suggested; the error is averaged over the same ones
_MOST_MEASURED = 400  # set points: more are merged with their neighbours
_EXCHANGE_ROUNDS = 3
_STEPS_IN_GAP = 24  # a finer choice gains nothing, unless very many points are wanted
_MOST_DIMENSIONS = 3  # a gap stands for its length to this power at most, or one would outweigh all
_LENGTH = 2.0  # of the kernel, in ranges of an input: so long that only its smoothness matters
_LEAST_VARIANCE = 1e-12  # of a target's span squared: rounding blurs any smaller one
_SAME = 1e-5  # of a span: rows that are nearer are readings of one set point
_TIE = 1e-3  # squared distances that differ by a smaller share are equal


def suggest(
    model: Model, data: Any, n: int = 1, *, tell: Tell = warnings.warn, **reading: Any
) -> pd.DataFrame:
    """The n points most worth measuring next: their inputs, and the targets to expect there.

    `data` is what has been measured so far, as a data frame or a file. The other keywords are the
    options on how to read one.
    """
    if not (isinstance(n, Integral) and 1 <= n <= MOST_SUGGESTIONS):
        raise RbfpsoError(f"suggest gives from 1 to {MOST_SUGGESTIONS} points, not {n!r}")
    if model.dynamics:
        raise RbfpsoError("suggest takes a model without lags: a plant needs a record, not points")
    if model.population:
        raise RbfpsoError("for a model with units, calibrate --plan gives the points to measure")
    dataset, _, remarks = read_measurements(model, data, reading)
    for remark in remarks:
        tell(remark)
    with threadpool_limits(1):
        points = next_points(model, static_rows(dataset), int(n))
    return pd.DataFrame(points, columns=[*model.input_names, *model.output_names])


def next_points(model: Model, rows: Rows, count: int) -> Floats:
    """[count, inputs + outputs], in rising order of the inputs."""
    data = TrainingSet.of(model.input_names, model.output_names, rows)
    region = _Region(model, rows.x, rows.y)
    x, gap, volumes = region.candidates(count)
    # Where the rows are many, or go round, the model's own error bars say where it is least sure.
    ensemble = Ensemble(rows) if has_few_points(data) and not has_angles(model) else None
    mean, model_std, noise = ensemble(x) if ensemble else _from_error_bars(model, rows, x)
    slopes = np.linalg.norm(model.jacobian(x) * np.ptp(rows.x, axis=0), axis=2)

    processes = []
    for k, span in enumerate(np.ptp(rows.y, axis=0)):
        noise_variance = (np.median(noise[:, k]) / span) ** 2
        covariance = region.posterior(x, noise_variance)
        variances = model_std[:, k] ** 2 + _LEAST_VARIANCE * span**2
        if ensemble:
            gains = (np.bincount(gap, variances) / np.bincount(gap, covariance.diagonal()))[gap]
            # A few points can mislead the fits, so half of the variance goes where the rows bend.
            bends, errors = region.bends(x, k, noise_variance), volumes * covariance.diagonal()
            gains = (gains + bends * (errors @ gains) / (errors @ bends or 1)) / 2
        else:
            gains = span**2 * variances / np.median(variances)
        covariance *= np.sqrt(np.outer(gains, gains))
        # A rig may sweep an input or the target, so half of the weight is spread evenly along each.
        along_target = volumes * slopes[:, k]
        weights = volumes / volumes.sum() + along_target / (along_target.sum() or 1)
        noises = np.maximum(noise[:, k] ** 2, _LEAST_VARIANCE * gains)
        processes.append(_Process(covariance, noises, weights / (weights @ covariance.diagonal())))

    chosen = np.sort(_best_design(processes, count))
    return np.hstack([x, tidied(mean)])[chosen]


def _from_error_bars(model: Model, rows: Rows, x: Floats) -> Prediction:
    mean, status = model.forward(x)
    noise = rows.rmse(model) + np.zeros_like(mean)
    return Prediction(mean, model.std(x, status) if model.error_bars else noise, noise)


class _Region:
    """What the rows cover: the gaps between neighbouring set points.

    Two are neighbours if the sphere between them holds no third (Gabriel's graph), so a gap never
    crosses a hollow in the data, as their convex hull would.
    """

    def __init__(self, model: Model, x: Floats, y: Floats) -> None:
        self._model, self._spans = model, np.ptp(x, axis=0)
        used = model.network.used_inputs & (self._spans > 0)
        self._varied = np.flatnonzero(used if used.any() else self._spans > 0)
        places = self._places_of(x)

        def distances(row: int) -> Floats:
            return np.abs(places - places[row]).max(axis=1)

        # A grid has many rows at equal distances, and the order of the file must not pick one.
        order = np.lexsort(x.T)
        x, places = x[order], places[order]
        first, cell = farthest_first(distances, np.full(len(x), np.inf), _MOST_MEASURED, _SAME)
        self._x, self._places, self._readings = x[first], places[first], np.bincount(cell)
        self._y = averaged(y[order], cell, np.ones(len(y)))

    def _places_of(self, x: Floats) -> Floats:
        """[rows, coordinates]: each input spans 1, and an angle is a point on a circle."""
        coordinates = []
        for i in self._varied:
            if period := self._model.inputs[i].period:
                turn = 2 * np.pi * x[:, i] / period
                coordinates += [np.cos(turn) / 2, np.sin(turn) / 2]
            else:
                coordinates.append(x[:, i] / self._spans[i])
        return np.transpose(coordinates)

    def _neighbours(self) -> tuple[Ints, Ints]:
        """A third point on the very sphere parts two only on a circle, where all would be so."""
        squares = cdist(self._places, self._places, "sqeuclidean")
        np.fill_diagonal(squares, np.inf)
        detours = np.array([(row + squares).min(axis=1) for row in squares])
        least_detours = squares * (1 + _TIE if has_angles(self._model) else 1 - _TIE)
        first, second = np.nonzero(np.triu(detours >= least_detours, 1))
        return first, second

    def candidates(self, count: int) -> tuple[Floats, Ints, Floats]:
        """Points in the gaps, [candidates, inputs], in tidy numbers and in rising order.

        With them come each one's gap, numbered from 0, and the volume that it stands for.
        """
        first, second = self._neighbours()
        kept = sampled(np.arange(len(first)), _CANDIDATES)
        first, second, finest = first[kept], second[kept], max(_STEPS_IN_GAP, count)
        each = min(_CANDIDATES // len(kept), finest)
        gap = np.arange(len(kept)).repeat(each)
        steps = (self._x[second] - self._x[first])[gap]
        periods = {i: column.period for i, column in enumerate(self._model.inputs) if column.period}
        for i, period in periods.items():
            steps[:, i] = wrapped(steps[:, i], -period / 2, period)
        shares = np.tile(np.arange(0.5, each) / each, len(kept))[:, None]
        x = self._model.stages[0].wrapped((self._x[first][gap] + shares * steps).T).T

        # An input that is the same at both ends of a gap keeps its value, as does a switch.
        x = np.array(np.vectorize(shortest_decimal)(x, np.abs(steps) / (2 * finest + 1)))
        is_switch = np.isin(self._x, (0, 1)).all(axis=0)
        x = np.where(is_switch, np.rint(x), x)

        lengths = np.linalg.norm(self._places[second] - self._places[first], axis=1)
        # The ends of an arc are neighbours, though the data do not cover what is between them.
        inside = np.ones(len(x), bool)
        for i in periods:
            low, high = self._model.inputs[i].range
            inside &= (low <= x[:, i]) & (x[:, i] <= high)
        order = np.flatnonzero(inside)[np.lexsort(x[inside].T[::-1])]
        volumes = lengths[gap[order]] ** min(len(self._varied), _MOST_DIMENSIONS)
        return x[order], np.unique(gap[order], return_inverse=True)[1], volumes

    def _covariance(self, noise_variance: float) -> Floats:
        """Of the set points' mean readings."""
        noises = np.maximum(noise_variance / self._readings, _LEAST_VARIANCE)
        return _matern(self._places, self._places) + np.diag(noises)

    def bends(self, x: Floats, target: int, noise_variance: float) -> Floats:
        """[rows]: how far the set points near each stray from what the others predict.

        That is their squared leave-one-out residual, in standard deviations of the process, about
        a plane through them all. Nearer ones count more, by the inverse square of the distance.
        """
        precision = np.linalg.inv(self._covariance(noise_variance))
        plane = np.column_stack([np.ones(len(self._places)), self._places])
        along = precision @ plane
        precision -= along @ np.linalg.pinv(plane.T @ along) @ along.T
        squares = (precision @ self._y[:, target]) ** 2 / np.maximum(precision.diagonal(), _SAME)
        nearness = 1 / (cdist(self._places_of(x), self._places, "sqeuclidean") + _SAME**2)
        return nearness @ squares / nearness.sum(axis=1)

    def posterior(self, x: Floats, noise_variance: float) -> Floats:
        """[rows, rows]: c, for a process of variance 1 whose readings have this noise."""
        places = self._places_of(x)
        root = np.linalg.cholesky(self._covariance(noise_variance))
        explained = solve_triangular(root, _matern(self._places, places), lower=True)
        unexplained = _matern(places, places) - explained.T @ explained
        return unexplained + _LEAST_VARIANCE * np.eye(len(x))


def _matern(first: Floats, second: Floats) -> Floats:
    """Of smoothness 3/2, whose posterior mean is nearly a cubic spline."""
    distances = np.sqrt(3) * cdist(first, second) / _LENGTH
    return (1 + distances) * np.exp(-distances)


@dataclass(frozen=True, eq=False)
class _Process:
    """One target at the candidates. The weights make its present mean square error 1."""

    covariance: Floats
    noises: Floats
    weights: Floats

    @cached_property
    def _weighted_square(self) -> Floats:
        return self.covariance @ (self.weights[:, None] * self.covariance)

    def gains(self, chosen: list[int]) -> Floats:
        """[candidates]: what a reading at each would save, after those at the `chosen`.

        Those leave the covariance K − G K[chosen], with the gain G = K[:, chosen] S⁻¹, where S is
        their own covariance with noise. Expanding its square avoids forming it.
        """
        k, square, among = self.covariance, self._weighted_square, np.ix_(chosen, chosen)
        gain = np.linalg.solve(k[among] + np.diag(self.noises[chosen]), k[chosen])
        savings = square.diagonal() + ((square[among] @ gain - 2 * square[chosen]) * gain).sum(0)
        variances = np.maximum(k.diagonal() - (gain * k[chosen]).sum(axis=0), 0)
        return savings / (variances + self.noises)


def _best_design(processes: list[_Process], count: int) -> list[int]:
    """The chosen candidates. None is repeated until all have been used."""

    def best_beside(chosen: list[int]) -> int:
        gains = np.sum([process.gains(chosen) for process in processes], axis=0)
        uses = np.bincount(chosen, minlength=len(gains))
        return int(np.where(uses > uses.min(), -np.inf, gains).argmax())

    chosen: list[int] = []
    for _ in range(count):
        chosen.append(best_beside(chosen))
    for _ in range(_EXCHANGE_ROUNDS * count):
        chosen = [*chosen[1:], best_beside(chosen[1:])]
    return chosen
