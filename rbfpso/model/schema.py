"""The layout of model.json, as types that msgspec checks, and the way up from each older one.

Columns, dynamics and the report are stored as their own dataclasses are declared. So a change to
one of those changes the format: once a version is released, that takes a new one and a migration.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Annotated, Any

from msgspec import Meta

from rbfpso import limits
from rbfpso.model.bells import BellName
from rbfpso.model.curves import Curve, Phase
from rbfpso.model.dynamics import Dynamics
from rbfpso.model.population import Population
from rbfpso.model.report import Report
from rbfpso.model.scaling import Input, Output
from rbfpso.model.stage import Count, Number, Positive
from rbfpso.model.usage import Budget, Conventions

FORMAT = "rbfpso-model"
VERSION = 3

Outputs = Annotated[tuple[Output, ...], Meta(min_length=1, max_length=limits.MAX_TARGETS)]


@dataclass
class Summand:
    input: Count
    weight: Number


@dataclass
class StoredTerm:
    feature: Count
    centre: Number
    width: Positive


@dataclass
class StoredNode:
    terms: list[StoredTerm]
    weights: list[Number]


@dataclass
class StoredMonomial:
    inputs: Annotated[tuple[Count, ...], Meta(min_length=1, max_length=limits.MAX_DEGREE)]
    weights: list[Number]


@dataclass
class StoredVariable:
    """One of the two is given."""

    curve: Curve | None = None
    phase: Phase | None = None


@dataclass
class StoredNetwork:
    bell: BellName
    nodes: Annotated[list[StoredNode], Meta(max_length=limits.MAX_NODES)]
    bias: list[Number]
    tail: Annotated[list[StoredMonomial], Meta(max_length=limits.MAX_MONOMIALS)]
    projection: (  # a sum for each feature
        Annotated[list[list[Summand]], Meta(min_length=1, max_length=limits.MAX_FEATURES)] | None
    ) = None
    derived: Annotated[tuple[StoredVariable, ...], Meta(max_length=limits.MAX_DERIVED)] = ()


@dataclass
class ErrorBars:
    outputs: Outputs
    network: StoredNetwork


@dataclass(kw_only=True)
class Document:
    """Past the first two, each field is the Model's of that name."""

    format: str
    version: Annotated[int, Meta(ge=VERSION, le=VERSION)]
    inputs: Annotated[tuple[Input, ...], Meta(min_length=1, max_length=limits.MAX_INPUTS)]
    outputs: Outputs
    dynamics: Dynamics | None = None
    conventions: Conventions = field(default_factory=Conventions)
    budget: Budget | None = None
    report: Report
    network: StoredNetwork
    error_bars: ErrorBars | None = None
    population: Population | None = None


def _from_version_1(tree: dict[str, Any]) -> None:
    """The linear term becomes a tail, and what exports and readers need leaves the report."""
    network, report, outputs = tree["network"], tree["report"], tree["outputs"]
    rows: dict[int, list[float]] = {}
    sums = network.pop("linear", None) or [[]] * len(outputs)
    for output, summands in zip(range(len(outputs)), sums, strict=True):
        for summand in summands:
            rows.setdefault(summand["input"], [0.0] * len(outputs))[output] += summand["weight"]
    network["tail"] = [{"inputs": [i], "weights": rows[i]} for i in sorted(rows)]
    network["bell"] = "gaussian"
    tree["conventions"] = {
        "missing": list(map(str, report["settings"].get("missing", ()))),
        "time": report["settings"].get("time"),
        "whole_columns": report.pop("whole_columns", ()),
    }
    known = [
        report["errors"].get(kind, [0.0] * len(outputs)) for kind in ("training", "validation")
    ]
    for output, *errors in zip(outputs, *known, strict=False):
        output["rmse"] = min(errors) if math.isfinite(min(errors)) else 0.0


def _from_version_2(tree: dict[str, Any]) -> None:
    """Version 3 only adds keys, and each has a default that means what version 2 did."""


# Each takes a file to the next version.
MIGRATIONS: dict[int, Callable[[dict[str, Any]], None]] = {1: _from_version_1, 2: _from_version_2}
