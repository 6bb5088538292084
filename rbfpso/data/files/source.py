"""From a path to text or a data frame, by the file's content and whatever its name."""

import gzip
import hashlib
import io
import math
import os
import re
import shutil
import sys
import tempfile
import warnings
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

import charset_normalizer
import numpy as np
import pandas as pd

from rbfpso.data.reading import Reading
from rbfpso.errors import RbfpsoError
from rbfpso.names import find_column, listing

FilePath = str | os.PathLike[str]

_GZIP, _ZIP, _OLD_EXCEL = b"\x1f\x8b", b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
_PARQUET, _MATLAB = re.compile(rb"PAR1[^ -~]"), re.compile(rb"MATLAB \d\.\d MAT-file")
_ENCODINGS = ["utf_32", "utf_16", "utf_8", "cp1252"]  # by how unlikely each is to fit by chance
_SAMPLE_BYTES = 1 << 15
_ROWS_OF_A_TABLE = 8  # a cover sheet has fewer rows with numbers
_HIGH_BYTES = bytes(range(0x80, 0x100))
_CONTROL = re.compile(r"[\x01\x04-\x06\x0e-\x19\x1c-\x1f]|[^\0]\0+[^\0]+\0")  # but no terminal's


@contextmanager
def open_bytes(path: FilePath) -> Iterator[IO[bytes]]:
    """A file, or for "-" standard input, as a stream that can be read more than once."""
    with ExitStack() as stack:
        raw = sys.stdin.buffer if str(path) == "-" else stack.enter_context(Path(path).open("rb"))
        if str(path) == "-" or not Path(path).is_file():
            pipe, raw = raw, stack.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(pipe, raw)
        yield raw


def sha256(raw: Any) -> str:
    raw.seek(0)
    return hashlib.file_digest(raw, "sha256").hexdigest()


@contextmanager
def open_content(raw: Any, reading: Reading, notes: list[str]) -> Iterator[IO[str] | pd.DataFrame]:
    """Text is seekable, and its lines end in "\\n". What the user should know goes to `notes`."""
    with ExitStack() as stack:
        magic = _head(raw)
        if magic.startswith(_OLD_EXCEL):
            raise RbfpsoError("this is an .xls or a locked workbook; save it as .xlsx or CSV")
        if magic.startswith(_ZIP):
            yield io.StringIO(_workbook_text(raw, reading.sheet, notes), newline=None)
        elif _PARQUET.match(magic):
            yield _parquet_frame(raw)
        elif _MATLAB.match(magic):
            yield _matlab_frame(raw, notes)
        else:
            try:
                raw = stack.enter_context(gzip.open(raw)) if magic.startswith(_GZIP) else raw
                yield stack.enter_context(_decoded(raw, reading.encoding))
            except (EOFError, gzip.BadGzipFile, zlib.error) as error:
                raise RbfpsoError(f"the gzip file is damaged: {error}") from None


def _head(raw: IO[bytes]) -> bytes:
    raw.seek(0)
    head = raw.read(_SAMPLE_BYTES)
    raw.seek(0)
    return head


def _decoded(raw: Any, encoding: str | None) -> IO[str]:
    if encoding is None:
        sample = _head(raw).rstrip(_HIGH_BYTES)  # never half a character
        fits = charset_normalizer.from_bytes(sample, cp_isolation=_ENCODINGS, threshold=math.inf)
        encoding = min((fit.encoding for fit in fits), key=_ENCODINGS.index, default="utf_8")
    try:
        text = io.TextIOWrapper(raw, encoding, errors="replace")
    except LookupError:
        raise RbfpsoError(f"unknown --encoding {encoding!r}") from None
    lines = text.read(_SAMPLE_BYTES).split("\n")
    if 2 * sum(len(line) for line in lines if _CONTROL.search(line)) > sum(map(len, lines)):
        raise RbfpsoError("this is a binary file; rbfpso reads text, gzip, .xlsx, Parquet and .mat")
    return text


@contextmanager
def _reading(what: str) -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except RbfpsoError:
        raise
    except Exception as error:  # a damaged file can fail anywhere in the library
        raise RbfpsoError(f"this is not a readable {what}: {error}") from None


def _workbook_text(raw: IO[bytes], wanted: str | None, notes: list[str]) -> str:
    """The named sheet, else the first visible one with a table, as tab-separated text."""
    from openpyxl import load_workbook

    texts: dict[str, str] = {}
    with _reading(".xlsx workbook"):
        books = [load_workbook(raw, read_only=True, data_only=saved) for saved in (False, True)]
        names = [sheet.title for sheet in books[0].worksheets]
        shown = [name for name in names if books[0][name].sheet_state == "visible"]
        for name in shown if wanted is None else [names[find_column(wanted, names, "sheet")]]:
            texts[name] = _sheet_text(*(book[name] for book in books))
            if _rows_with_numbers(texts[name]) >= _ROWS_OF_A_TABLE:
                break
        name = max(texts, key=lambda name: _rows_with_numbers(texts[name]))
    if wanted is None and len(names) > 1:
        notes.append(f"read the sheet {name!r}, one of {len(names)}; --sheet chooses another")
    return f"sep=\t\n{texts[name]}" if texts[name].strip() else ""


def _sheet_text(written: Any, saved: Any) -> str:
    """A formula stands for its saved value, and stays as it is if it has none."""
    for sheet in (written, saved):
        sheet.reset_dimensions()  # some programs state them wrongly
    cells = pd.DataFrame(written.values, dtype=object)
    if cells.map(_is_formula).to_numpy().any():
        rows = ([c.value if c.data_type != "str" else "" for c in row] for row in saved)
        results = pd.DataFrame(rows, dtype=object)
        cells = results.where(results.notna(), cells.map(lambda cell: getattr(cell, "text", cell)))
    return cells.to_csv(sep="\t", header=False, index=False)


def _is_formula(cell: object) -> bool:
    return cell.startswith("=") if isinstance(cell, str) else hasattr(cell, "ref")


def _rows_with_numbers(text: str) -> int:
    return len(re.findall(r"(?m)(?:^|\t)-?\d[\d.,e+-]*(?:\t.*)?$", text))


def _parquet_frame(raw: IO[bytes]) -> pd.DataFrame:
    with _reading("Parquet file"):
        frame = pd.read_parquet(raw)
    is_data = frame.index.names != [None] or isinstance(frame.index, pd.DatetimeIndex)
    return frame.reset_index(allow_duplicates=True) if is_data else frame


def _matlab_frame(raw: IO[bytes], notes: list[str]) -> pd.DataFrame:
    """The vectors, and the columns of the matrices, of the length that holds most numbers."""
    from scipy.io import loadmat

    with _reading("MATLAB file (MATLAB's save -v7 writes one)"):
        arrays = dict(_arrays(loadmat(raw, simplify_cells=True)))
    if not arrays:
        raise RbfpsoError(
            "this MATLAB file has no vector or matrix of numbers; save a table as CSV"
        )
    sizes: Counter[int] = Counter()
    for array in arrays.values():
        sizes[len(array)] += array.size
    rows = max(sizes, key=sizes.__getitem__)
    if others := [name for name, array in arrays.items() if len(array) != rows]:
        notes.append(f"left out {listing(others)}, as the other variables have {rows:,} rows")
    return pd.DataFrame(
        {
            name + str(i) * (array.shape[1] > 1): column
            for name, array in arrays.items()
            for i, column in enumerate(array.T, 1)
            if len(array) == rows
        }
    )


def _arrays(variables: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each as [rows, columns], with the fields of a lone structure under their own names."""
    variables = {name: value for name, value in variables.items() if not name.startswith("__")}
    for name, value in variables.items():
        if isinstance(value, dict):
            yield from _arrays(value, prefix + f"{name}." * (len(variables) > 1))
        elif (
            isinstance(value, np.ndarray)
            and value.dtype.kind in "biufc"
            and 0 < value.ndim < 3
            and value.size
        ):
            matrix = value.reshape(len(value), -1)
            yield prefix + name, max(matrix, matrix.T, key=len)
