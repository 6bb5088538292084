"""The one reader of data files. It takes these steps:

    source.py     bytes -> text or a data frame, whatever the container and the encoding
    labelled.py   lines like `raw:512, load:2.5` are rewritten as a table
    sheet.py      notes beside and below a table are left out
    folded.py     a map, or a table that is folded to fit a page, is rewritten as columns
    layout.py     from the first lines: the separator, where the table starts, and its names
    body.py       pandas parses the rows, a block at a time

An ordinary file needs only the first step and the last two, and is never held in memory as text.
"""

import csv
import io
import os
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from itertools import accumulate, islice
from pathlib import Path
from statistics import mode
from typing import IO

import numpy as np
import pandas as pd

from rbfpso.data.cells import Kind, kind_of
from rbfpso.data.files.body import PANDAS_IS_EXACT, BlockParser, mend_ending
from rbfpso.data.files.folded import unfolded
from rbfpso.data.files.labelled import as_table, is_labelled, with_settings
from rbfpso.data.files.layout import FileLayout, find_layout
from rbfpso.data.files.sheet import Sheet, without_notes
from rbfpso.data.files.source import FilePath, open_bytes, open_content, sha256, with_index
from rbfpso.data.pivot import may_be_long, pivoted
from rbfpso.data.reading import Reading
from rbfpso.data.table import Table, frame_table, join
from rbfpso.errors import RbfpsoError
from rbfpso.limits import MAX_ROWS
from rbfpso.names import counted, matching_columns

_SAMPLE_CHARACTERS, _SAMPLE_LINES = 120_000, 300  # the layout is found from so many
_BLOCK_CHARACTERS = 1 << 21  # parsed at a time, which bounds the memory
_LARGE = 1 << 22  # bytes
_LARGEST_MAP = 10**6  # cells of a data frame; a larger one is not tried as a map
_LINES_IN_A_CELL = 100  # beyond this, a quote is taken to be unclosed
_THREADS = min(4, os.cpu_count() or 1)  # pandas parses without holding the interpreter's lock
_TERMINAL_CODES = re.compile(r"\x1b\[[\d;]*[A-Za-z]|[\0\x1a\x02\x03]")
_MONITOR_CLOCK = re.compile(  # as the Arduino IDE, PlatformIO, Tera Term and minicom start a line
    r"^(?:\d\d:\d\d:\d\d\.\d{3} -?> |\[(?:[\d-]{10} )?\d\d:\d\d:\d\d(?:\.\d+)?\] (?![,;|]))",
    re.MULTILINE,
)
_TOO_MANY_ROWS = f"more than {MAX_ROWS:,} rows, which is the limit"


def read_table(
    path: FilePath, reading: Reading, labels: Sequence[str] = (), wanted: Sequence[str] = ()
) -> Table:
    """A whole file. The columns named in `labels` are kept as text.

    A long table is pivoted and a map unfolded, unless the `wanted` columns are there as it stands.
    """
    table = join(read_blocks(path, reading, labels, wanted, small=False))
    # A last row that is the sum of the others is no measurement, whatever its label says.
    summed = [c.values for c in table.columns if np.nan_to_num(c.values[-1]) and not c.is_setting]
    sums = (np.isclose(np.nansum(values[:-1]), values[-1], 1e-4, 0) for values in summed)
    if len(table) > 3 and len(summed) > 1 and all(sums):
        table.notes.append("left out the last row, a total")
        return table.rows(0, len(table) - 1)
    return table


def read_blocks(
    path: FilePath,
    reading: Reading,
    labels: Sequence[str] = (),
    wanted: Sequence[str] = (),
    small: bool = True,
) -> Iterator[Table]:
    """Blocks of rows, `small` unless the table is pivoted. The notes are whole after the last."""
    blocks = _blocks(path, reading, labels, wanted, small)
    first = next(blocks)
    if may_be_long(first, [*labels, *wanted]):
        first = pivoted(join([first, *blocks]))
    yield first
    yield from blocks


def _blocks(
    path: FilePath, reading: Reading, labels: Sequence[str], wanted: Sequence[str], small: bool
) -> Iterator[Table]:
    source, rows = "standard input" if str(path) == "-" else str(path), 0
    notes: list[str] = []
    try:
        with open_bytes(path) as raw, ExitStack() as stack:
            digest = None if small else sha256(raw)
            content = stack.enter_context(open_content(raw, reading, notes))
            blocks: Iterable[Table]
            if isinstance(content, pd.DataFrame):
                as_map = unfolded_frame(content, reading, [*labels, *wanted])
                blocks = [as_map or frame_table(content, reading, labels)]
            elif (table := _rewritten(content, reading, labels, wanted)) is not None:
                blocks = [table]
            else:
                whole = None if small else Path(path)
                blocks = _text_blocks(content, reading, labels, notes, whole)
            for block in filter(len, blocks):
                if (rows := rows + len(block)) > MAX_ROWS:
                    raise RbfpsoError(_TOO_MANY_ROWS)
                notes += [note for note in block.notes if note not in notes]
                yield replace(block, source=source, notes=notes, sha256=digest)
            if not rows:
                raise RbfpsoError("there are no rows of data")
    except (RbfpsoError, csv.Error) as error:
        raise RbfpsoError(f"{source}: {error}") from None


def unfolded_frame(frame: pd.DataFrame, reading: Reading, wanted: Sequence[str]) -> Table | None:
    """A frame whose columns are named by numbers, as a pivot table's are, if it is a map."""
    names = [str(name) for name in frame.columns]
    is_counted = names == list(map(str, range(len(names))))
    has_axis = not is_counted and all(kind_of(name) is Kind.NUMBER for name in names[-2:])
    if not (has_axis and len(names) > 1 and frame.size <= _LARGEST_MAP):
        return None
    cells = with_index(frame)
    if cells is not frame:
        corner = "\\".join(str(name) for name in (frame.index.name, frame.columns.name) if name)
        cells = cells.set_axis([corner if frame.index.name else "", *cells.columns[1:]], axis=1)
    lines = ["sep=|", *cells.to_csv(sep="|", index=False).splitlines()]
    return _rearranged(lines, Reading(reading.missing, layout=reading.layout), (), wanted)


def _rewritten(
    stream: IO[str], reading: Reading, labels: Sequence[str], wanted: Sequence[str]
) -> Table | None:
    """The whole of a file that must first be made a plain table of columns; None for any other."""
    lines = _sample(stream, reading.skip)
    if is_labelled(lines):
        every_line = map(_without_terminal_codes, _from_line(stream, reading.skip))
        return _parsed(as_table(every_line), reading, labels, [])
    text = _from_line(stream, reading.skip).read(_SAMPLE_CHARACTERS)
    if len(text) == _SAMPLE_CHARACTERS:  # a long file is read whole only if its start gives cause
        with suppress(RbfpsoError):
            if not _rearranged(lines, reading, labels, wanted):
                return None
        text += stream.read()
    return _rearranged(_clean(text).split("\n"), reading, labels, wanted)


def _rearranged(
    lines: list[str], reading: Reading, labels: Sequence[str], wanted: Sequence[str]
) -> Table | None:
    """Without any notes around the table, and with a map unfolded; or None if it has neither."""
    sheet, note = without_notes(Sheet.of(lines, reading.decimal))
    notes = [f"left out the notes around the table, from {note[:30]!r}"] if note else []
    forced, named = reading.layout == "map", [*labels, *wanted]
    if reading.layout != "columns" and (found := unfolded(sheet, forced, named)):
        otherwise = "" if forced else "; --layout columns keeps the columns as they are"
        notes.append(f"read as {found.layout}{otherwise}")
        table = _parsed(sheet.text(found.rows), reading, labels, notes)
        columns = [replace(column, is_of_a_map=found.has_axes) for column in table.columns]
        return replace(table, columns=columns)
    return _parsed(sheet.own_text(), reading, labels, notes) if note else None


def _parsed(text: str, reading: Reading, labels: Sequence[str], notes: list[str]) -> Table:
    blocks = list(_text_blocks(io.StringIO(text), replace(reading, skip=0), labels, notes, None))
    notes += dict.fromkeys(note for block in blocks for note in block.notes)
    return replace(join(blocks), source="the data", notes=notes)


def _text_blocks(
    stream: IO[str], reading: Reading, labels: Sequence[str], notes: list[str], path: Path | None
) -> Iterator[Table]:
    """With a `path`, the file may be read from there in one piece."""
    skip = reading.skip
    lines = [""] * skip + _sample(stream, skip)
    layout = find_layout(lines, reading.decimal)
    start = max(layout.first_line, skip)
    if (passed := len(layout.above) - bool(layout.heading)) > 0:
        notes.append(f"passed over {counted(passed, 'line')} of titles, comments or units")
    texts = frozenset(i for name in labels for i in matching_columns(name, layout.names))
    parser = BlockParser(layout, reading, texts)
    if path and _needs_no_mending(path, reading, layout) and (whole := parser.whole(path)):
        return with_settings([whole], lines[:start])
    body = _texts(_from_line(stream, start), layout, notes)
    return with_settings(_in_parallel(parser, body), lines[:start])


def _needs_no_mending(path: Path, reading: Reading, layout: FileLayout) -> bool:
    """Whether a large file starts with its table, and its last lines are as they should be."""
    is_plain = layout.first_line <= 1 and not (reading.skip or reading.encoding)
    if not (is_plain and PANDAS_IS_EXACT and path.is_file() and path.stat().st_size > _LARGE):
        return False
    with path.open(encoding="utf-8", errors="replace") as file:
        file.seek(path.stat().st_size - _SAMPLE_CHARACTERS)
        tail = file.read()
    return mend_ending(_clean(tail), layout, []) == tail


def _sample(stream: IO[str], skip: int) -> list[str]:
    """The first lines, by which the layout is found."""
    sample = _from_line(stream, skip).read(_SAMPLE_CHARACTERS)
    lines = _clean(sample).split("\n")
    if len(sample) == _SAMPLE_CHARACTERS:
        lines.pop()
        if not lines:
            raise RbfpsoError(f"no line ends in the first {_SAMPLE_CHARACTERS:,} characters")
        _refuse_too_many_rows(stream, len(sample) / len(lines))
    elif not sample.strip("\ufeff \t\n"):
        raise RbfpsoError(f"the file is empty after line {skip}" if skip else "the file is empty")
    # Enough of those that are punctuated like the last, and so lie beyond any preamble.
    last = mode(map(_punctuation, [line for line in lines if line][-9:] or [""]))
    alike = (
        i for i, line in enumerate(lines) if _punctuation(line) == last and re.search(r"\d", line)
    )
    return lines[: next(islice(alike, _SAMPLE_LINES, None), None)]


def _punctuation(line: str) -> tuple[int, ...]:
    return tuple(map(line.count, ",;\t:="))


def _from_line(stream: IO[str], line: int) -> IO[str]:
    stream.seek(0)
    deque(islice(iter(stream.readline, ""), line), maxlen=0)
    return stream


def _refuse_too_many_rows(stream: IO[str], line_length: float) -> None:
    """Counting lines is far quicker than parsing them, and worth it for a file this long."""
    if stream.seek(0, os.SEEK_END) / line_length > 0.9 * MAX_ROWS:
        texts = iter(partial(_from_line(stream, 0).read, _BLOCK_CHARACTERS), "")
        counts = accumulate(text.count("\n") - text.count("\n\n") for text in texts)
        if any(lines > MAX_ROWS + _SAMPLE_LINES for lines in counts):
            raise RbfpsoError(_TOO_MANY_ROWS)


def _clean(text: str) -> str:
    """Without what terminals, serial monitors and joined files add to the text."""
    text = _without_terminal_codes(text)
    return _MONITOR_CLOCK.sub("", text) if ">" in text or "]" in text else text


def _without_terminal_codes(text: str) -> str:
    if any(character in text for character in "\x1b\0\x1a\x02\x03"):
        text = _TERMINAL_CODES.sub("", text)
    return text.replace("\ufeff", "")


def _texts(stream: IO[str], layout: FileLayout, notes: list[str]) -> Iterator[str]:
    """Blocks of whole rows. The last is never short, so that its ending can be judged."""
    text = _next_text(stream)
    while len(following := _next_text(stream)) >= _BLOCK_CHARACTERS:
        yield _clean(text)
        text = following
    yield mend_ending(_clean(text + following + stream.read()), layout, notes)


def _next_text(stream: IO[str]) -> str:
    text = stream.read(_BLOCK_CHARACTERS) + (rest := stream.readline(_BLOCK_CHARACTERS))
    if len(rest) == _BLOCK_CHARACTERS:
        raise RbfpsoError(f"a line is longer than {_BLOCK_CHARACTERS:,} characters")
    if '"' in text and text.count('"') % 2:  # the block would end inside a quoted cell
        for _ in range(_LINES_IN_A_CELL):
            text += (line := stream.readline(_BLOCK_CHARACTERS))
            if line.count('"') % 2:
                break
    return text


def _in_parallel(parse: Callable[[str], Table], texts: Iterator[str]) -> Iterator[Table]:
    """map(parse, texts), reading only a little ahead."""
    with ThreadPoolExecutor(_THREADS) as pool:
        pending: deque[Future[Table]] = deque()
        for text in texts:
            pending.append(pool.submit(parse, text))
            if len(pending) > _THREADS:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
