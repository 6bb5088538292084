"""What a datasheet asks of a model: a worst error, directions and bounds; and its errors.

These are read from the options and stamped on the model. `auto/refit.py` is what meets them.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Self

import numpy as np

from rbfpso.errors import RbfpsoError
from rbfpso.fit.training_set import Rows, TrainingSet
from rbfpso.methods.contract import Design, by_target, rms, shares_of
from rbfpso.model import FLOAT_TOLERANCE, Flags, Floats, Ints, Model, Output
from rbfpso.names import find_column, matching_columns
from rbfpso.options import Options, flag

_DIRECTIONS = {"increasing": 1, "decreasing": -1}
_RMS_OF_A_LIMIT = 0.4  # of a worst error: about the RMSE of a model that only just meets it
_LEAST_OWN_ERROR = 0.2  # of the validation error, which leans high on a table of few points


@dataclass(frozen=True, eq=False)
class Specs:
    max_error: Floats  # [targets], infinite where there is none
    directions: Ints  # [targets, inputs]: 1 for increasing, −1 for decreasing, 0 for free
    relative: Flags  # [targets]: whether `max_error` is a share of the reading

    @classmethod
    def of(cls, options: Options, inputs: Sequence[str], targets: Sequence[str]) -> Self | None:
        """None where the options ask for neither. What cannot be promised is refused."""
        asked = [name for name in ("max_error", *_DIRECTIONS) if getattr(options, name)]
        if not asked:
            return None
        if options.lags is not None and options.max_error:
            raise RbfpsoError("--max-error cannot be promised with --lags")
        directions = np.zeros((len(targets), len(inputs)), np.intp)
        for option, sign in _DIRECTIONS.items():
            for name in np.ravel(getattr(options, option) or []).astype(str).tolist():
                place = _place(name, inputs, targets)
                if np.any(directions[place] == -sign):
                    raise RbfpsoError(f"{name!r} is given as both --increasing and --decreasing")
                directions[place] = sign
        limits = by_target(options.max_error or math.inf, targets)
        return cls(limits, directions, shares_of(options.max_error, targets))

    def units(self, y: Floats) -> Floats:
        """[..., targets]: what `max_error` is a multiple of, at these readings."""
        return np.where(self.relative, np.abs(y), 1.0)

    def worst_errors(self, model: Model, data: TrainingSet) -> Floats:
        """[targets]: on training and validation rows, in float64 and as a chip gets them."""
        errors = (
            (np.abs(model.errors(model.forward(x)[0], rows.y)) / self.units(rows.y)).max(axis=0)
            for rows in filter(None, (data.rows, data.given_validation))
            for x in (rows.x, rows.x.astype(np.float32))
        )
        return np.max(list(errors), axis=0)

    def float32_error(self, model: Model, data: TrainingSet) -> Floats:
        """[targets]: the most that a float export may add to a worst error."""
        sizes = np.abs(
            [np.abs(data.rows.y).min(axis=0), *np.transpose([c.range for c in model.outputs])]
        )
        errors = FLOAT_TOLERANCE * model.spans_at(sizes) + np.spacing(sizes.astype(np.float32))
        return (errors / self.units(sizes)).max(axis=0)

    def stamped(self, model: Model, data: TrainingSet) -> Model:
        """With its promises on its outputs. A worst error that it misses is no promise."""
        outputs = list(model.outputs)
        worst, limits = self.worst_errors(model, data).tolist(), self.max_error.tolist()
        met = worst + self.float32_error(model, data) <= limits
        for k in np.flatnonzero(np.isfinite(limits)):
            limit, relative = limits[k] if met[k] else None, bool(self.relative[k])
            outputs[k] = replace(
                outputs[k], worst_error=worst[k], max_error=limit, relative=relative
            )
        return with_directions(replace(model, outputs=tuple(outputs)), self.directions)


def with_directions(model: Model, directions: Ints) -> Model:
    """With outputs that name the inputs which they never fall with, and never rise with."""
    names = np.array(model.input_names, object)
    outputs = (
        replace(column, increasing=tuple(names[signs > 0]), decreasing=tuple(names[signs < 0]))
        for column, signs in zip(model.outputs, directions, strict=True)
    )
    return replace(model, outputs=tuple(outputs))


def promised_directions(model: Model) -> Ints:
    """[targets, inputs]: the inverse of `with_directions`."""
    names = model.input_names
    return np.array(
        [[(n in c.increasing) - (n in c.decreasing) for n in names] for c in model.outputs]
    )


def refuse_shares_of_zero(data: TrainingSet, options: Options) -> None:
    names = [column.name for column in data.outputs]
    zeros = np.any(
        [(r.y == 0).any(axis=0) for r in (data.rows, data.given_validation) if r], axis=0
    )
    for option in ("max_error", "goal"):
        for k in np.flatnonzero(shares_of(getattr(options, option), names) & zeros):
            raise RbfpsoError(
                f"{flag(option)} is a share of the reading, but {names[k]!r} reads 0 in some row; "
                "give the limit in its own units, or leave such rows out"
            )


def with_own_errors(model: Model, rows: Rows, validation_rmse: Floats) -> Model:
    """With each output's `rmse` and `worst_share`, which say how much error its exports may add.

    Those are its errors on the rows, with two floors. A curve through every row has none there,
    and still errs between them. And a model far within its worst error must not need wider
    arithmetic than one that only just meets it.
    """
    predicted, outputs = model.forward(rows.x)[0], []
    misses = np.abs(model.errors(predicted, rows.y))
    for k, column in enumerate(model.outputs):
        sizes, training = np.abs(rows.y[:, k]), rms(misses[:, k])
        limit = (column.max_error or 0) * (sizes.min() if column.relative else 1)
        least = max(_LEAST_OWN_ERROR * validation_rmse[k], _RMS_OF_A_LIMIT * limit)
        error = max(min(training, validation_rmse[k]), least)
        least_share = least / rms(sizes)
        if column.relative:
            least_share = max(least_share, _RMS_OF_A_LIMIT * (column.max_error or 0))
        if not (transform := column.transform).linear:  # the error is kept on its scale
            transformed = rms(transform.forward(predicted[:, k], rows.y[:, k]))
            least = least_share * rms(sizes) / rms(transform.inverse_slope(rows.y[:, k]))
            error = max(transformed * min(error / (training or 1), 1), least)
        nonzero = sizes > 0
        worst_share = max((misses[nonzero, k] / sizes[nonzero]).max(), least_share)
        outputs.append(
            replace(
                column,
                rmse=float(error),
                worst_share=float(worst_share),
                least_size=float(sizes[nonzero].min()),
            )
        )
    return replace(model, outputs=tuple(outputs))


def _place(name: str, inputs: Sequence[str], targets: Sequence[str]) -> tuple[int | slice, int]:
    """COL, or TARGET:COL, where either name may hold a colon too."""
    if not matching_columns(name, inputs):
        for colon in (k for k, letter in enumerate(name) if letter == ":"):
            if matching_columns(target := name[:colon], targets) or colon == name.rfind(":"):
                column = find_column(name[colon + 1 :], inputs, "input")
                return find_column(target, targets, "target"), column
    return slice(None), find_column(name, inputs, "input")


def bounded(outputs: Sequence[Output], options: Options) -> tuple[Output, ...]:
    """With --bounds rounded inward to float32, and within any that an output has already."""
    if not isinstance(options.bounds or {}, Mapping):
        raise RbfpsoError(f"bounds is like {{'y': (0, None)}}, not {options.bounds!r}")
    outputs, names = list(outputs), [column.name for column in outputs]
    for name, ends in (options.bounds or {}).items():
        k = find_column(str(name), names, "target")
        pair = np.iterable(ends) and [e is None or isinstance(e, Real) for e in ends] == [True] * 2
        if not pair or all(end is None for end in ends):
            raise RbfpsoError(f"--bounds for {name!r} is a low and a high end, not {ends!r}")
        low, high = (
            sign * _rounded_up([ends[side], outputs[k].bounds[side]], sign)
            for side, sign in enumerate((1, -1))
        )
        least, most = outputs[k].range
        if not (low < high and low < most and least < high):
            raise RbfpsoError(
                f"--bounds leaves {name!r} no room: its values run from {least:g} to {most:g}"
            )
        bounds = (low if math.isfinite(low) else None, high if math.isfinite(high) else None)
        outputs[k] = replace(outputs[k], bounds=bounds)
    return tuple(outputs)


def _rounded_up(ends: list[float | None], sign: int) -> float:
    """The least float32 that is no less than `sign` times each of the ends."""
    end = np.max([-np.inf if each is None else sign * float(each) for each in ends])
    with np.errstate(over="ignore"):
        near = np.float32(end)
    return float(near if float(near) >= end else np.nextafter(near, np.float32(np.inf)))


def rescored(design: Design, model: Model, data: TrainingSet, least: Floats | float = 0) -> Design:
    """With another model, whose validation error bears what it loses on the rows, or `least`."""
    if data.given_validation is not None:
        estimate = data.given_validation.rmse(model)
    else:
        rows = design.kept(data.rows)
        # What it gains on the rows may be only their noise, so that earns nothing.
        loss = np.maximum(rows.rmse(model) ** 2 - rows.rmse(design.model) ** 2, least**2)
        estimate = np.maximum(np.sqrt(design.validation_rmse**2 + loss), rows.rmse(model))
    errors = {kind: rmse for kind, rmse in design.errors.items() if kind != "relative"}
    return replace(design, model=model, validation_rmse=estimate, errors=errors)
