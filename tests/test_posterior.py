"""The parts of a small table's ensemble, the spline fit and the contest, against known answers."""

import numpy as np
import pytest
from scipy.interpolate import LSQUnivariateSpline, PchipInterpolator
from scipy.special import logsumexp, softmax
from scipy.stats import multivariate_normal

from rbfpso.fit import spline
from rbfpso.methods.contest import Entry, winner
from rbfpso.methods.posterior import interpolants
from rbfpso.methods.posterior.adaptive_spline import adaptive_spline
from rbfpso.methods.posterior.gaussian_process import Points, Processes
from rbfpso.methods.posterior.matern import matern_process
from rbfpso.methods.posterior.prior import VARIABLES, Prior
from rbfpso.methods.posterior.sampler import posterior

FINE = np.linspace(0, 1, 201)
NOISY = Prior(noise=(-3.0, 0.5), unwarped=np.inf)


def points(x, y):
    return Points(np.array([x, y]), np.zeros(2), {}, np.ones(len(x)), 0.0, NOISY, False)


def test_the_likelihood_is_that_of_a_multivariate_normal():
    x, rng = np.linspace(0, 1, 7), np.random.default_rng(0)
    processes = Processes(rng.normal(size=(3, 2, VARIABLES)), points(x, x**2))
    kernels, warp = processes.kernel(processes.effects(processes.inputs)), processes.warps[-1]
    for k, noise in enumerate(processes.noise(x**2)):
        density = multivariate_normal(cov=kernels[k] + np.diag(noise)).logpdf(warp(x**2)[k])
        density += np.log(warp.slope(x**2)[k]).sum() + 7 / 2 * np.log(2 * np.pi)
        assert processes.log_likelihoods()[k].sum() == pytest.approx(density)


def test_the_prediction_is_the_conditional_of_the_joint_normal():
    x, particles = np.linspace(0, 1, 9), np.random.default_rng(0).normal(size=(3, 2, VARIABLES))
    x[[4, 8]] = x[[8, 4]]
    joint = Processes(particles, points(x, x**2))
    known = Processes(particles, points(x, x**2).first(8))
    means, variances = known.predict([joint.inputs[0][:, 8:]])[..., 0]
    for k, kernel in enumerate(joint.kernel(joint.effects(joint.inputs))):
        noise = np.diag(joint.noise(x**2)[k, :8])
        gain = np.linalg.solve(kernel[:8, :8] + noise, kernel[:8, 8])
        assert means[k] == pytest.approx(gain @ joint.warps[-1](x[:8] ** 2)[k])
        assert variances[k] == pytest.approx(kernel[8, 8] - gain @ kernel[:8, 8])


def test_the_samplers_particles_have_the_posterior_mean_of_importance_sampling():
    x, rng = np.linspace(0, 1, 6), np.random.default_rng(0)
    table, drawn = points(x, (2 * x - 1) ** 2), rng.normal(size=(20_000, 2, VARIABLES))
    shares = softmax(Processes(drawn, table).log_likelihoods().sum(axis=1))
    particles = np.vstack([posterior(table, rng)[0] for _ in range(6)])
    decay = shares @ drawn[:, 0, 5]  # a parabola needs its second power to be large
    assert decay > 0.7
    assert particles[:, 0, 5].mean() == pytest.approx(decay, abs=0.4)


def test_leaving_a_point_out_is_as_fitting_without_it():
    x, particles = np.linspace(0, 1, 8), np.random.default_rng(0).normal(size=(3, 2, VARIABLES))
    x[[3, 7]] = x[[7, 3]]
    whole = Processes(particles, points(x, np.sin(x)))
    others = Processes(particles, points(x, np.sin(x)).first(7))
    predicted = others.warps[-1].undo(others.predict([whole.inputs[0][:, 7:]])[0])
    np.testing.assert_allclose(whole.left_out()[:, 7:], np.sin(x[7]) - predicted, atol=1e-8)


def test_the_samplers_evidence_is_near_that_of_plain_monte_carlo():
    x, rng = np.linspace(0, 1, 5), np.random.default_rng(0)
    table = points(x, x + np.array([0, 0.03, -0.02, 0.04, 0]))
    each = Processes(rng.normal(size=(20_000, 2, VARIABLES)), table).log_likelihoods().sum(axis=1)
    evidence = np.mean([posterior(table, rng)[1] for _ in range(3)])
    assert evidence == pytest.approx(logsumexp(each) - np.log(len(each)), abs=1.0)


@pytest.mark.parametrize("seed", range(4))
def test_the_monotone_cubic_is_pchip_and_its_errors_are_those_of_refits(seed):
    rng = np.random.default_rng(seed)
    x, y = np.r_[0, np.sort(rng.random(9)), 1], rng.normal(size=11).cumsum()
    fitted = interpolants.interpolated(interpolants.monotone_cubic, x[:, None], y, np.ones(11))
    np.testing.assert_allclose(fitted.at(FINE[:, None]), PchipInterpolator(x, y)(FINE), atol=1e-9)
    for i in range(1, 10):
        refit = PchipInterpolator(np.delete(x, i), np.delete(y, i))
        assert fitted.left_out[i] == pytest.approx(y[i] - refit(x[i]))


def test_the_rational_curve_is_exact_for_a_hyperbola():
    x = np.array([0, 0.1, 0.35, 0.6, 1])
    curve = interpolants.rational_quadratic(x, (x - 3) / (x + 0.05))
    np.testing.assert_allclose(curve(FINE), (FINE - 3) / (FINE + 0.05))


def test_the_adaptive_spline_bends_only_at_a_corner():
    x = np.linspace(0, 1, 21)
    fitted = adaptive_spline(x[:, None], np.abs(x - 0.52), np.ones(21))
    away = np.abs(FINE - 0.52) > 0.1
    assert np.abs(fitted.at(FINE[:, None]) - np.abs(FINE - 0.52))[away].max() < 2e-4


def test_the_plain_process_finds_the_noise_and_ignores_an_idle_input():
    rng = np.random.default_rng(0)
    x, new = rng.random((2, 80, 2))
    fitted = matern_process(x, np.sin(6 * x[:, 0]) + rng.normal(0, 0.05, 80), np.ones(80))
    assert fitted.left_out.std() == pytest.approx(0.05, rel=0.25)
    assert (fitted.at(new) - np.sin(6 * new[:, 0])).std() < 0.025
    assert np.median(fitted.std(new)) < 0.025


def test_a_fitted_curve_is_the_least_squares_spline_with_double_knots():
    rng, z, knots = np.random.default_rng(0), 2 * FINE - 1, np.array([-1, -0.3, 0.5, 1])
    t, weights = np.sin(5 * z) + rng.normal(0, 0.1, len(z)), rng.uniform(0.5, 2, len(z))
    curve = spline.fitted_curve(spline.Samples(0, z, t, weights), knots)
    reference = LSQUnivariateSpline(
        z, t, np.sort([-0.3, 0.5, -0.3 + 1e-7, 0.5 + 1e-7]), weights**0.5
    )
    np.testing.assert_allclose(curve.at(z), reference(z), atol=1e-4)


@pytest.mark.parametrize("seed", range(6))
def test_a_curve_with_a_direction_keeps_to_it_and_to_its_limits(seed):
    rng, z, sign = np.random.default_rng(seed), 2 * FINE - 1, (-1) ** seed
    t = sign * (z + 0.3 * np.sin(9 * z + seed))
    samples = spline.Samples(0, z, t, np.ones(len(z)), direction=sign, limits=(-0.9, 0.9))
    curve = spline.fitted_curve(samples, np.r_[-1, np.sort(rng.uniform(-1, 1, 9)), 1])
    values = curve.at(np.linspace(-1, 1, 5001))
    assert (sign * np.diff(values)).min() > -1e-12
    assert np.abs(values).max() < 0.9 + 1e-5
    assert np.std(curve.at(z) - t) < 0.2


def test_a_minimax_cubic_of_the_fourth_power_errs_by_an_eighth():
    z = 2 * FINE - 1
    curve = spline.minimax_curve(spline.Samples(0, z, z**4, np.ones(len(z)), 1.0), z[[0, -1]])
    assert np.abs(curve.at(z) - z**4).max() == pytest.approx(1 / 8, rel=0.03)  # Chebyshev


def test_size_is_given_up_only_in_a_close_call():
    best = np.random.default_rng(0).chisquare(1, 1000)
    entries = [Entry("best", best, 9), Entry("close", 1.01 * best, 5), Entry("poor", 1.3 * best, 1)]
    assert winner([*entries, Entry("ran away", best * np.nan, 0)]).candidate == "close"
    assert winner(entries[::2]).candidate == "best"
    # Stretches that all agree on a loss of 15% still leave it a close call.
    assert winner([entries[0], Entry("later", 1.15 * best, 1)], stretches=4).candidate == "later"


def test_a_step_is_made_no_steeper_than_float32_can_follow():
    z = np.linspace(-1, 1, 400)
    samples = spline.Samples(0, z, 1.0 * (z > 0), np.ones(400), direction=1, limits=(0, 1))
    curve = spline.fitted_curve(samples, z[[0, 194, 197, 199, 200, 202, 205, -1]])
    assert 30 < curve.slope_at(np.linspace(-0.02, 0.02, 999)).max() < 60
    assert np.abs(samples.misses(curve))[np.abs(z) > 0.03].max() < 0.01
