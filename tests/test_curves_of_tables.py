"""Tables of one input: precise data is followed, and the result does not depend on accidents."""

import numpy as np
import pytest
from scipy.interpolate import PchipInterpolator

import rbfpso
from rbfpso.errors import RbfpsoError
from rbfpso.model import MAX_CONDITION

FINE = np.linspace(0, 1, 1001)


def train(x, y, **options):
    return rbfpso.train(np.reshape(x, (len(y), -1)), y, jobs=1, **options)


def at(model, x):
    return model.predict(np.reshape(x, (len(x), -1)))


def rms(errors):
    return np.sqrt(np.mean(np.square(errors)))


def validation(model):
    return model.report.errors["validation"][0]


def knee(x):
    return x + 0.1 * np.logaddexp(0, 60 * (x - 0.63))


def dead_band(x):
    return np.maximum(x - 0.6, 0) + 2 * np.minimum(x - 0.4, 0)


def cell(x):
    return 3.3 + 0.6 * x - 0.5 * np.exp(-22 * x) + 0.02 * np.sin(17 * x)


@pytest.mark.parametrize("curve", [knee, dead_band, np.sqrt])
def test_precise_points_are_met_and_joined_as_well_as_by_pchip(curve):
    x = np.linspace(0, 1, 21)
    model = train(x, curve(x))
    error = rms(at(model, FINE) - curve(FINE))
    assert np.abs(at(model, x) - curve(x)).max() < 1e-3 * np.ptp(curve(x))
    assert error < 1.1 * rms(PchipInterpolator(x, curve(x))(FINE) - curve(FINE))
    assert error < 2.5 * validation(model)
    assert (model.nodes, len(model.network.derived)) == (0, 1)


@pytest.mark.parametrize("options", [{}, {"max_error": 0.002}])
def test_an_input_that_runs_from_zero_over_decades_is_followed_at_both_ends(options):
    x, between = np.r_[0, np.geomspace(0.1, 1000, 9)], np.geomspace(0.01, 1000, 200)
    model = train(x, np.log1p(2 * x), **options)
    assert np.abs(at(model, x) - np.log1p(2 * x)).max() < 0.002
    assert rms(at(model, between) - np.log1p(2 * between)) < 0.005
    assert model.condition <= MAX_CONDITION


def test_a_curve_that_is_steep_at_both_ends_stops_at_them():
    x = np.r_[0, 0.002, 0.01, np.linspace(0.05, 0.95, 12), 0.99, 1]
    y = x + 3 * x / (x + 0.002) + 2 * np.exp(90 * (x - 1))
    assert np.abs(at(train(x, y), x) - y).max() < 0.01 * np.ptp(y)


def test_three_points_over_decades_print_a_small_error_at_themselves():
    errors = train([2.8e6, 6100, 210], np.array([20.0, 190, 380])).report.errors
    assert errors["at_levels"][0] < 2 < errors["validation"][0]


def test_noise_about_a_line_is_averaged_out():
    x = np.linspace(0, 1, 40)
    model = train(x, x + np.random.default_rng(0).normal(0, 0.03, 40))
    assert model.parameters <= 4
    assert rms(at(model, FINE) - FINE) < 0.012


def test_a_ripple_of_seven_points_a_wave_is_followed():
    def ripple(x):
        return np.sin(44 * x) + 0.25 * np.sin(88 * x + 1) + 0.3 * np.cos(6 * x)

    x = np.linspace(0, 1, 50)
    assert rms(at(train(x, ripple(x)), FINE) - ripple(FINE)) < 0.04


def test_two_points_give_a_line_and_three_are_met():
    assert at(train([1200, 9200], np.array([0.0, 20])), [5200]) == pytest.approx(10, abs=1e-3)
    ohms, celsius = np.array([1.9e6, 4800, 170]), np.array([25.0, 200, 400])
    np.testing.assert_allclose(at(train(ohms, celsius), ohms), celsius, atol=0.2)


@pytest.mark.parametrize("seed", range(5))
def test_a_table_that_only_rises_never_falls_or_overshoots(seed):
    rng, sign = np.random.default_rng(seed), (-1) ** seed
    x, y = rng.exponential(size=(2, 11)).cumsum(axis=1) * [[1], [sign]]
    model = train(x, y)
    assert (*model.outputs[0].increasing, *model.outputs[0].decreasing) == ("x1",)
    assert bool(model.outputs[0].increasing) == (sign > 0)
    assert (sign * np.diff(at(model, x[0] + np.ptp(x) * (5 * FINE - 2)))).min() > -1e-9
    within = at(model, x[0] + np.ptp(x) * FINE)
    assert np.abs(within - within.clip(y.min(), y.max())).max() < 1e-3 * np.ptp(y)


def test_a_long_table_that_only_rises_gets_a_rising_curve():
    x = np.linspace(0, 1, 400)
    model = train(x, dead_band(x))
    assert np.diff(at(model, FINE)).min() > -1e-9
    assert rms(at(model, FINE) - dead_band(FINE)) < min(1e-4, 2.5 * validation(model))


def test_rails_are_named_flagged_and_do_not_bend_the_curve():
    volts = np.linspace(0, 3, 41)
    unclipped = 420 * (volts - 0.25)
    volts = volts + 2e-4 * np.maximum(unclipped - 800, 0)  # a knee, so that it takes a curve
    model = train(np.clip(unclipped, 0, 1023).round(), volts)
    raw = np.array([0, 1, 500, 1022, 1023])
    y, status = model.predict(raw[:, None], return_status=True)
    np.testing.assert_allclose(y, 0.25 + raw / 420 + 2e-4 * np.maximum(raw - 800, 0), atol=0.004)
    assert status.tolist() == [1, 0, 0, 0, 1]
    assert ["rail at 0 " in model.report.notes[0], "rail at 1023" in model.report.notes[1]] == [
        1,
        1,
    ]


def test_repeats_at_the_ends_are_no_rails():
    x = np.repeat(np.arange(8.0), 3)
    model = train(x, x + np.random.default_rng(0).normal(0, 0.02, 24))
    assert model.report.rows == 24


@pytest.mark.parametrize("table", ["curve", "map"])
def test_order_units_sign_and_seed_do_not_matter(table):
    rng = np.random.default_rng(0)
    x, new = np.split(0.1 + rng.random((540, 1 + (table == "map"))), [40])
    new = new.clip(x.min(axis=0), x.max(axis=0))
    y = cell(x[:, 0] - 0.1) * (1 + 0.2 * x[:, -1]) + rng.normal(0, 0.002, 40)
    model = train(x, y)
    usual, std = model.predict(new, return_std=True)
    for order in (rng.permutation(40), y.argsort()):
        assert (at(train(x[order], y[order]), new) == usual).all()
    others = {
        "units": at(train(1000 * x, 1e-6 * y), 1000 * new) / 1e-6,
        "signs": -at(train(-x, -y), -new),
        "zeros": at(train(x - 0.6, y - 4), new - 0.6) + 4,
        "seed": at(train(x, y, seed=1), new),
    }
    for change, answers in others.items():
        assert rms((answers - usual) / std) < 0.5, change


def test_the_model_does_not_lose_to_a_row_beside_it():
    x = np.linspace(0, 1, 25)
    model = train(x, knee(x) + np.random.default_rng(0).normal(0, 0.01, 25))
    errors = model.report.errors
    rivals = [errors["polynomial"], errors["straight_line"], *(s.rmse for s in model.report.sizes)]
    assert validation(model) < 1.05 * np.min(rivals)


@pytest.mark.parametrize("rows", [21, 300])
def test_a_curve_keeps_to_the_options_on_size(rows):
    x = np.linspace(0, 1, rows)
    assert train(x, knee(x), max_params=12).parameters <= 12
    assert train(x, knee(x), nodes=2).nodes == 2
    model = train(x, knee(x), goal=0.05)
    assert model.parameters <= 15
    assert model.report.goal_met


def test_a_worst_error_may_be_a_share_of_the_reading():
    x = np.linspace(0, 1, 60)
    y = -np.exp(6 * x - 2 * x**2)  # negative, so that no logarithm can do the work
    model = train(x, y, max_error="0.5%")
    [column] = model.outputs
    assert (column.relative, column.max_error, model.report.goal_met) == (True, 0.005, True)
    assert column.worst_error == pytest.approx(np.abs(at(model, x) / y - 1).max(), rel=1e-3)
    assert column.worst_error <= 0.005


@pytest.mark.parametrize("rows", [30, 400])
def test_a_goal_may_be_a_share_of_the_reading(rows):
    x = np.linspace(0, 1, rows)
    y = 1 + 30 * np.sin(1.5 * x) ** 2
    loose, tight = (train(x, y, goal=goal) for goal in ("3%", "0.1%"))
    assert loose.parameters < tight.parameters
    for model, goal in ((loose, 0.03), (tight, 0.001)):
        assert model.report.goal_met
        assert rms(at(model, x) / y - 1) < 1.1 * goal


def test_a_share_of_a_zero_reading_is_refused():
    with pytest.raises(RbfpsoError, match="reads 0"):
        train(FINE, FINE, max_error="1%")
