"""rbfpso verify: run the exports and compare them with Python."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from rbfpso.cli.common import (
    FILE,
    echo,
    echo_json,
    echo_table,
    example,
    json_option,
    notice,
    reading_options,
)
from rbfpso.cli.export import core_options
from rbfpso.data.reading import Reading
from rbfpso.errors import RbfpsoError
from rbfpso.options import CHIPS

if TYPE_CHECKING:
    from rbfpso.exporters.verify import Verdict


@click.command(
    "verify",
    epilog=example(
        "rbfpso verify model.json",
        "rbfpso verify model.json --fixed --mcu cortex-m0",
        "rbfpso verify model.json --header model.h --onnx model.onnx --data data.csv",
    ),
)
@click.argument("model_path", metavar="MODEL", type=FILE)
@click.option("--data", type=FILE, help="Also compare on the rows of this file.")
@click.option("--header", type=FILE, help="Check this very header, not a fresh export.")
@click.option("--onnx", type=FILE, help="Check this very graph, not a fresh export.")
@core_options
@click.option(
    "--mcu",
    "chips",
    type=click.Choice(CHIPS),
    multiple=True,
    help="Also run the C on this emulated chip, and report its cost. Repeatable.",
)
@click.option(
    "-O",
    "--opt-level",
    "level",
    type=click.Choice(["0", "1", "2", "3", "s", "g", "fast"]),
    help="Build the C at this optimisation level, as your firmware does.  [default: 2]",
)
@reading_options
@json_option
def command(
    model_path: Path,
    data: Path | None,
    header: Path | None,
    onnx: Path | None,
    core: dict[str, Any],
    chips: tuple[str, ...],
    level: str | None,
    reading: Reading,
    as_json: bool,
) -> None:
    """Prove that the C and ONNX exports give Python's answers.

    Compiles and runs them on in-range, edge, far and non-finite inputs. Exits with 1 if any differs
    by more than its tolerance.
    """
    from rbfpso.exporters import to_c
    from rbfpso.exporters.verify import Verdict
    from rbfpso.exporters.verify.c import verify_c
    from rbfpso.exporters.verify.header import Header, read_header
    from rbfpso.exporters.verify.onnx import verify
    from rbfpso.model import load

    model, verdict, rows = load(model_path), Verdict(), None
    if data:
        from rbfpso.data.clock import NO_TIME
        from rbfpso.evaluate.binding import read_for_model

        lags = model.dynamics is not None  # both sides may then ignore the timing of the rows
        read = read_for_model(model, data, reading, needs_outputs=lags, time=NO_TIME, tell=notice)
        rows = read.values
    graph = onnx.read_bytes() if onnx else None
    shipped = None
    if header:
        shipped = read_header(header)
        if unread := sorted(core.keys() - {"fixed"}):
            raise RbfpsoError(f"--{unread[0]} is for a fresh export; --header says its own")
        if core and not shipped.fixed:
            raise RbfpsoError(f"{header} has no integer core; export it with --fixed")
    elif chips or core or level or not onnx:
        shipped = Header(to_c(model, **core))
    if shipped:
        verify_c(verdict, model, shipped.text, chips, rows, level or "2")
        chip = model.budget.chip if model.budget else None
        if chip in chips and chip != "cortex-m4f" and not shipped.declares("predict_q"):
            notice(f"Note: the budget on {chip} is for the _q calls, of --fixed with --decimals")
    if onnx or not header:
        verify(verdict, model, graph, rows)

    if as_json:
        echo_json({"passed": verdict.passed, **asdict(verdict)})
    else:
        _print_verdict(verdict)
    if verdict.faults:
        raise SystemExit(1)
    if verdict.not_checked:
        raise RbfpsoError(f"not every check could be made: {verdict.not_checked[0]['reason']}")


def _print_verdict(verdict: "Verdict") -> None:
    echo_table(
        ["check", "rows", "difference", "tolerance", "result"],
        [
            [
                f"{check.export}: {check.test}",
                f"{check.rows:,}" if check.rows else "",
                *("" if x is None else f"{x:.1e}" for x in (check.difference, check.tolerance)),
                "FAILED" if check.fault else "ok",
            ]
            for check in verdict.checks
        ],
    )
    echo()
    echo("A difference is the worst from Python, beyond rounding, as a share of the range.")
    for use in verdict.usage:
        cycles = f", about {use.cycles:,.0f} cycles" if use.cycles else ""
        echo(
            f"{use.export}, {use.call}: {use.mean:,.0f} {use.unit} a call "
            f"(worst {use.worst_in_range:,} in range, {use.worst:,} in all){cycles}; "
            f"flash {use.flash:,} B, static RAM {use.ram:,} B, stack {use.stack:,} B"
        )
    for check in verdict.faults:
        echo(f"FAILED: {check.export}, {check.test}: {check.fault}")
    for omission in verdict.not_checked:
        echo(f"NOT CHECKED: {omission['export']}: {omission['reason']}")
    if verdict.passed:
        echo("Verified: every check passed.")
