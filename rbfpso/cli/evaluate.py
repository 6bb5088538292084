"""rbfpso evaluate."""

from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path

import click

from rbfpso.cli import common
from rbfpso.cli.common import FILE, echo, notice
from rbfpso.data.reading import Reading
from rbfpso.errors import RbfpsoError
from rbfpso.options import Options

_PICTURE = common.FileKind("a picture", rb"\A(?:\x89PNG|%PDF|\xff\xd8)|<svg")


@common.subcommand(
    "evaluate model.json test.csv --plot fit.png",
    "evaluate plant.json log.csv --simulate --warmup 50",
)
@common.model_argument
@click.argument("data", type=FILE)
@click.option("--plot", type=FILE, help="Also draw the fit, as .png, .svg or .pdf.")
@common.units_option
@common.free_run_options
@common.reading_options
@common.declared_options(Options, "keep")
@common.json_option
def command(
    model_path: Path,
    data: Path,
    plot: Path | None,
    units: Path | None,
    simulate: bool,
    warmup: int | None,
    time: str | None,
    reading: Reading,
    keep: tuple[float, ...],
    as_json: bool,
) -> None:
    """Score a model on the measurements in DATA."""
    from rbfpso.data.codes import refuse_codes
    from rbfpso.evaluate.binding import read_for_model
    from rbfpso.evaluate.scores import compare
    from rbfpso.evaluate.units import Records
    from rbfpso.model import load

    model = load(model_path)
    common.check_free_run(model.dynamics is not None, simulate, warmup)
    records = Records(model, units, notice) if units else None
    if plot is not None:
        if records:
            raise RbfpsoError("--plot cannot be combined with --units")
        _check_plot(plot)
        common.refuse_overwrite(plot, [model_path, data], _PICTURE)
    ends_of_training = [end for column in model.outputs for end in column.range]
    unit = records.column if records else None
    dataset = read_for_model(
        model, data, reading, needs_outputs=True, time=time, unit=unit, tell=notice
    )
    refuse_codes(dataset, model.output_names, [*keep, *ends_of_training])
    comparison = compare(model, dataset, simulate, warmup, records)
    scores = dict(zip(model.output_names, comparison.scores(), strict=True))
    if plot is not None:
        from rbfpso.evaluate.plots import save_plot

        save_plot(plot, model, dataset, warmup)
    rows = int(comparison.scored.sum())
    left_out = max(dataset.rows_read - rows, 0)
    if as_json:
        outputs = {name: asdict(score) for name, score in scores.items()}
        counts = {"rows": rows, "left_out": left_out, "out_of_range": comparison.out_of_range}
        common.echo_json(counts | {"outputs": outputs})
        return
    kind = ", free run" if simulate else ", one step ahead" * (model.dynamics is not None)
    echo(
        f"{rows:,} rows scored{kind}; {left_out:,} left out; "
        f"{comparison.out_of_range:,} outside the training range"
    )
    common.echo_table(
        ["Output", "RMSE", "max error", "R2"],
        [
            [name, s.rmse, s.max_error, "" if s.r2 is None else f"{s.r2:.6f}"]
            for name, s in scores.items()
        ],
    )


def _check_plot(path: Path) -> None:
    if path.suffix.lower() not in (".png", ".svg", ".pdf", ".jpg"):
        raise RbfpsoError(f"--plot writes a .png, .svg, .pdf or .jpg file, not {path.name}")
    if find_spec("matplotlib") is None:
        raise RbfpsoError("--plot needs matplotlib: pip install 'rbfpso[plot]'")
