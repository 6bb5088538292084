"""With lags, a log is put on one even time grid, and `predict` answers the rows as they were."""

import io

import numpy as np
import pandas as pd
import pytest
from networks import random_plant

from rbfpso import RbfpsoError
from rbfpso.data.files.reader import read_table
from rbfpso.data.reading import Reading
from rbfpso.data.selection import select
from rbfpso.options import Options

ROWS = 600
TICKS = np.arange(ROWS)


@pytest.fixture
def choose(tmp_path):
    def choose(log, lags="auto", **options):
        pd.DataFrame(log).to_csv(path := tmp_path / "log.csv", index=False)
        return select([read_table(path, Reading())], [], Options(lags=lags, **options))

    return choose


def ramps(time):
    return {"time": time, "u": 2.0 * time, "y": 3.0 * time}


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("lost", [0.05, 0.4])
def test_samples_keep_their_values_and_places_despite_jitter_drift_and_loss(choose, seed, lost):
    rng = np.random.default_rng(seed)
    time = 10 * (TICKS + rng.normal(0, 0.08, ROWS) + rng.normal(0, 0.02, ROWS).cumsum())
    kept = (rng.random(ROWS) > lost) | np.isin(TICKS, [0, ROWS - 1])
    selection = choose(pd.DataFrame(ramps(TICKS) | {"time": time})[kept])
    (recording,) = selection.dataset.recordings
    assert selection.dataset.period == pytest.approx(10, rel=0.01)
    np.testing.assert_array_equal(recording.values[:, 1], np.where(kept, 3 * TICKS, np.nan))
    assert recording.source_rows(np.flatnonzero(kept)).tolist() == list(range(kept.sum()))
    assert f"lost: {ROWS - kept.sum()}" in selection.notes[0]


@pytest.mark.parametrize("value", [np.nan, 7])
@pytest.mark.parametrize("offset", [600, 1800, 3000])
def test_event_rows_shift_neither_period_nor_samples(choose, value, offset):
    log = pd.DataFrame(ramps(3600 * TICKS[:24]))
    events = pd.DataFrame({"time": log.time[[0, 9]] + offset, "u": value, "y": value})
    dataset = choose(pd.concat([log, events]).sort_values("time")).dataset
    assert dataset.period == 3600
    np.testing.assert_array_equal(dataset.recordings[0].values, log[["u", "y"]])


@pytest.mark.parametrize("period", [None, 0.5, 4])
def test_uneven_rows_are_interpolated_and_no_target_is_invented(choose, period):
    time = np.random.default_rng(0).exponential(size=ROWS).cumsum()
    selection = choose(ramps(time), sample_period=period)
    (recording,), found = selection.dataset.recordings, selection.dataset.period
    assert found == pytest.approx(period or np.log(2), rel=0.15)
    (u, y), grid = recording.values[:-1].T, recording.time[:-1]
    near = np.abs(grid[:, None] - time).min(axis=1) <= found / 2
    np.testing.assert_allclose(u, 2 * grid, atol=1e-4)
    np.testing.assert_allclose(y, np.where(near, 3 * grid, np.nan), atol=1e-4)
    assert "interpolated" in selection.notes[0]


@pytest.mark.parametrize("lags", ["auto", None])
def test_a_slow_input_is_held_and_a_lab_value_is_still_the_target(choose, lags):
    slow, lab = (np.where(TICKS % every, np.nan, TICKS) for every in (4, 50))
    dataset = choose({"time": TICKS, "u": TICKS % 7, "slow": slow, "lab": lab}, lags).dataset
    assert (dataset.inputs, dataset.targets) == (("u", "slow"), ("lab",))
    np.testing.assert_array_equal(dataset.recordings[0].values[:, 1:].T, [TICKS // 4 * 4, lab])


@pytest.mark.parametrize(
    "divider",
    [
        {"time": TICKS % 200},
        {"time": TICKS + TICKS // 200 * 10_000},
        {"run": TICKS // 200},
        {"Batch ID": np.repeat(["b", "a", "c"], 200)},
    ],
)
def test_a_restart_a_long_pause_or_a_run_column_separates_recordings(choose, divider):
    dataset = choose(divider | {"u": TICKS % 7, "y": TICKS % 11}).dataset
    assert dataset.inputs == ("u",)
    assert [len(recording.values) for recording in dataset.recordings] == [200] * 3


@pytest.mark.parametrize(
    ("time", "period", "cause"),
    [(-TICKS, None, "backwards"), (TICKS // 5, None, "rows apart"), (TICKS, 0.001, "one unit")],
)
def test_a_time_that_is_no_clock_is_refused(choose, time, period, cause):
    with pytest.raises(RbfpsoError, match=cause):
        choose(ramps(TICKS) | {"time": time}, sample_period=period)


def test_predict_answers_each_row_of_a_finer_log_at_its_own_time(run, tmp_path):
    model = random_plant(1, {"u": [0, 2], "y": [1]})
    model.save(path := tmp_path / "model.json")
    u = np.random.default_rng(0).uniform(*model.inputs[0].range, 3 * ROWS + 1)
    log = pd.DataFrame({"time": np.arange(len(u)) * model.dynamics.sample_period / 3, "u": u})

    def answers(rows):
        rows.to_csv(data := tmp_path / "log.csv", index=False)
        out = run("predict", path, data, "--simulate", "--warmup", 0).out
        return pd.read_csv(io.StringIO(out))["y"].to_numpy()

    fine, coarse = answers(log), answers(log[::3])
    between = np.interp(log.time, log.time[::3], coarse)
    np.testing.assert_allclose(fine, between, atol=1e-5 * model.outputs[0].span)
