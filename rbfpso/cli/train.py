"""rbfpso train."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from rbfpso.cli import common
from rbfpso.cli.common import FILE, echo, notice
from rbfpso.cli.values import parsed, split_names
from rbfpso.data.reading import Reading
from rbfpso.errors import RbfpsoError
from rbfpso.options import Options

if TYPE_CHECKING:
    from rbfpso.data.selection import Selection
    from rbfpso.model import Model

_PROGRESS_STEPS = 1000


@common.subcommand(
    "train data.csv -o model.json",
    "train data.csv --target pressure --ignore operator --goal 0.5",
    "train recording.csv --lags power=1-4 --lags temperature=1,2",
    groups={
        "Columns and rows": "target inputs ignore weight time keep keep_outliers validation",
        "What you already know": "angle through increasing decreasing bounds",
        "Accuracy and size": "goal max_error nodes max_nodes max_params",
        "A chip's budget": "mcu max_cycles max_instructions max_flash",
        "A plant, from a time series": "lags states run sample_period horizon",
        "A production run": "unit",
        "The search": "method swarm iterations passes width seed jobs",
    },
)
@click.argument("data", nargs=-1, required=True, type=FILE)
@click.option("-o", "--output", type=FILE, default="model.json", show_default=True)
@click.option("--validation", type=FILE, help="Rows to check on.  [default: from DATA]")
@common.declared_options(Options)
@common.reading_options
@click.option("--quiet", is_flag=True, help="Print no progress and no summary.")
@common.json_option
def command(
    data: tuple[Path, ...],
    output: Path,
    validation: Path | None,
    reading: Reading,
    quiet: bool,
    as_json: bool,
    **typed: Any,
) -> None:
    """Train a model on the measurements in DATA.

    DATA is one or more text, gzip, workbook, Parquet or .mat files, or - for standard input.
    """
    options = Options(**parsed(typed))
    if str(output) == "-":
        raise RbfpsoError("a model is saved to a file, so -o cannot be -")
    common.refuse_overwrite(output, [*data, validation], common.MODEL_FILE)

    from rbfpso.api import fit_selection
    from rbfpso.cli.summary import echo_summary, outlier_notice, summary_json
    from rbfpso.cli.verdict import missed_goal
    from rbfpso.data.dataset import Roles
    from rbfpso.data.files.reader import read_table
    from rbfpso.data.selection import select

    labels = Roles.of(options).labels
    wanted = split_names(typed["target"], ())
    tables = [read_table(path, reading, labels, wanted) for path in data]
    checks = [read_table(validation, reading, labels, wanted)] if validation else []
    for name in ("target", "inputs", "ignore"):
        setattr(options, name, split_names(typed[name], tables[0].names) or getattr(Options, name))
    selection = select(tables, checks, options)
    del tables, checks  # the selection has its own copy, and training needs the memory
    hidden = quiet or not sys.stderr.isatty()
    with click.progressbar(
        length=_PROGRESS_STEPS, label="Training", file=sys.stderr, hidden=hidden, show_eta=False
    ) as bar:

        def progress(share: float) -> None:
            bar.update(max(0, round(share * _PROGRESS_STEPS) - bar.pos))

        model = fit_selection(selection, options, reading, progress)
        progress(1)
    model.save(output)

    rows = selection.dataset.rows_read
    incomplete = rows - model.report.rows - len(model.report.wild_rows)
    if as_json:
        counts = {"rows_read": rows, "rows_left_out": rows - model.report.rows}
        common.echo_json(summary_json(model) | counts | {"skipped": selection.skipped})
    if as_json or quiet:
        _notice_losses(selection, incomplete, model)
    else:
        echo_summary(model, _what_was_read(data, selection, incomplete, model))
        echo()
        echo(f"Saved {output}")
    # These two must reach the user even if the summary was not printed, or went to a file.
    was_seen = sys.stdout.isatty() and not (as_json or quiet)
    if model.report.wild_rows and not was_seen:
        notice(outlier_notice(model))
    if model.report.goal_met is False:
        if not was_seen:
            notice(f"{missed_goal(model)} The best model is saved.")
        sys.exit(1)


def _what_was_read(
    data: Sequence[Path], selection: "Selection", incomplete: int, model: "Model"
) -> list[tuple[str, str]]:
    """Lines of the summary, each with its label."""
    counts = f"{model.report.rows:,} rows used, {incomplete:,} left out"
    if incomplete:
        counts += f" for {_causes(selection, incomplete, model)}"
    if outliers := len(model.report.wild_rows):
        counts += f", {outliers:,} set aside as outliers"
    return [
        ("Read", f"{', '.join(map(str, data))}: {counts}"),
        ("Inputs", ", ".join(selection.dataset.inputs) or "none but past outputs"),
        ("Targets", ", ".join(selection.dataset.targets)),
        *(("Skipped", f"{name} ({reason})") for name, reason in selection.skipped.items()),
        *(("Note", note) for note in selection.notes),
    ]


def _causes(selection: "Selection", left_out: int, model: "Model") -> str:
    """Why rows were left out. In a table, a complete row goes only if it is on a rail."""
    import numpy as np

    if model.dynamics:
        return "a missing value or no history"
    dataset = selection.dataset
    incomplete = np.count_nonzero(np.isnan(dataset.values).any(axis=1))
    weightless = sum(int((r.weight == 0).sum()) for r in dataset.recordings if r.weight is not None)
    causes = {
        "a missing value": incomplete > weightless or model.population is not None,
        "a weight of 0": weightless > 0,
        "being on a rail": left_out > incomplete and model.population is None,
    }
    return " or ".join(cause for cause, applies in causes.items() if applies)


def _notice_losses(selection: "Selection", left_out: int, model: "Model") -> None:
    """Even without a summary, neither text nor rows are dropped in silence."""
    for name in selection.texts:
        notice(f"skipped {name} ({selection.skipped[name]})")
    if left_out and not model.dynamics:
        notice(f"rows left out for {_causes(selection, left_out, model)}: {left_out:,}")
    for note in selection.notes:
        notice(note)
