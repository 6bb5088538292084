"""Correcting a model that has no population from a few new rows.

The weights again get a Gaussian prior, now of the ways in which a sensor drifts: its zero, its
gain, its inputs' zeros and gains, and anything else. How large each is must come from the same few
rows, so the answer is the mean over many guesses, each weighted by its marginal likelihood.
"""

from dataclasses import replace

import numpy as np

from rbfpso.errors import RbfpsoError
from rbfpso.model.calibration import Update
from rbfpso.model.network import Network
from rbfpso.model.scaling import InputStage, Output, OutputStage
from rbfpso.model.stage import Floats

_GUESSES = 256
_PROBES = 512
_LEAST_NOISE = 1e-5  # of a standardised target
_NOISE_ROWS = 6.0  # how many rows' worth of say the model's old error has


def corrected(
    inputs: InputStage, network: Network, outputs: tuple[Output, ...], x: Floats, y: Floats
) -> tuple[Network, tuple[Output, ...], Floats, Floats]:
    """The new network and outputs; how many times the error has grown; and the RMSE to expect."""
    if (y[:, [column.log for column in outputs]] <= 0).any():
        raise RbfpsoError("this model takes the log of a target, which must then be positive")
    rng, stage = np.random.default_rng(0), OutputStage(outputs)
    probes = rng.uniform(-1, 1, (x.shape[1], _PROBES))
    noise = np.clip([column.rmse / column.scale for column in outputs], _LEAST_NOISE, 1)
    new, errors = _posterior(network, inputs.forward(x.T), stage.scaled(y.T), noise, probes, rng)
    before, after = network.forward(probes), new.forward(probes)
    changed = []
    for column, old, now, measured in zip(outputs, before, after, y.T, strict=True):
        # The range takes in where its ends have moved to, and no guarantee outlives the weights.
        alone, slope = OutputStage([column]), np.cov(old, now)[0, 1] / (old.var() + 1e-30)
        ends = now.mean() + slope * (alone.scaled(np.array([column.range])) - old.mean())
        values = np.concatenate([column.range, alone.forward(ends)[0], measured])
        span = Output.standardising(column.name, values).range
        unproven = replace(column, worst_error=None, max_error=None, increasing=(), decreasing=())
        changed.append(replace(unproven, range=span))
    slopes = np.sqrt(np.mean(stage.jacobian(after).sum(axis=0) ** 2, axis=1))
    return new, tuple(changed), errors / noise, errors * slopes


def stretched(bar: Output, factor: float) -> Output:
    """An error bar's output, times `factor`."""
    *ends, offset = (
        (factor * np.array([*bar.range, *bar.bounds, bar.offset])).astype(np.float32).tolist()
    )
    return replace(bar, range=(ends[0], ends[1]), bounds=(ends[2], ends[3]), offset=offset)


def _posterior(
    network: Network,
    z: Floats,
    t: Floats,
    noise: Floats,
    probes: Floats,
    rng: "np.random.Generator",
) -> tuple[Network, Floats]:
    """The mean network and its RMSE. Weights that are zero stay so, and so does its cost."""
    basis, at_probes, slopes = network.basis(z), network.basis(probes), network.jacobian(probes)
    weights, errors = network.output_weights.copy(), np.empty(len(t))
    for output, old in enumerate(network.output_weights.T):
        free = (old != 0) | (np.arange(len(old)) == 0)
        each, box = np.eye(free.sum()), at_probes[free]
        # What a drifting input does to the output, as nearly as these weights can follow it.
        effects = np.vstack([slopes[output], slopes[output] * probes])
        inputs = np.linalg.solve(box @ box.T + 1e-3 * each, box @ effects.T).T
        kinds = np.array([ways.T @ ways for ways in (each[:1], old[None, free], inputs, each)])
        sizes = np.exp(rng.uniform(np.log(0.01), -np.log(min(noise[output], 0.1)), (_GUESSES, 4)))
        residuals, moments = (t[output] - old @ basis) / noise[output], box @ box.T / _PROBES
        # A triangle with the same sums of products stands for any number of rows.
        triangle = np.linalg.qr(np.vstack([basis[free], residuals]).T).R.T
        guesses = []
        for size in sizes:  # in units of the noise, whose own size is integrated out
            variances, directions = np.linalg.eigh(np.tensordot(size**2, kinds, 1))
            modes = (directions * np.sqrt(np.maximum(variances, 0))).T
            update = Update.of(modes @ triangle[:-1], triangle[-1])
            variance = (_NOISE_ROWS + update.misfit) / (_NOISE_ROWS + len(residuals))
            square = variance * (1 + np.sum(update.covariance * (modes @ moments @ modes.T)))
            deviance = update.deviance(len(residuals), _NOISE_ROWS)
            guesses.append((deviance, update.mean @ modes, square))
        deviances, changes, squares = map(np.array, zip(*guesses, strict=True))
        shares = np.exp((deviances.min() - deviances) / 2)
        change = np.average(changes, axis=0, weights=shares)
        squares += np.vecdot((changes - change) @ moments, changes - change)
        weights[free, output] += noise[output] * change
        errors[output] = noise[output] * np.average(squares, weights=shares) ** 0.5
    return network.with_output_weights(weights), errors
