"""Fitting for the free run, and choosing lags, on simulated plants."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.signal import lfilter

import rbfpso
from rbfpso.data.dataset import Dataset, Recording
from rbfpso.errors import RbfpsoError
from rbfpso.fit.draft import Draft
from rbfpso.fit.lags import Timeline, named_lags
from rbfpso.fit.layout import Layout
from rbfpso.fit.runs import LagSpace, RunErrors
from rbfpso.model import MAX_CONDITION

LAGS = {"x1": [7], "y": [1, 2]}


def valve(rows, seed=0, noise=0.02):
    """A saturating valve into a lag, 7 samples late. Only the measurement is noisy."""
    rng = np.random.default_rng(seed)
    u = np.repeat(rng.uniform(-1, 1, rows), rng.integers(2, 25, rows))[:rows]
    y = lfilter([0] * 7 + [0.1], [1, -0.9], np.tanh(2 * u))
    return u, y + rng.normal(0, noise, rows)


def free_run_error(model, u, y):
    return np.sqrt(np.mean((model.simulate(u, y, warmup=30) - y)[30:] ** 2))


@pytest.mark.parametrize(("horizon", "free"), [(None, False), (5, False), (None, True)])
def test_the_gradient_of_a_free_run_matches_finite_differences(horizon, free, monkeypatch):
    monkeypatch.setattr("rbfpso.fit.runs._BLOCK_ROWS", 32)
    rng = np.random.default_rng(0)
    values = np.c_[*valve(120), rng.normal(size=120)]
    values[60:75, 0] = values[::7, 1] = values[::3, 2] = np.nan
    dataset = Dataset(("u", "y", "w"), ("y", "w"), (Recording(values),))
    lags = named_lags(dataset, {"u": [0, 2], "y": [1, 3], "w": [2]})
    data = Timeline.of(dataset).training_set(lags, True, None, None)
    data = replace(data, outputs=(data.outputs[0], replace(data.outputs[1], bounds=(None, 0.25))))
    runs = RunErrors(LagSpace.standardising(data), data.rows, horizon)
    shapes = [(2, 5), (3, 2), (3, 2), (3, 2), (5, 2), (2,)]
    draft = Draft(*(rng.normal(0, 0.3, shape) for shape in shapes))
    if free:
        runs.free_starts(draft)
    layout = Layout(draft)
    theta = layout.pack(draft)
    curvature, descent = runs(layout, theta).normal_equations()

    def residuals(theta):
        return runs.run(layout.unpack(theta))[2].ravel()

    nudges = 1e-6 * np.eye(layout.size)
    jacobian = np.array([residuals(theta - h) - residuals(theta + h) for h in nudges]) / 2e-6
    assert descent == pytest.approx(jacobian @ residuals(theta), rel=1e-4, abs=1e-5)
    assert curvature == pytest.approx(jacobian @ jacobian.T, rel=1e-4, abs=1e-5)


def test_lags_auto_finds_the_dead_time_and_drops_an_idle_input():
    u, y = valve(800)
    idle = np.random.default_rng(1).normal(size=800)
    model = rbfpso.train(np.c_[idle, u], y, lags="auto", states=0, max_nodes=4)
    assert "x2[t-7]" in model.input_names
    assert len(model.inputs) <= 6
    assert model.network.used_inputs.all()
    assert model.dynamics.drivers == ("x1", "x2")
    assert model.report.rows == 800 - model.dynamics.longest_lag
    assert not any(lag.column == "x1" for lag in model.dynamics.lags)
    u, y = valve(1000, seed=2, noise=0)
    assert free_run_error(model, np.c_[np.full(1000, np.nan), u], y) < 0.02


def test_one_early_step_is_enough_for_a_simple_plant():
    u = np.r_[np.zeros(15), np.ones(185)]
    y = lfilter([0, 0, 0.05], [1, -0.95], u)
    model = rbfpso.train(u, y + np.random.default_rng(0).normal(0, 0.003, 200), lags="auto")
    assert np.abs(model.simulate(u, y[:1]) - y).max() < 0.03


def test_an_exactly_linear_plant_keeps_its_idle_nodes():
    u = np.random.default_rng(0).normal(size=300)
    y = lfilter([0, 1], [1, -0.8], u)
    model = rbfpso.train(u, y, lags="auto", nodes=4)
    assert model.nodes == 4
    assert free_run_error(model, u, y) < 1e-5


def test_a_noise_free_dead_time_needs_one_lag():
    u = np.random.default_rng(0).uniform(-1, 1, (300, 2))
    model = rbfpso.train(u, np.sin(2 * np.roll(u[:, 0], 3)), lags="auto", max_nodes=6)
    assert model.input_names == ("x1[t-3]",)


def test_fitting_the_free_run_beats_fitting_one_step():
    record, test = valve(800, noise=0.08), valve(1000, seed=2, noise=0)
    free, stepwise = (rbfpso.train(*record, lags=LAGS, nodes=3, horizon=h) for h in (None, 1))
    assert free_run_error(free, *test) < 0.6 * free_run_error(stepwise, *test)
    errors = {kind: rmse[0] for kind, rmse in free.report.errors.items()}
    assert free.report.settings["fitted_for"] == "free run"
    assert errors["training"] == errors["free_run"] < errors["arx_free_run"]
    assert errors["validation"] == pytest.approx(0.08, rel=0.25)
    assert errors["last_sample"] == pytest.approx(np.diff(record[1]).std(), rel=0.01)


def exchanger(seed, noise=0.005):
    rng, y = np.random.default_rng(seed), np.ones(900)
    u = np.repeat(rng.uniform(0.4, 1.6, (30, 2)), 30, axis=0)
    for t, (steam, flow) in enumerate(u[:-1]):
        y[t + 1] = y[t] + 0.06 * (steam - flow * y[t])
    return u, y + rng.normal(0, noise, 900)


@pytest.mark.parametrize("seed", range(3))
def test_a_gain_that_changes_with_an_input_is_one_product(seed):
    lags = {"x1": [1], "x2": [1], "y": [1]}
    model = rbfpso.train(*exchanger(seed), lags=lags, max_nodes=2, jobs=1)
    assert (1, 2) in model.network.monomials
    assert free_run_error(model, *exchanger(9, noise=0)) < 0.005


def test_the_tightest_limit_seldom_costs_a_whole_driver():
    options = {"lags": "auto", "states": 0, "nodes": 0, "max_params": 4, "jobs": 1}
    models = [rbfpso.train(*exchanger(seed), **options) for seed in range(5)]
    columns = [[lag.column for lag in model.dynamics.lags] for model in models]
    assert columns.count(["x1", "x2", "y"]) >= 4


def test_a_long_record_is_searched_on_a_sample_and_finished_whole():
    records = [valve(3000, seed) for seed in range(3)]
    model = rbfpso.train(
        [u[:, None] for u, _ in records], [y for _, y in records], lags=LAGS, nodes=3
    )
    assert model.report.rows == 3 * 2993
    assert free_run_error(model, *valve(1000, seed=5, noise=0)) < 0.01


@pytest.mark.parametrize(
    "options",
    [
        {"nodes": 0},
        {"nodes": 1},
        {"nodes": 4},
        {"max_nodes": 2},
        {"max_params": 5},
        {"max_params": 9},
        {"nodes": 3, "max_params": 13},
    ],
    ids=str,
)
def test_sizes_hold_exactly(options):
    model = rbfpso.train(*valve(200, noise=0), lags="auto", jobs=1, **options)
    assert model.nodes == options.get("nodes", model.nodes) <= options.get("max_nodes", 15)
    assert model.parameters <= options.get("max_params", 1000)
    assert model.condition <= MAX_CONDITION


@pytest.mark.parametrize(("goal", "met"), [(0.1, True), (0.001, False)])
def test_a_goal_is_judged_on_the_validation_run(goal, met):
    check = valve(300, seed=1)
    model = rbfpso.train(*valve(300), lags=LAGS, max_nodes=4, goal=goal, validation=check)
    error = np.sqrt(np.mean((model.simulate(*check) - check[1])[7:] ** 2))
    assert model.report.errors["validation"][0] == pytest.approx(error)
    assert model.report.goal_met is met
    assert model.nodes <= 1 or not met


def test_the_result_does_not_depend_on_the_number_of_jobs():
    u, y = valve(200)
    one, two = (rbfpso.train(u, y, lags=LAGS, nodes=2, horizon=10, jobs=jobs) for jobs in (1, 2))
    assert (one.simulate(u, y) == two.simulate(u, y)).all()
    assert one.report.settings["fitted_for"] == "10 steps ahead"


def test_a_series_is_fitted_for_prediction():
    y = np.zeros(400)
    for t in range(2, 400):  # Hénon's map
        y[t] = 1 - 1.4 * y[t - 1] ** 2 + 0.3 * y[t - 2]
    y += np.random.default_rng(0).normal(0, 1e-3, 400)
    model = rbfpso.train(None, y, lags="auto", max_nodes=4)
    assert {"y[t-1]", "y[t-2]"} <= set(model.input_names)
    assert len(model.inputs) <= 6
    assert "fitted_for" not in model.report.settings
    assert model.report.errors["one_step"][0] < 0.005


def test_other_methods_take_lags_auto_but_no_horizon():
    model = rbfpso.train(*valve(400), lags="auto", method="ols")
    assert {"x1[t-7]", "y[t-1]"} <= set(model.input_names)
    assert {"one_step", "free_run", "arx_one_step", "arx_free_run"} <= set(model.report.errors)
    with pytest.raises(RbfpsoError, match="does not use --horizon"):
        rbfpso.train(*valve(400), lags=LAGS, method="ols", horizon=5)


def test_a_free_run_that_leaves_the_training_range_is_noted():
    u, y = valve(300)
    model = rbfpso.train(u, y, lags=LAGS, method="ols", validation=(3 * u, y))
    assert any("outside the training range" in note for note in model.report.notes)


@pytest.mark.parametrize("rows", [12, 20, 40])
def test_a_very_short_record_gives_a_finite_model(rows):
    u = np.random.default_rng(rows).normal(size=rows)
    y = lfilter([0, 1], [1, -0.5], u)
    model = rbfpso.train(u, y, lags="auto")
    assert np.isfinite(model.simulate(u, y)).all()


@pytest.mark.parametrize(
    ("y", "message"), [(np.ones(50), "constant"), (np.arange(5.0), "too few rows")]
)
def test_records_that_cannot_be_fitted_are_refused(y, message):
    with pytest.raises(RbfpsoError, match=message):
        rbfpso.train(np.sin(np.arange(len(y))), y, lags="auto")
