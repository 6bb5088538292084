"""Correcting a model that has no population from a few new rows.

An output is linear in its weights, t = w·φ(z), so the change in them is a Bayesian linear
regression on the new rows' residuals r, in units of the model's old error:

    r = Δw·φ(z) + noise,    Δw ~ N(0, Σₖ sₖ² Kₖ).

The four Kₖ are the ways in which a sensor drifts: its zero, its gain, its inputs' zeros and gains,
and anything else. Their sizes sₖ must come from the same few rows, so the answer is the mean over
many draws of them, each weighted by its marginal likelihood. The noise's own size is integrated out
(Bishop, Pattern Recognition and Machine Learning, sections 3.3 and 3.5).

Before that, each row is judged by what the others predict for it, with the likelihood of
`rbfpso.model.likelihood`. A typing error would otherwise pass for a drift of the fourth kind.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from rbfpso.errors import RbfpsoError
from rbfpso.model.calibration import Update
from rbfpso.model.curve_changes import curve_changes, with_changes
from rbfpso.model.curves import Phase
from rbfpso.model.likelihood import DECIMAL_SLIPS, mistaken, robust_scale, soundness
from rbfpso.model.network import Network
from rbfpso.model.scaling import Input, InputStage, Output, OutputStage, differences
from rbfpso.model.stage import Flags, Floats, Ints
from rbfpso.names import listing

_DRAWS = 256  # of the four sizes, evenly in their logarithms
_SMALLEST_DRIFT = 0.01  # of the noise; the largest is the target's own spread
_PROBES = 512  # points in the box of the inputs, over which errors are averaged
_LEAST_NOISE = 1e-5  # of a standardised target
_NOISE_ROWS = 6.0  # how many rows' worth of say the model's old error has
_JUDGED_VALUES = 250_000  # draws x rows: with many rows, the likeliest draws stand for all
_JUDGING_ROWS = 10_000  # a sample of so many predicts any row as well as all would
_BLOCK_ROWS = 2000  # few enough to stay in the cache
_TRIMMING_ROUNDS = 3  # each keeps the tenth of the rows that fit worst from judging the others
_HARMFUL = 3.0  # times the present error: a correction that may err by so much is refused


class Correction(NamedTuple):
    network: Network
    outputs: tuple[Output, ...]
    growth: Floats  # [outputs]: how many times the error has grown
    expected: Floats  # [outputs]: the RMSE to expect, in the user's units
    kept: Flags  # [rows]
    notes: list[str]  # they name the other rows


def correction(
    inputs: tuple[Input, ...],
    network: Network,
    outputs: tuple[Output, ...],
    x: Floats,
    y: Floats,
    numbers: Ints,
) -> Correction:
    """From x, [rows, inputs], and y, [rows, outputs]. Notes call the rows by their `numbers`."""
    for column, values in zip(outputs, y.T, strict=True):
        if not (transform := column.transform).admits(values).all():
            raise RbfpsoError(
                f"this model takes the {transform.name} of {column.name!r}, "
                f"which must then be above {transform.edge:g}"
            )
    scaling, stage, rng = InputStage(inputs), OutputStage(outputs), np.random.default_rng(0)
    # A clamped input gives the answer at its limit, so such a row would only measure the clamp.
    wrapped = scaling.wrapped(x.T)
    within = (scaling.clamped(wrapped) == wrapped)[network.used_inputs].all(axis=0)
    if not within.any():
        raise RbfpsoError("every row has an input beyond the model's limits; train a new model")
    z, y = scaling.forward(x[within].T), y[within]
    noise = np.clip([column.rmse / column.scale for column in outputs], _LEAST_NOISE, 1)
    residuals, slipped = (each / noise[:, None] for each in _residuals(network, outputs, z, y))

    probes = rng.uniform(-1, 1, (len(inputs), _PROBES))
    periodic = np.array(
        [*(bool(c.period) for c in inputs), *(isinstance(d, Phase) for d in network.derived)]
    )
    drifts = [_Drift(network, k, periodic, probes, noise[k], rng) for k in range(len(outputs))]
    wrong = np.any([d.mistakes(z, residuals[k], slipped[:, k]) for k, d in enumerate(drifts)], 0)
    new, growth = network, np.empty(len(outputs))
    for k, drift in enumerate(drifts):
        change, growth[k] = drift.posterior(z[:, ~wrong], residuals[k, ~wrong])
        new = drift.applied(new, noise[k] * change)
        if growth[k] > _HARMFUL * max(robust_scale(residuals[k]), _HARMFUL):
            raise RbfpsoError(
                f"the rows contradict one another on {outputs[k].name!r}, so a correction could "
                "make the model worse; check them for typing errors, or measure more"
            )

    before, after = network.forward(probes), new.forward(probes)
    changed = tuple(map(_moved, outputs, before, after, y[~wrong].T))
    units = np.sqrt(np.mean(stage.jacobian(after).sum(axis=0) ** 2, axis=1))
    left_out = {
        "an input is beyond the model's limits": numbers[~within],
        "the other rows contradict them": numbers[within][wrong],
    }
    notes = [
        f"left out because {why}: data rows {listing(rows.tolist())}"
        for why, rows in left_out.items()
        if len(rows)
    ]
    kept = np.isin(numbers, numbers[within][~wrong])
    return Correction(new, changed, growth, growth * noise * units, kept, notes)


def stretched(bar: Output, factor: float) -> Output:
    """An error bar's output, times `factor`."""
    *ends, offset = (
        (factor * np.array([*bar.range, *bar.bounds, bar.offset])).astype(np.float32).tolist()
    )
    return replace(bar, range=(ends[0], ends[1]), bounds=(ends[2], ends[3]), offset=offset)


def _residuals(
    network: Network, outputs: tuple[Output, ...], z: Floats, y: Floats
) -> tuple[Floats, Floats]:
    """Standardised, [outputs, rows]; and with each decimal slip undone, [slips, outputs, rows]."""
    stage, t = OutputStage(outputs), network.forward(z)
    predicted, is_angle = stage.unscaled(t).T, [bool(column.period) for column in outputs]

    def residuals(y: Floats) -> Floats:
        nearest_turn = predicted - differences(outputs, predicted, y)
        return stage.scaled(np.where(is_angle, nearest_turn, y).T) - t

    return residuals(y), np.array([residuals(factor * y) for factor in DECIMAL_SLIPS])


def _moved(column: Output, before: Floats, after: Floats, measured: Floats) -> Output:
    """With a range that takes in where its ends have moved to. No guarantee outlives the weights.

    `before` and `after` are its standardised values at the probes.
    """
    column = replace(
        column, worst_error=None, max_error=None, increasing=(), decreasing=(), relative=False
    )
    column = replace(column, pins=(), worst_share=None)
    if column.period:
        return column
    alone, slope = OutputStage([column]), np.cov(before, after)[0, 1] / (before.var() + 1e-30)
    ends = after.mean() + slope * (alone.scaled(np.array([column.range])) - before.mean())
    values = np.concatenate([column.range, alone.forward(ends)[0], measured])
    return replace(column, range=Output.standardising(column.name, values).range)


class _Drift:
    """The prior on one output's drift, and what rows tell of it. Residuals are [rows].

    Its columns φ are the rows of `Network.basis` whose weights are not zero, so that the model
    costs what it did, and then the changes to its curves. A weight that turns an angle into an
    angle is held, or the output would jump where the input wraps.
    """

    def __init__(
        self,
        network: Network,
        output: int,
        periodic: Flags,
        probes: Floats,
        noise: float,
        rng: "np.random.Generator",
    ) -> None:
        self._network, self._output = network, output
        self._changes = curve_changes(network, output, periodic)
        old = network.output_weights[:, output]
        wraps = [periodic[list(monomial)].any() for monomial in network.monomials]
        self._free = (old != 0) & ~np.array([False, *wraps, *[False] * network.nodes])
        self._free[0] = True
        box = self._columns(probes)
        self._moments, each = box @ box.T / _PROBES, np.eye(len(box))
        # What a drifting input does to the output, as nearly as these columns can follow it.
        slopes = network.jacobian(probes)[output]
        effects = np.vstack([slopes, slopes * probes])
        of_inputs = np.linalg.solve(box @ box.T + 1e-3 * each, box @ effects.T).T
        of_gain = np.append(old[self._free], np.zeros(len(self._changes)))[None]
        kinds = np.array([ways.T @ ways for ways in (each[:1], of_gain, of_inputs, each)])
        largest = 1 / min(noise, 0.1)
        sizes = np.exp(rng.uniform(np.log(_SMALLEST_DRIFT), np.log(largest), (_DRAWS, len(kinds))))
        variances, directions = np.linalg.eigh(np.tensordot(sizes**2, kinds, 1))
        # [draws, modes, columns]: Δw = a·modes, where a is standard normal.
        self._modes = (directions * np.sqrt(np.maximum(variances, 0))[:, None]).mT

    def posterior(self, z: Floats, residuals: Floats) -> tuple[Floats, float]:
        """The mean Δw, and the RMSE to expect after it, both in units of the old error."""
        update, deviances = self._updates(self._columns(z), residuals)
        variances = (_NOISE_ROWS + update.misfit) / (_NOISE_ROWS + len(residuals))
        of_modes = self._modes @ self._moments @ self._modes.mT
        squares = variances * (1 + np.sum(update.covariance * of_modes, axis=(1, 2)))
        changes = (update.mean[:, None] @ self._modes)[:, 0]
        shares = np.exp((deviances.min() - deviances) / 2)
        change = np.average(changes, axis=0, weights=shares)
        squares += np.vecdot((changes - change) @ self._moments, changes - change)
        return change, float(np.average(squares, weights=shares) ** 0.5)

    def applied(self, network: Network, change: Floats) -> Network:
        of_weights, of_curves = np.split(change, [self._free.sum()])
        weights = network.output_weights.copy()
        weights[self._free, self._output] += of_weights
        network = network.with_output_weights(weights)
        gains = network.linear[network.n_inputs :, self._output]
        changes = [replace(each, gain=float(gains[each.place])) for each in self._changes]
        return with_changes(network, changes, of_curves)

    def mistakes(self, z: Floats, residuals: Floats, slipped: Floats) -> Flags:
        """[rows]. Two mistakes could hide each other, so the worst rows are first trimmed away."""
        if len(residuals) < 3:  # of two rows that disagree, either may be the wrong one
            return np.zeros(len(residuals), bool)
        columns, trusted = self._columns(z), np.zeros(len(residuals), bool)
        judges = np.random.default_rng(0).permutation(len(residuals))[:_JUDGING_ROWS]
        trusted[judges] = True
        for _ in range(min(_TRIMMING_ROUNDS, len(judges) // 3)):
            surprise = self._predictions(columns[:, judges], residuals[judges], trusted[judges])[2]
            surprise[~trusted[judges]] = -np.inf
            trusted[judges[np.argsort(-surprise)[: 1 + len(judges) // 10]]] = False
        predicted, scales = self._predictions(columns, residuals, trusted)[:2]
        scales *= max(robust_scale((residuals - predicted) / scales), 1)
        freedom = _NOISE_ROWS + trusted.sum()
        weights = soundness(
            residuals - predicted, scales, freedom=freedom, slipped=slipped - predicted
        )
        return mistaken(weights)

    def _predictions(
        self, columns: Floats, residuals: Floats, trusted: Flags
    ) -> tuple[Floats, Floats, Floats]:
        """What the other trusted rows say of each: a mean, a deviation, and −2 ln of its density.

        For each draw, leaving a row out follows from its leverage, with no second fit.
        """
        update, deviances = self._updates(columns[:, trusted], residuals[trusted])
        draws = np.argsort(deviances)[: 1 + _JUDGED_VALUES // len(residuals)]
        h = self._modes[draws] @ columns  # [draws, modes, rows]
        spread = (update.covariance[draws] @ h * h).sum(axis=1)
        unexplained = np.maximum(1 - trusted * spread, 1e-12)
        left = residuals - (update.mean[draws, None] @ h)[:, 0]
        misfit = update.misfit[draws, None]
        misfit_without = np.maximum(misfit - trusted * left**2 / unexplained, 0)
        rows = _NOISE_ROWS + trusted.sum()
        deviance_without = (
            deviances[draws, None]
            - rows * np.log(_NOISE_ROWS + misfit)
            + (rows - trusted) * np.log(_NOISE_ROWS + misfit_without)
            + np.log(unexplained)
        )
        least = deviance_without.min(axis=0)
        shares = np.exp((least - deviance_without) / 2)
        means = residuals - left / unexplained
        variances = (1 + spread / unexplained) * (_NOISE_ROWS + misfit_without) / (rows - trusted)
        mean = np.average(means, axis=0, weights=shares)
        variance = np.average(variances + (means - mean) ** 2, axis=0, weights=shares)
        return mean, np.sqrt(variance), 2 * np.log(shares.sum(axis=0)) - least

    def _updates(self, columns: Floats, residuals: Floats) -> tuple[Update, Floats]:
        """For every draw: the regression, and −2 ln of its marginal likelihood."""
        # A triangle with the same sums of products stands for any number of rows.
        triangle = np.zeros((len(columns) + 1, 0))
        for start in range(0, len(residuals), _BLOCK_ROWS):
            block = slice(start, start + _BLOCK_ROWS)
            more = np.hstack([triangle, np.vstack([columns[:, block], residuals[block]])])
            triangle = np.transpose(np.linalg.qr(more.T, mode="r"))
        update = Update.of(self._modes @ triangle[:-1], triangle[-1])
        return update, update.deviance(len(residuals), _NOISE_ROWS)

    def _columns(self, z: Floats) -> Floats:
        variables = self._network.variables(z)
        of_curves = [change.shape.forward(variables) for change in self._changes]
        return np.vstack([self._network.basis(z)[self._free], *of_curves])
