"""Free runs and one-step predictions over a recording."""

import os
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from networks import random_model, random_plant

from rbfpso.data.dataset import Recording
from rbfpso.errors import RbfpsoError
from rbfpso.evaluate.streaming import predict_recordings
from rbfpso.model import INVALID, LOGARITHM, OK, OUT_OF_RANGE, Input, Output, State, recurrence

LAGS = {"u": [0, 3], "y": [1, 4], "v": [2], "w": [1, 2]}


def predict_recording(model, recording, *options):
    return predict_recordings(model, [recording], *options)


def free_run(model, u, measured):
    return model.start(u, measured).advance(u, measured)


def plant(seed=0, **stages):
    return random_plant(seed, LAGS, outputs=("y", "w"), **stages)


def recorded(model, rows, seed=0):
    """[rows, recorded columns], inside the training range."""
    ranges = {lag.column: i.range for lag, i in zip(model.dynamics.lags, model.inputs, strict=True)}
    low, high = np.array([ranges[name] for name in State(model).columns]).T
    return np.random.default_rng(seed).uniform(low, high, (rows, len(low)))


def step_by_step(model, values, warmup):
    """A free run written out with `predict`."""
    history, columns, run = values.copy(), State(model).columns, []
    for t in range(len(values)):
        x = [
            history[max(t - lag.delay, 0), columns.index(lag.column)] for lag in model.dynamics.lags
        ]
        run.append(model.predict([x], return_status=True))
        if t >= warmup:
            history[t, 2:] = run[-1][0]
    return (np.concatenate(part) for part in zip(*run, strict=True))


@pytest.mark.parametrize("warmup", [1, 4, 9])
@pytest.mark.parametrize(
    "stages",
    [
        {},
        {"linear": True, "pruned": True, "features": 3},
        {"degree": 3, "bell": "compact"},
        {"nodes": 0, "linear": True},
    ],
)
def test_a_free_run_is_predict_fed_with_its_own_outputs(stages, warmup, monkeypatch):
    monkeypatch.setattr("rbfpso.model.state._BLOCK_ROWS", 16)
    model = plant(warmup, **stages)
    values = recorded(model, 60)
    values[30, 0] += 5 * np.ptp(values[:, 0])
    y, status = model.simulate(values[:, :2], values[:, 2:], warmup=warmup, return_status=True)
    expected, expected_status = step_by_step(model, values, warmup)
    spans = [output.span for output in model.outputs]
    assert (np.abs(y - expected)[warmup:] / spans).max() < 1e-9
    assert (status == expected_status)[warmup:].all()
    assert OUT_OF_RANGE in status
    assert (y[:warmup] == values[:warmup, 2:]).all()


@pytest.mark.parametrize("log_output", [False, True])
def test_logs_and_bounds_are_fed_back(log_output):
    model = random_plant(0, {"u": [1], "v": [1], "y": [1]}, linear=True)
    output = replace(model.outputs[0], range=(1.0, 100.0), offset=30.0, scale=20.0)
    logged = Input.spanning("y[t-1]", 1.0, 100.0, LOGARITHM)
    if log_output:
        output = Output.exponential(output.name, 1.0, 100.0)
        output = replace(output, offset=30.0, scale=0.5, bounds=(20.0, 45.0))
    model = replace(model, inputs=(*model.inputs[:2], logged), outputs=(output,))
    values = recorded(model, 30)
    expected, _ = step_by_step(model, values, 1)
    assert model.simulate(values[:, :2], values[:, 2])[1:] == pytest.approx(expected[1:])
    assert not log_output or 0 < np.isin(expected, output.bounds).mean() < 1


@pytest.mark.parametrize("warmup", [None, 0, 2, 10])
@pytest.mark.parametrize("poison", [np.nan, 1e9])
def test_a_free_run_never_reads_a_measured_output_after_the_warm_up(warmup, poison):
    model = plant(linear=True)
    values = recorded(model, 50)
    first_unread = 4 if warmup is None else warmup

    def runs(values):
        through_arrays = model.simulate(values[:, :2], values[:, 2:], warmup=warmup)
        through_a_file, _ = predict_recording(model, Recording(values), True, warmup)
        return np.hstack([through_arrays, through_a_file])[first_unread:]

    poisoned = values.copy()
    poisoned[first_unread:, 2:] = poison
    assert (runs(poisoned) == runs(values)).all()
    if first_unread:  # and it does read the last one before
        poisoned[first_unread - 1, 2:] = values[first_unread, 2:]
        assert (runs(poisoned) != runs(values)).any()


def test_a_lost_input_is_reported_and_its_last_good_value_is_used():
    model = plant(linear=True)
    values = recorded(model, 40)
    held, lost = values[:, :2].copy(), values[:, :2].copy()
    held[20:22, 1], lost[20:22, 1] = held[19, 1], [np.nan, np.inf]
    y, status = free_run(model, lost, values[:4, 2:])
    assert np.flatnonzero(status == INVALID).tolist() == [20, 21]
    assert np.isnan(y[20:22]).all()
    assert (y[22:] == free_run(model, held, values[:4, 2:])[0][22:]).all()


def test_a_driver_that_no_lag_reads_is_ignored():
    model = random_plant(0, {"u": [1], "y": [1]}, drivers=("idle", "u"))
    u = np.tile([np.nan, model.inputs[0].offset], (10, 1))
    y, status = model.simulate(u, return_status=True)
    assert np.isfinite(y).all()
    assert INVALID not in status


def test_an_unstable_model_stays_finite_and_says_so():
    model = random_plant(0, {"y": [1]})
    model = replace(model, network=model.network.with_linear(np.array([[30.0]])))
    y, status = model.simulate(y=[model.inputs[0].range[1]], steps=5000, return_status=True)
    assert np.isfinite(y).all()
    assert (status[0], status[-1]) == (OK, OUT_OF_RANGE)


@pytest.mark.parametrize("simulate", [False, True])
def test_each_recording_starts_afresh(simulate):
    model = plant()
    values = recorded(model, 40)
    y, status = predict_recordings(model, map(Recording, np.split(values, [25])), simulate)
    assert np.flatnonzero(status == INVALID).tolist() == [0, 1, 2, 3, 25, 26, 27, 28]
    alone, _ = predict_recording(model, Recording(values[25:]), simulate)
    np.testing.assert_allclose(y[25:], alone, rtol=1e-12)


def test_one_step_ahead_a_lost_output_is_replaced_by_its_prediction():
    model = plant()
    values = recorded(model, 20)
    values[10, 2] = np.nan
    y, status = predict_recording(model, Recording(values))
    assert np.flatnonzero(status == INVALID).tolist() == [0, 1, 2, 3]
    values[10, 2] = y[10, 0]
    expected, _ = step_by_step(model, values, 20)
    assert y[4:] == pytest.approx(expected[4:])


def test_steps_with_observe_are_one_advance():
    model = plant(linear=True)
    u, measured = np.hsplit(recorded(model, 20), [2])
    measured[3::2, 0] = np.nan
    state, steps = model.start(u, measured), []
    for now, seen in zip(u, measured, strict=True):
        steps.append(state.advance(now[None])[0][0])
        state.observe(seen)
    assert np.array(steps) == pytest.approx(free_run(model, u, measured)[0])


def test_the_warm_up_is_the_longest_lag_in_use():
    model = random_plant(0, {"u": [1, 20], "y": [2, 9]}, nodes=0)
    model = replace(model, network=model.network.with_linear(np.c_[[0.3, 0, 0.5, 0]]))
    _, status = predict_recording(model, Recording(recorded(model, 30)), True)
    assert np.flatnonzero(status == INVALID).tolist() == [0, 1]


def test_a_free_run_needs_nowhere_to_cache_its_loop(tmp_path):
    """A file stands where each folder would be made, which stops even the superuser."""
    shutil.copy(recurrence.__file__, tmp_path)
    (blocked := tmp_path / "__pycache__").touch()
    places = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(blocked))
    code = (
        "import numpy as np, recurrence; changes = np.ones((1, 3, 1)); one = np.ones(1, int); "
        "recurrence.propagate(changes, np.ones((1, 1, 2)), one - 1, one); print(changes.max())"
    )
    command = [sys.executable, "-c", code]
    assert subprocess.check_output(command, cwd=tmp_path, env=os.environ | places) == b"3.0\n"


def test_frames_are_bound_by_name():
    model = plant()
    values = recorded(model, 20)
    frame = pd.DataFrame(values, columns=State(model).columns).iloc[:, ::-1]
    expected = model.simulate(values[:, :2], values[:4, 2:])
    assert (model.simulate(frame, frame) == expected).all()
    assert (model.simulate(frame) == expected).all()


def test_refusals():
    model = plant()
    values = recorded(model, 20)
    unmeasured = np.where([True, True, False, False], values, np.nan)
    for call, message in [
        (lambda: random_model(0).simulate(values), "trained with --lags"),
        (lambda: model.simulate(y=values[:, 2:]), "needs u"),
        (lambda: model.simulate(values[:, :2], values[:3, 2:], warmup=5), "warm-up of 5"),
        (lambda: model.simulate(values[:, :2], warmup=-1), "whole number"),
        (lambda: model.simulate(values[:, :2], steps=21), "21 steps"),
        (lambda: model.simulate(values[:, :2], steps=-1), "whole number"),
        (lambda: predict_recording(model, Recording(unmeasured), True), "--warmup 0"),
    ]:
        with pytest.raises(RbfpsoError, match=message):
            call()
