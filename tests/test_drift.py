"""A few rows correct a model that has drifted, and a wrong row among them does no harm."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

import rbfpso
from rbfpso.errors import RbfpsoError
from rbfpso.model import Curve, Input, Model, Network, Output

NOISE = 0.03


def bridge(rng, rows, zero=0.0, gain=1.0):
    """Simulated: the counts and the temperature, and the pressure."""
    kpa, celsius = rng.uniform([20, -20], [400, 85], (rows, 2)).T
    counts = 1000 + zero + gain * kpa * (30 - 0.006 * kpa) * (1 - 4e-4 * celsius) + celsius
    return np.column_stack([counts, celsius]), kpa + rng.normal(0, NOISE, rows)


@cache
def trained():
    return rbfpso.train(*bridge(np.random.default_rng(0), 300), nodes=0, jobs=1)


def drifted(seed, rows):
    return bridge(np.random.default_rng(seed), rows, zero=60, gain=1.01)


def error(model):
    x, y = drifted(99, 500)
    return np.sqrt(np.mean((model.predict(x) - y) ** 2))


def left_out(model):
    return [note.split(" because ")[1] for note in model.report.notes if "left out" in note]


@pytest.mark.parametrize("rows", [3, 5, 12, 3000])
def test_sound_rows_are_all_used(rows):
    for seed in range(5):
        new = trained().calibrate(*drifted(seed, rows))
        assert not left_out(new)
        assert error(new) < error(trained()) / 8


@pytest.mark.parametrize(("rows", "wrong"), [(5, [2]), (8, [1, 6]), (3000, range(0, 300, 20))])
@pytest.mark.parametrize("mistake", [lambda y: y / 10, lambda y: y + 27], ids=["slip", "digits"])
def test_typing_errors_are_named_and_do_no_harm(rows, wrong, mistake):
    for seed in range(3):
        x, y = drifted(seed, rows)
        y[wrong] = mistake(y[wrong])
        new = trained().calibrate(x, y)
        assert left_out(new)[0].startswith(
            f"the other rows contradict them: data rows {wrong[0] + 1}"
        )
        assert new.report.rows == rows - len(wrong)
        assert error(new) < error(trained()) / 8


def test_rows_beyond_the_limits_are_named_and_do_no_harm():
    x, y = drifted(0, 6)
    x[4, 0], y[4] = 17_000, 600
    new = trained().calibrate(x, y)
    assert left_out(new) == ["an input is beyond the model's limits: data rows 5"]
    assert error(new) < error(trained()) / 8
    with pytest.raises(RbfpsoError, match="beyond the model's limits"):
        trained().calibrate(x[4:5], y[4:5])


def test_rows_that_contradict_one_another_give_no_model():
    x, y = drifted(0, 5)
    y[[0, 3]] += 150, -110
    with pytest.raises(RbfpsoError, match="contradict one another"):
        trained().calibrate(x, y)


def test_a_curve_follows_a_drift_of_its_input_and_costs_no_more():
    knots = np.linspace(-1, 1, 17)
    curve = Curve.through(0, knots, np.tanh(3 * knots), 3 / np.cosh(3 * knots) ** 2)
    network = Network.polynomial(1, ((1,),), np.array([[0.0], [1.0]]), (curve,))
    output = replace(Output("y", (-1.0, 1.0), 0.0, 1.0), rmse=1e-3)
    model = Model((Input.spanning("x", -1, 1),), (output,), network)
    x, between = np.linspace(-0.9, 0.9, 6)[:, None], np.linspace(-1, 1, 200)
    new = model.calibrate(x, np.tanh(3 * (1.01 * x + 0.02)))
    assert np.abs(new.predict(between[:, None]) - np.tanh(3 * (1.01 * between + 0.02))).max() < 4e-3
    assert new.parameters == model.parameters


def test_an_encoder_is_corrected_the_short_way_round():
    knots = np.linspace(-1, 1, 9)
    curve = Curve.through(0, knots, 0.01 * np.sin(np.pi * knots))
    network = Network.polynomial(1, ((0,), (1,)), np.array([[0.0], [1.0], [1.0]]), (curve,))
    output = replace(Output("degrees", (0.0, 360.0), 180.0, 180.0).as_angle(360, False), rmse=0.05)
    model = Model((Input.angle("counts", 4096, 0, 4096),), (output,), network)
    x, every = np.array([[500.0], [1500], [2500], [4090]]), np.arange(4096.0)[:, None]
    new = model.calibrate(x, (model.predict(x) + 3) % 360)
    assert np.abs(new.errors(new.forward(every)[0], model.forward(every)[0] + 3)).max() < 0.1
