"""The columns that describe rows: weights, units, runs and time."""

import numpy as np
import pandas as pd
import pytest

import rbfpso
from rbfpso import RbfpsoError
from rbfpso.data.dataset import Roles
from rbfpso.data.files import reader
from rbfpso.data.reading import Reading
from rbfpso.data.selection import select
from rbfpso.evaluate.binding import read_for_model, read_pieces
from rbfpso.fit.training_set import static_rows
from rbfpso.options import Options

ROWS = 60
X = np.random.default_rng(0).uniform(1, 2, ROWS).round(3)
UNITS = np.resize(["007", "7", "1e3", "NA"], ROWS)
WEIGHTS = np.resize([0.0, 1, 2.5], ROWS)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "data.csv"


def dataset_of(path, columns, lags=None, **names):
    pd.DataFrame(columns).to_csv(path, index=False)
    roles = Roles(**names)
    table = reader.read_table(path, Reading(), roles.labels)
    return select([table], [], Options(lags=lags, **names)).dataset


def test_weights_and_units_reach_the_rows_and_are_no_inputs_or_targets(path):
    dataset = dataset_of(
        path, {"x": X, "y": X**2, "w": WEIGHTS, "sn": UNITS}, weight="w", unit="sn"
    )
    assert (dataset.inputs, dataset.targets) == (("x",), ("y",))
    rows, counted = static_rows(dataset).take(slice(5, None)), np.flatnonzero(WEIGHTS)[5:]
    assert rows.origin.tolist() == counted.tolist()
    assert rows.weight.tolist() == WEIGHTS[counted].tolist()
    assert [rows.unit_names[i] for i in rows.unit] == UNITS[counted].tolist()


@pytest.mark.parametrize(
    ("weights", "cause"),
    [(-WEIGHTS, "negative"), (0 * WEIGHTS, "zero"), ([np.inf, *WEIGHTS[1:]], "finite")],
)
def test_bad_weights_are_refused(weights, cause):
    with pytest.raises(RbfpsoError, match=cause):
        rbfpso.train(X, X**2, weight=weights)


def test_units_are_read_for_a_model_whole_and_in_blocks(path, monkeypatch):
    model = rbfpso.train(pd.DataFrame({"x": X, "y": X**2}), method="ols", nodes=2)
    pd.DataFrame({"sn": UNITS, "x": X}).to_csv(path, index=False)
    monkeypatch.setattr(reader, "_BLOCK_CHARACTERS", 100)
    (whole,) = read_for_model(model, path, Reading(), unit="sn").recordings
    pieces = [part for part, _ in read_pieces(model, path, Reading(), False, None, print, "sn")]
    assert len(pieces) > 1
    assert list(whole.unit) == list(np.concatenate([p.unit for p in pieces])) == list(UNITS)


def test_each_run_is_a_recording(path):
    columns = {"x": X, "y": X**2, "run": np.repeat([4, 1, 2], 20)}
    dataset = dataset_of(path, columns, lags="auto", run="run")
    assert [recording.first_row for recording in dataset.recordings] == [0, 20, 40]


@pytest.mark.parametrize("time", [np.arange(ROWS), pd.date_range("2024-03-01", periods=ROWS)])
def test_a_table_is_chronological_only_if_its_time_runs_on(path, time):
    assert dataset_of(path, {"time": time, "x": X, "y": X**2}).chronological
    assert not dataset_of(path, {"time": time[X.argsort()], "x": X, "y": X**2}).chronological
