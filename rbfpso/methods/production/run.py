"""The characterised units as arrays, and their set points, told apart from what they read there.

A rig holds a pressure and a temperature; the raw reading, an input, then differs from unit to unit.
So a set point is the targets and the other inputs. Where every input is set, it is the inputs.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Self

import numpy as np

from rbfpso.fit.repeats import averaged, farthest_first, set_points
from rbfpso.fit.training_set import Rows, TrainingSet
from rbfpso.methods.production.turns import Turns, with_angles
from rbfpso.methods.transform_choice import Choice, transformed
from rbfpso.model import Flags, Floats, Input, Ints, Model, Network
from rbfpso.model.columns import columns_of
from rbfpso.model.population import MAX_SET_POINTS, tidied
from rbfpso.model.scaling import wrapped
from rbfpso.options import Options

_FIT_ROWS, _UNIT_ROWS = 20_000, 300  # more would only take longer
_MARGIN = 4.5  # deviations: the range of a reading must hold units that are yet to be made
_SAME = 0.02  # of a half-range: rows nearer than this are at one set point
_CLEARLY_SET = 0.5  # in nats: an input whose values have this much less entropy than the target's
_NEWTON_STEPS, _LONGEST_STEP = 6, 0.1  # in half-ranges: the mean reading is already near
_STANDARD_ERRORS = (
    3.0  # a round number this near to the mean of a rig's readings is what it was set to
)
_TARGET_HALF_RANGE = 1.7  # of a standardised target that is spread evenly: √3
_LEAST_GAP = 0.01  # of the mean gap between sorted values, so that equal ones have a finite entropy
_COMPARABLE = 0.5  # of the strongest input's effect on a target
_FAR = 1e6  # half-ranges


@dataclass(frozen=True, eq=False)
class SetPoints:
    """Each is the mean of some rows, on the network's scale."""

    data: TrainingSet
    z: Floats  # [inputs, set points]
    t: Floats  # [targets, set points]
    shares: Floats
    read: Flags  # [inputs]: those that were not set
    settings: Floats  # [set points, inputs + targets]: as the rig was set, in the user's units

    @classmethod
    def of(cls, data: TrainingSet, read: Flags, stand_in: Flags | None = None) -> Self:
        """Where there are too many to keep, neighbours merge, and take the middle one's setting.

        With `stand_in`, a set point is one row and not a mean: one of these, if it has any.
        """
        where, even = places(data.z.T, data.t.T, read), np.ones(len(data))
        where = averaged(where, labels := set_points(where), even)[labels]  # a rig is not exact

        def distances(row: int) -> Floats:
            return np.abs(where - where[row]).max(axis=1)

        cell = farthest_first(distances, np.inf * even, MAX_SET_POINTS, _SAME)[1]
        z, t = averaged(data.z, cell, even).T, averaged(data.t, cell, even).T
        if stand_in is not None:
            order = np.lexsort([~stand_in, cell])
            rows = order[np.unique(cell[order], return_index=True)[1]]
            z, t = data.z[rows].T, data.t[rows].T
        off_centre = ((where - averaged(where, cell, even)[cell]) ** 2).sum(axis=1)
        order = np.lexsort([off_centre, cell])
        middle = labels[order[np.unique(cell[order], return_index=True)[1]]]

        values = np.hstack([data.rows.x, data.rows.y])
        means = averaged(values, labels, even)
        variances = averaged((values - means[labels]) ** 2, labels, even)
        standard_errors = np.sqrt(variances / np.bincount(labels)[:, None])
        settings = tidied(means[middle], _STANDARD_ERRORS * standard_errors[middle])
        if stand_in is not None:
            readings = np.flatnonzero(read)
            settings[:, readings] = data.rows.x[np.ix_(rows, readings)]
        return cls(data, z, t, np.bincount(cell) / len(cell), read, settings)

    @property
    def set_columns(self) -> tuple[str, ...]:
        """The names of those that the rig sets. Without a reading, the targets are what is read.

        An input that is spread out where the targets keep to a few values is a further reading.
        """
        data = self.data
        if not self.read.any():
            return tuple(column.name for column in data.inputs)
        spread_out = _entropy(data.z.T) > _entropy(data.t.T).max() + _CLEARLY_SET
        spread_out &= _entropy(data.z.T) > _entropy(data.z.T)[self.read].min() - _CLEARLY_SET
        is_set = np.append(~(self.read | spread_out), np.ones(len(data.outputs), bool))
        return tuple(column.name for column in compress(columns_of(data), is_set))

    def distances(self, rows: Rows) -> Floats:
        """[set points, rows]: squared."""
        other = replace(self.data, rows=rows)
        with np.errstate(all="ignore"):  # a row that has no logarithm is far from every one
            where = np.nan_to_num(places(other.z.T, other.t.T, self.read), nan=-_FAR, neginf=-_FAR)
        return ((places(self.z, self.t, self.read)[:, None] - where) ** 2).sum(axis=2)

    @cached_property
    def _neighbours(self) -> tuple[Floats, Floats]:
        """[inputs, pairs] twice: the pairs that have no third in their sphere (Gabriel's graph)."""
        squares = ((self.z[:, :, None] - self.z[:, None]) ** 2).sum(axis=0)
        detours = (squares[:, None] + squares).min(axis=2)
        first, second = np.nonzero(np.triu(detours >= squares * (1 - 1e-9), 1))
        return self.z[:, first], self.z[:, second]

    def between(self, count: int, rng: np.random.Generator) -> Floats:
        """[inputs, count]: anywhere on the way from one to a neighbour."""
        first, second = rng.choice(self._neighbours, count, axis=2)
        return first + rng.random(count) * (second - first)

    @cached_property
    def gaps(self) -> Floats:
        """[inputs]: the usual step to a neighbour that lies along each."""
        steps = np.abs(np.subtract(*self._neighbours))
        along = steps == steps.max(axis=0)
        return np.array(
            [np.median(s[a]) if a.any() else 1.0 for s, a in zip(steps, along, strict=True)]
        )

    def amplification(self, network: Network) -> float:
        """How much larger a function in its span can be between the set points than at them."""
        at = network.basis(self.z) * np.sqrt(self.shares)
        between = network.basis(np.mean(self._neighbours, axis=0))
        root = np.linalg.qr(np.vstack([at.T, 1e-12 * np.eye(len(at))])).R
        return float(np.linalg.norm(np.linalg.solve(root.T, between), 2) / len(between.T) ** 0.5)

    def typical_inputs(self, model: Model) -> Floats:
        """[set points, inputs]: what the typical unit reads at each, in the user's units."""
        inputs, _, outputs = model.stages
        x, y = np.vsplit(self.settings.T, [len(self.z)])
        z, t = inputs.forward(x), outputs.scaled(y)
        # An angle's scaled turn spans 2, and it goes on past either end.
        round_inputs = [column.period is not None for column in model.inputs]
        round_outputs = [column.period is not None for column in model.outputs]
        for _ in range(_NEWTON_STEPS * self.read.any()):
            slopes = model.network.jacobian(z)[:, self.read].transpose(2, 0, 1)
            misses = t - model.network.forward(z)
            misses[round_outputs] = wrapped(misses[round_outputs], -1.0, 2.0)
            step = (np.linalg.pinv(slopes) @ misses.T[..., None])[..., 0].T
            z[self.read] += np.clip(step, -_LONGEST_STEP, _LONGEST_STEP)
            z[round_inputs] = wrapped(z[round_inputs], -1.0, 2.0)
            z = z.clip(-1, 1)
        return np.clip(inputs.unscaled(z).T, *np.transpose([c.range for c in model.inputs]))


@dataclass(frozen=True, eq=False)
class ProductionRun:
    """Units in the order of the file, padded to one length."""

    data: TrainingSet  # with the transforms, the angles and the ranges that the model will have
    set_points: SetPoints
    turns: Turns
    remainders: Floats  # [targets, rows of `data`]: what the shared basis is fitted to
    index: Ints  # [units, rows]: places in `data`
    real: Flags  # [units, rows]: false for the padding

    @classmethod
    def of(cls, data: TrainingSet, choice: Choice, options: Options) -> Self:
        rng = np.random.default_rng(options.seed)
        units = [rng.permutation(unit) for unit in rows_by_unit(data.rows)]
        fullest = max(units, key=len)
        full = [unit for unit in units if 2 * len(unit) >= len(fullest)]
        data = with_angles(transformed(data, choice), options.angle or {}, fullest)
        measured = data.rows.origin >= 0  # the rest are made up, between the set points
        read = _readings(data.z[measured].T, data.t[measured].T, Turns.of(data, fullest).followed)
        inputs = (
            _with_margin(column, [x[unit] for unit in full]) if r and not column.period else column
            for column, x, r in zip(data.inputs, data.rows.x.T, read, strict=True)
        )
        # An offset that does nothing for precision would only cost a chip an addition.
        outputs = (
            replace(c, offset=0.0) if c.transform.linear and abs(c.offset) <= c.span else c
            for c in data.outputs
        )
        data = replace(data, inputs=tuple(inputs), outputs=tuple(outputs))

        turns = Turns.of(data, fullest)  # again, as a phase reads the inputs as they are scaled now
        remainders = turns.remainders(data, units)
        # Angles cannot be averaged over units whose zeros differ, so a middling one stands for all.
        zeros = np.array([remainders[:, unit].mean(axis=1) for unit in full])
        middling = full[np.abs(zeros - zeros.mean(axis=0)).sum(axis=1).argmin()]
        stand_in = np.isin(np.flatnonzero(measured), middling) if turns.derived else None
        points = SetPoints.of(data.take(measured), read, stand_in)

        longest = min(len(fullest), _UNIT_ROWS)
        index = np.array([np.resize(unit, longest) for unit in units])
        real = np.array([np.arange(longest) < len(unit) for unit in units])
        return cls(data, points, turns, remainders, index, real).sample(_FIT_ROWS)

    def sample(self, rows: int) -> Self:
        """Units with about so many rows in all. The fullest come first, and then chance decides."""
        sizes = self.real.sum(axis=1) + np.random.default_rng(0).random(len(self.real))
        units = np.sort(np.argsort(-sizes)[: max(rows // self.real.shape[1], 16)])
        return replace(self, index=self.index[units], real=self.real[units])

    @cached_property
    def t(self) -> Floats:
        """[targets, units, rows]."""
        return self.remainders[:, self.index]

    @cached_property
    def _z(self) -> Floats:
        return self.data.z.T[:, self.index.ravel()]

    def basis(self, network: Network) -> Floats:
        """[units, rows, weights]."""
        return network.basis(self._z).T.reshape(*self.index.shape, -1)


def rows_by_unit(rows: Rows) -> list[Ints]:
    assert rows.unit is not None
    order = np.argsort(rows.unit, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(rows.unit[order])) + 1)


def _with_margin(column: Input, readings: list[Floats]) -> Input:
    """With a range that is widened by how much the ends of each unit's readings vary."""
    ends = np.array([[unit.min(), unit.max()] for unit in readings])
    transform = column.transform
    ends = transform.forward(ends, transform.origin)
    ends = ends.mean(axis=0) + np.minimum(_MARGIN * ends.std(axis=0), column.scale) * [-1, 1]
    low, high = transform.inverse(ends, transform.origin)
    least, most = column.range
    return Input.spanning(column.name, min(low, least), max(high, most), transform)


def _readings(z: Floats, t: Floats, followed: Flags) -> Flags:
    """[inputs]: for each target, the input that tells most of it, of those that were not set.

    An angle target is told by the inputs that it goes round with, which are `followed`.
    """
    slopes = np.linalg.lstsq((z.T - z.mean(axis=1)), t.T, rcond=1e-6)[0].T * z.std(axis=1)
    free = _entropy(z) > _entropy(t)[:, None] - _CLEARLY_SET
    found = followed & free.any(axis=0)
    for strengths in (np.abs(slopes) * free)[np.count_nonzero(found) :]:
        # Where its strongest is another target's, a much weaker one is only a condition.
        left = strengths * ~found
        found[left.argmax()] |= left.max() > _COMPARABLE * strengths.max()
    return found


def _entropy(values: Floats) -> Floats:
    """[columns]: Vasicek's estimate, from the gaps between sorted values."""
    gaps = np.diff(np.sort(values), axis=1) / (np.ptp(values, axis=1, keepdims=True) + 1e-300)
    return np.log(gaps * gaps.shape[1] + _LEAST_GAP).mean(axis=1)


def places(z: Floats, t: Floats, read: Flags) -> Floats:
    """[rows, coordinates]: each one's set point."""
    return np.vstack([z[~read], t / _TARGET_HALF_RANGE]).T if read.any() else z.T
