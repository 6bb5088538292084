"""The distances of a group of nodes that share their code, in integers.

A narrow node's scale is as fine as lets its largest possible distance fit, so that it needs no
absolute value and no saturation. That is too coarse for a very sharp node, which is made wide.
"""

import math

from rbfpso.exporters.integer.formats import INT32_MAX, NARROW, WIDE, Fixed, point_within
from rbfpso.exporters.program import Term
from rbfpso.exporters.routine import NodeSteps, Op, Operand, Set, Variable

_FILL = 0.998  # leaves room for rounding the gains and centres
_NARROW_POINT = 20  # of the r² that a narrow Gaussian takes, which has faded by 16
_WIDE_POINT = 29  # of a wide distance, so 8 fills the word
_R2 = Variable("r2", "unsigned")


def narrow_nodes(
    group: dict[int, list[Term]], features: list[Fixed], compact: bool
) -> list[NodeSteps]:
    """A distance is (feature · gain >> 16) − centre, and the squares add up in 31 bits."""
    rows = [list(zip(terms, features, strict=True)) for terms in group.values()]
    scale, sharpest, drop = _narrow_scale(rows, compact)

    # Each squaring of a compact bell is shifted back to 15 bits.
    height, shifts = scale**2, []
    for power in (1, 2, 2):
        shifts.append(max(-point_within(height**power, NARROW.top - 4), 0))
        height = height**power / 2 ** shifts[-1]

    nodes = []
    for (j, terms), row in zip(group.items(), rows, strict=True):
        total: Operand = round(scale**2) + 2 ** shifts[0] // 2 if compact else 0
        steps = []
        for i, (term, feature) in enumerate(row):
            gain = term.gain / feature.scale * scale
            centre = term.gain * (term.centre + feature.excess) * scale
            # A shift rounds down. A product is of the feature plus 1, which suits a Cortex-M0.
            if i == sharpest:
                d = Op("gap", feature.value, drop, round(centre - (1 - 2.0**-drop) / 2))
            else:
                centre += gain - 0.5 * (gain > 0)
                d = Op("distance", feature.value, round(gain * 2**16), round(centre))
            step = NARROW.op("less_square" if compact else "add_square", total, d)
            steps.append(Set(total := Variable("base" if compact else "square", "int"), step))
        if compact:
            steps.append(Set(Variable("node16", "short"), NARROW.op("compact", total, *shifts)))
        elif (shift := round(2 * math.log2(scale)) - _NARROW_POINT) >= 0:
            steps.append(Set(_R2, Op(">>", Op("unsigned", total), shift)))
        else:
            steps.append(Set(_R2, Op("finer", total, min(-shift, 24))))
        nodes.append(NodeSteps(j, terms, steps, max(height, 1e-30) if compact else NARROW.top))
    return nodes


def _narrow_scale(
    rows: list[list[tuple[Term, Fixed]]], compact: bool
) -> tuple[float, int | None, int]:
    """The distances' scale; the term, if any, whose gain is then only a shift; and that shift."""
    longest = [[_longest(*pair) for pair in row] for row in rows]
    gains = [term.gain / feature.scale for row in rows for term, feature in row]
    room = _FILL * min(
        NARROW.top / max(1e-9, *(length for row in longest for length in row), 0.0),
        math.sqrt(INT32_MAX) / max(1.0, *(math.hypot(*row) for row in longest)),
    )
    sharpest = gains.index(max(gains)) if compact and len(rows) == 1 and any(gains) else None
    others = (gain for i, gain in enumerate(gains) if i != sharpest)
    room = min(room, NARROW.top / 2**16 / max(1e-300, *others, 0.0))
    if sharpest is not None:
        drop = min(max(-point_within(1 / gains[sharpest], room), 0), 15)
        if (scale := 2.0**-drop / gains[sharpest]) <= room:
            return scale, sharpest, drop
    return room if compact else 2.0 ** point_within(1.0, room), None, 0


def wide_nodes(
    group: dict[int, list[Term]], features: list[Fixed], compact: bool
) -> list[NodeSteps]:
    """Each term has a scale of its own, and saturates where the node has faded."""
    steps: dict[int, list[Set]] = {j: [] if features else [Set(_R2, 0)] for j in group}
    for i, feature in enumerate(features):
        terms = {j: row[i] for j, row in group.items()}
        gain = max(term.gain for term in terms.values()) * WIDE.drop / feature.scale
        largest = max(gain, *(_longest(term, feature) for term in terms.values()))
        shift = min(max(_WIDE_POINT - point_within(largest, _FILL * INT32_MAX), 0), 30)
        # Only an absurd node is too long even so, and then the measured error refuses the export.
        scale = min(2.0 ** (_WIDE_POINT - shift), _FILL * INT32_MAX / (largest or 1.0))
        for j, term in terms.items():
            factor = round(term.gain * scale * WIDE.drop / feature.scale)
            centre = math.floor(term.gain * (term.centre + feature.excess) * scale)
            step = WIDE.op("term", _R2 if i else 0, feature.value, factor, centre, shift)
            steps[j].append(Set(_R2, step))
    bell = [Set(Variable("node32", "int"), WIDE.op("compact", _R2))] if compact else []
    return [
        NodeSteps(j, group[j], steps[j] + bell, 2.0**30 if compact else WIDE.top) for j in group
    ]


def _longest(term: Term, feature: Fixed) -> float:
    return term.gain * (feature.bound / feature.scale + abs(term.centre))
