"""From characterised units to a model with a population, and its error on units left out.

1. Choose the columns' transforms, and the monomials and nodes that all units share (`basis.py`).
2. Fit the mixed model on that basis (`mixed.py`), to all units and without each tenth of them.
3. Set aside the readings and units that those left out show to be wrong, and start again.
4. Where the set points are too few to hold the curve, fill in between them (`between.py`).
5. Calibrate the left-out units from planned points, for the errors and bounds (`left_out.py`).
"""

from dataclasses import replace
from functools import cache, partial
from itertools import product

import numpy as np

from rbfpso.errors import RbfpsoError
from rbfpso.evaluate.limits import limits_of
from rbfpso.fit.training_set import Rows, TrainingSet
from rbfpso.methods.auto.outliers import stray_rows
from rbfpso.methods.auto.plain_polynomial import PlainPolynomial
from rbfpso.methods.contract import Design, Method, Progress
from rbfpso.methods.production.basis import BasisSearch, BasisSettings
from rbfpso.methods.production.between import between_set_points
from rbfpso.methods.production.left_out import Folds, LeftOutUnits
from rbfpso.methods.production.mixed import Characterised
from rbfpso.methods.production.run import ProductionRun, rows_by_unit
from rbfpso.methods.transform_choice import Choice, best_choice, offer
from rbfpso.model import IDENTITY, Flags, Ints, Model, Network
from rbfpso.model.calibration import MISFIT_BASE, MISFIT_SLOPE, SCALE_READINGS, Update
from rbfpso.model.columns import columns_of
from rbfpso.model.likelihood import mistaken, soundness
from rbfpso.model.population import Population, Spread
from rbfpso.options import Options, flag

_REFUSED = "lags weight goal increasing decreasing mcu passes width".split()  # noqa: SIM905
_ENOUGH_UNITS = 15  # with fewer, a whole stretch cannot be spared
_FOLDS = 10
_LOTS = 5  # stretches of the file, which the summary leaves out in turn
_EVEN_SPREAD = 0.3  # an input's deviation over its range: all units cover that, so no row leaps
_UNLIKE = 10.0  # times the limit on misfit, which the most extreme sound unit may well pass
_MOST_SET_ASIDE = 0.2  # of the units
_CLEANING_ROUNDS = 5
_SETTINGS = BasisSettings()


def production_method(options: Options, column: str | None) -> Method:
    if options.method != "auto":
        raise RbfpsoError(f"--unit needs --method auto, not {options.method}")
    for name in options.given(*_REFUSED):
        raise RbfpsoError(f"{flag(name)} cannot be combined with --unit")
    return partial(production, column=str(column))


def production(
    data: TrainingSet,
    options: Options,
    progress: Progress,
    column: str,
    settings: BasisSettings = _SETTINGS,
) -> Design:
    given, units = data.given_validation, rows_by_unit(data.rows)
    if given is not None and given.unit is None:
        raise RbfpsoError(f"the validation data needs the column {column!r}")
    limits = limits_of(options.max_error, [column.name for column in data.outputs])
    rounds = 0 if options.keep_outliers else _CLEANING_ROUNDS
    # A stray input must go first, since the basis would bend to meet it and hide its residual.
    kept = ~(stray_rows(data.rows.x, _EVEN_SPREAD) & bool(rounds))
    for turn in range(rounds + 1):
        if (count := sum(kept[unit].any() for unit in units)) < 2:
            raise RbfpsoError(f"--unit needs two units or more, and {column!r} names only one")
        search = _with_best_transforms(data.take(kept), options, settings)
        run, network = search.run, search.best()
        characterised = partial(_characterised, run, network, column, settings)
        model, checks = characterised(np.arange(len(run.index)) % _FOLDS)
        progress(1 - 0.5 ** (turn + 1))
        if turn == rounds or not (bad := _bad_rows(run.data.rows, checks)).any():
            break
        kept[np.flatnonzero(kept)[bad]] = False

    # Units that are left out have the same set points, so they say nothing of what lies between.
    measured, set_columns = run.data, run.set_points.set_columns
    filled, between = between_set_points(run, model, options.seed)
    if filled is not None:
        unbounded = replace(settings, most_amplification=np.inf)
        search = _with_best_transforms(replace(data, rows=filled), options, unbounded)
        characterised = partial(_characterised, run := search.run, search.best(), column, settings)
        model, checks = characterised(np.arange(len(run.index)) % _FOLDS)
    if given is not None:
        left_out = LeftOutUnits(given, [(model, rows_by_unit(given))], run.set_points)
        errors = left_out.rmse_by_points()
    else:
        if count >= _ENOUGH_UNITS:  # those of one lot flatter one another, and come together
            sizes = run.real.sum(axis=1) ** 2  # so that the fullest are shared out evenly
            _, checks = characterised((2 * sizes.cumsum() - sizes) * _LOTS // (2 * sizes.sum()))
        left_out = LeftOutUnits(run.data.rows, checks, run.set_points)
        errors = np.hypot(left_out.rmse_by_points(), between)
    population = replace(
        model.calibrator.population,
        between=tuple(between.tolist()),
        set_columns=set_columns,
        limits=limits,
    )
    model = replace(model, population=left_out.with_bounds(population))
    if limits:
        model = _with_points_for_limits(model, left_out)
    notes = [
        f"unit {name!r} is unlike the others, and was set aside"
        for name, unit in zip(data.rows.unit_names, units, strict=True)
        if not kept[unit].any()
    ]
    if count < _ENOUGH_UNITS:
        notes.append(f"{count} units show only roughly how units differ; 30 would do")
    plane = PlainPolynomial.cross_validated(measured, options.seed).errors()["straight_line"]
    return Design(
        model,
        errors[0],
        settings={"units": int(count)},
        errors={"straight_line": plane} | {f"points_{n}": rmse for n, rmse in enumerate(errors)},
        outliers=tuple(np.flatnonzero(~kept).tolist()),
        notes=tuple(notes),
    )


def _with_points_for_limits(model: Model, left_out: LeftOutUnits) -> Model:
    """An output whose limit no plan can show to be met gets the `worst_error` that one can."""
    population = model.calibrator.population
    points, shares = left_out.points_for(population)
    outputs = (
        replace(column, worst_error=share * limit.size, relative=limit.relative)
        if limit and share > 1
        else column
        for column, limit, share in zip(
            model.outputs, population.limits, shares.tolist(), strict=True
        )
    )
    return replace(model, outputs=tuple(outputs), population=replace(population, points=points))


def _with_best_transforms(
    data: TrainingSet, options: Options, settings: BasisSettings
) -> BasisSearch:
    """The search for a basis, on the transforms that make the mixed model likeliest."""

    @cache
    def search(choice: Choice) -> BasisSearch:
        return BasisSearch(ProductionRun.of(data, choice, options), options, settings)

    offers = list(map(offer, np.hstack([data.rows.x, data.rows.y]).T))
    plain = search((IDENTITY,) * len(offers)).run
    goes_round = np.array([bool(column.period) for column in columns_of(plain.data)])
    goes_round[: len(data.inputs)] |= plain.turns.followed
    for column in np.flatnonzero(goes_round):
        offers[column] = {IDENTITY: 0.0}
    # The deviance of a row is twice the logarithm of its error.
    return search(best_choice(offers, lambda choice: search(choice).score / 2))


def _characterised(
    run: ProductionRun, network: Network, column: str, settings: BasisSettings, folds: Ints
) -> tuple[Model, Folds]:
    """The model of all the units, and those without each fold.

    The floor on the modes' variances, and the factor on the noise, are those that make the
    left-out units likeliest.
    """
    basis, held = run.basis(network), [folds == fold for fold in np.unique(folds)]

    def fitted(units: Flags) -> list[Characterised]:
        threshold = settings.noise_threshold
        return [Characterised.of(basis[units], t[units], run.real[units], threshold) for t in run.t]

    fits = [fitted(~units) for units in held]
    choices = list(product(settings.floors, settings.noise_factors))
    deviances = np.zeros((len(run.t), len(choices)))
    for units, by_target in zip(held, fits, strict=True):
        for deviance, fit, t in zip(deviances, by_target, run.t, strict=True):
            others = basis[units], t[units], run.real[units]
            deviance += fit.deviances(*others, settings.floors, settings.noise_factors).ravel()
    floors, noise_factors = np.transpose([choices[k] for k in deviances.argmin(axis=1)]).tolist()

    def model(by_target: list[Characterised]) -> Model:
        weights = np.transpose([fit.mixed.weights for fit in by_target])
        typical = run.data.model(run.turns.wound(network.with_output_weights(weights)))
        pairs = zip(typical.outputs, by_target, strict=True)
        outputs = tuple(replace(c, rmse=fit.mixed.noise**0.5 * c.scale) for c, fit in pairs)
        spreads = tuple(map(Characterised.spread, by_target, floors, noise_factors))
        spreads = tuple(_padded(spread, len(run.turns.windings)) for spread in spreads)
        x = tuple(map(tuple, run.set_points.typical_inputs(typical).tolist()))
        shares, between = tuple(run.set_points.shares.tolist()), (0.0,) * len(outputs)
        population = Population(column, spreads, x, shares, between)
        return replace(typical, outputs=outputs, population=population)

    rows = [index[real] for index, real in zip(run.index, run.real, strict=True)]
    unseen = ([rows[k] for k in np.flatnonzero(units)] for units in held)
    return model(fitted(folds >= 0)), list(zip(map(model, fits), unseen, strict=True))


def _padded(spread: Spread, weights: int) -> Spread:
    """With so many further weights, which are the same in every unit."""
    zeros = (0.0,) * weights
    modes = tuple(mode + zeros for mode in spread.modes)
    return replace(spread, modes=modes, noise=spread.noise + zeros)


def _bad_rows(rows: Rows, checks: Folds) -> Flags:
    """The mistaken readings of left-out units; failing any, all rows of the grossly unlike ones.

    A reading is judged by what its unit's other readings predict, on the scale that those show.
    One mistake makes its neighbours look wrong too, so each unit loses only its worst in a round.
    """
    assert rows.unit is not None
    surprises, unlike = np.zeros((len(rows.x), rows.y.shape[1])), []
    units = [(model.calibrator, unit) for model, units in checks for unit in units]
    for calibrator, unit in units:
        update = Update.of(*calibrator.whitened(rows.x[None, unit], rows.y[None, unit]))
        others = np.maximum(update.misfit[..., None] - update.surprises**2, 0)
        variances = (SCALE_READINGS + others) / (SCALE_READINGS + len(unit) - 1)
        if len(unit) > 2:  # of two readings, either could be the wrong one
            surprises[unit] = (update.surprises / np.sqrt(variances))[0].T
        if update.misfit.max() > _UNLIKE * (MISFIT_BASE + MISFIT_SLOPE * len(unit)):
            unlike.append(unit)
    suspect = np.any([mistaken(soundness(own, 1.0)) for own in surprises.T], axis=0)
    worst = [unit[np.abs(surprises[unit]).max(axis=1).argmax()] for _, unit in units]
    bad = suspect & np.isin(np.arange(len(suspect)), worst)
    if not bad.any() and 0 < len(unlike) <= _MOST_SET_ASIDE * len(units):
        return np.isin(rows.unit, rows.unit[np.concatenate(unlike)])
    return bad
