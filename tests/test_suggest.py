"""`suggest`: points inside the data, where the error is, and the arithmetic that picks them."""

import io
from itertools import product

import numpy as np
import pandas as pd
import pytest
from networks import curved_model, random_model, random_plant

import rbfpso
from rbfpso import RbfpsoError
from rbfpso.methods.next_points import _Process, suggest


def cell_volts(charge):
    """Nearly straight, but for a steep knee when empty."""
    return 3.2 + 0.9 * charge - 0.7 * np.exp(-40 * charge)


def fitted(charge):
    frame = pd.DataFrame({"charge": charge, "volts": cell_volts(np.array(charge))})
    return rbfpso.train(frame, jobs=1), frame


def test_suggested_points_beat_even_ones_at_a_knee():
    taken, truth = np.linspace(0, 1, 5).tolist(), np.linspace(0, 1, 500)
    for count in (1, 1, 1, 4):
        taken += suggest(*fitted(taken), count).charge.tolist()
    ours, even = (
        np.std(fitted(points)[0].predict(truth[:, None]) - cell_volts(truth))
        for points in (taken, np.linspace(0, 1, 12))
    )
    assert len(set(taken)) == 12
    assert ours < 0.4 * even


def test_a_gain_is_the_fall_in_the_posteriors_weighted_variance():
    rng = np.random.default_rng(0)
    root, noises, weights = rng.normal(size=(9, 9)), rng.uniform(0.1, 1, 9), rng.random(9)
    k = root @ root.T

    def error(rows):
        known = k[np.ix_(rows, rows)] + np.diag(noises[rows])
        return weights @ (k - k[:, rows] @ np.linalg.solve(known, k[rows])).diagonal()

    expected = [error([2, 5]) - error([2, 5, row]) for row in range(9)]
    assert _Process(k, noises, weights).gains([2, 5]) == pytest.approx(expected)


def table_of(model, shares):
    low, high = np.array([column.range for column in model.inputs]).T
    x = low + (high - low) * np.array(shares)
    return np.hstack([x, model.forward(x)[0]]), low, high


@pytest.mark.parametrize("rows", [6, 40], ids=["few", "many"])
def test_points_keep_out_of_a_hollow_in_the_data(rows):
    """The rows make an L, whose convex hull takes in half of the empty corner."""
    model = random_model(0, 2, 3, outputs=2)
    grid = [(a, b) for a, b in product(np.linspace(0, 1, rows), repeat=2) if min(a, b) <= 0.41]
    table, low, high = table_of(model, grid)
    shares = (suggest(model, table, 12).to_numpy()[:, :2] - low) / (high - low)
    assert len(np.unique(shares, axis=0)) == 12
    assert (shares.min(axis=1) <= 0.4 + 0.6 / (rows - 1)).all()
    assert ((shares >= -1e-9) & (shares <= 1 + 1e-9)).all()


def test_a_gap_across_the_wrap_is_filled_but_not_the_rest_of_an_arc():
    encoder, arc = curved_model("encoder"), curved_model("arc")
    [[counts, degrees]] = suggest(encoder, table_of(encoder, np.c_[0.2:0.85:0.05])[0]).to_numpy()
    assert not 0.15 < counts / 16384 < 0.9
    assert degrees == pytest.approx(encoder.predict([[counts]])[0], abs=0.1)
    points = suggest(arc, table_of(arc, np.c_[0:1:2j])[0], 5).to_numpy()
    assert not arc.predict(points[:, :1], return_status=True)[1].any()


def test_the_command_prints_rows_under_the_columns_names(run, tmp_path):
    rows = [(x, on, np.sin(x) + on) for x in np.linspace(0, 3, 6) for on in (0, 1)]
    frame = pd.DataFrame(rows, columns=["x", "heater", "y"])
    frame.to_csv(tmp_path / "rows.csv", index=False)
    rbfpso.train(frame, jobs=1).save(tmp_path / "model.json")
    result = run("suggest", tmp_path / "model.json", tmp_path / "rows.csv", "-n", 4)
    points = pd.read_csv(io.StringIO(result.out))
    assert (list(points), len(points)) == (["x", "heater", "y"], 4)
    assert set(points.heater) <= {0, 1}
    np.testing.assert_allclose(points.y, np.sin(points.x) + points.heater, atol=0.05)


@pytest.mark.parametrize(
    ("model", "rows", "n", "cause"),
    [
        (random_plant(0, {"u": [1], "y": [1]}), np.eye(2), 1, "without lags"),
        (random_model(0, 1, 2), np.eye(2), 0, "from 1 to"),
        (random_model(0, 1, 2), np.ones((1, 2)), 1, "too few rows"),
    ],
)
def test_what_cannot_be_suggested_is_refused(model, rows, n, cause):
    with pytest.raises(RbfpsoError, match=cause):
        suggest(model, rows, n)
