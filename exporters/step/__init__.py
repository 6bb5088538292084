"""A plant's calls as Routines, for the C header. `rbfpso/model/state.py` is their twin in Python.

layout.py     the state's members, and arithmetic on them
stepping.py   init and step
observing.py  observe, correct and residuals
wrappers.py   the calls that only convert: the integer ones, and those that hide the states
prices.py     what the cost model counts
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from rbfpso.exporters.integer.formats import Units
from rbfpso.exporters.routine import Routine
from rbfpso.exporters.step import observing, stepping, wrappers
from rbfpso.exporters.step.layout import Layout
from rbfpso.exporters.step.prices import priced_parts
from rbfpso.model import Model

__all__ = [
    "STATES_AND_TARGETS",
    "TARGETS_ALONE",
    "Plant",
    "priced_parts",
    "with_state_decimals",
]

_CALLS = {
    "init": stepping.init,
    "step": stepping.step,
    "observe": observing.observe,
    "correct": observing.correct,
    "residuals": observing.residuals,
}


@dataclass(frozen=True)
class FlatNames:
    """What the header calls the functions of `model.flat`, and the number of their outputs."""

    predict: str
    jacobian: str
    count: str


TARGETS_ALONE = FlatNames("predict", "jacobian", "N_OUTPUTS")
STATES_AND_TARGETS = FlatNames("transition", "transition_jacobian", "N_RESULTS")


class Plant(Layout):
    """What the templates are given: the layout, and the body of each call by its name."""

    def call(self, name: str) -> Routine:
        return _CALLS[name](self)

    def integer_call(self, name: str, units: Units) -> Routine:
        return wrappers.integer_call(self, name, units)

    def targets_call(self, name: str) -> Routine:
        return wrappers.targets_call(self, name)


def with_state_decimals(model: Model, decimals: Mapping[str, int]) -> dict[str, int]:
    """No user measures a hidden state, so it gets as many decimals as a float would keep."""
    places = {
        state.name: math.floor(math.log10(2**24 / max(map(abs, state.range))))
        for state in model.states
    }
    return {**places, **decimals}
