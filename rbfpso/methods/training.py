"""One training run: from a dataset, through a design method, to a Model with its report.

A method is imported only when it is used, since most bring in a slow part of SciPy or Numba.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from importlib import import_module

from threadpoolctl import threadpool_limits

from rbfpso.data.clock import NO_TIME
from rbfpso.data.dataset import Dataset
from rbfpso.fit.time_order import arranged
from rbfpso.fit.training_set import TrainingSet, static_rows
from rbfpso.methods.budget import within_budget
from rbfpso.methods.contract import Design, Method, Progress
from rbfpso.methods.error_bars import with_error_bars
from rbfpso.methods.knowledge import informed_model, refuse_with_lags
from rbfpso.methods.rails import without_rails
from rbfpso.methods.report import report_of
from rbfpso.methods.specs import Specs, bounded, refuse_shares_of_zero, rescored, with_own_errors
from rbfpso.model import Budget, Conventions, Model
from rbfpso.model.usage import whole_columns
from rbfpso.names import listing
from rbfpso.options import Options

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
    """Train on `dataset`. Without `validation`, the rows to check on come from the dataset."""
    train = partial(_fitted, dataset, validation, progress)
    if options.mcu is None:
        return train(options)
    return within_budget(
        train,
        options,
        Budget(options.mcu, options.max_instructions, options.max_flash, options.max_cycles),
    )


def _fitted(
    dataset: Dataset, validation: Dataset | None, progress: Progress, options: Options
) -> Model:
    module, function = _METHOD_HOMES[options.method].split(":")
    method: Method = getattr(import_module(f"rbfpso.methods.{module}"), function)
    if options.unit is not None:
        from rbfpso.methods.production.method import production_method

        method = production_method(options, dataset.roles.unit)
    _specs(options, dataset.inputs, dataset.targets)  # refuses before the work is done
    # One BLAS thread: faster on matrices this small, and the sums do not depend on the core count.
    with threadpool_limits(1):
        if options.lags is None:
            given = None if validation is None else arranged(static_rows(validation), False)
            rows = arranged(static_rows(dataset), may_be_time_series=options.time != NO_TIME)
            data = TrainingSet.of(dataset.inputs, dataset.targets, rows, None, given)
            notes: tuple[str, ...] = ()
            if options.method == "auto" and not (options.keep_outliers or rows.unit is not None):
                data, notes = without_rails(data)
            designer = partial(designed, method, progress=progress)
            model = informed_model(data, options, designer, reported_model, notes)
        else:
            from rbfpso.methods.plant.design import design_with_lags

            refuse_with_lags(dataset, options)
            data, design = design_with_lags(method, dataset, options, validation, progress)
            model = reported_model(design, data, options)
    whole = whole_columns(dataset.columns, [each.values for each in dataset.recordings])
    return replace(model, conventions=Conventions(whole_columns=whole))


def designed(method: Method, data: TrainingSet, options: Options, progress: Progress) -> Design:
    """The method's design for a table, made to keep the promises that the options ask for."""
    specs = _specs(options, [c.name for c in data.inputs], [c.name for c in data.outputs])
    forced = bool(specs and options.max_error) and not options.keep_outliers  # on every row
    options = replace(options, keep_outliers=options.keep_outliers or forced)
    bounded(data.outputs, options)  # refuses before the work is done
    refuse_shares_of_zero(data, options)
    if options.mcu:
        data = replace(data, transforms=tuple(t for t in data.transforms if t.on_any_chip))
    design = method(data, options, lambda share: progress(share / (2 if specs else 1)))
    if specs:
        from rbfpso.methods.auto.refit import Refit

        design = Refit(design, data, specs, options).design()
        return _with_suspects(design, data) if forced else design
    if options.bounds:
        outputs = bounded(design.model.outputs, options)
        return rescored(design, replace(design.model, outputs=outputs), data)
    return design


def reported_model(design: Design, data: TrainingSet, options: Options) -> Model:
    """The design's model with its report, its outputs' errors and its error bars."""
    report = report_of(data, options, design)
    model = design.model
    if not model.population:  # its outputs have the errors of a calibrated unit already
        model = with_own_errors(model, design.kept(data.rows), design.validation_rmse)
    model = replace(model, report=report)
    if model.dynamics and model.dynamics.observer:  # which has error bars of its own
        return model
    return with_error_bars(replace(design, model=model), data)


def _specs(options: Options, inputs: Sequence[str], targets: Sequence[str]) -> Specs | None:
    """With units, --max-error is for each calibrated unit, and their method sees to it."""
    return None if options.unit is not None else Specs.of(options, inputs, targets)


def _with_suspects(design: Design, data: TrainingSet) -> Design:
    """With a note of the rows that would have been set aside."""
    from rbfpso.methods.auto.outliers import without_outliers

    if not (rows := sorted((data.rows.origin[without_outliers(data)[1]] + 1).tolist())):
        return design
    note = f"--max-error fits every row, but data rows {listing(rows)} look wrong: check them"
    return replace(design, notes=(*design.notes, note))
