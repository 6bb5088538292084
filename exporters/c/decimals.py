"""The units of the `_q` calls, whose integers mean value × 10^decimals."""

import math
from collections.abc import Mapping
from fractions import Fraction
from numbers import Integral

from rbfpso.errors import RbfpsoError
from rbfpso.exporters.integer.formats import INT32_MAX, Units
from rbfpso.exporters.program import Program
from rbfpso.model import find_column

MOST_DECIMALS = 20


def units_of(program: Program, decimals: Mapping[str, int]) -> Units:
    """The lags of a column share its decimals."""
    model, dynamics = program.model, program.model.dynamics
    sources = [lag.column for lag in dynamics.lags] if dynamics else model.input_names
    names = model.given_names + model.output_names
    places = _places(names, decimals, model.conventions.whole_columns)
    read = [(sources[reading.slot], reading.column) for reading in program.readings]
    ranges = [(name, column.limits if column.period else column.range) for name, column in read]
    for name, bounds in ranges + [(column.name, column.range) for column in model.outputs]:
        if (largest := max(map(abs, bounds))) * 10.0 ** places[name] > INT32_MAX:
            most = math.floor(math.log10(INT32_MAX / largest))
            raise RbfpsoError(
                f"{name!r} reaches {largest:.6g}, which does not fit an int32_t with "
                f"{places[name]} decimals; give it at most {most}"
            )
    groups = sources, model.output_names, dynamics.drivers if dynamics else ()
    return Units(*([Fraction(10) ** places[name] for name in group] for group in groups))


def _places(
    names: tuple[str, ...], given: Mapping[str, int], whole: tuple[str, ...]
) -> dict[str, int]:
    places = dict.fromkeys(whole, 0)
    for wanted, count in given.items():
        if not isinstance(count, Integral) or abs(count) > MOST_DECIMALS:
            raise RbfpsoError(
                f"--decimals takes a whole number from -{MOST_DECIMALS} to {MOST_DECIMALS}, "
                f"not {count!r}"
            )
        places[names[find_column(wanted, names)]] = int(count)
    if missing := [name for name in names if name not in places]:
        listed = ", ".join(map(repr, missing))
        raise RbfpsoError(
            f"--decimals is needed for each column with fractions: {listed}; "
            f"for hundredths, add --decimals {missing[0] + '=2'!r}"
        )
    return places
