"""The ONNX graph gives Python's answers, in onnxruntime and elsewhere."""

import json
import subprocess
from dataclasses import replace
from functools import partial

import numpy as np
import onnx
import onnxruntime
import pytest
from headers import with_network
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from networks import (
    CURVED_KINDS,
    curved_model,
    mixed_model,
    random_model,
    random_plant,
    random_rows,
)
from plants_with_states import cell, held_steps, logged, observed, typical_observed_model
from toolchains import outside_tool, require_package, require_tools

from rbfpso.errors import RbfpsoError
from rbfpso.exporters import to_onnx
from rbfpso.exporters.probes import probes
from rbfpso.model import FLOAT_TOLERANCE, INVALID, MAX_CONDITION, OK, Curve, Input, Output
from rbfpso.model.scaling import differences

EVERY_STAGE = {"linear": True, "pruned": True, "features": 3, "logs": True}


def session(model, **options):
    graph = to_onnx(model, **options)
    onnx.checker.check_model(graph, full_check=True)
    return onnxruntime.InferenceSession(graph.SerializeToString())


def all_probes(model):
    """But for angles of many turns, of which float32 keeps too few digits."""
    x = np.vstack(list(probes(model, 300).values()))
    most = np.array([4 * (column.period or np.inf) for column in model.inputs])
    return x[~(np.isfinite(x) & (np.abs(x) > most)).any(axis=1)]


def assert_as_python(model, x, y, status):
    expected, expected_status = model.forward(x)
    np.testing.assert_array_equal(status, expected_status)
    np.testing.assert_array_equal(np.isnan(y), np.isnan(expected))
    allowed = FLOAT_TOLERANCE * model.spans_at(expected)
    errors = np.abs(differences(model.outputs, y, expected))
    assert not (errors > allowed + np.spacing(np.abs(y))).any()
    for column, values in zip(model.outputs, y.astype(float).T, strict=True):
        if column.period:
            start = column.turn_start
            assert not ((values < start) | (values >= start + column.period)).any()


@settings(max_examples=80, deadline=None, derandomize=True)
@given(
    model=st.builds(
        random_model,
        seed=st.integers(0, 10**6),
        inputs=st.integers(1, 12),
        nodes=st.integers(1, 15),
        outputs=st.integers(1, 3),
        linear=st.booleans(),
        pruned=st.booleans(),
        features=st.none() | st.integers(1, 5),
        logs=st.booleans(),
        bell=st.sampled_from(["gaussian", "compact"]),
    ),
    width=st.sampled_from([0.03, 0.2, 1.0, 4.0]),
    weight=st.sampled_from([1.0, 4.0, 12.0]),
)
def test_random_networks_in_any_units(model, width, weight):
    network = model.network
    model = with_network(model, widths=width * network.widths, weights=weight * network.weights)
    assume(model.condition <= MAX_CONDITION)
    x = all_probes(model)
    assert_as_python(model, x, *session(model).run(None, {"X": x}))


def the_mean():
    """It has no nodes, and uses no input."""
    model = random_model(0, 2, 0, outputs=2)
    assert not model.network.used_inputs.any()
    return model


CURVED = list(map(curved_model, CURVED_KINDS))
EVERY_KIND = [*map(mixed_model, range(32)), *CURVED, random_model(0, 2, 3, degree=9), the_mean()]


@pytest.mark.parametrize("model", EVERY_KIND)
def test_every_stage(model):
    x = all_probes(model)
    assert_as_python(model, x, *session(model).run(None, {"X": x}))
    x = x[np.isfinite(x).all(axis=1)]
    [y] = session(model, bare=True).run(None, {"X": x})
    assert_as_python(model, x, y, model.forward(x)[1])


def test_a_rough_curve_of_many_knots_keeps_the_tolerance():
    rng, knots = np.random.default_rng(0), np.linspace(-1, 1, 1025)
    curve = Curve.through(0, knots, knots + rng.normal(0, 0.002, 1025), rng.normal(1, 3, 1025))
    model = with_network(curved_model("even"), derived=(curve,))
    x = all_probes(model)
    assert_as_python(model, x, *session(model).run(None, {"X": x}))


def test_an_encoder_wraps_exactly_after_many_turns_and_any_number_has_an_answer():
    model = curved_model("encoder")
    x = np.float32([[5], [5 + 1000 * 16384], [5 - 1000 * 16384], [3e38], [-3e38]])
    y, status = session(model).run(None, {"X": x})
    assert y[0] == y[1] == y[2]
    assert ((y >= 0) & (y < 360)).all()
    assert (status == OK).all()


@pytest.mark.parametrize("seed", range(3))
def test_two_rows_of_a_projection_may_hold_the_same_one_input(seed):
    model = random_model(seed, 1, 4, features=2)
    x = all_probes(model)
    assert_as_python(model, x, *session(model).run(None, {"X": x}))


@pytest.mark.parametrize("rows", [0, 1, 7])
def test_any_batch_size(rows):
    model = random_model(0, outputs=2, **EVERY_STAGE)
    x = random_rows(model, rows).astype(np.float32)
    y, status = session(model).run(["Y", "STATUS"], {"X": x})
    assert (y.shape, y.dtype, status.shape, status.dtype) == ((rows, 2), "f4", (rows,), "i4")


@pytest.mark.parametrize("unused", [[1], [0, 1, 3]])
def test_unused_inputs_may_hold_anything(unused):
    model = random_model(1)
    widths = model.network.widths.copy()
    widths[:, unused] = np.inf
    model = with_network(model, widths=widths)
    x = random_rows(model, 3).astype(np.float32)
    x[:, unused] = [[np.nan], [np.inf], [1e30]]
    y, status = session(model).run(None, {"X": x})
    assert (status == OK).all()
    assert_as_python(model, x, y, status)


def test_versions_operators_and_bytes_are_plain_and_stable():
    model = random_plant(0, {"u": [0, 2], "y": [1]})
    for stateful in (False, True):
        graph = to_onnx(model, stateful=stateful)
        assert graph.ir_version == 7
        assert [(opset.domain, opset.version) for opset in graph.opset_import] == [("", 13)]
        assert not {node.op_type for node in graph.graph.node} & {"If", "Loop", "Scan"}
        assert graph.SerializeToString() == to_onnx(model, stateful=stateful).SerializeToString()


def test_metadata_names_everything():
    model = random_plant(0, {"Δp": [0, 2], "y": [3]}, drivers=("Δp", "idle"))
    properties = session(model, stateful=True).get_modelmeta().custom_metadata_map
    facts = {key: json.loads(value) for key, value in properties.items()}
    assert facts["inputs"] == ["Δp[t]", "Δp[t-2]", "y[t-3]"]
    assert facts["input_ranges"] == [list(column.range) for column in model.inputs]
    assert facts["lags"] == [["Δp", 0], ["Δp", 2], ["y", 3]]
    assert facts["state"] == ["Δp[t-1]", "Δp[t-2]", "idle[t-1]", "y[t-1]", "y[t-2]", "y[t-3]"]
    assert (facts["outputs"], facts["drivers"]) == (["y"], ["Δp", "idle"])
    assert facts["sample_period"] == 0.5


@pytest.mark.parametrize(("x_unit", "y_unit"), [(1e25, 1e-28), (1e-20, 1e30)])
def test_a_slope_in_the_users_units_need_not_fit_a_float32(x_unit, y_unit):
    model = replace(
        random_model(0, 1, 3, linear=True),
        inputs=(Input.spanning("x", -x_unit, x_unit),),
        outputs=(Output("y", (-y_unit, y_unit), 0.0, y_unit / 2),),
    )
    x = all_probes(model)
    assert_as_python(model, x, *session(model).run(None, {"X": x}))


def test_refusals():
    with pytest.raises(RbfpsoError, match="too large for float32"):
        to_onnx(replace(random_model(0, 1, 3), inputs=(Input.spanning("x", 1e-38, 1.1e-38),)))
    model = random_model(0)
    with pytest.raises(RbfpsoError, match="ill-conditioned"):
        to_onnx(with_network(model, weights=1e4 * model.network.weights))
    with pytest.raises(RbfpsoError, match="--lags"):
        to_onnx(model, stateful=True)


def test_a_nan_written_into_the_state_ages_out():
    model = random_plant(0, {"u": [0], "y": [1, 2]})
    step = session(model, stateful=True)
    u = np.float32([[model.inputs[0].offset]])
    state, statuses = np.float32([[u[0, 0], np.nan, model.outputs[0].offset]]), []
    for _ in range(4):
        _, status, state = step.run(None, {"U": u, "STATE": state})
        statuses.append(status[0] == INVALID)
    assert statuses == [True, True, False, False]


@pytest.mark.parametrize("seed", range(6))
def test_lagged_rows_with_a_linear_term(seed):
    lags = {"u": [0, 1, 3], "y": [1, 2], "w": [1, 4]}
    model = random_plant(seed, lags, ("y", "w"), linear=True, pruned=seed % 2, gain=1)
    x = all_probes(model)
    assert_as_python(model, x, *session(model).run(None, {"X": x}))


def test_an_integrator_at_rest_does_not_drift():
    """Its slopes add up to 1, but not once each is rounded to float32."""
    plant = random_plant(0, {"y": [1, 2, 3]})
    slopes = np.array([[2.1223], [-1.2489], [0.1266]])
    plant = replace(
        with_network(plant, weights=0 * plant.network.weights, bias=np.zeros(1), linear=slopes),
        inputs=tuple(Input.spanning(name, -1, 1) for name in plant.input_names),
        outputs=(Output("y", (-1.0, 1.0), 0.0, 1.0),),
    )
    start = np.linspace(-1, 1, 50, dtype=np.float32)[:, None]
    step, state = session(plant, stateful=True), start.repeat(3, axis=1)
    for _ in range(1000):
        y, _, state = step.run(None, {"STATE": state})
    assert np.abs(y - start).max() < 1e-6


def gappy_logs(model, samples=40):
    """[3 streams, samples, drivers + targets], with lost drivers, lost targets and a wild one."""
    rng, drivers = np.random.default_rng(0), len(model.given_names)
    steps = (held_steps(rng, samples, drivers, hold=3) for _ in range(3))
    logs = np.float32([logged(model, u, noise=0.01) for u in steps])
    logs[rng.random(logs.shape) < 0.2] = np.nan
    logs[0, 10:25, drivers:], logs[1, 0], logs[2, 30, -1] = np.nan, np.nan, 1e30
    return logs


@pytest.mark.parametrize("model", ["cell", "lagged", *range(6)])
def test_the_observer_gives_pythons_answers_and_error_bars_to_streams_that_begin_at_any_time(model):
    model = observed(model) if isinstance(model, str) else typical_observed_model(model)
    step, drivers = session(model, observer=True), len(model.given_names)
    u, y = np.split(gappy_logs(model), [drivers], axis=2)
    names = json.loads(step.get_modelmeta().custom_metadata_map["state"])
    state, answers, begins = np.zeros((len(u), len(names)), np.float32), [], np.array([0, 0, 5])
    for t in range(u.shape[1]):
        state[begins == t] = 0
        *answer, state = step.run(None, {"U": u[:, t], "MEASURED": y[:, t], "STATE": state})
        answers.append(answer)
    predicted, status, std = (np.stack(each, axis=1) for each in zip(*answers, strict=True))
    for k, first in enumerate(begins):
        given = u[k, first:].astype(float), y[k, first:].astype(float)
        expected, expected_status = model.start(*given).advance(*given, std=True)
        found = np.hstack([predicted[k], std[k]])[first:]
        np.testing.assert_allclose(found, expected, rtol=1e-4, atol=2e-5)
        np.testing.assert_array_equal(status[k, first:] == INVALID, expected_status == INVALID)


def test_an_observer_is_refused_where_there_is_none_and_in_a_bare_graph():
    for model in (cell(), random_model(0)):
        with pytest.raises(RbfpsoError, match="no observer"):
            to_onnx(model, observer=True)
    with pytest.raises(RbfpsoError, match="--bare"):
        to_onnx(observed("cell"), observer=True, bare=True)


ARITHMETIC = {"Gemm", "Add", "Sub", "Mul", "Div", "Exp", "Log", "Atan"}
ARITHMETIC |= {"Min", "Max", "Clip", "Relu", "Floor"}


def in_casadi(graph, path):
    assert {node.op_type for node in graph.graph.node} <= ARITHMETIC | {
        "Transpose",
        "Gather",
        "Concat",
    }
    onnx.save(graph, path)
    builder = require_package("casadi").GraphBuilder(str(path))
    builder.bind_dim("N", 1)
    return builder.create("model", {"symbolic": True})


@pytest.mark.parametrize("model", EVERY_KIND)
def test_casadi_imports_a_bare_graph_and_differentiates_it(model, tmp_path):
    function = in_casadi(to_onnx(model, bare=True), tmp_path / "model.onnx")
    x = random_rows(model, 4)
    y = model.forward(x)[0]
    for row, expected, slopes in zip(x, y, model.jacobian(x), strict=True):
        spans = model.spans_at(expected)
        assert (np.abs(function(row).full()[0] - expected) <= FLOAT_TOLERANCE * spans).all()
        found = function.jacobian()(row, expected).full()
        np.testing.assert_allclose(found, slopes, rtol=0.01, atol=1e-5 * np.abs(slopes).max())


def test_casadi_runs_a_bare_step(tmp_path):
    plant = random_plant(0, {"u": [0, 1], "y": [1, 2]}, linear=True, degree=2)
    step = in_casadi(to_onnx(plant, stateful=True, bare=True), tmp_path / "step.onnx")
    u, start = random_rows(plant, 20)[:, :1], np.array([[plant.outputs[0].offset]])
    state = [u[0, 0], *start[0], *start[0]]
    for row, expected in zip(u, plant.start(u, start).advance(u)[0], strict=True):
        y, state = step(row, state)
        assert abs(float(y) - expected) < 1e-4 * plant.spans


def test_a_plain_network_takes_few_operators():
    """A single row's time goes on their number."""
    model = random_model(0)
    assert len(to_onnx(model).graph.node) <= 18
    assert len(to_onnx(model, bare=True).graph.node) <= 10


@pytest.mark.parametrize("low", [-1.0, 0.0, 0.7, 3.0, 1000.0])
@pytest.mark.parametrize("seed", range(4))
def test_one_operator_clamps_the_inputs_unless_their_offsets_would_cost_the_tolerance(seed, low):
    model = random_model(seed, 3, 8, degree=3)
    columns = (Input.spanning(f"x{k}", low * 3.3**k, (low + 1) * 3.3**k) for k in range(3))
    model = replace(model, inputs=tuple(map(Input.for_degree, columns, model.network.degrees)))
    if low < 1000:  # as ill-conditioned as one operator allows
        growth = 0.999 * MAX_CONDITION / model.condition / (1 + 2 * abs(2 * low + 1))
        [output] = model.outputs
        model = replace(model, outputs=(replace(output, scale=output.scale * growth),))
    assert ("Clip" in {node.op_type for node in to_onnx(model).graph.node}) == (low < 1000)
    x = all_probes(model)
    assert_as_python(model, x, *session(model).run(None, {"X": x}))


OLD_ONNXRUNTIME = """
import onnxruntime
assert onnxruntime.__version__.startswith("1.15")
answers = onnxruntime.InferenceSession("graph.onnx").run(None, dict(feed))
"""
TRACT = """
import tract
runnable = tract.onnx().load("graph.onnx").into_model().into_runnable()
answers = [tensor.to_numpy() for tensor in runnable.run(list(feed.values()))]
"""
OPENVINO = """
import sys
sys.modules["openvino_telemetry"] = None  # or else the import reports itself over the network
import openvino
answers = openvino.Core().compile_model("graph.onnx", "CPU", %s)(dict(feed)).to_tuple()
"""
WEB = """
import { readFile } from "node:fs/promises";
import * as ort from "onnxruntime-web";

const session = await ort.InferenceSession.create(await readFile("graph.onnx"));
const x = new Float32Array(Uint8Array.from(await readFile("x.bin")).buffer);
const { Y, STATUS } = await session.run({ X: new ort.Tensor("float32", x, [x.length / 2, 2]) });
console.log(JSON.stringify([Array.from(Y.data), Array.from(STATUS.data)]));
"""


def run_elsewhere(script, folder, graph, **feed):
    onnx.save(graph, folder / "graph.onnx")
    np.savez(folder / "feed.npz", **feed)
    code = f"import numpy\nfeed = numpy.load('feed.npz')\n{script}\nnumpy.savez('out', *answers)"
    subprocess.run([outside_tool("bin/python"), "-c", code], cwd=folder, check=True)
    return list(np.load(folder / "out.npz").values())


def normal_probes(model):
    """tract takes a subnormal number for zero."""
    x = all_probes(model)
    return np.where(np.abs(x) < np.finfo(np.float32).tiny, np.float32(0), x)


@pytest.mark.parametrize(
    "script",
    [OLD_ONNXRUNTIME, TRACT, OPENVINO % '{"INFERENCE_PRECISION_HINT": "f32"}'],
    ids=["onnxruntime-1.15", "tract", "OpenVINO"],
)
def test_other_runtimes(script, tmp_path):
    run = partial(run_elsewhere, script, tmp_path)
    for model in (random_model(2, 1), *EVERY_KIND[:4], *EVERY_KIND[-6:]):
        x = normal_probes(model)
        assert_as_python(model, x, *run(to_onnx(model), X=x))

    plant = random_plant(0, {"u": [0, 1], "y": [1]})
    steady = np.float32([[plant.inputs[0].offset, plant.outputs[0].offset]])
    u = np.float32([[steady[0, 0]], [np.nan], [np.inf]])
    y, status, state = run(to_onnx(plant, stateful=True), U=u, STATE=steady.repeat(3, axis=0))
    expected = plant.start(steady[:, :1], steady[:, 1:]).advance(steady[:, :1])[0][0, 0]
    np.testing.assert_allclose(y[:, 0], [expected, np.nan, np.nan], rtol=1e-5)
    np.testing.assert_allclose(state, [[steady[0, 0], expected]] * 3, rtol=1e-5)
    assert status.tolist() == [OK, INVALID, INVALID]

    u, measured = np.hsplit(gappy_logs(plant := observed("cell"))[:, 0], [1])
    here, graph = session(plant, observer=True), to_onnx(plant, observer=True)
    feed = {"U": u, "MEASURED": measured, "STATE": np.zeros((3, 13), np.float32)}
    for _ in range(2):  # a start, and then a step
        expected = here.run(None, feed)
        for found, value in zip(run(graph, **feed), expected, strict=True):
            np.testing.assert_allclose(found, value, atol=1e-4)
        feed["STATE"] = expected[-1]


@pytest.mark.parametrize("model", [random_model(0, 12), mixed_model(3), curved_model("encoder")])
def test_the_status_is_right_at_the_precision_that_openvino_chooses(model, tmp_path):
    x = all_probes(model)
    _, status = run_elsewhere(OPENVINO % "{}", tmp_path, to_onnx(model), X=x)
    np.testing.assert_array_equal(status, model.forward(x)[1])


@pytest.mark.parametrize("kind", ["bent_inputs", "sine_and_cosine"])
def test_onnxruntime_web(kind, tmp_path):
    require_tools("node")
    (tmp_path / "node_modules").symlink_to(outside_tool("node_modules"))
    (tmp_path / "run.mjs").write_text(WEB)
    model = curved_model(kind)
    onnx.save(to_onnx(model), tmp_path / "graph.onnx")
    (x := all_probes(model)).tofile(tmp_path / "x.bin")
    y, status = json.loads(subprocess.check_output(["node", "run.mjs"], cwd=tmp_path))
    assert_as_python(model, x, np.array(y, np.float32)[:, None], status)
