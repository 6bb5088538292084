"""What a search may do: its settings, and the sizes and costs that the options and data allow."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, partial
from operator import attrgetter
from typing import Any, Self

import numpy as np

from rbfpso.errors import NoRoomError
from rbfpso.exporters import cost
from rbfpso.fit.swarm import Swarm
from rbfpso.model import Model
from rbfpso.model.bells import BellName
from rbfpso.options import Options

_WORTH_IN_A_BUDGET = 0.1  # of the usual: enough to drop only what does nothing


@dataclass(frozen=True)
class Settings:
    """The choices that shape a result. `benchmarks/ablation.py` measures the main ones."""

    # What a network may hold.
    bell: BellName = "compact"  # as accurate as the Gaussian, and needs no exponential
    degree: int = 8  # of the tail: past it, float32 monomials are too much alike
    mixes: bool = True  # whether a feature may be a sum of inputs
    parameters_per_value: float = 0.75  # more could not be told apart from noise

    # Growth. More is offered than will stay, since pruning takes back what does not pay.
    new_terms: int = 12  # with each node
    new_monomials: int = 4  # with each node
    least_gain: float = 4.0  # in noise variances: a monomial must promise a z-score of 2
    swarm: Swarm = field(default=Swarm(24, 6))  # it only has to place a node, which is then tuned

    # Pruning.
    strictness: float = 0.5  # of the evidence's threshold: a weak term often pays once others join
    luck: float = 1.0  # times ln(inputs) for each factor: a monomial was the best of that many
    worth: float = 2.5e-4  # the share of the mean square error that a term's cycles must take off

    # The starts.
    starts: int = 4
    patience: int = 3  # a start ends after this many steps of growth in a row...
    progress: float = 0.98  # ...that leave more than this share of its error
    singly: int = 5  # nodes that a start adds one at a time; pairs then save a third of its time
    effort: int = 16  # steps of growth; those that the plan leaves no room for replace nodes
    passes: int = 1  # scales the number of those replacements

    # The final refit.
    overshoot: int = 2  # nodes: growing past a size and shrinking back finds a better network
    distillation: float = 10.0  # the weight of made-up rows against measured ones, at most
    trades: int = 60  # of parts for others, under a chip's budget; fewer for a large model


@dataclass(frozen=True)
class PartPrices:
    """What one more of each part adds to some cost."""

    term: float
    mix: float
    monomial: float
    input: float = 0.0
    transform: float = 0.0  # of an input

    @classmethod
    def on(cls, chip: str, kind: str, scale: float = 1.0) -> Self:
        """`kind` is cycles, instructions or flash."""
        parts = (getattr(cost.prices(chip), part.name) for part in fields(cls))
        return cls(*(scale * getattr(part, kind) for part in parts))


PARAMETERS = PartPrices(term=2, mix=1, monomial=1)


@dataclass(frozen=True)
class CostLimit:
    """A cost that no model may pass, and the option that sets it.

    Measuring a chip's cost means writing the model's code, which takes longer than a step of the
    search. So the cost can be `counted` from the prices of the parts instead. Once there is a
    `remainder`, that is how it is measured: it is what the count missed in some similar model.
    """

    option: str
    most: int
    measured: Callable[[Model], int]
    prices: PartPrices
    counted: Callable[[Model], float] | None = None
    remainder: float | None = None

    def measure(self, model: Model) -> float:
        if self.counted is None or self.remainder is None:
            return self.measured(model)
        return round(self.counted(model) + self.remainder, 6)

    def counting_from(self, model: Model) -> Self:
        """Exact for this model, and quick for any."""
        if self.counted is None:
            return self
        return replace(self, remainder=self.measured(model) - self.counted(model))


def chip_limits(options: Options) -> list[CostLimit]:
    chip = str(options.mcu)
    ceiling = _Ceiling(chip)
    given = {
        "cycles": options.max_cycles,
        "instructions": options.max_instructions,
        "flash": options.max_flash,
    }
    return [
        CostLimit(
            f"--max-{kind}",
            most,
            partial(ceiling, kind),
            PartPrices.on(chip, kind),
            partial(_sum_of_parts, chip, kind),
        )
        for kind, most in given.items()
        if most is not None
    ]


class _Ceiling:
    """A model's greatest costs on a chip. The last model's are kept, since each limit asks."""

    def __init__(self, chip: str) -> None:
        self._chip = chip
        self._last: tuple[Model, cost.Cost] | None = None

    def __call__(self, kind: str, model: Model) -> int:
        if self._last is None or self._last[0] is not model:
            # An integer core is taken to be 16-bit, until the model has the errors that decide it.
            rated = any(column.rmse or column.max_error for column in model.outputs)
            self._last = model, cost.ceiling(model, self._chip, narrow=not rated)
        return math.ceil(getattr(self._last[1], kind))


def _sum_of_parts(chip: str, kind: str, model: Model) -> float:
    network, prices = model.network, cost.prices(chip)
    transformed = [not column.transform.linear for column in model.inputs]
    parts = [
        (prices.input, network.used_inputs.sum()),
        (prices.transform, (network.used_inputs & transformed).sum()),
        (prices.curve, network.used_variables[network.n_inputs :].sum()),
        (prices.mix, np.count_nonzero(network.feature_map) - len(network.feature_map)),
        (prices.node, network.weights.size),
        (prices.term, network.terms.sum()),
        (prices.monomial, np.count_nonzero(network.coefficients)),
    ]
    return float(sum(getattr(price, kind) * count for price, count in parts))


@dataclass(frozen=True)
class Plan:
    """`sizes` are in nodes.

    `prices` and `cost` are the chip's cycles over those of one term of a node, so that
    `Settings.worth` means the same on a slow chip as on a fast one.
    """

    sizes: range
    limits: tuple[CostLimit, ...]
    chip: str
    settings: Settings
    thrifty: bool = True  # false where the user gave a budget, which is there to be spent

    @classmethod
    def of(
        cls, options: Options, distinct_rows: int, targets: int, settings: Settings | None = None
    ) -> Self:
        settings = settings or Settings()
        swarm = settings.swarm.resized(options.swarm, options.iterations)
        passes = settings.passes if options.passes is None else options.passes
        leanest_node, least = 2 + targets, options.nodes or 0  # a centre, a width and its weights
        # However few the rows, the nodes that were asked for get two terms each.
        budget = max(
            int(settings.parameters_per_value * distinct_rows * targets),
            max(least, 1) * (leanest_node + 2) + targets,
        )
        budget = min(budget, options.max_params or budget)
        most = min((budget - targets) // leanest_node, options.most_nodes)
        if most < least:
            raise NoRoomError(
                f"--max-params {budget} is too few: a {least}-node network has at least "
                f"{least * leanest_node + targets} parameters"
            )
        limits = (
            CostLimit("--max-params", budget, attrgetter("parameters"), PARAMETERS),
            *chip_limits(options),
        )
        thrifty = not (options.max_params or chip_limits(options))
        worth = settings.worth * (1 if thrifty else _WORTH_IN_A_BUDGET)
        singly = settings.singly if options.goal is None else most  # a goal needs every size
        # On a chip, the final refit's trades make better use of the time than the starts do.
        effort = settings.effort // 2 if chip_limits(options) else settings.effort
        settings = replace(
            settings, singly=singly, swarm=swarm, passes=passes, worth=worth, effort=effort
        )
        return cls(
            range(least, most + 1), limits, options.mcu or cost.FLOAT_CHIP, settings, thrifty
        )

    def with_settings(self, **settings: Any) -> Self:
        return replace(self, settings=replace(self.settings, **settings))

    def with_most_parameters(self, most: int) -> Self:
        parameters, *of_the_chip = self.limits
        return replace(self, limits=(replace(parameters, most=most), *of_the_chip))

    @property
    def on_a_chip(self) -> bool:
        """Whether it has a limit on cycles, instructions or flash."""
        return len(self.limits) > 1

    @property
    def share_of_a_transform(self) -> float:
        """The greatest share of any limit that an input's transform takes."""
        return max(limit.prices.transform / limit.most for limit in self.limits)

    @cached_property
    def prices(self) -> PartPrices:
        return PartPrices.on(self.chip, "cycles", 1 / cost.prices(self.chip).term.cycles)

    def cost(self, model: Model) -> float:
        """About how long a call takes: enough to rank models by, and quick to count."""
        return _sum_of_parts(self.chip, "cycles", model) / cost.prices(self.chip).term.cycles

    def counting_from(self, model: Model) -> Self:
        """With limits that are quick to check, and exact only for this model: see `CostLimit`."""
        return replace(self, limits=tuple(limit.counting_from(model) for limit in self.limits))

    def passed(self, model: Model) -> tuple[CostLimit, float] | None:
        """The limit that the model passes by the greatest share, and by how much, if any."""
        excesses = [(limit, limit.measure(model) - limit.most) for limit in self.limits]
        worst = max(excesses, key=lambda pair: pair[1] / pair[0].most)
        return worst if worst[1] > 0 else None

    def refusal(self) -> NoRoomError:
        """For when no model of the sizes asked for is within the limits."""
        limits = " or ".join(
            f"{each.option} {each.most}" for each in self.limits[1:] or self.limits
        )
        return NoRoomError(f"{limits} is too few for a model of {self.sizes[0]} nodes")

    def widened(self, share: float) -> Self:
        """With this share more of every limit."""
        limits = (replace(limit, most=int(limit.most * (1 + share))) for limit in self.limits)
        return replace(self, limits=tuple(limits))
