"""A model's report: its errors, those of plain polynomials, its settings, what the data lacks."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import compress
from numbers import Real

import numpy as np

from rbfpso.fit.repeats import FEW_LEVELS, sampled, twins
from rbfpso.fit.training_set import Rows, TrainingSet
from rbfpso.methods.auto.plain_polynomial import PlainPolynomial
from rbfpso.methods.between_levels import errors_between_levels
from rbfpso.methods.contract import Design, by_target, relative_rmse, rms, shares_of
from rbfpso.methods.validation import Source
from rbfpso.model import Floats, Model, Report, Setting
from rbfpso.options import Options

_SHUFFLED_ROWS = 4096  # more would only take longer
_HELD_OUT = ("validation", "polynomial", "straight_line")  # the errors to expect of new rows
_OUTDONE = 3.0  # times the error of a plain polynomial, which has no float32 to keep to


def report_of(data: TrainingSet, options: Options, design: Design) -> Report:
    outlier_rows = tuple(sorted(int(data.rows.origin[row]) + 1 for row in design.outliers))
    errors = _row_errors(data.rows, design) | {"validation": design.validation_rmse}
    data, settings = replace(data, rows=design.kept(data.rows)), design.settings
    model, notes, sizes = design.model, design.notes, design.sizes
    if "straight_line" not in design.errors:
        polynomial = PlainPolynomial.cross_validated(data, options.seed)
        errors |= polynomial.errors()
        settings = settings | {"polynomial_degree": list(polynomial.degrees)}
    errors |= design.errors
    if not data.dynamics:
        settings = settings | {"validated_on": _source(design, data).value}
        between = errors_between_levels(design, data)
        notes += _level_notes(data, between) + _table_notes(data, errors)
        # The user's own rows speak for themselves, and a production run has counted this already.
        if between and data.given_validation is None and not model.population:
            # No candidate can see between the levels, so all of them bear the same error there.
            hidden = np.linalg.norm(list(between.values()), axis=0)
            if any(len(data.rows.levels[i]) <= FEW_LEVELS for i in between):
                errors["at_levels"] = _error_at_levels(design, data)
            errors |= {kind: np.hypot(errors[kind], hidden) for kind in _HELD_OUT if kind in errors}
            sizes = tuple(replace(s, rmse=tuple(np.hypot(s.rmse, hidden).tolist())) for s in sizes)
    # With angles, this may be the model of what is left once the whole turns are taken out.
    if not (model.network.used_inputs.any() or data.dynamics or options.angle):
        notes += ("no input clearly and steadily predicts the target, so the model is its mean",)
    met = [c.max_error is not None for c in design.model.outputs if c.worst_error is not None]
    if design.model.population and design.model.population.limits:
        met.append(True)  # an output whose limit is missed has a worst error, and is counted above
    if options.goal is not None:
        reached, relative = errors["validation"], shares_of(options.goal, model.output_names)
        if relative.any():
            growth = errors["validation"] / (design.validation_rmse + 1e-300)
            errors["relative"] = growth * relative_rmse(design, data.rows, data.given_validation)
            reached = np.where(relative, errors["relative"], reached)
        met += (reached <= by_target(options.goal, model.output_names)).tolist()
    return Report(
        method=options.method,
        settings=_settings(data, options) | settings,
        rows=len(data),
        errors={kind: tuple(rmse.tolist()) for kind, rmse in errors.items()},
        sizes=sizes,
        importance=() if data.dynamics else tuple(_importance(design.model, data.rows.x).tolist()),
        wild_rows=outlier_rows,
        goal_met=all(met) if met else None,
        responses=design.responses,
        notes=notes,
    )


def _source(design: Design, data: TrainingSet) -> Source:
    """Where the checks came from that the design's validation error was measured on."""
    if data.given_validation is None and design.model.population:
        return Source.UNITS
    if data.given_validation is None and design.predictive:
        return Source.PREDICTIVE
    return Source.of_rows(data)


def _error_at_levels(design: Design, data: TrainingSet) -> Floats:
    """Held-out rows lie at the levels. A predictive distribution's checks lie between them too."""
    if design.predictive is None:
        return design.validation_rmse
    x = sampled(data.rows.x, _SHUFFLED_ROWS)
    return np.minimum(rms(design.predictive(x).errors(design.model, x)), design.validation_rmse)


def _table_notes(data: TrainingSet, errors: dict[str, Floats]) -> tuple[str, ...]:
    notes, training = [], errors.get("training_kept", errors["training"])
    if (_OUTDONE * errors.get("polynomial_training", np.inf) < training).any():
        notes += [
            f"{data.inputs[i].name} and {data.inputs[j].name} move together. If the target "
            "lies in their small difference, give that as a column: float32 would lose it"
            for i, j in twins(data.rows.x)[:1]
        ]
    if data.given_validation is None and data.rows.time_series:
        notes.append(
            "neighbouring rows share their errors, so they were taken as a time series and "
            "validated on stretches of time. If their order means nothing, say --time none"
        )
    return tuple(notes)


def _row_errors(rows: Rows, design: Design) -> dict[str, Floats]:
    """The RMSE and the worst error on every row, and again without any outliers."""
    misses = design.model.errors(design.model.forward(rows.x)[0], rows.y)
    errors = {"training": rms(misses), "worst": np.abs(misses).max(axis=0)}
    if design.outliers:
        kept = np.delete(misses, design.outliers, axis=0)
        errors |= {"training_kept": rms(kept), "worst_kept": np.abs(kept).max(axis=0)}
    return errors


def _level_notes(data: TrainingSet, between: Mapping[int, Floats]) -> tuple[str, ...]:
    """Which inputs need more levels, and where. `between` has each one's error between them."""
    notes = []
    for i, errors in between.items():
        steps = data.rows.levels[i]
        if len(steps) <= FEW_LEVELS and data.inputs[i].name not in data.computed:
            middle = steps[np.diff(steps).argmax() :][:2].mean()
            notes.append(
                f"{data.inputs[i].name} needs more levels: with only {len(steps)}, no row checks "
                "the model between them. The validation RMSE allows about "
                f"{', '.join(f'{error:.2g}' for error in errors)} for a bend there. "
                f"Measure near {middle:.4g} too"
            )
    return tuple(notes)


def _settings(data: TrainingSet, options: Options) -> dict[str, Setting]:
    """The options that were given and that shape the result, which the number of jobs does not."""
    settings: dict[str, Setting] = {
        name: np.asarray(value).item()
        for name, value in vars(options).items()
        if value is not False and isinstance(value, Real) and name != "jobs"
    }
    targets = [column.name for column in data.outputs]
    for name in ("goal", "max_error"):
        if (given := getattr(options, name)) is not None:
            pairs = zip(targets, by_target(given, targets).tolist(), strict=True)
            settings[name] = {target: limit for target, limit in pairs if np.isfinite(limit)}
            if (shares := shares_of(given, targets)).any():
                settings[f"{name}_is_a_share_for"] = list(compress(targets, shares))
    return settings


def _importance(model: Model, x: Floats) -> Floats:
    """[inputs]: each one's share of the mean square change in the outputs when it is shuffled.

    This says nothing of lags: each is nearly its neighbour, and a shuffled one is no real history.
    """
    rng = np.random.default_rng(0)
    sample = x[rng.integers(len(x), size=_SHUFFLED_ROWS)]
    scales = [column.scale for column in model.outputs]
    before, _ = model.forward(sample)
    change = np.zeros(len(model.inputs))
    for i in np.flatnonzero(model.network.used_inputs):
        shuffled = sample.copy()
        shuffled[:, i] = np.roll(sample[:, i], 1)
        change[i] = np.mean(((model.forward(shuffled)[0] - before) / scales) ** 2)
    return change / (change.sum() or 1.0)
