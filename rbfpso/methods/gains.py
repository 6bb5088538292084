"""What a report says of a plant's gains: their values, their standard errors, and a caution.

Where two drivers moved together, a record fixes only their joint effect. The model may then predict
that record well and still share the effect out wrongly, which matters once they move apart.
"""

from collections.abc import Sequence

import numpy as np

from rbfpso.model import Floats, Model, State, StepResponse
from rbfpso.model.response import step_responses

# The share of a driver's variance that the others explain. This is a variance inflation factor of
# 10, the usual mark of collinearity.
_COLLINEAR = 0.9
_PARTNER = 0.25  # of the largest standardised coefficient: a driver with less is not named
_FOLLOWED = (1000, 20_000)  # the least and the most samples that a step is followed for


def responses(
    model: Model, draws: Sequence[Model], recordings: Sequence[Floats]
) -> tuple[tuple[StepResponse, ...], tuple[str, ...]]:
    """The answers to small steps from the drivers' means, and notes on them.

    `recordings` are [samples, drivers + targets]. `draws` are as for `step_responses`.
    """
    state = State(model)
    u = np.vstack(recordings)[:, : len(state.drivers)]
    samples = int(np.clip(2 * max(map(len, recordings)), *_FOLLOWED))
    found = step_responses(model, np.nanmean(u, axis=0), samples, draws)
    notes = []
    for group in moved_together(u):
        # A driver that the model dropped may cause what its partner is credited with.
        if state.read[group].any():
            *others, last = (state.drivers[k] for k in group)
            notes.append(
                f"{', '.join(others)} and {last} moved together, so the record fixes their joint "
                "effect far better than each one's gain. To part them, record a run that moves one "
                "at a time"
            )
    return found, tuple(notes)


def moved_together(u: Floats) -> list[list[int]]:
    """The groups of columns of u, [samples, drivers], in which one nearly follows from the rest."""
    u = u[np.isfinite(u).all(axis=1)]
    moving = np.flatnonzero(np.ptp(u, axis=0) > 0) if len(u) else np.arange(0)
    if len(moving) < 2:
        return []
    correlations = np.atleast_2d(np.corrcoef(u[:, moving].T))
    groups: list[set[int]] = []
    for k in range(len(moving)):
        others = np.delete(np.arange(len(moving)), k)
        within, across = correlations[np.ix_(others, others)], correlations[others, k]
        weights = np.linalg.lstsq(within, across)[0]
        if weights @ across > _COLLINEAR:
            partners = others[np.abs(weights) >= _PARTNER * np.abs(weights).max()]
            group = set(moving[[k, *partners]].tolist())
            joined = group.union(*(each for each in groups if each & group))
            groups = [each for each in groups if not each & group] + [joined]
    return [sorted(group) for group in groups]
