"""The final refit: from the starts' models of one or two sizes, to one model fitted on every row.

For each size, the start's model that does best on all the rows is the finalist. A network is then
grown past its size and shrunk back, which frees it from the order in which its nodes were found.
Under a chip's budget, a local search goes on to trade parts for others (fit/trades.py). Otherwise
the fit that ships has the least

    expected error + worth · noise · cost,

where `worth` is the share of the error that a term's cycles must take off (see `Settings`).
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from rbfpso.fit.draft import Draft
from rbfpso.fit.search import Search
from rbfpso.fit.trades import best_after_trades
from rbfpso.fit.tuner import Fit
from rbfpso.methods.auto.starts import Size

_STEPS = 5  # of tuning after each change: enough to judge it by


def final_refit(
    search: Search,
    rivals: Mapping[Size, Sequence[Draft]],
    noise: float,
    optimism: float,
    leeway: bool,
) -> tuple[Size, Fit]:
    """The best fit, once each has paid for its cost, and the size that it came from.

    `noise` is the mean square error on measured rows. Each parameter can follow one row's worth of
    it, which takes `optimism` off a fit's error. With `leeway`, the fit may have a few nodes more
    or fewer than that size.
    """
    settings = search.plan.settings

    def priced_error(fit: Fit) -> float:
        return fit.expected_error + settings.worth * noise * search.plan.cost(search.model(fit))

    def rank(fit: Fit) -> tuple[bool, float]:
        return not search.allows(fit), priced_error(fit)

    finalists = {
        size: search.best(*(search.resumed(draft, _STEPS) for draft in drafts))
        for size, drafts in rivals.items()
    }
    if search.plan.thrifty:  # with no budget to spend, only one is worth refining
        scores = {s: priced_error(fit) + optimism * fit.layout.size for s, fit in finalists.items()}
        size = min(scores, key=scores.__getitem__)
        finalists = {size: finalists[size]}
    ranks = {}
    for size, fit in finalists.items():
        # Made-up rows have no noise, but a part still has to pay against the noise of real ones.
        worth = settings.worth * max(noise / fit.expected_error, 1)
        search.plan = search.plan.with_settings(worth=worth)
        search.count_from(fit)
        if size.nodes:
            near = range(max(size.nodes - leeway, 1), size.nodes + 2 * leeway + 1)
            wanted = [nodes for nodes in near if nodes in search.plan.sizes]
            fit = min(_regrown(search, fit, size.nodes, wanted), key=rank)
        elif size.degree:
            fit = search.raised(fit, size.degree)
        # Until now, its cost on a chip may only have been counted.
        finalists[size] = search.within_limits(fit) if search.plan.on_a_chip else fit
        ranks[size] = rank(finalists[size])
    size = min(ranks, key=ranks.__getitem__)
    if leeway and search.plan.on_a_chip and settings.trades:
        size, finalists[size] = best_after_trades(search, finalists)
    search.count_from(finalists[size])
    return size, finalists[size]


def _regrown(search: Search, fit: Fit, nodes: int, wanted: list[int]) -> Iterator[Fit]:
    """Fits of the wanted numbers of nodes, found by growing past `nodes` and shrinking back."""
    if fit.draft.nodes in wanted:
        yield search.polish(fit.draft, 0, fit)
    extra = search.plan.settings.overshoot
    # The extra nodes get half the room that as many of the present ones take.
    roomy = replace(search, plan=search.plan.widened(0.5 * extra / (nodes + extra)))
    while fit.draft.nodes < nodes + extra:
        fit = roomy.grow(fit, 2)
    while True:
        if fit.draft.nodes in wanted:
            yield (fit := search.settle(fit, _STEPS))
        if fit.draft.nodes <= wanted[0]:
            return
        fit = roomy.shrink(fit, _STEPS)
