"""The rbfpso command. Each subcommand is the `command` of the module of its name."""

import atexit
import gc
import glob
import os
import signal
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

import click

from rbfpso.cli.common import example, printable
from rbfpso.errors import RbfpsoError

_COMMANDS = ("train", "predict", "evaluate", "calibrate", "suggest", "info", "export", "verify")
_BAD_INPUT, _INTERRUPTED, _CLOSED_PIPE = 2, 130, 141  # the last two as a shell reports signals


class _Commands(click.Group):
    """Imports only the command that is run."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return import_module(f"rbfpso.cli.{cmd_name}").command if cmd_name in _COMMANDS else None


@click.group(
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog=example("train data.csv -o model.json", "export --c model.json"),
)
@click.version_option(package_name="rbfpso", message="rbfpso %(version)s")
def _group() -> None:
    """Tiny RBF networks from a CSV, exported as verified C and ONNX."""


def main(args: Sequence[str] | None = None) -> NoReturn:
    """Run a command. Whatever a user can cause ends in one line and an exit code."""
    atexit.register(gc.freeze)  # collecting every module on exit is a sixth of a short command
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # idle ones would spin on the workers' cores
    # Arrow's allocator would start a thread, and workers are forked only where there is none.
    os.environ.setdefault("JE_ARROW_MALLOC_CONF", "background_thread:false")
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")  # for a terminal that lacks µ or °
    if args is None:  # the process is ours
        # Exiting by an exception lets half-written files be removed.
        signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
        args = expand_wildcards(sys.argv[1:]) if os.name == "nt" else sys.argv[1:]
        if args[:1] in (["info"], ["export"]):  # they are mostly imports, which leave no garbage
            gc.disable()
    try:
        _run(list(args))
    except click.exceptions.Exit as stop:
        sys.exit(stop.exit_code)
    except (KeyboardInterrupt, click.Abort):
        _fail("interrupted", _INTERRUPTED)
    except BrokenPipeError:
        _discard_output()
        sys.exit(_CLOSED_PIPE)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(_BAD_INPUT)
    except click.UsageError as error:
        command = error.ctx.command_path if error.ctx else "rbfpso"
        _fail(f"{error.format_message()} See {command} --help.")
    except RbfpsoError as error:
        _fail(str(error))
    except OSError as error:
        cause = error.strerror or str(error)
        _fail(f"{error.filename}: {cause}" if error.filename else cause)
    except MemoryError:
        _fail("out of memory")
    sys.exit(0)


def expand_wildcards(args: Sequence[str]) -> list[str]:
    """As shells do everywhere but on Windows. A bare * or ? is more likely a --missing code."""
    expanded = []
    for arg in args:
        is_pattern = ("*" in arg or "?" in arg) and arg.strip("*?")
        expanded += (is_pattern and sorted(glob.glob(arg.replace("[", "[[]")))) or [arg]  # noqa: PTH207
    return expanded


def _run(args: list[str]) -> None:
    try:
        with _group.make_context("rbfpso", args) as context:
            _group.invoke(context)
    finally:
        try:
            sys.stdout.flush()  # a full disk may show only now
        except OSError:
            _discard_output()
            raise


def _discard_output() -> None:
    """Else Python tries to flush it again on exit, and complains."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _fail(message: str, code: int = _BAD_INPUT) -> NoReturn:
    click.echo(f"rbfpso: {printable(message)}", err=True)
    sys.exit(code)
