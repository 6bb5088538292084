"""Logs as plants keep them: with glitches, gaps, lab values and step tests. All are simulated."""

import json
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

import rbfpso

ROOT = Path(__file__).parent.parent
HEATER = ROOT / "examples" / "heater_log.csv"
linear_plants = runpy.run_path(ROOT / "benchmarks" / "linear_plants.py")
steps, lag = linear_plants["steps"], linear_plants["lag"]
FIRST_ORDER = {"x1": [1], "y": [1]}


def test_lone_spikes_are_listed_and_do_not_wreck_the_free_run():
    log = pd.read_csv(HEATER)
    spiked = log.copy()
    spiked.loc[[200, 555, 901], "temperature_c"] += [1000, -70, 130]
    model = rbfpso.train(
        spiked, "temperature_c", lags={"power_w": range(4, 8), "temperature_c": [1, 5]}, nodes=2
    )
    run = model.simulate(log[["power_w"]], log["temperature_c"], warmup=20)
    assert np.std(run - log["temperature_c"]) < 0.2
    assert "data rows 201, 556, 902" in model.report.notes[0]
    errors = (run - spiked["temperature_c"])[model.dynamics.longest_lag :]
    assert model.report.errors["training"][0] == pytest.approx(errors.pow(2).mean() ** 0.5, 0.01)
    kept = rbfpso.train(spiked, "temperature_c", lags="auto", nodes=0, keep_outliers=True)
    assert not any("spikes" in note for note in kept.report.notes)


def test_the_response_to_a_pulse_is_no_spike():
    u = np.zeros(1000)
    u[50::125] = np.linspace(1, 2, 8)
    y = np.roll(u, 1) + np.random.default_rng(0).normal(0, 0.01, 1000)
    log = pd.DataFrame({"u": u, "y": y})
    model = rbfpso.train(log, "y", lags={"u": [1], "y": [1]}, nodes=3)
    assert not any("spikes" in note for note in model.report.notes)
    assert np.abs(model.simulate(u, y, warmup=1) - y).max() < 0.1


@pytest.mark.parametrize("seed", range(3))
def test_spikes_that_follow_steps_are_kept_and_a_glitch_among_them_is_not(seed):
    rng = np.random.default_rng(seed)
    u = np.repeat(rng.uniform(0, 1, 40), 25)
    rises = np.argsort(np.diff(u))[-6:] + 1
    y = lag(u, 10) + rng.normal(0, 0.003, 1000)
    y[[*rises + 2, 512]] += 2
    (note,) = (
        n for n in rbfpso.train(u, y, lags=FIRST_ORDER, nodes=0).report.notes if "spike" in n
    )
    assert note.endswith("1 in all: data rows 513")


@pytest.mark.parametrize(
    ("plant", "log", "seed", "allowed"),
    [
        ("dead_time", "whole", 1, 1.15),
        ("slow", "whole", 2, 1.15),
        ("integrating", "whole", 3, 1.15),
        ("two_by_two", "whole", 4, 1.15),
        ("dead_time", "5% lost", 5, 1.25),
        ("dead_time", "every 50th", 6, 1.5),
    ],
)
def test_a_linear_plant_runs_near_its_noise(plant, log, seed, allowed):
    nodes = {} if plant == "dead_time" and log == "whole" else {"nodes": 0}  # which is quicker
    model, later, printed = linear_plants["trial"](plant, log, seed, **nodes)
    assert model.nodes == 0
    assert later < allowed
    assert 1 / 1.6 < printed / later < 1.6


@pytest.mark.parametrize("seed", range(2))
def test_the_rest_before_a_step_test_is_a_steady_state(seed):
    """A heater on a board that also radiates, read by a coarse sensor that lags."""
    u, board = np.repeat([0, 70, 30, 80, 0], [10, 190, 200, 150, 50]), [0.0]
    for power in u[:-1]:
        board.append(board[-1] + (0.8 * power - board[-1] - 0.004 * board[-1] ** 2) / 170)
    y = 22 + lag(np.array(board), 20) + np.random.default_rng(seed).normal(0, 0.1, 600)
    model = rbfpso.train(u, np.round(3 * y) / 3, lags="auto", seed=seed, max_nodes=3, jobs=1)
    assert np.abs(model.simulate(np.zeros(1500), [22.0]) - 22).max() < 1
    assert model.report.rows <= 600


def test_the_error_of_a_step_test_holds_between_its_levels():
    """A heater's power is its voltage squared, and the test never held that near the middle."""
    rng = np.random.default_rng(1)

    def recorded(volts):
        room = lag(rng.normal(0, 1.2, len(volts)), 60)
        return 20 + lag(lag(0.005 * volts**2, 60), 10) + room + rng.normal(0, 0.06, len(volts))

    tested = np.repeat([0.0, 100, 5, 90], [10, 170, 160, 160])
    later = np.repeat([0.0, 45, 70, 25, 55], [20, 120, 120, 120, 120])
    model = rbfpso.train(tested, recorded(tested), lags="auto", jobs=1)
    y = recorded(later)
    real = np.sqrt(np.mean((model.simulate(later, y[:20]) - y) ** 2))
    assert real < 2.5 * model.report.errors["validation"][0]


def test_a_lost_sample_of_a_jumpy_driver_costs_only_itself():
    rng = np.random.default_rng(0)
    u = rng.normal(size=1000)
    y = lfilter([0, 1, 0.5], [1, -0.8], u) + rng.normal(0, 0.02, 1000)
    lost = np.where(rng.random(1000) < 0.05, np.nan, 0)
    model = rbfpso.train(u + lost, y + lost, lags="auto", nodes=0, jobs=1)
    assert np.std(model.simulate(u, y) - y) < 1.25 * 0.02


def test_the_training_error_is_what_evaluate_gives(run, tmp_path):
    """With lost rows, and two targets that are never measured together."""
    rng = np.random.default_rng(0)
    u, time = steps(rng, 900, 10, 50), np.arange(900)
    log = pd.DataFrame({"time": time / 2, "a": lag(u, 20, 5), "u": u, "b": -3 * lag(u, 8)})
    log[["a", "b"]] += rng.normal(0, 0.01, (900, 2))
    log.loc[time % 4 != 0, "a"] = log.loc[time % 4 != 1, "b"] = np.nan
    log[rng.random(900) > 0.02].to_csv(data := tmp_path / "log.csv", index=False)
    options = "--target", "a", "--target", "b", "--lags", "auto", "--nodes", 0, "--json"
    trained = json.loads(run("train", data, "-o", model := tmp_path / "m.json", *options).out)
    scores = json.loads(run("evaluate", model, data, "--simulate", "--json").out)["outputs"]
    assert trained["errors"]["training"] == pytest.approx({k: scores[k]["rmse"] for k in "ab"})
    assert max(trained["errors"]["validation"].values()) < 0.015
    a, b = json.loads(run("info", model, "--json").out)["responses"]
    assert (a["gain"], b["gain"]) == pytest.approx((1, -3), rel=0.02)
    assert (a["dead_time"], a["settling_time"]) == (pytest.approx(2, abs=1), pytest.approx(41, 0.1))


def test_bounds_saturate_the_run_that_is_fitted():
    u = steps(np.random.default_rng(0), 600, 10, 50)
    y = np.zeros(600)
    for t in range(1, 600):  # a tank that overflows
        y[t] = min(0.9 * y[t - 1] + 0.1 * u[t - 1], 0.25)
    model = rbfpso.train(u, y, lags=FIRST_ORDER, bounds={"y": (None, 0.25)}, nodes=0)
    assert np.abs(model.simulate(u, y) - y).max() < 1e-4


def test_weights_count_in_the_run():
    u = steps(np.random.default_rng(0), 600, 10, 50)
    trusted = np.arange(600) // 50 % 2 == 0
    y = lag(u, 10) + 0.3 * ~trusted
    model = rbfpso.train(u, y, lags=FIRST_ORDER, weight=np.where(trusted, 1, 1e-4), nodes=0)
    assert np.abs(model.simulate(u, y) - y)[trusted].max() < 0.1
