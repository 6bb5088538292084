"""Angles in a production run, where each unit may have its zero anywhere in the turn.

A variable v that goes all the way round, from −1 to 1, is an angle input or the phase of two
signals. The units' basis may hold it only through cos πv and sin πv, whose products span its
harmonics. An angle target is scaled to span 2 over its turn too, and is

    t = Σ_v windingᵥ · v + the unit's own remainder,    wrapped into one turn.

The windings are whole numbers, the same for every unit, so only the remainder is fitted.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from rbfpso.fit.training_set import TrainingSet
from rbfpso.methods.angles.frame import Frame
from rbfpso.model import Curve, Flags, Floats, Ints, Monomial, Network, Output
from rbfpso.model.columns import columns_of
from rbfpso.model.curves import Derived
from rbfpso.model.scaling import wrapped

_CIRCLE_PIECES = 32  # of a cosine's curve, which is then within 4e-6 of the true one


def with_angles(data: TrainingSet, periods: Mapping[str, float], unit: Ints) -> TrainingSet:
    """With the columns that `periods` names as angles. `unit` is the rows of a full one."""
    if not periods:
        return data
    of_inputs = {c.name: periods[c.name] for c in data.inputs if c.name in periods}
    outputs = (
        Output(column.name, column.range, 0.0, angle.period / 2).as_angle(
            angle.period, angle.centred
        )
        if angle
        else column
        for column, angle in zip(
            data.outputs, Frame.of(data.take(unit), periods).targets, strict=True
        )
    )
    return replace(data, inputs=Frame.of(data, of_inputs).inputs, outputs=tuple(outputs))


@dataclass(frozen=True, eq=False)
class Turns:
    """Without angles, the factors are the inputs and there is nothing else."""

    inputs: int
    derived: tuple[Derived, ...]  # any phases, then a cosine and a sine of each circular variable
    factors: tuple[int, ...]  # the variables that a monomial may hold
    sines: tuple[int, ...]  # those of them that it holds once at most, as sin² = 1 − cos²
    windings: dict[int, Floats]  # [targets], by the variable that they multiply
    followed: Flags  # [inputs]: those that a target goes round with

    @classmethod
    def of(cls, data: TrainingSet, unit: Ints) -> Self:
        """What goes round with what is learned from one full unit, whose rows share one zero."""
        inputs = len(data.inputs)
        periods = {c.name: c.period for c in columns_of(data) if c.period}
        if not periods:
            return cls(inputs, (), tuple(range(inputs)), (), {}, np.zeros(inputs, bool))
        frame = Frame.of(data.take(unit), periods)
        knots = np.linspace(-1, 1, _CIRCLE_PIECES + 1)
        cosines, sines = (wave(np.pi * np.append(knots[:-1], -1)) for wave in (np.cos, np.sin))
        curves = [
            Curve.through(variable, knots, values, np.pi * slopes)
            for variable in frame.circular
            for values, slopes in ((cosines, -sines), (sines, cosines))
        ]
        first_curve = inputs + len(frame.phases)
        waves = range(first_curve, first_curve + len(curves))
        circling = {source for variable in frame.circular for source in frame.sources(variable)}
        plain = [i for i in range(inputs) if i not in circling]
        windings = {
            variable: np.array([t.windings[variable] if t else 0 for t in frame.targets], float)
            for variable in frame.circular
        }
        windings = {variable: counts for variable, counts in windings.items() if counts.any()}
        followed = np.isin(range(inputs), [i for v in windings for i in frame.sources(v)])
        derived: tuple[Derived, ...] = (*frame.phases, *curves)
        return cls(inputs, derived, (*plain, *waves), tuple(waves[1::2]), windings, followed)

    def allows(self, monomial: Monomial) -> bool:
        return all(monomial.count(sine) <= 1 for sine in self.sines)

    def remainders(self, data: TrainingSet, units: list[Ints]) -> Floats:
        """[targets, rows]: the scaled targets less their windings, with no jump within a unit."""
        remainders = data.t.T.copy()
        if self.windings:
            bare = Network.polynomial(self.inputs, (), np.zeros((1, 1)), self.derived)
            variables = bare.variables(data.z.T)
            for variable, counts in self.windings.items():
                remainders -= np.outer(counts, variables[variable])
        for own, column in zip(remainders, data.outputs, strict=True):
            if column.period:
                middles = np.array([_mean_angle(own[unit]) for unit in units])
                middles = wrapped(middles, _mean_angle(middles) - 1, 2.0)
                for unit, middle in zip(units, middles.tolist(), strict=True):
                    own[unit] = wrapped(own[unit], middle - 1, 2.0)
        return remainders

    def wound(self, network: Network) -> Network:
        """From the network of the remainders, which has no nodes, to that of the targets."""
        if not self.windings:
            return network
        monomials = (*network.monomials, *((variable,) for variable in self.windings))
        coefficients = np.vstack([network.coefficients, *self.windings.values()])
        return replace(network, monomials=monomials, coefficients=coefficients)


def _mean_angle(half_turns: Floats) -> float:
    return float(np.angle(np.exp(1j * np.pi * half_turns).mean()) / np.pi)
