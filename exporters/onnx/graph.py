"""A Model as an ONNX graph: what goes in and out, the status, the state of a step, the metadata."""

import json
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper

from rbfpso.errors import RbfpsoError
from rbfpso.exporters.onnx.arithmetic import add_outputs
from rbfpso.exporters.onnx.builder import Graph
from rbfpso.exporters.onnx.curves import covers_turn, wrap_inputs
from rbfpso.exporters.onnx.step import state_entries, state_row
from rbfpso.exporters.program import Program
from rbfpso.exporters.tolerance import require_conditioned
from rbfpso.model import INVALID, OK, OUT_OF_RANGE, Input, Lag, Model, Output, State

_DESCRIPTION = "An RBF network in the user's own units; names and ranges are in the metadata."
_STATUSES = (
    " STATUS is 0 in range, 1 out of range (inputs are clamped), 2 for a non-finite input (Y is "
    "NaN)."
)
_ANY = float(np.finfo(np.float32).min), float(np.finfo(np.float32).max)  # the range of all numbers


def to_onnx(model: Model, *, stateful: bool = False, bare: bool = False) -> onnx.ModelProto:
    """X -> Y, STATUS; or with `stateful`, one step: U, STATE -> Y, STATUS, NEXT_STATE.

    A `bare` graph has no STATUS, only plain arithmetic, and needs finite inputs.
    """
    require_conditioned(model)
    if stateful and not model.dynamics:
        raise RbfpsoError("--stateful needs a model trained with --lags")
    graph, program = Graph(), Program.of(model.flat)
    (_add_step if stateful else _add_predict)(graph, program, bare, len(model.outputs))
    proto = graph.finish(producer_name="rbfpso", doc_string=_DESCRIPTION + _STATUSES * (not bare))
    helper.set_model_props(proto, metadata(model, stateful))
    return proto


def metadata(model: Model, stateful: bool) -> dict[str, str]:
    """The graph's properties, each a JSON text."""
    facts: dict[str, Any] = {
        "inputs": model.input_names,
        "input_ranges": [column.range for column in model.inputs],
        "input_limits": [column.limits for column in model.inputs],
        "outputs": model.output_names,
        "output_ranges": [column.range for column in model.outputs],
    }
    columns: list[Input | Output] = [*model.inputs, *model.outputs]
    if periods := {column.name: column.period for column in columns if column.period}:
        facts["periods"] = periods
    if model.dynamics:
        facts["lags"] = [[lag.column, lag.delay] for lag in model.dynamics.lags]
        facts["drivers"] = model.dynamics.drivers
        if model.dynamics.sample_period is not None:
            facts["sample_period"] = model.dynamics.sample_period
    if stateful:
        facts["state"] = [lag.name for lag in state_entries(State(model))]
    if stateful and model.states:
        facts["resting_state"] = state_row(State(model)).tolist()
    return {key: json.dumps(value) for key, value in facts.items()}


def _add_predict(graph: Graph, program: Program, bare: bool, targets: int) -> None:
    x = _declare(graph, "X", len(program.model.inputs))
    if len(program.readings) < len(program.model.inputs):
        x = _pick(graph, _turn(graph, x), [reading.slot for reading in program.readings], bare)
    x = wrap_inputs(graph, x, [reading.column for reading in program.readings])
    _write_targets(graph, program, add_outputs(graph, program, x, guarded=not bare), targets)
    if not bare:
        _add_status(graph, program, x)


def _add_step(graph: Graph, program: Program, bare: bool, targets: int) -> None:
    state = State(program.model)
    entries, drivers = state_entries(state), len(state.drivers)
    rows = entries + [Lag(name, 0) for name in state.columns]  # of the history, as it grows
    u = _turn(graph, _declare(graph, "U", drivers)) if drivers else ""
    history = _turn(graph, _declare(graph, "STATE", len(entries)))
    if drivers:
        held = u
        if not bare:
            last_good = _pick(graph, history, [rows.index(Lag(name, 1)) for name in state.drivers])
            held = graph("Where", graph("IsNaN", graph("Sub", u, u)), last_good, u)
        history = graph("Concat", history, held, axis=0)
    x = _pick(graph, history, [rows.index(lag) for lag in state.lags_in_use], bare)
    x = wrap_inputs(graph, x, [reading.column for reading in program.readings])
    y = fed = add_outputs(graph, program, x, guarded=not bare)
    if not bare:  # a NaN that the caller wrote into STATE is not fed back, so it ages out
        fed = graph("Where", graph("IsNaN", y), state.resting[drivers:, None], y)
        if read := np.flatnonzero(state.read[:drivers]).tolist():
            given = _pick(graph, u, read)
            y = graph.nan_unless_finite(y, len(state.outputs), given, len(read))
            x = graph.nan_unless_finite(x, len(program.readings), given, len(read))
    _write_targets(graph, program, y, targets)
    if not bare:
        _add_status(graph, program, x)
    shifted = [rows.index(Lag(lag.column, lag.delay - 1)) for lag in entries]
    next_state = _pick(graph, graph("Concat", history, fed, axis=0), shifted)
    _write(graph, "NEXT_STATE", next_state, len(entries))


def _add_status(graph: Graph, program: Program, x: str) -> None:
    """From x, [readings, N], by comparisons: they alone treat NaN alike on every runtime.

    The tests are −x ≤ −low and x ≤ high for each input, and 0 · x ≤ 0. A finite x passes the last
    and at least one of each pair. Any other makes NaN of every row that multiplies it by 0, and so
    passes one test at most. The number of passes therefore tells the status. It is not counted by a
    matrix product, since OpenVINO would then compare in bfloat16.
    """
    columns = [reading.column for reading in program.readings]
    ranges = [_ANY if covers_turn(column) else column.range for column in columns] or [_ANY]
    low, high = np.transpose(ranges)
    signs = np.vstack([-np.eye(len(low)), np.eye(len(low)), np.zeros(len(low))])
    limits = np.concatenate([-low, high, [0.0]])
    passed = graph("LessOrEqual", graph.gemm(signs, x, np.zeros(1)), limits[:, None])
    passes = graph("Cast", passed, to=TensorProto.FLOAT)  # runtimes add floats the quickest
    count = graph("ReduceSum", passes, np.array([0], np.int64), keepdims=0)
    by_count = np.array([INVALID, INVALID, *[OUT_OF_RANGE] * (len(limits) - 2), OK], np.int32)
    graph("Gather", by_count, graph("Cast", count, to=TensorProto.INT32), name="STATUS")
    graph.outputs.append(helper.make_tensor_value_info("STATUS", TensorProto.INT32, ["N"]))


def _pick(graph: Graph, tensor: str, rows: list[int], bare: bool = False) -> str:
    """With no rows, one of zeros, which keeps the size of the batch."""
    picked = graph("Gather", tensor, np.array(rows or [0], np.int64), axis=0)
    if rows or bare:
        return picked
    return graph("Cast", graph("Less", picked, picked), to=TensorProto.FLOAT)


def _declare(graph: Graph, name: str, columns: int) -> str:
    graph.inputs.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, ["N", columns]))
    return name


def _turn(graph: Graph, tensor: str, name: str = "") -> str:
    return graph("Transpose", tensor, perm=[1, 0], name=name)


def _write_targets(graph: Graph, program: Program, outputs: str, targets: int) -> None:
    """Any further outputs are hidden states."""
    hides = targets < len(program.sums)
    _write(graph, "Y", _pick(graph, outputs, [*range(targets)]) if hides else outputs, targets)


def _write(graph: Graph, name: str, tensor: str, columns: int) -> None:
    _turn(graph, tensor, name)
    graph.outputs.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, ["N", columns]))
