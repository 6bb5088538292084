"""rbfpso evaluate."""

import math
import sys
from dataclasses import asdict
from importlib.util import find_spec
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
    from rbfpso.evaluate.assessment import Assessment

_MOST_SHOWN = 30  # units, where none is judged
_REPORT = common.FileKind("a report by rbfpso", rb'<meta name="generator" content="rbfpso ')
_PICTURE = common.FileKind("a picture", rb"\A(?:\x89PNG|%PDF|\xff\xd8)|<svg")


@common.subcommand(
    "evaluate model.json test.csv --max-error 0.5 --report report.html",
    "evaluate model.json test.csv --plot fit.png",
    "evaluate plant.json recording.csv --simulate --warmup 50",
)
@common.model_argument
@click.argument("data", type=FILE)
@click.option(
    "--max-error",
    multiple=True,
    metavar="[COL=]E",
    help="Pass only if no row errs by more than E, or E% of its reading. Repeatable.",
)
@click.option("--report", type=FILE, help="Also write a report to sign, as one .html file.")
@click.option("--plot", type=FILE, help="Also draw the fit, as .png, .svg or .pdf.")
@common.units_option
@common.free_run_options
@common.reading_options
@common.declared_options(Options, "keep")
@common.json_option
def command(
    model_path: Path,
    data: Path,
    max_error: tuple[str, ...],
    report: Path | None,
    plot: Path | None,
    reading: Reading,
    as_json: bool,
    **options: Any,
) -> None:
    """Score a model on the measurements in DATA.

    With --max-error, the exit code is 1 if it fails. The report is written either way.
    """
    from rbfpso.evaluate.assessment import assess

    if plot is not None:
        if options["units"]:
            raise RbfpsoError("--plot cannot be combined with --units; --report can")
        _check_plot(plot)
        common.refuse_overwrite(plot, [model_path, data], _PICTURE)
    if report is not None:
        if report.suffix.lower() not in (".html", ".htm"):
            raise RbfpsoError(f"--report writes an .html file, not {report.name}")
        common.refuse_overwrite(report, [model_path, data], _REPORT)
    options |= parsed({"max_error": max_error}) | vars(reading)
    found = assess(model_path, data, tell=notice, **options)
    if plot is not None:
        from rbfpso.evaluate.plots import save_plot

        save_plot(plot, found.model, found.dataset, found.warmup)
    if report is not None:
        found.save_report(report)
    if as_json:
        common.echo_json(_as_json(found))
    else:
        _echo(found)
    if report is not None:
        notice(f"Wrote {report}")
    if found.passed is False:
        sys.exit(1)


def _as_json(found: "Assessment") -> dict[str, Any]:
    outputs = {name: asdict(score) for name, score in found.scores.items()}
    for name, judgement in found.judgements.items():
        limit = {"limit": judgement.limit.size, "relative": judgement.limit.relative}
        outputs[name] |= asdict(judgement) | limit | {"passed": not judgement.rows_beyond}
    result = {"passed": found.passed} if found.limits else {}
    counts = {"rows": found.rows, "left_out": found.left_out}
    counts["out_of_range"] = found.comparison.out_of_range
    units = [{"unit": unit.name} | asdict(unit) for unit in found.units]
    for unit in units:
        del unit["name"]
    return result | counts | {"outputs": outputs} | ({"units": units} if units else {})


def _echo(found: "Assessment") -> None:
    if found.verdict:
        echo(found.verdict)
    kind = ""
    if found.model.dynamics:
        kind = ", free run" if found.simulate else ", one step ahead"
    echo(
        f"{found.rows:,} rows scored{kind}; {found.left_out:,} left out; "
        f"{found.comparison.out_of_range:,} outside the training range"
    )
    header = ["Output", "RMSE", "max error", "R2"]
    header += ["limit", "worst", "in row", "rows beyond"] if found.limits else []
    table = []
    for name, score in found.scores.items():
        row = [name, score.rmse, score.max_error, "" if score.r2 is None else f"{score.r2:.6f}"]
        if held := found.judgements.get(name):
            row += [
                str(held.limit),
                held.limit.format(held.worst),
                held.worst_row,
                held.rows_beyond,
            ]
        table.append(row + [""] * (len(header) - len(row)))
    common.echo_table(header, table)
    if found.units:
        echo()
        _echo_units(found)


def _echo_units(found: "Assessment") -> None:
    """With limits, every unit has its row, and those that fail come last, where they are seen."""
    names, units = found.model.output_names, found.units
    shown = sorted(units, key=lambda u: not u.passed) if found.limits else units[:_MOST_SHOWN]
    header = ["Unit", "rows", *(f"{kind} {name}" for name in names for kind in ("RMSE", "max"))]
    table = []
    for unit in shown:
        errors = [each[name] for name in names for each in (unit.rmse, unit.max_error)]
        result = {True: "pass", False: "FAIL", None: ""}[unit.passed]
        cells = ("" if math.isnan(error) else error for error in errors)
        table.append([unit.name, unit.rows, *cells, ": ".join(filter(None, [result, unit.fault]))])
    common.echo_table([*header, "result" if found.limits else ""], table)
    if len(units) > len(shown):
        echo(f"... and {len(units) - len(shown):,} more")


def _check_plot(path: Path) -> None:
    if path.suffix.lower() not in (".png", ".svg", ".pdf", ".jpg"):
        raise RbfpsoError(f"--plot writes a .png, .svg, .pdf or .jpg file, not {path.name}")
    if find_spec("matplotlib") is None:
        raise RbfpsoError("--plot needs matplotlib: pip install 'rbfpso[plot]'")
