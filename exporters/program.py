"""A Model as the arithmetic that every back end does, in exact numbers and in no language.

Everything is a function of one list of features. It starts with the used inputs, each clamped and
centred. Then come the curves and phases that are derived from those, and last the mixes, which are
sums of both kinds. The inputs' scales are folded into the coefficients, and whatever is zero or
pruned is left out.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from rbfpso.errors import RbfpsoError
from rbfpso.model import Derived, Floats, Input, Model, Monomial, Output, State
from rbfpso.model.curves import derived_bounds

_GAIN_OF_UNIT_WIDTH = {"gaussian": math.sqrt(0.5 / math.log(2)), "compact": math.sqrt(1 / 8)}
# How far the inputs' folded scales may move a coefficient. float32 has 126 octaves each way. An
# output's scale may take 30 of them, and a coefficient still counts at 2⁻²⁴ of the others.
_MOST_OCTAVES = 126 - 30 - 24


@dataclass(frozen=True)
class InputFeature:
    """A feature: gain · (f(x) − f(offset)), for x within its limits.

    f is the column's transform, counted in its `export_unit`, so a logarithm is in base 2.
    The gain is 1, or a power of two where the units are so extreme that a monomial would overflow.
    """

    slot: int  # the input's place in x
    column: Input
    gain: float
    past_of: int | None  # the output that it is a past sample of, if neither has a transform

    def feature(self, x: float) -> float:
        transform = self.column.transform
        return self.gain * float(transform.forward(x, self.column.offset)) / transform.export_unit

    @property
    def unit(self) -> float:
        """The network's scaled input is unit · feature."""
        return self.column.transform.export_unit / (self.column.scale * self.gain)

    @property
    def reach(self) -> float:
        """The feature's largest size."""
        return max(abs(self.feature(limit)) for limit in self.column.limits) or 1.0


@dataclass(frozen=True)
class Product:
    coefficient: float
    feature: int


@dataclass(frozen=True)
class Term:
    """Adds (gain · (feature − centre))² to its node's r²."""

    feature: int
    centre: float
    gain: float


@dataclass(frozen=True)
class Weight:
    """A coefficient of an output. It comes from this `row` of `Network.output_weights`."""

    value: float
    row: int


@dataclass(frozen=True)
class Bracket:
    """A polynomial in Horner form: constant + Σ feature · bracket."""

    constant: Weight | None
    products: list[tuple[int, "Bracket"]]

    @classmethod
    def of(cls, monomials: dict[Monomial, Weight]) -> "Bracket":
        """The feature that the most monomials hold is taken out first."""
        left, products = {m: weight for m, weight in monomials.items() if m}, []
        while left:
            held = [feature for monomial in left for feature in set(monomial)]
            k = max(sorted(set(held)), key=held.count)
            inner = {m[: m.index(k)] + m[m.index(k) + 1 :]: left.pop(m) for m in [*left] if k in m}
            products.append((k, cls.of(inner)))
        return cls(monomials.get(()), products)


@dataclass(frozen=True)
class Difference:
    """coefficient · (the input of `feature` − the input of `less`), both clamped."""

    coefficient: float
    feature: int
    less: int


@dataclass(frozen=True)
class Sum:
    """t = the monomials + the differences + the weighted nodes, and the output is base + scale · t.

    The base is the column's offset or, where there is one, the output's `latest` sample. An output
    with a transform f is f⁻¹(f(offset) + scale · t). Either is then held within its bounds.

    Only a plant that feeds back has differences and a latest sample. On finely sampled data the
    slopes on an output's lags nearly cancel: y = 1.997 y₁ − 0.997 y₂ + … Rounded, they would no
    longer add up to 1, and the difference would act as a steady force. So Σ aₖxₖ is computed as (Σ
    aₖ) x₁ + Σ aₖ (xₖ − x₁), and an output as y₁ plus a small change.
    """

    column: Output
    monomials: dict[Monomial, Weight]  # of features; () is the bias
    weights: list[Weight]  # one for each node
    differences: list[Difference]
    latest: int | None  # the feature that is this output's most recent sample

    @cached_property
    def horner(self) -> Bracket:
        return Bracket.of(self.monomials)

    @property
    def node_swing(self) -> float:
        """The nodes together add no more."""
        return sum(abs(weight.value) for weight in self.weights)


@dataclass(frozen=True)
class History:
    """One column's ring of past samples.

    Feedback adds up rounding errors, twice over in a position that is driven by a force. So beside
    each sample of a `compensated` output goes its rounding residual: what float32 has lost of it.
    """

    column: int  # among the drivers and then the outputs
    is_output: bool
    delays: dict[int, int]  # the slot of each input that reads it -> how many samples ago
    resting: float  # its value where the first is not finite
    compensated: bool

    @property
    def depth(self) -> int:
        return max(*self.delays.values(), 1)

    @property
    def turns(self) -> bool:
        """Whether the samples stay where they are, and an index of the newest goes round them.

        Otherwise each step moves every sample along by one place. That takes a load and a store,
        about half of what it takes to find a sample by the index, or to advance the index.
        """
        return self.depth > 2 * len(self.delays) + 1


@dataclass(frozen=True)
class Program:
    """A node's value is 2^−r² if the `bell` is "gaussian", and max(0, 1 − r²)⁴ if "compact"."""

    model: Model
    readings: list[InputFeature]
    derived: list[Derived]  # their sources are features, and their knots in those features' units
    mixes: list[list[Product]]  # the first coefficient of each is 1
    nodes: list[list[Term]]
    sums: list[Sum]
    histories: list[History]  # of the columns that the network reads: drivers, then outputs

    @classmethod
    def of(cls, model: Model, scaled: bool = False) -> Self:
        """If `scaled`, the features are the network's own scaled inputs, and nothing is folded."""
        readings = [_reading(model, k) for k in np.flatnonzero(model.network.used_inputs).tolist()]
        if scaled:
            readings = [replace(each, gain=each.gain * each.unit) for each in readings]
        # Each variable in use is a feature: the variable is units[k] times feature k.
        network = model.network
        variables = np.flatnonzero(network.used_variables).tolist()
        units = [each.unit for each in readings] + [1.0] * (len(variables) - len(readings))
        places = (np.cumsum(network.used_variables) - 1).tolist()
        derived = [
            network.derived[k - network.n_inputs].reading(places, [units[p] for p in places])
            for k in variables[len(readings) :]
        ]
        mixes, nodes = _nodes(model, variables, units)
        sums = [_sum(model, readings, variables, units, k) for k in range(len(model.outputs))]
        return cls(model, readings, derived, mixes, nodes, sums, _histories(model, readings))

    @property
    def bell(self) -> str:
        return self.model.network.bell

    @property
    def features(self) -> int:
        return len(self.readings) + len(self.derived) + len(self.mixes)

    @cached_property
    def read_features(self) -> set[int]:
        """The others are inputs that enter only through `differences`."""
        read = {k for total in self.sums for monomial in total.monomials for k in monomial}
        read |= {term.feature for terms in self.nodes for term in terms}
        read |= {product.feature for mix in self.mixes for product in mix}
        return read | {k for each in self.derived for k in each.sources}

    @property
    def compensated(self) -> set[int]:
        """The outputs that are fed back with their rounding residual, as in Kahan's summation."""
        return {reading.past_of for reading in self.readings if reading.past_of is not None}

    @property
    def feeds_back(self) -> bool:
        return any(history.is_output for history in self.histories)

    @cached_property
    def static(self) -> "Program":
        """The same function of a lagged row, with no differences and no residuals."""
        return Program.of(replace(self.model, dynamics=None)) if self.compensated else self

    @cached_property
    def reaches(self) -> list[float]:
        """The largest size of each feature."""
        ends = [[each.feature(limit) for limit in each.column.limits] for each in self.readings]
        bounds = derived_bounds(self.derived, *np.reshape(ends, (-1, 2)).T)
        own = [reach or 1.0 for reach in np.abs(bounds).max(axis=0).tolist()]
        return own + [sum(abs(p.coefficient) * own[p.feature] for p in mix) for mix in self.mixes]

    def sum_swing(self, total: Sum) -> float:
        """No value of t is larger."""
        limits = [reading.column.limits for reading in self.readings]
        steps = (
            abs(d.coefficient) * np.ptp(limits[d.feature] + limits[d.less])
            for d in total.differences
        )
        return float(self.swing(total.horner) + total.node_swing + sum(steps))

    def swing(self, bracket: Bracket) -> float:
        """No value of the polynomial is larger."""
        constant = abs(bracket.constant.value) if bracket.constant else 0.0
        return constant + sum(self.reaches[k] * self.swing(inner) for k, inner in bracket.products)


def _reading(model: Model, slot: int) -> InputFeature:
    column, degrees = model.inputs[slot], model.network.degrees
    transform = column.transform
    if column.limits[0] < transform.least:
        raise RbfpsoError(f"{column.name!r} comes too near zero for a float32 {transform.name}")
    octaves = round(math.log2(column.scale))
    extreme = degrees[slot] > 1 and abs(octaves) * degrees[slot] > _MOST_OCTAVES
    source = model.dynamics.lags[slot].column if model.dynamics and transform.linear else None
    plain_outputs = {c.name: o for o, c in enumerate(model.outputs) if c.transform.linear}
    past_of = None if source is None else plain_outputs.get(source)
    return InputFeature(slot, column, 2.0**-octaves if extreme else 1.0, past_of)


def _nodes(
    model: Model, variables: list[int], units: list[float]
) -> tuple[list[list[Product]], list[list[Term]]]:
    """The mixes and each node's terms. A projection's row that holds one input is no mix."""
    network, gain = model.network, _GAIN_OF_UNIT_WIDTH[model.network.bell]
    rows: Floats = network.feature_map[:, variables]
    mixes: list[list[Product]] = []
    nodes: list[list[Term]] = [[] for _ in range(network.nodes)]
    for k in np.flatnonzero(network.terms.any(axis=0)):
        if not rows[k].any():
            raise RbfpsoError("a node reads a row of the projection that is all zeros")
        held = sorted(np.flatnonzero(rows[k]).tolist(), key=lambda i: -abs(rows[k, i]))
        feature, unit = held[0], float(rows[k, held[0]]) * units[held[0]]
        if len(held) > 1:
            feature = len(variables) + len(mixes)
            mixes.append([Product(float(rows[k, i]) * units[i] / unit, i) for i in held])
        for j in np.flatnonzero(network.terms[:, k]):
            centre, width = float(network.centres[j, k]), float(network.widths[j, k])
            nodes[j].append(Term(feature, centre / unit, gain * abs(unit) / width))
    return mixes, [sorted(terms, key=lambda term: term.feature) for terms in nodes]


def _sum(
    model: Model,
    readings: list[InputFeature],
    variables: list[int],
    units: list[float],
    output: int,
) -> Sum:
    network, column = model.network, model.outputs[output]
    values = network.output_weights[:, output].tolist()
    features = {variable: k for k, variable in enumerate(variables)}
    monomials: dict[Monomial, Weight] = {}
    for row, inputs in enumerate(((), *network.monomials)):
        if values[row] or not inputs:
            monomial = tuple(features[slot] for slot in inputs)
            unit = math.prod(units[k] for k in monomial)
            monomials[monomial] = Weight(values[row] * unit, row)
    weights = [Weight(values[row], row) for row in range(1 + len(network.monomials), len(values))]

    lags: dict[int, list[int]] = {}
    for k, reading in enumerate(readings):
        if reading.past_of is not None and (k,) in monomials and column.transform.linear:
            lags.setdefault(reading.past_of, []).append(k)
    bias, differences, latest = values[0], [], None
    for source, (first, *others) in lags.items():
        reading, weight = readings[first], monomials[first,]
        total = weight.value * reading.gain
        for k in others:
            slope = monomials.pop((k,)).value * readings[k].gain
            differences.append(Difference(slope, k, first))
            total += slope
            bias += slope * (reading.column.offset - readings[k].column.offset)
        if source == output:
            latest = first
            total -= 1 / column.scale
            bias += (column.offset - reading.column.offset) / column.scale
        monomials[first,] = Weight(total / reading.gain, weight.row)
    return Sum(column, monomials | {(): Weight(bias, 0)}, weights, differences, latest)


def _histories(model: Model, readings: list[InputFeature]) -> list[History]:
    if model.dynamics is None:
        return []
    lags, drivers, found = model.dynamics.lags, len(model.dynamics.drivers), []
    state = State(model)
    resting = state.resting.tolist()
    for place, name in enumerate(state.columns):
        if own := [reading for reading in readings if lags[reading.slot].column == name]:
            delays = {reading.slot: lags[reading.slot].delay for reading in own}
            compensated = any(reading.past_of is not None for reading in own)
            found.append(History(place, place >= drivers, delays, resting[place], compensated))
    return found
