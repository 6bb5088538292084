"""The search for an observer's gains.

There is a table for each target alone, for all of them together and, among a few targets, for all
but one. Each table holds the gains of a Kalman filter on the whole state, whose noise levels are
searched for on the one cost of `Trials`. Where lags are too long for a filter, the search is for
fixed gains on the targets' newest samples and their offsets. No correction at all, and plain
substitution of the measurement, compete with the result. Stages that do not pay are then merged.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np
from scipy.special import expit

from rbfpso.methods.observer import deviations, kalman
from rbfpso.methods.observer.kalman import Noise, Sensors
from rbfpso.methods.observer.schedules import Schedule, Schedules, Slots, Targets
from rbfpso.methods.observer.trials import SENSOR_BIAS, Trials
from rbfpso.model import Floats, Model, State
from rbfpso.model.dynamics import MAX_STATES
from rbfpso.model.linearised import linearised
from rbfpso.model.observer import Observer

_MOST_FILTERED = 28  # fed-back values; the Riccati recursion takes the cube of their number
_FEW_TARGETS = 4  # among more, tables for all but one would take too much flash
_MEMORY = 3.0  # the logarithm of an offset's time constant, in measurements, to search from
_MOST_MEASUREMENTS = 4096  # after which the gain stays as it is
_SEARCH_STEPS = (3.0, 1.0)  # in logarithms of variances: a filter is forgiving of finer errors
_WORTH = 0.003  # of the cost, which is a logarithm of mean squares: a smaller gain is chance
_HARM_PRICE = 100.0  # so that 1% of harm outweighs a sevenfold gain in any job
_FOR_THE_CHIP = 0.02  # of the cost: what fewer slots may add to it, and what fewer stages may
_LEAST_SHARE = 1e-5  # of a target, for its errors: a filter needs some noise


def with_observer(
    model: Model,
    recordings: Sequence[Floats],
    starts: Floats | None = None,
    validation: Floats | None = None,
    steady: bool = True,
) -> Model:
    """The model with an observer that is learned on `recordings`, [samples, drivers + targets].

    `starts`, [recordings, hidden states], is the state that each began in, if the fit found it.
    `validation`, [targets], is the free run's RMSE on unseen data, for the error bars.
    `steady` is as for `linearised`.
    """
    plain = model.unobserved
    if starts is None and model.states:
        # A first, untuned observer finds the states that the record passes through.
        runs = _network_inputs(with_untuned_observer(plain, recordings), recordings, None)
    else:
        runs = _network_inputs(plain, recordings, starts)
    with np.errstate(over="ignore", invalid="ignore"):  # a filter that overflows just loses
        return _with(model, _Learner(plain, recordings, runs, validation, steady).learn())


def with_untuned_observer(
    model: Model, recordings: Sequence[Floats], starts: Floats | None = None, steady: bool = True
) -> Model:
    """With the default noise levels, which take a hundredth of the time that a search does."""
    runs = _network_inputs(model, recordings, starts)
    learner = _Learner(model, recordings, runs, None, steady)
    return _with(model, learner.slots.observer(learner.untuned()))


def _with(model: Model, observer: Observer) -> Model:
    assert model.dynamics is not None
    return replace(model, dynamics=replace(model.dynamics, observer=observer))


def _network_inputs(
    model: Model, recordings: Sequence[Floats], starts: Floats | None
) -> list[Floats]:
    runs = []
    for k, values in enumerate(recordings):
        u, measured = np.hsplit(values, [len(model.given_names)])
        state = model.start(u, measured)
        if starts is not None:
            state.history[:, len(state.columns) :] = starts[k]
        runs.append(state.lagged_rows(u, measured))
    return runs


class _Learner:
    def __init__(
        self,
        model: Model,
        recordings: Sequence[Floats],
        runs: list[Floats],
        validation: Floats | None,
        steady: bool,
    ) -> None:
        """`runs` has the network's inputs along each recording."""
        self.model, self.state, self.validation = model, State(model), validation
        drivers = len(self.state.drivers)
        self.plant = linearised(model, runs, [each[:, :drivers] for each in recordings], steady)
        self.filters = len(self.plant.entries) <= _MOST_FILTERED

        self.measured = np.vstack(recordings)[:, drivers:]
        predicted = model.forward(np.vstack(runs))[0]
        self.spreads = np.maximum(np.nanstd(self.measured, axis=0), _LEAST_SHARE * model.spans)
        errors = np.sqrt(np.nanmean((predicted - self.measured) ** 2, axis=0))
        self.errors = np.clip(errors, _LEAST_SHARE * self.spreads, self.spreads)

        self.biases = SENSOR_BIAS * self.plant.driver_deviations * self.plant.integrates
        self.trials = Trials(model, recordings, self.biases, unseen=np.zeros(len(errors)))
        corrected = tuple(
            (name, lag) for name, lag in self.plant.entries if self.filters or lag == 1
        )
        self.slots = Slots(self.state, corrected, self.plant.rest, self.trials.hidden_warmup)

        # What validation finds beyond the free run's error on the record is added to the trials.
        self.growth, self.added = np.ones(len(errors)), np.zeros(len(errors))
        if validation is not None:
            free_runs = self.trials.whole(self.trials.warmup)
            seen = self.trials.mean_squares(self.slots.tables(self.untuned()), free_runs)
            unseen = np.sqrt(np.clip(validation**2 - seen, 0, self.spreads**2))
            self.growth, self.added = np.sqrt(1 + unseen**2 / seen), unseen / model.spans
            self.trials = Trials(model, recordings, self.biases, unseen)

    def untuned(self) -> Schedules:
        """A filter with the default noise, for every set of targets that gets a table."""
        count = len(self.model.outputs)
        sizes = sorted({1, count - 1, count} if 1 < count <= _FEW_TARGETS else {1, count})
        schedules: Schedules = {}
        for targets in (each for size in sizes for each in combinations(range(count), size)):
            schedules[targets] = self._filtered(self._sensors(targets, schedules, _MEMORY), Noise())
        return schedules

    def learn(self) -> Observer:
        schedules = self.untuned()
        for targets in schedules:
            schedules[targets] = self._best(targets, schedules)
        # Readiness for errors that the record lacks must not make it worse than no observer at all.
        if self.trials.harm(self.slots.tables(schedules)) > _WORTH:
            *_, every = schedules
            schedules[every] = self._best(every, schedules, _HARM_PRICE)
        tables = self.slots.tables(schedules)
        found = deviations.measured(self.trials, tables, self.validation, self.growth, self.added)
        return replace(self.slots.observer(schedules), deviations=found)

    def _sensors(self, targets: Targets, schedules: Schedules, memory: float) -> Sensors:
        """An offset has one persistence. It is chosen with the table of its target alone."""
        own = list(targets)
        gaps = np.diff(np.flatnonzero(np.isfinite(self.measured[:, own]).all(axis=1)))
        gap = int(np.median(gaps)) if len(gaps) else 1
        if len(targets) == 1:
            persistences = _persistences(memory, gap)
        else:
            persistences = np.hstack([schedules[k,].persistences for k in targets])
        errors, spreads, restart = self.errors[own], self.spreads[own], self.trials.dead_time // gap
        return Sensors(np.array(own), gap, errors, spreads, persistences, restart)

    def _filtered(self, sensors: Sensors, noise: Noise, biased: bool = True) -> Schedule:
        if not self.filters:
            return self._idle(sensors)
        measurements = min(self.trials.longest // sensors.gap, _MOST_MEASUREMENTS)
        states = min(len(self.slots.corrected), MAX_STATES)
        after = kalman.stage_starts(states, measurements, sensors.restart)
        gains = kalman.gains(self.plant, sensors, noise, self.biases * biased, after)
        return Schedule(after, gains, sensors.persistences)

    def _fixed(self, sensors: Sensors, on_sample: float, on_offset: float) -> Schedule:
        """Substitution for the warm-up; then shares of the residual, given by their log odds."""
        gains = np.zeros((3, len(sensors.targets), len(self.slots)))
        for row, target in enumerate(sensors.targets):
            share = 0.0
            if (newest := (self.state.outputs[target], 1)) in self.slots.corrected:
                share = expit(on_sample)
                gains[1:, row, self.slots.corrected.index(newest)] = 1.0, share
            offset = self.slots.of_drivers.stop + target
            gains[2, row, offset] = (1 - share) * expit(on_offset)
        after = np.array([0, max(self.trials.warmup // sensors.gap, 1)], np.intp)
        return Schedule(after, gains, sensors.persistences)

    def _idle(self, sensors: Sensors) -> Schedule:
        gains = np.zeros((2, len(sensors.targets), len(self.slots)))
        return Schedule(np.zeros(1, np.intp), gains, sensors.persistences)

    def _best(self, targets: Targets, schedules: Schedules, harm_price: float = 0.0) -> Schedule:
        """The best table for runs that measure these targets, beside the other `schedules`."""
        given = np.isin(np.arange(len(self.model.outputs)), targets)
        runs = self.trials.long_runs(given), self.trials.free_runs(given)
        usual = self._sensors(targets, schedules, _MEMORY)

        def cost(schedule: Schedule) -> float:
            tables = self.slots.tables(schedules | {targets: schedule})
            found = self.trials.cost(tables, given, *runs)
            if harm_price and found < np.inf:
                found += harm_price * self.trials.harm(tables)
            return found

        def sensors(memory: float) -> Sensors:
            if len(targets) > 1:
                return usual
            return replace(usual, persistences=_persistences(memory, usual.gap))

        def fixed(settings: Floats) -> Schedule:
            return self._fixed(sensors(settings[0]), *settings[1:])

        def filtered(
            settings: Floats, biased: bool = True, restart: int = usual.restart, **absent: float
        ) -> Schedule:
            noise = Noise(*settings[1:])._replace(**absent)
            return self._filtered(replace(sensors(settings[0]), restart=restart), noise, biased)

        # The rivals come in order of what they cost on a chip.
        substitution = self._fixed(usual, on_sample=np.inf, on_offset=-np.inf)
        rivals = [self._idle(usual), substitution]
        if self.filters:
            settings = _compass(lambda v: cost(filtered(v)), np.array([_MEMORY, *Noise()]))
            # To wait out a dead time wastes measurements where the inputs seldom move.
            restart = min({0, usual.restart}, key=lambda n: cost(filtered(settings, restart=n)))
            rivals += [
                filtered(settings, False, restart, offset=-np.inf),
                filtered(settings, False, restart),
                filtered(settings, True, restart),
            ]
        else:
            rivals.append(fixed(_compass(lambda v: cost(fixed(v)), np.array([_MEMORY, 0.0, 0.0]))))
        costs = np.array([cost(each) for each in rivals])
        return _merged(rivals[np.argmax(costs <= costs.min() + _FOR_THE_CHIP)], cost)


def _persistences(memory: float, gap: int) -> Floats:
    """[1]: what a step leaves of an offset whose time constant is exp(memory) measurements."""
    return np.exp(-np.exp([-memory]) / gap)


def _compass(cost: Callable[[Floats], float], first: Floats) -> Floats:
    """A coordinate search: each value moves in steps for as long as that pays, then finer ones.

    The cost is flat wherever one noise drowns another, so slopes would be a poor guide.
    """
    best, least = first, cost(first)
    directions = np.vstack([(axis, -axis) for axis in np.eye(len(first))])
    for step in _SEARCH_STEPS:
        before = np.inf
        while least < before:
            before = least
            for move in step * directions:
                while (tried := cost(best + move)) < least - _WORTH:
                    best, least = best + move, tried
    return best


def _merged(schedule: Schedule, cost: Callable[[Schedule], float]) -> Schedule:
    """Without the stages that the next one can stand in for. Each is a row of flash.

    These runs cannot judge two kinds of stage, which therefore stay: the first, which is for a
    first measurement that comes late or is a guess; and one with a gain that is 0 by design.
    """
    least = cost(schedule)
    most = least + _FOR_THE_CHIP
    for k in reversed(range(1, len(schedule.after) - 1)):
        own, following = schedule.gains[k + 1 : k + 3]
        if following[own == 0].any():
            continue
        fewer = schedule.without(k)
        if (tried := cost(fewer)) <= min(least + _WORTH, most):
            schedule, least = fewer, tried
    return schedule
