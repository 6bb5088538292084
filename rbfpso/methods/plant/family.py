"""What each family of plant models is given, and what it hands to the contest."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from rbfpso.fit.runs import mean_square
from rbfpso.model import Floats, Model


@dataclass(frozen=True, eq=False)
class Candidate:
    """A model, its squared errors on the checks, and the form that its family can fit again."""

    model: Model
    squares: Floats  # [rows, outputs], as `Checks.squares` gives them
    form: Any = None
    fold: int | None = None  # that it has not seen; None once it is fitted to every row

    @cached_property
    def error(self) -> float:
        """The mean square on every check, seen or not."""
        return float(mean_square(self.squares).mean())

    @property
    def size(self) -> tuple[int, bool]:
        """Its nodes, and whether it is curved at all. A linear model comes first."""
        network = self.model.network
        return network.nodes, bool(network.nodes or np.max(network.degrees) > 1)


Search = Callable[[], list[Candidate]]


class Family(Protocol):
    def searches(self) -> list[Search]:
        """Independent pieces of work, each of which fits candidates without one fold."""

    def refitted(self, rivals: Sequence[Candidate]) -> list[Candidate]:
        """Models that are fitted to every row, starting from these candidates."""
