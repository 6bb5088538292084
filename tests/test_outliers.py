"""Mistakes are set aside, real rows never are, and the report tells of both."""

import numpy as np
import pytest

import rbfpso
from rbfpso.fit.training_set import Rows, TrainingSet
from rbfpso.methods.auto.outliers import without_outliers

SEEDS = range(5)


def outliers(x, y):
    x = x.reshape(len(y), -1)
    names = [f"x{i}" for i in range(x.shape[1])]
    data = TrainingSet.of(names, ["y"], Rows(x, y[:, None], np.arange(len(y))))
    return without_outliers(data)[1].tolist()


def surface(rng, rows=300, inputs=2, noise=0.02):
    x = rng.random((rows, inputs))
    return x, 3 + np.sin(3 * x[:, 0]) * np.exp(x[:, -1]) + noise * rng.normal(size=rows)


@pytest.mark.parametrize(("rows", "inputs"), [(40, 1), (300, 2), (1000, 8), (30_000, 3)])
@pytest.mark.parametrize("noise", [0, 0.02])
def test_slipped_decimal_points_are_found_and_nothing_else(rows, inputs, noise):
    for rng in map(np.random.default_rng, SEEDS):
        x, y = surface(rng, rows, inputs, noise)
        inner = np.setdiff1d(range(rows), [x.argmin(axis=0), x.argmax(axis=0)])
        slipped = np.sort(rng.choice(inner, 1 + rows // 100, replace=False))
        y[slipped] *= rng.choice([0.1, 10], len(slipped))
        assert outliers(x, y) == slipped.tolist()


@pytest.mark.parametrize("row", [0, 170, 2999])
def test_a_slip_is_found_among_decades_and_at_the_end_of_a_dense_curve(row):
    x = np.linspace(250, 500, 3000)
    y = np.exp(4000 / x - 8)
    y[row] *= 10
    assert outliers(x, y) == [row]


def _grid_with_a_knee(rng):
    soc, t = (v.ravel() for v in np.meshgrid(np.linspace(0, 1, 21), np.linspace(0, 40, 5)))
    return np.column_stack([soc, t]), 3 + soc + 1e-3 * t - 0.6 * np.exp(-60 * soc)


def _rare_mode(rng):
    x, y = surface(rng, 600, 5)
    return x, y + 2 * (np.minimum(x[:, 2], x[:, 3]) > 0.87)


def _heavy_tail(rng):
    x, y = surface(rng, 500, noise=0)
    return x, y + 0.05 * rng.standard_t(3, 500)


def _mostly_zero(rng):
    return rng.random((500, 3)), (rng.random(500) < 0.04) * rng.exponential(10, 500)


def _noisy_corner(rng):
    x, y = surface(rng, 500, noise=0.002)
    return x, y + 0.2 * x[:, 0] ** 12 * rng.normal(size=500)


def _curve(shape, rows):
    x = np.linspace(0, 1, rows)
    return lambda rng: (x, shape(x) + 1e-3 * rng.normal(size=rows))


REAL = {
    "knee": _grid_with_a_knee,
    "rare mode": _rare_mode,
    "heavy tail": _heavy_tail,
    "mostly zero": _mostly_zero,
    "noisy corner": _noisy_corner,
    "steep end": _curve(lambda x: 1 / (x + 0.005) - 5, 30),
    "step": _curve(lambda x: 1.0 * (x > 0.5), 200),
    "peak in one row and a trace of it beside": _curve(
        lambda x: x + 2 / (1 + (700 * (x - 0.5)) ** 2), 101
    ),
    "narrow peak": _curve(lambda x: x + 3 * np.exp(-0.5 * ((x - 0.6) / 0.005) ** 2), 300),
}


@pytest.mark.parametrize("kind", REAL)
def test_real_rows_are_kept(kind):
    assert [outliers(*REAL[kind](np.random.default_rng(seed))) for seed in SEEDS] == [[]] * 5


@pytest.mark.parametrize("glitch", [12.5, -8312.5, 1e7])
def test_a_stray_input_is_set_aside(glitch):
    x, y = surface(np.random.default_rng(0))
    x[:, 0] = 101_300 + 50 * x[:, 0]
    x[17, 0] = glitch
    assert outliers(x, y) == [17]


def test_even_a_quiet_command_tells_of_outliers(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x, y = surface(np.random.default_rng(0), 40, 1)
    y[6] *= 10
    np.savetxt("data.csv", np.column_stack([x, y]), delimiter=",")
    result = run("train", "data.csv", "--quiet")
    assert not result.out
    assert "data rows 7. The RMSE" in result.err


def test_the_report_covers_every_row_and_gives_the_error_both_ways():
    x, y = surface(np.random.default_rng(0))
    y[[4, 250]] *= [10, 1000]
    model = rbfpso.train(x, y, max_nodes=3, jobs=1)
    errors, misses = model.report.errors, model.predict(x) - y
    assert model.report.wild_rows == (5, 251)
    assert model.outputs[0].range[1] >= y.max()
    assert errors["training"][0] == pytest.approx(np.sqrt(np.mean(misses**2)))
    assert errors["worst"][0] == pytest.approx(np.abs(misses).max())
    assert errors["training_kept"][0] < 0.025
    assert errors["validation"][0] < 0.03
    assert not rbfpso.train(x, y, max_nodes=1, jobs=1, keep_outliers=True).report.wild_rows


@pytest.mark.parametrize("rows", [8, 12, 19])
@pytest.mark.parametrize("factor", [0.1, 10])
def test_a_slip_is_found_in_a_short_table(rows, factor):
    x = np.linspace(0, 1, rows)
    for row in (2, rows // 2, rows - 1):
        y = 40 + 300 * x + 50 * x**2 + np.random.default_rng(row).normal(0, 0.05, rows)
        assert outliers(x, y) == []
        y[row] *= factor
        assert outliers(x, y) == [row]


SHARP = {
    "diode": lambda x: np.round(np.exp(25 * (x - 1)), 4),
    "knee": lambda x: 3 + x - 0.6 * np.exp(-60 * x),
    "rails": lambda x: np.clip(1.3 * x - 0.15, 0, 1),
    "resonance": lambda x: 1 / np.hypot(1 - 4 * x**2, 0.3 * x),
    "step": lambda x: x + (x > 0.5),
}


@pytest.mark.parametrize("kind", SHARP)
@pytest.mark.parametrize("rows", [6, 9, 14, 22])
def test_a_short_table_keeps_its_sharp_bends(kind, rows):
    x = np.linspace(0, 1, rows)
    assert outliers(x, SHARP[kind](x)) == []


@pytest.mark.parametrize(("levels", "repeats"), [(3, 5), (6, 20), (20, 10)])
@pytest.mark.parametrize("noise", [0.3, 3])
def test_spikes_in_the_raw_readings_of_a_held_target_are_found(levels, repeats, noise):
    rng = np.random.default_rng(0)
    y = np.repeat(np.linspace(0, 100, levels), repeats)
    counts = np.round(300 + 30 * y + 0.05 * y**2 + rng.normal(0, noise, len(y)))
    assert outliers(counts, y) == []
    spiked = np.arange(2, len(y), 13)
    counts[spiked] += rng.choice([-1, 1], len(spiked)) * rng.integers(150, 900, len(spiked))
    assert outliers(counts, y) == spiked.tolist()


def test_a_coarse_target_is_not_taken_for_repeats():
    x = np.linspace(0, 1, 400)
    assert outliers(x, np.round(np.minimum(12 * x, 70 * (1 - x)))) == []


@pytest.mark.parametrize(("rows", "inputs"), [(20, 1), (40, 1), (300, 2)])
def test_a_slip_in_an_input_is_found_and_a_true_row_as_far_out_is_kept(rows, inputs):
    for rng in map(np.random.default_rng, SEEDS):
        x = rng.uniform(10, 50, (rows, inputs))
        row, noise = np.argsort(x[:, 0])[rows // 2], rng.normal(0, 0.01, rows)
        far = x.copy()
        far[row, 0] *= 10
        assert outliers(far, 5 * np.sqrt(x[:, 0]) + 0.1 * x[:, -1] + noise) == [row]
        assert outliers(far, 5 * np.sqrt(far[:, 0]) + 0.1 * far[:, -1] + noise) == []


def test_noisy_readings_of_a_held_target_are_its_repeats_and_a_rail_is_not():
    rng = np.random.default_rng(0)
    y = np.repeat(np.arange(20.0), 10)
    counts = np.round(200 * y + 8 * rng.standard_t(2, len(y)).clip(-9, 9))
    counts[-10:] += 200 * np.arange(10)
    labels = Rows(counts[:, None], y[:, None], np.arange(len(y))).set_points
    assert np.bincount(labels).tolist() == [10] * 19 + [1] * 10
