"""The checks of the calls for a unit: predicting with its record, checking it and making it."""

import numpy as np

from rbfpso.exporters.verify.runner import Runner
from rbfpso.exporters.verify.trial import Run, Trial, Values
from rbfpso.model import INVALID, OK, Floats
from rbfpso.model.record import RecordFormat

_UNITS, _PROBES, _POINTS = 6, 200, 8
_FOREIGN, _DAMAGED, _UNLIKE = 1, 2, 1
_SPREAD = 2.0  # of the units tried, in deviations: these are far from typical
_BAD_READING = 10.4  # spans; a whole number would leave an angle as it was
_NOISE_SHARE = 0.1  # what calibrating in float32 may add to the tolerance, of a reading's noise


def check_units(trial: Trial, runner: Runner) -> None:
    if trial.model.population is None:
        trial.record("predict_unit", "the header takes units' records, and this model has no units")
        return
    rng, calibrator = np.random.default_rng(0), trial.model.calibrator
    traits = rng.normal(size=(_UNITS, *calibrator.modes.shape[:2]))
    changes = np.einsum("uoj,ojk->uko", traits, calibrator.modes)
    _check_predictions(trial, runner, calibrator.typical + _SPREAD * changes)
    if not trial.integers:
        _check_records(trial, runner)
        _check_calibration(trial, runner, calibrator.typical + changes)


def _words(form: RecordFormat, *weights: Floats) -> Values:
    """[units, words]."""
    return np.array([np.frombuffer(form.encode(each), "<i4") for each in weights])


def _check_predictions(trial: Trial, runner: Runner, weights: Floats) -> None:
    model, name, sent = trial.model, runner.header.name, trial.probes(_PROBES)
    x, unit = trial.inputs.decode(sent), np.arange(len(sent)) % len(weights)
    python = Run(model.calibrator.predict(x, weights[unit]), model.forward(x)[1])
    python.y[python.status == INVALID] = np.nan
    # A row is the inputs and then the record, which is read in place.
    rows = np.hstack([sent, _words(RecordFormat(model), *weights)[unit].view(sent.dtype)])
    record = f"(const {name}_unit *)(const void *)(x + {x.shape[1]})"
    call = "predict_unit_q" if trial.integers else "predict_unit"
    body = f"return {name}_{call}({record}, x, y);"
    run, ordinary = runner.call(body, rows, len(model.outputs)), python.status == OK
    trial.compare("predict_unit", run, trial.lenient(python, run, x), trial.worst)
    trial.compare_rms("predict_unit", run[ordinary], python[ordinary])
    trial.count("predict_unit", run[ordinary], run)


def _check_records(trial: Trial, runner: Runner) -> None:
    """Whole, another model's, blank both ways, and with one bit wrong in each word."""
    form, typical = RecordFormat(trial.model), trial.model.calibrator.typical
    [whole], name = _words(form, typical), runner.header.name
    form.fingerprint ^= 1
    flipped = whole ^ np.diag(1 << np.arange(len(whole)) % 31)
    records = np.vstack([whole, _words(form, typical), 0 * whole, 0 * whole - 1, flipped])
    body = f"return {name}_unit_check((const {name}_unit *)(const void *)x);"
    expected = np.array([OK, _FOREIGN] + [_DAMAGED] * (len(records) - 2))
    trial.record("unit_check", runner.call(body, records, 1).status_fault(expected), len(records))


def _check_calibration(trial: Trial, runner: Runner, truth: Floats) -> None:
    """The chip's records must pass their check, and answer as Python's do, or be refused alike."""
    model, name, calibrator = trial.model, runner.header.name, trial.model.calibrator
    everywhere, form = np.array(calibrator.population.set_points), RecordFormat(model)
    points = max(_POINTS, calibrator.population.points or 0)
    x = np.tile(everywhere[calibrator.plan(points)], (_UNITS, 1)).astype(np.float32).astype(float)
    unit = np.arange(_UNITS).repeat(points)
    y = calibrator.predict(x, truth[unit]).astype(np.float32).astype(float)
    # The first unit has a bad reading, and the second a lost one.
    y[0] += _BAD_READING * model.spans
    found = calibrator.calibrate(x, y, unit, _UNITS)
    status = np.where(found.flagged, _UNLIKE, OK)
    y[points], status[1] = np.nan, INVALID
    rows = np.hstack([x.reshape(_UNITS, -1), y.reshape(_UNITS, -1)])
    record, references = f"({name}_unit *)(void *)y", f"x + {points * x.shape[1]}"
    body = f"return {name}_calibrate({record}, x, {references}, {points});"
    run, made = runner.call(body, rows, form.size // 4), status == OK
    ours = run.y[made, 1:-1].reshape(made.sum(), *form.shape).astype(float)
    fault = run.status_fault(status)
    if (
        made.any()
        and not fault
        and not np.array_equal(_words(form, *ours), run.y[made].view("<i4"))
    ):
        fault = "a record has the wrong fingerprint or checksum"
    if fault or not made.any():  # a tolerance that is too tight leaves no record to compare
        trial.record("calibrate", fault, _UNITS)
        return
    x = np.tile(everywhere, (len(ours), 1))
    answers, python = (
        Run(calibrator.predict(x, weights.repeat(len(everywhere), 0)), np.full(len(x), OK))
        for weights in (ours, found.weights[made])
    )
    noise = np.array([column.rmse / column.warped_span for column in model.outputs])
    trial.compare("calibrate", answers, python, trial.worst + _NOISE_SHARE * noise)
    trial.count("calibrate", run[made], run)
