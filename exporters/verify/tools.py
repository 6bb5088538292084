"""Outside programs: running one, and finding a C compiler that works."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path, PureWindowsPath
from tempfile import TemporaryDirectory

from rbfpso.errors import RbfpsoError

WINDOWS = sys.platform == "win32"
_TIMEOUT_SECONDS = 300
_MSVC_LEVELS = {"0": "-Od", "g": "-Od", "1": "-O1", "s": "-O1", "fast": "-O2 -fp:fast"}


class RunError(RbfpsoError):
    """An export did not build, or did not run to the end. `output` is what the tool printed."""

    output = ""


class MissingTool(RbfpsoError):
    """A check cannot be made on this machine. The message says what to install."""


@dataclass(frozen=True)
class Compiler:
    """The start of a command line, and the dialect in which the rest is spelt."""

    command: tuple[str, ...]

    @property
    def msvc(self) -> bool:
        names = (PureWindowsPath(word).stem.lower() for word in self.command)
        return any(re.fullmatch(r"(clang-)?cl(-\d+)?|--driver-mode=cl", name) for name in names)

    @property
    def zig(self) -> bool:
        return PureWindowsPath(self.command[0]).stem == "zig"

    def compiling(self, source: str, level: str, *flags: str) -> list[str]:
        """The command that makes `source`.obj, which every linker takes for an object file."""
        if self.msvc:
            dialect = ["-nologo", *_MSVC_LEVELS.get(level, "-O2").split(), f"-Fo{source}.obj"]
        else:
            dialect = ["-std=c99", f"-O{level}", "-o", f"{source}.obj"]
        return [*self.command, *dialect, *flags, "-c", source]

    def linking(self, program: str, *inputs: str) -> list[str]:
        if self.msvc:
            return [*self.command, "-nologo", f"-Fe{program}", *inputs]
        clang = PureWindowsPath(self.command[0]).name.startswith("clang")
        maths = [] if self.zig or (WINDOWS and clang) else ["-lm"]
        return [*self.command, "-std=c99", "-O2", *inputs, *maths, "-o", program]


def split_command(text: str) -> tuple[str, ...]:
    """As this system's shell would; a whole path needs no quotes, even if it has spaces."""
    if shutil.which(text):
        return (text,)
    words = shlex.shlex(text, posix=True)
    words.whitespace_split, words.commenters = True, ""
    if WINDOWS:
        words.escape, words.quotes = "", '"'
    try:
        return tuple(words)
    except ValueError:
        raise RbfpsoError(f"the compiler {text!r} has an open quotation") from None


def zig_cc(*options: str) -> tuple[str, ...]:
    """The C compiler in pip's ziglang, or else in a zig on the PATH."""
    package = find_spec("ziglang")
    zig = Path(package.origin).with_name("zig") if package and package.origin else "zig"
    return (f"{zig}{'.exe' * WINDOWS}", "cc", *options)


def working(commands: Iterable[Sequence[str]], hosted: bool) -> Compiler | None:
    """The first that can build a program: macOS has a cc, and Windows a clang, that may not."""
    for command in commands:
        if command and (path := shutil.which(command[0])):
            compiler = Compiler((str(Path(path).absolute()), *command[1:]))
            if _builds(compiler, hosted):
                return compiler
    return None


@cache
def _builds(compiler: Compiler, hosted: bool) -> bool:
    """A chip has no stdio, and links only with its port."""
    source = f"#include <{'stdio' if hosted else 'stdint'}.h>\nint main(void) {{ return 0; }}\n"
    with scratch_folder() as folder, suppress(RunError, OSError):
        (folder / "probe.c").write_text(source)
        run_tool(compiler.compiling("probe.c", "2"), folder)
        if hosted:
            run_tool(compiler.linking("probe.exe", "probe.c.obj"), folder)
        return True
    return False


@contextmanager
def scratch_folder() -> Iterator[Path]:
    # On Windows, a virus scanner may still hold a program that has just run.
    with TemporaryDirectory(prefix="rbfpso-", ignore_cleanup_errors=True) as folder:
        yield Path(folder)


def run_tool(command: Sequence[str], folder: Path) -> str:
    """All that it printed."""
    tool = Path(command[0]).name
    environment = dict(os.environ, ZIG_LOCAL_CACHE_DIR=str(folder))
    if not os.access(os.path.expanduser("~"), os.W_OK):  # noqa: PTH111 (Path.home may raise)
        environment.setdefault("ZIG_GLOBAL_CACHE_DIR", str(folder))
    try:
        done = subprocess.run(
            command,
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
            timeout=_TIMEOUT_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise RunError(f"{tool} did not finish in {_TIMEOUT_SECONDS} s") from None
    if done.returncode == 0:
        return done.stdout
    causes = re.findall(r"^.*(?:error|fault|undefined).*$", done.stdout, re.M | re.I)
    error = RunError(f"{tool} failed: {causes[0] if causes else f'code {done.returncode}'}")
    error.output = done.stdout
    error.add_note(done.stdout[-4000:])
    raise error
