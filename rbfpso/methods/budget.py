"""Keeping a trained model within a chip's budget.

A search prices its models as if their integer core had 16 bits, since only the final model's
errors say how wide that must be. If the final model passes the budget, training runs again with
a share of it.

The load is a model's cost over the budget, so a share of 1 / load should fit. But a simpler
model often needs no wide parts at all. So the share is found by bisection, on a logarithmic scale,
between that and 1. It stops after two runs, unless no model yet spends half of the budget.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from rbfpso.errors import NoRoomError
from rbfpso.exporters.cost import ceiling, limits, overspent
from rbfpso.model import Budget, Model
from rbfpso.options import Options, flag

_ENOUGH = (0.8, 0.5, 0.0)  # the load that ends the bisection, after each run
_SURE = 0.9  # of 1 / load: a cost is not quite in proportion to the share


def within_budget(train: Callable[[Options], Model], options: Options, budget: Budget) -> Model:
    def trained(given: Options) -> Model:
        """A plant without hidden states can go without its observer, which takes much flash."""
        model = replace(train(given), budget=budget)  # a table of one input is chosen to fit it
        if model.dynamics and not model.states and limits(budget) and _load(model, budget) > 1:
            return model.unobserved
        return model

    model = trained(options)
    if limits(budget) and _load(model, budget) > 1:
        model = _retrained(trained, options, budget, model)
    report = replace(model.report, settings=model.report.settings | limits(budget))
    return replace(model, report=report)


def _retrained(
    train: Callable[[Options], Model], options: Options, budget: Budget, first: Model
) -> Model:
    narrow = ceiling(first, budget.chip, narrow=True)
    spent = {name: getattr(narrow, name.removeprefix("max_")) for name in limits(budget)}
    low, high = _SURE / _load(first, budget), 1.0
    fitting: list[tuple[Model, float]] = []
    for enough in _ENOUGH:
        # The last run must not fail, if all before it have, so it leaves more room.
        share = math.sqrt(low * high) if enough or fitting else _SURE * low
        tighter: dict[str, Any] = {
            name: int(share * min(spent[name], most)) or 1 for name, most in limits(budget).items()
        }
        load = 0.0  # if there is no room for any model
        with suppress(NoRoomError):
            model = train(replace(options, **tighter))
            if (load := _load(model, budget)) <= 1:
                fitting.append((model, load))
        if load <= 1:
            low = share
        else:  # this run's own load says best what will fit, unless a share is known to
            low, high = low if fitting else share * _SURE / load, share
        if any(own >= enough for _, own in fitting):
            break
    if not fitting:
        name, cost = next(iter(overspent(ceiling(first, budget.chip), budget).items()))
        raise NoRoomError(
            f"{flag(name)} {limits(budget)[name]} is too few: the model that came nearest may "
            f"take {cost} on the {budget.chip}"
        )
    models = (model for model, _ in fitting)
    return min(models, key=lambda each: sum(c.rmse / c.warped_span for c in each.outputs))


def _load(model: Model, budget: Budget) -> float:
    """The greatest share that it may take of any limit."""
    cost = ceiling(model, budget.chip)
    shares = (getattr(cost, n.removeprefix("max_")) / most for n, most in limits(budget).items())
    return float(max(shares))
