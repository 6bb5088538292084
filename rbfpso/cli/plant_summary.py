"""The tables of a summary that only a model with lags has. Each one's first row is its header."""

from collections.abc import Iterator
from typing import Any

from rbfpso.model import Model, State, StepResponse
from rbfpso.names import counted

Cells = list[list[Any]]

_RIVALS = {  # by row, the report's errors one step ahead and in a free run
    "this model": ("one_step", "free_run"),
    "a linear model": ("arx_one_step", "arx_free_run"),
    "same as the last sample": ("last_sample", ""),
}
_FIT_ERRORS = {"training": "training", "validation": "validation", "straight_line": "linear model"}


def verdicts(model: Model) -> list[str]:
    """What a reader must know before any figure. Most plants have none."""
    settings, errors, lines = model.report.settings, model.report.errors, []
    if settings.get("verdict") == "no better than the mean":
        figures = zip(
            model.output_names, errors["validation"], errors.get("mean", ()), strict=False
        )
        compared = "".join(f" {n}: {own:.3g}, and the mean {mean:.3g}." for n, own, mean in figures)
        lines.append(
            "No model clearly beats the mean on stretches that it never saw, so no gain is given."
            + compared
        )
    if isinstance(pole := settings.get("unstable_pole"), float):
        lines.append(
            f"The plant is unstable without its controller: it has a pole of {pole:.3g}. A free "
            "run leaves the data, so use the model a few steps ahead of measurements."
        )
    return lines


def fit_errors(model: Model) -> Cells:
    """The errors of what the model was fitted for, beside those of the best linear model."""
    errors = model.report.errors
    title = f"RMSE, {model.report.settings.get('fitted_for', 'one step ahead')}"
    kinds = [kind for kind in _FIT_ERRORS if kind in errors]
    rows = [
        [column.name, *(errors[kind][k] for kind in kinds), _span(*column.range)]
        for k, column in enumerate(model.outputs)
    ]
    return [[title, *(_FIT_ERRORS[kind] for kind in kinds), "range"], *rows]


def tables(model: Model) -> Iterator[Cells]:
    """All but `fit_errors`, which comes first."""
    yield from _run_errors(model)
    yield _estimates(model)
    yield _lags(model)
    unit = "the time's unit" if State(model).dynamics.sample_period else "samples"
    header = ["Small step in", "from", "gain", "dead time", f"2% settling time, in {unit}"]
    yield [header, *map(_response, model.report.responses)]


def _run_errors(model: Model) -> Iterator[Cells]:
    errors = model.report.errors
    for k, name in enumerate(model.output_names) if "free_run" in errors else ():
        rows = [
            [label, *(errors[kind][k] if kind in errors else "" for kind in kinds)]
            for label, kinds in _RIVALS.items()
            if errors.keys() & kinds
        ]
        yield [[f"RMSE of {name}", "one step", "free run"], *rows]


def _estimates(model: Model) -> Cells:
    """How well the observer finds each target when only the others are measured."""
    observer, table = State(model).observer, [["Estimated from the other targets", "RMSE"]]
    if observer and len(model.outputs) > 1:
        pairs = zip(model.output_names, observer.deviations, strict=True)
        return table + [[name, deviations.aided] for name, deviations in pairs]
    return table


def _lags(model: Model) -> Cells:
    state, table = State(model), [["Column", "lags in use", "range"]]
    for name in state.columns:
        delays = [lag.delay for lag in state.lags_in_use if lag.column == name]
        ends = state.ranges.get(name)
        table.append([name, _as_option(delays) or "none", _span(*ends) if ends else ""])
    if count := len(state.hidden):
        table.append([counted(count, "hidden state"), "1", ""])
    return table


def _response(step: StepResponse) -> list[Any]:
    start = f"{step.input} -> {step.output}", step.level
    if step.dead_time is None:
        pole = f", with a pole of {step.pole:.4g}" if step.pole else ""
        return [*start, "", "", f"never: it is unstable{pole}"]
    error = "" if step.deviation is None else f" +- {step.deviation:.2g}"
    if step.gain is None:
        rate = f"({step.rate:.4g}{error})" if error else f"{step.rate:.4g}"
        return [*start, f"{rate} x time", f"{step.dead_time:g}", "never: it integrates"]
    return [*start, f"{step.gain:.4g}{error}", f"{step.dead_time:g}", f"{step.settling_time:g}"]


def _as_option(delays: list[int]) -> str:
    """As --lags takes them: 1-3,6."""
    firsts = [delay for delay in delays if delay - 1 not in delays]
    lasts = [delay for delay in delays if delay + 1 not in delays]
    return ",".join(f"{a}-{b}" if a < b else str(a) for a, b in zip(firsts, lasts, strict=True))


def _span(low: float, high: float) -> str:
    return f"{low:.6g} to {high:.6g}"
