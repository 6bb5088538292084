"""Which plant `--lags auto` chooses, and what it says of it. All the plants are simulated."""

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

import rbfpso
from rbfpso.data.dataset import Dataset, Recording
from rbfpso.errors import RbfpsoError
from rbfpso.methods.plant.glitches import caused, without_glitches

FIRST_ORDER = {"x1": [1], "y": [1]}


def steps(rng, rows, longest=30):
    return np.repeat(rng.uniform(-1, 1, rows), rng.integers(2, longest, rows))[:rows]


def lag(u, pole):
    return lfilter([0, 1 - pole], [1, -pole], u)


def train(u, y, **options):
    return rbfpso.train(u, y, **{"lags": "auto", "jobs": 1} | options)


def free_run_error(model, u, y):
    return np.sqrt(np.mean((model.simulate(u, y[:20]) - y)[20:] ** 2))


def cell(seed, rows=900):
    """A charge, a bent open-circuit voltage, a resistance and one relaxation."""
    rng = np.random.default_rng(seed)
    current = steps(rng, rows) - 0.4
    charge = 1 + 0.9 * np.cumsum(np.r_[0, current[:-1]]) / -current.sum() * 1.0
    rest = 3.4 + 0.6 * charge - 0.3 * np.exp(-5 * charge)
    voltage = rest + 0.03 * current + 0.03 * lag(current, 0.9)
    return current, voltage + rng.normal(0, 0.001, rows)


def test_a_cell_holds_its_charge_at_zero_current():
    current, voltage = cell(0)
    model = train(current, voltage, max_nodes=3)
    assert 2 <= len(model.states) <= 5
    assert free_run_error(model, current, voltage) < 0.004
    resting = model.simulate(np.r_[current[:400], np.zeros(20_000)], voltage[:20])
    assert np.ptp(resting[700:]) < 0.002
    assert abs(resting[-1] - voltage[399]) < 0.1


def test_a_sensor_that_loses_the_sign_is_seen_through():
    def record(seed):
        rng = np.random.default_rng(seed)
        u = np.sign(steps(rng, 300, 12))
        speed = lfilter([0, 0.08], np.poly([0.8 + 0.4j, 0.8 - 0.4j, 0.6]), u)
        return u, np.abs(speed) + rng.normal(0, 0.01, 300)

    model, (u, y) = train(*record(0), max_nodes=3), record(1)
    assert model.states
    assert free_run_error(model, u, y) < 0.25 * y.std()


def test_an_actuator_whose_speed_is_limited_gets_a_curve_of_its_rate():
    def record(seed):
        rng = np.random.default_rng(seed)
        demand, position = steps(rng, 500, 50), [0.0]
        for value in demand[:-1]:
            position.append(position[-1] + np.clip((value - position[-1]) / 3, -0.06, 0.06))
        return demand, position + rng.normal(0, 0.005, 500)

    model, (u, y) = train(*record(0), states=1, max_nodes=4), record(1)
    assert free_run_error(model, u, y) < 0.05 * y.std()


@pytest.mark.parametrize("states", [0, None])
def test_a_resonant_plant_gets_a_linear_model_of_its_own_order(states):
    def record(seed):
        rng, poles = np.random.default_rng(seed), 0.97 * np.exp(1j * np.array([0.5, 1.1, 1.9]))
        u = rng.normal(size=500)
        y = lfilter([0, 1, 0.3, -0.5], np.poly([*poles, *poles.conj()]), u)
        return u, y + rng.normal(0, 0.005, 500)

    model, (u, y) = train(*record(0), nodes=0, states=states), record(1)
    assert free_run_error(model, u, y) < 0.01 * y.std()
    assert len(model.states) in ((0,) if states == 0 else (0, 6))


@pytest.mark.parametrize(("states", "nodes"), [(1, 0), (5, 0), (2, 2)])
def test_the_numbers_of_states_and_nodes_hold_exactly(states, nodes):
    rng = np.random.default_rng(0)
    u = steps(rng, 200)
    y = lag(u, 0.8) + rng.normal(0, 0.01, 200)
    model = train(u, y, lags={"x1": [0]}, states=states, nodes=nodes)
    assert (len(model.states), model.nodes) == (states, nodes)
    assert free_run_error(model, u, y) < 0.015


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"states": 2, "horizon": 5}, "not with --horizon"),
        ({"states": 2, "method": "ols"}, "not with --method ols"),
        ({"states": 2, "lags": FIRST_ORDER}, "give only the inputs' lags"),
        ({"increasing": "x1", "horizon": 1}, "--increasing with --lags needs"),
    ],
)
def test_options_that_need_free_runs_are_refused_without_them(options, message):
    u = steps(np.random.default_rng(0), 100)
    with pytest.raises(RbfpsoError, match=message):
        train(u, lag(u, 0.8), **options)


@pytest.mark.parametrize("related", [False, True])
def test_a_model_no_better_than_the_mean_says_so_and_gives_no_gain(related):
    rng = np.random.default_rng(3)
    u = steps(rng, 400)
    y = lag(rng.normal(size=400), 0.9) + related * 2 * lag(u, 0.8)
    report = train(u, y, max_nodes=1).report
    assert ("verdict" in report.settings) != related
    assert bool(report.responses) == related
    assert report.errors["validation"][0] > 0.8 * (y - related * 2 * lag(u, 0.8)).std()


def test_a_plant_that_its_controller_holds_is_found_unstable():
    rng = np.random.default_rng(0)
    u, y, wanted = np.zeros(800), np.zeros(800), steps(rng, 800)
    for t in range(799):
        u[t] = wanted[t] - 2 * y[t]
        y[t + 1] = 1.05 * y[t] + 0.1 * u[t] + rng.normal(0, 0.005)
    report = train(u, y, nodes=0).report
    assert report.settings["unstable_pole"] == pytest.approx(1.05, abs=0.005)
    assert report.errors["one_step"][0] < 0.2 * report.errors["last_sample"][0]


def test_an_integrator_is_not_called_unstable():
    rng = np.random.default_rng(0)
    u = steps(rng, 600)
    report = train(u, np.cumsum(u) + rng.normal(0, 0.05, 600), nodes=0, states=0).report
    assert report.settings["fitted_for"] == "free run"


@pytest.mark.parametrize(("option", "kept"), [("increasing", False), ("decreasing", True)])
def test_a_gain_has_the_sign_that_was_asked_for(option, kept):
    rng = np.random.default_rng(0)
    u = np.c_[steps(rng, 300), steps(rng, 300)]
    y = lag(u @ [1, -0.2], 0.8) + rng.normal(0, 0.01, 300)
    model = train(u, y, nodes=0, **{option: "x2"})
    gains = {response.input: response.gain for response in model.report.responses}
    assert gains["x1"] == pytest.approx(1, abs=0.1)
    assert gains.get("x2", 0) == pytest.approx(-0.2 * kept, abs=0.01)
    assert any("sign that was asked for" in note for note in model.report.notes) != kept


@pytest.mark.parametrize(
    ("column", "rows", "value"), [(0, [300], 80.0), (1, [300, 301], 9.0), (1, range(90, 94), -5.0)]
)
def test_a_glitch_or_a_burst_is_set_aside_and_nothing_else_is(column, rows, value):
    rng = np.random.default_rng(0)
    u = steps(rng, 600, 60)
    u[450] += 6  # a real pulse, which the plant answers
    values = np.c_[u, lag(u, 0.9) + rng.normal(0, 0.005, 600)]
    values[rows, column] = value
    cleaned, (note,) = without_glitches(Dataset(("u", "y"), ("y",), (Recording(values),)))
    assert np.argwhere(np.isnan(cleaned.values)).tolist() == [[row, column] for row in rows]
    assert f"of {'uy'[column]} " in note
    assert f"rows {rows[0] + 1}" in note


def test_a_peak_that_is_reached_by_degrees_is_no_glitch():
    rng = np.random.default_rng(0)
    u = steps(rng, 600, 60)
    values = np.c_[u, lag(u, 0.9) + rng.normal(0, 0.005, 600)]
    values[300:307, 1] += 0.5 * np.array([1, 2, 3, 4, 3, 2, 1])
    assert without_glitches(Dataset(("u", "y"), ("y",), (Recording(values),)))[1] == ()


def test_a_glitch_of_an_input_costs_only_itself():
    rng = np.random.default_rng(0)
    u = steps(rng, 500, 60)
    y = lag(u, 0.9) + rng.normal(0, 0.005, 500)
    log = pd.DataFrame({"u": np.where(np.arange(500) == 200, 100, u), "y": y})
    model = rbfpso.train(log, "y", lags={"u": [1], "y": [1]}, nodes=0, jobs=1)
    assert free_run_error(model, u, y) < 0.006


@pytest.mark.parametrize(("top", "step", "bounds"), [(0.5, 1e-4, (None, 0.5)), (9, 0.1, None)])
def test_a_rail_bounds_the_model_and_a_coarse_sensor_does_not(top, step, bounds):
    rng = np.random.default_rng(0)
    u = steps(rng, 600, 60)
    y = np.round((lag(u, 0.9) + rng.normal(0, 0.002, 600)) / step) * step
    model = train(u, np.minimum(y, top), lags={"x1": [0]}, states=1, nodes=0)
    assert model.outputs[0].bounds == (bounds or (None, None))
    assert free_run_error(model, u, np.minimum(y, top)) < max(step / 2, 0.003)


def test_a_limit_that_leaves_only_the_mean_is_named_as_the_cause():
    u = steps(np.random.default_rng(0), 200)
    report = train(u, lag(u, 0.8), states=0, nodes=0, max_params=1).report
    assert "verdict" not in report.settings
    assert any("allow a larger one" in note for note in report.notes)


def test_spikes_that_no_driver_caused_seldom_pass_for_the_plants_own():
    """Four drivers and 64 delays are many chances of a coincidence."""
    rng = np.random.default_rng(0)
    drivers = rng.normal(size=(2000, 4))
    excused = [caused(np.sort(rng.integers(64, 2000, 3)), drivers).any() for _ in range(300)]
    assert np.mean(excused) < 0.03
    after_the_largest_moves = np.sort(np.argsort(np.abs(np.diff(drivers[:, 2])))[-3:]) + 3
    assert caused(after_the_largest_moves, drivers).all()
