"""rbfpso verify: run the exports and compare them with Python."""

from dataclasses import asdict
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from rbfpso import exporters
from rbfpso.cli import common
from rbfpso.cli.common import FILE, echo, notice
from rbfpso.cli.export import core_options
from rbfpso.cli.values import parsed
from rbfpso.data.reading import Reading
from rbfpso.errors import RbfpsoError
from rbfpso.options import CHIPS, flag

if TYPE_CHECKING:
    from rbfpso.exporters.verify import Verdict
    from rbfpso.exporters.verify.trial import Check

_VERIFIERS = {kind: form.verifier for kind, form in exporters.FORMATS.items() if form.verifier}
_file_options = common.together(
    *(
        click.option(flag(kind), type=FILE, help="Check this very file, not a fresh export.")
        for kind in ("header", *_VERIFIERS)
    )
)


@common.subcommand(
    "verify model.json",
    "verify model.json --fixed --mcu cortex-m0",
    "verify model.json --header model.h --onnx model.onnx --data data.csv",
)
@common.model_argument
@click.option("--data", type=FILE, help="Also compare on the rows of this file.")
@_file_options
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
@common.reading_options
@common.json_option
def command(
    model_path: Path,
    data: Path | None,
    header: Path | None,
    chips: tuple[str, ...],
    level: str | None,
    reading: Reading,
    as_json: bool,
    **typed: Any,
) -> None:
    """Prove that the C and ONNX exports give Python's answers.

    Compiles and runs them on in-range, edge, far and non-finite inputs. Exits with 1 if any differs
    by more than its tolerance.
    """
    from rbfpso.exporters.verify import Verdict
    from rbfpso.exporters.verify.c import verify_c
    from rbfpso.exporters.verify.header import Header, read_header
    from rbfpso.model import load

    files = {kind: path.read_bytes() for kind in _VERIFIERS if (path := typed.pop(kind))}
    core = {option: value for option, value in parsed(typed).items() if value}
    model, verdict, rows = load(model_path), Verdict(), None
    if data:
        from rbfpso.data.clock import NO_TIME
        from rbfpso.evaluate.binding import read_for_model

        lags = model.dynamics is not None  # both sides may then ignore the timing of the rows
        read = read_for_model(model, data, reading, needs_outputs=lags, time=NO_TIME, tell=notice)
        rows = read.values
    shipped, fresh = None, not (header or files)
    if header:
        shipped = read_header(header)
        if unread := sorted(core.keys() - {"fixed"}):
            raise RbfpsoError(f"--{unread[0]} is for a fresh export; --header says its own")
        if core and not shipped.fixed:
            raise RbfpsoError(f"{header} has no integer core; export it with --fixed")
    elif fresh or chips or core or level:
        shipped = Header(exporters.to_c(model, **core))
    if shipped:
        verify_c(verdict, model, shipped.text, chips, rows, level or "2")
        chip = model.budget.chip if model.budget else None
        if chip in chips and chip != "cortex-m4f" and not shipped.declares("predict_q"):
            notice(f"Note: the budget on {chip} is for the _q calls, of --fixed with --decimals")
    for kind in _VERIFIERS if fresh else files:
        verifier = import_module(f"rbfpso.exporters.verify.{_VERIFIERS[kind]}")
        verifier.verify(verdict, model, files.get(kind), rows)

    if as_json:
        common.echo_json({"passed": verdict.passed, **asdict(verdict)})
    else:
        _print_verdict(verdict, model.output_names)
    if verdict.faults:
        raise SystemExit(1)
    if verdict.not_checked:
        raise RbfpsoError(f"not every check could be made: {verdict.not_checked[0]['reason']}")


def _in_units(check: "Check", targets: tuple[str, ...]) -> str:
    """Slopes and hidden states have units that would say little."""
    if check.column not in targets:
        return ""
    name = f" in {check.column}" if len(targets) > 1 else ""
    return f"{check.difference_in_units:.2g} of {check.tolerance_in_units:.2g}{name}"


def _print_verdict(verdict: "Verdict", targets: tuple[str, ...]) -> None:
    units = f"in {targets[0]}" if len(targets) == 1 else "in units"
    common.echo_table(
        ["check", "rows", "difference", "tolerance", units, "result"],
        [
            [
                f"{check.export}: {check.test}",
                f"{check.rows:,}" if check.rows else "",
                *("" if x is None else f"{x:.1e}" for x in (check.difference, check.tolerance)),
                _in_units(check, targets),
                "FAILED" if check.fault else "ok",
            ]
            for check in verdict.checks
        ],
    )
    echo()
    echo("A difference is the worst from Python, beyond rounding, as a share of the range. It and")
    echo("its tolerance are then given again in the target's units.")
    for use in verdict.usage:
        cycles = f", at most {use.worst_cycles:,} cycles in range" if use.cycles else ""
        if use.worst_slow_cycles:
            cycles += f" ({use.worst_slow_cycles:,} with the 32-cycle multiplier)"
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
