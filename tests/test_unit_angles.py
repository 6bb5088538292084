"""Production runs of angle sensors, whose units each have their own zero and harmonics."""

from functools import cache

import numpy as np
import pandas as pd
import pytest

import rbfpso
from rbfpso import RbfpsoError

NOISE = 0.01  # degrees
STOPS = np.arange(0, 360, 10.0)


def sensed(traits, angles, rng, zeros):
    """[units, points], in degrees and not wrapped. `zeros` is how far units' zeros scatter."""
    u, turn = traits.T[..., None], np.radians(angles)
    first = (0.5 + 0.4 * u[0]) * np.sin(turn) + 0.4 * u[1] * np.cos(turn)
    second = 0.15 * u[2] * np.sin(2 * turn) + (0.3 + 0.15 * u[3]) * np.cos(2 * turn)
    error = first + second + 0.08 * np.sin(4 * turn)
    return rng.normal(angles + zeros * u[4] + error, NOISE)


def encoders(traits, angles, rng, kind):
    """The rig sets the angle. A magnet may have any zero, but the harmonics are the chip's."""
    u = traits.T[..., None]
    zero = 200 * u[4] * (kind == "any zero")
    read = sensed(traits, angles + zero, rng, 1.5)
    if kind == "sine and cosine":
        turn = np.radians(read)
        sine, cosine = 2048 + 5 * u[0] + 1500 * np.sin(turn), 2000 + 1450 * np.cos(turn)
        inputs = {"sine": sine.ravel(), "cosine": cosine.ravel()}
    else:
        inputs = {"counts": (read * (-1 if kind == "reversed" else 1)).ravel() % 360 * 16384 / 360}
    serial = np.arange(len(traits)).repeat(len(angles))
    return pd.DataFrame({"serial": serial, **inputs, "degrees": np.tile(angles, len(traits))})


@cache
def trained(kind, **options):
    rng = np.random.default_rng(0)
    frame = encoders(rng.normal(size=(20, 5)), STOPS, rng, kind)
    periods = {"degrees": 360} | ({"counts": 16384} if "counts" in frame else {})
    return rbfpso.train(frame, unit="serial", angle=periods, **options)


@pytest.mark.parametrize("kind", ["aligned", "reversed", "any zero", "sine and cosine"])
def test_ten_points_calibrate_an_encoder_all_the_way_round(kind, tmp_path):
    trained(kind).save(tmp_path / "model.json")
    model, rng = rbfpso.load(tmp_path / "model.json"), np.random.default_rng(1)
    traits, planned = rng.normal(size=(50, 5)), model.plan(10)[:, -1]
    assert set(planned) <= set(STOPS)
    assert model.population.set_columns == ("degrees",)
    line = encoders(traits, planned, rng, kind).to_numpy()
    found = model.calibrator.calibrate(line[:, 1:-1], line[:, -1:], line[:, 0].astype(int), 50)
    audit = encoders(traits, np.linspace(0, 359.9, 100), rng, kind).to_numpy()
    y = model.calibrator.predict(audit[:, 1:-1], found.weights.repeat(100, axis=0))
    real = np.sqrt(np.mean(model.errors(y, audit[:, -1:]) ** 2))
    assert real < 1.7 * NOISE
    assert found.flagged.mean() <= 0.04
    assert 0.7 < model.report.errors["points_10"][0] / real < 1.5


def test_an_encoder_is_held_to_a_limit_and_has_no_nodes():
    assert 5 <= trained("aligned", max_error=0.1).population.points <= 12
    with pytest.raises(RbfpsoError, match="--nodes"):
        trained("aligned", nodes=2)
