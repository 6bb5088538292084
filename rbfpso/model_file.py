"""model.json: readable, exact, validated on load and written atomically."""

import json
import math
import os
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from rbfpso import model_schema as schema
from rbfpso.atomic import atomic_write
from rbfpso.errors import RbfpsoError
from rbfpso.limits import MAX_MODEL_BYTES
from rbfpso.model import SCALED_LIMIT, Dynamics, Floats, Input, Lag, Model, Network, Output
from rbfpso.report import Report, SizePoint
from rbfpso.scaling import InputScaler

_LINE_WIDTH = 100
_SCALED_SLACK = 4  # a range only a few float32 steps wide is rounded far outward


def save(model: Model, path: str | os.PathLike[str]) -> None:
    """Write `model`, whole or not at all. The same model always gives the same bytes."""
    content = _layout(_describe(model)).encode() + b"\n"
    _parse(content, "the model to be saved")  # never leave a file that cannot be opened
    with atomic_write(path) as stream:
        stream.write(content)


def load(path: str | os.PathLike[str]) -> Model:
    """Read a model file. It is plain data: nothing in it is ever run."""
    with Path(path).open("rb") as stream:
        return _parse(stream.read(MAX_MODEL_BYTES + 1), str(path))


def _describe(model: Model) -> dict[str, Any]:
    network = model.network
    nodes = [
        schema.Node(
            [schema.Term(k, centres[k], widths[k]) for k in np.flatnonzero(kept).tolist()], weights
        )
        for kept, centres, widths, weights in zip(
            network.terms,
            network.centres.tolist(),
            network.widths.tolist(),
            network.weights.tolist(),
            strict=True,
        )
    ]
    document = schema.Document(
        format=schema.FORMAT,
        version=schema.VERSION,
        inputs=[schema.Input(**vars(column)) for column in model.inputs],
        outputs=[schema.Output(**vars(column)) for column in model.outputs],
        dynamics=schema.Dynamics(**asdict(model.dynamics)) if model.dynamics else None,
        report=schema.Report(**vars(model.report)),
        network=schema.Network(
            nodes,
            network.bias.tolist(),
            None if network.linear is None else _sums(network.linear.T),
            None if network.projection is None else _sums(network.projection),
        ),
    )
    return msgspec.to_builtins(document, enc_hook=lambda numpy_scalar: numpy_scalar.item())


def _sums(matrix: Floats) -> list[list[schema.Summand]]:
    return [[schema.Summand(i, w) for i, w in enumerate(row) if w] for row in matrix.tolist()]


def _layout(value: Any, indent: str = "") -> str:
    """JSON in which a part that is short, or holds only numbers, stays on one line."""
    line = msgspec.json.format(msgspec.json.encode(value), indent=0).decode()
    if len(indent) + len(line) <= _LINE_WIDTH or '"' not in line or isinstance(value, str):
        return line
    inner = indent + "  "
    if isinstance(value, dict):
        parts = [f"{_layout(key)}: {_layout(item, inner)}" for key, item in value.items()]
    else:
        parts = [_layout(item, inner) for item in value]
    return f"{line[0]}\n{inner}" + f",\n{inner}".join(parts) + f"\n{indent}{line[-1]}"


def _parse(content: bytes, source: str) -> Model:
    if len(content) > MAX_MODEL_BYTES:
        raise RbfpsoError(f"{source} passes the limit of {MAX_MODEL_BYTES // 10**6} MB for a model")
    try:
        tree = json.loads(content)
    except RecursionError:
        raise RbfpsoError(f"{source} is not a model file: it is nested too deeply") from None
    except ValueError as error:
        raise RbfpsoError(f"{source} is not a model file, or is damaged: {error}") from None
    if not isinstance(tree, dict) or tree.get("format") != schema.FORMAT:
        raise RbfpsoError(f'{source} is not a model file: it lacks "format": "{schema.FORMAT}"')
    if isinstance(version := tree.get("version"), int) and version > schema.VERSION:
        raise RbfpsoError(
            f"{source} is from a newer rbfpso (file version {version}; this one reads up to "
            f"{schema.VERSION}): upgrade rbfpso"
        )
    try:
        document = msgspec.convert(tree, schema.Document)
        msgspec.json.encode(document)  # refuses half a surrogate pair, which JSON can spell
        return _model(document)
    except ValueError as error:
        raise RbfpsoError(f"{source} is damaged: {error}") from None


def _require(condition: object, complaint: str) -> None:
    if not condition:
        raise ValueError(complaint)


def _model(document: schema.Document) -> Model:
    inputs = tuple(map(_input, document.inputs))
    outputs = tuple(map(_output, document.outputs))
    model = Model(
        inputs,
        outputs,
        _network(document.network, len(inputs), len(outputs)),
        _dynamics(document.dynamics, inputs, outputs) if document.dynamics else None,
        _report(document.report, len(inputs), len(outputs)),
    )
    for names in (model.input_names, model.output_names):
        _require(len(set(names)) == len(names), "two columns share a name")
    return model


def _input(stored: schema.Input) -> Input:
    column = Input(**msgspec.structs.asdict(stored))
    (low, high), (lowest, highest) = column.range, column.limits
    _require(lowest <= low <= high <= highest, f"the limits of {column.name!r} miss its range")
    _require_float32(column.name, [low, high, lowest, highest, column.offset])
    if column.log:
        _require(min(lowest, column.offset) > 0, f"{column.name!r} has a log but is not positive")
    reach = np.abs(InputScaler([column])(np.array([[lowest], [highest]]))).max()
    _require(reach <= SCALED_LIMIT * _SCALED_SLACK, f"the scaling of {column.name!r} is wrong")
    return column


def _output(stored: schema.Output) -> Output:
    column = Output(**msgspec.structs.asdict(stored))
    _require(column.span > 0, f"the range of {column.name!r} is empty")
    _require_float32(column.name, [*column.range, column.offset])
    return column


def _require_float32(name: str, values: list[float]) -> None:
    exact = np.array(values, np.float32).tolist() == values
    _require(exact, f"a range, limit or offset of {name!r} is not a float32 value")


def _network(stored: schema.Network, inputs: int, outputs: int) -> Network:
    shape = len(stored.nodes), len(stored.projection) if stored.projection else inputs
    centres, widths = np.zeros(shape), np.full(shape, np.inf)
    for j, node in enumerate(stored.nodes):
        features = _slots([term.feature for term in node.terms], shape[1], "feature")
        centres[j, features] = [term.centre for term in node.terms]
        widths[j, features] = [term.width for term in node.terms]
        _require(len(node.weights) == outputs, "a node needs one weight for each output")
    _require(len(stored.bias) == outputs, "there must be one bias for each output")
    linear = None
    if stored.linear is not None:
        _require(len(stored.linear) == outputs, "there must be one linear sum for each output")
        linear = _matrix(stored.linear, inputs).T.copy()
    weights = np.array([node.weights for node in stored.nodes])
    projection = None if stored.projection is None else _matrix(stored.projection, inputs)
    return Network(centres, widths, weights, np.array(stored.bias), linear, projection)


def _matrix(sums: list[list[schema.Summand]], inputs: int) -> Floats:
    matrix = np.zeros((len(sums), inputs))
    for row, summands in zip(matrix, sums, strict=True):
        slots = _slots([summand.input for summand in summands], inputs, "input")
        row[slots] = [summand.weight for summand in summands]
    return matrix


def _slots(slots: list[int], count: int, what: str) -> list[int]:
    _require(max(slots, default=0) < count, f"a term reads a {what} beyond the {count} there are")
    _require(len(set(slots)) == len(slots), f"two terms of one sum read the same {what}")
    return slots


def _dynamics(
    stored: schema.Dynamics, inputs: Sequence[Input], outputs: Sequence[Output]
) -> Dynamics:
    lags = tuple(Lag(lag.column, lag.delay) for lag in stored.lags)
    targets = [column.name for column in outputs]
    columns = [*stored.drivers, *targets]
    _require(len(set(columns)) == len(columns), "two columns share a name")
    names_agree = [lag.name for lag in lags] == [column.name for column in inputs]
    _require(names_agree, "the lags are not the inputs")
    for lag in lags:
        _require(lag.column in columns, f"{lag.column!r} is neither a driver nor an output")
        _require(lag.delay or lag.column not in targets, f"the output {lag.column!r} has lag 0")
    return Dynamics(stored.drivers, lags, stored.sample_period)


def _report(stored: schema.Report, inputs: int, outputs: int) -> Report:
    def rmse(values: schema.Errors) -> tuple[float, ...]:
        _require(len(values) == outputs, "the report needs one error for each output")
        return tuple(math.inf if value is None else value for value in values)

    _require(len(stored.importance) in (0, inputs), "the report needs a share for each input")
    fields = msgspec.structs.asdict(stored)
    fields["errors"] = {kind: rmse(values) for kind, values in stored.errors.items()}
    fields["sizes"] = tuple(SizePoint(s.nodes, s.parameters, rmse(s.rmse)) for s in stored.sizes)
    return Report(**fields)
