"""What the commands share: options, checks on paths, and output that is safe on a terminal."""

import functools
import os
import re
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any, NamedTuple

import click

from rbfpso.data.reading import Reading
from rbfpso.errors import RbfpsoError
from rbfpso.options import Options, flag

Command = Callable[..., None]
Decorator = Callable[[Command], Command]


class FileKind(NamedTuple):
    """What a command writes, and so may replace."""

    name: str
    mark: bytes  # a pattern that the file's start holds
    advice: str = "delete it, or choose another output"


_MARKED_BYTES = 4096
MODEL_FILE = FileKind("a model", rb'"format":\s*"rbfpso-model"')

FILE = click.Path(dir_okay=False, allow_dash=True, path_type=Path)

model_argument = click.argument("model_path", metavar="MODEL", type=FILE)
units_option = click.option(
    "--units",
    type=click.Path(path_type=Path),
    metavar="DIR",
    help="Answer for each row's own unit, from the records of `calibrate`.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")


class _GroupedCommand(click.Command):
    """Its help lists the options by the job that they do."""

    def __init__(self, *args: Any, groups: Mapping[str, str], **keywords: Any) -> None:
        super().__init__(*args, **keywords)
        self._groups = {**groups, "Reading the files": " ".join(vars(Reading()))}

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        options = [each for each in self.get_params(ctx) if isinstance(each, click.Option)]
        records = {option.name: option.get_help_record(ctx) for option in options}
        sections = {
            title: [records.pop(name, None) for name in names.split()]
            for title, names in self._groups.items()
        }
        for title, section in {"Options": [*records.values()], **sections}.items():
            if rows := [record for record in section if record]:
                with formatter.section(title):
                    formatter.write_dl(rows)


def subcommand(
    *examples: str, groups: Mapping[str, str] | None = None
) -> Callable[[Command], click.Command]:
    """Each example is a command line after `rbfpso`, and so starts with the command's name.

    `groups` gives a heading of the help, and the parameters' names that go under it.
    """
    name = examples[0].split()[0]
    return click.command(name, _GroupedCommand, epilog=example(*examples), groups=groups or {})


def example(*lines: str) -> str:
    """The epilog of a command's help."""
    title = "Examples" if len(lines) > 1 else "Example"
    return "\n  rbfpso ".join([f"\b\n{title}:", *lines])  # \b tells click not to rewrap it


def together(*decorators: Decorator) -> Decorator:
    return lambda command: functools.reduce(lambda c, add: add(c), reversed(decorators), command)


def declared_options(holder: Any, *names: str) -> Decorator:
    """Add the options that the dataclass `holder` declares: all of them, or those named."""
    options = []
    for field in [each for each in fields(holder) if each.name in names or not names]:
        syntax = field.metadata["syntax"]
        form = {"type": syntax.type, "metavar": syntax.metavar, "multiple": syntax.many}
        form = {"is_flag": True} if syntax.type is bool else form
        options += [click.option(flag(field.name), default=field.default, help=syntax.help, **form)]
    return together(*options)


def reading_options(command: Command) -> Command:
    """Add the options on how to read a data file, which reach the command as `reading`."""

    @functools.wraps(command)
    def gathered(**options: Any) -> None:
        reading = Reading(**{name: options.pop(name) for name in vars(Reading())})
        command(reading=reading, **options)

    return declared_options(Reading)(gathered)


free_run_options = together(
    click.option("--simulate", is_flag=True, help="Run a model with lags on its own past outputs."),
    click.option(
        "--warmup",
        type=click.IntRange(0),
        metavar="K",
        help="Measured outputs that start a free run.  [default: the longest lag]",
    ),
    declared_options(Options, "time"),
)


def check_free_run(has_lags: bool, simulate: bool, warmup: int | None) -> None:
    if warmup is not None and not simulate:
        raise RbfpsoError("--warmup needs --simulate")
    if simulate and not has_lags:
        raise RbfpsoError("--simulate needs a model trained with --lags")


def refuse_overwrite(
    output: Path, inputs: Iterable[Path | None], kind: FileKind | None = None
) -> None:
    """Refuse, before any work is done, an output that has no folder or would destroy a file."""
    if not output.parent.is_dir():
        raise RbfpsoError(f"cannot write {output}: there is no folder {output.parent}")
    if not output.is_file():
        return
    for path in inputs:
        if path is not None and os.path.samestat(output.stat(), _stat(path)):
            raise RbfpsoError(f"{output} is also an input; choose another output")
    if kind and not os.path.samestat(output.stat(), os.fstat(1)):  # as /dev/stdout may be
        with output.open("rb") as stream:
            start = stream.read(_MARKED_BYTES)
        if start and not re.search(kind.mark, start):
            raise RbfpsoError(f"{output} is not {kind.name}; {kind.advice}")


def _stat(path: Path) -> os.stat_result:
    return os.fstat(sys.stdin.fileno()) if str(path) == "-" else path.stat()


def printable(text: str) -> str:
    """The text with its control characters spelt out, so that it cannot steer a terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def echo(text: str = "") -> None:
    """One line of results."""
    click.echo(printable(text))


def notice(text: str) -> None:
    """One line on standard error."""
    click.echo(printable(text), err=True)


def echo_json(result: object) -> None:
    """Strict JSON in ASCII, with null for a number that is not finite."""
    import json

    finite = json.loads(json.dumps(result), parse_constant=lambda constant: None)
    click.echo(json.dumps(finite, indent=2))


def echo_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Aligned columns, the first to the left and the others to the right."""
    table = [[_cell(value) for value in row] for row in [header, *rows]]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for first, *rest in table:
        click.echo("  ".join([first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])]).rstrip())


def _cell(value: object) -> str:
    return printable(f"{value:.4g}" if isinstance(value, float) else str(value))
