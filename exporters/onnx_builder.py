"""An ONNX graph written as ordinary expressions."""

from typing import Any

import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from rbfpso.exporters.condition import float32_constants

# Old enough for any runtime in use; the onnx package's defaults are too new for most.
OPSET, IR_VERSION = 13, 7

Operand = str | NDArray[Any]  # a tensor's name, or a constant


class Graph:
    """graph("Add", "X", array, name="sum") appends a node and returns its output's name."""

    def __init__(self) -> None:
        self.inputs: list[onnx.ValueInfoProto] = []
        self.outputs: list[onnx.ValueInfoProto] = []
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []

    def __call__(self, operator: str, *operands: Operand, name: str = "", **attributes: Any) -> str:
        name = name or f"{operator.lower()}_{len(self._nodes)}"
        inputs = [self._name(operand, f"{name}_{i}") for i, operand in enumerate(operands)]
        self._nodes.append(helper.make_node(operator, inputs, [name], name, **attributes))
        return name

    def finish(self, **fields: Any) -> onnx.ModelProto:
        graph = helper.make_graph(self._nodes, "rbf", self.inputs, self.outputs, self._constants)
        opsets = [helper.make_opsetid("", OPSET)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION, **fields)

    def _name(self, operand: Operand, name: str) -> str:
        if isinstance(operand, str):
            return operand
        value = float32_constants(operand) if operand.dtype.kind == "f" else operand
        self._constants.append(numpy_helper.from_array(value, name))
        return name
