"""The columns that a method is given in place of angles, and the way back to the user's inputs.

A method fits remainders from these columns as it would any table. Each of its model's inputs is
then replaced by the variable that it stood for, so the final model computes the same function.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from rbfpso.methods.angles.frame import Frame
from rbfpso.model import Curve, Derived, Floats, Input, Network

_CIRCLE_PIECES = 12  # cubic pieces then follow a cosine within 2e-4, and a fit adapts to them


@dataclass(frozen=True)
class Column:
    """One of the frame's variables or, with a `curve`, that curve of it.

    A `plain` one is an input in the user's own units, whose scaling is left to the method.
    """

    name: str
    variable: int
    curve: Curve | None = None
    plain: bool = False


def periodic_columns(frame: Frame) -> list[Column]:
    """For a periodic method: the circular variables as they are, and then the other inputs."""
    in_a_circle = {i for variable in frame.circular for i in frame.sources(variable)}
    circles = [Column(_name(frame, variable), variable) for variable in frame.circular]
    return circles + [_number(frame, i) for i in range(len(frame.inputs)) if i not in in_a_circle]


def cartesian_columns(frame: Frame, zeros: Floats) -> list[Column]:
    """For any method: a circular input becomes its cosine and its sine.

    `zeros`, [variables], is where each of those starts. If the data fix it, the model does not
    depend on the user's choice of zero.
    """
    columns = []
    for i, column in enumerate(frame.inputs):
        if i not in frame.circular:
            columns.append(_number(frame, i))
            continue
        knots = np.linspace(-1, 1, _CIRCLE_PIECES + 1)
        angles = np.pi * (np.append(knots[:-1], knots[0]) - zeros[i])
        cosine = Curve.through(i, knots, np.cos(angles), -np.pi * np.sin(angles))
        sine = Curve.through(i, knots, np.sin(angles), np.pi * np.cos(angles))
        columns += [
            Column(f"cos({column.name})", i, cosine),
            Column(f"sin({column.name})", i, sine),
        ]
    return columns


def column_values(frame: Frame, columns: Sequence[Column], x: Floats) -> Floats:
    """[rows, inputs] -> [rows, columns]."""
    variables = frame.variables(x)

    def values(column: Column) -> Floats:
        if column.plain:
            return x[:, column.variable]
        return column.curve.forward(variables) if column.curve else variables[column.variable]

    return np.column_stack([values(column) for column in columns])


def composed_inputs(
    frame: Frame, columns: Sequence[Column], fitted: Sequence[Input]
) -> tuple[Input, ...]:
    """The frame's inputs, with the scaling that the method chose for the plain ones."""
    chosen = {c.variable: own for c, own in zip(columns, fitted, strict=True) if c.plain}
    return tuple(chosen.get(i, column) for i, column in enumerate(frame.inputs))


def composed_network(
    frame: Frame, columns: Sequence[Column], fitted: Sequence[Input], network: Network
) -> Network:
    """The network of the scaled columns `fitted`, as a network of the frame's scaled inputs."""
    derived: list[Derived] = list(frame.phases)
    places = []  # of each of the network's variables among the new ones
    for column, scaling, used in zip(columns, fitted, network.used_inputs, strict=True):
        if column.plain or scaling.period or not used:
            places.append(column.variable)
        else:
            places.append(len(frame.inputs) + len(derived))
            derived.append(_scaled_curve(column, scaling))
    for each in network.derived:
        places.append(len(frame.inputs) + len(derived))
        derived.append(each.reading(places, [1.0] * len(places)))

    monomials = tuple(tuple(sorted(places[k] for k in each)) for each in network.monomials)
    kept = network.coefficients.any(axis=1)
    projection = network.feature_map @ np.eye(len(frame.inputs) + len(derived))[places]
    read = network.terms.any(axis=0)
    tail = tuple(monomials[k] for k in np.flatnonzero(kept))
    weights = np.vstack([network.bias, network.coefficients[kept]])
    composed = Network.polynomial(len(frame.inputs), tail, weights, tuple(derived))
    if not read.any():
        return composed
    return replace(
        composed,
        centres=network.centres[:, read],
        widths=network.widths[:, read],
        weights=network.weights,
        projection=projection[read],
        bell=network.bell,
    )


def _name(frame: Frame, variable: int) -> str:
    names = [frame.inputs[i].name for i in frame.sources(variable)]
    return names[0] if len(names) == 1 else f"phase({', '.join(names)})"


def _number(frame: Frame, i: int) -> Column:
    """An arc of an angle, or a signal that a phase reads, must keep the frame's own scaling."""
    scaled = frame.inputs[i].period or any(i in phase.sources for phase in frame.phases)
    return Column(frame.inputs[i].name, i, plain=not scaled)


def _scaled_curve(column: Column, scaling: Input) -> Curve:
    """From the column's variable to what the method's network read."""
    assert scaling.transform.linear  # every such column has values on both sides of 0
    if curve := column.curve:
        values = (np.array(curve.values) - scaling.offset) / scaling.scale
        slopes = np.array(curve.slopes) / scaling.scale
        return Curve.through(column.variable, np.array(curve.knots), values, slopes)
    # Straight between the method's limits, and level past them.
    lowest, highest = scaling.limits
    knots = np.array([lowest - 1, lowest, highest, highest + 1])
    values = (knots.clip(lowest, highest) - scaling.offset) / scaling.scale
    return Curve.through(column.variable, knots, values)
