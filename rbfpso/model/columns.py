"""The inputs and the outputs of a model or of a training set, taken together."""

from typing import Protocol

from rbfpso.model.scaling import Input, Output


class HasColumns(Protocol):
    @property
    def inputs(self) -> tuple[Input, ...]: ...
    @property
    def outputs(self) -> tuple[Output, ...]: ...


def columns_of(holder: HasColumns) -> list[Input | Output]:
    return [*holder.inputs, *holder.outputs]


def has_angles(holder: HasColumns) -> bool:
    return any(column.period for column in columns_of(holder))
