"""Predictions as CSV."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from typing import BinaryIO

import msgspec
import numpy as np

from rbfpso.model import INVALID, Floats, Statuses
from rbfpso.names import matching_columns

_BLOCK_ROWS = 1 << 15
_FORMULA_STARTS = ("=", "+", "-", "@")


def write_predictions(
    stream: BinaryIO, names: Sequence[str], answers: Iterable[tuple[Floats, Statuses]]
) -> list[int]:
    """Write the outputs and status of each row, and return the number of rows of each status."""
    last = "status"
    while matching_columns(last, names):
        last += "_"
    header = csv_lines([[*names, last]])  # held back, so that a refused file leaves no output
    counts = np.zeros(INVALID + 1, np.intp)
    for y, status in answers:
        for start in range(0, len(y), _BLOCK_ROWS):
            rows = slice(start, start + _BLOCK_ROWS)
            stream.write(header + _lines(y[rows], status[rows]))
            header = b""
        counts += np.bincount(status, minlength=len(counts))
    return counts.tolist()


def predictions_mark(inputs: Sequence[str]) -> bytes:
    """A pattern for the start of such a file. Measurements with a status also have `inputs`."""
    measured = "|".join(map(re.escape, inputs)).encode()
    return rb"\A(?!(?:.*,)?(?:%b),).*,status_*\r?\n[-+\d.,e]*,[012]\r?\n" % measured


def csv_lines(rows: Iterable[Sequence[object]]) -> bytes:
    """Text that a spreadsheet would run is marked as text, and none can steer a terminal."""
    lines = io.StringIO()
    csv.writer(lines, lineterminator="\n").writerows(map(_cell, row) for row in rows)
    return lines.getvalue().encode()


def _cell(value: object) -> object:
    if not isinstance(value, str):
        return value
    text = "".join(c if c.isprintable() else " " for c in value)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text


def _lines(y: Floats, status: Statuses) -> bytes:
    """A JSON encoder writes the shortest exact digits, ten times as fast as a CSV writer."""
    rows = msgspec.json.encode(list(zip(*y.T.tolist(), status.tolist(), strict=True)))
    return rows[2:-2].replace(b"],[", b"\n").replace(b"null", b"") + b"\n"
