"""What training leaves on record. It is only ever shown: no prediction or export reads it."""

from dataclasses import dataclass, field

from rbfpso.model.stage import Count, Error, Name, Number

Setting = bool | int | float | str | list[int | float | str] | dict[str, float] | None


@dataclass(frozen=True)
class SizePoint:
    """One network size that training tried, with its estimated RMSE on new data, by output."""

    nodes: Count
    parameters: Count
    rmse: tuple[Error, ...]


@dataclass(frozen=True)
class StepResponse:
    """How an output answers a small step in a driver from `level`, with every driver at its mean.

    Times are in the sample period's unit, or else in samples. An output that does not settle has a
    `rate`, its change per unit of the step and of time, in place of a gain. The standard error of
    either is its `deviation`. An unstable one has only the size of its largest `pole`.
    """

    input: Name
    output: Name
    level: Number
    gain: float | None = None
    rate: float | None = None
    dead_time: float | None = None
    settling_time: float | None = None
    deviation: float | None = None
    pole: float | None = None


@dataclass(frozen=True)
class Source:
    """A file that the model was trained on: its name without the folder, and its bytes' hash."""

    name: str
    sha256: str


@dataclass(frozen=True)
class Report:
    """Errors are in the user's units, one for each output.

    `errors` always has the RMSEs "training", "validation" and "straight_line". `importance` is each
    input's share of the response. `wild_rows` are the outliers that the fit set aside, as data rows
    counted from 1. `goal_met` is None where no goal was set.
    """

    method: str = "unknown"
    settings: dict[str, Setting] = field(default_factory=dict)
    rows: Count = 0
    errors: dict[str, tuple[Error, ...]] = field(default_factory=dict)
    sizes: tuple[SizePoint, ...] = ()
    importance: tuple[Number, ...] = ()
    wild_rows: tuple[Count, ...] = ()
    goal_met: bool | None = None
    notes: tuple[str, ...] = ()
    responses: tuple[StepResponse, ...] = ()
    sources: tuple[Source, ...] = ()
