"""Which families of plant models the options admit, and their contest."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rbfpso.errors import NoRoomError
from rbfpso.fit.objective import persistence
from rbfpso.fit.plan import Plan
from rbfpso.limits import MAX_INPUTS, MAX_STATES
from rbfpso.methods.contract import Progress, goal_rmse
from rbfpso.methods.plant.arx import ArxFamily, dense_lags
from rbfpso.methods.plant.candidates import state_lags
from rbfpso.methods.plant.family import Family
from rbfpso.methods.plant.lagged import SETTINGS, LaggedFamily
from rbfpso.methods.plant.method import Outcome, PlantContest
from rbfpso.methods.plant.record import Record
from rbfpso.methods.plant.signs import Signs
from rbfpso.methods.plant.states.family import StatesFamily
from rbfpso.methods.plant.states.frame import Frame
from rbfpso.methods.plant.states.search import Room
from rbfpso.model import Lag
from rbfpso.options import Options

_PARAMETERS_PER_DRIVER = 3  # about a gain, a time constant and a bend
_SLOW_DRIVER = 1.3  # its optimism: it holds fewer than 20 independent values


def best_plant(record: Record, options: Options, signs: Signs, progress: Progress) -> Outcome:
    """The winner among the models whose gains have the signs that were asked for.

    Where the data pull a gain the wrong way, the best that is allowed may be no gain at all. So the
    contest is then run again without that driver.
    """
    outcome = _contest(record, options, signs).run(options.jobs, progress)
    if not (wrong := outcome.overruled):
        return outcome
    if set(record.varying_drivers) - set(wrong):
        fewer = record.on(record.timeline, [lag for lag in record.lags if lag.column not in wrong])
        other = best_plant(fewer, options, signs, lambda share: None)
        outcome = min(outcome, other, key=lambda o: np.sum((o.rmse / record.checks.scales) ** 2))
    note = f"left free, the gain of {', '.join(wrong)} would not keep the sign that was asked for"
    return replace(outcome, notes=(note, *outcome.notes))


def _contest(record: Record, options: Options, signs: Signs) -> PlantContest:
    data, choosing = record.sample, options.lags == "auto"
    measured = int(np.isfinite(record.timeline.y[record.origins]).any(axis=1).sum())
    plan = Plan.of(options, measured, len(data.outputs), SETTINGS)
    plan = plan if plan.sizes[-1] else plan.with_settings(degree=1)
    goal, optimism = goal_rmse(data, options), _optimism(record)
    for_lags, for_states = np.random.default_rng(options.seed).spawn(2)

    families: list[Family] = []
    if options.states or (options.states is None and choosing and record.horizon is None):
        least, most = options.states or 0, options.states or MAX_STATES
        room = Room(range(least, most + 1), plan.sizes)
        # A slow driver can serve as a clock for this one record, so the rest also compete alone.
        drivers = record.varying_drivers
        quick = [name for name in drivers if optimism[name] < _SLOW_DRIVER]
        for names in [drivers, quick] if choosing and 0 < len(quick) < len(drivers) else [drivers]:
            lags = _state_lags(record, names, choosing, MAX_INPUTS - most)
            frame = Frame.of(record.timeline, data, *lags)
            families.append(StatesFamily(record, frame, room, for_states.spawn(1)[0]))
    if not options.states:
        families.append(LaggedFamily(record, plan, choosing, goal is None, for_lags))
    families.append(ArxFamily(record, dense_lags(record) if choosing else [record.lags]))
    mean = ArxFamily(record, [record.lags[:1] if choosing else record.lags], constant=True)
    return PlantContest(
        record,
        plan,
        mean,
        families,
        options.states,
        signs.broken_by,
        goal,
        optimism,
    )


def _optimism(record: Record) -> dict[str, float]:
    """For each driver, the factor by which held-out stretches flatter a model that reads it.

    A slow driver holds few independent values, and the stretches on both sides of a held-out one
    have nearly the same. This is Akaike's final prediction error for so many values.
    """
    factors = {}
    for name in record.varying_drivers:
        values = record.timeline.complete[
            record.origins, record.timeline.dataset.columns.index(name)
        ]
        independent = len(values) / persistence((values - values.mean())[:, None])
        factors[name] = 1 + 2 * _PARAMETERS_PER_DRIVER / independent
    return factors


def _state_lags(
    record: Record, drivers: Sequence[str], choosing: bool, most: int
) -> tuple[Sequence[Lag], Sequence[Lag]]:
    """The drivers' lags that hidden states may read, and one of each to start from."""
    if choosing:
        lags, leading = state_lags(record.timeline, drivers, most)
    else:
        lags = [lag for lag in record.lags if lag.column in drivers]
        leading = [next(lag for lag in lags if lag.column == name) for name in drivers]
    if len(lags) > most:
        raise NoRoomError(f"{len(lags)} lags leave no room for the states: the limit is {most}")
    return lags, leading
