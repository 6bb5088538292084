"""Call a C header from Python, on the host or on an emulated chip.

A test program is the calls, the harness that feeds them a script of rows, and a machine's port.
"""

import re
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path

import jinja2
import numpy as np
from numpy.typing import ArrayLike, NDArray

from rbfpso.errors import RbfpsoError
from rbfpso.exporters.cost import SLOW_CHIP
from rbfpso.exporters.verify.cycles import MeasuredCost, Traced, traced_calls
from rbfpso.exporters.verify.header import Header
from rbfpso.exporters.verify.targets import TARGETS
from rbfpso.exporters.verify.tools import RunError, run_tool, scratch_folder
from rbfpso.exporters.verify.trial import Run, Values
from rbfpso.model import Ints

_TEMPLATES = files("rbfpso.templates") / "verify"
_PROGRAM = "program.exe"  # Windows needs the suffix, and nothing else minds it
_END_OF_SCRIPT = b"\xff"
_HARNESS_STACK = 144  # bytes, with the frames of the compiler's library
_NO_ROOM = r"region .* overflowed|not within region|will not fit|array .* too large"
_TRACED_ROWS = 48  # a trace is slow, and rows of as many instructions take about as many cycles


class Runner:
    """Builds `header` as C99 at the optimisation `level`, then `flags`, for "host" or a chip.

    Rows of floats go to the float calls, and rows of integers to the `_q` calls. With `cycles`,
    costs on Arm have an estimate of them too.
    """

    def __init__(
        self,
        header: str,
        target: str = "host",
        *,
        level: str = "2",
        flags: Sequence[str] = (),
        compiler: str | None = None,
        cycles: bool = False,
    ) -> None:
        self.target = TARGETS[target]
        self.compiler, self.header = self.target.find_compiler(compiler), Header(header)
        self._level, self._flags, self._cycles = level, flags, cycles
        self._outputs = int(self.header.macros["N_OUTPUTS"])

    def self_test(self) -> int:
        """What the header's self-test returns."""
        return int(self.call(f"return {self.header.name}_self_test();", [[0.0]], 1).status[0])

    def predict(self, x: ArrayLike) -> Run:
        """One call for each row of x, [rows, inputs]."""
        return self.call(self._calls(False, _integers(x))[0], x, self._outputs)

    def call(self, body: str, x: ArrayLike, outputs: int) -> Run:
        """Run `body` on each row: C that reads x[], writes `outputs` of y[] and returns a status.

        Both arrays are float, or int32_t if the rows are integers.
        """
        return self._run([body], np.zeros(1, int), np.asarray(x)[:, None], outputs)

    def simulate(self, u: ArrayLike, y: ArrayLike, observed: ArrayLike) -> Run:
        """Init from the first sample; then step at every sample, and observe where `observed`.

        u is [samples, drivers], y [samples, outputs] and `observed` [samples]. With one more
        leading axis on u and y they are separate runs, whose results follow one another.
        """
        samples = np.array(np.concatenate([u, y], axis=-1), np.asarray(y).dtype, ndmin=3)
        step, init, observe = range(3)
        script = [(init, 0)]
        for t, seen in enumerate(np.asarray(observed)):
            script += [(step, t), (observe, t)] if seen else [(step, t)]
        picks, times = np.array(script).T
        run = self._run(self._calls(True, _integers(y)), picks, samples[:, times], self._outputs)
        return run[np.tile(picks == step, len(samples))]

    def footprint(self, integers: bool = False) -> tuple[int, int]:
        """Bytes of flash and static RAM for the step calls, or else predict. Needs no emulator."""
        calls = self._calls(self.header.declares("step"), integers)
        with self._compiled(calls, integers, 1, 1) as folder:
            return self._footprint(folder, len(calls))

    def _calls(self, steps: bool, integers: bool) -> list[str]:
        name, q = self.header.name, "_q" * integers
        if not steps:
            return [f"return {name}_predict{q}(x, y);"]
        drivers = int(self.header.macros["N_U"])
        u = "x" if drivers else "0"
        return [
            f"return {name}_step{q}(&state, {u}, y);",
            f"{name}_init{q}(&state, {u}, x + {drivers}); return 0;",
            f"{name}_observe{q}(&state, x + {drivers}); return 0;",
        ]

    def _run(self, calls: list[str], picks: Ints, rows: Values, outputs: int) -> Run:
        """`rows` is [runs, len(picks), values], and row k of each run goes to calls[picks[k]]."""
        self.target.require_emulator()
        dtype = "<i4" if _integers(rows) else "<f4"
        script = np.empty(rows.shape[:2], [("pick", "u1"), ("x", dtype, rows.shape[2:])])
        script["pick"], script["x"] = picks, rows
        with self._compiled(calls, _integers(rows), rows.shape[2], outputs) as folder:
            size = self._room(folder, script[0].nbytes) if self.target.emulator else len(script)
            batches = np.split(script, range(size, len(script), size))
            replies = [self._execute(folder, batch.tobytes()) for batch in batches]
            words = np.concatenate([reply[:-1] for reply in replies])
            if len(words) != script.size * (outputs + 2):
                raise RunError("the program stopped before it had answered every row")
            y, status, counts = np.hsplit(words.reshape(script.size, -1), [-2, -1])
            cost = None
            if self.target.emulator:
                stack = max(int(reply[-1]) for reply in replies)
                traced = self._traced(folder, script.ravel(), counts[:, 0], len(calls) > 1)
                sizes = self._footprint(folder, len(calls))
                unit, slow = self.target.counts, self.target.name == SLOW_CHIP
                cost = MeasuredCost(*sizes, stack, counts[:, 0], unit, traced, slow)
        return Run(y.view(dtype), status[:, 0].astype(np.int32), cost)

    @contextmanager
    def _compiled(
        self, calls: list[str], integers: bool, width: int, outputs: int
    ) -> Iterator[Path]:
        """A scratch folder with the program's sources, and the calls built at the user's level."""
        context = {"name": self.header.name, "calls": calls, "width": width, "outputs": outputs}
        context |= {"value": "int32_t" if integers else "float", "target": self.target}
        measured = ["-ffunction-sections", "-fdata-sections", "-fstack-usage"]
        flags = [*(measured if self.target.emulator else ()), *self._flags]
        with scratch_folder() as folder:
            (folder / "subject.h").write_text(self.header.text, "utf-8")
            for name in ("harness.h", "cortex_m.ld", self.target.port):
                (folder / name).write_bytes((_TEMPLATES / name).read_bytes())
            for name in ("calls.c", "harness.c"):
                source = (_TEMPLATES / f"{name}.j2").read_text("utf-8")
                text = jinja2.Template(source, trim_blocks=True).render(context)
                (folder / name).write_text(text + "\n", "utf-8")
            try:
                run_tool(self.compiler.compiling("calls.c", self._level, *flags), folder)
                yield folder
            except RunError as error:
                if re.search(_NO_ROOM, error.output):
                    raise self._too_small() from None
                raise

    def _link(self, folder: Path, script: bytes) -> None:
        (folder / "script.bin").write_bytes(script + _END_OF_SCRIPT)
        inputs = ["harness.c", self.target.port, "calls.c.obj"]
        # zig caches objects, and does not see that the script included in one has changed.
        options = [*self._flags, *self.target.link.split(), f"-DSCRIPT={abs(hash(script))}", "-w"]
        run_tool(self.compiler.linking(_PROGRAM, *inputs, *options), folder)

    def _execute(self, folder: Path, script: bytes, *options: str) -> NDArray[np.uint32]:
        """The words that the harness writes in answer to `script`. `options` are the emulator's."""
        self._link(folder, script)
        output = run_tool([*self.target.emulator.split(), str(folder / _PROGRAM), *options], folder)
        return np.frombuffer(bytes.fromhex("".join(re.findall("=([0-9a-f]{8})", output))), "<u4")

    def _room(self, folder: Path, run_bytes: int) -> int:
        """How many runs of the script fit in the flash that the program leaves on a chip."""
        self._link(folder, b"")
        flash, ram = _sizes(folder / _PROGRAM)
        runs = (self.target.flash - flash - 16) // run_bytes  # padding may grow
        # No chip guards its stack, and simavr answers a crash by waiting for a debugger.
        usage = "".join(path.read_text("utf-8") for path in folder.glob("*.su"))
        frames = sum(map(int, re.findall(r"\t(\d+)\t", usage)))
        if runs < 1 or ram + frames + _HARNESS_STACK > self.target.ram:
            raise self._too_small()
        return runs

    def _too_small(self) -> RbfpsoError:
        chip = self.target.name
        return RbfpsoError(f"the model, with its test program, does not fit the emulated {chip}")

    def _footprint(self, folder: Path, calls: int) -> tuple[int, int]:
        """Of the calls alone, with the library code that they pull in."""
        roots = ["-Wl,-e,run__0", *(f"-Wl,-u,run__{k}" for k in range(calls))]
        options = [*self._flags, "-nostartfiles", "-Wl,--gc-sections"]
        run_tool(self.compiler.linking("alone", "calls.c.obj", *roots, *options), folder)
        return _sizes(folder / "alone")

    def _traced(
        self, folder: Path, script: Values, counts: Values, in_order: bool
    ) -> dict[int, Traced]:
        """The slowest row of the first call for each count, from QEMU's log of what it runs.

        The first rows are traced and, unless they must run `in_order`, some of every other count.
        """
        if not (self._cycles and self.target.timings):
            return {}
        rows = np.arange(min(len(script), _TRACED_ROWS * (2 if in_order else 1)))
        if not in_order:
            others = np.unique(counts, return_index=True)[1]
            spread = np.linspace(0, len(others) - 1, _TRACED_ROWS).round().astype(int)
            rows = np.union1d(rows, others[spread])
        self._execute(
            folder, script[rows].tobytes(), "-d", "in_asm,exec,nochain", "-D", "trace.log"
        )
        calls = traced_calls((folder / "trace.log").read_text("utf-8"), self.target.timings)
        pairs = zip(calls, rows.tolist(), strict=False)
        return {int(counts[row]): call for call, row in sorted(pairs) if script["pick"][row] == 0}


def _integers(rows: ArrayLike) -> bool:
    return np.asarray(rows).dtype.kind in "iu"


def _sizes(path: Path) -> tuple[int, int]:
    """Bytes of flash and of static RAM, from the section headers of a 32-bit ELF file."""
    elf = path.read_bytes()
    table, size, count, names = struct.unpack_from("<32xI10x3H", elf)
    sections = [struct.unpack_from("<I12x2I", elf, table + k * size) for k in range(count)]
    strings = elf[sections[names][1] :]
    sizes = {strings[name:].partition(b"\0")[0].decode(): size for name, _, size in sections}
    code = sum(sizes.get(name, 0) for name in (".init", ".text", ".rodata", ".ARM.exidx"))
    data = sizes.get(".data", 0)
    return code + data, data + sizes.get(".bss", 0)
