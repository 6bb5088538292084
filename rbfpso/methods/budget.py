"""Keeping a finished model within a chip's budget.

A search prices its models as if their integer core had 16 bits, since only a finished model's
errors say how wide that must be. If the finished model passes the budget, training runs again with
a share of it, at most twice. The first share is what this model's excess suggests. The second is a
smaller one if that failed, and a larger one if it left much unspent.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from rbfpso.errors import NoRoomError
from rbfpso.exporters.cost import ceiling, limits, overspent
from rbfpso.model import Budget, Model
from rbfpso.options import Options, flag

_WELL_SPENT = 0.8  # of a budget: more would hardly lessen the error
_RETREAT = 0.7  # a second failure is final, so it takes more off than its excess suggests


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
    share, fitting = 1 / _load(first, budget), []
    for _ in range(2):
        tighter: dict[str, Any] = {
            name: int(share * min(spent[name], most)) or 1 for name, most in limits(budget).items()
        }
        load = 0.0  # if there is no room for any model
        with suppress(NoRoomError):
            model = train(replace(options, **tighter))
            if (load := _load(model, budget)) <= 1:
                fitting.append(model)
        if _WELL_SPENT <= load <= 1:
            break
        share = share * _RETREAT / load if load > 1 else share**0.5
    if not fitting:
        name, cost = next(iter(overspent(ceiling(first, budget.chip), budget).items()))
        raise NoRoomError(
            f"{flag(name)} {limits(budget)[name]} is too few: the model that came nearest may "
            f"take {cost} on the {budget.chip}"
        )
    return min(fitting, key=lambda each: sum(c.rmse / c.warped_span for c in each.outputs))


def _load(model: Model, budget: Budget) -> float:
    """The greatest share that it may take of any limit."""
    cost = ceiling(model, budget.chip)
    shares = (getattr(cost, n.removeprefix("max_")) / most for n, most in limits(budget).items())
    return float(max(shares))
