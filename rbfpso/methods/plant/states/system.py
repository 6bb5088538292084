"""A plant with hidden states, in the form that is easiest to fit.

With z the standardised lags of the drivers, x the states and v = [z, x] the variables,

    [x⁺; y] = [A x; 0] + gains · [1, v, products, bells],
    productₘ = vᵢ vⱼ,    bellₖ = exp(−½ Σ_f (slopesₖ_f · (mixing · v)_f − shiftsₖ_f)²).

A is made of the stable sections of `poles.py`, and no other linear term links state to state. A
bell of the states that feeds y makes a Wiener model, a bell of a driver that feeds the states a
Hammerstein model, and one that both reads and feeds states a nonlinear feedback (Schoukens and
Tiels, Identification of block-oriented nonlinear systems starting from linear approximations,
2017). An integrator reads only drivers, each measured from its own zero, so it rests when they do.

An exact zero is an absent parameter, and the 1 in each row of `mixing` is held fixed.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Self

import numpy as np

from rbfpso.fit.draft import pivoted
from rbfpso.methods.plant.states.poles import Section
from rbfpso.model import Flags, Floats, Ints


@dataclass(frozen=True, eq=False)
class System:
    zeros: Floats  # [drivers]: the z at which each lagged driver is zero in the user's units
    sections: tuple[Section, ...]
    gains: Floats  # [states + outputs, 1 + variables + products + bells]
    products: Ints  # [products, 2]: the variables that each multiplies
    mixing: Floats  # [features, variables]
    slopes: Floats  # [bells, features]
    shifts: Floats  # [bells, features]
    starts: Floats  # [runs, states]

    @classmethod
    def constant(cls, zeros: Floats, outputs: int, runs: int) -> Self:
        """No states, and every output at its mean."""
        gains, products = np.zeros((outputs, 1 + len(zeros))), np.zeros((0, 2), np.intp)
        mixing, terms = np.zeros((0, len(zeros))), np.zeros((0, 0))
        return cls(zeros, (), gains, products, mixing, terms, terms, np.zeros((runs, 0)))

    @property
    def drivers(self) -> int:
        return len(self.zeros)

    @property
    def states(self) -> int:
        return self.starts.shape[1]

    @property
    def variables(self) -> int:
        return self.mixing.shape[1]

    @property
    def bells(self) -> int:
        return len(self.slopes)

    @property
    def is_linear(self) -> bool:
        return not (self.bells or len(self.products))

    @cached_property
    def complexity(self) -> int:
        """Its parameters but for the starts. A product's two factors count, as they were chosen."""
        return Layout(self).size - self.starts.size + self.products.size

    @property
    def state_columns(self) -> slice:
        return slice(1 + self.drivers, 1 + self.variables)

    @property
    def first_bell(self) -> int:
        """The column of `gains` that it has."""
        return 1 + self.variables + len(self.products)

    @cached_property
    def section_of(self) -> Ints:
        """[states]: the section that each belongs to."""
        sizes = np.array([section.states for section in self.sections], np.intp)
        return np.repeat(np.arange(len(sizes)), sizes)

    @cached_property
    def integrating(self) -> Flags:
        """[states + outputs]: the rows of `gains` that are integrators."""
        rows = np.zeros(len(self.gains), bool)
        rows[: self.states] = [self.sections[i].integrates for i in self.section_of]
        return rows

    @cached_property
    def matrix(self) -> Floats:
        """`gains` with A, and with the biases that make the integrators rest at zero."""
        matrix, row = self.gains.copy(), 0
        for section in self.sections:
            end, column = row + section.states, 1 + self.drivers + row
            matrix[row:end, column : column + section.states] = section.block()
            if section.integrates:
                matrix[row, 0] = -matrix[row, 1 : 1 + self.drivers] @ self.zeros
            row = end
        return matrix

    @cached_property
    def used_variables(self) -> Flags:
        """[variables]: those that a gain, a product or a bell reads."""
        linear = self.gains[:, 1 : 1 + self.variables].any(axis=0)
        return linear | self.mixing.any(axis=0) | np.isin(np.arange(self.variables), self.products)

    def with_section(self, section: Section) -> Self:
        """With further states, which nothing feeds or reads yet."""
        count = section.states
        gains = np.insert(self.gains, [self.states] * count, 0, axis=0)
        return replace(
            self,
            sections=(*self.sections, section),
            gains=np.insert(gains, [1 + self.variables] * count, 0, axis=1),
            mixing=np.hstack([self.mixing, np.zeros((len(self.mixing), count))]),
            starts=np.hstack([self.starts, np.zeros((len(self.starts), count))]),
        )

    def with_product(self, pair: Ints, weights: Floats) -> Self:
        gains = np.insert(self.gains, self.first_bell, weights, axis=1)
        return replace(self, gains=gains, products=np.vstack([self.products, pair]))

    def with_bell(self, mixing: Floats, slopes: Floats, shifts: Floats, weights: Floats) -> Self:
        """The new bell has a term for each row of `mixing`. It shares the features that exist."""
        features = self.mixing
        for row in mixing:
            if not (features == row).all(axis=1).any():
                features = np.vstack([features, row])
        places = [(features == row).all(axis=1).argmax() for row in mixing]
        tables = np.zeros((2, self.bells + 1, len(features)))
        tables[:, :-1, : len(self.mixing)] = self.slopes, self.shifts
        tables[:, -1, places] = slopes, shifts
        gains = np.column_stack([self.gains, weights])
        return replace(self, gains=gains, mixing=features, slopes=tables[0], shifts=tables[1])

    def with_integrator(self, section: int, drivers: Flags) -> Self:
        """With that first-order section made an integrator, fed by none but these drivers."""
        gains, row = self.gains.copy(), self.section_of.tolist().index(section)
        gains[row] = 0
        gains[row, 1 : 1 + self.drivers] = self.gains[row, 1 : 1 + self.drivers] * drivers
        sections = tuple(Section() if k == section else s for k, s in enumerate(self.sections))
        return replace(self, sections=sections, gains=gains).tidied()

    def rescaled(self, scales: Floats) -> Self:
        """The same plant, with each state over its scale. A section's states must share one."""
        of_variables = np.append(np.ones(self.drivers), scales)
        of_products = of_variables[self.products].prod(axis=1)
        gains = self.gains * np.concatenate([[1], of_variables, of_products, np.ones(self.bells)])
        gains[: self.states] /= scales[:, None]
        mixing, pivots = pivoted(self.mixing * of_variables)
        slopes, starts = self.slopes * pivots, self.starts / scales
        return replace(self, gains=gains, mixing=mixing, slopes=slopes, starts=starts)

    def tidied(self) -> Self:
        """Without the parts that nothing reads, and the sections that nothing feeds."""
        weighted = np.asarray(self.gains.any(axis=0))
        products = weighted[1 + self.variables : self.first_bell]
        bells = weighted[self.first_bell :] & self.slopes.any(axis=1)
        features = self.slopes[bells].any(axis=0) & self.mixing.any(axis=1)
        fed = np.bincount(self.section_of, self.gains[: self.states, 1:].any(axis=1)) > 0
        read = np.bincount(self.section_of, self.used_variables[self.drivers :]) > 0
        variables = np.append(np.ones(self.drivers, bool), (fed & read)[self.section_of])
        products = products & variables[self.products].all(axis=1)
        columns = np.concatenate([[True], variables, products, bells])
        if columns.all() and features.all():
            return self
        states = variables[self.drivers :]
        rows = np.append(states, np.ones(len(self.gains) - self.states, bool))
        mixing, pivots = pivoted(self.mixing[features][:, variables])
        return replace(
            self,
            sections=tuple(compress(self.sections, fed & read)),
            gains=np.ascontiguousarray(self.gains[rows][:, columns]),
            products=(variables.cumsum() - 1)[self.products[products]],
            mixing=np.ascontiguousarray(mixing),
            slopes=np.ascontiguousarray(self.slopes[bells][:, features] * pivots),
            shifts=np.ascontiguousarray(self.shifts[bells][:, features]),
            starts=np.ascontiguousarray(self.starts[:, states]),
        ).tidied()


class Layout:
    """Where each of a system's parameters lies in θ: slopes, shifts, mixes, starts, poles, gains.

    With `free_gains` and `free_mixes`, θ also holds those that are still zero.
    """

    def __init__(
        self, system: System, free_gains: Flags | bool = False, free_mixes: Flags | bool = False
    ) -> None:
        self.template = system
        self.is_term = system.slopes != 0
        self.is_mix = ((system.mixing != 0) | free_mixes) & (system.mixing != 1)
        self.is_gain = (system.gains != 0) | free_gains
        self.is_gain[:, 0] = ~system.integrating
        self.terms, self.mixes, self.gains = (
            np.ascontiguousarray(np.argwhere(each))
            for each in (self.is_term, self.is_mix, self.is_gain)
        )
        poles = sum(len(section.logits) for section in system.sections)
        sizes = [*[len(self.terms)] * 2, len(self.mixes), system.starts.size, poles]
        ends = np.cumsum([0, *sizes, len(self.gains)]).tolist()
        self.size: int = ends[-1]
        parts = map(slice, ends[:-1], ends[1:])
        self.slope, self.shift, self.mix, self.start, self.pole, self.gain = parts
        self.entries, self._fixed_factors = self._entries()

    def pack(self, system: System) -> Floats:
        logits = [logit for section in system.sections for logit in section.logits]
        terms = system.slopes[self.is_term], system.shifts[self.is_term]
        mixes, gains = system.mixing[self.is_mix], system.gains[self.is_gain]
        return np.concatenate([*terms, mixes, system.starts.ravel(), logits, gains])

    def unpack(self, theta: Floats) -> System:
        old = self.template
        gains, mixing = old.gains.copy(), old.mixing.copy()
        slopes, shifts = np.zeros((2, *old.slopes.shape))
        slopes[self.is_term], shifts[self.is_term] = theta[self.slope], theta[self.shift]
        mixing[self.is_mix], gains[self.is_gain] = theta[self.mix], theta[self.gain]
        logits = iter(theta[self.pole].tolist())
        sections = tuple(Section(tuple(next(logits) for _ in s.logits)) for s in old.sections)
        starts = theta[self.start].reshape(old.starts.shape)
        return System(old.zeros, sections, gains, old.products, mixing, slopes, shifts, starts)

    def factors(self, system: System) -> Floats:
        """[entries]: the derivative of each entry of the matrix with respect to its parameter."""
        of_poles = [slope for section in system.sections for slope in section.slopes()]
        return np.concatenate([of_poles, self._fixed_factors])

    def _entries(self) -> tuple[Ints, Floats]:
        """(parameter, row, column) for the poles and then the gains, and the gains' factors."""
        system, of_poles = self.template, []
        place, first = self.pole.start, 0
        for section in system.sections:
            own = range(first, first + section.states)
            for _ in section.logits:
                of_poles += [(place, i, 1 + system.drivers + j) for i in own for j in own]
                place += 1
            first += section.states
        direct = np.column_stack([np.arange(self.gain.start, self.size), self.gains])
        tied = direct[system.integrating[self.gains[:, 0]]]  # an integrator's bias follows these
        factors = np.append(np.ones(len(direct)), -system.zeros[tied[:, 2] - 1])
        parts = np.array(of_poles, np.intp).reshape(-1, 3), direct, tied * [1, 1, 0]
        return np.vstack(parts), factors
