"""Each transform of a column (model/transforms.py) as ONNX operators.

The columns that share a transform go through it together, as [columns, N], each with its offset.
The identity is not listed, as it is part of an affine map that costs no operator of its own.
"""

from collections.abc import Iterator, Sequence
from typing import Protocol

import numpy as np

from rbfpso.exporters.onnx.builder import Affine, Graph
from rbfpso.model import LOGARITHM, Flags, Floats, Input, Output, Transform

_LARGEST_POWER = 80.0  # of e, which float32 still holds


class OnnxTransform(Protocol):
    def forward(self, graph: Graph, x: Affine, offsets: Floats) -> Affine:
        """u = f(x) − f(offset), from an x that is in the domain."""

    def inverse(self, graph: Graph, u: Affine, offsets: Floats, finite: bool) -> Affine:
        """The x that gives u. If `finite`, it may not overflow."""


class _Logarithm:
    def forward(self, graph: Graph, x: Affine, offsets: Floats) -> Affine:
        return graph.apply("Log", x * (1 / offsets))

    def inverse(self, graph: Graph, u: Affine, offsets: Floats, finite: bool) -> Affine:
        if finite:
            u = Affine.of(graph("Min", graph.tensor(u), np.array(_LARGEST_POWER)), len(u))
        return graph.apply("Exp", u) * offsets


_IN_ONNX: dict[Transform, OnnxTransform] = {LOGARITHM: _Logarithm()}


def by_transform(columns: Sequence[Input | Output]) -> Iterator[tuple[OnnxTransform, Flags]]:
    """Each transform that is in use, and which of the columns have it."""
    for transform in dict.fromkeys(c.transform for c in columns if not c.transform.linear):
        yield _IN_ONNX[transform], np.array([column.transform == transform for column in columns])
