"""What the header's self-test gives each call, and what it must get back."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rbfpso.exporters.integer.formats import Units, nearest_int32
from rbfpso.exporters.integer.widths import IntegerCore, answers
from rbfpso.exporters.probes import Probes, probes
from rbfpso.exporters.tolerance import SLOPE_TOLERANCE, STD_TOLERANCE
from rbfpso.model import Floats, Model, State, Statuses

Values = NDArray[Any]  # floats, or integers for a `_q` call

_MOST_VALUES = 256  # of the rows that visit the nodes
_STEPS = 3


@dataclass(frozen=True)
class Case:
    """For each row of `inputs`, the call must return its status, and outputs between two rows."""

    call: str
    inputs: Values
    lows: Values
    highs: Values
    statuses: Statuses

    @property
    def integers(self) -> bool:
        return self.inputs.dtype.kind == "i"


def cases(
    model: Model, tolerance: Floats, units: Units | None, cores: list[IntegerCore]
) -> Iterator[Case]:
    """One for each call. `cores` are those of an integer header, whose very bits are known."""
    x = _rows(model)
    y, status = model.forward(x)
    ends = [answers(model, cores[0].routine, x)] * 2 if cores else _around(model, y, tolerance)
    yield Case("predict", x, ends[0], ends[1], status)
    if units:
        tens = np.array(units.inputs, float)
        exact = answers(model, cores[1].routine, q := nearest_int32(x * tens))
        yield Case("predict_q", q, exact, exact, model.forward(q / tens)[1])
    x, y, status = x[-3:], y[-3:], status[-3:]
    if model.population:
        yield Case("predict_unit", x, *_around(model, y, tolerance), status)
    if not cores:
        slopes = model.jacobian(np.vstack([x, probes(model, 64)["in range"]]))
        slack = SLOPE_TOLERANCE * np.abs(slopes).max(axis=0)
        sides = ((slopes[: len(x)] + side * slack).reshape(len(x), -1) for side in (-1, 1))
        lows, highs = map(np.hstack, zip(_around(model, y, tolerance), sides, strict=True))
        yield Case("jacobian", x, lows, highs, status)
    if model.error_bars and not cores:
        std = model.std(x, status)
        yield Case("std", x, std * (1 - STD_TOLERANCE), std * (1 + STD_TOLERANCE), status)
    if model.dynamics:
        yield _steps(model, tolerance, None)
        if units:
            yield _steps(model, tolerance, units)


def _rows(model: Model) -> Probes:
    """A row on the flank of each node, two in range and one far outside."""
    nodes = model.nodes
    kinds = probes(model, 8 * max(nodes, 1))
    flanks = kinds["near centres"][nodes : 2 * nodes][: _MOST_VALUES // len(model.inputs)]
    return np.vstack([flanks, kinds["in range"][:2], kinds["far"][-1:]])


def _steps(model: Model, tolerance: Floats, units: Units | None) -> Case:
    """Each row is u and then a measured y. The first is also the start."""
    state = State(model)
    low, high = np.array([state.ranges.get(name, (0, 0)) for name in state.columns]).T
    shares = np.random.default_rng(0).uniform(0.3, 0.7, (_STEPS, len(low)))
    sent = values = (low + shares * (high - low)).astype(np.float32)
    if units:
        tens = np.array(units.drivers + units.outputs, float)
        sent = nearest_int32(values * tens)
        values = (sent / tens).astype(np.float32)
    drivers = len(state.drivers)
    u, measured = np.hsplit(values.astype(float), [drivers])
    y, status = model.start(u, measured).advance(u, measured)
    lows, highs = _around(model, y, tolerance)
    if units:
        lows, highs = nearest_int32(
            np.array([np.floor(lows * tens[drivers:]), np.ceil(highs * tens[drivers:])])
        )
    return Case("step_q" if units else "step", sent, lows, highs, status)


def _around(model: Model, y: Floats, tolerance: Floats) -> tuple[Floats, Floats]:
    slack = tolerance * model.spans_at(y) + 2.0**-22 * np.abs(y)
    return y - slack, y + slack
