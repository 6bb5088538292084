"""The settings of one training run, shared by the command and by `rbfpso.train`."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Literal

from rbfpso.errors import RbfpsoError
from rbfpso.limits import MAX_LAG, MAX_NODES

METHODS = (
    "auto",
    "two-stage",
    "ipso-rols",
    "forward-pso",
    "tss",
    "ols",
    "ols-loo",
    "rols",
    "ols-dopt",
)
MIN_NODES = 3
DEFAULT_MAX_NODES = 15

_WHOLE_NUMBERS = {
    "nodes": (1, MAX_NODES),
    "max_nodes": (1, MAX_NODES),
    "max_params": (1, 1_000_000),
    "swarm": (2, 10_000),
    "iterations": (1, 100_000),
    "passes": (0, 1_000),
    "horizon": (1, MAX_LAG * 1_000),
    "seed": (0, 2**63 - 1),
    "jobs": (1, 1_024),
}


@dataclass(frozen=True)
class Options:
    """None leaves the choice to the method. `goal` is an RMSE for every target, or by name."""

    method: str = "auto"
    nodes: int | None = None
    max_nodes: int | None = None
    max_params: int | None = None
    goal: float | Mapping[str, float] | None = None
    swarm: int | None = None
    iterations: int | None = None
    passes: int | None = None
    width: float | None = None
    lags: Mapping[str, Sequence[int]] | Literal["auto"] | None = None
    horizon: int | None = None
    sample_period: float | None = None
    seed: int = 0
    jobs: int | None = None

    def __post_init__(self) -> None:
        if self.method not in METHODS:
            raise RbfpsoError(f"unknown method {self.method!r}; choose from {', '.join(METHODS)}")
        for name, (low, high) in _WHOLE_NUMBERS.items():
            value = getattr(self, name)
            if value is not None and not (
                isinstance(value, Integral) and low <= int(value) <= high
            ):
                raise RbfpsoError(
                    f"{_flag(name)} takes a whole number from {low} to {high:,}, not {value!r}"
                )
        goals = self.goal.values() if isinstance(self.goal, Mapping) else [self.goal]
        positives = [("width", self.width), ("sample_period", self.sample_period)]
        for name, value in [*positives, *(("goal", goal) for goal in goals)]:
            if value is not None and not (isinstance(value, Real) and 0 < float(value) < math.inf):
                raise RbfpsoError(f"{_flag(name)} takes a positive number, not {value!r}")
        if self.nodes and self.max_nodes and self.nodes > self.max_nodes:
            raise RbfpsoError(f"--nodes {self.nodes} is more than --max-nodes {self.max_nodes}")
        for name in ("horizon", "sample_period"):
            if self.lags is None and getattr(self, name) is not None:
                raise RbfpsoError(f"{_flag(name)} needs --lags")

    @property
    def node_range(self) -> range:
        """The sizes that a method may choose from."""
        if self.nodes is not None:
            return range(self.nodes, self.nodes + 1)
        most = self.max_nodes or DEFAULT_MAX_NODES
        return range(min(MIN_NODES, most), most + 1)


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")
