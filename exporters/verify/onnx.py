"""Verify an ONNX graph, stateful or not, in onnxruntime."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from rbfpso.exporters.onnx.graph import metadata, to_onnx
from rbfpso.exporters.onnx.observer import observed_state_names
from rbfpso.exporters.onnx.step import state_entries, state_row
from rbfpso.exporters.verify.rows import check_rows
from rbfpso.exporters.verify.steps import check_steps
from rbfpso.exporters.verify.tools import RunError
from rbfpso.exporters.verify.trial import Run, Trial, Values, Verdict
from rbfpso.model import Flags, Floats, Lag, Model, State

_BLOCK_ROWS = 8192  # bounds the memory of the graph's tensors


def verify(verdict: Verdict, model: Model, graph: bytes | None, data: Floats | None) -> None:
    """Check a serialised graph or, without one, a fresh graph of each kind."""
    if graph is None:
        graphs = [to_onnx(model)]
        if model.dynamics:
            graphs.append(to_onnx(model, stateful=True))
        if model.dynamics and model.dynamics.observer:
            graphs.append(to_onnx(model, observer=True))
        for each in graphs:
            verify(verdict, model, each.SerializeToString(), data)
        return
    with verdict.attempt("ONNX"):
        session = _Session(graph, model)
        twin = model if session.observes else model.unobserved
        trial = Trial(verdict, session.label, twin, bare=session.bare)
        fault = session.mismatch()
        trial.record("names and ranges", fault)
        if fault:
            return
        if session.observes:
            check_steps(trial, session.observe, data)
        elif session.stateful:
            check_steps(trial, session.simulate, data)
        else:
            check_rows(trial, session.predict, data)


class _Session:
    def __init__(self, graph: bytes, model: Model) -> None:
        # Its official builds report their use over the network, unless told not to before import.
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 4  # a failure is raised, and need not be logged too
        with _failures():
            self._session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
            self._metadata = self._session.get_modelmeta().custom_metadata_map
        self._model = model
        inputs = [tensor.name for tensor in self._session.get_inputs()]
        self.stateful, self.observes = "STATE" in inputs, "MEASURED" in inputs
        self.bare = "STATUS" not in [tensor.name for tensor in self._session.get_outputs()]

    @property
    def label(self) -> str:
        if self.observes:
            return "ONNX, observer"
        kinds = {"ONNX": True, "stateful": self.stateful, "bare": self.bare}
        return ", ".join(kind for kind, applies in kinds.items() if applies)

    def mismatch(self) -> str | None:
        if self.stateful and not self._model.dynamics:
            return "it is stateful, and this model has no lags"
        if self.observes and not State(self._model).observer:
            return "it has an observer, and this model has none"
        for key, value in metadata(self._model, self.stateful, self.observes).items():
            if self._metadata.get(key) != value:
                return f"its {key!r} metadata is not this model's"
        return None

    def predict(self, x: Values) -> Run:
        blocks = np.split(x, range(_BLOCK_ROWS, len(x), _BLOCK_ROWS))
        return Run.joined(Run(*self._run({"X": block})) for block in blocks)

    def simulate(self, u: Values, y: Values, observed: Flags) -> Run:
        """Each run is one stream of the batch."""
        layout = State(self._model.unobserved)
        entries = state_entries(layout)
        newest = [entries.index(Lag(name, 1)) for name in layout.outputs]
        firsts = np.hstack([u[:, 0], y[:, 0]])
        state = np.array([state_row(State(layout.model, first)) for first in firsts])
        predictions, statuses = np.empty_like(y), np.empty(y.shape[:2], np.int32)
        for t, seen in enumerate(observed):
            feed = {"STATE": state} | ({"U": u[:, t]} if layout.drivers else {})
            predictions[:, t], statuses[:, t], state = self._run(feed, "NEXT_STATE")
            if seen:
                state[:, newest] = np.where(np.isfinite(y[:, t]), y[:, t], state[:, newest])
        return Run(predictions.reshape(statuses.size, -1), statuses.ravel())

    def observe(self, u: Values, y: Values, observed: Flags) -> Run:
        """As `simulate`, for a graph with an observer, which starts a run itself."""
        state = np.zeros((len(y), len(observed_state_names(self._model))), np.float32)
        predictions, statuses = np.empty_like(y), np.empty(y.shape[:2], np.int32)
        for t in range(len(observed)):
            feed = {"STATE": state, "MEASURED": y[:, t]} | ({"U": u[:, t]} if u.shape[2] else {})
            predictions[:, t], statuses[:, t], state = self._run(feed, "NEXT_STATE")
        return Run(predictions.reshape(statuses.size, -1), statuses.ravel())

    def _run(self, feed: dict[str, Values], *more: str) -> list[Any]:
        """Y, the status and `more`. A bare graph's status is taken as 0."""
        with _failures():
            if not self.bare:
                return self._session.run(["Y", "STATUS", *more], feed)
            y, *others = self._session.run(["Y", *more], feed)
            return [y, np.zeros(len(y), np.int32), *others]


@contextmanager
def _failures() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # onnxruntime's errors share no closer base class
        raise RunError(f"onnxruntime failed: {' '.join(str(error).split())}") from error
