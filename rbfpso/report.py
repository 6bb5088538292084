"""What training leaves on record beside the network: settings and errors."""

from dataclasses import dataclass, field

Setting = bool | int | float | str | list[str] | list[int] | dict[str, float] | None


@dataclass(frozen=True)
class SizePoint:
    """One network size that training tried, with its estimated RMSE on new data, by output."""

    nodes: int
    parameters: int
    rmse: tuple[float, ...]


@dataclass(frozen=True)
class Report:
    """Errors are RMSEs in the user's units, one for each output.

    `errors` always has "training", "validation" and "straight_line"; a model with lags adds more.
    `importance` is each input's share of the response. `wild_rows` are the data rows, counted from
    1, that the fit set aside. `goal_met` is None where no goal was set.
    """

    method: str = "unknown"
    settings: dict[str, Setting] = field(default_factory=dict)
    rows: int = 0
    errors: dict[str, tuple[float, ...]] = field(default_factory=dict)
    sizes: tuple[SizePoint, ...] = ()
    importance: tuple[float, ...] = ()
    wild_rows: tuple[int, ...] = ()
    goal_met: bool | None = None
    notes: tuple[str, ...] = ()
    whole_columns: tuple[str, ...] = ()  # those that held only whole numbers, such as ADC counts
