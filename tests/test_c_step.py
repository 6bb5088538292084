"""The state struct and its calls, float and integer, beside Python's free run."""

import re
from dataclasses import replace

import numpy as np
import pytest
from headers import SANITIZE, error, fine_decimals, positioner, two_output_plant, with_network
from networks import random_plant
from plants_with_states import cell, discharge, held_steps, logged, observed
from toolchains import require_target

from rbfpso.exporters import to_c
from rbfpso.exporters.verify import Runner, Verdict
from rbfpso.exporters.verify.c import verify_c
from rbfpso.exporters.verify.onnx import verify as verify_onnx
from rbfpso.model import INVALID, LOGARITHM, Input, State


@pytest.fixture(autouse=True, scope="module")
def _compiler():
    require_target("host")


def free_run(model, u, measured):
    return model.start(u, measured).advance(u, measured)


def saturating():
    """Its output often meets its bounds, and is fed back from there."""
    model = random_plant(7, {"u": [0, 1], "y": [1, 2]}, linear=True, degree=3, bell="compact")
    (output,) = model.outputs
    bounds = (float(np.float32(output.offset + side * output.span / 20)) for side in (-1, 1))
    return replace(model, outputs=(replace(output, bounds=tuple(bounds)),))


def with_log_lag():
    model = random_plant(5, {"u": [1], "y": [1, 2]}, linear=True)
    inputs = (Input.spanning("u[t-1]", 2.0, 900.0, LOGARITHM), *model.inputs[1:])
    return replace(model, inputs=inputs)


PLANTS = {
    "two outputs": two_output_plant,
    "series": lambda: random_plant(3, {"y": [2, 5]}),
    "no feedback": lambda: random_plant(4, {"u": [0, 1, 7]}, linear=True),
    "long delays": lambda: random_plant(9, {"u": [2, 9], "y": [1, 8]}, linear=True),
    "log": with_log_lag,
    "bounded": saturating,
    "linear": lambda: random_plant(8, {"u": [1], "y": [1, 2]}, nodes=0, linear=True),
}


def recording(model, samples=120):
    """Random u and y, a little beyond the training range."""
    lags = zip(model.dynamics.lags, model.inputs, strict=True)
    ranges = {lag.column: c.range for lag, c in lags} | {c.name: c.range for c in model.outputs}
    low, high = np.array([ranges.get(name, (0, 1)) for name in State(model).columns]).T
    shares = np.random.default_rng(0).uniform(-0.02, 1.02, (samples, len(low)))
    values = (low + (high - low) * shares).astype(np.float32)
    return np.hsplit(values, [len(model.dynamics.drivers)])


@pytest.mark.parametrize("fixed", [False, True])
@pytest.mark.parametrize("plant", PLANTS)
def test_steps_follow_python_through_lost_readings(plant, fixed):
    model = PLANTS[plant]()
    u, y = recording(model)
    u[[0, 30, 31], :1], u[40, -1:], y[[0, 20], 0], y[25, -1] = np.nan, np.inf, np.nan, -np.inf
    runner = Runner(to_c(model, fixed=fixed), flags=SANITIZE)
    run, (expected, status) = (
        runner.simulate(u, y, np.arange(len(u)) < 60),
        free_run(model, u, y[:60]),
    )
    np.testing.assert_array_equal(run.status, status)
    assert (status == INVALID).sum() == (4 if u.size else 0)
    assert error(model, run.y, expected).max() < 1e-4


@pytest.mark.parametrize("plant", PLANTS)
def test_integer_steps_follow_python(plant):
    model = PLANTS[plant]()
    decimals = {name: places - 2 for name, places in fine_decimals(model).items()}
    tens = np.array([10.0 ** decimals[name] for name in State(model).columns])
    q = np.rint(np.hstack(recording(model)) * tens).astype(np.int32)
    q[70, 0], q[71, 0], q[72, 0] = 0, -(2**31), 2**31 - 1
    drivers = [len(model.dynamics.drivers)]
    runner = Runner(to_c(model, fixed=True, decimals=decimals), flags=SANITIZE)
    run = runner.simulate(*np.hsplit(q, drivers), np.arange(len(q)) < 60)
    u, y = np.hsplit(q / tens, drivers)
    expected, status = free_run(model, u, y[:60])
    np.testing.assert_array_equal(run.status, status)
    unit = 1 / tens[drivers[0] :]
    assert (np.abs(run.y * unit - expected) <= unit / 2 + 2e-4 * model.spans).all()


@pytest.mark.parametrize(
    ("fixed", "flags"), [(False, []), (False, ["-ffast-math"]), (True, [])], ids=str
)
def test_a_double_integrator_does_not_drift(fixed, flags):
    model, samples = positioner(), 25_000
    u = (8 * np.sin(np.arange(samples) / 400))[:, None].astype(np.float32)
    y = np.full((samples, 1), 0.05, np.float32)
    expected = free_run(model, u, y[:2])[0]
    assert np.ptp(expected) > 0.1 * model.outputs[0].span
    run = Runner(to_c(model, fixed=fixed), flags=flags).simulate(u, y, np.arange(samples) < 2)
    assert error(model, run.y, expected).max() < 2e-4


def test_chaos_is_no_reason_to_refuse_the_integer_core():
    lags = {"u": [0, 1], "y": [1, 2], "w": [3]}
    model = random_plant(2, lags, ("y", "w"), gain=1.5, pruned=True, features=3)
    assert Runner(to_c(model, fixed=True)).self_test() == 0


def test_the_state_holds_only_the_lags_in_use():
    model = random_plant(6, {"u": [0, 2, 50], "v": [9], "y": [3]})
    model = with_network(model, widths=model.network.widths * [1, 1, np.inf, np.inf, 1])
    rings = re.findall(r"float value\[(\d+)\];.*?} (\w+);", to_c(model), re.DOTALL)
    assert rings == [("2", "u_u"), ("3", "out_y")]


def test_only_a_long_ring_has_an_index():
    header = to_c(random_plant(6, {"u": [1, 9], "y": [1, 2]}))
    assert re.findall(r"int newest;\s+} (\w+);", header) == ["u_u"]


OBSERVED = ["cell", "resonant", "lagged", "echoing"]


def field_log(model):
    """A run of the plant itself, with lost readings and one absurd one."""
    rng = np.random.default_rng(0)
    log = discharge(model, 0, 200) if model.states and model.outputs[1:] else None
    log = logged(model, held_steps(rng, 200), noise=0.02) if log is None else log
    log[1:][rng.random(log[1:].shape) < 0.1] = np.nan
    log[150, 1] = 1e30
    return np.hsplit(log.astype(np.float32), [1])


@pytest.mark.parametrize("fixed", [False, True])
@pytest.mark.parametrize("name", OBSERVED)
def test_an_observer_follows_python(name, fixed):
    model = observed(name)
    u, y = field_log(model)
    y[0, 1:] = np.nan
    runner = Runner(to_c(model, fixed=fixed), flags=SANITIZE)
    run, (expected, _) = runner.simulate(u, y, np.ones(len(u), bool)), free_run(model, u, y)
    assert error(model, run.y, expected).max() < 3e-5
    assert runner.self_test() == 0


@pytest.mark.parametrize("name", [*OBSERVED, "unobserved"])
def test_verify_passes_hidden_states_and_catches_a_wrong_gain(name):
    model = cell() if name == "unobserved" else observed(name)
    verdict, text = Verdict(), to_c(model)
    verify_c(verdict, model, text)
    decimals = dict.fromkeys(State(model).columns, 5)
    verify_c(verdict, model, to_c(model, fixed=True, decimals=decimals))
    verify_onnx(verdict, model, None, None)
    assert verdict.passed, verdict.faults
    if name != "unobserved":
        verify_c(verdict, model, text.replace("]) * out_", "]) * 1.02f * out_"))
        assert any("steps" in check.test for check in verdict.faults)


@pytest.mark.parametrize("fixed", [False, True])
def test_residuals_are_pythons(fixed):
    model = observed("cell")
    u, y = field_log(model)
    y[60:120], y[120:140, 1], y[150] = np.nan, np.nan, np.nan
    body = """
        static model_state s; static int started; float p[2];
        if (!started++) model_init(&s, x, x + 1);
        (void)model_step(&s, x, p); model_residuals(&s, x + 1, y); model_observe(&s, x + 1);
        return 0;
    """
    found = Runner(to_c(model, fixed=fixed)).call(body, np.hstack([u, y]), 2).y
    state, expected = model.start(u, y), []
    for now, seen in zip(u, y, strict=True):
        state.advance(now[None])
        expected.append(state.residuals(seen))
        state.observe(seen)
    np.testing.assert_allclose(found, expected, atol=0.03, rtol=1e-3)


def test_an_integer_call_can_leave_a_target_unmeasured():
    model = observed("cell")
    log = discharge(model, 0, 300)
    q = np.rint(log * 1e4).astype(np.int32)
    q[:, 2] = -(2**31)
    header = to_c(model, fixed=True, decimals=dict.fromkeys(State(model).columns, 4))
    run = Runner(header).simulate(q[:, :1], q[:, 1:], np.ones(len(q), bool))
    assert np.abs(run.y[:, 1] / 1e4 - log[:, 2])[50:].max() < 0.02


def test_the_states_jacobian_is_pythons():
    model, x = observed("cell"), np.array([[-1.0, 0.4, 0.01]], np.float32)
    body = "return model_transition_jacobian(x, y, y + MODEL_N_RESULTS);"
    found = Runner(to_c(model)).call(body, x, 4 + 4 * 3).y[0]
    results, slopes = model.transition(x)
    assert found == pytest.approx(np.append(results, slopes), rel=1e-5, abs=1e-7)


@pytest.mark.parametrize("target", ["host", "cortex-m4f", "avr"])  # each has its own code
def test_arithmetic_on_bits_is_a_floats(target):
    require_target(target)
    rng = np.random.default_rng(0)
    x = rng.normal(size=(4000, 2)) * 10.0 ** rng.uniform(-6, 6, (4000, 2))
    x[:500, 1] = -x[:500, 0] * (1 + 10.0 ** rng.uniform(-7, 0, 500))
    x[500:800][rng.random((300, 2)) < 0.4] = 0
    x = np.vstack([x, [3e38, 3e38], [1e-37, -0.99e-37]]).astype(np.float32)
    body = "y[0] = model_float_sum(x[0], x[1]); y[1] = model_float_product(x[0], x[1]); return 0;"
    flags = SANITIZE if target == "host" else ()
    found = Runner(to_c(observed("lagged"), fixed=True), target, flags=flags).call(body, x, 2).y
    exact = np.column_stack([x.astype(float).sum(axis=1), x.astype(float).prod(axis=1)])
    np.testing.assert_allclose(found[:-2], exact[:-2], rtol=1.05 * 2.0**-24)
    assert found[-2:].tolist() == [[np.finfo(np.float32).max] * 2, [0, 0]]
