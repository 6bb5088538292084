"""Teaching one network what several agree on.

Networks from different starts err in different ways, so their median beats any one of them.
Made-up rows between the measured ones, labelled by that median, pass most of the gain on.
"""

from collections.abc import Sequence

import numpy as np

from rbfpso.design.auto.draft import Draft
from rbfpso.design.auto.objective import RowErrors

MADE_UP_ROWS = 1000
SWAP = 0.25
HEFT = 6.0  # of all the made-up rows, against all the measured ones
DISCORD = 10.0
PLENTY = 6.0
POW = 1


def with_consensus(
    rows: RowErrors, teachers: Sequence[Draft], parameters: int, rng: np.random.Generator
) -> RowErrors:
    """The rows, and made-up ones that count for less where the teachers differ."""
    # Each is a measured row with some of its inputs from another, so set points stay set points.
    first, second = rng.integers(len(rows), size=(2, MADE_UP_ROWS))
    swapped = rng.random((len(rows.u), MADE_UP_ROWS)) < SWAP
    u = np.where(swapped, rows.u[:, second], rows.u[:, first])
    answers = np.array([teacher(np.hstack([u, rows.u[:, first]])) for teacher in teachers])
    median = np.median(answers, axis=0)
    noise = np.mean((median[:, MADE_UP_ROWS:] - rows.t[:, first]) ** 2) + 1e-30
    discord = answers[:, :, :MADE_UP_ROWS].var(axis=0).mean(axis=0) / noise
    need = min(1.0, PLENTY * parameters / rows.count) ** 3
    share = HEFT * need * len(rows) / MADE_UP_ROWS / (1 + DISCORD * discord) ** POW
    return RowErrors(
        np.hstack([rows.u, u]),
        np.hstack([rows.t, median[:, :MADE_UP_ROWS]]),
        np.append(np.ones(len(rows)), np.sqrt(share)),
    )
