"""Each transform of a column (model/transforms.py) in float32 operations.

Here w stands for u / `export_unit`, where u = f(x) − f(offset). The identity is not listed, as it
is a subtraction that the callers fold into their coefficients.
"""

import math
from typing import Protocol

import numpy as np

from rbfpso.exporters.routine import Op, Operand
from rbfpso.model import LOGARITHM, Output, Transform

# The normal float32 values, less two octaves at each end for the rounding of a power.
_LEAST_NORMAL, _LARGEST = float(np.finfo(np.float32).tiny) * 4, float(np.finfo(np.float32).max) / 4


class FloatTransform(Protocol):
    def forward(self, x: Operand, offset: float) -> Operand:
        """w, from an x that is in the domain."""

    def inverse(self, w: Operand, column: Output, largest_w: float) -> Operand:
        """The output before its bounds. It must be finite for any w of at most this size."""

    def inverse_slope(self, x: Operand) -> Operand:
        """dx/du at x."""


class _Logarithm:
    """w = log₂(x / offset), so w counts octaves."""

    def forward(self, x: Operand, offset: float) -> Operand:
        return Op("log2_over", x, offset)

    def inverse(self, w: Operand, column: Output, largest_w: float) -> Operand:
        factor = 2 ** min(largest_w, 300)  # already far beyond float32
        if not _LEAST_NORMAL < column.offset / factor <= column.offset * factor < _LARGEST:
            # The power could overflow, so w is first held just past the output's bounds.
            low, high = column.bounds
            lowest = max((low or 0) * 0.999, _LEAST_NORMAL)
            highest = min((high or math.inf) * 1.001, _LARGEST)
            w = Op("at_least", w, math.log2(lowest / column.offset))
            w = Op("at_most", w, math.log2(highest / column.offset))
        return Op("power", w, column.offset)

    def inverse_slope(self, x: Operand) -> Operand:
        return x


IN_FLOATS: dict[Transform, FloatTransform] = {LOGARITHM: _Logarithm()}
