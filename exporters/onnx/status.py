"""The graph's STATUS, found by comparisons: they alone treat NaN alike on every runtime.

The tests are −x ≤ −low and x ≤ high for each input, and 0 · x ≤ 0. A finite x passes the last and
at least one of each pair. Any other makes NaN of every row that multiplies it by 0, and so passes
one test at most. The number of passes therefore tells the status. It is not counted by a matrix
product, since OpenVINO would then compare in bfloat16.
"""

import numpy as np
from onnx import TensorProto, helper

from rbfpso.exporters.onnx.builder import Graph
from rbfpso.exporters.onnx.curves import covers_turn
from rbfpso.exporters.program import Program
from rbfpso.model import INVALID, OK, OUT_OF_RANGE

_ANY = float(np.finfo(np.float32).min), float(np.finfo(np.float32).max)  # the range of all numbers


def add_status(graph: Graph, program: Program, x: str) -> None:
    """From x, [readings, N]."""
    columns = [reading.column for reading in program.readings]
    ranges = [_ANY if covers_turn(column) else column.range for column in columns] or [_ANY]
    low, high = np.transpose(ranges)
    signs = np.vstack([-np.eye(len(low)), np.eye(len(low)), np.zeros(len(low))])
    limits = np.concatenate([-low, high, [0.0]])
    passed = graph("LessOrEqual", graph.gemm(signs, x, np.zeros(1)), limits[:, None])
    passes = graph.as_float(passed)  # runtimes add floats the quickest
    count = graph("ReduceSum", passes, np.array([0], np.int64), keepdims=0)
    by_count = np.array([INVALID, INVALID, *[OUT_OF_RANGE] * (len(limits) - 2), OK], np.int32)
    graph("Gather", by_count, graph("Cast", count, to=TensorProto.INT32), name="STATUS")
    graph.outputs.append(helper.make_tensor_value_info("STATUS", TensorProto.INT32, ["N"]))
