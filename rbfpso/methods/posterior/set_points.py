"""A small table's set points, and what "near" means among them.

Distances are counted in points, by rank along each input, so that a table which is spaced by
decades, or crowded round a knee, is treated as an even one is.
"""

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import softmax

from rbfpso.fit.repeats import FEW_LEVELS, averaged, exact_repeats, sampled
from rbfpso.fit.training_set import Rows
from rbfpso.model import Floats

SMOOTHED_POINTS = 5  # with fewer, noise cannot be told from a bend
_REACH = 2.5  # points along one input, over which a point's error speaks for its surroundings
_MOST_REPEATED = 256  # inputs whose repeats are kept; more would only take longer


class SetPoints:
    """The means of the readings at each setting, in rising order of the first input.

    `x` is [points, inputs] and `y` is [points, targets]. `weights` has the number of ordinary
    readings that each is worth. `rows` are those readings; only inputs that vary are given.
    """

    def __init__(self, rows: Rows, x: Floats, y: Floats, weights: Floats) -> None:
        self.x, self.y, self.weights, self.has_one_input = x, y, weights, x.shape[1] == 1
        self.levels = [x[:, 0]] if self.has_one_input else rows.levels
        self.readings = len(rows.x)
        self.averaged_out = 1 - len(x) / len(rows.x)  # the share of the noise that means lose
        self.steps = self.steps_from(x)  # [points, points]

        # Leaving out the end of a sweep scores extrapolation, which the model never needs.
        inner = np.ones(len(x), bool)
        for values, levels in zip(x.T, self.levels, strict=True):
            if self.has_one_input or len(levels) > FEW_LEVELS:
                inner &= (values > levels[:2].mean()) & (values < levels[-2:].mean())
        self.inner = inner if inner.any() else ~inner

        labels, shares = exact_repeats(rows.x), rows.weights / rows.weights.mean()
        offsets = rows.y - averaged(rows.y, labels, shares)[labels]
        counts, even = np.bincount(labels), np.ones(len(labels))
        kept = sampled(np.flatnonzero(counts > 1), _MOST_REPEATED)
        squares = averaged(offsets**2 * shares[:, None], labels, even) * counts[:, None]
        self._repeats = averaged(rows.x, labels, even)[kept], squares[kept], counts[kept] - 1

    def steps_from(self, x: Floats) -> Floats:
        """[rows, points]: distances, in which neighbouring set points are about 1 apart."""
        return cdist(self._places(x), self._places(self.x))

    def half_a_level_inward(self) -> Floats:
        """[points, inputs]: each point moved half-way to the next level, along every input."""
        moved = np.empty(self.x.shape)
        for i, levels in enumerate(self.levels):
            ranks = np.arange(len(levels))
            rank = np.interp(self.x[:, i], levels, ranks)
            moved[:, i] = np.interp(rank + np.where(rank < ranks[-1] / 2, 0.5, -0.5), ranks, levels)
        return moved

    def scatter(self, x: Floats) -> Floats:
        """[rows, targets]: the variance of exact repeats nearby, which shows the noise directly."""
        repeated, squares, freedom = self._repeats
        if not len(repeated):
            return np.zeros((len(x), squares.shape[1]))
        near = nearness(cdist(self._places(x), self._places(repeated)))
        return near @ squares / (near @ freedom)[:, None]

    def _places(self, x: Floats) -> Floats:
        shares = [
            np.interp(values, levels, np.linspace(0, 1, len(levels)))
            for values, levels in zip(x.T, self.levels, strict=True)
        ]
        return np.transpose(shares) * (len(self.x) ** (1 / len(shares)) - 1)


def nearness(steps: Floats) -> Floats:
    """[rows, points]: the weights of a local average, given the distances."""
    return softmax(-np.square(steps / _REACH), axis=1)
