"""Tables of gains as the search holds them, and their conversion to a model's `Observer`."""

from dataclasses import dataclass, replace
from itertools import compress

import numpy as np
from numpy.typing import ArrayLike

from rbfpso.model import Floats, Ints, State
from rbfpso.model.loop_tables import ObserverTables, observer_tables
from rbfpso.model.observer import Deviations, Gains, Observer, Offset, Stage

_NEGLIGIBLE = 1e-9  # a gain between quantities that each span 1; float32 would lose its effect

Targets = tuple[int, ...]


@dataclass(frozen=True)
class Schedule:
    """One table of gains. Its slots have an offset for every driver and target."""

    after: Ints  # [stages]
    gains: Floats  # [1 + stages, measured targets, slots]: the start's, then each stage's
    persistences: Floats  # [measured targets], of their offsets

    def without(self, stage: int) -> "Schedule":
        """The next stage then begins in its place."""
        after, gains = np.delete(self.after, stage + 1), np.delete(self.gains, stage + 1, axis=0)
        return replace(self, after=after, gains=gains)


Schedules = dict[Targets, Schedule]  # the smaller sets first


@dataclass(frozen=True)
class Slots:
    """What the gains move: the `corrected` values, and then the drivers' and targets' offsets.

    `rest` and `warmup` are passed on to the `Observer`.
    """

    state: State
    corrected: tuple[tuple[str, int], ...]
    rest: Floats
    warmup: int

    def __len__(self) -> int:
        return len(self.corrected) + len(self.state.columns)

    @property
    def of_drivers(self) -> slice:
        return slice(len(self.corrected), len(self.corrected) + len(self.state.drivers))

    def tables(self, schedules: Schedules) -> ObserverTables:
        dynamics = replace(self.state.dynamics, observer=self.observer(schedules))
        return observer_tables(dynamics, self.state.model.outputs, self.state.resting)

    def observer(self, schedules: Schedules) -> Observer:
        """With float32 numbers, as on a chip, and without the slots that no gain moves."""
        state, spans, first_offset = self.state, self._spans(), len(self.corrected)
        of_targets = np.array([column.span for column in state.model.outputs])
        gains = {}
        for targets, schedule in schedules.items():
            effects = np.abs(schedule.gains) * of_targets[list(targets), None]
            gains[targets] = np.where(effects < _NEGLIGIBLE * spans, 0.0, schedule.gains)
        is_moved = np.any([each.any(axis=(0, 1)) for each in gains.values()], axis=0)

        tables = []
        for targets, schedule in schedules.items():
            start, *later = (tuple(map(_row, gain)) for gain in gains[targets][:, :, is_moved])
            stages = tuple(map(Stage, schedule.after.tolist(), later))
            measured = tuple(state.outputs[k] for k in targets)
            tables.append(Gains(measured, stages, start if np.any(start) else ()))

        # A sensor's bias never fades. An offset is held within the span of its column.
        fading = [schedules[k,].persistences[0] for k in range(len(state.outputs))]
        persistences = _row([1.0] * len(state.drivers) + fading)
        offsets = map(Offset, state.columns, persistences, _row(spans[first_offset:]))
        return Observer(
            tuple(compress(self.corrected, is_moved)),
            tuple(compress(offsets, is_moved[first_offset:])),
            tuple(tables),
            (Deviations((1.0,), 1.0),) * len(state.outputs),  # until they are measured
            tuple(map(_row, self.rest)),
            self.warmup,
        )

    def _spans(self) -> Floats:
        """[slots]. That of a driver which no lag reads is 0."""
        state = self.state
        ranges = state.ranges | {column.name: column.range for column in state.dynamics.states}
        names = [*(name for name, _ in self.corrected), *state.columns]
        return np.array([np.ptp(ranges.get(name, (0.0, 0.0))) for name in names])


def _row(values: ArrayLike) -> tuple[float, ...]:
    return tuple(np.array(values, np.float32).tolist())
