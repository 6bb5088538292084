"""model.json: readable, exact, validated on load and written atomically."""

import json
import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from rbfpso.atomic import atomic_write
from rbfpso.errors import RbfpsoError
from rbfpso.limits import MAX_MODEL_BYTES
from rbfpso.model import schema
from rbfpso.model.curves import Curve, Derived
from rbfpso.model.dynamics import Dynamics
from rbfpso.model.network import Network
from rbfpso.model.report import Report
from rbfpso.model.scaling import SCALED_LIMIT, Input, InputStage, Output
from rbfpso.model.stage import Floats
from rbfpso.model.transforms import TRANSFORMS, Transform

_LINE_WIDTH = 100
_SCALED_SLACK = 4  # a range only a few float32 steps wide is rounded far outward
_LEAST_PIECE = 1e-30  # the cube of a narrower piece's width could underflow
_PARTS = [field.name for field in fields(schema.Document)[2:]]


def write(model: Mapping[str, Any], path: str | os.PathLike[str]) -> None:
    """Save a Model's fields."""
    content = encode(model)
    _parse(content, "the model to be saved")  # never leave a file that cannot be opened
    with atomic_write(path) as stream:
        stream.write(content)


def encode(model: Mapping[str, Any]) -> bytes:
    """A Model's fields, as the bytes of its file."""
    parts = {name: model[name] for name in _PARTS}
    parts["network"] = _stored(parts["network"])
    if bars := parts["error_bars"]:
        parts["error_bars"] = schema.ErrorBars(bars.outputs, _stored(bars.network))
    document = schema.Document(format=schema.FORMAT, version=schema.VERSION, **parts)
    return _layout(_plain(document)).encode() + b"\n"


def read(path: str | os.PathLike[str]) -> dict[str, Any]:
    """A Model's fields. Error bars come as their outputs and their network."""
    with Path(path).open("rb") as stream:
        return _parse(stream.read(MAX_MODEL_BYTES + 1), str(path))


def _stored(network: Network) -> schema.StoredNetwork:
    nodes = [
        schema.StoredNode(
            [schema.StoredTerm(k, centres[k], widths[k]) for k in np.flatnonzero(kept).tolist()],
            weights,
        )
        for kept, centres, widths, weights in zip(
            network.terms, network.centres, network.widths, network.weights.tolist(), strict=True
        )
    ]
    tail = list(map(schema.StoredMonomial, network.monomials, network.coefficients.tolist()))
    sums = [[schema.Summand(i, w) for i, w in enumerate(row) if w] for row in network.feature_map]
    projection = None if network.projection is None else sums
    derived = tuple(
        schema.StoredVariable(curve=each)
        if isinstance(each, Curve)
        else schema.StoredVariable(phase=each)
        for each in network.derived
    )
    bias = network.bias.tolist()
    return schema.StoredNetwork(network.bell, nodes, bias, tail, projection, derived)


def _plain(value: Any) -> Any:
    """As dicts, lists and numbers, without the fields that are at their default."""
    if is_dataclass(value):
        plain: dict[str, Any] = {}
        for field in fields(value):
            part = getattr(value, field.name)
            if part == field.default:
                continue
            if isinstance(part, Transform):
                plain[part.key] = True
            else:
                plain[field.name] = _plain(part)
        return plain
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return value.item() if isinstance(value, np.generic) else value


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


def _parse(content: bytes, source: str) -> dict[str, Any]:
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
        document = msgspec.convert(_current(tree), schema.Document)
        # Encoding refuses half a surrogate pair, which JSON can spell.
        msgspec.json.encode(document, enc_hook=repr)
        _refuse_unknown(tree, document)
        return _parts(document)
    except ValueError as error:
        raise RbfpsoError(f"{source} is damaged: {error}") from None


def _current(tree: dict[str, Any]) -> dict[str, Any]:
    """The tree, migrated, and with infinity for an error that JSON could only write as null."""
    try:
        report = tree["report"]
        sizes = (size["rmse"] for size in report.get("sizes", ()))
        for errors in [*report["errors"].values(), *sizes]:
            errors[:] = [math.inf if error is None else error for error in errors]
        while migrate := schema.MIGRATIONS.get(tree["version"]):
            migrate(tree)
            tree["version"] += 1
        for column in _columns(tree):
            _read_transform(column)
    except (AttributeError, LookupError, OverflowError, TypeError) as error:
        raise ValueError(f"a part is missing or of the wrong kind: {error}") from None
    return tree


def _columns(tree: dict[str, Any]) -> list[dict[str, Any]]:
    """Every input and output, with the hidden states and the outputs of the error bars."""
    states = (tree.get("dynamics") or {}).get("states", [])
    bars = (tree.get("error_bars") or {}).get("outputs", [])
    return [*tree["inputs"], *tree["outputs"], *states, *bars]


def _read_transform(column: dict[str, Any]) -> None:
    """The file marks a transform by its key, as in "log": true. That becomes the column's field."""
    _require("transform" not in column, "it has the unknown field 'transform'")
    for transform in TRANSFORMS:
        marked = False if transform.linear else column.pop(transform.key, False)
        _require(isinstance(marked, bool), f"{transform.key!r} must be true or false")
        if marked:
            _require("transform" not in column, "a column has two transforms")
            column["transform"] = transform


def _refuse_unknown(tree: Any, parsed: Any) -> None:
    """Ignoring a misspelt stage would give wrong answers."""
    if is_dataclass(parsed):
        for key, item in tree.items():
            _require(key in vars(parsed), f"it has the unknown field {key!r}")
            _refuse_unknown(item, vars(parsed)[key])
    elif isinstance(parsed, list | tuple):
        for item, part in zip(tree, parsed, strict=True):
            _refuse_unknown(item, part)


def _require(condition: object, complaint: str) -> None:
    if not condition:
        raise ValueError(complaint)


def _parts(document: schema.Document) -> dict[str, Any]:
    inputs, outputs = document.inputs, document.outputs
    for columns in (inputs, outputs):
        _require(len({c.name for c in columns}) == len(columns), "two columns share a name")
    for column in inputs:
        _check_input(column)
    states = document.dynamics.states if document.dynamics else ()
    if document.dynamics:
        _check_dynamics(document.dynamics, inputs, outputs + states)
    _check_report(document.report, len(inputs), len(outputs))
    parts = {name: getattr(document, name) for name in _PARTS}
    parts["network"] = _network(document.network, inputs, outputs + states)
    if document.dynamics:
        document.dynamics.check_hidden([c.name for c in outputs], parts["network"].used_inputs)
    if bars := document.error_bars:
        _require(len(bars.outputs) == len(outputs), "each output needs one error bar")
        parts["error_bars"] = bars.outputs, _network(bars.network, inputs, bars.outputs)
    if population := document.population:
        suits = population.suits(len(inputs), *parts["network"].output_weights.shape)
        plain = document.network.bell == "gaussian" and not document.network.projection
        _require(
            suits and plain and not document.dynamics, "the population does not suit the network"
        )
    return parts


def _check_input(column: Input) -> None:
    (low, high), (lowest, highest) = column.range, column.limits
    _require(lowest <= low <= high <= highest, f"the limits of {column.name!r} miss its range")
    _check_values(column, [low, high, lowest, highest, column.offset])
    reach = np.abs(InputStage([column]).scaled(np.array([column.limits]))).max()
    _require(reach <= SCALED_LIMIT * _SCALED_SLACK, f"the scaling of {column.name!r} is wrong")
    _check_turn(column, column.limits)


def _check_turn(column: Input | Output, ends: tuple[float, float]) -> None:
    """An angle's ends are one period apart, as nearly as float32 can hold them."""
    if column.period:
        turn = column.turn_start, column.turn_start + column.period
        slack = 2 * np.finfo(np.float32).eps * np.abs(ends).max()
        whole = np.abs(np.subtract(ends, turn)).max() <= slack
        _require(
            whole and column.transform.linear, f"the turn of the angle {column.name!r} is wrong"
        )


def _check_output(column: Output, inputs: Sequence[Input]) -> None:
    bounds = [bound for bound in column.bounds if bound is not None]
    _require(column.span > 0, f"the range of {column.name!r} is empty")
    _check_values(column, [*column.range, column.offset, *bounds])
    bounded = bounds == sorted(bounds) and (len(bounds) == 2 or column.transform.linear)
    bounded &= not (bounds and column.period)
    _require(bounded, f"the bounds of {column.name!r} are wrong")
    _check_turn(column, column.range)
    known = {*column.increasing, *column.decreasing} <= {each.name for each in inputs}
    _require(known, f"{column.name!r} is monotone in a column that is no input")
    complete = all(len(pin.inputs) == len(inputs) for pin in column.pins)
    _require(complete, f"a pin of {column.name!r} needs a value or null for each input")


def _check_values(column: Input | Output, values: list[float]) -> None:
    exact = np.array(values, np.float32).tolist() == values
    _require(exact, f"a range, limit or offset of {column.name!r} is not a float32 value")
    transform = column.transform
    complaint = f"{column.name!r} has a {transform.name} but is not above {transform.edge:g}"
    _require(transform.admits(min(values)), complaint)


def _network(
    stored: schema.StoredNetwork, inputs: Sequence[Input], outputs: Sequence[Output]
) -> Network:
    for column in outputs:
        _check_output(column, inputs)
    derived = tuple(_derived(each, k) for k, each in enumerate(stored.derived, len(inputs)))
    variables = len(inputs) + len(derived)
    shape = len(stored.nodes), len(stored.projection) if stored.projection else variables
    centres, widths = np.zeros(shape), np.full(shape, np.inf)
    for j, node in enumerate(stored.nodes):
        features = _slots([term.feature for term in node.terms], shape[1], "feature")
        centres[j, features] = [term.centre for term in node.terms]
        widths[j, features] = [term.width for term in node.terms]
    _require(len(stored.bias) == len(outputs), "there must be one bias for each output")
    rows = [node.weights for node in stored.nodes] + [each.weights for each in stored.tail]
    complete = all(len(row) == len(outputs) for row in rows)
    _require(complete, "a node or a monomial needs one weight for each output")
    weights, coefficients = np.split(np.reshape(rows, (-1, len(outputs))), [len(stored.nodes)])
    monomials = tuple(tuple(sorted(each.inputs)) for each in stored.tail)
    _require(len(set(monomials)) == len(monomials), "the tail has one monomial twice")
    _slots(list({i for monomial in monomials for i in monomial}), variables, "input")
    projection = None if stored.projection is None else _matrix(stored.projection, variables)
    bias = np.array(stored.bias)
    return Network(
        centres, widths, weights, bias, monomials, coefficients, projection, stored.bell, derived
    )


def _derived(stored: schema.StoredVariable, earlier_variables: int) -> Derived:
    given = [each for each in (stored.curve, stored.phase) if each]
    _require(len(given) == 1, "a derived variable is one curve or one phase")
    _slots(list(given[0].sources), earlier_variables, "variable")
    if curve := stored.curve:
        pieces = len(curve.knots) - 1
        complete = len(curve.values) == pieces + 1 and len(curve.slopes) in (0, pieces)
        _require(complete, "a curve needs a value for each knot, and two slopes for each piece")
        _require(np.diff(curve.knots).min() > _LEAST_PIECE, "the knots of a curve must rise")
    return given[0]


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


def _check_dynamics(dynamics: Dynamics, inputs: Sequence[Input], outputs: Sequence[Output]) -> None:
    targets = [column.name for column in outputs]
    columns = [*dynamics.drivers, *targets]
    _require(len(set(columns)) == len(columns), "two columns share a name")
    names_agree = [lag.name for lag in dynamics.lags] == [column.name for column in inputs]
    _require(names_agree, "the lags are not the inputs")
    for lag in dynamics.lags:
        _require(lag.column in columns, f"{lag.column!r} is neither a driver nor an output")
        _require(lag.delay or lag.column not in targets, f"the output {lag.column!r} has lag 0")


def _check_report(report: Report, inputs: int, outputs: int) -> None:
    errors = [*report.errors.values(), *(size.rmse for size in report.sizes)]
    _require(all(len(e) == outputs for e in errors), "the report needs one error for each output")
    _require(len(report.importance) in (0, inputs), "the report needs a share for each input")
