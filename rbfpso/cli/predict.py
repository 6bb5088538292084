"""rbfpso predict."""

import sys
from contextlib import nullcontext
from pathlib import Path

import click

from rbfpso.cli import common
from rbfpso.cli.common import FILE, notice
from rbfpso.data.reading import Reading
from rbfpso.errors import RbfpsoError


@common.subcommand(
    "predict model.json new.csv -o out.csv",
    "predict plant.json recording.csv --simulate",
)
@common.model_argument
@click.argument("data", type=FILE)
@click.option("-o", "--output", type=FILE, default="-", help="[default: standard output]")
@click.option("--std", is_flag=True, help="Add the standard deviation of a new measurement.")
@common.units_option
@common.free_run_options
@common.reading_options
def command(
    model_path: Path,
    data: Path,
    output: Path,
    std: bool,
    units: Path | None,
    simulate: bool,
    warmup: int | None,
    time: str | None,
    reading: Reading,
) -> None:
    """Predict each row of DATA, as CSV.

    The last column is the status: 0 in the training range, 1 outside it, 2 no answer.
    """
    from rbfpso.atomic import atomic_write
    from rbfpso.evaluate.binding import read_pieces
    from rbfpso.evaluate.streaming import predict_pieces
    from rbfpso.evaluate.units import Records
    from rbfpso.evaluate.writer import predictions_mark, write_predictions
    from rbfpso.model import INVALID, OUT_OF_RANGE, load

    model = load(model_path)
    common.check_free_run(model.dynamics is not None, simulate, warmup)
    if std and units:
        raise RbfpsoError("there is no --std for each unit")
    if std and simulate and not (model.dynamics and model.dynamics.observer):
        raise RbfpsoError(
            "there is no --std for a free run of this model, as it has no observer; "
            "train it again with --method auto"
        )
    names = [*model.output_names, *(f"{name}_std" for name in model.output_names if std)]
    to_file = str(output) != "-"
    if to_file:
        kind = common.FileKind("a file of predictions", predictions_mark(model.given_names))
        common.refuse_overwrite(output, [model_path, data], kind)
    records = Records(model, units, notice) if units else None
    unit = records.column if records else None
    pieces = read_pieces(model, data, reading, simulate, time, notice, unit)
    answers = predict_pieces(model, pieces, simulate, warmup, std)
    if records:
        answers = records.answers(recording for recording, _ in pieces)
    with atomic_write(output) if to_file else nullcontext(sys.stdout.buffer) as stream:
        counts = write_predictions(stream, names, answers)
    if counts[OUT_OF_RANGE]:
        notice(f"{counts[OUT_OF_RANGE]:,} of {sum(counts):,} rows are outside the training range")
    if counts[INVALID]:
        cause = "lack an input"
        if model.dynamics:
            cause += " or their history"
        if records:
            cause += " or a record"
        notice(f"{counts[INVALID]:,} of {sum(counts):,} rows {cause}, and have no prediction")
