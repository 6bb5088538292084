"""rbfpso calibrate, which has three jobs. The model and the arguments say which.

--plan               prints the points at which to measure a unit
a model with units   gives each unit in DATA its record (model/calibration.py)
any other model      is corrected by DATA (model/drift.py, or with lags model/ageing.py)
"""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from rbfpso.cli import common
from rbfpso.cli.common import FILE, echo, notice
from rbfpso.cli.values import parsed
from rbfpso.data.reading import Reading
from rbfpso.errors import RbfpsoError
from rbfpso.options import Options

if TYPE_CHECKING:
    from rbfpso.fit.training_set import Rows
    from rbfpso.model import Model
    from rbfpso.model.calibration import Calibration
    from rbfpso.model.limit import Limits

_AS_TRAINED = 0  # the value of a --plan without a number
_MOST_SHOWN = 30  # units; the report has them all
_REPORT = "report.csv"
_REPORT_FILE = common.FileKind("a folder of records, or its report", rb"^unit,points,")


@common.subcommand(
    "calibrate model.json --plan 7",
    "calibrate model.json line.csv --max-error 0.5 -o records",
    "calibrate drifted.json recent.csv -o new.json",
)
@common.model_argument
@click.argument("data", type=FILE, required=False)
@click.option(
    "-o",
    "--output",
    type=click.Path(path_type=Path),
    help="The folder of records or, for a model without units, the new model.",
)
@click.option(
    "--plan",
    type=click.IntRange(_AS_TRAINED, 1000),
    is_flag=False,
    flag_value=_AS_TRAINED,
    metavar="[N]",
    help="Print N points to measure.  [default: as many as the model's limit takes]",
)
@click.option(
    "--max-error",
    multiple=True,
    metavar="[COL=]E",
    help="Flag a unit that cannot be shown to stay within E, or E%.  [default: as in training]",
)
@click.option("--force", is_flag=True, help="Write a record for a flagged unit too.")
@common.reading_options
@common.declared_options(Options, "keep")
@common.json_option
def command(
    model_path: Path,
    data: Path | None,
    output: Path | None,
    plan: int | None,
    force: bool,
    reading: Reading,
    keep: tuple[float, ...],
    as_json: bool,
    **typed: Any,
) -> None:
    """Calibrate each unit in DATA from its few points, or correct a model that has drifted.

    The exit code is 1 if a unit is flagged.
    """
    from rbfpso.data.codes import refuse_codes
    from rbfpso.evaluate.binding import read_for_model
    from rbfpso.evaluate.limits import limits_of
    from rbfpso.fit.training_set import static_rows
    from rbfpso.model import load

    if (plan is None) == (data is None):
        raise RbfpsoError("give either DATA, to calibrate from, or --plan N")
    model = load(model_path)
    limits = limits_of(parsed(typed)["max_error"], model.output_names)
    if data is None:
        if output or force:
            raise RbfpsoError("--plan prints its points, and takes neither -o nor --force")
        if limits:
            raise RbfpsoError("give --max-error to train --unit, which finds the points it takes")
        _echo_plan(model, plan, as_json)
        return
    _refuse_options_of_another_job(model, limits, force, keep)
    if str(output) == "-":
        raise RbfpsoError("calibrate writes files, so -o cannot be -")
    if output is not None:
        exists = model.population and output.is_dir()
        kind = _REPORT_FILE if model.population else common.MODEL_FILE
        common.refuse_overwrite(output / _REPORT if exists else output, [model_path, data], kind)
    column = model.population.column if model.population else None
    needs = not model.dynamics  # a plant's recording may lack a target that is measured in a lab
    dataset = read_for_model(model, data, reading, needs_outputs=needs, unit=column, tell=notice)
    if not model.population:
        ends = [end for each in model.outputs for end in each.range]
        refuse_codes(dataset, model.output_names, [*keep, *ends])
    if model.dynamics:
        recordings = [each.values for each in dataset.recordings]
        _save(model.calibrate_on_recordings(recordings), output, as_json)
        return
    rows = static_rows(dataset)
    if not len(rows.x):
        raise RbfpsoError(f"{data} has no complete row to calibrate from")
    if left_out := sum(len(each.values) for each in dataset.recordings) - len(rows.x):
        notice(f"rows left out as incomplete: {left_out:,}")
    if not model.population:
        _correct(model, rows, output, as_json)
        return
    # A unit with no complete row is reported too.
    named = [name for each in dataset.recordings if each.unit is not None for name in each.unit]
    names = [name for name in dict.fromkeys([*rows.unit_names, *named]) if name]
    _calibrate_units(model, rows, names, limits or model.population.limits, output, force, as_json)


def _refuse_options_of_another_job(
    model: "Model", limits: "Limits", force: bool, keep: tuple[float, ...]
) -> None:
    if force and not model.population:
        raise RbfpsoError("--force needs a model trained with --unit")
    if limits and not model.population:
        raise RbfpsoError(
            "--max-error needs a model trained with --unit; "
            "judge a corrected model on other rows, with evaluate --max-error"
        )
    if keep and model.population:
        raise RbfpsoError("--keep is for a model without units; here a code flags its own unit")


def _echo_plan(model: "Model", count: int | None, as_json: bool) -> None:
    from rbfpso.evaluate.writer import csv_lines

    population = model.calibrator.population
    if not (count := count or population.points):
        raise RbfpsoError("--plan needs a number of points, or a model trained with --max-error")
    names = [*model.input_names, *model.output_names]
    rows = [[int(v) if v.is_integer() else v for v in row] for row in model.plan(count).tolist()]
    if as_json:
        points = [dict(zip(names, row, strict=True)) for row in rows]
        common.echo_json({"points": points, "set": population.set_columns})
        return
    click.echo(csv_lines([names, *rows]), nl=False)
    if population.set_columns:
        read = ", ".join(name for name in names if name not in population.set_columns)
        notice(
            f"The rig sets {', '.join(population.set_columns)}. "
            f"Record each unit's own {read}: the plan shows a typical unit's."
        )


def _correct(model: "Model", rows: "Rows", output: Path | None, as_json: bool) -> None:
    import numpy as np

    # The incomplete rows are put back as blanks, so that the notes count rows as the file does.
    x, y = (np.full((rows.origin[-1] + 1, len(part.T)), np.nan) for part in (rows.x, rows.y))
    x[rows.origin], y[rows.origin] = rows.x, rows.y
    _save(model.calibrate(x, y), output, as_json)


def _save(new: "Model", output: Path | None, as_json: bool) -> None:
    if output is not None:
        new.save(output)
    kinds = {"before": "before", "training": "after", "validation": "expected"}
    errors = {label: new.report.errors[kind] for kind, label in kinds.items()}
    if as_json:
        named = {k: dict(zip(new.output_names, v, strict=True)) for k, v in errors.items()}
        common.echo_json({"rows": new.report.rows, "rmse": named, "notes": new.report.notes})
        return
    common.echo_table(["RMSE", *errors], zip(new.output_names, *errors.values(), strict=True))
    for note in new.report.notes:
        echo(f"Note: {note}")
    echo(f"Saved {output}" if output else "Nothing is saved without -o")


def _calibrate_units(
    model: "Model",
    rows: "Rows",
    names: list[str],
    limits: "Limits",
    folder: Path | None,
    force: bool,
    as_json: bool,
) -> None:
    from rbfpso.atomic import atomic_write
    from rbfpso.evaluate.units import write_records
    from rbfpso.evaluate.writer import csv_lines

    assert rows.unit is not None
    found = model.calibrator.calibrate(rows.x, rows.y, rows.unit, len(names), limits)
    stored = (found.storable & (found.points > 0)) if force else ~found.flagged
    files = write_records(folder, model, names, found.weights, stored) if folder else {}
    report = [
        _unit_entry(model, found, k, limits)
        | {"flag": found.why(k, rows.origin), "record": files.get(name, "")}
        for k, name in enumerate(names)
    ]
    report = [{"unit": name} | entry for name, entry in zip(names, report, strict=True)]
    header, table = list(_cells(report[0])), [list(_cells(entry).values()) for entry in report]
    if folder is not None:
        with atomic_write(folder / _REPORT) as stream:
            stream.write(csv_lines([header, *table]))
    flagged = int(found.flagged.sum())
    if as_json:
        common.echo_json({"records": len(files), "flagged": flagged, "units": report})
    else:
        shown = (~found.flagged).argsort(kind="stable")[:_MOST_SHOWN]
        common.echo_table(header[:-1], [table[k][:-1] for k in shown])
        if len(names) > len(shown):
            echo(f"... and {len(names) - len(shown):,} more")
        echo()
        saved = f"Saved {len(files):,} records and {folder / _REPORT}" if folder else ""
        echo(f"{flagged:,} of {len(names):,} units flagged. {saved or 'No -o, so no records'}")
    needed = model.calibrator.population.points or 0
    if short := int(((found.points > 0) & (found.points < needed)).sum()):
        notice(
            f"units with fewer than the {needed} points that expose a wrong reference: {short:,}"
        )
    if flagged:
        sys.exit(1)


def _unit_entry(model: "Model", found: "Calibration", k: int, limits: "Limits") -> dict[str, Any]:
    """Unit k's figures. The bound on its worst error is a share of the reading if its limit is."""
    entry = {
        "points": int(found.points[k]),
        "expected_rmse": dict(
            zip(model.output_names, found.expected_rmse[k].tolist(), strict=True)
        ),
    }
    if limits:
        used = zip(model.output_names, limits, found.limit_used[k].tolist(), strict=True)
        entry["error_bound"] = {name: share * limit.size for name, limit, share in used if limit}
    return entry | {"misfit": float(found.misfit[k])}


def _cells(entry: dict[str, Any]) -> dict[str, Any]:
    """A unit's row of the table: a column for each output's figure, and four digits."""
    cells: dict[str, Any] = {}
    for key, value in entry.items():
        is_by_output = isinstance(value, dict)
        cells |= {f"{key}_{name}": v for name, v in value.items()} if is_by_output else {key: value}
    return {key: float(f"{v:.4g}") if isinstance(v, float) else v for key, v in cells.items()}
