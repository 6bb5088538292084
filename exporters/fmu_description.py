"""What an FMU says of itself: its variables, and the modelDescription.xml that lists them.

They are numbered in the order of `Variables`: the inputs, the outputs, a plant's starting values,
and last the status.
"""

import uuid
from dataclasses import dataclass, replace
from importlib.metadata import version
from typing import Self
from xml.etree import ElementTree

import numpy as np

from rbfpso.exporters.archive import unused_name, xml_safe
from rbfpso.exporters.c.text import MARK
from rbfpso.model import Model, State
from rbfpso.model.columns import columns_of
from rbfpso.model.record import fingerprint

SOURCE = "fmu.c"
_DEFAULT_SAMPLES = 1000  # how long an importer runs a plant, unless it is told


@dataclass(frozen=True)
class Variables:
    """Their names. Those that are not the user's own give way to those that are."""

    inputs: list[str]
    outputs: list[str]
    starts: list[str]
    status: str

    @classmethod
    def of(cls, model: Model) -> Self:
        taken: list[str] = []
        inputs = [unused_name(xml_safe(name), taken) for name in model.given_names]
        outputs = [unused_name(xml_safe(name), taken) for name in model.output_names]
        starts = [unused_name(f"{name}_start", taken) for name in outputs if model.dynamics]
        return cls(inputs, outputs, starts, unused_name("status", taken))


def guid(model: Model) -> str:
    """It changes with what the model computes, and ties the description to the library."""
    identity = f"rbfpso {fingerprint(model)} {sample_period(model)}"
    return f"{{{uuid.uuid5(uuid.NAMESPACE_OID, identity)}}}"


def sample_period(model: Model) -> float:
    """A recording that had no time column has one sample in each unit of time."""
    return float((model.dynamics and model.dynamics.sample_period) or 1)


def feeds_through(model: Model) -> bool:
    """Whether an input can change a target within its own sample, and not just a hidden state."""
    if model.dynamics is None:
        return True
    network, targets = model.network, len(model.outputs)
    in_a_target = network.weights[:, :targets].any(axis=1, keepdims=True)
    of_targets = replace(
        network,
        widths=np.where(in_a_target, network.widths, np.inf),
        coefficients=network.coefficients * (np.arange(len(network.bias)) < targets),
    )
    return any(lag.delay == 0 for lag in np.array(model.dynamics.lags)[of_targets.used_inputs])


def start_values(model: Model) -> list[float]:
    """Of each real variable. The inputs start in the middle of their ranges."""
    outputs = [float(column.offset) for column in model.outputs]
    if model.dynamics:
        return [*State(model).resting[: len(model.given_names)].tolist(), *outputs, *outputs]
    return [*(float(column.offset) for column in model.inputs), *outputs]


def description(model: Model, name: str) -> bytes:
    root = ElementTree.Element(
        "fmiModelDescription",
        fmiVersion="2.0",
        modelName=name,
        guid=guid(model),
        description=f"{MARK}. Fingerprint {fingerprint(model):08X}.",
        generationTool=f"rbfpso {version('rbfpso')}",
        variableNamingConvention="flat",
    )
    add = ElementTree.SubElement
    abilities = ("canHandleVariableCommunicationStepSize", "canGetAndSetFMUstate")
    flags = dict.fromkeys((*abilities, "canNotUseMemoryManagementFunctions"), "true")
    files = add(add(root, "CoSimulation", flags, modelIdentifier=name), "SourceFiles")
    add(files, "File", name=SOURCE)
    if model.dynamics:
        period = sample_period(model)
        times = {"startTime": 0.0, "stopTime": _DEFAULT_SAMPLES * period, "stepSize": period}
        add(root, "DefaultExperiment", {key: repr(value) for key, value in times.items()})

    variables, starts = add(root, "ModelVariables"), start_values(model)

    def declare(name: str, causality: str, variability: str, kind: str, about: str) -> None:
        place = len(variables)
        role = {"causality": causality, "variability": variability, "description": about}
        variable = add(variables, "ScalarVariable", role, name=name, valueReference=str(place))
        add(variable, kind, {} if causality == "output" else {"start": repr(starts[place])})

    names, ranges = Variables.of(model), _training_ranges(model)
    varies = "discrete" if model.dynamics else "continuous"
    for each, column in zip(names.inputs, model.given_names, strict=True):
        declare(each, "input", "continuous", "Real", ranges.get(column, "It is not used."))
    for each, column in zip(names.outputs, model.output_names, strict=True):
        declare(each, "output", varies, "Real", ranges[column])
    for each in names.starts:
        declare(each, "parameter", "fixed", "Real", "The output's value before the first sample.")
    meaning = "0: in range. 1: an input is outside its training range. 2: one is not finite."
    declare(names.status, "output", "discrete", "Integer", meaning)

    structure = add(root, "ModelStructure")
    outputs = [k for k, each in enumerate(variables, 1) if each.get("causality") == "output"]
    for listing in (add(structure, "Outputs"), add(structure, "InitialUnknowns")):
        for index in outputs:
            unknown = add(listing, "Unknown", index=str(index))
            # An importer can then close a loop round the plant. The status always reads the inputs.
            if listing.tag == "Outputs" and not feeds_through(model) and index != outputs[-1]:
                unknown.set("dependencies", "")
    ElementTree.indent(root)
    return ElementTree.tostring(root, "UTF-8", xml_declaration=True)


def _training_ranges(model: Model) -> dict[str, str]:
    ranges = {column.name: column.range for column in columns_of(model)}
    ranges |= State(model).ranges if model.dynamics else {}
    return {name: f"Trained from {low:g} to {high:g}." for name, (low, high) in ranges.items()}
