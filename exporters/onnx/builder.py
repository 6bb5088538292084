"""An ONNX graph written as ordinary expressions.

Tensors hold one quantity a row and one sample a column, so that runtimes vectorise along the batch.
For a single sample, time goes on the number of operators and not on their size. So linear steps are
composed here, as `Affine`, and become a matrix product only when something nonlinear needs them.
"""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, NDArray
from onnx import TensorProto, helper, numpy_helper

from rbfpso.exporters.tolerance import float32_constants
from rbfpso.model import Floats, Ints

# Old enough for any runtime in use; the onnx package's defaults are too new for most.
OPSET, IR_VERSION = 13, 7

Operand = str | NDArray[Any]  # a tensor's name, or a constant


@dataclass(frozen=True)
class Affine:
    """constant + Σ matrix · tensor: quantities that are not yet computed."""

    matrices: dict[str, Floats]  # by the tensor's name
    constant: Floats

    __array_ufunc__ = None  # so that NumPy leaves `matrix @ rows` to this class

    @classmethod
    def of(cls, tensor: str, count: int) -> "Affine":
        return cls({tensor: np.eye(count)}, np.zeros(count))

    @classmethod
    def stack(cls, parts: Sequence["Affine"]) -> "Affine":
        total = cls({}, np.zeros(sum(map(len, parts))))
        places = np.split(np.eye(len(total)), np.cumsum([len(part) for part in parts]), axis=1)
        return sum((place @ part for place, part in zip(places, parts, strict=False)), total)

    def __len__(self) -> int:
        return len(self.constant)

    def __getitem__(self, rows: Any) -> "Affine":
        return np.eye(len(self))[rows] @ self

    def __rmatmul__(self, matrix: Floats) -> "Affine":
        return Affine(
            {name: matrix @ m for name, m in self.matrices.items()}, matrix @ self.constant
        )

    def __mul__(self, factors: ArrayLike) -> "Affine":
        return np.diag(np.broadcast_to(factors, len(self))) @ self

    def __add__(self, other: "Affine | ArrayLike") -> "Affine":
        if not isinstance(other, Affine):
            return Affine(self.matrices, self.constant + np.asarray(other))
        both = {name: m + self.matrices.get(name, 0) for name, m in other.matrices.items()}
        return Affine(self.matrices | both, self.constant + other.constant)


class Graph:
    """graph("Add", "X", array, name="sum") appends a node and returns its output's name."""

    def __init__(self) -> None:
        self.inputs: list[onnx.ValueInfoProto] = []
        self.outputs: list[onnx.ValueInfoProto] = []
        self._nodes: list[onnx.NodeProto] = []
        self._constants: dict[bytes, onnx.TensorProto] = {}  # equal ones are stored once
        self._numbers = itertools.count()

    def __call__(self, operator: str, *operands: Operand, name: str = "", **attributes: Any) -> str:
        name = name or f"{operator.lower()}_{next(self._numbers)}"
        inputs = [self._name(operand, f"{name}_{i}") for i, operand in enumerate(operands)]
        self._nodes.append(helper.make_node(operator, inputs, [name], name, **attributes))
        return name

    def add_input(self, name: str, columns: int) -> str:
        self.inputs.append(_floats(name, ["N", int(columns)]))
        return name

    def add_output(self, name: str, tensor: str, columns: int) -> None:
        """`tensor` is [columns, N], and the output is turned to have one sample a row."""
        self("Transpose", tensor, perm=[1, 0], name=name)
        self.outputs.append(_floats(name, ["N", int(columns)]))

    def pick(self, tensor: str, rows: list[int], zeros_if_none: bool = True) -> str:
        """With no rows, there is still one, which keeps the size of the batch."""
        picked = self("Gather", tensor, np.array(rows or [0], np.int64), axis=0)
        if rows or not zeros_if_none:
            return picked
        return self.as_float(self("Less", picked, picked))

    def first_rows(self, tensor: str, wanted: int, present: int) -> str:
        return tensor if wanted == present else self.pick(tensor, [*range(wanted)])

    def split(self, tensor: str, sizes: Ints) -> list[str]:
        """Its rows, in parts of these sizes."""
        name = self("Split", tensor, sizes.astype(np.int64), axis=0)
        self._nodes[-1].output.extend(f"{name}_part{k}" for k in range(1, len(sizes)))
        return list(self._nodes[-1].output)

    def as_float(self, truths: str) -> str:
        return self("Cast", truths, to=TensorProto.FLOAT)

    def not_finite(self, tensor: str) -> str:
        return self("IsNaN", self("Sub", tensor, tensor))

    def either(self, test: str, then: Callable[[], str], otherwise: Callable[[], str]) -> str:
        """Each function adds the operators of one branch, and returns its [rows, N]."""
        outer, branches = self._nodes, {}
        for label, add in (("then_branch", then), ("else_branch", otherwise)):
            self._nodes = []
            result = _floats(add(), [None, "N"])
            branches[label] = helper.make_graph(self._nodes, label, [], [result])
        self._nodes = outer
        return self("If", test, **branches)

    def gemm(self, matrix: Floats, tensor: str, addend: Operand) -> str:
        """matrix · tensor + addend. The graph's inputs, one sample a row, are turned."""
        addends = [addend] if isinstance(addend, str) or addend.any() else []
        return self("Gemm", matrix, tensor, *addends, transB=int(self._is_input(tensor)))

    def by_quantity(self, tensor: str) -> str:
        """[quantities, N], as every tensor but the graph's inputs already is."""
        return self("Transpose", tensor, perm=[1, 0]) if self._is_input(tensor) else tensor

    def tensor(self, rows: Affine, start: str = "") -> str:
        """Compute `rows`, in an operator for each tensor that they read.

        A tensor that is given as the `start` takes the place of their constant.
        """
        read = {name: m for name, m in rows.matrices.items() if m.any()} or rows.matrices
        (name, matrix), *others = read.items()
        # Rows that only copy those of one tensor need no arithmetic.
        picks = matrix.argmax(axis=1)
        copies = np.allclose(matrix, picks[:, None] == range(matrix.shape[1]), rtol=1e-12, atol=0)
        if copies and not (others or start or rows.constant.any() or self._is_input(name)):
            unchanged = np.array_equal(picks, np.arange(matrix.shape[1]))
            return name if unchanged else self("Gather", name, picks.astype(np.int64), axis=0)
        total = self.gemm(matrix, name, start or rows.constant[:, None])
        for name, matrix in others:
            total = self.gemm(matrix, name, total)
        return total

    def nan_unless_finite(self, values: Operand, rows: int, tested: str, tested_rows: int) -> str:
        """values + 0 · Σ tested, [rows, N]. It is NaN for a sample that holds a NaN or infinity."""
        return self.gemm(np.zeros((rows, max(tested_rows, 1))), tested, values)

    def apply(self, operator: str, rows: Affine) -> Affine:
        return Affine.of(self(operator, self.tensor(rows)), len(rows))

    def product(self, left: Affine, right: Affine) -> Affine:
        first = self.tensor(left)
        return Affine.of(
            self("Mul", first, first if right is left else self.tensor(right)), len(left)
        )

    def clamp(self, rows: Affine, low: Floats, high: Floats) -> Affine:
        tensor = self.tensor(rows)
        if len(set(low)) == len(set(high)) == 1:
            return Affine.of(self("Clip", tensor, np.array(low[0]), np.array(high[0])), len(rows))
        return Affine.of(self("Min", self("Max", tensor, low[:, None]), high[:, None]), len(rows))

    def finish(self, **fields: Any) -> onnx.ModelProto:
        constants = list(self._constants.values())
        graph = helper.make_graph(self._nodes, "rbf", self.inputs, self.outputs, constants)
        opsets = [helper.make_opsetid("", OPSET)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION, **fields)

    def _is_input(self, tensor: str) -> bool:
        return any(tensor == each.name for each in self.inputs)

    def _name(self, operand: Operand, name: str) -> str:
        if isinstance(operand, str):
            return operand
        value = float32_constants(operand) if operand.dtype.kind == "f" else operand
        key = numpy_helper.from_array(value).SerializeToString()
        return self._constants.setdefault(key, numpy_helper.from_array(value, name)).name


def _floats(name: str, shape: list[str | int | None]) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)
