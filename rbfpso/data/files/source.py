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
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any

import charset_normalizer
import pandas as pd

from rbfpso.data.files.matlab import matlab_frame
from rbfpso.data.reading import Reading
from rbfpso.errors import RbfpsoError
from rbfpso.names import find_column, listing

FilePath = str | os.PathLike[str]
Sheets = tuple[dict[str, bool], Callable[[str], pd.DataFrame]]  # which are visible; their cells

_GZIP, _ZIP, _OLD_EXCEL = b"\x1f\x8b", b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
_PARQUET = re.compile(rb"PAR1[^ -~]")
# Version 5 ends its header with its number and byte order, whatever text comes before.
# Version 4 has no mark, only five numbers in either byte order: a type, two sizes, whether it is
# complex, and the length of the name that follows.
_MATLAB = re.compile(
    rb"MATLAB \d\.\d MAT-file|.{124}(?:\x00\x01IM|\x01\x00MI)"
    rb"|[\0-4]\0{3}.{8}[\0\1]\0{3}[\2-@]\0{3}[A-Za-z]|\0\0[\3\4].{9}\0{3}[\0\1]\0{3}[\2-@][A-Za-z]",
    re.DOTALL,
)
_ENCODINGS = ["utf_32", "utf_16", "utf_8", "cp1252"]  # by how unlikely each is to fit by chance
_SAMPLE_BYTES = 1 << 15
_NUMBERS_OF_A_TABLE = 16  # a cover sheet has fewer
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
        if magic.startswith((_ZIP, _OLD_EXCEL)):
            yield io.StringIO(_workbook_text(raw, reading.sheet, notes), newline=None)
        elif _PARQUET.match(magic):
            yield _parquet_frame(raw)
        elif _MATLAB.match(magic):
            yield matlab_frame(_matlab_variables(raw), reading.layout, notes)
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
        raise RbfpsoError(
            "this is a binary file; rbfpso reads text, gzip, .xlsx, .xls, .ods, Parquet and .mat"
        )
    return text


@contextmanager
def _reading(what: str) -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except (RbfpsoError, KeyboardInterrupt):
        raise
    except BaseException as error:  # a damaged file can fail anywhere, even with a panic of Rust's
        raise RbfpsoError(f"this is not a readable {what}: {error}") from None


def _workbook_text(raw: IO[bytes], wanted: str | None, notes: list[str]) -> str:
    """The named sheet, else the first visible one with a table, as text with bars between cells."""
    texts: dict[str, str] = {}
    with _reading("workbook"):
        is_visible, read_cells = (_xlsx_sheets if _is_xlsx(raw) else _other_sheets)(raw)
        names = list(is_visible)
        shown = [name for name in names if is_visible[name]]
        for name in shown if wanted is None else [names[find_column(wanted, names, "sheet")]]:
            texts[name] = read_cells(name).to_csv(sep="|", header=False, index=False)
            if _numbers_in(texts[name]) >= _NUMBERS_OF_A_TABLE:
                break
        name = max(texts, key=lambda name: _numbers_in(texts[name]))
    if wanted is None and len(names) > 1:
        notes.append(f"read the sheet {name!r}, one of {len(names)}; --sheet chooses another")
    return f"sep=|\n{texts[name]}" if texts[name].strip() else ""


def _is_xlsx(raw: IO[bytes]) -> bool:
    """As opposed to another kind of workbook. An archive that is none at all is refused."""
    if not _head(raw).startswith(_ZIP):
        return False
    parts = zipfile.ZipFile(raw).namelist()
    if not any(part.startswith("xl/") or part == "content.xml" for part in parts):
        raise RbfpsoError(f"this is a zip archive of {listing(parts, 3)}, not a table; unpack it")
    return not {"content.xml", "xl/workbook.bin"} & set(parts)


def _xlsx_sheets(raw: IO[bytes]) -> Sheets:
    """A formula stands for its saved value, and stays as it is if it has none."""
    from openpyxl import load_workbook

    books = [load_workbook(raw, read_only=True, data_only=saved) for saved in (False, True)]

    def read_cells(name: str) -> pd.DataFrame:
        written, saved = (book[name] for book in books)
        for sheet in (written, saved):
            sheet.reset_dimensions()  # some programs state them wrongly
        cells = pd.DataFrame(written.values, dtype=object)
        if not cells.map(_is_formula).to_numpy().any():
            return cells
        rows = ([c.value if c.data_type != "str" else "" for c in row] for row in saved)
        results = pd.DataFrame(rows, dtype=object)
        return results.where(results.notna(), cells.map(lambda cell: getattr(cell, "text", cell)))

    return {s.title: s.sheet_state == "visible" for s in books[0].worksheets}, read_cells


def _other_sheets(raw: IO[bytes]) -> Sheets:
    """Those of an .ods, .xls or .xlsb file."""
    from python_calamine import PasswordError, SheetVisibleEnum

    raw.seek(0)
    try:
        book = pd.ExcelFile(raw, engine="calamine")
    except PasswordError:
        raise RbfpsoError("this workbook is locked; save it without its password") from None
    shown = {s.name for s in book.book.sheets_metadata if s.visible == SheetVisibleEnum.Visible}
    read_cells = partial(book.parse, header=None, dtype=object, na_filter=False)
    return {name: name in shown for name in book.sheet_names}, read_cells


def _is_formula(cell: object) -> bool:
    return cell.startswith("=") if isinstance(cell, str) else hasattr(cell, "ref")


def _numbers_in(text: str) -> int:
    return len(re.findall(r"(?m)(?:^|\|)-?\d[\d.,e+-]*(?=\||$)", text))


def _parquet_frame(raw: IO[bytes]) -> pd.DataFrame:
    with _reading("Parquet file"):
        return with_index(pd.read_parquet(raw))


def with_index(frame: pd.DataFrame) -> pd.DataFrame:
    """With its index as a column, unless that is pandas' own count of the rows."""
    is_count = frame.index.names == [None] and frame.index.equals(pd.RangeIndex(len(frame)))
    return frame if is_count else frame.reset_index(allow_duplicates=True)


def _matlab_variables(raw: IO[bytes]) -> dict[str, Any]:
    from scipy.io import loadmat
    from scipy.io.matlab import varmats_from_mat

    if _head(raw).startswith(b"MATLAB 7.3"):
        raise RbfpsoError("this MATLAB file is of version 7.3, which is HDF5; save it with -v7")
    with _reading("MATLAB file"):
        variables = loadmat(raw, simplify_cells=True)
        # SciPy cannot read objects, such as tables, and keeps only the last, under the name None.
        if variables.pop("None", None) is not None:
            objects = (
                loadmat(part)[name] for name, part in varmats_from_mat(raw) if name == "None"
            )
            variables |= {each[0]["s0"].decode(): None for each in objects}
    return variables
