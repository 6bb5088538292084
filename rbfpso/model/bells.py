"""The shapes of a node, as functions of its exponent e = −½ d², for a distance of d widths."""

from typing import Literal, Protocol

import numpy as np

from rbfpso.model.stage import Reals

BellName = Literal["gaussian", "compact"]


class Bell(Protocol):
    """A bell is profile(gain · e + shift). Each method overwrites its argument, in its precision.

    A network folds the gain and the shift into the product that makes its exponents, which saves
    two passes over every node's rows.
    """

    steepest: float  # the most that the value changes over one width
    gain: float
    shift: float

    def profile(self, arguments: Reals) -> Reals: ...

    def value(self, exponents: Reals) -> Reals: ...

    def value_and_slope(self, exponents: Reals) -> tuple[Reals, Reals]:
        """The slope is ∂value/∂e."""


class Gaussian:
    """exp(e)."""

    steepest = float(np.exp(-0.5))
    gain, shift = 1.0, 0.0

    def profile(self, arguments: Reals) -> Reals:
        # Under ε² nothing is lost, and products of fainter values would be slow subnormals.
        faintest = -18.0 if arguments.dtype == np.float32 else -72.0
        return np.exp(_raised_to(faintest, arguments), out=arguments)

    def value(self, exponents: Reals) -> Reals:
        return self.profile(exponents)

    def value_and_slope(self, exponents: Reals) -> tuple[Reals, Reals]:
        value = self.value(exponents)
        return value, value


class Compact:
    """max(0, 1 + e/4)⁴: the Gaussian to first order, zero from √8 widths on, and table-free."""

    steepest = float((8 / 7) ** 0.5 * (6 / 7) ** 3)
    gain, shift = 0.25, 1.0

    def profile(self, arguments: Reals) -> Reals:
        base = _raised_to(0.0, arguments)
        np.square(base, out=base)
        return np.square(base, out=base)

    def value(self, exponents: Reals) -> Reals:
        return self.profile(self._arguments(exponents))

    def value_and_slope(self, exponents: Reals) -> tuple[Reals, Reals]:
        base = _raised_to(0.0, self._arguments(exponents))
        cube = base * base
        cube *= base
        base *= cube
        return base, cube

    def _arguments(self, exponents: Reals) -> Reals:
        exponents *= self.gain
        exponents += self.shift
        return exponents


def _raised_to(least: float, values: Reals) -> Reals:
    """In place. np.maximum is over twice as fast against a row as against a number."""
    return np.maximum(values, np.full(values.shape[-1:], least, values.dtype), out=values)


BELLS: dict[BellName, Bell] = {"gaussian": Gaussian(), "compact": Compact()}
