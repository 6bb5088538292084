"""A model as equations in the user's names and units, and those equations as plain text.

`equations` gives the steps of a prediction in order, each a symbol and a small expression tree:

    z0, z1, ...        the inputs, held within their limits and scaled, numbered by their place
    v2, v3, ...        curves and phases of those, numbered on from the inputs
    m0, m1, ...        sums of several variables, which the nodes read
    node0, node1, ...  the bells
    the targets, and then any hidden states, in the user's units

In double precision they give `Model.predict`. The text of `export --formula`, of the report and of
a header's comment is printed here, and `workbook.py` prints the same trees as cell formulas.
"""

import json
import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from rbfpso.model import Curve, Input, Model, Output, Phase
from rbfpso.model.columns import has_angles

FORMULA_MARK = "# Equations written by rbfpso"
_FORMULA_DIGITS = 12  # their rounding is far below that of the C, whatever an input's offset
_RESERVED = re.compile(r"(?:[zvm]|node)\d+|min|max|mod|exp|ln|atan2|pi|d|t")
# Up to the next sign that is neither in a quoted name nor in a short bracket.
_TERM = re.compile(r"""(?:^| [-+] )(?:"(?:\\.|[^"\\])*"|\([^()"]{,32}\)|(?! [-+] ).)*""")


@dataclass(frozen=True)
class Symbol:
    """The result of an earlier step."""

    name: str


@dataclass(frozen=True)
class Column:
    """One of the user's columns or a hidden state. In a plant, it is `delay` samples old."""

    name: str
    delay: int | None = None


@dataclass(frozen=True)
class Operation:
    """An operator, + * / or ^, or a function: min, max, mod, exp, ln or atan2.

    mod takes the sign of its divisor, and atan2 takes the sine first.
    """

    name: str
    operands: tuple["Expression", ...]


@dataclass(frozen=True)
class Piece:
    """c₀ + c₁ d + c₂ d² + c₃ d³, where d is the distance from `origin`, for values from `start`."""

    start: float
    origin: float
    coefficients: tuple[float, ...]


@dataclass(frozen=True)
class Piecewise:
    """The last piece that starts at or below the argument. The first starts at minus infinity."""

    argument: "Expression"
    pieces: tuple[Piece, ...]


Expression = float | Symbol | Column | Operation


@dataclass(frozen=True)
class Step:
    result: Symbol | Column
    value: Expression | Piecewise


def equations(model: Model) -> list[Step]:
    """The steps that the outputs depend on, in the order in which they can be computed."""
    network = model.network
    names = [f"z{i}" if i < len(model.inputs) else f"v{i}" for i in range(network.n_variables)]
    variables = [Symbol(name) for name in names]
    held = list(map(held_input, input_columns(model), model.inputs))
    steps = list(map(Step, variables, map(_scaled, held, model.inputs)))

    for result, each in zip(variables[len(held) :], network.derived, strict=True):
        if isinstance(each, Phase):
            steps.append(Step(result, _phase(each, variables)))
        elif each.source < len(held) and (column := model.inputs[each.source]).transform.linear:
            # A curve of a plain input is tabulated in that input's own units.
            pieces = _pieces(each, column.offset, column.scale)
            steps.append(Step(result, Piecewise(held[each.source], pieces)))
        else:
            steps.append(Step(result, Piecewise(variables[each.source], _pieces(each, 0.0, 1.0))))

    features: dict[int, Expression] = {}
    mixes: list[Step] = []
    for k in np.flatnonzero(network.terms.any(axis=0)).tolist():
        features[k] = _weighted(0.0, network.feature_map[k].tolist(), variables)
        if np.count_nonzero(network.feature_map[k]) > 1:
            mixes.append(Step(Symbol(f"m{len(mixes)}"), features[k]))
            features[k] = mixes[-1].result
    nodes = [Step(Symbol(f"node{j}"), _bell(model, j, features)) for j in range(network.nodes)]

    basis = [_monomial(each, variables) for each in network.monomials]
    basis += [node.result for node in nodes]
    outputs = [
        Step(Column(column.name, 0 if model.dynamics else None), _output(column, weights, basis))
        for column, weights in zip(model.flat.outputs, network.output_weights.T, strict=True)
    ]
    return _needed([*steps, *mixes, *nodes, *outputs])


def input_columns(model: Model) -> list[Column]:
    """What each of the network's inputs reads."""
    if model.dynamics:
        return [Column(lag.column, lag.delay) for lag in model.dynamics.lags]
    return [Column(name) for name in model.input_names]


def held_input(x: Column, column: Input) -> Expression:
    """Wrapped into its turn, or else clamped to its limits."""
    if column.period:
        return _wrapped(x, column.turn_start, column.period)
    return _clamped(x, *column.limits)


def _scaled(x: Expression, column: Input) -> Expression:
    return _apply("/", column.transform.forward_equation(_apply, x, column.offset), column.scale)


def _phase(phase: Phase, variables: Sequence[Symbol]) -> Expression:
    sine = _times(phase.gain, _plus(variables[phase.sine], -phase.centre[0]))
    cosine = _plus(variables[phase.cosine], -phase.centre[1])
    return _apply("/", _apply("atan2", sine, cosine), math.pi)


def _pieces(curve: Curve, offset: float, scale: float) -> tuple[Piece, ...]:
    """As a function of x, where the curve reads (x − offset) / scale. Both ends run straight."""
    knots = offset + scale * np.array(curve.knots)
    coefficients = curve.by_distance.T / scale ** np.arange(4)
    rows = map(tuple, coefficients.tolist())
    starts = knots.tolist()
    return tuple(map(Piece, [-math.inf, *starts], [starts[0], *starts], rows))


def _bell(model: Model, node: int, features: dict[int, Expression]) -> Expression:
    network = model.network
    centres, widths = network.centres[node].tolist(), network.widths[node].tolist()
    distances = (
        _apply("/", _plus(features[k], -centres[k]), widths[k])
        for k in np.flatnonzero(network.terms[node]).tolist()
    )
    squared = _plus(*(_apply("^", distance, 2.0) for distance in distances))
    if network.bell == "gaussian":
        return _apply("exp", _times(-0.5, squared))
    return _apply("^", _apply("max", 0.0, _plus(1.0, _times(-0.125, squared))), 4.0)


def _monomial(factors: tuple[int, ...], variables: Sequence[Symbol]) -> Expression:
    powers = [
        variables[k] if factors.count(k) == 1 else _apply("^", variables[k], factors.count(k))
        for k in sorted(set(factors))
    ]
    return powers[0] if len(powers) == 1 else _apply("*", *powers)


def _output(column: Output, weights: Sequence[float], basis: Sequence[Expression]) -> Expression:
    """The output's scale is folded into the weights, so that they are in the user's units."""
    bias, *slopes = (column.scale * float(weight) for weight in weights)
    if column.transform.linear:  # the offset then joins the bias
        y = _weighted(column.offset + bias, slopes, basis)
    else:
        y = column.transform.inverse_equation(_apply, _weighted(bias, slopes, basis), column.offset)
    if column.period:
        return _wrapped(y, column.turn_start, column.period)
    return _clamped(y, *column.bounds)


def _apply(name: str, *operands: Expression) -> Operation:
    return Operation(name, operands)


def _plus(*terms: Expression) -> Expression:
    kept = [term for term in terms if term != 0] or [0.0]
    return kept[0] if len(kept) == 1 else _apply("+", *kept)


def _times(factor: float, x: Expression) -> Expression:
    return 0.0 if factor == 0 else x if factor == 1 else _apply("*", factor, x)


def _weighted(constant: float, weights: Sequence[float], terms: Sequence[Expression]) -> Expression:
    return _plus(constant, *map(_times, weights, terms))


def _clamped(x: Expression, low: float | None, high: float | None) -> Expression:
    x = x if low is None else _apply("max", x, low)
    return x if high is None else _apply("min", x, high)


def _wrapped(x: Expression, start: float, period: float) -> Expression:
    return _plus(_apply("mod", _plus(x, -start), period), start)


def _needed(steps: list[Step]) -> list[Step]:
    """Without those that no output reads."""
    read: set[Symbol] = set()
    kept: list[Step] = []
    for step in reversed(steps):
        if isinstance(step.result, Column) or step.result in read:
            kept.append(step)
            read.update(_symbols(step.value))
    return kept[::-1]


def _symbols(value: Expression | Piecewise) -> Iterator[Symbol]:
    if isinstance(value, Symbol):
        yield value
    elif isinstance(value, Piecewise):
        yield from _symbols(value.argument)
    elif isinstance(value, Operation):
        for operand in value.operands:
            yield from _symbols(operand)


class Notation:
    """Prints an expression with the usual precedence. A subclass says how the leaves are written.

    A power is never printed straight after a minus sign, as spreadsheets take −x^2 for (−x)^2.
    """

    space = " "  # around + and −, and after a comma

    def number(self, value: float) -> str:
        raise NotImplementedError

    def name(self, of: Symbol | Column) -> str:
        raise NotImplementedError

    def call(self, function: str, arguments: list[str]) -> str:
        return f"{function}({f',{self.space}'.join(arguments)})"

    def text(self, value: Expression) -> str:
        if isinstance(value, Symbol | Column):
            return self.name(value)
        if not isinstance(value, Operation):
            return self.number(value)
        if value.name == "+":
            first, *rest = map(self.text, value.operands)
            signed = (("-", term[1:]) if term.startswith("-") else ("+", term) for term in rest)
            return first + "".join(self.space.join(["", *term]) for term in signed)
        if value.name in "*/^":
            looser = "+*/" if value.name == "^" else "+"
            return value.name.join(self._operand(each, looser) for each in value.operands)
        return self.call(value.name, [self.text(each) for each in value.operands])

    def _operand(self, value: Expression, looser: str) -> str:
        bracketed = isinstance(value, Operation) and value.name in looser
        return f"({self.text(value)})" if bracketed else self.text(value)


@dataclass(frozen=True)
class _PlainText(Notation):
    digits: int
    quote: Callable[[str], str]

    def number(self, value: float) -> str:
        return f"{value:.{self.digits}g}"

    def name(self, of: Symbol | Column) -> str:
        if isinstance(of, Symbol):
            return of.name
        is_word = of.name.isascii() and of.name.isidentifier() and not _RESERVED.fullmatch(of.name)
        word = of.name if is_word else self.quote(of.name)
        return word if of.delay is None else f"{word}[t-{of.delay}]" if of.delay else f"{word}[t]"


def _in_quotes(name: str) -> str:
    return json.dumps(name, ensure_ascii=not name.isprintable())


def lines(
    model: Model,
    width: int = 92,
    digits: int = 7,
    quote: Callable[[str], str] = _in_quotes,
    curves: bool = True,
) -> list[str]:
    """One step a line; a longer one goes on, indented, before a + or a −.

    A column's name that is not a plain ASCII word passes through `quote`. Without `curves`, a
    curve's table is left out.
    """
    notation, result = _PlainText(digits, quote), []
    for step in equations(model):
        left, value = notation.name(step.result), step.value
        if not isinstance(value, Piecewise):
            result += _folded(f"{left} = {notation.text(value)}", width)
        elif curves:
            result += _table(left, value, notation)
        else:
            argument, knots = notation.text(value.argument), len(value.pieces) - 1
            result += [f"{left} = a piecewise cubic of {argument}, through {knots} knots"]
    return result


def _folded(line: str, width: int) -> list[str]:
    first, *terms = _TERM.findall(line)
    folded = [first]
    for term in terms:
        if len(folded[-1]) + len(term) > width:
            folded.append("   ")
        folded[-1] += term
    return folded


def _table(left: str, curve: Piecewise, notation: Notation) -> list[str]:
    rows = [["from", "origin", "c0", "c1", "c2", "c3"]]
    rows += [list(map(notation.number, (p.start, p.origin, *p.coefficients))) for p in curve.pieces]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        f"{left} = c0 + c1*d + c2*d^2 + c3*d^3, where d = {notation.text(curve.argument)} - origin",
        *("    " + "  ".join(map(str.rjust, row, widths)) for row in rows),
    ]


def remarks(model: Model) -> list[str]:
    """What a reader needs beside the equations, in sentences."""
    found = []
    if model.dynamics:
        period = model.dynamics.sample_period
        every = f", one every {period:g}" if period else ""
        found.append(f"x[t-1] is x one sample ago. Compute the steps once for each sample{every}.")
    if model.states:
        starts = ", ".join(f"{state.name} = {state.offset:.9g}" for state in model.states)
        found.append(f"The hidden states rest at {starts}.")
    if model.population:
        found.append("These are the typical unit's. A calibrated unit has weights of its own.")
    if any(isinstance(each, Curve) for each in model.network.derived):
        found.append("In a table, use the last row whose 'from' is at or below the value.")
    if has_angles(model):
        found.append("mod(a, b) lies from 0 up to b, even where a is negative.")
    if any(isinstance(each, Phase) for each in model.network.derived):
        found.append("atan2 takes the sine first, as in C.")
    return found


def to_formula(model: Model) -> str:
    """The equations as text, with enough digits to give the model's own answers."""
    comments = [FORMULA_MARK, *(f"# {remark}" for remark in remarks(model))]
    return "\n".join([*comments, *lines(model, digits=_FORMULA_DIGITS)]) + "\n"
