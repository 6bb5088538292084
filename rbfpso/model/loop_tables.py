"""A running plant's memory and its observer, as the plain arrays that compiled loops take.

A *column* here is a place among the drivers, the targets and the hidden states, in that order.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rbfpso.model.dynamics import Dynamics
from rbfpso.model.observer import MOST_COUNTED, believable
from rbfpso.model.scaling import Output
from rbfpso.model.stage import Flags, Floats, Ints


class Memory(NamedTuple):
    history: Floats  # [samples, columns], oldest first
    offsets: Floats  # [drivers + targets]
    predictions: Floats  # [targets]: the last step's
    counts: Ints  # [targets]: how often each has been measured
    ages: Ints  # [targets]: the steps since it last was

    @staticmethod
    def around(history: Floats, drivers: int, targets: int) -> "Memory":
        counts, ages = np.zeros((2, targets), np.intp)
        return Memory(history, np.zeros(drivers + targets), np.zeros(targets), counts, ages)


class ObserverTables(NamedTuple):
    """Here every driver and target has an offset. Those that the observer lacks stay at 0."""

    reads: Ints  # [inputs]: the column and the lag
    corrected: Ints  # [corrected values]: the same
    fading: Floats  # [drivers + targets]: the offset's persistence and limit
    measured: Flags  # [tables, targets]
    after: Ints  # [tables, stages]: the count at which each stage begins
    gains: Floats  # [tables, 1 + stages, targets, slots]: the start's, then each stage's
    believable: Floats  # [targets]: the least and the greatest measurement
    resting: Floats  # [drivers + targets]
    rest: Floats  # [hidden states, 1 + drivers]
    ranges: Floats  # [hidden states]: both ends


def observer_tables(
    dynamics: Dynamics, outputs: Sequence[Output], resting: Floats
) -> ObserverTables:
    observer = dynamics.observer
    assert observer is not None
    targets = [column.name for column in outputs]
    given = [*dynamics.drivers, *targets]
    columns = given + [state.name for state in dynamics.states]

    def places(pairs: Sequence[tuple[str, int]]) -> Ints:
        return np.array([(columns.index(name), lag) for name, lag in pairs], np.intp).reshape(-1, 2)

    fading = np.zeros((len(given), 2))
    slots = list(range(len(observer.corrected)))
    for offset in observer.offsets:
        fading[given.index(offset.column)] = offset.persistence, offset.limit
        slots.append(len(observer.corrected) + given.index(offset.column))

    tables, stages = observer.tables, max(len(table.stages) for table in observer.tables)
    measured = np.array([[name in table.measured for name in targets] for table in tables])
    after = np.full((len(tables), stages), MOST_COUNTED + 1, np.intp)
    gains = np.zeros((len(tables), 1 + stages, len(targets), len(observer.corrected) + len(given)))
    for t, table in enumerate(tables):
        own = np.ix_(np.flatnonzero(measured[t]), np.array(slots, np.intp))
        gains[t, 0][own] = table.start if any(table.start) else 0.0
        for k, stage in enumerate(table.stages):
            after[t, k], gains[t, 1 + k][own] = stage.after, stage.gain
    return ObserverTables(
        places([(lag.column, lag.delay) for lag in dynamics.lags]),
        places(observer.corrected),
        fading,
        measured,
        after,
        gains,
        np.array([believable(column) for column in outputs]),
        resting,
        np.array(observer.rest, float).reshape(-1, 1 + len(dynamics.drivers)),
        np.array([state.range for state in dynamics.states], float).reshape(-1, 2),
    )
