"""A step with its observer: U, MEASURED, STATE -> Y, STATUS, STD, NEXT_STATE.

It is `start`, `advance` and `observe` of `rbfpso.model.recurrence`, for N streams at once. Each of
them may have measured other targets, so no stream can branch. A gain is instead looked up for each,
in one list of every table's stages. The graph's only branch skips the start where no stream begins.

STATE holds the history, the offsets, each target's count and age, and a flag that the run has
begun. So a STATE of zeros begins a run.
"""

from typing import NamedTuple

import numpy as np

from rbfpso.exporters.onnx.builder import Affine, Graph
from rbfpso.exporters.onnx.step import Step, state_entries
from rbfpso.exporters.program import Program
from rbfpso.model import Floats, Lag, Model, State
from rbfpso.model.observer import MOST_COUNTED, START_ROUNDS, Gains, Row, Stage, believable

_FLOAT32_MAX = float(np.finfo(np.float32).max)


def observed_state_names(model: Model) -> list[str]:
    """The columns of STATE."""
    state = State(model)
    return [
        *(lag.name for lag in state_entries(state)),
        *(f"offset of {name}" for name in state.columns),
        *(f"{counter} of {name}" for counter in ("count", "age") for name in state.outputs),
        "begun",
    ]


class _Memory(NamedTuple):
    """The parts of STATE, as tensors."""

    history: str  # [entries, N]
    offsets: str  # [drivers + targets, N]
    counts: str  # [targets, N]: how often each has been measured
    ages: str  # [targets, N]: the steps since it last was
    begun: str  # [1, N]


class ObservedStep:
    def __init__(self, graph: Graph, program: Program, model: Model) -> None:
        self.graph, self.model, self.state = graph, model, State(model)
        assert self.state.observer is not None
        self.observer = self.state.observer
        self.step = Step(graph, program, len(model.outputs))
        self.drivers, self.targets = self.step.drivers, self.step.targets
        entries, columns = len(self.step.entries), self.drivers + self.targets
        self.sizes = np.array([entries, columns, self.targets, self.targets, 1], np.int64)

        # Each is [drivers, N] or [targets, N].
        self.u = graph.by_quantity(graph.add_input("U", self.drivers)) if self.drivers else ""
        self.y = graph.by_quantity(graph.add_input("MEASURED", self.targets))
        self.missing = graph.not_finite(self.y)
        self.known = graph.as_float(graph("Not", self.missing))
        known_y = graph("Where", self.missing, np.array(0.0), self.y)
        ends = np.array([believable(column) for column in model.outputs])
        self.believed = self._clamped(known_y, *ends.T)

    def add(self) -> None:
        graph = self.graph
        state = graph.by_quantity(graph.add_input("STATE", self.sizes.sum()))
        memory = _Memory(*graph.split(self._started_where_new(state), self.sizes))

        offsets = self._faded(memory.offsets)
        of_targets = graph.pick(offsets, [*range(self.drivers, self.drivers + self.targets)])
        u = self.u and graph("Add", self.u, graph.pick(offsets, [*range(self.drivers)]))
        x, results, history = self.step.advance(memory.history, u)
        predicted = self._bounded(graph("Add", self.step.targets_of(results), of_targets))
        ages = self._counted(memory.ages, np.array(1.0))
        graph.add_output("Y", self.step.unless_lost(predicted, self.u), self.targets)
        self.step.add_status(x, self.u)
        graph.add_output("STD", self.step.unless_lost(self._deviations(ages), self.u), self.targets)

        stages = [(t, stage) for t in self.observer.tables for stage in reversed(t.stages)]
        gain = self._gain(stages, memory.counts)
        next_memory = _Memory(
            *self._corrected(history, offsets, gain, predicted),
            counts=self._counted(memory.counts, self.known),
            ages=graph("Where", self.missing, ages, np.array(0.0)),
            begun=memory.begun,
        )
        graph.add_output("NEXT_STATE", graph("Concat", *next_memory, axis=0), self.sizes.sum())

    def _started_where_new(self, state: str) -> str:
        graph = self.graph
        is_new = graph("Equal", graph.pick(state, [self.sizes.sum() - 1]), np.array(0.0))
        how_many = graph("ReduceSum", graph.as_float(is_new), keepdims=0)
        any_new = graph("Greater", how_many, np.array(0.0))

        def started() -> str:
            return graph("Where", is_new, graph("Concat", *self._first_memory(), axis=0), state)

        return graph.either(any_new, started, lambda: graph("Identity", state))

    def _first_memory(self) -> _Memory:
        """Steady at this sample, and then moved until it predicts this sample's measurements."""
        graph, step = self.graph, self.step
        given = graph("Concat", self.u, self.y, axis=0) if self.drivers else self.y
        levels = graph("Where", graph.not_finite(given), self.state.resting[:, None], given)
        offsets = graph("Sub", levels, levels)
        if self.model.states:
            levels = graph("Concat", levels, self._resting_states(levels), axis=0)
        names = self.state.columns + self.state.hidden
        history = graph.pick(levels, [names.index(lag.column) for lag in step.entries])

        counts = graph("Sub", self.known, self.known)
        if any(any(table.start) for table in self.observer.tables):
            gain = self._gain([(t, Stage(0, t.start)) for t in self.observer.tables], counts)
            newest = [Lag(lag.column, max(lag.delay, 1)) for lag in self.state.lags_in_use]
            for _ in range(START_ROUNDS):
                _, results = step.predict(history, [step.entries.index(lag) for lag in newest])
                history, offsets = self._corrected(history, offsets, gain, step.targets_of(results))
        ages = graph("Where", self.missing, np.array(float(MOST_COUNTED)), counts)
        begun = graph("Add", graph.pick(counts, [0]), np.array(1.0))
        return _Memory(history, offsets, counts, ages, begun)

    def _resting_states(self, levels: str) -> str:
        """[hidden states, N], from the first drivers and targets."""
        rest = np.array(self.observer.rest)
        distances = self.graph("Sub", levels, self.state.resting[:, None])
        slopes = np.pad(rest[:, 1:], ((0, 0), (0, self.targets)))
        ranges = np.array([column.range for column in self.model.states])
        return self._clamped(self.graph.gemm(slopes, distances, rest[:, :1]), *ranges.T)

    def _faded(self, offsets: str) -> str:
        persistences, limits = np.zeros((2, len(self.state.columns)))
        for offset in self.observer.offsets:
            place = self.state.columns.index(offset.column)
            persistences[place], limits[place] = offset.persistence, offset.limit
        return self.graph("Mul", self._clamped(offsets, -limits, limits), persistences[:, None])

    def _gain(self, stages: list[tuple[Gains, Stage]], counts: str) -> str:
        """[targets, entries + offsets, N]: that of the first of `stages` which suits each stream.

        A stage suits if its table has every measured target, and the count has reached it.
        """
        graph = self.graph
        of_measured = graph("Where", self.missing, np.array(float(MOST_COUNTED)), counts)
        count = graph("ReduceMin", of_measured, axes=[0])
        afters = np.array([[stage.after] for _, stage in stages], float)
        too_early = graph.as_float(graph("Less", count, afters))
        lacks = [[name not in table.measured for name in self.state.outputs] for table, _ in stages]
        objections = graph.gemm(np.array(lacks, float), self.known, too_early)
        first = graph("ArgMin", objections, axis=0, keepdims=0)
        gains = np.stack([self._spread(table, stage.gain) for table, stage in stages], axis=2)
        return graph("Gather", gains, first, axis=2)

    def _spread(self, table: Gains, gain: tuple[Row, ...]) -> Floats:
        """[targets, entries + offsets]: a gain, with zeros for all that it leaves out."""
        entries, columns = self.step.entries, self.state.columns
        slots = [entries.index(Lag(*each)) for each in self.observer.corrected]
        slots += [len(entries) + columns.index(each.column) for each in self.observer.offsets]
        spread = np.zeros((self.targets, len(entries) + len(columns)))
        for name, row in zip(table.measured, gain, strict=False):
            spread[self.state.outputs.index(name), slots] = row or 0.0
        return spread

    def _corrected(self, history: str, offsets: str, gain: str, predicted: str) -> tuple[str, str]:
        graph = self.graph
        # A stream whose STATE holds a NaN has no prediction, and is left to recover.
        differences = graph("Sub", self.believed, predicted)
        ignored = graph("Or", self.missing, graph("IsNaN", differences))
        residuals = graph("Where", ignored, np.array(0.0), differences)
        terms = graph("Mul", gain, graph("Unsqueeze", residuals, np.array([1], np.int64)))
        changes = graph("ReduceSum", terms, np.array([0], np.int64), keepdims=0)
        of_history, of_offsets = graph.split(changes, self.sizes[:2])
        return graph("Add", history, of_history), graph("Add", offsets, of_offsets)

    def _deviations(self, ages: str) -> str:
        """[targets, N]. A table by age is the sum of its steps up to that age."""
        graph, deviations = self.graph, self.observer.deviations
        owners = [k for k, each in enumerate(deviations) for _ in each.by_age]
        from_ages = np.hstack([2.0 ** np.arange(len(each.by_age)) for each in deviations])
        steps = np.hstack([np.diff(each.by_age, prepend=0) for each in deviations])
        reached = graph("GreaterOrEqual", graph.pick(ages, owners), from_ages[:, None])
        sums = np.eye(self.targets)[:, owners] * steps
        alone = graph.gemm(sums, graph.as_float(reached), np.zeros(1))
        if self.targets == 1:
            return alone
        any_is_fresh = graph("LessOrEqual", graph("ReduceMin", ages, axes=[0]), np.array(1.0))
        is_aided = graph("And", graph("Greater", ages, np.array(1.0)), any_is_fresh)
        return graph("Where", is_aided, np.array([[each.aided] for each in deviations]), alone)

    def _bounded(self, predicted: str) -> str:
        bounds = np.array([column.bounds for column in self.model.outputs], float)  # None is NaN
        if np.isnan(bounds).all():
            return predicted
        ends = np.where(np.isnan(bounds), [-_FLOAT32_MAX, _FLOAT32_MAX], bounds)
        held = self._clamped(predicted, *ends.T)
        return self.graph.nan_unless_finite(held, self.targets, predicted, self.targets)

    def _counted(self, counter: str, step: str | Floats) -> str:
        return self.graph("Min", self.graph("Add", counter, step), np.array(float(MOST_COUNTED)))

    def _clamped(self, values: str, low: Floats, high: Floats) -> str:
        return self.graph.tensor(self.graph.clamp(Affine.of(values, len(low)), low, high))
