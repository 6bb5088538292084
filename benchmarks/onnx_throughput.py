"""The exported graph, clamp and status included, against ONNX's SVMRegressor of the same shape.

    python benchmarks/onnx_throughput.py [PLANT.json]

A graph that only copies its input to two outputs shows what a call alone costs. With a plant's
model, each kind of its graph is timed too.
"""

import os
import sys
import time
from dataclasses import replace

import numpy as np
import onnx
from device_models import SHAPES, dense_model, sample_rows
from onnx import TensorProto, helper
from tables import print_header, print_row

import rbfpso
from rbfpso.exporters.onnx.graph import to_onnx
from rbfpso.model import Input, Model
from rbfpso.model.tail import by_degree

BATCHES = (100_000, 1_000, 1)


def svm_regressor(inputs: int, nodes: int) -> onnx.ModelProto:
    rng = np.random.default_rng(0)
    node = helper.make_node(
        "SVMRegressor",
        ["X"],
        ["Y"],
        domain="ai.onnx.ml",
        kernel_type="RBF",
        kernel_params=[1 / inputs, 0.0, 3.0],
        n_supports=nodes,
        support_vectors=rng.uniform(-1, 1, nodes * inputs).tolist(),
        coefficients=rng.normal(size=nodes).tolist(),
        rho=[0.0],
    )
    x = helper.make_tensor_value_info("X", TensorProto.FLOAT, ["N", inputs])
    y = helper.make_tensor_value_info("Y", TensorProto.FLOAT, ["N", 1])
    opsets = [helper.make_opsetid("", 13), helper.make_opsetid("ai.onnx.ml", 1)]
    graph = helper.make_graph([node], "svm", [x], [y])
    return helper.make_model(graph, opset_imports=opsets, ir_version=7)


def two_copies(inputs: int) -> onnx.ModelProto:
    """The least that a graph with an answer and a status can do."""
    x, *copies = (helper.make_tensor_value_info(n, TensorProto.FLOAT, ["N", inputs]) for n in "XYZ")
    nodes = [helper.make_node("Identity", ["X"], [copy.name]) for copy in copies]
    graph = helper.make_graph(nodes, "copies", [x], copies)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=7)


def with_tail(model: Model) -> Model:
    """As `auto` leaves a measured set: compact bells, and about 20 monomials of up to degree 4."""
    rng, inputs = np.random.default_rng(0), len(model.inputs)
    drawn = (sorted(rng.integers(inputs, size=degree).tolist()) for degree in [1, 2, 3, 4] * 5)
    monomials = by_degree(map(tuple, drawn))
    coefficients = rng.normal(0, 0.1, (len(monomials), 1))
    network = replace(model.network, bell="compact", monomials=monomials, coefficients=coefficients)
    columns = tuple(map(Input.for_degree, model.inputs, network.degrees))
    return replace(model, inputs=columns, network=network)


def nanoseconds_a_row(graph: onnx.ModelProto, x: np.ndarray) -> float:
    """The best of 30 timings on one thread. A graph's inputs take the first columns of x."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(graph.SerializeToString(), options)
    feed = {each.name: x[:, : each.shape[1]].astype(np.float32) for each in session.get_inputs()}
    calls, timings = min(200, BATCHES[0] // len(x)), []
    for _ in range(30):
        start = time.process_time_ns()
        for _ in range(calls):
            session.run(None, feed)
        timings.append(time.process_time_ns() - start)
    return min(timings) / calls / len(x)


def time_plant(model: Model) -> None:
    """With every value 1, each stream has begun and has measured every target."""
    graphs = to_onnx(model), to_onnx(model, stateful=True), to_onnx(model, observer=True)
    widest = max(
        each.type.tensor_type.shape.dim[1].dim_value for g in graphs for each in g.graph.input
    )
    print()
    print_header("streams", "lagged rows", "`--stateful`", "`--observer`")
    for batch in BATCHES:
        times = (nanoseconds_a_row(graph, np.ones((batch, widest))) for graph in graphs)
        print_row(f"{batch:,}", *(f"{each:,.0f}" for each in times))


def main() -> None:
    print_header("inputs x nodes", "batch", "rbfpso", "`--bare`", "`SVMRegressor`")
    models = {f"{inputs}x{nodes}": dense_model(inputs, nodes) for inputs, nodes in SHAPES}
    models["8x12 with a tail"] = with_tail(models["8x12"])
    for label, model in models.items():
        inputs, nodes = len(model.inputs), model.nodes
        graphs = to_onnx(model), to_onnx(model, bare=True), svm_regressor(inputs, nodes)
        for batch in BATCHES:
            counts, scaled = sample_rows(model, batch)
            times = map(nanoseconds_a_row, graphs, (counts, counts, scaled))
            print_row(label, f"{batch:,}", *(f"{each:,.0f}" for each in times))
    print(f"\nOne row, copied: {nanoseconds_a_row(two_copies(4), np.ones((1, 4))):,.0f} ns")
    if sys.argv[1:]:
        time_plant(rbfpso.load(sys.argv[1]))


if __name__ == "__main__":
    main()
