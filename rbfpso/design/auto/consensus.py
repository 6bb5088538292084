"""Teaching one network what several agree on.

Networks from different starts err in different ways, so their median beats any one of them.
Made-up rows between the measured ones, labelled by that median, pass most of the gain on.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rbfpso.design.auto.draft import Draft
from rbfpso.design.auto.objective import RowErrors

_MADE_UP_ROWS = 1000
_SWAPPED = 0.25  # the share of a made-up row's inputs that come from a second row
_HEFT = 6.0  # of all the made-up rows against all the measured ones, if the teachers agreed
_DISCORD = 10.0  # a row's weight halves where the teachers' variance is a tenth of the noise
_PLENTY = 6.0  # values a parameter, past which the measured rows soon need no help


def with_consensus(
    rows: RowErrors, teachers: Sequence[Draft], parameters: int, rng: np.random.Generator
) -> RowErrors:
    """The rows, and made-up ones that count for less where the teachers differ."""
    # Each is a measured row with some of its inputs from another, so set points stay set points.
    first, second = rng.integers(len(rows), size=(2, _MADE_UP_ROWS))
    swapped = rng.random((len(rows.u), _MADE_UP_ROWS)) < _SWAPPED
    u = np.where(swapped, rows.u[:, second], rows.u[:, first])
    answers = np.array([teacher(u) for teacher in teachers])
    fitted = np.median([teacher(rows.u[:, first]) for teacher in teachers], axis=0)
    noise = np.mean((fitted - rows.t[:, first]) ** 2) + 1e-30
    discord = answers.var(axis=0).mean(axis=0) / noise
    need = min(1.0, _PLENTY * parameters / rows.count) ** 3
    share = _HEFT * need * len(rows) / _MADE_UP_ROWS / (1 + _DISCORD * discord)
    made_up = rows.joined(RowErrors(u, np.median(answers, axis=0)))
    return replace(made_up, trust=np.append(np.ones(len(rows)), np.sqrt(share)))
