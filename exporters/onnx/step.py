"""The columns of a stateful graph's STATE, and their values at the start of a run."""

import numpy as np
from numpy.typing import NDArray

from rbfpso.model import Lag, State


def state_entries(state: State) -> list[Lag]:
    """Each driver, target and hidden state in turn, from t−1 back to its longest lag."""
    depths = dict.fromkeys(state.columns + state.hidden, 1)
    for lag in state.dynamics.lags:
        depths[lag.column] = max(depths[lag.column], lag.delay)
    return [Lag(name, delay + 1) for name, depth in depths.items() for delay in range(depth)]


def state_row(state: State) -> NDArray[np.float32]:
    """One row of STATE, from which the graph goes on as this running plant would."""
    columns, history = state.columns + state.hidden, state.memory.history
    values = [history[-lag.delay, columns.index(lag.column)] for lag in state_entries(state)]
    return np.array(values, np.float32)
