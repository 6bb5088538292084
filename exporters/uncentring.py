"""Leaving out the subtraction that centres an input, where float32 can afford it.

A feature f = x − offset that enters only linear sums (monomials of degree 1, mixes and the terms of
nodes) can be x itself, with the offset moved into the bias and the nodes' centres. That saves a
load and a subtraction, a quarter of what an input costs on a Cortex-M4F.

The price is rounding. Products with x are larger than those with f by up to |offset| times their
coefficient, and the output's error grows by that much times its slope with f. This adds to the
model's condition, so inputs are uncentred, cheapest first, only while that stays within its limit.

An output's offset can go into its bias in the same way. Every addition to the sum is then rounded
at the size of the offset.
"""

import math
from dataclasses import replace

from rbfpso.exporters.program import Program, Sum, Term
from rbfpso.model import MAX_CONDITION

_STEEPEST_BELL = 2.0  # no bell's slope with gain · (f − centre) is greater
_ROUNDINGS = 2  # of the larger product, and of the constant that cancels it


def uncentred(program: Program) -> Program:
    """The same function, with an offset of 0 for some of its readings."""
    prices = {k: _added_condition(program, k) for k in _linear_readings(program)}
    # Feedback would pile up the rounding, and a pin or a maximum error may leave no room for it.
    promised = any(total.column.pins or total.column.max_error for total in program.sums)
    if promised or program.feeds_back:
        return program
    room = MAX_CONDITION - program.model.condition
    sums = list(program.sums)
    if (price := max(map(_condition_of_offset, sums))) <= room:
        room, sums = room - price, [_with_offset_in_bias(total) for total in sums]
    readings, shifts = list(program.readings), [0.0] * program.features
    for k in sorted(prices, key=prices.__getitem__):
        room -= prices[k]
        if room >= 0:
            shifts[k] = readings[k].column.offset
            readings[k] = replace(readings[k], column=replace(readings[k].column, offset=0.0))
    for k, mix in enumerate(program.mixes, program.features - len(program.mixes)):
        shifts[k] = sum(p.coefficient * shifts[p.feature] for p in mix)
    nodes = [
        [Term(term.feature, term.centre + shifts[term.feature], term.gain) for term in terms]
        for terms in program.nodes
    ]
    sums = [_shifted(total, shifts) for total in sums]
    return replace(program, readings=readings, nodes=nodes, sums=sums)


def _linear_readings(program: Program) -> list[int]:
    """Those with a plain offset, which no product of features and no curve reads."""
    bent = {k for total in program.sums for m in total.monomials if len(m) > 1 for k in m}
    bent |= {k for each in program.derived for k in each.sources}
    return [
        k
        for k, reading in enumerate(program.readings)
        if k not in bent and reading.column.offset and reading.gain == 1
        if reading.column.transform.linear
    ]


def _added_condition(program: Program, k: int) -> float:
    mixes = enumerate(program.mixes, program.features - len(program.mixes))
    shares = {k: 1.0} | {m: abs(p.coefficient) for m, mix in mixes for p in mix if p.feature == k}
    gains = [sum(t.gain * shares.get(t.feature, 0) for t in terms) for terms in program.nodes]
    most = 0.0
    for total in program.sums:
        linear = abs(total.monomials[k,].value) if (k,) in total.monomials else 0.0
        # The errors of different nodes are independent, and add in squares.
        by_node = (gain * weight.value for gain, weight in zip(gains, total.weights, strict=True))
        slope = linear + _STEEPEST_BELL * math.hypot(*by_node)
        most = max(most, slope * total.column.scale / total.column.warped_span)
    return _ROUNDINGS * most * abs(program.readings[k].column.offset)


def _has_large_offset(total: Sum) -> bool:
    """A smaller one is always in the bias. Bounds and turns are judged from the offset."""
    column = total.column
    plain = column.transform.linear and not column.period and column.bounds == (None, None)
    return plain and abs(column.offset) > column.span


def _condition_of_offset(total: Sum) -> float:
    """The additions' rounding errors are independent, and add in squares."""
    additions = 1 + len(total.horner.products) + len(total.weights)
    size = abs(total.column.offset) / total.column.span if _has_large_offset(total) else 0.0
    return size * math.sqrt(additions)


def _with_offset_in_bias(total: Sum) -> Sum:
    if not _has_large_offset(total):
        return total
    moved = _with_more_bias(total, total.column.offset / total.column.scale)
    return replace(moved, column=replace(total.column, offset=0.0))


def _with_more_bias(total: Sum, more: float) -> Sum:
    bias = total.monomials[()]
    return replace(total, monomials=total.monomials | {(): replace(bias, value=bias.value + more)})


def _shifted(total: Sum, shifts: list[float]) -> Sum:
    moved = sum(weight.value * shifts[m[0]] for m, weight in total.monomials.items() if len(m) == 1)
    return _with_more_bias(total, -moved)
