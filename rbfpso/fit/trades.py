"""Spending a chip's budget well, by trading some of a model's parts for others.

Forward selection fills a tight budget with whatever paid first. A trade adds monomials, terms or a
node, or first drops a node, and then prunes back to the budget. It is kept unless its expected
error is much worse than the best so far. This is record-to-record travel (Dueck, "New optimization
heuristics", 1993).

Several fits can compete. Half of the trades are shared among them, and the leader gets the rest.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import cycle, islice
from typing import TypeVar

from rbfpso.fit.search import Search
from rbfpso.fit.tuner import Fit

Key = TypeVar("Key")

_STEPS = 5  # of tuning after a trade: enough to judge it by
_SMALL_MODEL = 36  # parameters: in a larger one, each trade takes longer and gains less
_SETBACK = 1.1  # of the best error so far: accepting so bad a trade escapes a local minimum
_ROWS = 3000  # enough to rank the small models that a tight budget allows


def best_after_trades(search: Search, fits: Mapping[Key, Fit]) -> tuple[Key, Fit]:
    """The best fit that is within the limits, if any is, and the key of the one it came from."""
    largest = max(fit.layout.size for fit in fits.values())
    trades = search.plan.settings.trades * min(largest, _SMALL_MODEL) // largest
    sampled = replace(search, rows=search.rows.sample(_ROWS, search.rng))
    fits = {key: sampled.tune(fit.draft, 0, fit) for key, fit in fits.items()}
    fits = {key: _traded(sampled, fit, trades // 2 // len(fits)) for key, fit in fits.items()}

    def rank(key: Key) -> tuple[bool, float]:
        sampled.count_from(fits[key])
        return not sampled.allows(fits[key]), fits[key].expected_error

    leader = min(fits, key=rank)
    best = _traded(sampled, fits[leader], trades // 2)
    return leader, search.within_limits(search.polish(best.draft, _STEPS, best))


def _traded(search: Search, fit: Fit, count: int) -> Fit:
    """The best of `count` trades in a row. Only a new best has its cost measured exactly."""

    def settled(fit: Fit) -> Fit:
        return search.settle(fit, _STEPS)

    def with_a_node_more(fit: Fit) -> Fit:
        return search.grow(fit) if fit.draft.nodes + 1 in search.plan.sizes else fit

    def with_a_node_less(fit: Fit) -> Fit:
        return search.shrink(fit) if fit.draft.nodes else fit

    def is_allowed(fit: Fit) -> bool:
        return fit.draft.nodes in search.plan.sizes and search.allows(fit)

    trades: list[Callable[[Fit], Fit]] = [
        settled,
        lambda fit: with_a_node_more(with_a_node_less(fit)),
        settled,
        with_a_node_more,
        lambda fit: settled(with_a_node_less(fit)),
    ]
    best = fit = search.within_limits(fit)
    for trade in islice(cycle(trades), count):
        traded = trade(fit)
        if is_allowed(traded) and traded.expected_error < best.expected_error:
            traded = search.within_limits(traded)
        if is_allowed(traded) and traded.expected_error < _SETBACK * best.expected_error:
            fit = traded
            best = min(best, traded, key=lambda fit: fit.expected_error)
    return best
