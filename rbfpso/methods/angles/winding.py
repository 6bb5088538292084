"""How an angle goes round with others, and how to take the jumps out of it.

Every angle here is in turns. A target ψ that follows angles θ is

    ψ = Σ kᵢ θᵢ + r,

where each winding number kᵢ is whole: 1 for an encoder, −1 if it counts the other way, and the pole
pairs for a motor's electrical angle. What is left, r, does not go round, so it can be fitted as any
number is. The windings are those with the largest mean resultant length |mean exp(2πi r)|, which is
1 where r is constant (Mardia and Jupp, Directional Statistics, section 2.3).
"""

from dataclasses import dataclass
from itertools import product
from typing import Self

import numpy as np
from scipy.sparse.csgraph import breadth_first_order, minimum_spanning_tree
from scipy.spatial import KDTree, distance_matrix

from rbfpso.model import Floats, Ints

FOLLOWS = 0.9  # a resultant length: what is left then has a deviation of under 26°

_MOST_WINDINGS = 64  # more pole pairs than this are rare
_MOST_TRIALS = 2000  # of all the angles' windings together
_SAMPLED_ROWS = 1000  # the tree through them takes memory for the square of this
_DENSE_ROWS = 24  # from so many on, a row and its two nearest have nearly the same angle
_WIDEST_GAP = 1 / 8  # of a turn, unless the points are that far apart all the way round
_MOST_OF_A_TURN = 2 / 3  # over a shorter arc, a periodic fit gains nothing on an ordinary one
_CLUSTER_GAP = 3.0  # times any gap within a cluster: the least between two clusters
_CLUSTER_REACH = 0.01  # of a turn: readings of one set point differ by a few degrees at most
_CLEARLY_BETTER = 0.02  # of a resultant length: on a grid, a higher winding may be a mere alias


def wrapped_turns(turns: Floats) -> Floats:
    """Each moved by whole turns to within half a turn of their circular mean."""
    mean = np.angle(np.exp(2j * np.pi * turns).sum()) / (2 * np.pi)
    return turns - np.round(turns - mean)


def distinct_angles(turns: Floats) -> int:
    """How many there are, to a ten-thousandth of a turn. The two ends of a turn are one angle."""
    return len(np.unique((turns % 1).round(4) % 1))


def covered_arc(turns: Floats) -> tuple[int, float]:
    """The row at which the shortest arc that holds every angle starts, and that arc's length."""
    order, gaps = _gaps(turns)
    return int(order[(gaps.argmax() + 1) % len(order)]), 1 - float(gaps.max())


def covers_the_turn(turns: Floats) -> bool:
    """Whether the widest gap between the angles is narrow, or is no more than twice the next."""
    gaps = np.sort(_gaps(turns)[1])
    return bool(len(gaps) > 2 and gaps[-1] <= max(_WIDEST_GAP, 2 * gaps[-2]) and gaps[-1] < 0.5)


def goes_round(turns: Floats) -> bool:
    """Whether the angles' two ends are near enough to tell of one another across their gap."""
    return covers_the_turn(turns) or covered_arc(turns)[1] > _MOST_OF_A_TURN


def set_angles(turns: Floats) -> Floats:
    """Each angle moved to the middle of its cluster, if they were read at a few set points."""
    order = np.argsort(turns % 1)
    gaps = np.diff(turns[order] % 1, append=turns[order[0]] % 1 + 1)
    widest = np.sort(gaps)[::-1]
    breaks = np.flatnonzero(widest[:-1] > _CLUSTER_GAP * widest[1:])
    for count in breaks[breaks >= 2] + 1:
        # The last cluster may run on through zero into the first.
        labels = np.empty(len(turns), np.intp)
        labels[order] = np.cumsum(np.roll(gaps, 1) >= widest[count - 1]) % count
        middles = np.zeros(count, complex)
        np.add.at(middles, labels, np.exp(2j * np.pi * turns))
        offsets = (turns - np.angle(middles[labels]) / (2 * np.pi) + 0.5) % 1 - 0.5
        if np.abs(offsets).max() <= _CLUSTER_REACH:
            return turns - offsets
    return turns


def likeliest_winding(angles: Floats, target: Floats) -> tuple[Ints, float]:
    """[angles, rows] and [rows] -> the winding number of each angle, and the resultant length."""
    rows = _sample(len(target))
    angles, target = angles[:, rows], target[rows]
    reach = int((_MOST_TRIALS ** (1 / max(len(angles), 1)) - 1) / 2)
    trials = []
    for angle in angles:
        most = min(_MOST_WINDINGS, reach, distinct_angles(angle) // 2)
        trials.append(range(-most, most + 1))
    windings = np.array(sorted(product(*trials), key=lambda k: np.abs(k).sum()), np.intp)
    lengths = np.abs(np.exp(2j * np.pi * (target - windings @ angles)).mean(axis=1))
    simplest = int(np.argmax(lengths >= lengths.max() - _CLEARLY_BETTER))
    return windings[simplest], float(lengths[simplest])


@dataclass(frozen=True, eq=False)
class Unwrapping:
    """A few rows whose angles have no jump between them. Any other row follows the nearest."""

    scales: Floats  # [inputs]: what makes the distance between rows; 0 leaves an input out
    landmarks: KDTree
    turns: Floats  # [landmarks]

    @classmethod
    def of(cls, x: Floats, turns: Floats) -> Self:
        """Along the shortest tree through the rows (Itoh's method, for scattered points).

        The distance is taken in each input alone and in all together, and the one along which the
        angle moves least is kept. An angle that stays near its mean needs no tree.
        """
        rows = _sample(len(turns))
        x, turns = x[rows], wrapped_turns(turns[rows])
        spans = np.ptp(x, axis=0)
        every = np.divide(1, spans, out=np.zeros(len(spans)), where=spans > 0)
        if abs(np.exp(2j * np.pi * turns).mean()) > FOLLOWS:
            return cls(0 * every, KDTree(0 * x[:1]), np.median(turns, keepdims=True))
        metrics = [every, *(np.diag(every)[spans > 0] if len(spans) > 1 else ())]
        walks = [_along_a_tree(x * scales, turns) for scales in metrics]
        best = min(range(len(walks)), key=lambda k: walks[k][1])
        return cls(metrics[best], KDTree(x * metrics[best]), walks[best][0])

    def __call__(self, x: Floats, turns: Floats) -> Floats:
        """Each moved by whole turns, to lie nearest to its landmark."""
        return turns - np.round(turns - self.turns[self.landmarks.query(x * self.scales)[1]])


def _along_a_tree(points: Floats, turns: Floats) -> tuple[Floats, float]:
    """The angles, each within half a turn of its parent's, and how far they move in all."""
    distances = distance_matrix(points, points) + 1e-9  # SciPy takes a distance of 0 for no edge
    if len(turns) > _DENSE_ROWS:
        # A wrong reading would slip all the rows behind it by a turn. So where the rows are dense,
        # each takes the circular median of itself and its two nearest.
        trios = turns[np.argpartition(distances, 2, axis=1)[:, :3]]
        apart = np.abs((trios[:, :, None] - trios[:, None] + 0.5) % 1 - 0.5).sum(axis=2)
        turns = trios[np.arange(len(trios)), apart.argmin(axis=1)]
    order, parents = breadth_first_order(minimum_spanning_tree(distances), 0, directed=False)
    turns = turns.copy()
    for row in order[1:]:
        turns[row] -= round(turns[row] - turns[parents[row]])
    return turns, float(np.abs(turns[order[1:]] - turns[parents[order[1:]]]).sum())


def _gaps(turns: Floats) -> tuple[Ints, Floats]:
    """The rows of the distinct angles in order round the turn, and the gap after each."""
    places, order = np.unique(turns % 1, return_index=True)
    return order, np.diff(places, append=places[0] + 1)


def _sample(count: int) -> Ints:
    """Every row of a small table. A large one is drawn from, since a stride may alias a grid."""
    if count <= _SAMPLED_ROWS:
        return np.arange(count)
    return np.random.default_rng(0).choice(count, _SAMPLED_ROWS, replace=False)
