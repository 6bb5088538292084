"""A model in words and as JSON, for `train` and `info`."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

from rbfpso.cli import plant_summary
from rbfpso.cli.common import echo, echo_table
from rbfpso.cli.verdict import errors_by_points, verdicts
from rbfpso.model import Curve, Dynamics, Input, Model, Output, Pin, SizePoint
from rbfpso.model.limit import Limit
from rbfpso.names import counted, listing

Cells = list[list[Any]]  # the first row is the header
Line = tuple[str, str]  # a label, and the text after it
_VISIBLY_LESS = 0.99  # of an error: a size that gains less than this is not worth a row
_HOW_CHECKED = {  # by the report's setting `validated_on`
    "validation rows": "That was measured on your validation rows.",
    "held-out rows": "That was measured on rows that were held out of the fit.",
    "held-out stretches": "That was measured on stretches of time that were held out of the fit.",
    "left-out units": "That was measured on units that were left out of the fit.",
    "predictive distribution": "That is estimated from the points' noise and spacing.",
}
_PROMISES = ("max_error", "worst_error", "increasing", "decreasing", "bounds", "relative")


def summary_json(model: Model) -> dict[str, Any]:
    report, used = model.report, model.network.used_inputs

    def by_output(values: tuple[float, ...]) -> dict[str, float]:
        return dict(zip(model.output_names, values, strict=True))

    columns: list[Input | Output] = [*model.inputs, *model.outputs]
    return {
        "method": report.method,
        "inputs": model.input_names,
        "outputs": model.output_names,
        "nodes": model.nodes,
        "parameters": model.parameters,
        "rows": report.rows,
        "ranges": {column.name: column.range for column in columns},
        "limits": {column.name: column.limits for column in model.inputs},
        "unused_inputs": [name for i, name in enumerate(model.input_names) if not used[i]],
        "dynamics": model.dynamics and _dynamics_json(model.dynamics),
        "responses": [asdict(response) for response in report.responses],
        "errors": {kind: by_output(rmse) for kind, rmse in report.errors.items()},
        "sizes": [asdict(size) | {"rmse": by_output(size.rmse)} for size in report.sizes],
        "importance": dict(zip(model.input_names, report.importance, strict=False)),
        "wild_rows": report.wild_rows,
        "promises": {c.name: {key: getattr(c, key) for key in _PROMISES} for c in model.outputs},
        "pins": {column.name: list(map(asdict, column.pins)) for column in model.outputs},
        "periods": {column.name: column.period for column in columns if column.period},
        "sources": [asdict(source) for source in report.sources],
        "goal_met": report.goal_met,
        "settings": report.settings,
        "notes": report.notes,
    }


def _dynamics_json(dynamics: Dynamics) -> dict[str, Any]:
    """Without the observer's gains and the states' transforms, which only model.json needs."""
    plain = asdict(replace(dynamics, observer=None))
    for state in plain["states"]:
        del state["transform"]
    return plain


def echo_summary(model: Model, sources: Sequence[Line] = ()) -> None:
    """The verdict, the model, its promises and what was read; then the tables, and any notes."""
    lines = [("" if k else "Verdict", verdict) for k, verdict in enumerate(verdicts(model))]
    if checked := _HOW_CHECKED.get(str(model.report.settings.get("validated_on"))):
        lines.append(("", checked))
    lines.append(("Model", _model_in_words(model)))
    if model.dynamics and model.dynamics.sample_period:
        lines.append(("Period", f"{model.dynamics.sample_period:g} between samples"))
    lines += [("Promise", promise) for promise in _promises(model)]
    for label, text in [*lines, *(sources or _trained_on(model))]:
        echo(f"{label:9}{text}")

    tables = _plant_tables(model) if model.dynamics else _static_tables(model)
    for header, *rows in tables:
        if rows:
            echo()
            echo_table(header, rows)

    report = model.report
    notes = [outlier_notice(model), *report.notes] if report.wild_rows else report.notes
    if notes:
        echo()
    for note in notes:
        echo(f"Note: {note}")


def _trained_on(model: Model) -> list[Line]:
    if not model.report.rows:  # the model was not made by training
        return []
    files = ", ".join(source.name for source in model.report.sources)
    rows = f"{model.report.rows:,} rows used"
    return [("Read", f"{files}: {rows}" if files else rows)]


def outlier_notice(model: Model) -> str:
    """Which rows were set aside, and the training error both ways."""
    rows, errors = model.report.wild_rows, model.report.errors
    words = f"set aside as outliers, {len(rows):,} in all: data rows {listing(rows)}"
    for name, every, kept in zip(
        model.output_names, errors["training"], errors.get("training_kept", ()), strict=False
    ):
        words += f". The RMSE of {name} is {every:.4g} with them and {kept:.4g} without"
    return words + ". --keep-outliers fits them too"


def _promises(model: Model) -> Iterator[str]:
    """What holds for certain, in Python and in every export."""
    for column in model.outputs:
        if words := _promises_of(column):
            yield f"{column.name} {', '.join(words)}"
        for pin in column.pins:
            yield f"{column.name} is exactly {pin.value:g} {_place_in_words(model, pin)}"
    if budget := model.budget:
        limits = [
            (budget.max_cycles, "cycles"),
            (budget.max_instructions, "cycles" if budget.chip == "avr" else "instructions"),
            (budget.max_flash, "bytes of flash"),
        ]
        if given := [f"{most:,} {what}" for most, what in limits if most]:
            yield f"a call takes at most {' and '.join(given)} on {budget.chip}"


def _promises_of(column: Output) -> list[str]:
    words = []
    if column.transform.linear:  # any other output has bounds that the user did not ask for
        ends = zip(("least", "most"), column.bounds, strict=True)
        words += [f"is at {side} {end:.7g}" for side, end in ends if end is not None]
    if column.max_error:
        limit = Limit(column.max_error, column.relative)
        worst = limit.format(column.worst_error or 0)
        words.append(f"errs by at most {limit} (worst row: {worst})")
    words += [f"never falls as {name} rises" for name in column.increasing]
    return words + [f"never rises as {name} rises" for name in column.decreasing]


def _place_in_words(model: Model, pin: Pin) -> str:
    values = zip(model.input_names, pin.inputs, strict=True)
    given = " and ".join(f"{name} is {value:g}" for name, value in values if value is not None)
    return f"{'wherever' if None in pin.inputs else 'where'} {given}"


def _model_in_words(model: Model) -> str:
    network = model.network
    curves = [each for each in network.derived if isinstance(each, Curve)]
    degree = int(network.degrees.max())
    parts = [counted(model.nodes, "RBF node")] if model.nodes else []
    if len(curves) < len(network.derived):
        parts.append("the angle of two signals")
    if len(curves) == 1:
        parts.append(f"a curve of {len(curves[0].knots)} knots")
    elif curves:
        parts.append(f"{len(curves)} curves")
    if degree > 1:
        parts.append(f"a polynomial of degree {degree}")
    elif network.monomials and not network.derived:
        parts.append("a linear part" if parts else "a linear model")
    if model.states:
        parts.append(counted(len(model.states), "hidden state"))
    *others, last = parts or ["the mean"]
    listed = f"{', '.join(others)} and {last}" if others else last
    words = f"{listed}, with {counted(model.parameters, 'parameter')}"
    method = model.report.method
    return words if method in ("auto", "unknown") else f"{words} (method {method})"


def _static_tables(model: Model) -> Iterator[Cells]:
    """For each target, the model beside the polynomials that it has to beat; then the rest."""
    errors, degrees = model.report.errors, model.report.settings.get("polynomial_degree")
    for i, column in enumerate(model.outputs):
        rows = {"this model": ("validation", "training", "worst")}
        if "training_kept" in errors:
            rows = {
                "this model, every row": ("", "training", "worst"),
                "without the outliers": ("validation", "training_kept", "worst_kept"),
            }
        if "at_levels" in errors:
            rows["at the measured levels only"] = ("at_levels", "", "")
        if isinstance(degrees, list):
            kinds = ("polynomial", "polynomial_training", "polynomial_worst")
            rows[f"best polynomial, degree {degrees[i]}"] = kinds
        linear = "straight line" if len(model.inputs) == 1 else "linear fit"
        rows[linear] = ("straight_line", "", "")
        title = f"{_label(column)}, {_span(column.range)}"
        yield [[title, "validation RMSE", "training RMSE", "worst row"], *_errors(model, i, rows)]
    if model.population:
        title = f"Planned points on a new unit (column {model.population.column})"
        cells = [[points, *rmse] for points, rmse in errors_by_points(model).items()]
        yield [[title, *(f"RMSE of {name}" for name in model.output_names)], *cells]
    yield _sizes(model)
    yield _inputs(model)


def _inputs(model: Model) -> Cells:
    table: Cells = [["Input", "importance", "range"]]
    for i, column in enumerate(model.inputs):
        importance = ""
        if not model.network.used_inputs[i]:
            importance = "unused"
        elif model.report.importance:
            share = model.report.importance[i]
            importance = f"{share:.1%}" if share >= 0.001 else "<0.1%"
        table.append([_label(column), importance, _span(column.range)])
    return table


def _plant_tables(model: Model) -> Iterator[Cells]:
    yield plant_summary.fit_errors(model)
    yield _sizes(model)
    yield from plant_summary.tables(model)


def _errors(model: Model, output: int, rows: Mapping[str, Sequence[str]]) -> Cells:
    """Each row names the report's errors that go in its cells."""
    cells = {kind: values[output] for kind, values in model.report.errors.items()}
    return [[label, *(cells.get(kind, "") for kind in kinds)] for label, kinds in rows.items()]


def _sizes(model: Model) -> Cells:
    """What more parameters bought: the chosen size, those next to it, and both ends."""
    table: Cells = [["Parameters", "nodes", *(f"RMSE of {n}" for n in model.output_names), ""]]
    if len(model.report.sizes) < 2:
        return table
    # The final fit may have changed the count a little, so the nearest size is the chosen one.
    chosen = min(
        model.report.sizes,
        key=lambda size: (size.nodes != model.nodes, abs(size.parameters - model.parameters)),
    )
    front = _worth_their_size(model, chosen)
    place = front.index(chosen)
    shown = {0, place // 2, place - 1, place, place + 1, len(front) - 1}

    mark = "< chosen"
    if any(_overall_error(model, size) < _overall_error(model, chosen) for size in front):
        has_limits = model.report.goal_met is not None or model.budget
        mark += " for your limits" if has_limits else "; no other is clearly better"
    for k, size in enumerate(front):
        if k == place:
            table.append([model.parameters, size.nodes, *size.rmse, mark])
        elif k in shown:
            table.append([size.parameters, size.nodes, *size.rmse, ""])
    return table


def _worth_their_size(model: Model, chosen: SizePoint) -> list[SizePoint]:
    """By rising size, the chosen one and those that are more accurate than every smaller one."""
    front, least = [], math.inf
    for size in sorted(model.report.sizes, key=lambda s: (s.parameters, _overall_error(model, s))):
        error = _overall_error(model, size)
        if size is chosen or error < _VISIBLY_LESS * least:
            front.append(size)
        least = min(least, error)
    return front


def _overall_error(model: Model, size: SizePoint) -> float:
    """One figure for all the targets: the sum of their errors, each over its range."""
    return float((size.rmse / model.spans).sum())


def _label(column: Input | Output) -> str:
    if column.period:
        return f"{column.name} (an angle)"
    if column.transform.linear:
        return column.name
    return f"{column.name} (by its {column.transform.name})"


def _span(ends: Sequence[float]) -> str:
    return f"{min(ends):.6g} to {max(ends):.6g}"
