"""rbfpso suggest."""

from pathlib import Path

import click

from rbfpso.cli import common
from rbfpso.cli.common import FILE, notice
from rbfpso.data.reading import Reading


@common.subcommand("suggest model.json measured.csv -n 3")
@common.model_argument
@click.argument("data", type=FILE)
@click.option("-n", "count", type=int, default=1, metavar="N", help="How many.  [default: 1]")
@common.reading_options
@common.json_option
def command(model_path: Path, data: Path, count: int, reading: Reading, as_json: bool) -> None:
    """Print the points whose measurement would lower the error most, as CSV.

    DATA is what has been measured so far. Each row has the inputs to measure at, and the targets
    to expect there.
    """
    from rbfpso.evaluate.writer import csv_lines
    from rbfpso.methods.next_points import suggest
    from rbfpso.model import load

    points = suggest(load(model_path), data, count, tell=notice, **vars(reading))
    if as_json:
        common.echo_json({"points": points.to_dict("records")})
    else:
        rows = [
            [int(v) if v.is_integer() else v for v in row] for row in points.to_numpy().tolist()
        ]
        click.echo(csv_lines([list(points), *rows]), nl=False)
