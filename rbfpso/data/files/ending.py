"""The end of a file, which may be cut off or sum up the table."""

import re

from rbfpso.data.files.rows import SPACES

_SUMMARY = re.compile(
    r'[\s,;|"]*((?:grand |sub)?totals?|sum|summe|gesamt|mean|average|avg|mittelwert|median'
    r'|min(?:imum)?|max(?:imum)?|std|st\.? ?dev|count)[:\s]*["\s,;|]',
    re.IGNORECASE,
)
_TAIL = re.compile(r"[.,](\d+(?:[eE][-+]?\d*)?)[^.,]*$")
_LINES_COMPARED, _FEWEST_COMPARED = 500, 8


def mend_ending(text: str, separator: str, notes: list[str]) -> str:
    """The last block without its rows of totals, and without a last cell that was cut short."""
    lines = text.rsplit("\n", _LINES_COMPARED)
    if lines[-1].strip() and _is_cut(lines[-1], lines[1:-1], separator):
        gaps = "\t " if separator == SPACES else separator
        last_cell = '"[^"]*$' if lines[-1].count('"') % 2 else f"[^{gaps}]*$"
        lines[-1] = re.sub(last_cell, "nan", lines[-1], count=1)
        notes.append("the last line is cut off, so its last cell counts as missing")
    end = len(lines)
    while end and (_SUMMARY.match(lines[end - 1]) or not lines[end - 1].strip(' \t,;|"')):
        end -= 1
    labels = [match[1] for line in lines[end:] if (match := _SUMMARY.match(line))]
    if labels and end and not any(map(_SUMMARY.match, lines[:end])):  # else they label data rows
        notes.append(f"left out the summary below the table ({', '.join(labels)})")
        del lines[end:]
    return "\n".join(lines)


def _is_cut(last: str, earlier: list[str], separator: str) -> bool:
    """Whether a line with no line end has fewer cells, or digits, than every one before it."""
    if last.count('"') % 2:
        return True
    split = None if separator == SPACES else separator
    cells = last.split(split)
    rows = [line.split(split) for line in earlier if re.search(r"\d", line)]
    if len(rows) < _FEWEST_COMPARED or not re.search(r"\d", cells[-1]):
        return False
    if len(cells) < min(map(len, rows)):
        return True
    column = [row[-1].strip() for row in [*rows, cells]]
    if all(map(str.isdecimal, column)):
        *above, end = map(float, column)
        return 0 < 5 * end < min(above) and above != sorted(above, reverse=True)  # or a sweep down
    return _tail_length(column[-1]) < min(map(_tail_length, column[:-1]))


def _tail_length(cell: str) -> int:
    """Of the decimals and the exponent."""
    return len(match[1]) if (match := _TAIL.search(cell)) else 0
