"""rbfpso export: write a model as C, ONNX, a library, equations, a workbook, a map or an FMU."""

import os
import re
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import click

from rbfpso import exporters
from rbfpso.atomic import atomic_write
from rbfpso.cli import common
from rbfpso.cli.values import parsed
from rbfpso.errors import RbfpsoError
from rbfpso.exporters import FORMATS
from rbfpso.names import find_column
from rbfpso.options import flag

_OTHER_MARKS = (
    b"\x12\x06rbfpso",  # a graph's producer_name field
    rb"\A# Equations written by rbfpso",
    rb"\A[^\n]* \(map\)",
)
_SHELVES = ("components", "libraries", "modules")  # these hold libraries, even when empty

core_options = common.together(
    click.option("--fixed", is_flag=True, help="Use integer arithmetic, for chips with no FPU."),
    click.option(
        "--decimals",
        multiple=True,
        metavar="COL=D",
        help="With --fixed, add calls on integers that mean value x 10^D. Repeatable; "
        "D is 0 by default for a column of whole numbers.",
    ),
    click.option("--table", is_flag=True, help="Tabulate a model of one or two inputs."),
)
_format_options = common.together(
    *(
        click.option(flag(kind), is_flag=True, help=f"Write {form.what}.")
        for kind, form in FORMATS.items()
        if kind != "map"
    ),
    click.option(
        "--map",
        multiple=True,
        metavar="COL=A,B,C",
        help=f"Write {FORMATS['map'].what}, on these breakpoints. Give it for the rows' input, "
        "then for the columns'; any other input is held at one value.",
    ),
)


@common.subcommand(
    "export --c model.json",
    "export --c --fixed --decimals pressure_kpa=2 model.json -o src/pressure.h",
    "export --esp-idf model.json -o components/model",
    "export --c --onnx --arduino model.json -o build",
    "export --formula model.json",
    "export --map load=20,50,80 --map rpm=1000,3000,6000 model.json",
)
@common.model_argument
@_format_options
@core_options
@click.option("--stateful", is_flag=True, help="Make the ONNX graph one step of a model with lags.")
@click.option("--observer", is_flag=True, help="As --stateful, but corrected by measured targets.")
@click.option("--bare", is_flag=True, help="Leave the status out of the ONNX graph.")
@click.option(
    "-o",
    "--output",
    metavar="PATH",
    help="The file, library or - for standard output; with several formats, a folder."
    "  [default: beside MODEL]",
)
@click.option("--name", help="The prefix of every C identifier.  [default: MODEL's stem]")
@click.option("--force", is_flag=True, help="Replace even a file that rbfpso did not write.")
def command(
    model_path: Path, output: str | None, name: str | None, force: bool, **typed: Any
) -> None:
    """Write MODEL as C, ONNX, a firmware's library, equations, a workbook, a map or an FMU.

    Only an FMU needs a compiler.
    """
    from rbfpso.exporters.c.names import prefix
    from rbfpso.model import load

    typed["c"] &= not typed["source"]
    breakpoints = typed["map"]
    chosen = {kind: form for kind, form in FORMATS.items() if typed.pop(kind)}
    options = {option: value for option, value in parsed(typed).items() if value}
    if not chosen:
        raise RbfpsoError(f"choose a format: {_any_of(FORMATS)}")
    for option in options:
        takers = [kind for kind, form in FORMATS.items() if option in form.options]
        if chosen.keys().isdisjoint(takers):
            raise RbfpsoError(f"{flag(option)} needs {_any_of(takers)}")
    model, options["name"] = load(model_path), prefix(model_path.stem if name is None else name)
    if breakpoints:  # a plant is then refused for its lags, and not for a name
        options["map"] = {} if model.dynamics else _breakpoints(breakpoints, model.input_names)
    if output is None and list(chosen) == ["formula"]:
        output = "-"
    folder = model_path.parent if output is None else Path(output)
    files: dict[Path, bytes] = {}
    notes: list[str] = []
    for kind, form in chosen.items():
        place = folder / (model_path.stem + form.suffix if form.suffix else options["name"])
        if output is not None and len(chosen) == 1 and not _goes_inside(output, form):
            common.refuse_overwrite(place := folder, [model_path])
        taken = {k: v for k, v in (options | {"stem": place.stem}).items() if k in form.options}
        made = getattr(exporters, f"to_{kind}")(model, **taken)
        if isinstance(made, dict):
            root = place.parent if form.suffix else place
            files |= {root / path: text.encode() for path, text in made.items()}
        elif kind == "map":
            files[place], notes = made.text().encode(), made.notes()
        elif kind == "onnx":
            files[place] = made.SerializeToString()
        else:
            files[place] = made.encode() if isinstance(made, str) else made
    if output == "-":
        if len(files) > 1:
            raise RbfpsoError("-o - takes one file: only --c, or only --onnx, for example")
        click.echo(files.popitem()[1], nl=False)
    else:
        _write(files, model_path, force)
    for note in notes:
        common.notice(note)


def _write(files: dict[Path, bytes], model_path: Path, force: bool) -> None:
    from rbfpso.exporters.c.text import MARK

    mark = b"|".join([re.escape(MARK.encode()), *_OTHER_MARKS])
    ours = common.FileKind("a file written by rbfpso", mark, "--force replaces it")
    for path in filter(Path.is_file, files):
        common.refuse_overwrite(path, [model_path], None if force else ours)
    with ExitStack() as drafts:  # no file takes its place until every one has been written
        for path, content in files.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            stream = drafts.enter_context(atomic_write(path))
            stream.write(content)
            stream.flush()
    for path in files:
        common.notice(f"Wrote {path}")


def _breakpoints(values: Sequence[str], inputs: Sequence[str]) -> dict[str, list[float]]:
    found: dict[str, list[float]] = {}
    for value in values:
        column, _, listed = value.rpartition("=")
        try:
            numbers = [float(each) for each in listed.split(",")]
        except ValueError:
            numbers = []
        if not (column and numbers):
            raise RbfpsoError(f"--map is like rpm=1000,2000,4000, not {value!r}")
        if (name := inputs[find_column(column, inputs, "input")]) in found:
            raise RbfpsoError(f"--map gives {name!r} twice")
        found[name] = numbers
    return found


def _any_of(kinds: Iterable[str]) -> str:
    return " or ".join(", ".join(map(flag, kinds)).rsplit(", ", 1))


def _goes_inside(output: str, form: exporters.Format) -> bool:
    """Whether a single export goes inside `output`. A library may fill an empty folder itself."""
    path = Path(output)
    if form.suffix:
        return path.is_dir() or output.endswith(("/", os.sep))
    is_library = any((path / each.manifest).is_file() for each in FORMATS.values() if each.manifest)
    return path.is_dir() and (path.name in _SHELVES or (any(path.iterdir()) and not is_library))
