"""Steady states, linear models and step responses of plants whose equations are known."""

from dataclasses import replace

import control
import numpy as np
import pytest
from networks import random_model, random_plant
from plants_with_states import state_space
from scipy.signal import dlsim

from rbfpso.cli import plant_summary
from rbfpso.errors import RbfpsoError
from rbfpso.methods.gains import moved_together, responses
from rbfpso.model import Dynamics, Input, Lag, Model, Network, Output, Report, State
from rbfpso.model.response import steady_state, step_responses


def first_order(pole, gain, delay, period=0.5):
    """y[t] = pole y[t-1] + gain u[t-delay]."""
    lags = (Lag("u", delay), Lag("y", 1))
    network = Network.polynomial(2, ((0,), (1,)), np.c_[[0.0, gain, pole]])
    inputs = tuple(Input.spanning(lag.name, -1, 1) for lag in lags)
    return Model(
        inputs, (Output("y", (-1.0, 1.0), 0.0, 1.0),), network, Dynamics(("u",), lags, period)
    )


@pytest.mark.parametrize("seed", range(4))
def test_the_linear_model_follows_small_changes_about_the_steady_state(seed):
    lags = {"u": [0, 3], "y": [1, 4], "v": [2], "w": [1, 2]}
    model = random_plant(seed, lags, ("y", "w"), linear=True, degree=2, gain=0.15)
    u = State(model).resting[:2]
    y = steady_state(model, u)
    sizes = [model.inputs[0].scale, model.inputs[4].scale]
    changes = 1e-5 * np.random.default_rng(seed).normal(size=(40, 2)) * sizes
    run = State(model, np.append(u, y)).advance(u + changes)[0] - y
    system = model.linearise(u)
    assert system.dt == 0.5
    assert (np.abs(dlsim(system, changes)[1] - run) < 1e-3 * np.abs(run).max(axis=0)).all()


def test_python_control_finds_the_gain_and_the_pole():
    system = first_order(0.9, 0.05, 3).linearise([0.2])
    plant = control.ss(system.A, system.B, system.C, system.D, system.dt)
    assert control.dcgain(plant) == pytest.approx(0.5)
    assert np.abs(plant.poles()).max() == pytest.approx(0.9)


def test_gain_dead_time_and_settling_time():
    (step,) = step_responses(first_order(0.9, 0.05, 7), np.array([0.2]), 1000)
    assert (step.input, step.output, step.level, step.rate) == ("u", "y", 0.2, None)
    assert (step.gain, step.dead_time) == (pytest.approx(0.5), 3.0)
    assert step.settling_time == pytest.approx(3 + 0.5 * np.log(0.02) / np.log(0.9), abs=0.5)


def test_an_integrator_has_a_rate_and_an_unstable_plant_nothing():
    tank = first_order(1.0, 0.01, 1)
    assert steady_state(tank, np.array([0.2])) is None
    assert np.abs(np.linalg.eigvals(tank.linearise([0.2]).A)).max() == pytest.approx(1)
    (step,) = step_responses(tank, np.array([0.2]), 1000)
    assert (step.gain, step.settling_time, step.rate) == (None, None, pytest.approx(0.02))
    (step,) = step_responses(first_order(1.2, 0.01, 1), np.zeros(1), 1000)
    assert (step.gain, step.rate, step.dead_time) == (None, None, None)


def test_refusals():
    plant = first_order(0.9, 0.05, 1)
    for call, message in [
        (lambda: random_model(0).linearise([0]), "trained with --lags"),
        (lambda: plant.linearise([0, 1]), "one finite value"),
        (lambda: plant.linearise([np.nan]), "one finite value"),
        (lambda: plant.linearise(), "one finite value"),
    ]:
        with pytest.raises(RbfpsoError, match=message):
            call()


def test_an_unstable_plant_names_its_pole_even_if_a_hidden_state_holds_it():
    hidden = state_space([[1.05, 0], [0, 0.5]], [[0.1], [0.1]], np.eye(2), [[0.0], [0.0]])
    unstable, stable = step_responses(hidden, np.zeros(1), 1000)
    assert (unstable.pole, unstable.gain) == (pytest.approx(1.05), None)
    assert (stable.pole, stable.gain) == (None, pytest.approx(0.2))


def test_a_gains_standard_error_is_the_jackknifes():
    """For a mean of four values, the jackknife gives the textbook s / √n."""
    parts = np.array([0.04, 0.05, 0.045, 0.065])
    draws = [first_order(0.9, np.delete(parts, k).mean(), 1) for k in range(4)]
    (step,) = step_responses(first_order(0.9, parts.mean(), 1), np.zeros(1), 1000, draws)
    assert step.deviation == pytest.approx(10 * parts.std(ddof=1) / 2)
    report = Report(responses=(step,))
    *_, (_, row) = plant_summary.tables(replace(draws[0], report=report))
    assert row[2] == "0.5 +- 0.054"


def test_drivers_that_moved_together_are_named():
    a, b, c, noise = np.random.default_rng(0).normal(size=(4, 500))
    u = np.column_stack([a, b, -2 * a + 0.2 * noise, c, np.ones(500)])
    u[7, 0] = np.nan
    assert moved_together(u) == [[0, 2]]
    assert moved_together(np.column_stack([a, b, c])) == []
    assert moved_together(np.column_stack([a, b, a + b, c])) == [[0, 1, 2]]
    model = state_space([[0.5]], [[0.1] * 5], [[1.0]], [[0.0] * 5])
    _, (note,) = responses(model, (), [np.column_stack([u, a])])
    assert note.startswith("u0 and u2 moved together")
