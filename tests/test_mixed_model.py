"""The mixed model and a unit's update, against closed forms and dense linear algebra."""

import numpy as np
import pytest
from scipy.stats import multivariate_normal, multivariate_t

from rbfpso.methods.production.mixed import Characterised, Mixed
from rbfpso.model.calibration import SCALE_READINGS, Update

COVARIANCE = np.array([[4.0, 1.0], [1.0, 0.5]])


def lines(units=40, rows=9, seed=0):
    """Straight lines about 2 − x, with a noise of 0.3: the basis and the targets."""
    rng = np.random.default_rng(seed)
    basis = np.stack([np.ones((units, rows)), rng.uniform(-1, 2, (units, rows))], axis=2)
    weights = rng.multivariate_normal([2, -1], COVARIANCE, units)
    return basis, rng.normal(np.vecdot(basis, weights[:, None]), 0.3)


def covariance_of(fit):
    modes = fit.modes @ fit.frame.T
    return modes.T @ modes


def test_a_balanced_random_intercept_has_the_estimates_of_the_analysis_of_variance():
    rng, (units, rows) = np.random.default_rng(0), (12, 5)
    t = rng.normal(rng.normal(3, 2, (units, 1)), 0.7, (units, rows))
    fit = Mixed.fit(np.ones((units, rows, 1)), t, np.ones_like(t), steps=100)
    within = t.var(axis=1, ddof=1).mean()
    assert fit.weights == pytest.approx([t.mean()])
    assert fit.noise == pytest.approx(within)
    assert fit.deviations**2 == pytest.approx([t.mean(axis=1).var() - within / rows])


def test_the_fit_is_a_maximum_of_the_dense_likelihood_and_reports_it():
    basis, t = lines()
    root = np.ones_like(t)
    root[::3, -4:] = 0  # these units are shorter
    fit = Mixed.fit(basis, t, root, steps=100)

    def deviance(mean, covariance, noise):
        units = ((b[kept], own[kept]) for b, own, kept in zip(basis, t, root > 0, strict=True))
        return -2 * sum(
            multivariate_normal.logpdf(own, b @ mean, b @ covariance @ b.T + noise * np.eye(len(b)))
            for b, own in units
        )

    best = fit.weights, covariance_of(fit), fit.noise
    assert fit.deviance + root.sum() * np.log(2 * np.pi) == pytest.approx(deviance(*best))
    for part in range(3):
        for factor in (0.98, 1.02):
            moved = [each * factor if k == part else each for k, each in enumerate(best)]
            assert deviance(*moved) > deviance(*best)


def test_many_units_give_back_their_spread():
    basis, t = lines(units=3000)
    fit = Mixed.fit(basis, t, np.ones_like(t))
    assert fit.weights == pytest.approx([2, -1], abs=0.1)
    assert covariance_of(fit) == pytest.approx(COVARIANCE, rel=0.1)
    assert fit.noise == pytest.approx(0.3**2, rel=0.03)


def test_a_shared_terms_gain_is_what_generalised_least_squares_saves():
    basis, t = lines()
    square = basis[..., 1:] ** 2
    t = t + 0.2 * square[..., 0]
    fit = Mixed.fit(basis, t, np.ones_like(t), steps=100)
    roots = np.linalg.cholesky(basis @ covariance_of(fit) @ basis.mT + fit.noise * np.eye(9))
    white = np.linalg.solve(roots, np.dstack([basis, square, t])).reshape(-1, 4)
    without, with_it = (np.linalg.lstsq(white[:, :k], white[:, 3])[1][0] for k in (2, 3))
    assert fit.gains(square)[0] == pytest.approx(without - with_it, rel=0.02)


def test_new_units_are_scored_by_students_t():
    basis, t = lines()
    real = np.ones(t.shape, bool)
    fit = Characterised.of(basis[:30], t[:30], real[:30], threshold=np.inf)
    [found] = fit.deviances(basis[30:], t[30:], real[30:], [0.5], [1.0, 2.0])
    modes, noise, freedom = fit.modes(0.5), fit.least_noise, SCALE_READINGS + 2

    def dense(factor):
        total = 0.0
        for b, own in zip(basis[30:], t[30:], strict=True):
            covariance = b @ modes.T @ modes @ b.T + (factor * noise) ** 2 * np.eye(9)
            shape = covariance * (freedom - 2) / freedom
            total -= 2 * multivariate_t.logpdf(own, b @ fit.mixed.weights, shape, freedom)
        return total

    assert found[1] - found[0] == pytest.approx(dense(2.0) - dense(1.0))


def test_an_update_is_the_gaussian_conditional_and_knows_each_row_left_out():
    rng = np.random.default_rng(0)
    h, r = rng.normal(size=(3, 7)), rng.normal(size=7)
    update, inverse = Update.of(h, r), np.linalg.inv(np.eye(7) + h.T @ h)
    assert update.mean == pytest.approx(h @ inverse @ r)
    assert update.covariance == pytest.approx(np.eye(3) - h @ inverse @ h.T)
    assert update.misfit == pytest.approx(r @ inverse @ r)
    without = [Update.of(np.delete(h, i, axis=1), np.delete(r, i)).misfit for i in range(7)]
    assert update.misfit - update.surprises**2 == pytest.approx(without)
