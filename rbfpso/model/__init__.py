"""The Model, its stages and its file. This is all that an exporter is given."""

from rbfpso.model.bells import BELLS
from rbfpso.model.curves import Curve, Derived, Phase
from rbfpso.model.dynamics import Dynamics, Lag
from rbfpso.model.model import FLOAT_TOLERANCE, MAX_CONDITION, Model, load
from rbfpso.model.network import Network
from rbfpso.model.report import Report, Setting, SizePoint, Source, StepResponse
from rbfpso.model.scaling import (
    INVALID,
    OK,
    OUT_OF_RANGE,
    SCALED_LIMIT,
    Input,
    InputStage,
    Output,
    OutputStage,
    Pin,
)
from rbfpso.model.stage import Flags, Floats, Ints, Reals, Stage, Statuses
from rbfpso.model.state import State
from rbfpso.model.tail import Monomial
from rbfpso.model.transforms import IDENTITY, LOGARITHM, TRANSFORMS, Transform
from rbfpso.model.usage import Budget, Conventions
from rbfpso.names import find_column

__all__ = [
    "BELLS",
    "FLOAT_TOLERANCE",
    "IDENTITY",
    "INVALID",
    "LOGARITHM",
    "MAX_CONDITION",
    "OK",
    "OUT_OF_RANGE",
    "SCALED_LIMIT",
    "TRANSFORMS",
    "Budget",
    "Conventions",
    "Curve",
    "Derived",
    "Dynamics",
    "Flags",
    "Floats",
    "Input",
    "InputStage",
    "Ints",
    "Lag",
    "Model",
    "Monomial",
    "Network",
    "Output",
    "OutputStage",
    "Phase",
    "Pin",
    "Reals",
    "Report",
    "Setting",
    "SizePoint",
    "Source",
    "Stage",
    "State",
    "Statuses",
    "StepResponse",
    "Transform",
    "find_column",
    "load",
]
