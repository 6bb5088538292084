"""Keeping a finished model within a chip's budget."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from rbfpso.errors import NoRoomError
from rbfpso.exporters.cost import ceiling
from rbfpso.model import Budget, Model
from rbfpso.options import Options, flag

_BISECTIONS = 4  # each is a whole training run


def within_budget(train: Callable[[Options], Model], options: Options, budget: Budget) -> Model:
    """Only a finished model's errors say how wide its integer core must be.

    So if it then passes the budget, the share that a search may spend is found by bisection.
    """
    given = {name: most for name, most in vars(budget).items() if isinstance(most, int)}

    def costs(model: Model, narrow: bool = False) -> dict[str, int]:
        cost = ceiling(model, budget.chip, narrow)
        return {name: getattr(cost, name.removeprefix("max_")) for name in given}

    def passed(model: Model) -> list[str]:
        return [name for name, cost in costs(model).items() if cost > given[name]]

    model = train(options)
    if given and (first := passed(model)):
        spent, fitting, low, high = costs(model, narrow=True), [], 0.0, 1.0
        for _ in range(_BISECTIONS):
            share = (low + high) / 2
            tighter: dict[str, Any] = {n: int(share * min(spent[n], given[n])) or 1 for n in given}
            with suppress(NoRoomError):
                if passed(smaller := train(replace(options, **tighter))):
                    high = share
                    continue
                fitting.append(smaller)
            low = share
        if not fitting:
            raise NoRoomError(
                f"{flag(first[0])} {given[first[0]]} is too few: the model that came nearest may "
                f"take {costs(model)[first[0]]} on the {budget.chip}"
            )
        model = min(fitting, key=lambda each: sum(c.rmse / c.warped_span for c in each.outputs))
    report = replace(model.report, settings=model.report.settings | given)
    return replace(model, budget=budget, report=report)
