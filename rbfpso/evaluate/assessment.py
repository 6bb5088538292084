"""`rbfpso.assess`: the evaluate command, for paths and data frames."""

import hashlib
import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rbfpso.atomic import atomic_write
from rbfpso.data.codes import refuse_codes
from rbfpso.errors import RbfpsoError
from rbfpso.evaluate.binding import Tell, read_measurements
from rbfpso.evaluate.findings import Findings
from rbfpso.evaluate.limits import limits_of
from rbfpso.evaluate.scores import compare
from rbfpso.evaluate.units import Records
from rbfpso.model import Model, Source, load


class Assessment(Findings):
    """The result of `assess`."""

    def save_report(self, path: str | os.PathLike[str]) -> None:
        """Write the report: one HTML file, which needs no other."""
        from rbfpso.evaluate.report import report_page  # its templates are slow to import

        page = report_page(self)
        with atomic_write(path) as stream:
            stream.write(page.encode())


def assess(
    model: Model | str | os.PathLike[str],
    data: Any,
    *,
    max_error: Any = None,
    units: str | os.PathLike[str] | None = None,
    simulate: bool = False,
    warmup: int | None = None,
    time: str | None = None,
    keep: Sequence[float] = (),
    tell: Tell = warnings.warn,
    **reading: Any,
) -> Assessment:
    """Score a model, or the one in a file, on a data frame or a file that holds its columns.

    The keywords are the options of `rbfpso evaluate`. `max_error` is a number or a text such as
    "1%", for every target or mapped from some of their names. `tell` is given each remark.
    """
    model_file = None
    if not isinstance(model, Model):
        path = Path(model)
        model, model_file = load(path), _source(path)
    if warmup is not None and not simulate:
        raise RbfpsoError("--warmup needs --simulate")
    if simulate and not model.dynamics:
        raise RbfpsoError("--simulate needs a model trained with --lags")
    limits = limits_of(max_error, model.output_names)
    records = None if units is None else Records(model, Path(units), tell)
    column = records.column if records else None
    dataset, data_file, remarks = read_measurements(model, data, reading, time, column)
    for remark in remarks:
        tell(remark)
    ends_of_training = [end for each in model.outputs for end in each.range]
    refuse_codes(dataset, model.output_names, [*keep, *ends_of_training])
    comparison = compare(model, dataset, simulate, warmup, records, whole_rows=not limits)
    scores = comparison.scores()
    for k, name in enumerate(model.output_names):
        if k not in scores:
            remark = f"no row has both a prediction and a measurement of {name}"
            # A plant's recording may lack a target that only a laboratory measures.
            if not model.dynamics or (limits and limits[k]):
                raise RbfpsoError(remark)
            remarks += (f"{remark}, so it is not scored",)
            tell(remarks[-1])
    files = model_file, data_file
    return Assessment(
        model, dataset, comparison, limits, simulate, warmup, records, *files, remarks
    )


def _source(path: Path) -> Source | None:
    """A pipe cannot be read again."""
    if not path.is_file():
        return None
    return Source(path.name, hashlib.sha256(path.read_bytes()).hexdigest())
