"""`rbfpso.train`: the train command for arrays, data frames and paths."""

import warnings
from dataclasses import replace
from inspect import Signature, signature
from typing import Any

import numpy as np

from rbfpso.data.dataset import Roles, as_texts
from rbfpso.data.frames import TableMaker
from rbfpso.data.reading import Reading
from rbfpso.data.selection import Selection, select
from rbfpso.errors import RbfpsoError
from rbfpso.limits import MAX_TARGETS
from rbfpso.methods.contract import Progress
from rbfpso.methods.training import fit
from rbfpso.model import Model, Source
from rbfpso.options import Options


def train(X: Any, y: Any = None, *, validation: Any = None, **keywords: Any) -> Model:
    """Train a network that predicts y from X. The keywords are the options of `rbfpso train`.

    X is an array, [rows, inputs], a data frame or the path of a file; or a list of those, one for
    each recording; or, with lags, None for a bare series. y holds the targets in the same way, or
    names them among the columns of X; by default it is the last. `validation` is a pair (X, y),
    or just an X that holds its targets. `time`, `weight`, `unit` and `run` are each a column's
    name, or its values.
    """
    habits = {name: keywords.pop(name) for name in vars(Reading()) if name in keywords}
    reading = Reading(missing=tuple(as_texts(habits.pop("missing", None))), **habits)
    options = Options(**keywords)
    if y is None and not options.target and isinstance(X, np.ndarray) and X.ndim > 1:
        raise RbfpsoError("y is needed: an array does not say which column is the target")
    if y is not None and options.target:
        raise RbfpsoError("give y or target, not both")
    target, y = (y, None) if _is_names(y) else (options.target, y)
    roles = {role: getattr(options, role) for role in vars(Roles())}
    maker = TableMaker(
        reading, options.lags is not None, Roles.of(options).labels, as_texts(target)
    )
    tables = maker.tables(X, y, {k: v for k, v in roles.items() if not isinstance(v, str | None)})
    maker.y_names = maker.y_names or as_texts(target)
    named = replace(options, target=list(maker.y_names))
    checks = []
    if validation is not None:
        pair = validation if isinstance(validation, tuple) else (validation, None)
        if len(pair) != 2:
            raise RbfpsoError("validation is a pair (X, y), or an X that holds its targets")
        checks = maker.tables(pair[0], None if _is_names(pair[1]) else pair[1], {})
    # With a y, X is the caller's own choice of inputs.
    selection = select(tables, checks, named, keep_constant=y is not None)
    _warn_of_surprises(selection)
    return fit_selection(selection, options, reading)


# For `help` and editors, which would otherwise show only **keywords.
train.__signature__ = Signature(  # type: ignore[attr-defined]
    [
        *list(signature(train).parameters.values())[:-1],
        *signature(Options).parameters.values(),
        *(p.replace(kind=p.KEYWORD_ONLY) for p in signature(Reading).parameters.values()),
    ],
    return_annotation=Model,
)


def fit_selection(
    selection: Selection,
    options: Options,
    reading: Reading,
    progress: Progress = lambda share: None,
) -> Model:
    """Train, and record in the model how later files are to be read."""
    model = fit(selection.dataset, options, selection.validation, progress)
    time, run = (name if isinstance(name, str) else None for name in (options.time, options.run))
    conventions = replace(model.conventions, missing=reading.missing, time=time, run=run)
    report = replace(model.report, sources=tuple(Source(*each) for each in selection.sources))
    return replace(model, conventions=conventions, report=report)


def _is_names(y: Any) -> bool:
    few = isinstance(y, list | tuple) and 0 < len(y) <= MAX_TARGETS
    return isinstance(y, str) or (few and all(isinstance(name, str) for name in y))


def _warn_of_surprises(selection: Selection) -> None:
    """What the command's summary would say, and a caller has not asked for."""
    if skipped := [f"{name!r} ({selection.skipped[name]})" for name in selection.unasked]:
        warnings.warn(f"skipped {', '.join(skipped)}", stacklevel=3)
    for note in selection.notes:
        warnings.warn(note, stacklevel=3)
