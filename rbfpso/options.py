"""Every option of training, declared once for the command, `rbfpso.train` and the estimator."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, fields
from numbers import Integral, Real
from typing import Any, Literal, get_args

from rbfpso.errors import RbfpsoError
from rbfpso.limits import MAX_LAG, MAX_NODES, MAX_STATES, Chip
from rbfpso.names import find_column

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
CHIPS = get_args(Chip)
DEFAULT_MAX_NODES = 15

Names = str | Sequence[str]
ByTarget = float | Mapping[str, float]  # one value for every target, or one for each of some
Point = Mapping[str, float]  # a value for each of some columns


class Share(float):
    """A limit on the error as a share of the reading: "1%" is Share(0.01)."""

    def __repr__(self) -> str:
        return f"{100 * self:g}%"

    __str__ = __repr__


def limit(given: float | str) -> float:
    """A number, or a Share for a text such as "1%". Any other text is a ValueError."""
    if not isinstance(given, str):
        return given
    text = given.strip()
    return Share(float(text[:-1]) / 100) if text.endswith("%") else float(text)


def limits_by_name(given: ByTarget, targets: Sequence[str]) -> dict[str, float]:
    """An option's limit for each target that it covers, under that target's exact name."""
    if not isinstance(given, Mapping):
        return dict.fromkeys(targets, given)
    return {targets[find_column(str(name), targets)]: size for name, size in given.items()}


def checked_limits(name: str, given: Any) -> Any:
    """One limit or a mapping of them, each as a positive number or a Share."""
    if isinstance(given, Mapping):
        return {column: checked_limits(name, value) for column, value in given.items()}
    with suppress(ValueError):
        given = limit(given)
    require_positive(name, given)
    return given


@dataclass(frozen=True)
class Syntax:
    """How an option is typed and checked. A float is positive, unless there are `many`."""

    metavar: str
    help: str
    type: type = str
    many: bool = False  # whether the command takes it more than once
    within: tuple[int, int] | None = None
    choices: tuple[str, ...] = ()
    needs: str = ""  # the option without which this one means nothing


def option(metavar: str, help: str, default: Any = None, **syntax: Any) -> Any:
    """A dataclass field that the command line is built from."""
    return field(default=default, metadata={"syntax": Syntax(metavar, help, **syntax)})


def _whole(metavar: str, help: str, low: int, high: int, **more: Any) -> Any:
    return option(metavar, help, type=int, within=(low, high), **more)


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def check(options: Any) -> None:
    """Refuse a value that its field's Syntax does not allow."""
    for each in fields(options):
        value, syntax, name = getattr(options, each.name), each.metadata["syntax"], flag(each.name)
        if value is None:
            continue
        if syntax.needs and getattr(options, syntax.needs) is None:
            raise RbfpsoError(f"{name} needs {flag(syntax.needs)}")
        if syntax.choices and value not in syntax.choices:
            raise RbfpsoError(
                f"{name} is one of {', '.join(map(repr, syntax.choices))}, not {value!r}"
            )
        if syntax.within:
            low, high = syntax.within
            if not (isinstance(value, Integral) and low <= int(value) <= high):
                raise RbfpsoError(
                    f"{name} takes a whole number from {low} to {high:,}, not {value!r}"
                )
        if syntax.type is float and not syntax.many:
            require_positive(each.name, value)


def require_positive(name: str, value: object) -> None:
    if not (isinstance(value, Real) and 0 < float(value) < math.inf):
        raise RbfpsoError(f"{flag(name)} takes a positive number, not {value!r}")


@dataclass(kw_only=True, eq=False, repr=False)
class NetworkOptions:
    """The options that the estimator shares. None leaves it to the method."""

    method: str = option("M", f"{', '.join(METHODS)}.  [default: auto]", "auto", choices=METHODS)
    nodes: int | None = _whole(
        "N", "Exactly N nodes; 0 for a curve, a polynomial or a linear plant.", 0, MAX_NODES
    )
    max_nodes: int | None = _whole(
        "N", f"At most N nodes.  [default: {DEFAULT_MAX_NODES}]", 0, MAX_NODES
    )
    max_params: int | None = _whole("P", "At most P parameters.", 1, 10**6)
    goal: ByTarget | None = option(
        "[COL=]RMSE", "The smallest model this good; 1% is of the reading.", many=True
    )
    max_error: ByTarget | None = option(
        "[COL=]E", "The smallest model whose worst error is within E, or E%.", many=True
    )
    increasing: Names = option("[TARGET:]COL", "Never fall with this input.", (), many=True)
    decreasing: Names = option("[TARGET:]COL", "Never rise with this input.", (), many=True)
    bounds: Mapping[str, tuple[float | None, float | None]] | None = option(
        "COL=LO:HI", "An output never leaves these; either may be empty.", many=True
    )
    angle: Mapping[str, float] | None = option(
        "COL=PERIOD", "An input or a target that wraps. Repeatable.", many=True
    )
    through: Point | Sequence[Point] = option(
        "A=a,Y=y", "Meet this point exactly; an input left out means all its values.", (), many=True
    )
    mcu: Chip | None = option("CHIP", f"The chip to train for: {', '.join(CHIPS)}.", choices=CHIPS)
    max_cycles: int | None = _whole("N", "Of one call.", 1, 10**9, needs="mcu")
    max_instructions: int | None = _whole("N", "A call; cycles on AVR.", 1, 10**9, needs="mcu")
    max_flash: int | None = _whole("BYTES", "Of the exported code.", 1, 10**9, needs="mcu")
    keep_outliers: bool = option("", "Set no row or sample aside.", False, type=bool)
    keep: float | Sequence[float] = option(
        "VALUE", "A far-off value that is real data.", (), type=float, many=True
    )
    swarm: int | None = _whole("S", "Particles in a swarm.", 2, 10_000)
    iterations: int | None = _whole("I", "Updates of a swarm.", 1, 100_000)
    passes: int | None = _whole("K", "Refinement passes.", 0, 1_000)
    width: float | None = option("W", "For a method whose nodes share one width.", type=float)


@dataclass(kw_only=True, eq=False)
class Options(NetworkOptions):
    """All the options of one training run, but for those on how to read a file."""

    target: Names = option("COL", "Repeatable.  [default: the last numeric column]", (), many=True)
    inputs: Names | None = option("A,B", "[default: every other numeric column]", many=True)
    ignore: Names = option("A,B", "Columns that are not inputs.", (), many=True)
    weight: Any = option("COL", "Each row's weight.")
    unit: Any = option("COL", "The unit of a production run that each row was measured on.")
    lags: Mapping[str, Sequence[int]] | Literal["auto"] | None = option(
        "COL=1-3|auto", "Past samples as inputs. Repeatable.", many=True
    )
    time: Any = option("COL", "The time column; or none, if the rows are not a time series.")
    run: Any = option("COL", "Each of its values is a recording of its own.", needs="lags")
    sample_period: float | None = option("T", "The time between samples.", type=float, needs="lags")
    horizon: int | None = _whole("H", "Fit for H steps ahead.", 1, MAX_LAG * 1_000, needs="lags")
    states: int | None = _whole(
        "N", "Exactly N hidden states; 0 for delayed samples alone.", 0, MAX_STATES, needs="lags"
    )
    seed: int = _whole("N", "[default: 0]", 0, 2**63 - 1, default=0)
    jobs: int | None = _whole("N", "Cores to use; the result is the same.", 1, 1_024)

    def __post_init__(self) -> None:
        check(self)
        for name in ("goal", "max_error"):
            if (given := getattr(self, name)) is not None:
                setattr(self, name, checked_limits(name, given))
        if self.nodes and self.max_nodes is not None and self.nodes > self.max_nodes:
            raise RbfpsoError(f"--nodes {self.nodes} is more than --max-nodes {self.max_nodes}")
        if self.method != "auto" and self.most_nodes == 0:
            raise RbfpsoError(f"--method {self.method} needs nodes; only auto can do without")
        if not (self.lags in (None, "auto") or (isinstance(self.lags, Mapping) and self.lags)):
            raise RbfpsoError(f"lags is 'auto' or like {{'y': [1, 2]}}, not {self.lags!r}")

    def given(self, *names: str) -> list[str]:
        """Those of these options that have a value, other than an empty list of them."""
        values = {name: getattr(self, name) for name in names}
        return [
            name
            for name, value in values.items()
            if value is not None and not (isinstance(value, list | tuple | dict) and not value)
        ]

    @property
    def most_nodes(self) -> int:
        return next(n for n in (self.nodes, self.max_nodes, DEFAULT_MAX_NODES) if n is not None)

    @property
    def lagged_columns(self) -> list[str] | None:
        """The columns that `lags` names, or None for a model without lags."""
        if self.lags is None:
            return None
        return [] if self.lags == "auto" else list(map(str, self.lags))
