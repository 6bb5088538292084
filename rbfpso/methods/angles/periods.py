"""Which columns are angles: those that the user names, and those that plainly wrap."""

import math
from collections.abc import Mapping
from numbers import Real

import numpy as np

from rbfpso.data.dataset import Dataset
from rbfpso.errors import RbfpsoError
from rbfpso.fit.training_set import TrainingSet
from rbfpso.methods.angles.jumps import SAMPLED_ROWS, find_wrap
from rbfpso.names import find_column
from rbfpso.options import Options

Periods = dict[str, float]  # by column; 0 where the user has said that it does not wrap


def declared_periods(options: Options, names: tuple[str, ...]) -> Periods:
    if not isinstance(options.angle or {}, Mapping):
        raise RbfpsoError(f"angle is like {{'heading': 360}}, not {options.angle!r}")
    periods: Periods = {}
    for name, period in (options.angle or {}).items():
        if not (isinstance(period, Real) and (period == 0 or 1e-30 < float(period) < 1e30)):
            raise RbfpsoError(
                f"--angle takes a positive period for {name!r}, or 0 if it does not wrap, "
                f"not {period!r}"
            )
        periods[names[find_column(str(name), names)]] = float(period)
    return periods


def all_periods(data: TrainingSet, options: Options) -> tuple[Periods, tuple[str, ...]]:
    """The period of every angle, and a note for each that the user did not name."""
    inputs, targets = ([c.name for c in columns] for columns in (data.inputs, data.outputs))
    declared = declared_periods(options, (*inputs, *targets))
    periods = dict(declared)
    for target, y in zip(targets, data.rows.y.T, strict=True):
        if target not in periods and (wrap := find_wrap(data.rows.x, y)):
            if not wrap.evident:
                raise RbfpsoError(
                    f"{target!r} wraps round, with a period near {wrap.period:.4g}: give the exact "
                    f"one with --angle {target}=PERIOD, or --angle {target}=0 if the jump is real"
                )
            periods[target] = wrap.period
        if periods.get(target):
            from rbfpso.methods.angles.followed import followed_period  # most tables have no angle

            for name, x in zip(inputs, data.rows.x.T, strict=True):
                if name not in periods and (period := followed_period(x, y / periods[target])):
                    periods[name] = period
    notes = tuple(
        f"{name} wraps, so it is taken for an angle with a period of {in_words(period)}. "
        f"--angle {name}=0 takes it as a plain number"
        for name, period in periods.items()
        if name not in declared
    )
    return {name: period for name, period in periods.items() if period}, notes


def refuse_angles_with_lags(dataset: Dataset, options: Options) -> None:
    """A plant would have to subtract its own past outputs the short way round, and does not."""
    declared = declared_periods(options, dataset.columns)
    if any(declared.values()):
        raise RbfpsoError(
            "--angle cannot be combined with --lags: give an input as its sine and cosine, and a "
            "target unwrapped or as its speed"
        )
    for name in (name for name in dataset.targets if name not in declared):
        for recording in dataset.recordings:
            y = recording.values[:, dataset.columns.index(name)]
            samples = np.flatnonzero(np.isfinite(y))
            largest_step = int(np.abs(np.diff(y[samples])).argmax()) if len(samples) > 1 else 0
            around = samples[max(largest_step - SAMPLED_ROWS // 2, 0) :][:SAMPLED_ROWS]
            if wrap := find_wrap(around[:, None].astype(float), y[around]):
                raise RbfpsoError(
                    f"{name!r} wraps round, with a period near {wrap.period:.4g}, and a model with "
                    f"lags cannot follow that: give it unwrapped or as its speed, or add "
                    f"--angle {name}=0 if the jump is real"
                )


def in_words(period: float) -> str:
    return "2π" if period == 2 * math.pi else f"{period:.10g}"
