"""A Program in integer arithmetic.

A quantity with `scale` s is held as the integer nearest to s times its value. Every scale is chosen
from the inputs' limits and the model's own coefficients, and every result carries a bound, so that
no input can overflow anything. Sums have 32 bits. A narrow part multiplies two 16-bit numbers; a
wide part multiplies two of 32 bits and keeps the high half.

The code goes in four steps: the features (inputs.py, derived.py and the mixes); each output's
polynomial; its nodes (nodes.py); and the way back to the caller's units (outputs.py).

A polynomial is in Horner form, bracket = constant + Σ feature · inner bracket. If a bracket has the
scale s and a feature the scale sₖ, the inner bracket must arrive at the scale s / sₖ, so that the
product needs no shift. It is itself summed at the finest scale that fits 32 bits, and then shifted.
"""

import math
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, replace
from fractions import Fraction

from rbfpso.errors import RbfpsoError
from rbfpso.exporters.integer.derived import curve_of, phase_of
from rbfpso.exporters.integer.formats import (
    INT32_MAX,
    NARROW,
    WIDE,
    Fixed,
    Units,
    Word,
    WordOverflowError,
    point_within,
    rounding,
    shifted,
)
from rbfpso.exporters.integer.inputs import read_floats, read_integers
from rbfpso.exporters.integer.listing import Listed, variables_of
from rbfpso.exporters.integer.nodes import NodeAdder, narrow_compacts, narrow_gaussians, wide_nodes
from rbfpso.exporters.integer.outputs import OCTAVE_POINT, Result, Writer
from rbfpso.exporters.integer.transforms import check_transforms, in_octaves
from rbfpso.exporters.integer.turns import TURN_ROOM
from rbfpso.exporters.program import Bracket, Program, Sum, Weight
from rbfpso.exporters.routine import (
    Builder,
    Expression,
    NodeSteps,
    Op,
    Operand,
    Routine,
    Variable,
)
from rbfpso.model import Curve, Derived

TAIL = -1  # among the parts that may be wide; the others are the nodes, by number

_FILLS = (0.995, 0.9, 0.5, 0.1)  # of a word; less is tried where rounding would pass its end
_IN_REGISTERS = 4  # features, beside what a Cortex-M0 needs to work with
_GAUSSIAN_POINT = {NARROW: 20, WIDE: 26}  # the bits of r² after the point
_MOST_SUM_SHIFT = 24  # bits of a sum below its result's last; more would add nothing
_LEAST_SUM_SHIFT = -30  # a result cannot be shifted up any further in 32 bits
_ROOM_FOR_OFFSET = 0.98  # of a sum's range; the rest is for the rounding of its coefficients
_POINTS = range(-96, 127)  # with these, any nonzero int32 is a normal float32


def all_parts(program: Program) -> frozenset[int]:
    return frozenset(range(TAIL, len(program.nodes)))


def integer_routine(program: Program, wide: Collection[int], units: Units | None = None) -> Routine:
    """With `units`, a whole `_q` call. Without, from floats within their limits to floats."""
    for fill in _FILLS:
        try:
            return IntegerBuilder(program, wide, units, fill).build()
        except WordOverflowError:
            continue
    raise RbfpsoError("the model's polynomial is too large for integers; export it without --fixed")


def _fit_in_registers(program: Program) -> bool:
    """Whether the features do, on a Cortex-M0. If they nearly do, gcc spends cycles on moves.

    A node needs a register, and so does each further output. Gaussians run in a loop, which needs
    all that are left.
    """
    if program.nodes and program.bell == "gaussian":
        return False
    return program.features + bool(program.nodes) + len(program.sums) - 1 <= _IN_REGISTERS


@dataclass
class Total:
    """An output's sum as it is built, for y = offset + gain · t, where t is the network's value.

    The result is the integer y · steps = (sum >> shift) + whole. Take y = 200 + 50 t in kPa, wanted
    in hundredths. Then `steps` is 100, and with a `shift` of 12 the sum holds t · 50 · 100 · 2¹²,
    which is t · `scale`. The offset, 20,000 steps, is added to the sum if there is room for it
    there. Otherwise it is `whole`, and is added after the shift.
    """

    gain: float
    offset: float
    steps: float  # of the result, in one of the user's units
    shift: int = 0
    whole: int = 0
    bound: float = 0.0  # no sum is larger

    @property
    def scale(self) -> float:
        """Of the sum, for a weight of the Program."""
        return self.gain * self.steps * 2.0**self.shift


@dataclass(frozen=True)
class Place:
    """Where a bracket stands: in which sum, and behind which factors. That names its constants."""

    table: str
    sum: str  # the variable of the outermost bracket
    gain: float  # from a coefficient of the Program's features to the equations' own
    factors: tuple[int, ...] = ()

    def times(self, feature: int) -> "Place":
        return replace(self, factors=(*self.factors, feature))

    @property
    def variable(self) -> str:
        return f"p{len(self.factors)}" if self.factors else self.sum


class IntegerBuilder(Builder):
    def __init__(
        self, program: Program, wide: Collection[int], units: Units | None, fill: float
    ) -> None:
        super().__init__(program.static if units else program)
        self.wide, self.units, self.fill = wide, units, fill
        check_transforms(self.program)
        self.word = WIDE if wide else NARROW  # of the inputs, and of a log output
        self.features: dict[tuple[int, Word], Fixed] = {}
        self.first_mix = len(program.readings) + len(program.derived)
        self.in_memory = bool(units) and not _fit_in_registers(program)  # a `_q` call's features
        self.variables = variables_of(self.program)
        self.writers = [Writer(self, o, units) for o in range(len(program.sums))]
        self.totals = [self._total(o, total) for o, total in enumerate(self.program.sums)]
        sources = {k: reading.past_of for k, reading in enumerate(self.program.readings)}
        self.past_units = {k: self.totals[o].steps for k, o in sources.items() if o is not None}

    def build(self) -> Routine:
        self._inputs()
        for k, derived in enumerate(self.program.derived, len(self.program.readings)):
            self._keep(k, self.word, self._derived(k, derived))
        groups = {word: self._groups(word) for word in (NARROW, WIDE)}
        self.body.append("The bias and the polynomial, in Horner form.")
        for o, total in enumerate(self.totals):
            self._start(o, total, groups)
        for word, own in groups.items():
            self._nodes(word, own)
        self.body.append("Back to the units of the caller.")
        for o, (total, writer) in enumerate(zip(self.totals, self.writers, strict=True)):
            self._write(o, total, writer)
        return [self._formats(), *self.body]

    def _inputs(self) -> None:
        if self.units:
            inputs = read_integers(self, self.word, self.units.inputs)
        else:
            inputs = read_floats(self, self.word, self.past_units)
        for k, fixed in enumerate(inputs):
            if self.units and not self.in_memory:  # out of the array, and so into a register
                fixed = replace(fixed, value=self.set(f"f{k}", self.word.kind, fixed.value))
            self.features[k, self.word] = fixed

    def _write(self, output: int, total: Total, writer: Writer) -> None:
        result = self._result(output, total)
        if in_octaves(writer.column):
            writer.power(result.rescaled(total.shift, total.whole), self._share)
            return
        result = writer.in_steps(result, total.shift, total.whole, Fraction(total.steps))
        if self.units:
            writer.integer(result)
        else:
            writer.fixed(self._fed_back(output, result.value), round(math.log2(total.steps)))

    def _formats(self) -> str:
        """What each integer stands for, in the names of the header's equations."""
        own = sorted((k, f) for (k, word), f in self.features.items() if word is self.word)
        parts = [
            f"feature {k} is {self.variables[k].name} * {fixed.scale / self.variables[k].unit:.7g}"
            for k, fixed in own
        ]
        for o, (total, writer) in enumerate(zip(self.totals, self.writers, strict=True)):
            quantity = f"ln(y[{o}])" if in_octaves(writer.column) else f"y[{o}]"
            scale = total.scale / writer.column.scale
            parts.append(f"sum{o} is {quantity} * {scale:.7g}, less a constant")
        return f"Formats: {'; '.join(parts)}."

    def _total(self, output: int, total: Sum) -> Total:
        """An output's result counts octaves, the caller's integers, or a power of two."""
        column = total.column
        if in_octaves(column):
            offset = self.writers[output].top - math.log2(column.offset)
            return Total(-column.scale / math.log(2), offset, 2.0**OCTAVE_POINT)
        if self.units:
            return Total(column.scale, column.offset, float(self.units.outputs[output]))
        # Its past samples count in the same unit, and so must the difference of any two.
        lags = [reading.column for reading in self.program.readings if reading.past_of == output]
        past = max((abs(end) for lag in lags for end in lag.limits), default=0.0)
        offset = column.offset if total.latest is None else 0.0
        largest = max(abs(offset), past) + column.scale * self.program.sum_swing(total)
        room = TURN_ROOM if column.period else 0.9 * INT32_MAX
        point = point_within(max(largest, 2 * past, column.period or 0), room)
        if point < _POINTS[0]:
            raise RbfpsoError(f"{column.name!r} comes too near the largest float32 for --fixed")
        return Total(column.scale, offset, 2.0 ** min(point, _POINTS[-1]))

    def _fed_back(self, output: int, value: Expression) -> Expression:
        """With the latest sample and the differences, whose errors an integrator magnifies."""
        own, total = self.program.sums[output], self.totals[output]
        past = {k: Variable(f"past{k}", "int") for k in self.past_units}
        gain = total.gain * total.steps
        slopes = {d: d.coefficient * gain / self.past_units[d.less] for d in own.differences}
        shift = min(point_within(sum(map(abs, slopes.values())), 0.99 * INT32_MAX), 32)
        precise: Operand = 2**shift // 2
        for d, slope in slopes.items():
            product = Op("mac64", precise, past[d.feature] - past[d.less], round(slope * 2**shift))
            precise = self.set("precise", "long", product)
        value += (precise >> shift).cast("int") if isinstance(precise, Variable) else 0
        return value if own.latest is None else value + past[own.latest]

    def _share(self, fraction: Expression) -> Expression:
        """2^−fraction · 2³¹, for a fraction of an octave with OCTAVE_POINT bits after the point.

        The Gaussian bell is 2^−r², so it serves here, once the point is where it wants it.
        """
        left = _GAUSSIAN_POINT[self.word] - OCTAVE_POINT
        r2 = fraction << left if left > 0 else fraction >> -left
        return self.word.op("gaussian", r2).cast("unsigned") << (32 - self.word.bits)

    def _feature(self, k: int, word: Word) -> Fixed:
        """A feature at one width, computed when it is first needed."""
        if (k, word) in self.features:
            return self.features[k, word]
        if k < self.first_mix:
            wide = self.features[k, WIDE]
            value = Op("narrow", Op("+", wide.value, 1 << 15), 16)
            fixed = Fixed(value, wide.scale / 2**16, wide.bound / 2**16 + 1)
        else:
            fixed = self._mix(k, word)
        return self._keep(k, word, fixed)

    def _keep(self, k: int, word: Word, fixed: Fixed) -> Fixed:
        """Give a feature's value a variable."""
        if self.in_memory and word is self.word:
            held = self.set("f", word.kind, fixed.value, k)
        else:
            held = self.set(f"{'f' if word is self.word else 'narrow'}{k}", word.kind, fixed.value)
        self.features[k, word] = replace(fixed, value=held, bound=word.holding(fixed.bound + 1))
        return self.features[k, word]

    def _derived(self, k: int, derived: Derived) -> Fixed:
        """A phase's two signals are first centred, and brought to one scale."""
        word = self.word
        if isinstance(derived, Curve):
            return curve_of(self, k, derived, self.features[derived.source, word], word)
        signals = [
            Bracket(Weight(-gain * centre, 0), [(source, Bracket(Weight(gain, 0), []))])
            for source, centre, gain in zip(
                derived.sources, derived.centre, (derived.gain, 1.0), strict=True
            )
        ]
        scale = min(self._finest(signal, word) for signal in signals)
        sine, cosine = (
            self._bracket(signal, word, Place("mix", f"{name}{k}", 1.0), scale).value
            for name, signal in zip(("sine", "cosine"), signals, strict=True)
        )
        return phase_of(self, k, sine, cosine, word)

    def _mix(self, k: int, word: Word) -> Fixed:
        """A sum of other features. It is rounded down, which the nodes' centres make up for."""
        mix = self.program.mixes[k - self.first_mix]
        bracket = Bracket(None, [(p.feature, Bracket(Weight(p.coefficient, 0), [])) for p in mix])
        scale = self._finest(bracket, word)
        shift = -point_within(scale * self.program.reaches[k], self.fill * word.top)
        shift = max(shift, 0) if word is NARROW else shift
        total = self._bracket(bracket, word, Place("mix", f"mix{k}", self.variables[k].unit), scale)
        lost = rounding(shift) + 0.5 * len(mix) * (word is WIDE)
        bound = total.bound / 2.0**shift + 1
        return Fixed(word.factor(total.value, shift), scale / 2.0**shift, bound, -lost / scale)

    def _groups(self, word: Word) -> list[list[NodeSteps]]:
        """The nodes of this width. Those in one group share a loop."""
        nodes = [j for j in range(len(self.program.nodes)) if (j in self.wide) == (word is WIDE)]
        compact, groups = self.program.bell == "compact", []
        for group in self.grouped(nodes):
            features = [self._feature(term.feature, word) for term in group[min(group)]]
            if word is WIDE:
                groups.append(wide_nodes(group, features, compact))
            else:
                groups.append((narrow_compacts if compact else narrow_gaussians)(group, features))
        return groups

    def _finest(self, bracket: Bracket, word: Word) -> float:
        """The greatest scale at which the sum fits 32 bits, and each of its factors a word."""
        scales = [INT32_MAX / (self.program.swing(bracket) or 1e-300)]
        for k, inner in bracket.products:
            room = word.top * self._feature(k, word).scale / word.divisor
            scales.append(room / (self.program.swing(inner) or 1e-300))
        return self.fill * min(scales)

    def _finest_for_nodes(self, output: int, word: Word, groups: list[list[NodeSteps]]) -> float:
        """The same for a sum of nodes."""
        weights = self.program.sums[output].weights
        sizes = [(abs(weights[n.number].value) or 1e-300, n.height) for g in groups for n in g]
        scales = [word.top * height / (word.divisor * size) for size, height in sizes]
        return self.fill * min([*scales, INT32_MAX / (sum(size for size, _ in sizes) or 1e-300)])

    def _bracket(
        self, bracket: Bracket, word: Word, place: Place, scale: float, addend: float = 0.0
    ) -> Fixed:
        """scale · bracket + addend. A bracket with no constant goes without the addend."""

        def constant(weight: Weight, at: Place, factor: float, plus: float = 0.0) -> Fixed:
            value = round(weight.value * factor + plus)
            gain = at.gain / math.prod(self.variables[k].unit for k in at.factors)
            monomial = Counter(self.variables[k].name for k in sorted(at.factors))
            term = " ".join(f"{name}^{n}" if n > 1 else name for name, n in monomial.items())
            label = f"{at.sum}: {weight.value * gain:.7g} {term}, times {factor / gain:.7g}"
            [listed] = Listed.row(at.table, label.replace(" ,", ","), value)
            return Fixed(listed, factor, abs(weight.value * factor) + abs(plus) + 1)

        # The high half of a product is rounded down, by a half on average.
        addend += 0.5 * len(bracket.products) * (word is WIDE)
        total = constant(bracket.constant, place, scale, addend) if bracket.constant else None
        value, bound = (total.value, total.bound) if total else (None, 0.0)
        for k, inner in bracket.products:
            feature = self._feature(k, word)
            wanted = scale * word.divisor / feature.scale
            if inner.products:
                shift = min(point_within(abs(wanted), self._finest(inner, word)), word.most_shift)
                own = self._bracket(
                    inner, word, place.times(k), wanted * 2.0**shift, rounding(shift)
                )
                factor = Fixed(word.factor(own.value, shift), wanted, own.bound / 2.0**shift + 1)
            else:
                assert inner.constant
                factor = constant(inner.constant, place.times(k), wanted)
            bound += feature.bound * word.holding(factor.bound) / word.divisor + 1
            value = self.set(
                place.variable, "int", word.product(value, feature.value, factor.value)
            )
        assert value is not None
        return Fixed(value, scale, WIDE.holding(bound))

    def _start(self, output: int, total: Total, groups: dict[Word, list[list[NodeSteps]]]) -> None:
        """Choose the sum's scale and add up its polynomial."""
        word, own = WIDE if TAIL in self.wide else NARROW, self.program.sums[output]
        swing = self.program.swing(own.horner) + own.node_swing
        scales = [self._finest_for_nodes(output, *pair) for pair in groups.items()]
        scales += [self.fill * INT32_MAX / (swing or 1e-300), self._finest(own.horner, word)]
        total.shift = min(point_within(abs(total.gain) * total.steps, min(scales)), _MOST_SUM_SHIFT)
        if total.shift < _LEAST_SUM_SHIFT:
            raise WordOverflowError
        offset, finer = total.offset * total.steps, 2.0**total.shift
        # The offset costs nothing if the sum has room for it.
        largest = abs(offset) * finer + swing * abs(total.scale)
        folds = largest < _ROOM_FOR_OFFSET * self.fill * INT32_MAX
        total.whole = 0 if folds else math.floor(offset)
        addend = (offset - total.whole) * finer + rounding(total.shift)
        tail = self._bracket(
            own.horner,
            word,
            Place("polynomial", f"sum{output}", own.column.scale),
            total.scale,
            addend,
        )
        self.set(f"sum{output}", "int", tail.value)
        total.bound = tail.bound

    def _nodes(self, word: Word, groups: list[list[NodeSteps]]) -> None:
        """Add the nodes of one width to each output's sum."""
        # Where a large polynomial would leave 16-bit weights few bits, they get a finer sum.
        finer, sums = [], []
        for o, total in enumerate(self.totals):
            spare = point_within(abs(total.scale), self._finest_for_nodes(o, word, groups))
            finer.append(min(spare, 16) if groups and word is NARROW and spare > 2 else 0)
            sums.append(self.set(f"nodes{o}", "int", 0) if finer[o] else Variable(f"sum{o}", "int"))
        scales = [total.scale * 2**bits for total, bits in zip(self.totals, finer, strict=True)]
        adder = NodeAdder(self, word, sums, scales, lambda k: self._feature(k, word))
        adder.add(groups)
        for o, (total, bound) in enumerate(zip(self.totals, adder.bounds, strict=True)):
            total.bound = WIDE.holding(total.bound + WIDE.holding(bound) / 2 ** finer[o] + 1)
            if finer[o]:
                self.set(f"sum{o}", "int", Variable(f"sum{o}", "int") + shifted(sums[o], finer[o]))

    def _result(self, output: int, total: Total) -> Result:
        """The finished sum, which still needs `total.shift` and `total.whole`."""
        return Result(Variable(f"sum{output}", "int"), -total.bound, total.bound)
