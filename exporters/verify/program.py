"""One test program: a header's calls and the harness, built and run in a scratch folder."""

import re
import shlex
import subprocess
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path

import jinja2
import numpy as np
from numpy.typing import NDArray

from rbfpso.errors import RbfpsoError
from rbfpso.exporters.verify.targets import Target

_TEMPLATES = files("rbfpso.templates") / "verify"
_FLAGS = ("-std=c99", "-O2", "-ffunction-sections", "-fdata-sections")
_END_OF_SCRIPT = b"\xff"
_TIMEOUT_SECONDS = 300
_HARNESS_STACK = 144  # bytes, with the frames of the compiler's library


class ProgramError(RbfpsoError):
    """The header did not compile, or its program did not run to the end."""


class Program:
    """`context` fills the templates calls.c.j2 and harness.c.j2."""

    def __init__(
        self, folder: Path, target: Target, flags: Sequence[str], header: str, **context: object
    ) -> None:
        self._folder, self._target = folder, target
        self._compiler = [*shlex.split(target.compiler), *_FLAGS, *flags]
        (folder / "subject.h").write_text(header, encoding="utf-8")
        for name in ("harness.h", target.port):
            (folder / name).write_bytes((_TEMPLATES / name).read_bytes())
        for name in ("calls.c", "harness.c"):
            source = (_TEMPLATES / f"{name}.j2").read_text(encoding="utf-8")
            template = jinja2.Template(source, trim_blocks=True, undefined=jinja2.StrictUndefined)
            text = template.render(context, stack_pointer=target.stack_pointer)
            (folder / name).write_text(text + "\n", encoding="utf-8")
        self._command(*self._compiler, "-fstack-usage", "-c", "calls.c")

    def run(self, script: bytes) -> NDArray[np.uint32]:
        """The words that the harness writes in answer to `script`."""
        self._link(script)
        output = self._command(*shlex.split(self._target.emulator), str(self._folder / "program"))
        return np.frombuffer(bytes.fromhex("".join(re.findall("=([0-9a-f]{8})", output))), "<u4")

    def free_flash(self) -> int:
        """The bytes of a chip's flash that the program leaves for its script."""
        self._link(b"")
        flash, ram = self._size("program")
        # No chip guards its stack, and simavr answers a crash by waiting for a debugger.
        frames = re.findall(r"\t(\d+)\t", (self._folder / "calls.su").read_text(encoding="utf-8"))
        if ram + sum(map(int, frames)) + _HARNESS_STACK > self._target.ram:
            raise self._target.too_small()
        return self._target.flash - flash - 16  # padding may grow

    def footprint(self, calls: Sequence[str]) -> tuple[int, int]:
        """Bytes of flash and static RAM for `calls` alone, with the library code they pull in."""
        roots = [
            f"-Wl,-e,run__{calls[0]}",
            *(f"-Wl,--require-defined=run__{call}" for call in calls),
        ]
        options = ["-nostartfiles", "-Wl,--gc-sections", "-lm", "-o", "alone"]
        self._command(*self._compiler, "calls.o", *roots, *options)
        return self._size("alone")

    def _link(self, script: bytes) -> None:
        (self._folder / "script.bin").write_bytes(script + _END_OF_SCRIPT)
        sources = ["harness.c", self._target.port, "calls.o"]
        options = [*shlex.split(self._target.link), "-w", "-lm", "-o", "program"]
        self._command(*self._compiler, *sources, *options)

    def _size(self, binary: str) -> tuple[int, int]:
        listing = self._command(self._target.size_tool, "-A", binary)
        sizes = {name: int(size) for name, size in re.findall(r"^\.(\S+) +(\d+)", listing, re.M)}
        code = sum(sizes.get(name, 0) for name in ("init", "text", "rodata", "ARM.exidx"))
        data = sizes.get("data", 0)
        return code + data, data + sizes.get("bss", 0)

    def _command(self, *command: str) -> str:
        """Run a tool, and return all that it printed."""
        tool = Path(command[0]).name
        try:
            done = subprocess.run(
                command,
                cwd=self._folder,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                encoding="utf-8",
                errors="replace",
                timeout=_TIMEOUT_SECONDS,
            )
        except subprocess.TimeoutExpired:
            raise ProgramError(f"{tool} did not finish in {_TIMEOUT_SECONDS} s") from None
        if done.returncode == 0:
            return done.stdout
        if re.search(
            r"region .* overflowed|not within region|will not fit|array .* too large", done.stdout
        ):
            raise self._target.too_small()
        if re.search(r"\.specs|(stdint|stdio|avr/\w+)\.h.*No such file", done.stdout):
            raise self._target.missing(f"the C library for {tool}")
        causes = re.findall(r"^.*(?:error|ERROR|fault|undefined).*$", done.stdout, re.M)
        error = ProgramError(f"{tool} failed: {causes[0] if causes else f'code {done.returncode}'}")
        error.add_note(done.stdout[-4000:])
        raise error
