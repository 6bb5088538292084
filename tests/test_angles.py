"""Inputs and targets that wrap, on simulated encoders, resolvers and motors."""

import numpy as np
import pandas as pd
import pytest

import rbfpso
from rbfpso import RbfpsoError
from rbfpso.methods.angles.harmonics import FourierBasis, FourierPosterior, Spectrum
from rbfpso.methods.angles.jumps import Wrap, find_wrap

EVERY_DEGREE = np.arange(0.25, 360)


def short_way(difference, period=360):
    return (difference + period / 2) % period - period / 2


def rms(values):
    return np.sqrt(np.mean(np.square(values)))


def encoder(degrees, direction=1, zero=131.0, noise=0.0, seed=0):
    """A magnetic encoder of 4,096 counts whose magnet is off centre."""
    radians = np.radians(degrees)
    error = 1.1 * np.sin(radians + 0.4) + 0.4 * np.sin(2 * radians + 2) + 0.1 * np.sin(4 * radians)
    error += np.random.default_rng(seed).normal(0, noise, len(degrees))
    counts = (direction * (degrees + error) + zero) / 360 * 4096 % 4096
    return pd.DataFrame({"counts": counts, "deg": degrees % 360})


def cogging(degrees, amps=1.0):
    radians = np.radians(degrees)
    return 0.1 * np.cos(radians) + amps * (
        0.2 * np.sin(6 * radians + 1) + 0.05 * np.sin(12 * radians)
    )


def motor(count=60, seed=0):
    degrees = np.arange(count) * 360 / count
    noise = np.random.default_rng(seed).normal(0, 0.003, count)
    return pd.DataFrame({"deg": degrees, "torque": cogging(degrees) + noise})


def error_on(model, table, period=360):
    return short_way(model.predict(table) - table.iloc[:, -1].to_numpy(), period)


@pytest.mark.parametrize("direction", [1, -1])
def test_an_encoder_is_right_all_the_way_round_with_no_option(direction):
    model = rbfpso.train(encoder(np.arange(0, 360, 5.0), direction, noise=0.03))
    assert (model.inputs[0].period, model.outputs[0].period) == (4096, 360)
    assert "deg wraps" in model.report.notes[0]
    truth = encoder(EVERY_DEGREE, direction)
    assert rms(error_on(model, truth)) < 0.015
    (
        y,
        status,
    ) = model.predict([[0], [4095.9], [4096], [-7], [1e6]], return_status=True)
    assert ((y >= 0) & (y < 360)).all()
    assert not status.any()
    real = rms(error_on(model, encoder(EVERY_DEGREE, direction, noise=0.03, seed=1)))
    assert model.report.errors["validation"][0] == pytest.approx(real, rel=0.3)


@pytest.mark.parametrize("seed", range(4))
def test_the_model_and_its_slope_are_continuous_across_the_wrap(seed):
    rng = np.random.default_rng(seed)
    table = encoder(rng.uniform(0, 360, 40), zero=rng.uniform(0, 360), noise=0.05, seed=seed)
    model = rbfpso.train(table, angle={"counts": 4096, "deg": 360})
    seam = np.array([[4096 - 1e-7], [0.0]])
    assert abs(short_way(np.diff(model.predict(seam))[0])) < 1e-6
    before, after = model.jacobian(seam).ravel()
    assert before == pytest.approx(after, rel=1e-6)


@pytest.mark.parametrize("seed", range(3))
def test_any_zero_of_the_angles_gives_the_same_model(seed):
    table, (counts, degrees) = (
        encoder(np.arange(0, 360, 9.0), noise=0.03),
        np.random.default_rng(seed).uniform(0, 4096, 2),
    )
    moved = pd.DataFrame(
        {"counts": (table.counts + counts) % 4096, "deg": (table.deg + degrees) % 360}
    )
    first, second = (rbfpso.train(t, angle={"counts": 4096, "deg": 360}) for t in (table, moved))
    x = np.arange(4096.0)
    difference = short_way(second.predict(x + counts) - degrees - first.predict(x))
    assert rms(difference) < 0.2 * first.report.errors["validation"][0]


def test_a_sine_and_a_cosine_give_their_angle():
    def resolver(degrees, noise=0.0):
        radians = np.radians(degrees)
        sine = 510 + 400 * np.sin(radians) + 4 * np.sin(3 * radians)
        signals = np.array([sine, 490 + 370 * np.cos(radians + 0.03)])
        signals += np.random.default_rng(0).normal(0, noise, signals.shape)
        return pd.DataFrame({"sin": signals[0], "cos": signals[1], "deg": short_way(degrees)})

    model = rbfpso.train(resolver(np.arange(0, 360, 5.0), noise=0.3))
    assert np.abs(error_on(model, resolver(EVERY_DEGREE))).max() < 0.08
    assert model.outputs[0].range == (-180, 180)


def test_noisy_repeats_at_set_angles_do_not_make_a_staircase():
    model = rbfpso.train(encoder(np.arange(0, 360, 20.0).repeat(10), noise=0.1))
    assert model.inputs[0].period == 4096
    assert rms(error_on(model, encoder(EVERY_DEGREE))) < 0.04
    assert model.report.errors["validation"][0] == pytest.approx(0.1, rel=0.25)


def test_counts_that_only_nearly_fill_a_power_of_two_are_not_given_its_period():
    table = encoder(np.arange(0, 360, 9.0), noise=0.03)
    table["counts"] *= 4000 / 4096
    assert rbfpso.train(table).inputs[0].period is None


def test_an_electrical_angle_makes_a_turn_for_each_pole_pair():
    table = encoder(np.arange(0, 360, 2.0), noise=0.01)
    truth = encoder(EVERY_DEGREE)
    for each in (table, truth):
        each["deg"] = np.radians(7 * each.deg % 360)
    model = rbfpso.train(table, angle={"counts": 4096, "deg": 2 * np.pi})
    assert rms(error_on(model, truth, 2 * np.pi)) < np.radians(7 * 0.005)


def test_harmonics_are_found_as_far_up_as_the_points_allow():
    degrees = np.arange(0, 360, 0.75)
    table = pd.DataFrame({"deg": degrees, "y": np.sin(np.radians(200 * degrees))})
    table["y"] += np.random.default_rng(0).normal(0, 0.1, len(table))
    model = rbfpso.train(table, angle={"deg": 360})
    assert rms(model.predict(EVERY_DEGREE) - np.sin(np.radians(200 * EVERY_DEGREE))) < 0.025


@pytest.mark.parametrize("order", [12, 14, 15])
def test_a_harmonic_at_or_past_half_the_points_shows_in_the_printed_error(order):
    def measured(degrees):
        ripple = 0.2 * np.sin(np.radians(order * degrees) + 0.7) + np.cos(np.radians(degrees))
        noise = np.random.default_rng(0).normal(0, 0.005, len(degrees))
        return pd.DataFrame({"deg": degrees, "torque": ripple + noise})

    model = rbfpso.train(measured(np.arange(0, 360, 15.0)), angle={"deg": 360})
    real = rms(error_on(model, measured(EVERY_DEGREE)))
    assert model.report.errors["validation"][0] == pytest.approx(real, rel=0.4)


def test_readings_between_even_angles_settle_a_doubtful_ripple():
    even = motor(30)  # with a ripple of order 12, which could be one of 18
    doubtful = rbfpso.train(even, angle={"deg": 360})
    assert "may really be a faster one" in doubtful.report.notes[0]
    settled = rbfpso.train(pd.concat([even, motor(60)[1:30:10]]), angle={"deg": 360})
    assert not settled.report.notes
    assert settled.report.errors["validation"][0] < 0.01 < doubtful.report.errors["validation"][0]


def test_an_angle_acts_together_with_another_input():
    rng = np.random.default_rng(0)
    degrees, amps = rng.uniform(0, 360, 200), rng.uniform(0, 2, 200)
    torque = 0.5 * amps + cogging(degrees, amps)
    table = pd.DataFrame(
        {"deg": degrees, "amps": amps, "torque": torque + rng.normal(0, 0.005, 200)}
    )
    model = rbfpso.train(
        table, angle={"deg": 360}, through={"amps": 0, "deg": 90, "torque": 0}, jobs=1
    )
    assert rms(model.predict(table) - torque) < 0.004
    assert abs(model.predict([[450, 0]])[0]) < 1e-12


def test_the_usual_method_is_periodic_too_and_keeps_its_promises():
    rng = np.random.default_rng(0)
    degrees, speed = rng.uniform(0, 360, 80), rng.uniform(1, 9, 80)
    drag = speed**2 * (2 + np.cos(np.radians(degrees - 40)))
    table = pd.DataFrame({"deg": degrees, "speed": speed, "drag": drag})
    model = rbfpso.train(table, angle={"deg": 360}, increasing="speed", jobs=1)
    assert model.outputs[0].increasing == ("speed",)
    assert rms(model.predict(table) - drag) < 0.5
    np.testing.assert_allclose(model.predict([[360 - 1e-9, 5]]), model.predict([[0, 5]]), rtol=1e-8)


def test_an_arc_through_zero_is_smooth_and_the_rest_of_the_turn_is_out_of_range():
    degrees = np.arange(-60, 61, 10.0)
    table = pd.DataFrame({"deg": degrees % 360, "volts": np.sin(np.radians(degrees))})
    model = rbfpso.train(table, angle={"deg": 360})
    y, status = model.predict([355, 5, 300, 60, 180], return_status=True)
    np.testing.assert_allclose(y[:4], np.sin(np.radians([355, 5, 300, 60])), atol=2e-3)
    assert status.tolist() == [0, 0, 0, 0, 1]


def test_a_phase_that_follows_no_angle_is_unwrapped():
    hertz = np.linspace(10, 1000, 60)
    table = pd.DataFrame({"hertz": hertz, "deg": short_way(-0.9 * hertz - 1e-4 * hertz**2)})
    between = np.linspace(10, 1000, 500)
    errors = rbfpso.train(table).predict(between) + 0.9 * between + 1e-4 * between**2
    assert np.abs(short_way(errors)).max() < 0.5


def test_no_note_speaks_of_a_column_that_the_user_lacks():
    model = rbfpso.train(encoder(np.arange(0, 360, 5.0), noise=0.03), nodes=3, jobs=1)
    assert model.nodes == 3
    assert not [note for note in model.report.notes if "cos(" in note]


def test_a_perfect_encoder_is_a_straight_line():
    model = rbfpso.train(
        np.arange(0, 4096, 512.0)[:, None], np.arange(0, 360, 45.0), angle={"x1": 4096, "y": 360}
    )
    np.testing.assert_allclose(model.predict([256, 4000]), [22.5, 4000 * 360 / 4096], atol=1e-4)


def test_a_mistyped_angle_is_set_aside():
    table = encoder(np.arange(0, 360, 10.0), noise=0.03)
    table.loc[14, "deg"] = 14.0
    model = rbfpso.train(table, angle={"counts": 4096, "deg": 360})
    assert model.report.wild_rows == (15,)
    assert rms(error_on(model, encoder(EVERY_DEGREE))) < 0.025


def test_limits_on_error_and_size_hold_for_angles():
    table, angle = encoder(np.arange(0, 360, 5.0), noise=0.03), {"counts": 4096, "deg": 360}
    free = rbfpso.train(table, angle=angle)
    for limit in (0.5, 0.06):
        model = rbfpso.train(table, angle=angle, max_error=limit)
        assert model.outputs[0].max_error == limit
        assert np.abs(error_on(model, table)).max() <= limit
    assert rbfpso.train(table, angle=angle, goal=0.2).parameters < free.parameters
    assert 4 < rbfpso.train(table, angle=angle, max_params=20).parameters <= 20


def test_error_bars_cover_new_readings():
    model, new = rbfpso.train(motor(), angle={"deg": 360}), motor(500, seed=1)
    y, std = model.predict(new, return_std=True)
    assert 0.88 < np.mean(np.abs(y - new.torque) < 2 * std) < 0.999


def test_an_index_mark_is_met_exactly_and_leaves_no_seam():
    table = encoder(np.arange(0, 360, 10.0), zero=0, noise=0.03)
    start = float(table.counts[0])
    model = rbfpso.train(
        table, angle={"counts": 4096, "deg": 360}, through={"counts": start, "deg": 0}
    )
    assert abs(short_way(model.predict([start])[0])) < 1e-10
    assert abs(short_way(np.diff(model.predict([4096 - 1e-7, 0]))[0])) < 1e-6


X = np.linspace(0, 1, 40)
NOISE = np.random.default_rng(0).normal(size=40)


@pytest.mark.parametrize(
    "y",
    [
        360.0 * (X > 0.5),
        (X > 0.5) * 4095 + np.abs(NOISE) * np.where(X > 0.5, -1, 1),
        100 * X + 260 * (X > 0.5),
        X - 5 * (X > 0.5),
        180 + 180 * np.tanh(200 * (X - 0.5)),
        1 / (X - 0.51),
        np.where(X < 0.8, 440 * X, 0),
        np.append(350 * X[:-1], 35),
        360 * np.random.default_rng(0).random(40),
    ],
    ids=["step", "rails", "ramp", "drop", "steep", "pole", "over range", "typo", "noise"],
)
def test_a_real_step_is_no_wrap(y):
    assert find_wrap(X[:, None], y) is None


@pytest.mark.parametrize(("points", "turns"), [(8, 2), (10, 3), (16, 4)])
def test_a_wrap_is_found_with_only_a_few_points_to_each_turn(points, turns):
    x = np.arange(points) / points
    y = (360 * turns * x + 50 + 2 * np.sin(2 * np.pi * x)) % 360
    assert find_wrap(x[:, None], y) == Wrap(360, evident=True)


def test_an_unfamiliar_period_must_be_given():
    x, y = X[:, None], (X + 0.3) % 1 * 6400
    with pytest.raises(RbfpsoError, match=r"near 6400.*--angle y=PERIOD"):
        rbfpso.train(x, y)
    assert rbfpso.train(x, y, angle={"y": 0}).outputs[0].period is None


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"lags": "auto"}, "wraps round.*lags"),
        ({"lags": "auto", "angle": {"deg": 360}}, "cannot be combined with --lags"),
        ({"angle": {"deg": -1}}, "positive period"),
        ({"angle": {"degree": 360}}, "degree"),
        ({"angle": 360}, "angle is like"),
        ({"increasing": "counts"}, "is an angle"),
        ({"bounds": {"deg": (0, 100)}}, "takes no --bounds"),
        ({"max_error": "1%"}, "zero is arbitrary"),
    ],
)
def test_what_an_angle_cannot_do_is_refused(options, cause):
    with pytest.raises(RbfpsoError, match=cause):
        rbfpso.train(encoder(np.arange(0, 720, 5.0), noise=0.03), **options)


@pytest.mark.parametrize("rows", [9, 150])
def test_the_posterior_is_that_of_the_textbook(rows):
    rng = np.random.default_rng(0)
    angles, y, weights = (
        rng.uniform(0, 7, (1, rows)),
        rng.normal(size=rows),
        rng.uniform(1, 2, rows),
    )
    basis = FourierBasis.of(angles, np.zeros((0, rows)), y)
    spectrum = Spectrum(basis, np.array([-2.0, 0, 2, 0.1, 0]))
    columns = basis.columns(angles, np.zeros((0, rows)))
    posterior = FourierPosterior.of(spectrum, columns, y, weights)

    kernel = columns * spectrum.variances.repeat(2) @ columns.T
    inverse = np.linalg.inv(kernel + np.diag(spectrum.noise_variance / weights))
    np.testing.assert_allclose(columns @ posterior.mean, kernel @ inverse @ y, atol=1e-9)
    variances = np.diag(kernel - kernel @ inverse @ kernel)
    np.testing.assert_allclose(posterior.model_variance(columns), variances, atol=1e-9)
    np.testing.assert_allclose(posterior.left_out_residuals, inverse @ y / np.diag(inverse))
    np.testing.assert_allclose(posterior.left_out_deviations**-2, np.diag(inverse))
