"""A model in words and as JSON, for `train` and `info`."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

from rbfpso.cli import plant_summary
from rbfpso.cli.common import echo, echo_table
from rbfpso.model import Curve, Input, Model, Output, Pin
from rbfpso.names import listing

Cells = list[list[Any]]  # the first row is the header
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
        "dynamics": model.dynamics and asdict(replace(model.dynamics, observer=None)),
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


def echo_summary(model: Model) -> None:
    report = model.report
    for verdict in plant_summary.verdicts(model) or _expected_errors(model):
        echo(f"Verdict  {verdict}")
    echo(f"Network  {_network_in_words(model)}")
    if model.dynamics and model.dynamics.sample_period:
        echo(f"Period   {model.dynamics.sample_period:g} between samples")
    for column in model.outputs:
        if words := _promises_in_words(column):
            echo(f"Promise  {column.name} {', '.join(words)}")
        for pin in column.pins:
            echo(f"Promise  {column.name} is exactly {pin.value:g} {_place_in_words(model, pin)}")
    if (population := model.population) and population.points is not None:
        limits = " and ".join(str(limit) for limit in population.limits if limit)
        enough = "holds" if report.goal_met is not False else "comes nearest to holding"
        echo(f"Points   A plan of {population.points} points {enough} each unit to {limits}")
    tables = _plant_tables(model) if model.dynamics else _static_tables(model)
    for header, *rows in tables:
        if rows:
            echo()
            echo_table(header, rows)
    remarks = [outlier_notice(model), *report.notes] if report.wild_rows else report.notes
    if remarks:
        echo()
    for remark in remarks:
        echo(f"Note: {remark}")


def _expected_errors(model: Model) -> list[str]:
    """The one figure of each target that a user should plan on."""
    where = "on a new reading"
    if model.dynamics:
        where = "on stretches that it never saw"
    elif model.population:
        where = "on a new unit before it is calibrated"
    errors, lines = model.report.errors, []
    for k, rmse in enumerate(errors.get("validation", ())):
        share = f", or {errors['relative'][k]:.2%} of the reading," if "relative" in errors else ""
        lines.append(f"Expect an RMSE of {rmse:.3g}{share} in {model.output_names[k]} {where}")
    return lines


def outlier_notice(model: Model) -> str:
    """Which rows were set aside, and the training error both ways."""
    rows, errors = model.report.wild_rows, model.report.errors
    words = f"set aside as outliers, {len(rows):,} in all: data rows {listing(rows)}"
    for name, every, kept in zip(
        model.output_names, errors["training"], errors.get("training_kept", ()), strict=False
    ):
        words += f". The RMSE of {name} is {every:.4g} with them and {kept:.4g} without"
    return words + ". --keep-outliers fits them too"


def _promises_in_words(column: Output) -> list[str]:
    ends = zip(("least", "most"), column.bounds, strict=True)
    words = []
    if column.transform.linear:  # any other output has bounds that the user did not ask for
        words += [f"is at {side} {end:.7g}" for side, end in ends if end is not None]
    if column.max_error:
        limit, worst = (error_in_words(column, e) for e in (column.max_error, column.worst_error))
        words.append(f"errs by at most {limit} (worst row: {worst})")
    words += [f"never falls as {name} rises" for name in column.increasing]
    return words + [f"never rises as {name} rises" for name in column.decreasing]


def error_in_words(column: Output, error: float | None) -> str:
    """A worst error or its limit, which may be a share of the reading."""
    return f"{100 * (error or 0):.4g}%" if column.relative else f"{error:.4g}"


def _place_in_words(model: Model, pin: Pin) -> str:
    values = zip(model.input_names, pin.inputs, strict=True)
    given = " and ".join(f"{name} is {value:g}" for name, value in values if value is not None)
    return f"{'wherever' if None in pin.inputs else 'where'} {given}"


def _curves_in_words(model: Model) -> str:
    """Empty if it has none."""
    curves = [each for each in model.network.derived if isinstance(each, Curve)]
    knots = sum(len(curve.knots) for curve in curves)
    words = {0: "", 1: f"a curve of {knots} knots"}.get(len(curves), f"{len(curves)} curves")
    if len(curves) < len(model.network.derived):
        return "the angle of two signals" + f" and {words}" * bool(curves)
    return words


def _network_in_words(model: Model) -> str:
    network, curves = model.network, _curves_in_words(model)
    stages = {
        curves: bool(curves),
        "a polynomial tail": bool(network.monomials),
        "a projection": network.projection is not None,
    }
    extras = " and ".join(stage for stage, present in stages.items() if present)
    shape = f"{model.nodes} node{'s' * (model.nodes > 1)}{' with ' + extras if extras else ''}"
    if not model.nodes:
        degree = int(network.degrees.max())
        simplest = {0: "the mean", 1: "a linear model"}
        shape = f"no nodes, only {simplest.get(degree, f'a polynomial of degree {degree}')}"
        if curves:
            shape = f"no nodes, only {'a polynomial of ' * (degree > 1)}{curves}"
    source = f"method {model.report.method}, {model.report.rows:,} rows"
    return f"{shape}, {model.parameters} parameter{'s' * (model.parameters > 1)} ({source})"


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
        rows["straight line"] = ("straight_line", "", "")
        title = f"{_label(column)}, {_span(column.range)}"
        yield [[title, "validation RMSE", "training RMSE", "worst row"], *_errors(model, i, rows)]
    if model.population:
        title = f"Planned points on a new unit (column {model.population.column})"
        counts = {kind: kind.partition("points_")[2] for kind in errors}
        cells = [[count, *errors[kind]] for kind, count in counts.items() if count]
        yield [[title, *(f"RMSE of {name}" for name in model.output_names)], *cells]
    yield _sizes(model)
    shares = [f"{share:.1%}" if share >= 0.001 else "<0.1%" for share in model.report.importance]
    shares = shares or [""] * len(model.inputs)
    inputs = zip(model.inputs, shares, model.network.used_inputs, strict=True)
    cells = [[_label(c), share if used else "unused", _span(c.range)] for c, share, used in inputs]
    yield [["Input", "importance", "range"], *cells]


def _plant_tables(model: Model) -> Iterator[Cells]:
    yield plant_summary.fit_errors(model)
    yield _sizes(model)
    yield from plant_summary.tables(model)


def _errors(model: Model, output: int, rows: Mapping[str, Sequence[str]]) -> Cells:
    """Each row names the report's errors that go in its cells."""
    cells = {kind: values[output] for kind, values in model.report.errors.items()}
    return [[label, *(cells.get(kind, "") for kind in kinds)] for label, kinds in rows.items()]


def _sizes(model: Model) -> Cells:
    """The chosen size, its neighbours, and a few that span the rest."""
    table: Cells = [["Nodes", "parameters", *(f"RMSE of {n}" for n in model.output_names), ""]]
    if len(sizes := model.report.sizes) > 1:
        misses = [(s.nodes != model.nodes, abs(s.parameters - model.parameters)) for s in sizes]
        chosen, last = misses.index(min(misses)), len(sizes) - 1
        shown = {chosen - 1, chosen, chosen + 1, *(round(last * k / 3) for k in range(4))}
        mark = "< chosen"
        if any(sum(size.rmse) < sum(sizes[chosen].rmse) for size in sizes):
            asked = model.report.goal_met is not None or model.budget
            mark += " for your limits" if asked else "; no larger one is clearly better"
        for k, size in enumerate(sizes):
            if k in shown:
                table.append([size.nodes, size.parameters, *size.rmse, mark * (k == chosen)])
    return table


def _label(column: Input | Output) -> str:
    if column.period:
        return f"{column.name} (an angle)"
    if column.transform.linear:
        return column.name
    return f"{column.name} (by its {column.transform.name})"


def _span(ends: Sequence[float]) -> str:
    return f"{min(ends):.6g} to {max(ends):.6g}"
