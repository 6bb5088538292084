"""One step of a plant, for N streams at once, and the columns of the STATE that it carries."""

import numpy as np
from numpy.typing import NDArray

from rbfpso.exporters.onnx.arithmetic import add_outputs
from rbfpso.exporters.onnx.builder import Graph
from rbfpso.exporters.onnx.curves import wrap_inputs
from rbfpso.exporters.onnx.status import add_status
from rbfpso.exporters.program import Program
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


class Step:
    """The operators of one step. `program` is that of `model.flat`.

    A *history* is a tensor of [entries, N], whose rows are the `entries`.
    """

    def __init__(self, graph: Graph, program: Program, targets: int, bare: bool = False) -> None:
        self.graph, self.program, self.targets, self.bare = graph, program, targets, bare
        self.state = State(program.model)
        self.entries, self.drivers = state_entries(self.state), len(self.state.drivers)

    def add_free_run(self) -> None:
        """U, STATE -> Y, STATUS, NEXT_STATE."""
        graph = self.graph
        u = graph.by_quantity(graph.add_input("U", self.drivers)) if self.drivers else ""
        history = graph.by_quantity(graph.add_input("STATE", len(self.entries)))
        x, results, next_history = self.advance(history, u)
        graph.add_output("Y", self.unless_lost(self.targets_of(results), u), self.targets)
        if not self.bare:
            self.add_status(x, u)
        graph.add_output("NEXT_STATE", next_history, len(self.entries))

    def advance(self, history: str, u: str) -> tuple[str, str, str]:
        """The network's inputs, its results and the next history. u is [drivers, N]."""
        graph, state = self.graph, self.state
        rows = self.entries + [Lag(name, 0) for name in state.columns]  # as the history grows
        if self.drivers:
            if not self.bare:
                last_good = graph.pick(history, [rows.index(Lag(n, 1)) for n in state.drivers])
                u = graph("Where", graph.not_finite(u), last_good, u)
            history = graph("Concat", history, u, axis=0)
        x, results = self.predict(history, [rows.index(lag) for lag in state.lags_in_use])
        fed_back = results
        if not self.bare:  # a NaN that the caller wrote into STATE is not fed back, so it ages out
            resting = state.resting[self.drivers :, None]
            fed_back = graph("Where", graph("IsNaN", results), resting, results)
        shifted = [rows.index(Lag(lag.column, lag.delay - 1)) for lag in self.entries]
        return x, results, graph.pick(graph("Concat", history, fed_back, axis=0), shifted)

    def predict(self, values: str, rows: list[int]) -> tuple[str, str]:
        """The network's inputs, which are these rows of `values`, and its results."""
        x = self.graph.pick(values, rows, zeros_if_none=not self.bare)
        x = wrap_inputs(self.graph, x, [reading.column for reading in self.program.readings])
        return x, add_outputs(self.graph, self.program, x, guarded=not self.bare)

    def targets_of(self, results: str) -> str:
        """Any further results are hidden states."""
        return self.graph.first_rows(results, self.targets, len(self.program.sums))

    def unless_lost(self, values: str, u: str, rows: int | None = None) -> str:
        """`values`, by default one for each target; but NaN where the step lacked a driver."""
        read = np.flatnonzero(self.state.read[: self.drivers]).tolist()
        if self.bare or not read:
            return values
        given = u if len(read) == self.drivers else self.graph.pick(u, read)
        return self.graph.nan_unless_finite(values, rows or self.targets, given, len(read))

    def add_status(self, x: str, u: str) -> None:
        add_status(self.graph, self.program, self.unless_lost(x, u, len(self.program.readings)))
