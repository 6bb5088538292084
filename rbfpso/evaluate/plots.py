"""The figure of `rbfpso evaluate --plot`. Needs the `plot` extra."""

import math
import warnings
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure, SubFigure
from matplotlib.ticker import MaxNLocator, NullFormatter, StrMethodFormatter

from rbfpso.atomic import atomic_write
from rbfpso.data.dataset import Dataset
from rbfpso.evaluate.scores import Comparison, compare
from rbfpso.evaluate.streaming import predict_recordings
from rbfpso.model import Floats, Ints, Model, State
from rbfpso.model.response import steady_state

_MODEL, _DATA, _ACCENT = "#1f6fb4", "#8a8a8a", "#d1541f"
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # a $ in a column's name is just a $
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "legend.frameon": False,
}
_BAND: dict[str, Any] = {"color": _MODEL, "alpha": 0.15, "linewidth": 0}
_GUIDE: dict[str, Any] = {"color": _DATA, "linewidth": 0.8}
_DOTS = {100: (10, 0.9), 500: (4, 0.6), math.inf: (4, 0.25)}  # size and opacity, by their number
_WIDTH, _ROW_HEIGHT = 12.0, 3.0  # inches
_MOST_POINTS, _MOST_SAMPLES_IN_TIME = 3000, 200_000
_MOST_INPUTS, _INPUTS_IN_A_ROW = 12, 4
_SLICES, _SLICE_POINTS = 10, 80
_CORRELATION_LAGS = 40
_STEPS = ((0.1, 0.5), (0.5, 0.9), (0.9, 0.1))  # from and to, as shares of a driver's range
_STEP_SAMPLES, _GAIN_POINTS = 20_000, 40
_LOG_SPAN = 30  # a ratio of largest to smallest that calls for a logarithmic axis


def save_plot(path: Path, model: Model, dataset: Dataset, warmup: int | None = None) -> None:
    """Draw how well `model` fits a dataset from `read_for_model`, in the format of the suffix."""
    # A name in a script that the font lacks is drawn as boxes, which needs no warning too.
    with mpl.rc_context(_STYLE), warnings.catch_warnings(action="ignore", category=UserWarning):
        figure = draw(model, dataset, warmup)
        with atomic_write(path) as stream:
            figure.savefig(stream, format=path.suffix[1:].lower(), dpi=110)


def draw(model: Model, dataset: Dataset, warmup: int | None = None) -> Figure:
    """For each output, a row on the fit, and then the responses or, with lags, the free run."""
    fit = compare(model, dataset)
    run = compare(model, dataset, True, warmup) if model.dynamics else None
    inputs, drivers = _inputs_to_show(model), _drivers_to_show(model) if run else []
    rows = 1.6 + 1.7 * bool(drivers) if run else _grid_shape(len(inputs))[0]
    scores = fit.scores()
    outputs, has_sizes = len(scores), len(model.report.sizes) > 1
    figure = Figure(figsize=(_WIDTH, _ROW_HEIGHT * (1 + rows) * outputs), layout="constrained")
    parts = figure.subfigures(2 * outputs, squeeze=False, height_ratios=[1, rows] * outputs)
    for (k, score), (top, bottom) in zip(scores.items(), parts.reshape(-1, 2), strict=True):
        ahead = " one step ahead" if run else ""
        top.suptitle(
            f"{model.output_names[k]}: RMSE {score.rmse:.4g}{ahead} on "
            f"{fit.scored.sum():,} rows; {model.nodes} nodes, {model.parameters} parameters",
            fontweight="bold",
        )
        panels = top.subplots(1, 2 + bool(run) + has_sizes)
        _agreement(panels[0], panels[1], fit, k)
        if has_sizes:
            _error_against_size(panels[-1], model, k)
        if not run:
            _responses(bottom, model, fit, inputs, k)
            continue
        if model.error_bars or (model.dynamics and model.dynamics.observer):
            _band(panels[1], predict_recordings(model, dataset.recordings, std=True)[0], k)
        _autocorrelation(panels[2], -fit.errors[:, k])
        if drivers:
            bottom, lowest = bottom.subfigures(2, height_ratios=[1.6, 1.7])
            _steps_and_gains(lowest, model, run, drivers, k)
        _free_run(bottom, run, k, model.output_names[k])
    return figure


def _inputs_to_show(model: Model) -> Ints:
    """In file order: all, or the most important of many."""
    importance = np.array(model.report.importance or model.network.used_inputs, float)
    return np.sort(np.argsort(-importance, kind="stable")[:_MOST_INPUTS])


def _drivers_to_show(model: Model) -> list[int]:
    state = State(model)
    return np.flatnonzero(state.read[: len(state.drivers)])[:_INPUTS_IN_A_ROW].tolist()


def _grid_shape(panels: int) -> tuple[int, int]:
    rows = math.ceil(panels / _INPUTS_IN_A_ROW)
    return rows, math.ceil(panels / rows)


def _some_rows(fit: Comparison, count: int) -> Ints:
    rows = np.flatnonzero(fit.scored)
    return np.random.default_rng(0).choice(rows, min(count, len(rows)), replace=False)


def _plain_numbers(axis: Axis) -> None:
    axis.set_major_formatter(StrMethodFormatter("{x:g}"))
    axis.set_minor_formatter(NullFormatter())


def _dots(axes: Axes, x: Floats, y: Floats, colour: str, label: str | None = None) -> None:
    size, opacity = next(style for most, style in _DOTS.items() if len(x) < most)
    axes.plot(x, y, ".", c=colour, markersize=size, markeredgewidth=0, alpha=opacity, label=label)


def _agreement(left: Axes, right: Axes, fit: Comparison, k: int) -> None:
    worst = np.nanargmax(np.abs(fit.errors)[:, k])
    rows = np.union1d(_some_rows(fit, _MOST_POINTS), worst)
    measured, predicted = fit.measured[rows, k], fit.predicted[rows, k]
    left.axline((np.nanmean(measured), np.nanmean(measured)), slope=1, **_GUIDE)
    _dots(left, measured, predicted, _MODEL)
    left.set(title="Predicted against measured", xlabel="measured", ylabel="predicted")
    right.axhline(0, **_GUIDE)
    _dots(right, predicted, -fit.errors[rows, k], _MODEL)
    right.set(title="Residuals", xlabel="predicted", ylabel="measured − predicted")


def _band(axes: Axes, answers: Floats, k: int) -> None:
    """The typical ±2σ of the predictions at each level. `answers` are outputs, then deviations."""
    y, std = answers[np.isfinite(answers).all(axis=1)].T[[k, answers.shape[1] // 2 + k]]
    groups = np.array_split(np.argsort(y), min(_SLICES, len(y)))
    levels, band = np.array([(y[rows].mean(), 2 * np.median(std[rows])) for rows in groups]).T
    axes.fill_between(levels, -band, band, **_BAND, label="±2σ")
    axes.legend(loc="lower right")


def _error_against_size(axes: Axes, model: Model, k: int) -> None:
    report = model.report
    sizes = sorted((size.parameters, size.rmse[k]) for size in report.sizes)
    axes.plot(*zip(*sizes, strict=True), "o-", color=_MODEL, markersize=3, linewidth=1)
    if "validation" in report.errors:
        chosen = model.parameters, report.errors["validation"][k]
        axes.plot(*chosen, "o", color=_ACCENT)
        axes.annotate(
            "this model", chosen, (0, 8), textcoords="offset points", color=_ACCENT, ha="center"
        )
    axes.set(title="Error against size", xlabel="parameters", ylabel="validation RMSE")
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    errors = [error for _, error in sizes]
    if max(errors) > _LOG_SPAN * min(errors) > 0:
        axes.set_yscale("log")
        _plain_numbers(axes.yaxis)
    else:
        axes.set_ylim(0, 1.1 * max(errors) or None)


def _responses(part: SubFigure, model: Model, fit: Comparison, inputs: Ints, k: int) -> None:
    """Each line sweeps one input, holding the others as they are in one row of the data."""
    grid = part.subplots(*_grid_shape(len(inputs)), sharey=True, squeeze=False)
    rows, held = _some_rows(fit, _MOST_POINTS), fit.x[_some_rows(fit, _SLICES)]
    for axes, i in zip(grid.flat, inputs, strict=False):
        column = model.inputs[i]
        low, high = column.range
        sweep = column.transform.spaced(low, high, _SLICE_POINTS)
        x = np.repeat(held, len(sweep), axis=0)
        x[:, i] = np.tile(sweep, len(held))
        curves = model.forward(x)[0][:, k].reshape(len(held), -1)
        _dots(axes, fit.x[rows, i], fit.measured[rows, k], _DATA)
        if model.error_bars:
            first = x[: len(sweep)]
            band = 2 * model.std(first, model.forward(first)[1])[:, k]
            axes.fill_between(sweep, curves[0] - band, curves[0] + band, **_BAND)
        axes.plot(sweep, curves.T, color=_MODEL, linewidth=0.8, alpha=0.8)
        axes.set_xlabel(column.name if model.network.used_inputs[i] else f"{column.name} (unused)")
        if not column.transform.linear and 0 < _LOG_SPAN * low < high:
            axes.set_xscale("log")
            _plain_numbers(axes.xaxis)
        else:
            axes.xaxis.set_major_locator(MaxNLocator(5))
    for axes in grid.flat[len(inputs) :]:
        axes.set_visible(False)
    for axes in grid[:, 0]:
        axes.set_ylabel(model.output_names[k])
    title = "The model over the data"
    if len(model.inputs) > 1:
        title += ". Each line holds the other inputs as they are in one row"
    part.suptitle(f"{title}. The band is ±2σ." if model.error_bars else f"{title}.")


def _autocorrelation(axes: Axes, residuals: Floats) -> None:
    """White residuals stay inside the band; bars beyond it are dynamics that the model lacks."""
    count = np.isfinite(residuals).sum()
    centred = np.nan_to_num(residuals - np.nanmean(residuals))
    lags = np.arange(1, min(_CORRELATION_LAGS, len(centred) - 1) + 1)
    products = np.array([centred[lag:] @ centred[:-lag] for lag in lags])
    band = 1.96 / np.sqrt(count)
    axes.axhspan(-band, band, color=_DATA, alpha=0.25, linewidth=0, label="white noise, 95%")
    axes.vlines(lags, 0, products / (centred @ centred or 1.0), color=_MODEL)
    axes.set(title="Autocorrelation of residuals", xlabel="lag, in samples", ylim=(-1, 1))
    axes.legend(loc="lower right")


def _free_run(part: SubFigure, run: Comparison, k: int, name: str) -> None:
    above, below = part.subplots(2, sharex=True, height_ratios=[2.5, 1])
    rows = np.arange(0, len(run.status), math.ceil(len(run.status) / _MOST_SAMPLES_IN_TIME))
    measured, simulated = run.measured[rows, k], run.predicted[rows, k]
    style = "." if np.isnan(measured).mean() > 0.2 else "-"  # a line needs neighbours
    above.plot(rows, measured, style, color=_DATA, linewidth=2, label="measured")
    above.plot(rows, simulated, color=_MODEL, linewidth=0.9, label="free run")
    score = run.scores().get(k)
    above.set(title=f"Free run: RMSE {score.rmse:.4g}" if score else "Free run", ylabel=name)
    above.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=2, borderaxespad=0)
    below.axhline(0, **_GUIDE)
    below.plot(rows, -run.errors[rows, k], style, color=_ACCENT, linewidth=0.8)
    below.set(xlabel="sample", ylabel="measured − free run")
    below.margins(x=0)


def _steps_and_gains(
    part: SubFigure, model: Model, run: Comparison, drivers: list[int], k: int
) -> None:
    """A column for each driver, with the others held at their means."""
    state, name = State(model), model.output_names[k]
    known = np.ma.masked_invalid(run.x).mean(axis=0)
    means = np.where(known.mask, state.resting[: len(known)], known.data)
    period = state.dynamics.sample_period
    grid = part.subplots(2, len(drivers), squeeze=False)
    for above, below, i in zip(*grid, drivers, strict=True):
        driver, own = state.drivers[i], np.arange(len(means)) == i
        low, high = state.ranges[driver]
        levels = low + (high - low) * np.array(_STEPS)
        runs = [_step(model, *np.where(own, pair[:, None], means))[:, k] for pair in levels]
        for (before, after), y in zip(levels, runs, strict=True):
            y = y[: max(map(_shown_samples, runs))]
            above.plot((period or 1) * np.arange(len(y)), y, label=f"{before:.3g} to {after:.3g}")
        above.set(title=f"Steps in {driver}", xlabel="time" if period else "samples", ylabel=name)
        above.legend()
        sweep = np.linspace(low, high, _GAIN_POINTS)
        steady = [steady_state(model, np.where(own, level, means)) for level in sweep]
        below.plot(sweep, [np.nan if y is None else y[k] for y in steady], color=_MODEL)
        none = all(y is None for y in steady)
        below.set(title="No steady state" if none else "Gain curve", xlabel=driver)
        below.set(ylabel=f"steady {name}", xlim=(low, high))


def _step(model: Model, before: Floats, after: Floats) -> Floats:
    """[samples, outputs], from the steady state or, failing one, from the outputs' means."""
    y = steady_state(model, before)
    first = np.append(before, np.full(len(model.outputs), np.nan) if y is None else y)
    return State(model, first).advance(np.tile(after, (_STEP_SAMPLES, 1)))[0]


def _shown_samples(y: Floats) -> int:
    moving = np.abs(y - y[-1]) > 0.01 * np.ptp(y)
    return int(1.3 * np.flatnonzero(moving).max(initial=0)) + 10
