"""A Model as an ONNX graph: which kinds of graph there are, and the metadata."""

import json
from typing import Any

import onnx
from onnx import helper

from rbfpso.errors import RbfpsoError
from rbfpso.exporters.onnx.arithmetic import add_outputs
from rbfpso.exporters.onnx.builder import Graph
from rbfpso.exporters.onnx.curves import wrap_inputs
from rbfpso.exporters.onnx.observer import ObservedStep, observed_state_names
from rbfpso.exporters.onnx.status import add_status
from rbfpso.exporters.onnx.step import Step, state_entries, state_row
from rbfpso.exporters.program import Program
from rbfpso.exporters.tolerance import require_conditioned
from rbfpso.model import Input, Model, Output, State

_DESCRIPTION = "An RBF network in the user's own units; names and ranges are in the metadata."
_STATUSES = (
    " STATUS is 0 in range, 1 out of range (inputs are clamped), 2 for a non-finite input (Y is "
    "NaN)."
)


def to_onnx(
    model: Model, *, stateful: bool = False, observer: bool = False, bare: bool = False
) -> onnx.ModelProto:
    """X -> Y, STATUS; or with `stateful`, one step: U, STATE -> Y, STATUS, NEXT_STATE.

    With `observer`, the step also takes MEASURED, the targets, and gives STD.
    A `bare` graph has no STATUS, only plain arithmetic, and needs finite inputs.
    """
    require_conditioned(model)
    if stateful and not model.dynamics:
        raise RbfpsoError("--stateful needs a model trained with --lags")
    if observer and not (model.dynamics and model.dynamics.observer):
        hint = (
            "with --stateful, write a measurement into STATE"
            if model.dynamics
            else "it has no lags"
        )
        raise RbfpsoError(f"this model has no observer: {hint}")
    if observer and bare:
        raise RbfpsoError("--observer cannot be combined with --bare, which takes no NaN")
    graph, program = Graph(), Program.of(model.flat)
    if observer:
        ObservedStep(graph, program, model).add()
    elif stateful:
        Step(graph, program, len(model.outputs), bare).add_free_run()
    else:
        _add_predict(graph, program, bare, len(model.outputs))
    description = _DESCRIPTION if bare else _DESCRIPTION + _STATUSES
    proto = graph.finish(producer_name="rbfpso", doc_string=description)
    helper.set_model_props(proto, metadata(model, stateful, observer))
    return proto


def metadata(model: Model, stateful: bool, observer: bool = False) -> dict[str, str]:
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
    if observer:
        facts["state"] = observed_state_names(model)
    elif stateful:
        facts["state"] = [lag.name for lag in state_entries(State(model))]
        if model.states:
            facts["resting_state"] = state_row(State(model)).tolist()
    return {key: json.dumps(value) for key, value in facts.items()}


def _add_predict(graph: Graph, program: Program, bare: bool, targets: int) -> None:
    x = graph.add_input("X", len(program.model.inputs))
    if len(program.readings) < len(program.model.inputs):
        slots = [reading.slot for reading in program.readings]
        x = graph.pick(graph.by_quantity(x), slots, zeros_if_none=not bare)
    x = wrap_inputs(graph, x, [reading.column for reading in program.readings])
    results = add_outputs(graph, program, x, guarded=not bare)
    graph.add_output("Y", graph.first_rows(results, targets, len(program.sums)), targets)
    if not bare:
        add_status(graph, program, x)
