"""One training run: from a dataset, through a design method, to a Model with its report."""

from contextlib import suppress
from dataclasses import replace
from importlib import import_module
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from rbfpso.data.dataset import Dataset
from rbfpso.errors import RbfpsoError
from rbfpso.exporters.cost import ceiling
from rbfpso.fit.training_set import TrainingSet, static_rows
from rbfpso.methods.auto.between_levels import with_doubt_between_levels
from rbfpso.methods.auto.outliers import without_outliers
from rbfpso.methods.auto.refit import Refit
from rbfpso.methods.contract import Design, Method, Progress
from rbfpso.methods.error_bars import with_error_bars
from rbfpso.methods.production.method import production_method
from rbfpso.methods.report import report_of
from rbfpso.methods.specs import Specs, bounded, rescored, with_own_errors
from rbfpso.model import Budget, Conventions, Model
from rbfpso.names import listing
from rbfpso.options import Options, flag

_BISECTIONS = 4  # each is a whole training run
_METHOD_HOMES = {
    "auto": "auto.method:auto",
    "two-stage": "papers.two_stage:two_stage",
    "forward-pso": "papers.two_stage:forward_pso",
    "tss": "papers.two_stage:tss",
    "ipso-rols": "papers.ols:ipso_rols",
    "ols": "papers.ols:ols",
    "ols-loo": "papers.ols:ols_loo",
    "rols": "papers.ols:rols",
    "ols-dopt": "papers.ols:ols_dopt",
}


def fit(
    dataset: Dataset,
    options: Options,
    validation: Dataset | None = None,
    progress: Progress = lambda share: None,
) -> Model:
    """Train on `dataset`. Without `validation`, the rows to check on come from the dataset.

    Only a finished model's errors say how wide its integer core must be. So if it then passes a
    chip's budget, the share of the budget that a search may spend is found by bisection.
    """
    model = _fitted(dataset, options, validation, progress)
    if options.mcu is None:
        return model
    budget = Budget(options.mcu, options.max_instructions, options.max_flash)
    given = {name: most for name, most in vars(budget).items() if isinstance(most, int)}

    def costs(model: Model, narrow: bool = False) -> dict[str, int]:
        cost = ceiling(model, budget.chip, narrow)
        return {name: getattr(cost, name.removeprefix("max_")) for name in given}

    def passed(model: Model) -> list[str]:
        return [name for name, cost in costs(model).items() if cost > given[name]]

    if given and (first := passed(model)):
        spent, fitting, low, high = costs(model, narrow=True), [], 0.0, 1.0
        for _ in range(_BISECTIONS):
            share = (low + high) / 2
            tighter: dict[str, Any] = {n: int(share * min(spent[n], given[n])) or 1 for n in given}
            # So little may leave no room for the nodes that were asked for.
            with suppress(RbfpsoError):
                smaller = _fitted(dataset, replace(options, **tighter), validation, progress)
                if passed(smaller):
                    high = share
                    continue
                fitting.append(smaller)
            low = share
        if not fitting:
            raise RbfpsoError(
                f"{flag(first[0])} {given[first[0]]} is too few: the model that came nearest may "
                f"take {costs(model)[first[0]]} on the {budget.chip}"
            )
        model = min(fitting, key=lambda each: sum(c.rmse / c.warped_span for c in each.outputs))
    report = replace(model.report, settings=model.report.settings | given)
    return replace(model, budget=budget, report=report)


def _fitted(
    dataset: Dataset, options: Options, validation: Dataset | None, progress: Progress
) -> Model:
    module, function = _METHOD_HOMES[options.method].split(":")
    method: Method = getattr(import_module(f"rbfpso.methods.{module}"), function)
    if options.unit is not None:
        method = production_method(options, dataset.roles.unit)
    specs = Specs.of(options, dataset.inputs, dataset.targets)
    forced = options.max_error is not None and not options.keep_outliers  # it holds on every row
    options = replace(options, keep_outliers=options.keep_outliers or forced)
    # One BLAS thread: faster on matrices this small, and the sums do not depend on the core count.
    with threadpool_limits(1):
        if options.lags is None:
            given = None if validation is None else static_rows(validation)
            rows = static_rows(dataset)
            data = TrainingSet.of(dataset.inputs, dataset.targets, rows, None, given)
            bounded(data.outputs, options)  # refuses before the work is done
            design = method(data, options, lambda share: progress(share / (2 if specs else 1)))
            if specs:
                design = Refit(design, data, specs, options).design()
                design = _with_suspects(design, data) if forced else design
            elif options.bounds:
                outputs = bounded(design.model.outputs, options)
                design = rescored(design, replace(design.model, outputs=outputs), data)
        else:
            from rbfpso.methods.plant.design import design_with_lags  # imports numba

            data, design = design_with_lags(method, dataset, options, validation, progress)
        report = report_of(data, options, with_doubt_between_levels(design, data))
        model = design.model
        if not model.population:  # its outputs have the errors of a calibrated unit already
            model = with_own_errors(model, design.kept(data.rows), design.validation_rmse)
        conventions = Conventions(whole_columns=_whole_columns(dataset))
        model = replace(model, report=report, conventions=conventions)
        return with_error_bars(replace(design, model=model), data)


def _with_suspects(design: Design, data: TrainingSet) -> Design:
    """With a note of the rows that would have been set aside."""
    if not (rows := (data.rows.origin[without_outliers(data)[1]] + 1).tolist()):
        return design
    note = f"--max-error fits every row, but data rows {listing(rows)} look wrong: check them"
    return replace(design, notes=(*design.notes, note))


def _whole_columns(dataset: Dataset) -> tuple[str, ...]:
    """A missing value, being NaN, differs from nothing."""
    return tuple(
        name
        for i, name in enumerate(dataset.columns)
        if not any((np.floor(r.values[:, i]) < r.values[:, i]).any() for r in dataset.recordings)
    )
