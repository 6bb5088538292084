"""Curves, phases and wrapped angles as ONNX arithmetic, with no search and no branch.

A curve is written as a sum over all its pieces. Let sᵢ be the share of piece i that lies below the
source's value: 1 for the pieces before it, and 0 for those after. With bᵢ = sᵢ (1 − sᵢ),

    curve = its first value + Σᵢ (c₁ + c₂ + c₃)ᵢ sᵢ − (c₂ + c₃)ᵢ bᵢ − c₃ᵢ bᵢ sᵢ

where c are the coefficients of `Curve`. Each bᵢ is exactly 0 outside its own piece, so the other
pieces add only their rises. Unlike a lookup, this can be differentiated by CasADi.
"""

import math
from collections.abc import Sequence

import numpy as np

from rbfpso.exporters.onnx.builder import Affine, Graph
from rbfpso.model import Curve, Input, Output, Phase

_MOST_TURNS = 2.0**24  # beyond this many, neighbouring float32 values are over a turn apart
_LEAST_SINE = 1e-30  # of the signal's reach; it keeps a division from giving 0 / 0


def add_curve(graph: Graph, curve: Curve, source: Affine, reach: float) -> Affine:
    """The curve of `source`, a single row whose size is at most `reach`."""
    knots, (_, first, second, third) = np.array(curve.knots), curve.coefficients.T
    # The straight lines beyond the end knots are two more pieces, longer than the source can go.
    before, after = max(reach + knots[0], 0) + reach, max(reach - knots[-1], 0) + reach
    origins = np.array([knots[0], *knots])
    widths = np.array([-before, *np.diff(knots), after])
    slope_before, slope_after = curve.end_slopes
    rises = np.array([-before * slope_before, *(first + second + third), after * slope_after])

    unclipped = (1 / widths)[:, None] @ source + -origins / widths
    shares = graph("Clip", graph.tensor(unclipped), np.array(0.0), np.array(1.0))
    terms = {shares: rises}
    if curve.slopes:
        bows = graph("Sub", shares, graph("Mul", shares, shares))
        terms[bows] = -np.pad(second + third, 1)
        terms[graph("Mul", bows, shares)] = -np.pad(third, 1)
    return Affine({name: row[None] for name, row in terms.items()}, np.array(curve.values[:1]))


def add_phase(graph: Graph, phase: Phase, signals: Affine, reach: float) -> Affine:
    """`signals` are the sine, whose size is at most `reach`, and the cosine.

    ONNX has no atan2, so this is atan2(s, c) / π = sign(s) · (½ − atan(c / |s|) / π).
    """
    # Both are scaled so that the sine lies within ±½, where its floor is −1 or 0.
    scale = 0.5 / (abs(phase.gain) * (reach + abs(phase.centre[0])))
    centred = (signals + np.negative(phase.centre)) * [phase.gain * scale, scale]
    sine = Affine.of(graph.tensor(centred[:1]), 1)
    sign = Affine.of(graph.tensor(graph.apply("Floor", sine) * 2 + 1), 1)
    size = graph("Max", graph.tensor(graph.product(sign, sine)), np.array(_LEAST_SINE))
    cotangent = Affine.of(graph("Div", graph.tensor(centred[1:]), size), 1)
    return graph.product(sign, graph.apply("Atan", cotangent) * (-1 / math.pi) + 0.5)


def wrap_inputs(graph: Graph, x: str, columns: Sequence[Input]) -> str:
    """[columns, N], with each angle in its own turn, to rounding."""
    angles = [column for column in columns if column.period]
    if not angles:
        return x
    x = graph.by_quantity(x)
    if not all(map(covers_turn, angles)):
        # A model of an arc may jump at the seam of its turn, so the side must be told exactly.
        # Brought next to that seam, an angle's distance from it has no rounding error.
        x = wrap(graph, x, columns, lead=0.5)
    return wrap(graph, x, columns)


def covers_turn(column: Input) -> bool:
    """Whether this is an angle that is never out of range."""
    return bool(column.period) and column.range == column.limits


def wrap(graph: Graph, values: str, columns: Sequence[Input | Output], lead: float = 0.0) -> str:
    """value − period · ⌊(value − start) / period⌋ for each angle among `values`, [columns, N].

    Each turn starts `lead` turns before the column's own.
    """
    is_angle = np.array([[bool(column.period)] for column in columns])
    if not is_angle.any():
        return values
    periods = np.array([[column.period or 1.0] for column in columns], float)
    starts = np.array([[column.turn_start] for column in columns]) - lead * periods
    distances = graph("Sub", values, starts * is_angle) if starts[is_angle].any() else values
    turns = graph("Floor", graph("Div", distances, periods))
    turns = graph("Clip", turns, np.array(-_MOST_TURNS), np.array(_MOST_TURNS))
    return graph("Sub", values, graph("Mul", turns, periods * is_angle))
