"""The report of `evaluate --report`: one HTML page with no script, which opens offline and prints.

This file gathers what the page says, and templates/report/ lays it out. Jinja escapes every value,
so a name in the data is only ever text.
"""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from importlib.metadata import version
from pathlib import Path

import jinja2
import numpy as np
import pandas as pd

from rbfpso import templates
from rbfpso.errors import RbfpsoError
from rbfpso.evaluate import charts
from rbfpso.evaluate.charts import Chart, Series
from rbfpso.evaluate.findings import Findings
from rbfpso.evaluate.repeatability import Hysteresis, Repeatability, repeatability_and_hysteresis
from rbfpso.evaluate.streaming import predict_recordings
from rbfpso.exporters import equations
from rbfpso.exporters.cost import FLOAT_CHIP, estimates
from rbfpso.model import OUT_OF_RANGE, Floats, Ints, Model, State, Transform
from rbfpso.model.columns import columns_of
from rbfpso.model.limit import Limit, allowed_errors
from rbfpso.model.record import fingerprint

_MOST_LISTED, _WORST_LISTED = 200, 50  # a longer file has only its worst rows listed
_MOST_GROUPS = 500  # units or runs; those that fail come first
_MOST_LISTED_INPUTS = 6  # more would not fit across a page
_MOST_CHARTED_INPUTS = 3
_CURVE_POINTS = 300
_BAND_SLICES = 24
_DEVIATIONS = 2  # the half-width of the error band
_LOG_SPAN = 30  # a ratio of largest to smallest that calls for a logarithmic axis


@dataclass(frozen=True, eq=False)
class _Target:
    """The page's section on one output."""

    name: str
    rows: int
    mean_error: float
    repeatability: Repeatability | None
    hysteresis: Hysteresis | None
    swept: str  # the name of the column that the hysteresis is found along
    charts: list[Chart]


def report_page(findings: Findings) -> str:
    model, bands = findings.model, _bands(findings)
    groups = findings.units or findings.runs
    if len(groups) > _MOST_GROUPS:
        groups = sorted(groups, key=lambda group: group.passed is not False)[:_MOST_GROUPS]
    trained_on = {source.sha256 for source in model.report.sources}
    costs = {}
    with suppress(RbfpsoError):  # a model that cannot be exported has no cost
        costs = estimates(model)
    context = {
        "findings": findings,
        "model": model,
        "date": datetime.now().astimezone().isoformat(" ", "minutes"),
        "version": version("rbfpso"),
        "fingerprint": f"{fingerprint(model):08X}",
        "is_training_data": findings.data_file and findings.data_file.sha256 in trained_on,
        "targets": [_target(findings, k, bands[:, k]) for k in findings.comparison.scores()],
        "groups": groups,
        "points": list(_points(findings)),
        "listed_inputs": _listed_inputs(model),
        "ranges": _ranges(model),
        "promises": list(_promises(model)),
        "equations": equations.lines(model, digits=9),
        "equation_remarks": equations.remarks(model),
        "costs": costs,
        "float_chip": FLOAT_CHIP,
        "layout": charts,
    }
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(*templates.__path__, "report")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"figure": _figure, "count_of": "{:,}".format}
    return environment.get_template("report.html.j2").render(context) + "\n"


def _figure(value: float, digits: int = 4) -> str:
    return "" if math.isnan(value) else f"{value + 0:.{digits}g}"


def _bands(findings: Findings) -> Floats:
    """[rows, outputs]: the half-width of the error band. A calibrated unit's is its noise."""
    model, recordings = findings.model, findings.dataset.recordings
    if findings.records:
        return _DEVIATIONS * model.calibrator.noise(findings.comparison.x)
    if model.error_bars or (model.dynamics and model.dynamics.observer):
        how = findings.simulate, findings.warmup
        answers, _ = predict_recordings(model, recordings, *how, std=True)
        return _DEVIATIONS * answers[:, len(model.outputs) :]
    return np.full(findings.comparison.errors.shape, np.nan)


def _target(findings: Findings, k: int, band: Floats) -> _Target:
    model, found = findings.model, findings.comparison
    rows = np.flatnonzero(np.isfinite(found.errors[:, k]))
    name, errors = model.output_names[k], found.errors[rows, k]
    if model.dynamics:
        in_time = _charts_in_time(findings, k, band)
        return _Target(name, len(rows), float(errors.mean()), None, None, "", in_time)
    used = np.flatnonzero(model.network.used_inputs)
    columns = np.column_stack([found.x[np.ix_(rows, used)], found.measured[rows, k]])
    scatter, loop = repeatability_and_hysteresis(columns, errors, _unit_labels(findings)[rows])
    if model.population and not findings.records:  # the rows may be of different units
        scatter = loop = None
    swept = [*(model.input_names[i] for i in used), name][loop.column] if loop else ""
    drawn = _static_charts(findings, k, rows, band, loop)
    return _Target(name, len(rows), float(errors.mean()), scatter, loop, swept, drawn)


def _unit_labels(findings: Findings) -> Ints:
    if not findings.records:
        return np.zeros(len(findings.data_rows), np.intp)
    return pd.factorize(findings.unit_names)[0]


def _static_charts(
    findings: Findings, k: int, rows: Ints, band: Floats, loop: Hysteresis | None
) -> list[Chart]:
    """The curve, if there is one input; and the errors along the target and the main inputs."""
    model, found = findings.model, findings.comparison
    column, used = model.outputs[k], np.flatnonzero(model.network.used_inputs).tolist()
    drawn = [_curve_chart(findings, k, rows, used[0])] if len(used) == 1 else []
    axes = [(f"measured {column.name}", found.measured[:, k], column.transform)]
    if len(used) > 1:
        importance = model.report.importance or [0.0] * len(model.inputs)
        main = sorted(sorted(used, key=lambda i: -importance[i])[:_MOST_CHARTED_INPUTS])
        axes += [(model.input_names[i], found.x[:, i], model.inputs[i].transform) for i in main]
    for label, along, transform in axes:
        series, y_label = _error_series(findings, k, rows, along, band, loop)
        logarithmic = _by_decades(transform, along[rows]), False
        drawn.append(Chart.of(f"Error against {label}", (label, y_label), series, logarithmic))
    return drawn


def _by_decades(transform: Transform, values: Floats) -> bool:
    """Whether a column's axis is to be logarithmic."""
    return not transform.linear and bool(0 < _LOG_SPAN * values.min() < values.max())


def _curve_chart(findings: Findings, k: int, rows: Ints, i: int) -> Chart:
    model, found = findings.model, findings.comparison
    along, measured = found.x[rows, i], found.measured[rows, k]
    source, column = model.inputs[i], model.outputs[k]
    ends = np.array([min(along.min(), source.range[0]), max(along.max(), source.range[1])])
    logarithmic = _by_decades(source.transform, ends), _by_decades(column.transform, measured)
    sweep = (np.geomspace if logarithmic[0] else np.linspace)(ends[0], ends[1], _CURVE_POINTS)
    x = np.tile([each.offset for each in model.inputs], (len(sweep), 1))
    x[:, i] = sweep
    y, status = model.forward(x)
    curve, series = y[:, k], []
    if column.period:  # the line breaks where the angle wraps
        curve[1:][np.abs(np.diff(curve)) > column.period / 2] = np.nan
    elif model.error_bars and not findings.records:
        half = _DEVIATIONS * model.std(x, status)[:, k]
        lower = np.maximum(curve - half, curve / _LOG_SPAN) if logarithmic[1] else curve - half
        series.append(Series("band", "band", "error band, ±2σ", sweep, lower, curve + half))
    series.append(
        Series("line", "model", "typical unit" if model.population else "model", sweep, curve)
    )
    series.append(Series("dots", "measured", "measured", along, measured))
    return Chart.of(
        f"{column.name} against {source.name}", (source.name, column.name), series, logarithmic
    )


def _error_series(
    findings: Findings,
    k: int,
    rows: Ints,
    along: Floats,
    band: Floats,
    loop: Hysteresis | None = None,
) -> tuple[list[Series], str]:
    """The band, the limits and the errors of these rows; and the label of their axis.

    Errors are drawn as shares of the reading where the limit is one, or the target has a
    transform, whose errors grow with the reading.
    """
    found, limit = findings.comparison, findings.limits[k] if findings.limits else None
    x, errors, readings = along[rows], found.errors[rows, k], found.measured[rows, k]
    relative = limit.relative if limit else not findings.model.outputs[k].transform.linear
    factors = 100 / np.abs(np.where(readings == 0, np.nan, readings)) if relative else 1.0
    errors, half = errors * factors, band[rows] * factors

    # The band differs from row to row, so it is drawn as the median over slices of the axis.
    order = np.argsort(x, kind="stable")
    order = order[np.isfinite(half[order])]
    slices = np.array_split(order, min(_BAND_SLICES, len(order))) if len(order) else []
    middles, widths = np.reshape([(np.median(x[s]), np.median(half[s])) for s in slices], (-1, 2)).T
    if len(order):
        middles, widths = np.array([x.min(), *middles, x.max()]), np.pad(widths, 1, "edge")
    series = [Series("band", "band", "error band, ±2σ", middles, -widths, widths)]
    if limit:
        ends, size = [x.min(), x.max(), np.nan], limit.size * (100 if relative else 1)
        sides = np.tile(ends, 2), np.repeat([size, -size], len(ends))
        series.append(Series("line", "limit", f"limit, ±{limit}", *sides))

    beyond = findings.limit_used[rows, k] > 1
    falling = loop.directions < 0 if loop else np.zeros(len(rows), bool)
    for style, label, chosen in (
        ("error", "rising" if loop else "error", ~falling),
        ("falling", "falling", falling),
        ("beyond", "beyond the limit", beyond),
    ):
        series.append(Series("dots", style, label, x[chosen], errors[chosen]))
    return series, "model − measured, % of reading" if relative else "model − measured"


def _charts_in_time(findings: Findings, k: int, band: Floats) -> list[Chart]:
    """Against the data's rows, so that runs lie one after another."""
    found, name = findings.comparison, findings.model.output_names[k]
    along, measured = findings.data_rows.astype(float), found.measured[:, k]
    predicted, rows = found.predicted[:, k], np.flatnonzero(np.isfinite(found.errors[:, k]))
    how = "free run" if findings.simulate else "one step ahead"
    traces = [
        Series("band", "band", "error band, ±2σ", along, predicted - band, predicted + band),
        Series("line", "trace", "measured", along, measured),
        Series("line", "model", how, along, predicted),
    ]
    series, label = _error_series(findings, k, rows, along, band)
    return [
        Chart.of(f"{name}, {how}", ("data row", name), traces),
        Chart.of("Error in time", ("data row", label), series),
    ]


def _listed_inputs(model: Model) -> tuple[str, ...]:
    return model.given_names if len(model.given_names) <= _MOST_LISTED_INPUTS else ()


def _points(findings: Findings) -> Iterator[dict[str, object]]:
    """A line for each row and output in order or, of many, the worst first."""
    found, model = findings.comparison, findings.model
    rows, outputs = np.nonzero(np.isfinite(found.errors))
    if len(rows) > _MOST_LISTED:
        scores = found.scores()
        rmses = [(k in scores and scores[k].rmse) or 1.0 for k in range(len(model.outputs))]
        sizes = findings.limit_used if findings.limits else np.abs(found.errors) / rmses
        worst = np.argsort(-sizes[rows, outputs], kind="stable")[:_WORST_LISTED]
        rows, outputs = rows[worst], outputs[worst]
    allowed = allowed_errors(findings.limits, found.measured[rows])
    for place, (row, k) in enumerate(zip(rows.tolist(), outputs.tolist(), strict=True)):
        yield {
            "row": int(findings.data_rows[row]),
            "unit": findings.unit_names[row] if findings.records else "",
            "inputs": found.x[row, : len(_listed_inputs(model))].tolist(),
            "target": model.output_names[k],
            "measured": found.measured[row, k],
            "predicted": found.predicted[row, k],
            "error": found.errors[row, k],
            "passed": bool(findings.limit_used[row, k] <= 1)
            if allowed[place, k] < np.inf
            else None,
            "out_of_range": found.status[row] == OUT_OF_RANGE,
        }


def _ranges(model: Model) -> dict[str, tuple[float, float]]:
    ranges = State(model).ranges if model.dynamics else {c.name: c.range for c in model.inputs}
    ranges |= {column.name: column.range for column in model.outputs}
    return {n: ranges[n] for n in (*model.given_names, *model.output_names) if n in ranges}


def _promises(model: Model) -> Iterator[str]:
    """What training expects and guarantees, in sentences."""
    expected = model.report.errors.get("validation", ())
    for k, column in enumerate(model.outputs):
        name, (low, high) = column.name, column.bounds
        if expected:
            of = "for a unit that is not calibrated" if model.population else "on new data"
            yield f"Training expects an RMSE of {expected[k]:.4g} in {name} {of}."
        if column.max_error:
            limit = Limit(column.max_error, column.relative)
            yield f"{name} is within {limit} on every row that it was trained or validated on."
        for other in column.increasing:
            yield f"{name} never falls as {other} rises, within the training ranges."
        for other in column.decreasing:
            yield f"{name} never rises as {other} rises, within the training ranges."
        if low is not None:
            yield f"{name} is never below {low:.7g}."
        if high is not None:
            yield f"{name} is never above {high:.7g}."
        for pin in column.pins:
            given = zip(model.input_names, pin.inputs, strict=True)
            where = " and ".join(f"{each} is {x:.7g}" for each, x in given if x is not None)
            yield f"{name} is exactly {pin.value:.7g} where {where}."
    for each in columns_of(model):
        if each.period:
            yield f"{each.name} is an angle, with {each.period:.7g} to a turn."
    if (population := model.population) and population.limits:
        limits = zip(model.output_names, population.limits, strict=True)
        listed = " and ".join(f"{limit} in {name}" for name, limit in limits if limit)
        yield f"Calibration holds each unit to {listed}, and asks for {population.points} points."
