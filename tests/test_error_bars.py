"""Error bars follow the noise, cover new rows, and grow wherever there were none."""

import io
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import rbfpso
from rbfpso.errors import RbfpsoError
from rbfpso.sklearn import RBFRegressor

SEEDS = range(3)


def surface(x):
    return np.sin(3 * x[:, 0]) + x[:, 1] ** 2


def trained(x, rng, noise=0.02, **options):
    y = surface(x) + noise * rng.normal(size=len(x))
    return rbfpso.train(x, y, jobs=1, **options)


def std(model, *rows):
    return model.predict(np.array(rows, float), return_std=True)[1]


@pytest.mark.parametrize(("seed", "method"), [(0, "auto"), (1, "auto"), (2, "two-stage")])
def test_they_follow_noise_that_varies(seed, method):
    rng = np.random.default_rng(seed)
    x, new = rng.random((2, 1000, 2))
    noise, new_noise = (0.02 + 0.1 * rows[:, 1] for rows in (x, new))
    y, bars = trained(x, rng, noise, method=method).predict(new, return_std=True)
    assert np.abs(np.log(bars / new_noise)).mean() < 0.2
    errors = surface(new) + new_noise * rng.normal(size=1000) - y
    assert 0.92 <= np.mean(np.abs(errors) <= 2 * bars) <= 0.98


@pytest.mark.parametrize("seed", SEEDS)
def test_they_cover_rows_off_the_line_that_two_inputs_kept_to(seed):
    rng = np.random.default_rng(seed)
    model = trained(rng.random((500, 1)) + rng.normal(0, 0.015, (500, 2)), rng)
    elsewhere = rng.random((500, 2))
    y, bars = model.predict(elsewhere, return_std=True)
    assert np.mean(np.abs(y - surface(elsewhere)) <= 2 * bars) >= 0.85
    assert std(model, [0.5, 0.5]) == pytest.approx(0.02, rel=0.3)


@pytest.mark.parametrize("seed", SEEDS)
def test_they_grow_in_a_hole_and_beyond_the_range(seed):
    rng = np.random.default_rng(seed)
    x = rng.random((1200, 2))
    model = trained(x[np.hypot(*(x - 0.5).T) > 0.35], rng, 0.005)
    among, hole, near, far = std(model, [0.1, 0.15], [0.5, 0.5], [1.15, 0.2], [5, 0.2])
    assert among == pytest.approx(0.005, rel=0.4)
    assert hole > 2 * among
    assert far > 2 * near > 4 * among


def test_they_grow_between_two_levels():
    rng = np.random.default_rng(0)
    model = trained(np.column_stack([rng.random(60), np.arange(60) % 2 * 1.2]), rng, 0.002)
    on, between = std(model, [0.5, 0], [0.5, 0.6])
    assert between > 5 * on


def test_they_scale_with_a_target_that_spans_decades():
    rng = np.random.default_rng(0)
    x = rng.random((600, 1))
    y = np.exp(9 * x[:, 0] + rng.normal(0, 0.01, 600))
    y, bars = rbfpso.train(x, y, jobs=1).predict([[0.6], [0.75], [0.9]], return_std=True)
    np.testing.assert_allclose(bars / y, 0.01, rtol=0.4)


def test_they_are_small_in_the_file_and_survive_it(tmp_path):
    rng = np.random.default_rng(0)
    x = rng.random((300, 6))
    model = trained(x, rng)
    model.save(tmp_path / "with.json")
    bare = replace(model, error_bars=None)
    bare.save(tmp_path / "without.json")
    sizes = [(tmp_path / f"{name}.json").stat().st_size for name in ("with", "without")]
    assert sizes[0] - sizes[1] < 2500
    rows = 3 * x - 1
    assert (std(rbfpso.load(tmp_path / "with.json"), *rows) == std(model, *rows)).all()
    with pytest.raises(RbfpsoError, match="train it again"):
        std(bare, *rows)


def test_the_estimator_gives_them_in_the_shape_of_y():
    rng = np.random.default_rng(0)
    x = rng.random((600, 2))
    y = x + rng.normal(size=(600, 2)) * [0.01, 0.2]
    predicted, bars = RBFRegressor(max_nodes=0).fit(x, y).predict(x, return_std=True)
    assert predicted.shape == bars.shape == y.shape
    np.testing.assert_allclose(np.median(bars, axis=0), [0.01, 0.2], rtol=0.25)


def test_the_command_gives_a_plants_one_step_ahead(run, tmp_path):
    rng = np.random.default_rng(0)
    u, y = rng.random(60).repeat(10), np.zeros(600)
    for t in range(1, 600):
        y[t] = 0.8 * y[t - 1] + 0.2 * u[t - 1] + rng.normal(0, 0.01)
    log, model = tmp_path / "log.csv", tmp_path / "model.json"
    pd.DataFrame({"u": u, "y": y}).to_csv(log, index=False)
    rbfpso.train(log, lags={"u": [1], "y": [1]}, nodes=0, jobs=1).save(model)
    table = pd.read_csv(io.StringIO(run("predict", model, log, "--std").out))
    assert list(table) == ["y", "y_std", "status"]
    assert (table.y_std.isna() == table.y.isna()).all()
    assert 0.92 <= ((table.y - y).abs() <= 2 * table.y_std).mean() <= 0.98
