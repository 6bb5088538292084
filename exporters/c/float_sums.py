"""The linear term of the float core, arranged so that a free run does not drift.

On finely sampled data the slopes on one column's lags nearly cancel: y = 1.997 y₁ − 0.997 y₂ + …
Rounded to float32 they would no longer add up to 1, and the difference would act as a steady force.
So Σ aₖxₖ is computed as (Σ aₖ) x₁ + Σ aₖ (xₖ − x₁), and an output as y₁ plus a small change.
"""

from dataclasses import dataclass

import numpy as np

from rbfpso.exporters.c.plan import Plan, sources
from rbfpso.model import Model


@dataclass(frozen=True)
class Slope:
    """coefficient · feature or, with `less`, coefficient · (its input − that feature's input)."""

    coefficient: float
    feature: int
    less: int | None = None


@dataclass(frozen=True)
class FloatSum:
    """An output is base + scale · (bias + the slopes + the weighted nodes).

    The base is the output's offset or, with an `anchor`, that feature's input.
    """

    bias: float
    slopes: list[Slope]
    anchor: int | None


def float_sum(model: Model, plan: Plan, output: int) -> FloatSum:
    column, slopes = model.outputs[output], plan.slopes[:, output]
    offsets = np.array([c.offset for c in plan.columns])
    groups: dict[str | int, list[int]] = {}
    for k, source in enumerate(sources(model, plan.slots)):
        if slopes[k]:
            groups.setdefault(source, []).append(k)
    bias, arranged, anchor = model.network.bias[output], [], None
    for source, (newest, *older) in groups.items():
        total = slopes[newest] + slopes[older].sum()
        bias += slopes[older] @ (offsets[newest] - offsets[older])
        if source == column.name:
            anchor = newest
            total -= 1 / column.scale
            bias += (column.offset - offsets[newest]) / column.scale
        arranged += [Slope(total, newest), *(Slope(slopes[k], k, newest) for k in older)]
    return FloatSum(bias, arranged, anchor)
