"""Columns that only number or time the rows, and what a column adds to explaining a target.

A column is skipped only if both its name and its values say so. Even steps alone never do, since
the input of a calibration table is often 0, 1, 2...

Where that leaves it open, as for a `cycle` that may wear the part, trial fits decide. Polynomials
are fitted to the target without the column, with it alone, and with every input. Each is scored by
the share of the variance that it leaves, by generalised cross-validation (Golub, Heath and Wahba,
1979): mean square residual / variance / (1 − rank / rows)².
"""

import re
from collections.abc import Sequence
from itertools import combinations

import numpy as np
import pandas as pd

from rbfpso.data.clock import is_clock, runs_on, words
from rbfpso.data.dataset import Floats, Ints
from rbfpso.data.table import Column

INDEX, COUNTER, TIME = "an index", "a counter", "time stamps"

_UNNAMED_INDEX = re.compile(r"unnamed: \d+(?:\.\d+)*|level_\d", re.IGNORECASE)
_INDEX_NAME = re.compile(
    r"index|idx|id|#|nr\.?|(?-i:[Nn]o)\.?|record|row ?(?:names?)?"
    r"|(?:row|sample|record|line)[ _]?(?:no\.?|nr\.?|num(?:ber)?|id|index|#)",
    re.IGNORECASE,
)
# These apply to a name's words, in lower case.
_COUNTER_WORDS = re.compile(
    r"(?:.* )?(?:index|idx|id|no|nr|num|number|#|counter|cnt|seq|sequence|samples?|scan|frame"
    r"|packet|rec|record|cycle|iter|iteration)|(?:data ?|test )?(?:points?|pt)|step"
)
_ID_WORDS = re.compile(r"(?:.* )?(?:id|serial(?: n\w+)?)|s ?n")
_VAGUE_WORDS = re.compile(r"c1|count|step")
_AXIS_WORDS = re.compile(r"x (?:axis|value)")
_OF_THE_RECORDING = re.compile(
    r"(?:time|zeit|tiempo|temps|ts|ms|secs?|seconds|ticks?)(?: \w{1,7})?|t \w+|step .+|x .+"
    r"|(?:.* )?(?:data|test|total|run|rel|relative|abs|absolute|elapsed|samples?|system|log"
    r"|scan|seq|sequence|rec|record|row|packet|frame|stamp|timestamp|date|datetime|epoch|unix|utc"
    r"|uptime|millis|micros)(?: .*)?"
)
_SAMPLED_ROWS, _MOST_DEGREE, _MOST_PAIRED = 2000, 6, 8  # these bound the time of a trial fit
_STEPS_OF_ONE = 0.6  # of a counter's steps; the others are lost rows and restarts
_CLEARLY = 0.25  # of the variance left unexplained, so that the error halves
_MOST_GROUPS, _FEWEST_ROWS = 100, 30  # more labels are free text; fewer rows prove nothing


def axis_reason(column: Column) -> str | None:
    """Why a column seems to number or to time the rows, if it does."""
    if column.is_of_a_map:
        return None
    if _UNNAMED_INDEX.fullmatch(column.name):
        return INDEX
    # An Id of 0.35 or -120 is a current, and an index of 1.33 is a refractive one.
    if _INDEX_NAME.fullmatch(column.name) and _is_whole(column.values):
        return INDEX
    if column.is_text:
        return None
    name = words(column)
    if is_clock(column) or (_AXIS_WORDS.fullmatch(name) and runs_on(column.values)):
        return TIME
    if _COUNTER_WORDS.fullmatch(name) or column.name in ("n", "i", "k"):
        steps = np.diff(column.values[~np.isnan(column.values)])
        stepper = name == "step" and steps.all()  # a cycler's step lasts for many rows
        counts_up = np.sum(steps == 1) > _STEPS_OF_ONE * np.sum(steps != 0)
        if _is_whole(column.values) and counts_up and not stepper:
            return COUNTER
    return None


def _is_whole(values: Floats) -> bool:
    return not ((values < 0) | (values % 1 > 0)).any()


def is_named_like_an_id(column: Column) -> bool:
    return bool(_ID_WORDS.fullmatch(words(column))) and _is_whole(column.values)


def is_swept(column: Column, leads: bool, inputs: Sequence[Column], target: Column) -> bool:
    """Whether a seeming axis, such as cure_time or cycle, is what the target follows.

    One that is named for the recording, and `leads` the measured columns, never is.
    """
    if column.is_stamps or (leads and _OF_THE_RECORDING.fullmatch(words(column))):
        return False
    without, alone, together = _shares_left(column, inputs, target)
    # In a table sorted by its target, a mere counter explains that by itself.
    is_needed = without > _CLEARLY or together < _CLEARLY * alone
    return is_needed and together < without * _CLEARLY**2


def is_idle_count(column: Column, inputs: Sequence[Column], target: Column) -> bool:
    """Whether a rising column whose name may mean anything plainly has no bearing on the target."""
    if not (inputs and _VAGUE_WORDS.fullmatch(words(column)) and runs_on(column.values, 0)):
        return False
    without, alone, together = _shares_left(column, inputs, target)
    others_suffice, tells_little = without < _CLEARLY**2, alone > _CLEARLY
    adds_little = together > (1 - _CLEARLY) * without
    return target.count >= _FEWEST_ROWS and others_suffice and tells_little and adds_little


def _shares_left(column: Column, inputs: Sequence[Column], target: Column) -> list[float]:
    """Of the target's variance: by the inputs without the column, by it alone, and by all."""
    _, x, y = _sample([*inputs, column], target)
    return [_unexplained(_polynomials(part), y) for part in (x[:, :-1], x[:, -1:], x)]


def explains(label: Column, inputs: Sequence[Column], target: Column) -> bool:
    """Whether a gain and an offset for each of a text column's few values halve the error."""
    rows, x, y = _sample(inputs, target)
    groups, names = pd.factorize(label.cells.iloc[rows])
    if not 1 < len(names) <= min(_MOST_GROUPS, len(y) // 4):
        return False
    members, terms = np.eye(len(names))[groups], _polynomials(x)
    trend = terms @ np.linalg.lstsq(terms, y)[0]
    without = _unexplained(terms, y)
    including = _unexplained(np.hstack([terms, members, members * trend[:, None]]), y)
    return without > 1e-9 and including < _CLEARLY * without


def _sample(inputs: Sequence[Column], target: Column) -> tuple[Ints, Floats, Floats]:
    """Some complete rows, their inputs and their target."""
    rows = np.flatnonzero(~np.isnan(target.values))
    rows = np.random.default_rng(0).choice(rows, min(len(rows), _SAMPLED_ROWS), replace=False)
    table = np.column_stack([column.values[rows] for column in [*inputs, target]])
    complete = ~np.isnan(table).any(axis=1)
    return rows[complete], table[complete, :-1], table[complete, -1]


def _polynomials(x: Floats) -> Floats:
    """Powers of each input and products of two, as many as the rows can bear."""
    rows, inputs = x.shape
    z = (x - x.mean(axis=0)) / np.maximum(x.std(axis=0), 1e-300) if rows else x
    degree = int(np.clip(rows // (5 * max(inputs, 1)), 1, _MOST_DEGREE))
    pairs = combinations(z.T[:_MOST_PAIRED] if degree > 1 else (), 2)
    powers = [z**power for power in range(1, degree + 1)]
    return np.column_stack([np.ones(rows), *powers, *(a * b for a, b in pairs)])


def _unexplained(terms: Floats, y: Floats) -> float:
    """The share of the variance that least squares leaves, by generalised cross-validation."""
    if len(y) < 2 or not np.ptp(y):
        return 1.0
    weights, _, rank, _ = np.linalg.lstsq(terms, y - y.mean())
    left = np.mean((terms @ weights + y.mean() - y) ** 2) / y.var()
    return float(left / (1 - rank / len(y)) ** 2) if rank < len(y) - 1 else 1.0
