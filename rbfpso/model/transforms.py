"""The transforms that a column can pass through before it is scaled.

A transform is a smooth, rising function f. The network sees a column x as

    u = f(x) − f(offset),    so that    x = f⁻¹(u + f(offset))

divided by the column's scale. `forward` and `inverse` take the offset as an argument, because the
difference can often be computed more exactly than its two terms: ln(x / offset), for example.

Other code asks a column's transform for what it needs, and never which one it is. The exceptions
are the selector, which favours the logarithm where errors are shares, and the arithmetic of each
back end. docs/code-map.md has the steps for adding one.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from rbfpso.model.stage import Flags, Floats

Values = Floats | float
# Builds one node of an equation from an operator or a function's name, and its operands.
Apply = Callable[..., Any]

_LEAST_NORMAL = float(np.finfo(np.float32).tiny)
_LARGEST_EXPONENT = 200.0  # far beyond any float32 bound, and far short of overflowing a double


class Transform(ABC):
    """Arguments are in the user's units, except for `u`. Arrays are taken element by element."""

    key: str  # model.json marks the column with this key, as in "log": true
    name: str  # for the user: "by its logarithm"
    linear = False  # true only of the identity, whose arithmetic the exports fold away
    edge = -math.inf  # f is defined for x > edge. The edge is left out, as f′ may be infinite there
    on_any_chip = False  # whether the integer core has it and it is priced, so --mcu may take it
    origin = 1.0  # any value within the domain: it is the offset while a column has none yet
    export_unit = 1.0  # exports compute u / export_unit, where that is cheaper than u

    @abstractmethod
    def forward(self, x: Values, offset: Values) -> Floats:
        """u = f(x) − f(offset)."""

    @abstractmethod
    def inverse(self, u: Values, offset: Values) -> Floats:
        """The x that gives u. It must stay finite for any u, as a network can give any."""

    @abstractmethod
    def inverse_slope(self, x: Values) -> Floats:
        """dx/du at x: it turns a small error in u into the user's units."""

    @abstractmethod
    def forward_equation(self, apply: Apply, x: Any, offset: float) -> Any:
        """`forward` as an expression. exporters/equations.py lists the operations."""

    @abstractmethod
    def inverse_equation(self, apply: Apply, u: Any, offset: float) -> Any:
        """`inverse` as an expression."""

    def admits(self, x: Values) -> Flags:
        """Whether x is in the domain."""
        return np.asarray(x) > self.edge

    @property
    def least(self) -> float:
        """The least value of the domain that a chip's float32 handles at full precision."""
        return self.edge + _LEAST_NORMAL

    def spaced(self, low: float, high: float, count: int) -> Floats:
        """Values from `low` to `high` that are evenly spaced in u."""
        values = self.inverse(np.linspace(0, self.forward(high, low), count), low)
        values[-1] = high
        return values

    def __eq__(self, other: object) -> bool:
        """A worker process sends back a copy, so transforms are compared by their class."""
        return type(self) is type(other)

    def __hash__(self) -> int:
        return hash(self.key)

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


class Identity(Transform):
    """f(x) = x."""

    key, name = "", "value"
    linear = on_any_chip = True
    origin = 0.0

    def forward(self, x: Values, offset: Values) -> Floats:
        return np.asarray(x - offset)

    def inverse(self, u: Values, offset: Values) -> Floats:
        return np.asarray(offset + u)

    def inverse_slope(self, x: Values) -> Floats:
        return np.ones(np.shape(x))

    def forward_equation(self, apply: Apply, x: Any, offset: float) -> Any:
        return apply("+", x, -offset) if offset else x

    def inverse_equation(self, apply: Apply, u: Any, offset: float) -> Any:
        return apply("+", offset, u) if offset else u


class Logarithm(Transform):
    """f(x) = ln x. An error in u is then a share of the reading."""

    key, name = "log", "logarithm"
    edge = 0.0
    on_any_chip = True
    export_unit = math.log(2)  # a float's exponent field gives the logarithm in base 2

    def forward(self, x: Values, offset: Values) -> Floats:
        return np.asarray(np.log(x / offset))

    def inverse(self, u: Values, offset: Values) -> Floats:
        return np.asarray(offset * np.exp(np.minimum(u, _LARGEST_EXPONENT)))

    def inverse_slope(self, x: Values) -> Floats:
        return np.asarray(x, float)

    def forward_equation(self, apply: Apply, x: Any, offset: float) -> Any:
        return apply("ln", apply("/", x, offset))

    def inverse_equation(self, apply: Apply, u: Any, offset: float) -> Any:
        power = apply("exp", u)
        return power if offset == 1 else apply("*", offset, power)


IDENTITY, LOGARITHM = Identity(), Logarithm()

# A transform's place here goes into the fingerprints of units' records, so add new ones at the end.
TRANSFORMS: tuple[Transform, ...] = (IDENTITY, LOGARITHM)
