"""The change of a plant's output weights W that best explains a new recording.

The new weights are W + Σₖ θₖ Dₖ, for the directions Dₖ of `directions.py`, and θ minimises

    Σₜ wₜ rₜ(θ)² / σ²  +  Σₖ vₖ (θₖ / sₖ)²

by the damped Gauss-Newton method. Here r is the free run's residual and σ the old model's error.
The weights w and v give both terms a heavy tail: glitches count for little, and a few large changes
are likelier than many small ones. Several sizes s of the usual and the free directions compete, no
change among them, on stretches of the recording that are left out in turn.
"""

from collections.abc import Callable

import numpy as np

from rbfpso.model.ageing.directions import directions
from rbfpso.model.ageing.runs import Run, old_errors
from rbfpso.model.likelihood import fitting_weights, robust_scale
from rbfpso.model.network import Network
from rbfpso.model.stage import Flags, Floats
from rbfpso.model.state import Predictor, State

FOLDS = 4
_USUAL_SIZE = 0.03  # of a direction. The prior's tail lets a few go much further
_FREE_SIZES = (
    0.0,
    0.003,
    0.01,
    0.03,
    0.3,
    3.0,
)  # each fit starts from the last, up to no constraint
_INDEPENDENT_ERRORS = 100  # a free run's errors are slow, so all count as no more than this
_CLOSE_CALL = 1.05  # of the held-out mean square: a freer fit must gain more
_STEPS, _SMALL_GAIN, _NUDGE = 25, 1e-3, 1e-6  # of the Gauss-Newton method

WithNetwork = Callable[[Network], Predictor]


class Fit:
    """The unknowns are the θ of each direction, and then each run's shift of the hidden states."""

    def __init__(self, model: Predictor, with_network: WithNetwork, runs: list[Run]) -> None:
        self._model, self._with_network, self._runs = model, with_network, runs
        found = directions(model)
        self.directions = np.array([change for change, _ in found])
        self._spans = np.array([state.span for state in State(model).dynamics.states])
        shifts = len(runs) * len(self._spans)
        self._usual = np.array([usual for _, usual in found] + [True] * shifts)
        self._truth = np.vstack([run.truth for run in runs])
        self._units = np.ones(len(self._usual))
        self._scored = np.isfinite(self._truth + np.vstack([run.predict(model) for run in runs]))
        self._targets = np.nonzero(self._scored)[1]

        spreads = np.array([column.scale for column in model.outputs])
        errors = np.minimum(old_errors(State(model), runs), [c.span for c in model.outputs])
        self._scales = errors[self._targets]
        # A unit of θ is the direction itself, or less if that moves a run by more than its spread.
        # The effects are in units of the old errors, so those of the directions are scaled first.
        effects = self._jacobian(np.zeros(len(self._units)), self._units > 0)
        # A unit of a shift moves a run by the old error: the warm-up should be nearly right.
        effects[:, : len(found)] *= (errors / spreads)[self._targets, None]
        self._units = 1 / np.maximum(np.sqrt(np.mean(effects**2, axis=0)), 1.0)

    def network(self, theta: Floats) -> Network:
        network, count = self._model.network, len(self.directions)
        change = np.tensordot((theta * self._units)[:count], self.directions, 1)
        return network.with_output_weights(network.output_weights + change)

    def best(self) -> tuple[Floats, float, bool]:
        """θ; the held-out RMSE over the fitted one; and whether the free directions are used."""
        theta, found = np.zeros(len(self._units)), []
        is_shift = np.arange(len(theta)) >= len(self.directions)
        for usual, free in [(0.0, 0.0), *((_USUAL_SIZE, size) for size in _FREE_SIZES)]:
            sizes = np.where(is_shift, 1.0, np.where(self._usual, usual, free))
            theta, held_out, fitted = self._solve(theta, sizes)
            found.append((theta, held_out, max(np.sqrt(held_out / fitted), 1.0), free > 0))
        least = min(each[1] for each in found)
        theta, _, optimism, is_free = next(f for f in found if f[1] <= _CLOSE_CALL * least)
        return theta, optimism, is_free

    def _residuals(self, theta: Floats) -> Floats:
        model = self._with_network(self.network(theta))
        shifts = (theta * self._units)[len(self.directions) :].reshape(len(self._runs), -1)
        pairs = zip(self._runs, shifts * self._spans, strict=True)
        predicted = np.vstack([run.predict(model, shift) for run, shift in pairs])
        return (predicted - self._truth)[self._scored] / self._scales

    def _jacobian(self, theta: Floats, free: Flags) -> Floats:
        base, nudges = self._residuals(theta), _NUDGE * np.eye(len(theta))[free]
        columns = [(self._residuals(theta + nudge) - base) / _NUDGE for nudge in nudges]
        return np.reshape(columns, (len(nudges), len(base))).T

    def _weights(self, residuals: Floats) -> Floats:
        """Each target counts by its present errors, and no more than by its old ones."""
        weights = np.empty(len(residuals))
        for target in np.unique(self._targets):
            own = residuals[self._targets == target]
            scale = max(robust_scale(own), 1.0)
            share = min(_INDEPENDENT_ERRORS / len(own), 1.0)
            weights[self._targets == target] = share * fitting_weights(own, 2 * scale) / scale**2
        return weights

    def _solve(self, theta: Floats, sizes: Floats) -> tuple[Floats, float, float]:
        """Damped Gauss-Newton from θ. Returns θ, and the held-out and the fitted mean square."""
        free = sizes > 0
        residuals = self._residuals(theta)

        def step(jacobian: Floats, weights: Floats, damping: float = 0.0) -> Floats:
            curvature = jacobian.T * weights @ jacobian + np.diag(precision)
            slope = jacobian.T @ (weights * residuals) + precision * theta[free]
            damped = curvature + damping * np.diag(np.diag(curvature))
            return -np.linalg.solve(damped, slope).astype(float)

        for _ in range(_STEPS):
            jacobian, weights = self._jacobian(theta, free), self._weights(residuals)
            precision = fitting_weights(theta[free], sizes[free]) / sizes[free] ** 2
            cost = weights @ residuals**2 + precision @ theta[free] ** 2
            for damping in (0.0, *np.logspace(-6, 2, 9)):
                tried = theta.copy()
                tried[free] += step(jacobian, weights, damping)
                left = self._residuals(tried)
                if (new_cost := weights @ left**2 + precision @ tried[free] ** 2) < cost:
                    theta, residuals = tried, left
                    break
            if not new_cost < (1 - _SMALL_GAIN) * cost:
                break

        # One Gauss-Newton step without a stretch shows what the others predict for it.
        held_out = residuals.copy()
        for rows in np.array_split(np.arange(len(residuals)), FOLDS):
            others = weights * ~np.isin(np.arange(len(residuals)), rows)
            held_out[rows] += jacobian[rows] @ step(jacobian, others)
        return theta, self._mean_square(held_out, weights), self._mean_square(residuals, weights)

    def _mean_square(self, residuals: Floats, weights: Floats) -> float:
        """The geometric mean over the targets."""
        sums, totals = (np.bincount(self._targets, w) for w in (weights * residuals**2, weights))
        return float(np.exp(np.log(sums[totals > 0] / totals[totals > 0] + _NUDGE).mean()))
