"""A folder of records, one for each unit, and the answers that they give."""

import hashlib
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from rbfpso.data.dataset import Recording
from rbfpso.errors import RbfpsoError
from rbfpso.model import INVALID, Flags, Floats, Model, Statuses
from rbfpso.model.record import RecordFormat
from rbfpso.names import listing

# Whatever a path, a shell's option or Windows would take for more than a name.
_UNSAFE = re.compile(r"(?i)[^\w .+#=@,()-]|^[ .-]|^(?=(con|prn|aux|nul|com\d|lpt\d) *(\.|$)).")
_LONGEST_NAME = 200  # bytes
_BLOCK_ROWS = 16_384


def record_name(unit: str) -> str:
    """The unit's name, with % and hex digits for each unsafe byte, so that no two share a file."""
    name = _UNSAFE.sub(lambda found: "".join(f"%{b:02X}" for b in found[0].encode()), unit).encode()
    if len(name) > _LONGEST_NAME:
        name = name[: _LONGEST_NAME - 33] + b"~" + hashlib.sha256(name).hexdigest()[:32].encode()
    return name.decode(errors="ignore") + ".bin"


def write_records(
    folder: Path, model: Model, units: list[str], weights: Floats, stored: Flags
) -> dict[str, str]:
    """Write a record for each unit that is `stored`. Returns the files' names, by unit."""
    folder.mkdir(exist_ok=True)
    for unit in units:  # no record of an earlier run may pass for this one's
        (folder / record_name(unit)).unlink(missing_ok=True)
    form, files = RecordFormat(model), {}
    for k in np.flatnonzero(stored):
        files[units[k]] = record_name(units[k])
        # Not made durable one by one, which would take minutes: the checksum tells a torn one.
        # Where case is ignored, "x" refuses a second unit that differs in nothing else.
        with (folder / files[units[k]]).open("xb") as stream:
            stream.write(form.encode(weights[k]))
    return files


class Records:
    """`tell` hears of the units that have no record."""

    def __init__(self, model: Model, folder: Path, tell: Callable[[str], None]) -> None:
        self._model, self._folder, self._tell = model, folder, tell
        self._format = RecordFormat(model)
        self.missing: dict[str, None] = {}  # the units that had no record, in order
        self.checksums: dict[str, str] = {}  # of the records that were read, by unit
        self.column = model.calibrator.population.column
        if not folder.is_dir():
            raise RbfpsoError(f"there is no folder of records {folder}")

    def answers(self, recordings: Iterable[Recording]) -> Iterator[tuple[Floats, Statuses]]:
        """Each row by its own unit's weights. Without a record, a row has no answer."""
        for recording in recordings:
            for start in range(0, len(recording.values), _BLOCK_ROWS):
                block = recording.rows(start, start + _BLOCK_ROWS)
                x = block.values[:, : len(self._model.inputs)]
                unit, names = pd.factorize(block.unit)
                weights = np.array([self._weights(name) for name in names])
                absent = np.isnan(weights[:, 0, 0])
                self.missing |= dict.fromkeys(names[absent])
                y = self._model.calibrator.predict(x, weights[unit])
                status = self._model.forward(x)[1]
                status[absent[unit]] = INVALID
                y[status == INVALID] = np.nan
                yield y, status
        if missing := self.missing:
            self._tell(f"units with no record, {len(missing):,} in all: {listing(list(missing))}")

    def _weights(self, unit: str) -> Floats:
        path = self._folder / record_name(unit)
        if unit and path.is_file():
            record = path.read_bytes()
            self.checksums[unit] = record[-4:][::-1].hex().upper()
            return self._format.decode(record, str(path))
        return np.full(self._format.shape, np.nan)
