"""Correcting a plant's model from a new log."""

import numpy as np
import pytest
from plants_with_states import cell, discharge, held_steps, lagged, logged, observed, state_space

from rbfpso.errors import RbfpsoError


def free_run_error(model, log):
    u, y = np.hsplit(log, [1])
    run = model.simulate(u, y, warmup=20).reshape(y.shape)
    return np.sqrt(np.mean((run - y)[20:] ** 2, axis=0))


def test_an_aged_cell_is_corrected_from_its_voltage_and_still_rests():
    old, aged = observed("cell"), cell(capacity=0.88, resistance=0.07)
    log, later = discharge(aged, 3), discharge(aged, 4)
    log[:, 2] = np.nan
    log[500, 1] = 40.0
    new = old.calibrate(log[:, :1], log[:, 1:])
    assert free_run_error(new, later)[0] < 0.005 < 0.04 < free_run_error(old, later)[0]
    assert ((new.network.output_weights == 0) == (old.network.output_weights == 0))[1:].all()
    assert new.report.errors["validation"][0] < 0.006
    assert "glitches, and left out of the errors: 1" in new.report.notes[1]
    assert new.dynamics.lags == old.dynamics.lags
    assert np.ptp(new.simulate(np.zeros(20_000), [[3.8, np.nan]])[500:, 0]) < 1e-6


def test_a_changed_resonance_needs_every_weight():
    aged = state_space([[0.85, 0.38], [-0.38, 0.85]], [[0.2], [0.05]], [[1.0, -0.5]], [[0.25]])
    u = (held_steps(np.random.default_rng(seed), 500, hold=3) for seed in (0, 1))
    log, later = (logged(aged, each, noise=0.02, seed=k) for k, each in enumerate(u))
    new = observed("resonant").calibrate(log[:, :1], log[:, 1])
    (error,) = free_run_error(new, later)
    assert error < 0.025
    assert new.report.errors["validation"][0] == pytest.approx(error, rel=0.3)
    assert new.report.errors["before"][0] > 0.1


def test_a_plant_that_has_not_changed_is_left_alone():
    model = lagged()
    log = logged(model, held_steps(np.random.default_rng(0), 600), noise=0.02)
    new = model.calibrate(log[:, :1], log[:, 1])
    assert (new.network.output_weights == model.network.output_weights).all()
    assert "none is made" in new.report.notes[0]


def test_a_short_disturbed_recording_never_promises_more_error_than_before():
    model, changed = observed("resonant"), 0
    for seed in range(8):
        rng = np.random.default_rng(seed)
        log = logged(model, held_steps(rng, 60, hold=6), noise=0.02, seed=seed)
        log[:, 1] += np.cumsum(rng.normal(0, 0.02, len(log)))
        new = model.calibrate(log[:, :1], log[:, 1])
        assert new.report.errors["validation"] <= new.report.errors["before"]
        changed += "none is made" not in new.report.notes[0]
    assert changed < 8


def test_a_log_without_enough_measurements_is_refused():
    u = np.zeros(100)
    for y in (np.full(100, np.nan), np.where(np.arange(100) < 12, 0.0, np.nan)):
        with pytest.raises(RbfpsoError, match="too few measurements"):
            lagged().calibrate(u, y)
    with pytest.raises(RbfpsoError, match="no value of u"):
        lagged().calibrate(u + np.nan, u)
