"""Models with lags: choosing the lags, and fitting and scoring by free-run error."""

from dataclasses import replace

from rbfpso.data.dataset import Dataset
from rbfpso.data.lags import lagged_set, named_lags
from rbfpso.data.training_set import TrainingSet
from rbfpso.design.contract import Design, Method, Progress
from rbfpso.design.plant.scores import dynamic_errors
from rbfpso.errors import RbfpsoError
from rbfpso.options import Options


def design_with_lags(
    method: Method,
    dataset: Dataset,
    options: Options,
    validation: Dataset | None,
    progress: Progress,
) -> tuple[TrainingSet, Design]:
    """The lagged rows, and the design on them with its one-step and free-run errors."""
    if options.lags is None or isinstance(options.lags, str):
        raise RbfpsoError("--lags auto is not available yet")
    data = lagged_set(dataset, named_lags(dataset, options.lags), options.sample_period, validation)
    design = method(data, options, progress)
    errors, notes = dynamic_errors(design.model, data)
    return data, replace(design, errors=errors | design.errors, notes=design.notes + notes)
