"""What each family of plant models is given, and what it hands to the contest."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np

from rbfpso.fit.runs import mean_square
from rbfpso.model import Floats, Model


class Size(NamedTuple):
    """In order: a linear model, a polynomial, and then networks by their nodes."""

    nodes: int
    curved: bool


@dataclass(frozen=True, eq=False)
class Candidate:
    """A model, its squared errors on the checks, and the form that its family can fit again."""

    model: Model
    squares: Floats  # [rows, outputs], as `Checks.squares` gives them
    form: Any = None
    fold: int | None = None  # that it has not seen; None once it is fitted to every row
    start: Floats = field(default_factory=lambda: np.zeros(0))  # [states]: as the record begins
    steady: bool = True  # whether its observer starts a run in the first drivers' steady state

    @cached_property
    def error(self) -> float:
        """The mean square on every check, seen or not."""
        return float(mean_square(self.squares).mean())

    @property
    def size(self) -> Size:
        network = self.model.network
        return Size(network.nodes, bool(network.nodes or np.max(network.degrees) > 1))


Search = Callable[[], list[Candidate]]


class Family(Protocol):
    def searches(self) -> list[Search]:
        """Independent pieces of work, each of which fits candidates without one fold."""

    def refitted(self, rivals: Sequence[Candidate]) -> list[Candidate]:
        """Models that are fitted to every row, starting from these candidates."""

    def as_shipped(self, candidate: Candidate) -> list[Candidate]:
        """With the errors that a user's runs would have, for each way in which they could start."""
        return [candidate]
