"""Which compact nodes cannot be nonzero together, so that a call need not pay for both.

A compact node is zero unless each of its terms is under 1, that is, unless the term's feature lies
within centre ± 1 / gain. Take a feature and a threshold. A node whose interval ends below the
threshold is zero on one side of it, and a node whose interval starts above is zero on the other.
So one comparison chooses between the two sets, and the worst call pays only for the dearer.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from rbfpso.exporters.program import Term


@dataclass(frozen=True)
class Choice:
    """Only the nodes `below` can be nonzero if the feature is under the threshold."""

    feature: int
    threshold: float
    below: "Arrangement"
    above: "Arrangement"


Arrangement = list[int | Choice]  # a node's number stands for that node


def arranged(
    nodes: dict[int, list[Term]], price: Callable[[list[Term]], float], choice_price: float
) -> Arrangement:
    """The nodes that always run, and then choices, taken greedily while one saves its price."""
    saving, feature, threshold, below, above = _best_split(nodes, price)
    if saving <= choice_price:
        return list(nodes)
    rest = [j for j in nodes if j not in below and j not in above]
    first, second, others = (
        arranged({j: nodes[j] for j in group}, price, choice_price)
        for group in (below, above, rest)
    )
    return [*others, Choice(feature, threshold, first, second)]


def _best_split(
    nodes: dict[int, list[Term]], price: Callable[[list[Term]], float]
) -> tuple[float, int, float, Sequence[int], Sequence[int]]:
    """What it saves, its feature and threshold, and the nodes on each side."""
    prices = {j: price(terms) for j, terms in nodes.items()}
    intervals: dict[int, list[tuple[float, float, int]]] = {}
    for j, terms in nodes.items():
        for term in terms:
            ends = term.centre - 1 / term.gain, term.centre + 1 / term.gain
            intervals.setdefault(term.feature, []).append((*ends, j))

    best: tuple[float, int, float, Sequence[int], Sequence[int]] = (0.0, 0, 0.0, (), ())
    for feature, own in intervals.items():
        last_start = max(start for start, _, _ in own)
        for threshold in (end for _, end, _ in own if end <= last_start):
            below = [j for _, end, j in own if end <= threshold]
            above = [j for start, _, j in own if start >= threshold]
            saving = min(sum(prices[j] for j in side) for side in (below, above))
            if saving > best[0]:
                best = saving, feature, threshold, below, above
    return best
