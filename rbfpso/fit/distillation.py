"""Passing on to one model what an ensemble of models agrees on.

Models from different starts err in different ways, so their median beats any one of them. Made-up
rows between the measured ones, labelled by that median, pass most of the gain on to a single model
(Buciluă, Caruana and Niculescu-Mizil, "Model compression", 2006). Together they weigh

    weight · need · (the measured rows' weight),    need = min(1, 6 · parameters / values)³,

less where the ensemble's members disagree. Arrays are [columns, rows].
"""

from collections.abc import Sequence

import numpy as np

from rbfpso.fit.draft import Draft
from rbfpso.fit.layout import Layout
from rbfpso.fit.objective import RowErrors
from rbfpso.model import Reals

_MADE_UP_ROWS = 1000  # bounds the time that they add to tuning
_SWAPPED = 0.25  # the share of a made-up row's inputs that come from a second row
_TRIES = 6  # swaps drawn for each, of which the most plausible is kept
_DISAGREEMENT = 10.0  # a row's weight halves where the members' variance is a tenth of the noise
_PLENTY = 6.0  # values a parameter, past which the measured rows soon need no help
_LEAST_WEIGHT = 0.1  # of the measured rows': lighter made-up rows are not worth their time


def with_made_up_rows(
    rows: RowErrors,
    members: Sequence[Draft],
    weight: float,
    rng: np.random.Generator,
) -> RowErrors:
    """The rows, and made-up ones that weigh up to `weight` times as much in all."""
    parameters = float(np.median([Layout(member).size for member in members]))
    need = min(1.0, _PLENTY * parameters / rows.count) ** 3
    if need * weight < _LEAST_WEIGHT:
        return rows
    u = np.hstack([rows.u, _made_up(rows.u, rng)])
    answers = np.array([member(u) for member in members])  # [members, outputs, rows]
    at_rows, labels = np.hsplit(np.median(answers, axis=0), [len(rows)])
    noise = np.mean((at_rows - rows.t) ** 2) + 1e-30
    disagreement = answers[:, :, len(rows) :].var(axis=0).mean(axis=0) / noise
    shares = weight * need / _MADE_UP_ROWS / (1 + _DISAGREEMENT * disagreement)
    return rows.joined(RowErrors(u[:, len(rows) :], labels, shares * rows.weights.sum()))


def _made_up(u: Reals, rng: np.random.Generator) -> Reals:
    """Measured rows with some inputs from another row, so that set points stay set points.

    Inputs that move together in the data tend to be swapped together, which keeps a row plausible.
    """
    moments = np.stack([u, u * u])
    moments -= moments.mean(axis=2, keepdims=True)
    moments /= np.linalg.norm(moments, axis=2, keepdims=True) + 1e-30
    ties = ((moments @ moments.transpose(0, 2, 1)) ** 2).sum(axis=0)  # squared correlations
    swaps = rng.random((_TRIES, _MADE_UP_ROWS, len(u))) < _SWAPPED
    broken = ((swaps @ ties) * ~swaps).sum(axis=2)
    broken[swaps.all(axis=2) | ~swaps.any(axis=2)] = np.inf  # these only copy a row
    swapped = swaps[broken.argmin(axis=0), np.arange(_MADE_UP_ROWS)].T
    first, second = rng.integers(u.shape[1], size=(2, _MADE_UP_ROWS))
    return np.where(swapped, u[:, second], u[:, first])
