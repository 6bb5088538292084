"""What the engineer already knows of a table: which columns are angles, and points to pass through.

Both are wrapped round a method, which is given an ordinary table and need not know of either.
"""

from dataclasses import replace

from rbfpso.data.dataset import Dataset
from rbfpso.errors import RbfpsoError
from rbfpso.fit.training_set import TrainingSet
from rbfpso.methods.angles.periods import all_periods, refuse_angles_with_lags
from rbfpso.methods.pins import Designer, Pins, Reporter, through_pins
from rbfpso.model import Model
from rbfpso.options import Options


def refuse_with_lags(dataset: Dataset, options: Options) -> None:
    """Neither kind of knowledge can be given to a plant."""
    if options.through:
        raise RbfpsoError("--through cannot be combined with --lags")
    refuse_angles_with_lags(dataset, options)


def informed_model(
    data: TrainingSet,
    options: Options,
    designer: Designer,
    reporter: Reporter,
    notes: tuple[str, ...],
) -> Model:
    """The model of a table, with its angles and its pins. `notes` lead its report's."""
    periods, found = all_periods(data, options)
    options = replace(options, angle=periods or None)
    if options.unit is not None:  # a unit's record holds output weights, so its method has angles
        if options.through:
            raise RbfpsoError("--through cannot be combined with --unit")
        model = reporter(designer(data, options), data, options)
    elif periods:
        from rbfpso.methods.angles.method import with_angles  # most tables have no angle

        model = with_angles(data, options, periods, designer, reporter)
    else:
        design = through_pins(designer, data, options, Pins.of(options, data))
        model = reporter(design, data, options)
    notes = (*notes, *found, *model.report.notes)
    return replace(model, report=replace(model.report, notes=notes))
