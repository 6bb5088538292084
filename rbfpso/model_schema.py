"""Version 1 of model.json, as types that msgspec checks. A released version never changes."""

from typing import Annotated

from msgspec import Meta, Struct

from rbfpso.limits import MAX_FEATURES, MAX_INPUTS, MAX_LAG, MAX_NODES, MAX_TARGETS

FORMAT = "rbfpso-model"
VERSION = 1

_FLOAT32_MAX, _FLOAT32_TINY = 3.4028235e38, 1.1754943e-38

Number = Annotated[float, Meta(ge=-_FLOAT32_MAX, le=_FLOAT32_MAX)]  # so never NaN or infinite
Positive = Annotated[float, Meta(ge=_FLOAT32_TINY, le=_FLOAT32_MAX)]
Count = Annotated[int, Meta(ge=0, le=2**53)]
Name = Annotated[str, Meta(min_length=1)]
Errors = tuple[Annotated[float, Meta(ge=0, le=1.79e308)] | None, ...]  # null: not finite
Setting = bool | int | float | str | list[int | float | str] | dict[str, float] | None


class Part(Struct, forbid_unknown_fields=True, omit_defaults=True):
    """An unknown field is refused: ignoring a misspelt stage would give wrong answers."""


class Input(Part):
    name: Name
    range: tuple[Number, Number]
    limits: tuple[Number, Number]
    offset: Number
    scale: Positive
    log: bool = False


class Output(Part):
    name: Name
    range: tuple[Number, Number]
    offset: Number
    scale: Positive


class Lag(Part):
    column: Name
    delay: Annotated[int, Meta(ge=0, le=MAX_LAG)]


class Dynamics(Part):
    drivers: Annotated[tuple[Name, ...], Meta(max_length=MAX_INPUTS)]
    lags: tuple[Lag, ...]
    sample_period: Positive | None = None


class Summand(Part):
    input: Count
    weight: Number


class Term(Part):
    feature: Count
    centre: Number
    width: Positive


class Node(Part):
    terms: list[Term]
    weights: list[Number]


class Network(Part):
    nodes: Annotated[list[Node], Meta(min_length=1, max_length=MAX_NODES)]
    bias: list[Number]
    linear: list[list[Summand]] | None = None  # a sum for each output
    projection: (  # a sum for each feature
        Annotated[list[list[Summand]], Meta(min_length=1, max_length=MAX_FEATURES)] | None
    ) = None


class Size(Part):
    nodes: Count
    parameters: Count
    rmse: Errors


class Report(Part):
    method: str
    settings: dict[str, Setting]
    rows: Count
    errors: dict[str, Errors]
    sizes: tuple[Size, ...] = ()
    importance: tuple[Number, ...] = ()
    wild_rows: tuple[Count, ...] = ()
    goal_met: bool | None = None
    notes: tuple[str, ...] = ()
    whole_columns: tuple[Name, ...] = ()


class Document(Part, kw_only=True):
    format: str
    version: Annotated[int, Meta(ge=VERSION, le=VERSION)]
    inputs: Annotated[list[Input], Meta(min_length=1, max_length=MAX_INPUTS)]
    outputs: Annotated[list[Output], Meta(min_length=1, max_length=MAX_TARGETS)]
    dynamics: Dynamics | None = None
    report: Report
    network: Network
