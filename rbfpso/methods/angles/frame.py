"""The coordinates of a table with angles, in which nothing that is left to fit goes round.

A model's variables are its scaled inputs, and then the phases of any pairs that are a sine and a
cosine. A variable that goes all the way round runs from −1 to 1 over the turn. An angle target is
split into the whole turns that it makes with those variables, and a remainder: see winding.py.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import combinations
from typing import Self

import numpy as np
from scipy.optimize import least_squares

from rbfpso.fit.repeats import sampled
from rbfpso.fit.training_set import TrainingSet
from rbfpso.methods.angles.winding import (
    FOLLOWS,
    Unwrapping,
    covered_arc,
    covers_the_turn,
    goes_round,
    likeliest_winding,
    wrapped_turns,
)
from rbfpso.model import Flags, Floats, Input, InputStage, Ints, Phase

_PHASE_ROWS = 1000  # are plenty for a centre and a gain
_MOST_MOVE = 0.5  # of a scaled centre, and of ln gain: the centre then stays inside the circle


@dataclass(frozen=True, eq=False)
class AngleTarget:
    """y = period · (Σ windings · variables / 2 + level) + the remainder, wrapped into one turn."""

    period: float
    centred: bool  # whether that turn is about 0, as the training values were
    windings: Ints  # [variables]
    unwrapping: Unwrapping
    level: float  # in turns: the middle of what the windings leave


@dataclass(frozen=True, eq=False)
class Frame:
    inputs: tuple[Input, ...]
    phases: tuple[Phase, ...]
    circular: tuple[int, ...]  # the variables that go all the way round
    targets: tuple[AngleTarget | None, ...]  # None for one that is a plain number

    @classmethod
    def of(cls, data: TrainingSet, periods: Mapping[str, float]) -> Self:
        x = data.rows.x
        inputs = tuple(
            _angle_input(column.name, periods[column.name], values)
            if column.name in periods
            else column
            for column, values in zip(data.inputs, x.T, strict=True)
        )
        circular = [i for i, c in enumerate(inputs) if c.period and goes_round(x[:, i] / c.period)]
        variables, phases = InputStage(inputs).forward(x.T), list[Phase]()
        angles = {
            k: data.rows.y[:, k] / periods[column.name]
            for k, column in enumerate(data.outputs)
            if column.name in periods
        }
        signals = [i for i, c in enumerate(inputs) if not c.period and data.varying[i]]
        for turns in angles.values():
            unexplained = likeliest_winding(variables[circular] / 2, turns)[1] <= FOLLOWS
            if unexplained and (phase := _followed_phase(variables, signals, turns)):
                phases.append(phase)
                circular.append(len(variables))
                variables = np.vstack([variables, phase.forward(variables)])

        targets: list[AngleTarget | None] = [None] * len(data.outputs)
        for k, turns in angles.items():
            windings = np.zeros(len(variables), np.intp)
            windings[circular] = likeliest_winding(variables[circular] / 2, turns)[0]
            left = turns - windings @ variables / 2
            unwrapping = Unwrapping.of(variables.T, left)
            level = float(np.median(unwrapping(variables.T, left)))
            period = periods[data.outputs[k].name]
            targets[k] = AngleTarget(period, _is_centred(turns), windings, unwrapping, level)
        return cls(inputs, tuple(phases), tuple(circular), tuple(targets))

    @property
    def followed(self) -> Flags:
        """[circular]: those that some target goes round with."""
        followed = np.zeros(len(self.circular), bool)
        for target in filter(None, self.targets):
            followed |= target.windings[list(self.circular)] != 0
        return followed

    def variables(self, x: Floats) -> Floats:
        """[rows, inputs] -> [variables, rows]."""
        variables = InputStage(self.inputs).forward(x.T)
        return np.vstack([variables, *(phase.forward(variables) for phase in self.phases)])

    def sources(self, variable: int) -> tuple[int, ...]:
        """The inputs that a variable is made from."""
        first_phase = len(self.inputs)
        return (
            (variable,) if variable < first_phase else self.phases[variable - first_phase].sources
        )

    def remainders(self, x: Floats, y: Floats) -> Floats:
        """[rows, targets]: the targets, with each angle replaced by its remainder."""
        variables, remainders = self.variables(x), y.copy()
        for k, target in enumerate(self.targets):
            if target:
                left = y[:, k] / target.period - target.windings @ variables / 2
                turns = target.unwrapping(variables.T, left) - target.level
                remainders[:, k] = target.period * turns
        return remainders


def _is_centred(turns: Floats) -> bool:
    """Whether the values suit [−½, ½) better than [0, 1). One may be a little past either end."""
    return bool(turns.min() + turns.max() < 0.5 and turns.min() < 0)


def _angle_input(name: str, period: float, values: Floats) -> Input:
    if covers_the_turn(turns := values / period):
        return Input.angle(name, period, -period / 2 if _is_centred(turns) else 0.0, period)
    first, arc = covered_arc(turns)
    # Wrapping rounds, so the arc is a hair wider than the values that it must hold.
    hair = 1e-12 * period
    return Input.angle(name, period, float(values[first]) - hair, arc * period + 2 * hair)


def _followed_phase(variables: Floats, signals: list[int], turns: Floats) -> Phase | None:
    """The phase of the two signals that the target goes round with, if there are such."""
    rows = sampled(np.arange(len(turns)), _PHASE_ROWS)
    variables, turns = variables[:, rows], turns[rows]
    best, agreement, winding = None, FOLLOWS, 0
    for sine, cosine in combinations(signals, 2):
        phase = Phase(sine, cosine, (0.0, 0.0), 1.0)
        if goes_round(angle := phase.forward(variables) / 2):
            (k,), length = likeliest_winding(angle[None], turns)
            if k and length > agreement:
                best, agreement, winding = phase, length, k
    if best is None:
        return None

    # The middle of each signal's range is only a first guess at the centre of their circle.
    def moved(settings: Floats) -> Phase:
        sine_centre, cosine_centre, log_gain = settings.tolist()
        return Phase(best.sine, best.cosine, (sine_centre, cosine_centre), math.exp(log_gain))

    def residuals(settings: Floats) -> Floats:
        left = wrapped_turns(turns - winding * moved(settings).forward(variables) / 2)
        return left - left.mean()

    return moved(least_squares(residuals, [0, 0, 0], bounds=(-_MOST_MOVE, _MOST_MOVE)).x)
