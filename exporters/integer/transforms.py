"""The transforms of a column (model/transforms.py) that integer arithmetic has.

There is one. A logarithm is counted in octaves, which are the position of a number's top bit:
inputs.py finds them, and outputs.py turns them back. A table needs no arithmetic for any other
transform, as it tabulates the column's own values. The network's integer core refuses one.
"""

from rbfpso.errors import RbfpsoError
from rbfpso.exporters.program import Program
from rbfpso.model import LOGARITHM, Input, Output


def in_octaves(column: Input | Output) -> bool:
    return column.transform == LOGARITHM


def check_transforms(program: Program) -> None:
    """Refuse a model with a transform that the network's integer core cannot compute."""
    columns: list[Input | Output] = [reading.column for reading in program.readings]
    for column in [*columns, *program.model.outputs]:
        if not (column.transform.linear or in_octaves(column)):
            raise RbfpsoError(
                f"the integer core cannot take the {column.transform.name} of {column.name!r}; "
                "export with floats or with --table"
            )
