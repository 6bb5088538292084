"""What a model remembers of its use: the files that it reads, and the chip that it is for."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rbfpso.limits import Chip as Chip
from rbfpso.model.stage import Count, Floats, Name


@dataclass(frozen=True)
class Conventions:
    """Those of the training data, which later files are taken to share."""

    missing: tuple[str, ...] = ()  # codes that mean no value
    time: str | None = None  # the time column, if the user named it
    whole_columns: tuple[Name, ...] = ()  # those that held only whole numbers, such as ADC counts
    run: str | None = None  # the column that tells recordings apart, if the user named it


def whole_columns(names: Sequence[str], tables: Sequence[Floats]) -> tuple[str, ...]:
    """Those that hold no fraction in any of the tables, [rows, names]. NaN has no fraction."""
    return tuple(
        name
        for i, name in enumerate(names)
        if not any((np.floor(table[:, i]) < table[:, i]).any() for table in tables)
    )


@dataclass(frozen=True)
class Budget:
    """The most that a call may take on the chip, in range. On AVR, instructions are cycles."""

    chip: Chip
    max_instructions: Count | None = None
    max_flash: Count | None = None
    max_cycles: Count | None = None
