"""How far feedback magnifies an export's rounding errors, over a run of a plant."""

import numpy as np

from rbfpso.model import Flags, Floats, Model, State
from rbfpso.model.loop_tables import observer_tables
from rbfpso.model.observer import START_ROUNDS


def feedback_gain(model: Model, u: Floats, measured: Floats) -> Floats:
    """[samples, outputs]: Σ |∂y(t) / ∂e| over the error e of every value that an export keeps.

    All are shares of their ranges. If each step errs by at most ε, the run strays by at most
    ε (1 + gain), to first order. The gain levels off for a stable plant and explodes for chaos.

    The derivatives are carried forward beside the run. `past[lag − 1, output]` holds those of each
    value that is fed back, and each step adds an error of its own to each output.
    """
    state, flat, targets = model.start(u, measured), model.flat, len(model.outputs)
    x = state.lagged_rows(u, measured)
    spans, slopes = flat.spans_at(flat.forward(x)[0]), flat.jacobian(x)
    sources, delays = state.dynamics.feedback(flat.output_names)
    fed, outputs = sources >= 0, len(flat.outputs)
    depth = delays[fed].max(initial=1)
    past = np.zeros((depth, outputs, (1 + len(u)) * outputs))
    observer = _ObserverEffects(state, past.shape[2]) if state.observer else None
    if observer:  # its start is worked out, where any other is given
        past[:, :, :outputs] = np.diag(spans[0]) * START_ROUNDS

    gain = np.zeros(measured.shape)
    for t, seen in enumerate(np.isfinite(measured)):
        effect = slopes[t][:, fed] @ past[delays[fed] - 1, sources[fed]]
        predicted = observer.step(effect, slopes[t]) if observer else effect[:targets]
        gain[t] = np.abs(predicted).sum(axis=1) / spans[t, :targets]
        own = slice((t + 1) * outputs, (t + 2) * outputs)
        effect[:, own] = np.diag(spans[t])
        past = np.concatenate([effect[None], past[:-1]]).clip(-1e60, 1e60)
        if observer:
            predicted[:, own] = effect[:targets, own]
            observer.correct(past, predicted, seen)
        else:
            past[0, :targets][seen] = 0.0
    return gain


class _ObserverEffects:
    """How errors pass through an observer: its offsets' derivatives, and its counts."""

    def __init__(self, state: State, errors: int) -> None:
        self._tables = observer_tables(state.dynamics, state.model.outputs, state.resting)
        self._drivers = len(state.drivers)
        self._offsets = np.zeros((len(state.columns), errors))
        self._counts = np.zeros(len(state.outputs), int)
        self._reads = self._tables.reads[:, :1] == np.arange(self._drivers)  # [inputs, drivers]

    def step(self, effect: Floats, slopes: Floats) -> Floats:
        """Add the drivers' offsets to the outputs' `effect`, and return that on the predictions."""
        self._offsets = (self._offsets * self._tables.fading[:, :1]).clip(-1e60, 1e60)
        of_drivers, of_targets = np.split(self._offsets, [self._drivers])
        effect += slopes @ self._reads @ of_drivers
        return effect[: len(of_targets)] + of_targets

    def correct(self, past: Floats, predicted: Floats, seen: Flags) -> None:
        if not seen.any():
            return
        tables = self._tables
        table = tables.measured[:, seen].all(axis=1).argmax()
        stage = np.count_nonzero(tables.after[table] <= self._counts[seen].min())
        self._counts += seen
        change = -tables.gains[table, stage, seen].T @ predicted[seen]
        columns, lags = tables.corrected.T
        past[lags - 1, columns - self._drivers] += change[: len(lags)]
        self._offsets += change[len(lags) :]
