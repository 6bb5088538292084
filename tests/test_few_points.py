"""Calibration tables: right between the points, with an error that does not flatter."""

from itertools import product

import numpy as np
import pytest

import rbfpso
from rbfpso.fit.repeats import set_points
from rbfpso.model import LOGARITHM

SEEDS = range(2)


def train(x, y, **options):
    return rbfpso.train(np.reshape(x, (len(y), -1)), y, jobs=1, **options)


def validation(model):
    return model.report.errors["validation"][0]


def rms(values):
    return np.sqrt(np.mean(values**2))


def grid(*levels):
    return np.array(list(product(*levels)), float).T


def counts(p, t):
    return 900 + 2 * t + 0.03 * t**2 + p * (24 - 0.05 * t + 1e-4 * t**2) * (1 - 5e-5 * p)


def load_cell(rng):
    kg = np.repeat(np.linspace(0, 100, 6), 20)
    return 500 + 30 * kg - 0.01 * kg**2 + 3 * rng.normal(size=len(kg)), kg


@pytest.mark.parametrize("seed", range(10))
def test_noisy_repeats_are_one_point_but_sweeps_and_decades_are_not(seed):
    rng = np.random.default_rng(seed)
    p, t = np.repeat(grid(np.linspace(0, 300, 5), [0, 30, 70]), 8, axis=1)
    x = np.column_stack([counts(p, t), t]) + rng.normal(size=(120, 2)) * [3, 0.05]
    labels = set_points(x).reshape(15, 8)
    assert (labels == labels[:, :1]).all()
    assert len(np.unique(labels)) == 15
    decades = np.repeat(np.geomspace(0.01, 1000, 6), 5) * rng.normal(1, 0.002, 30)
    assert set_points(decades[:, None]).max() == 5
    for apart in (rng.random((40, 1)), rng.random((300, 2)), grid(range(300), [0, 1]).T):
        assert set_points(apart).max() == len(apart) - 1


@pytest.mark.parametrize("seed", SEEDS)
def test_repeated_readings_make_a_curve_and_not_a_staircase(seed):
    model, kg = train(*load_cell(np.random.default_rng(seed)), seed=seed), np.linspace(0, 100, 99)
    assert np.abs(model.predict((500 + 30 * kg - 0.01 * kg**2)[:, None]) - kg).max() < 0.1
    assert 0.08 < validation(model) < 0.25  # one reading's noise is 0.1
    assert model.nodes == 0


@pytest.mark.parametrize("method", ["two-stage", "ols"])
def test_repeats_do_not_flatter_the_papers_methods(method):
    assert validation(train(*load_cell(np.random.default_rng(0)), method=method)) > 0.08


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(("levels", "worst"), [([-20, 25, 85], 0.15), ([0, 60], 2.5)])
def test_few_levels_are_joined_smoothly_and_named(levels, worst, seed):
    rng = np.random.default_rng(seed)
    p, t = grid(np.linspace(0, 300, 7), levels)
    model = train(np.column_stack([counts(p, t) + 0.5 * rng.normal(size=len(p)), t]), p, seed=seed)
    p, t = rng.uniform([0, levels[0]], [300, levels[-1]], (500, 2)).T
    misses = model.predict(np.column_stack([counts(p, t), t])) - p
    assert np.abs(misses).max() < worst
    assert rms(misses) < 3 * validation(model)
    assert [note.split()[0] for note in model.report.notes] == ["x2"]


def test_fine_sweeps_at_two_levels_are_joined_by_a_line():
    x, t = grid(np.linspace(0, 1, 1000), [0, 1])
    noise = 0.01 * np.random.default_rng(0).normal(size=2000)
    model = train(np.column_stack([x, t]), np.sin(5 * x) * (1 + 0.3 * t) + noise)
    x, t = grid(np.linspace(0, 1, 50), [0.3, 0.5])
    assert (
        np.abs(model.predict(np.column_stack([x, t])) - np.sin(5 * x) * (1 + 0.3 * t)).max() < 0.01
    )


@pytest.mark.parametrize("seed", SEEDS)
def test_a_curve_that_is_steep_at_both_ends_is_followed(seed):
    def adc(t):
        return 4095 / (1 + np.exp(3800 * (1 / 298 - 1 / (t + 273))))

    t, between = np.linspace(-40, 125, 10), np.linspace(-40, 125, 300)
    model = train(adc(t) + 0.2 * np.random.default_rng(seed).normal(size=10), t, seed=seed)
    misses = model.predict(adc(between)[:, None]) - between
    assert np.abs(misses).max() < 0.3  # a cubic spline errs by 5
    assert rms(misses) < 3 * validation(model)


@pytest.mark.parametrize(("rows", "worst"), [(5, 0.1), (12, 0.003), (400, 0.003)])
def test_a_target_that_spans_decades_is_fitted_by_its_log(rows, worst):
    t, between = np.linspace(230, 520, rows), np.linspace(230, 520, 300)
    ohms = np.exp(3900 / t - 4) * np.random.default_rng(0).normal(1, 3e-4, rows)
    model = train(t, ohms, max_nodes=4)
    assert model.outputs[0].transform == LOGARITHM
    assert np.abs(model.predict(between[:, None]) / np.exp(3900 / between - 4) - 1).max() < worst
    assert (model.predict([[-1e9], [1e9]]) > 0).all()
    assert validation(model) >= 0.99 * rms(model.predict(t[:, None]) - ohms)  # so in ohms


def test_a_target_that_only_comes_near_zero_is_not():
    x = np.linspace(0, 1, 30)
    assert train(x, 1e-3 + 100 * np.sin(x)).outputs[0].transform.linear


@pytest.mark.parametrize("y", [[1, 2, 3], [0, 1, 4], [33e3, 10e3, 3.6e3]])
def test_three_points_train(y):
    model = train([0, 25, 50], np.array(y, float))
    np.testing.assert_allclose(model.predict([[0], [25], [50]]), y, atol=0.005 * np.ptp(y))
    rises = np.diff(model.predict(np.linspace(3, 50, 40)[:, None])) * np.sign(y[2] - y[0])
    assert (rises > 0).all()


@pytest.mark.parametrize(
    ("rows", "curve"),
    [
        (11, lambda x: np.tanh(18 * x)),
        (40, lambda x: np.sin(25 * x)),
        (60, lambda x: np.sin(40 * x)),
        (15, lambda x: 1.0 * (x > 0.4)),
    ],
    ids=["knee and plateau", "many waves", "ripple", "step"],
)
def test_an_awkward_curve_is_never_flattered_or_given_up(rows, curve):
    x, between = np.linspace(0, 1, rows), np.linspace(0, 1, 500)
    model = train(x, curve(x))
    misses = model.predict(between[:, None]) - curve(between)
    assert rms(misses) < min(3 * validation(model), 0.5 * curve(between).std())


def ridges(x, z, t):
    return np.tanh(8 * (x - 0.4)) * (1 + z * t / 100) + np.exp(-30 * (z - 0.5) ** 2) * (1 + t / 100)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("method", ["auto", "ols"])
@pytest.mark.parametrize("levels", [[-20, 85], [-20, 25, 85]])
def test_a_large_grid_hides_nothing_between_its_lines(levels, method, seed):
    x, rng = grid(*[np.linspace(0, 1, 14)] * 2, levels), np.random.default_rng(seed)
    model = train(x.T, ridges(*x) + rng.normal(0, 0.003, len(x.T)), method=method, seed=seed)
    between = rng.uniform(x.min(axis=1), x.max(axis=1), (2000, 3))
    error = rms(model.predict(between) - ridges(*between.T))
    assert error < 3 * validation(model)
    assert method != "auto" or error < 0.02


@pytest.mark.parametrize("seed", SEEDS)
def test_an_edge_between_the_lines_of_a_large_grid_is_not_flattered(seed):
    def edge(x, t):
        return np.tanh(25 * (x - 0.47)) * (1 + t / 200)

    x, rng = grid(np.linspace(0, 1, 8), np.linspace(0, 60, 40)), np.random.default_rng(seed)
    model = train(x.T, edge(*x) + rng.normal(0, 0.002, 320), seed=seed)
    between = rng.uniform(0, [1, 60], (2000, 2))
    assert 1 / 3 < validation(model) / rms(model.predict(between) - edge(*between.T)) < 3


def test_a_curved_factorial_is_not_flattered_and_its_bars_cover_its_centre():
    def rate(x):
        return x[:, 0] * np.sqrt(x[:, 1]) / x[:, 2] + x[:, 3] * x[:, 4]

    x, rng = grid(*[[1, 3]] * 5).T, np.random.default_rng(0)
    model, inside = train(x, rate(x) + rng.normal(0, 0.01, 32)), rng.uniform(1, 3, (500, 5))
    assert rms(model.predict(inside) - rate(inside)) < 3 * validation(model)
    centre = np.full((1, 5), 2.0)
    y, bars = model.predict(centre, return_std=True)
    assert np.abs(y - rate(centre)) < 2 * bars


@pytest.mark.parametrize("seed", SEEDS)
def test_three_levels_are_joined_in_their_logs_if_that_is_simpler(seed):
    def flow(opening, drop):
        return 12 * 30 ** (opening - 1) * np.sqrt(drop)

    x, rng = grid(np.linspace(0.1, 1, 7), [0.5, 2, 6]), np.random.default_rng(seed)
    model = train(x.T, flow(*x) * rng.normal(1, 0.003, 21), seed=seed)
    between = rng.uniform([0.1, 0.5], [1, 6], (500, 2))
    assert np.abs(model.predict(between) / flow(*between.T) - 1).max() < 0.02


def test_the_note_says_what_three_levels_of_a_bent_reading_could_cost():
    def inputs(p, t):
        return np.column_stack([counts(p, t), 4095 / (1 + np.exp(13.25 - 3950 / (t + 273)))])

    rng, (p, t) = np.random.default_rng(0), grid(np.linspace(0, 300, 7), [-20, 25, 85])
    model = train(inputs(p, t) + rng.normal(0, 0.5, (21, 2)), p)
    p, t = rng.uniform([0, -20], [300, 85], (500, 2)).T
    risk = float(model.report.notes[0].split("about ")[1].split()[0])
    assert 1 / 3 < risk / rms(model.predict(inputs(p, t)) - p) < 3


@pytest.mark.parametrize("seed", range(4))
def test_the_corner_that_scattered_rows_missed_counts_in_the_error(seed):
    def ratio(x):
        return x[:, 0] / (x[:, 1] + x[:, 2])

    rng = np.random.default_rng(seed)
    x = rng.uniform([1, 0.1, 0.1], [10, 5, 2], (60, 3))
    model = train(x, ratio(x) + rng.normal(0, 0.003, 60), seed=seed)
    new = rng.uniform(x.min(axis=0), x.max(axis=0), (4000, 3))
    assert rms(model.predict(new) - ratio(new)) < 3 * validation(model)


def test_a_note_points_to_the_gap_that_the_error_comes_from():
    x = np.linspace(0, 1, 24)
    x = x[(x < 0.4) | (x > 0.7)]
    [note] = train(x, np.tanh(9 * (x - 0.5)) + np.sin(7 * x)).report.notes
    assert 0.4 < float(note.split("x1 = ")[1].split()[0]) < 0.7


@pytest.mark.parametrize("seed", SEEDS)
def test_two_levels_are_not_bent_by_a_warp_that_happens_to_fit(seed):
    def torque(a, t):
        return 40 * np.sin(a / 50) * (1 + t / 150) + t / 6

    x, rng = grid(np.linspace(0, 110, 24), [0, 60]), np.random.default_rng(seed)
    model = train(x.T, torque(*x) + rng.normal(0, 0.05, 48), seed=seed)
    between = rng.uniform(0, [110, 60], (500, 2))
    assert np.abs(model.predict(between) - torque(*between.T)).max() < 0.15


def test_a_switch_has_nothing_between_its_levels():
    rng = np.random.default_rng(0)
    x = np.column_stack([rng.random((400, 2)), rng.integers(2, size=400)])
    assert validation(train(x, x @ [1, 2, 9] + rng.normal(0, 0.01, 400))) < 0.012


@pytest.mark.parametrize("seed", SEEDS)
def test_a_noisy_fit_that_rises_already_is_left_alone(seed):
    x = np.linspace(0, 1, 40)
    y = x + x**2 + np.random.default_rng(seed).normal(0, 0.01, 40)
    model = train(x, y, increasing=["x1"], bounds={"y": (0.5, None)}, seed=seed)
    assert model.parameters == train(x, y, seed=seed).parameters
    assert not model.report.notes  # the error is the bound's doing


@pytest.mark.parametrize("noise", [0.01, 0.05, 0.2])
@pytest.mark.parametrize("rows", [20, 100, 400])
def test_relative_noise_leaves_the_log_on(rows, noise):
    for seed in range(3):
        rng = np.random.default_rng(seed)
        x = rng.random(rows)
        model = train(x, np.exp(9 * x + noise * rng.normal(size=rows)), seed=seed)
        assert np.abs(model.predict(x[:, None]) / np.exp(9 * x) - 1).max() < 2 * noise


@pytest.mark.parametrize("copy", [np.copy, np.log, lambda c: (0.8057 * c).round(1)])
def test_a_reading_in_two_units_does_no_harm(copy):
    def inputs(p, t, noise):
        read = counts(p, t) + noise * rng.normal(size=len(p))
        return np.column_stack([read, copy(read), t, 1.8 * t + 32])

    rng, (p, t) = np.random.default_rng(0), grid(np.linspace(0, 300, 7), [-20, 25, 85])
    model = train(inputs(p, t, 1), p)
    p, t = rng.uniform([0, -20], [300, 85], (500, 2)).T
    assert rms(model.predict(inputs(p, t, 0)) - p) < 0.1
    assert validation(model) < 0.3
    assert model.network.used_inputs.sum() == 2


def test_a_target_in_the_difference_of_two_inputs_keeps_both():
    common, y = grid(np.linspace(0, 1000, 5), np.linspace(0, 100, 6))
    x = np.column_stack([common + y, common]) + np.random.default_rng(0).normal(0, 0.01, (30, 2))
    assert train(x, y).predict([[430.0, 400.0]]) == pytest.approx(30, abs=0.2)
    x[:, 0] -= 0.95 * y  # too small now for float32 to follow
    assert "x1 and x2 move together" in " ".join(train(x, y).report.notes)


def test_a_worst_error_names_the_row_that_looks_wrong():
    x = np.linspace(0, 1, 80)
    y = (2 + x + np.random.default_rng(0).normal(0, 0.01, 80)) * np.where(x == x[33], 10, 1)
    assert "rows 34 look wrong" in train(x, y, max_error=0.2, max_nodes=2).report.notes[-1]


@pytest.mark.parametrize("seed", SEEDS)
def test_a_reading_that_zigzags_over_a_grid_is_no_log(seed):
    def inputs(p, t, volts, noise):
        return np.column_stack(
            [counts(p, -t) * volts / 5 + noise * rng.normal(size=len(p)), t, volts]
        )

    rng = np.random.default_rng(seed)
    p, *others = grid(np.linspace(0, 400, 5), [-20, 10, 45, 85], [4.5, 5, 5.5])
    model = train(inputs(p, *others, 1), p, seed=seed)
    p, *others = rng.uniform([0, -20, 4.5], [400, 85, 5.5], (500, 3)).T
    assert rms(model.predict(inputs(p, *others, 0)) - p) < 0.06


def test_two_set_points_make_a_line():
    x = np.repeat([0.0, 1.0], 20)
    model = train(x, x + np.random.default_rng(0).normal(0, 0.05, 40))
    np.testing.assert_allclose(model.predict([[0], [0.5], [1]]), [0, 0.5, 1], atol=0.03)
    assert "more levels" in model.report.notes[0]


def test_each_target_is_followed_to_its_own_precision():
    x, rng = np.linspace(0, 1, 25), np.random.default_rng(0)
    truth = np.column_stack([np.sin(4 * x), 1e4 + np.exp(x)])
    model = train(x, truth + rng.normal(size=(25, 2)) * [0.05, 1e-4])
    assert (np.abs(model.predict(x[:, None]) - truth).max(axis=0) < [0.15, 3e-4]).all()


def test_a_row_of_little_weight_has_little_say():
    x, weight = np.linspace(0, 1, 12), np.ones(12)
    y, weight[5] = x**2 + 0.1 * (np.arange(12) == 5), 1e-6
    assert np.abs(train(x, y, weight=weight).predict(x[:, None]) - x**2).max() < 0.002


def test_sizes_goals_and_validation_rows_are_honoured():
    x = np.linspace(0, 1, 30)
    y, new = np.tanh(12 * (x - 0.4)), (x[1:, None] - 0.01, np.tanh(12 * (x[1:] - 0.41)))
    assert [train(x, y, nodes=nodes).nodes for nodes in (0, 2)] == [0, 2]
    assert train(x, y, max_params=7).parameters <= 7
    best, loose = train(x, y, max_nodes=4), train(x, y, goal=0.1, validation=new)
    assert best.nodes <= 4
    assert loose.parameters < best.parameters
    assert validation(loose) == pytest.approx(rms(loose.predict(new[0]) - new[1]))
    assert validation(loose) <= 0.1


@pytest.mark.parametrize("rows", [15, 300])
def test_the_plain_polynomials_are_scored_on_every_fold(rows):
    x, rng = np.linspace(-1, 1, rows), np.random.default_rng(0)
    y = x**3 + 0.01 * rng.normal(size=rows)
    for seed in SEEDS:
        errors = train(x, y, seed=seed, max_nodes=0).report.errors
        assert errors["straight_line"][0] == pytest.approx(0.17, rel=0.15)
        assert errors["polynomial"][0] == pytest.approx(0.01, rel=0.4)
