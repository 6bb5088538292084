"""Numbers that carry their names: lines like `raw:512, load:2.5`, and `gain=2` between blocks.

A serial monitor's lines of the first kind are rewritten as a table, with a column for each name
that recurs. Settings of the second kind stand above the rows that they hold for, and each becomes
a column that keeps its value until the next such line.
"""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from rbfpso.data.cells import STAMP
from rbfpso.data.table import Column, Table
from rbfpso.errors import RbfpsoError

_NUMBER = r"[-+]?(?:\d+(?:[.,]\d+)?|\.\d+)(?:[eE][-+]?\d+)?"
SETTING = re.compile(
    rf"(?<![\w.])([^\W\d][\w.]*(?:\([^()=]*\))?) ?= ?({_NUMBER})([^\W\d]*)(?!\w|[.:/-]\d)"
)
_PREFIXED = re.compile(r"(Meg|[pnuµμmkKMG])(?:[VAWFHsΩ]|Hz|[Oo]hm)?")
_POWERS = dict(zip([*"pnuµμmkKMG", "Meg"], [-12, -9, -6, -6, -6, -3, 3, 3, 6, 9, 6], strict=True))

_TOKEN = re.compile(
    rf"(?P<stamp>{STAMP.pattern})|\w+=[^\W\d]\w*(?<!nan)(?<!inf)\b|"
    r"""(?x:(?: (?P<name> [^\W\d] (?: [\w./°%-] | \ (?=[^\W\d]) | \ \d+(?=\ ?[:=]) )*  # Channel 1
                      (?: \ ?[(\[] [^()\[\]:=]* [)\]] )? ) ['"]?\s*[:=]\s*["(\[]?     # (V):
          | (?<![^\s,;|]) )                                                       # or no name
        (?P<value> [-+]? (?: \d+,\d+(?![.\d]|,\d) | \d*\.\d+ | \d+\.? ) (?:[eE][-+]?\d+)?
                   (?! [\d.x] | [:/-]\d )                      # no address, version or date
          | [-+]? (?i:nan|inf|ovf|null)\b )
        (?P<unit> \ ?[*°º]? [^\s\d,;|:="{}()\[\]+-]{1,8} \^?[23]?
                  (?= \s*$ | [,;|\t}] | \ +[-+\d] | \ +[^\W\d][^,;|]*[:=] ) )? )"""
)
_FEWEST_READINGS = 8  # of a name, for it to be a column

NamedValue = tuple[str, str, str]  # name, value and unit


def _readings(line: str) -> list[NamedValue]:
    """A number with no name follows one that has, as in acc: 1, 2, 3."""
    readings: list[NamedValue] = []
    name, place = "", 0
    for token in _TOKEN.finditer(line):
        if token["stamp"]:
            readings.append(("time", token["stamp"].strip(), ""))
        elif token["value"]:  # unlike mode=auto
            name, place = (token["name"], 1) if token["name"] else (name, place + 1)
            label = f"c{place}"
            if name:
                label = name if place == 1 else f"{name} {place}"
            readings.append((label, token["value"], (token["unit"] or "").strip()))
    return readings if name and all(label != "c2" for label, _, _ in readings) else []


def is_labelled(lines: list[str]) -> bool:
    """Whether the lines whose numbers have names are the bulk of these, and repeat those names."""
    lines = [line for line in lines if re.search(r"\d", line)][-40:]
    names = [[name for name, _, _ in _readings(line)] for line in lines if re.search("[:=]", line)]
    counts = Counter(name for each in names for name in each)
    repeating = sum(any(counts[name] > 2 for name in each) for each in names)
    ends_in_words = all(re.search(r"[^\W\deE]", line) for line in lines[-3:])  # unlike a preamble
    return 3 * repeating > 2 * len(lines) and ends_in_words


def as_table(lines: Iterable[str]) -> str:
    """Tab-separated text. A row ends where a name comes again, so it may span several lines."""
    readings = _told_apart([each for line in lines if (each := _readings(line))])
    counts = Counter(name for each in readings for name, _, _ in each)
    least = min(_FEWEST_READINGS, max(counts.values(), default=0) / 2)  # fewer are a message's
    units: dict[str, str] = {}
    rows: list[dict[str, str]] = [{}]
    for each in readings:
        kept = {name: value for name, value, _ in each if counts[name] >= least}
        for name, _, unit in each:
            if name in kept and unit and units.setdefault(name, unit) != unit:
                raise RbfpsoError(f"{name!r} is in both {units[name]} and {unit}; use one unit")
        if (kept.keys() - {"time"}) & rows[-1].keys():
            rows.append({})
        if kept.keys() - {"time"}:
            rows[-1] = kept | rows[-1]
    names = [name for name, count in counts.items() if count >= least]
    writer = csv.DictWriter(text := io.StringIO(), names, delimiter="\t", lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    return f"sep=\t\n{text.getvalue()}"


def _told_apart(lines: list[list[NamedValue]]) -> list[list[NamedValue]]:
    """The Y of "Accel X: 1, Y: 2" is not the Y of "Gyro X: 3, Y: 4"."""
    heads = [next((name for name, _, _ in cells if name != "time"), "") for cells in lines]
    uses = Counter(
        (name, head) for head, cells in zip(heads, lines, strict=True) for name, _, _ in cells
    )
    kinds = Counter(name for (name, _), count in uses.items() if count >= _FEWEST_READINGS)
    return [
        [
            (f"{name} ({head})" if kinds[name] > 1 and name != "time" else name, value, unit)
            for name, value, unit in cells
        ]
        for head, cells in zip(heads, lines, strict=True)
    ]


def with_settings(blocks: Iterable[Table], preamble: list[str]) -> Iterator[Table]:
    """A column for each name=value above the table, which a line among the rows may change."""
    current = {name: value for line in preamble for name, value in _settings(line).items()}
    names = list(current)
    for block in blocks:
        stretches = [current]
        for _, text in block.messages:
            stretches.append(current := current | _settings(text))
        lengths = np.diff([0, *(row for row, _ in block.messages), len(block)])
        taken = {name.casefold() for name in block.names}
        added = [
            Column(name, np.repeat([each[name] for each in stretches], lengths), is_setting=True)
            for name in names
            if name.casefold() not in taken
        ]
        yield replace(block, columns=added + block.columns)


def _settings(line: str) -> dict[str, float]:
    """Circuit simulators write 1K and 500m. A temperature's K is kelvin."""
    found = {}
    for name, number, suffix in SETTING.findall(line):
        prefixed = _PREFIXED.fullmatch(suffix)
        is_kelvin = suffix == "K" and name.lower().startswith("t")
        power = _POWERS[prefixed[1]] if prefixed and not is_kelvin else 0
        found[name] = float(number.replace(",", ".")) * 10.0**power
    return found
