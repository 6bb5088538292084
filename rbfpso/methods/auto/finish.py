"""The final model: the best of the starts' models, reshaped on every row and on made-up ones."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import cycle, islice

from rbfpso.fit.draft import Draft
from rbfpso.fit.search import Search
from rbfpso.fit.tuner import Fit
from rbfpso.methods.auto.starts import Size

_STEPS = 5
_SETBACK = 1.1  # of the best error so far: accepting so bad a trade escapes a local best


def finish(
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

    def priced(fit: Fit) -> tuple[bool, float]:
        price = settings.worth * noise * search.plan.cost(search.model(fit))
        return not search.allows(fit), fit.expected_error + price

    def audition(drafts: Sequence[Draft]) -> Fit:
        return search.best(*(search.resumed(draft, _STEPS) for draft in drafts))

    finalists = {size: audition(drafts) for size, drafts in rivals.items()}
    if search.plan.thrifty:
        size = min(
            finalists, key=lambda s: priced(finalists[s])[1] + optimism * finalists[s].layout.size
        )
        finalists = {size: finalists[size]}
    for size, fit in finalists.items():
        # Made-up rows have no noise, but a part still has to pay against the noise of real ones.
        worth = settings.worth * max(noise / fit.expected_error, 1)
        search.plan = search.plan.with_settings(worth=worth)
        if size.nodes:
            near = range(max(size.nodes - leeway, 1), size.nodes + 2 * leeway + 1)
            wanted = [nodes for nodes in near if nodes in search.plan.sizes]
            fit = min(_reshaped(search, fit, size.nodes, wanted), key=priced)
            fit = _refined(search, fit) if leeway and search.plan.on_a_chip else fit
        elif size.degree:
            fit = search.raised(fit, size.degree)
        finalists[size] = fit
    return min(finalists.items(), key=lambda finalist: priced(finalist[1]))


def _reshaped(search: Search, fit: Fit, nodes: int, wanted: list[int]) -> Iterator[Fit]:
    """Fits of the wanted numbers of nodes, found by growing past `nodes` and shrinking back."""
    if fit.draft.nodes in wanted:
        yield search.polish(fit.draft, 0, fit)
    extra = search.plan.settings.overshoot
    roomy = replace(search, plan=search.plan.widened(0.5 * extra / (nodes + extra)))
    while fit.draft.nodes < nodes + extra:
        fit = roomy.grow(fit, 2)
    while True:
        if fit.draft.nodes in wanted:
            yield (fit := search.settle(fit, _STEPS))
        if fit.draft.nodes <= wanted[0]:
            return
        fit = roomy.shrink(fit, _STEPS)


def _refined(search: Search, fit: Fit) -> Fit:
    """Under a tight budget the choice of parts matters most, so many small trades are tried."""
    trades: list[Callable[[Fit], Fit]] = [
        search.replace_node,
        lambda fit: search.settle(fit, _STEPS),
        search.grow,
        lambda fit: search.settle(search.shrink(fit), _STEPS),
    ]
    best = fit = search.within_limits(fit)
    for trade in islice(cycle(trades), search.plan.settings.trades):
        traded = trade(fit)
        if traded.draft.nodes and traded.draft.nodes in search.plan.sizes and search.allows(traded):
            if traded.expected_error < best.expected_error:
                traded = search.within_limits(traded)
                best = min(best, traded, key=lambda fit: fit.expected_error)
            fit = traded if traded.expected_error < _SETBACK * best.expected_error else fit
    search.count_from(best)
    return best
