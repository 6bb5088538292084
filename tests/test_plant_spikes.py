"""Glitches in a logged output."""

from pathlib import Path

import numpy as np
import pandas as pd

import rbfpso

HEATER = Path(__file__).parent.parent / "examples" / "heater_log.csv"


def test_lone_spikes_are_listed_and_do_not_wreck_the_free_run():
    log = pd.read_csv(HEATER)
    spiked = log.copy()
    spiked.loc[[200, 555, 901], "temperature_c"] += [1000, -70, 130]
    model = rbfpso.train(spiked, "temperature_c", lags="auto", max_nodes=5)
    run = model.simulate(log[["power_w"]], log["temperature_c"], warmup=20)
    assert np.std(run - log["temperature_c"]) < 0.2
    assert "data rows 201, 556, 902" in model.report.notes[0]


def test_the_response_to_a_pulse_is_no_spike():
    u = np.zeros(1000)
    u[50::125] = np.linspace(1, 2, 8)
    y = np.roll(u, 1) + np.random.default_rng(0).normal(0, 0.01, 1000)
    log = pd.DataFrame({"u": u, "y": y})
    model = rbfpso.train(log, "y", lags={"u": [1], "y": [1]}, nodes=3)
    assert not any("spikes" in note for note in model.report.notes)
    assert np.abs(model.simulate(u, y, warmup=1) - y).max() < 0.1
