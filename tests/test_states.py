"""Hidden states and the observer, in Python."""

import io
import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from plants_with_states import (
    cell,
    discharge,
    held_steps,
    lagged,
    logged,
    observed,
    resonant,
    state_space,
)
from scipy.linalg import solve_discrete_are
from scipy.signal import dlsim, lfilter

import rbfpso
from rbfpso.data.dataset import Recording
from rbfpso.errors import RbfpsoError
from rbfpso.evaluate.streaming import predict_recordings
from rbfpso.methods.observer import with_observer
from rbfpso.model import Lag, State
from rbfpso.model.record import fingerprint

RESONANT = [[0.9, 0.3], [-0.3, 0.9]], [[0.2], [0.1]], [[1.0, -0.5]], [[0.25]]


def rms(errors):
    return np.sqrt(np.nanmean(np.square(errors), axis=0))


def one_step(model, log):
    u, y = np.hsplit(log, [len(model.given_names)])
    return model.start(u, y).advance(u, y)[0]


def test_a_linear_plant_runs_as_its_matrices_say_and_survives_its_file(tmp_path):
    u = np.random.default_rng(0).uniform(-1, 1, (200, 1))
    state_space(*RESONANT).save(tmp_path / "plant.json")
    model = rbfpso.load(tmp_path / "plant.json")
    assert model.output_names == ("y0",)
    assert np.allclose(model.simulate(u, warmup=0), dlsim((*RESONANT, 1), u)[1][:, 0])


def test_the_jacobians_are_the_matrices():
    a, b, c, d = map(np.array, RESONANT)
    results, slopes = resonant().transition([[0.5, 1.0, -1.0]])
    assert slopes[0] == pytest.approx(np.block([[d, c], [b, a]]))
    assert results[0] == pytest.approx(slopes[0] @ [0.5, 1.0, -1.0])
    system = resonant().linearise([0.2])
    for found, true in zip((system.A, system.B, system.C, system.D), (a, b, c, d), strict=True):
        assert found == pytest.approx(true)


def test_a_cell_is_linearised_where_its_voltage_puts_its_charge():
    system = observed("cell").linearise([0.0], [3.3, 0.04])
    assert system.C[0, 0] == pytest.approx(0.25 / 0.1)  # the curve's first piece


def test_an_unstable_state_stays_bounded():
    y = state_space([[1.5]], [[1.0]], [[1.0]], [[0.0]]).simulate(np.ones(3000), warmup=0)
    assert y.max() == y[-1] == pytest.approx(8)


def test_an_observer_survives_its_file_and_is_in_the_fingerprint(tmp_path):
    model = observed("cell")
    model.save(tmp_path / "cell.json")
    log = discharge(model, 5)
    assert (one_step(rbfpso.load(tmp_path / "cell.json"), log) == one_step(model, log)).all()
    assert fingerprint(model) != fingerprint(model.unobserved)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda o: o["corrected"][0].__setitem__(1, 9), "not fed back"),
        (lambda o: o["corrected"][0].__setitem__(0, "current"), "not fed back"),
        (lambda o: o["tables"].pop(), "last table"),
        (lambda o: o["tables"][0]["stages"][0]["gain"][0].pop(), "wrong shape"),
        (lambda o: o["tables"][0]["stages"][0].update(after=3), "out of order"),
        (lambda o: o["tables"][0].update(measured=["state1"]), "no target"),
        (lambda o: o["deviations"].pop(), "deviations"),
        (lambda o: o["rest"].pop(), "rest"),
    ],
)
def test_a_damaged_observer_is_refused(damage, message, tmp_path):
    observed("cell").save(path := tmp_path / "cell.json")
    tree = json.loads(path.read_text())
    damage(tree["dynamics"]["observer"])
    path.write_text(json.dumps(tree))
    with pytest.raises(RbfpsoError, match=message):
        rbfpso.load(path)


def test_the_learned_observer_is_as_good_as_the_true_kalman_filter():
    a, b, c, d = map(np.array, RESONANT)

    def log(seed):
        rng = np.random.default_rng(seed)
        u = held_steps(rng, 3000, hold=4)
        noisy = np.hstack([u, 0.03 * rng.normal(size=(len(u), 2))])
        y = dlsim((a, np.hstack([b, np.eye(2)]), c, np.hstack([d, [[0, 0]]]), 1), noisy)[1]
        return np.hstack([u, y + 0.03 * rng.normal(size=y.shape)])

    p = solve_discrete_are(a.T, c.T, 0.03**2 * np.eye(2), [[0.03**2]])
    best, test = np.sqrt(c @ p @ c.T + 0.03**2).item(), log(1)
    model = with_observer(resonant(), [log(0)])
    assert rms((one_step(model, test) - test[:, 1:])[20:]) < 1.05 * best
    assert model.dynamics.observer.deviations[0].by_age[0] == pytest.approx(best, rel=0.06)


@pytest.mark.parametrize("plant", [resonant, lagged])
@pytest.mark.parametrize("slow", [0.0, 0.02])
def test_one_step_ahead_is_no_worse_than_the_free_run(plant, slow):
    """With white noise alone, substituting the measurement would be much worse."""

    def log(seed):
        rng = np.random.default_rng(seed)
        values = logged(plant(), held_steps(rng, 800, hold=4), noise=0.05, seed=seed)
        values[:, 1] += lfilter([slow], [1, -0.98], rng.normal(size=len(values)))
        return values

    model, test = with_observer(plant(), [log(0)]), log(1)
    free = rms((model.simulate(test[:, :1], test[:, 1:], warmup=20) - test[:, 1])[20:])
    stepped = rms((one_step(model, test) - test[:, 1:])[20:])
    assert stepped < (0.8 if slow else 1.01) * free


def test_a_pessimistic_validation_does_not_make_one_step_ahead_worse():
    log = logged(resonant(), held_steps(np.random.default_rng(0), 1500, hold=4), noise=0.02)
    model = with_observer(resonant(), [log], validation=np.array([0.2]))
    free = rms((model.simulate(log[:, :1], log[:, 1:], warmup=20) - log[:, 1])[20:])
    assert rms((one_step(model, log) - log[:, 1:])[20:]) < 1.005 * free
    assert model.dynamics.observer.deviations[0].by_age[-1] > 0.19


def test_lags_too_long_for_a_filter_get_fixed_gains():
    lags = (*lagged().dynamics.lags[:3], Lag("y", 60))
    inputs = (*lagged().inputs[:3], replace(lagged().inputs[3], name="y[t-60]"))
    network = lagged().network.with_linear(np.c_[[0.1, 0.9, -0.2, 0.1]])
    plant = replace(lagged(), inputs=inputs, network=network)
    plant = replace(plant, dynamics=replace(plant.dynamics, lags=lags))
    log = logged(plant, held_steps(np.random.default_rng(0), 1000), noise=0.05)
    model = with_observer(plant, [log])
    assert model.dynamics.observer.corrected == (("y", 1),)
    substituted, filtered = (rms((one_step(m, log) - log[:, 1:])[200:]) for m in (plant, model))
    assert filtered < 0.8 * substituted


def test_a_warm_up_finds_a_plant_in_motion():
    model = observed("resonant")
    log = logged(model, held_steps(np.random.default_rng(3), 60), [2.0, -2.0], 0.02)
    errors = [
        rms((m.simulate(log[:, :1], log[:, 1:], warmup=8) - log[:, 1])[8:])
        for m in (model, model.unobserved)
    ]
    assert errors[0] < 0.05 < 0.3 < errors[1]


def test_a_run_that_begins_as_the_recording_did_is_started_near_there():
    """A warm-up cannot tell two slow states apart, so only the prior can. Without it: 1.2."""
    plant = state_space(np.diag([0.999, 0.99]), [[0.02], [0.0]], [[1.0, 1.0]], [[0.0]])
    steps = (held_steps(np.random.default_rng(seed), 1500, hold=40) for seed in (0, 1))
    first = np.array([0.0, 3.0])
    log, later = (logged(plant, np.vstack([[0], u]), first, noise=0.05) for u in steps)
    model = with_observer(plant, [log], first[None])
    assert rms((model.simulate(later[:, :1], later[:5, 1:]) - later[:, 1])[5:]) < 0.7


def test_a_sensors_bias_is_found_but_not_in_a_warm_up():
    model, log = observed("cell"), discharge(cell(), 7)
    u, y = log[:, :1] + 0.03, log[:, 1:]
    state = model.start(u, y)
    state.advance(u[:50], y[:50])
    assert state.memory.offsets[0] == 0
    state.advance(u[50:], y[50:])
    assert state.memory.offsets[0] == pytest.approx(-0.03, rel=0.1)


def test_the_error_of_an_estimate_grows_with_the_validation_error_of_what_is_measured():
    logs, starts = [discharge(cell(), 0, 600)], np.array([[0.95, 0.0]])
    models = (with_observer(cell(), logs, starts, np.array([v, 1e-4])) for v in (0.001, 0.02))
    exact, rough = (model.dynamics.observer.deviations[1].aided for model in models)
    assert 3 * exact < rough < 10 * exact


def test_a_run_from_rest_stays_at_rest():
    model = observed("resonant")
    run = model.simulate(np.full(40, 0.5), warmup=0)
    assert np.ptp(run) < 0.01
    voltage = observed("cell").simulate(np.zeros(300), [[3.75, np.nan]])[:, 0]
    assert np.abs(voltage - 3.75).max() < 0.005


@pytest.mark.parametrize("guess", [np.nan, 0.75])
def test_a_target_that_is_not_measured_is_estimated(guess):
    """From the voltage alone, with a wrong first charge and a biased current."""
    model, log = observed("cell"), discharge(cell(), 7)
    field = log + np.array([0.03, 0, 0])
    field[0, 2], field[1:, 2] = guess, np.nan
    y, _ = predict_recordings(model, [Recording(field)], std=True)
    assert np.abs(y[:, 1] - log[:, 2])[300:].max() < 0.01
    assert 0.2 < rms((y[:, 1] - log[:, 2])[20:]) / y[-1, 3] < 3


def test_a_late_laboratory_value_corrects_the_charge():
    model, log = observed("cell"), discharge(cell(), 7, 400)
    state = State(model, [log[0, 0], np.nan, 0.6])
    state.advance(log[:100, :1])
    state.observe([np.nan, log[99, 2]])
    assert np.abs(state.advance(log[100:, :1])[0][:, 1] - log[100:, 2]).max() < 0.01


@pytest.mark.parametrize("name", ["cell", "resonant", "lagged"])
def test_steps_with_observe_are_one_advance_of_any_block_size(name, monkeypatch):
    monkeypatch.setattr("rbfpso.model.state._BLOCK_ROWS", 7)
    model, rng = observed(name), np.random.default_rng(0)
    log = logged(model, held_steps(rng, 60), noise=0.01)
    log[1:][rng.random(log[1:].shape) < 0.2] = np.nan
    u, measured = np.hsplit(log, [1])
    state, steps = model.start(u, measured), []
    for now, seen in zip(u, measured, strict=True):
        steps.append(state.advance(now[None])[0][0])
        state.observe(seen)
    np.testing.assert_array_equal(steps, one_step(model, log))


@pytest.mark.parametrize("name", ["resonant", "lagged"])
def test_an_absurd_measurement_is_soon_forgotten(name):
    model = observed(name)
    log = logged(model, held_steps(np.random.default_rng(0), 300), noise=0.02)
    log[100, 1] = 1e30
    assert np.abs(one_step(model, log) - log[:, 1:])[200:].max() < 0.1


@pytest.mark.parametrize("simulate", [False, True])
def test_error_bars_cover_new_data(simulate):
    model, rng = observed("resonant"), np.random.default_rng(4)
    log = logged(model, held_steps(rng, 4000, hold=4), noise=0.02, seed=4)
    log[:, 1] += lfilter([0.02], [1, -0.97], rng.normal(size=len(log)))
    y, _ = predict_recordings(model, [Recording(log)], simulate, std=True)
    assert rms((y[:, 0] - log[:, 1]) / y[:, 1]) == pytest.approx(1, abs=0.3)


def test_residuals_are_in_deviations_and_show_a_fault():
    model, rng = observed("resonant"), np.random.default_rng(5)
    log = logged(model, held_steps(rng, 400, hold=4), noise=0.02, seed=5)
    log[:, 1] += lfilter([0.02], [1, -0.97], rng.normal(size=len(log)))
    log[300:, 1] += 0.4
    state, residuals = State(model, log[0]), []
    for row in log:
        state.advance(row[None, :1])
        residuals.append(state.residuals(row[1:])[0])
        state.observe(row[1:])
    assert rms(residuals[20:300]) == pytest.approx(1, abs=0.2)
    assert residuals[300] > 8
    with pytest.raises(RbfpsoError, match="no observer"):
        State(resonant()).residuals([0.0])


def test_the_commands_take_a_log_without_the_laboratorys_column(run, tmp_path):
    log, path = discharge(cell(), 8, 400), tmp_path / "field.csv"
    np.savetxt(path, log[:, :2], delimiter=",", header="current,voltage", comments="")
    observed("cell").save(model := tmp_path / "cell.json")
    for options, allowed in ((["--std"], 0.01), (["--std", "--simulate"], 0.03)):
        table = pd.read_csv(io.StringIO(run("predict", model, path, *options).out))
        assert (table["charge"] - log[:, 2])[100:].abs().max() < allowed
        assert (table["voltage_std"][20:] > 0.002).all()
    page, picture = tmp_path / "report.html", tmp_path / "fit.png"
    scored = run("evaluate", model, path, "--json", "--report", page, "--plot", picture)
    assert list(scores := json.loads(scored.out)["outputs"]) == ["voltage"]
    assert scores["voltage"]["rmse"] < 0.005
    assert "charge, so it is not scored" in scored.err
    assert "measurement of charge" in run("evaluate", model, path, "--max-error", "1").err
    assert run("calibrate", model, path, "-o", tmp_path / "new.json").code == 0
    assert rbfpso.load(tmp_path / "new.json").states == cell().states
    cell().save(model)
    assert "no observer" in run("predict", model, path, "--std", "--simulate").err
