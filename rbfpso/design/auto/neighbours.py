"""Nearest rows, by one matrix product: the tables searched here are small."""

import numpy as np

from rbfpso.network import Floats, Ints

_BLOCK = 256


def nearest(points: Floats, among: Floats, count: int) -> Ints:
    """[points, count]: the columns of `among` that are nearest each column of `points`."""
    half_norms = 0.5 * (among * among).sum(axis=0)
    count = min(count, among.shape[1])
    blocks = (points[:, start : start + _BLOCK] for start in range(0, points.shape[1], _BLOCK))
    return np.vstack(
        [np.argpartition(half_norms - block.T @ among, count - 1)[:, :count] for block in blocks]
    )
