"""The heavy-tailed likelihood, against SciPy's densities and on errors of known kinds."""

import numpy as np
import pytest
from scipy import stats

from rbfpso.model.likelihood import (
    DECIMAL_SLIPS,
    fitting_weights,
    log_density,
    mistaken,
    robust_scale,
    soundness,
)


def found(residuals):
    return np.flatnonzero(mistaken(soundness(residuals, robust_scale(residuals)))).tolist()


@pytest.mark.parametrize("freedom", [0.25, 3, 24])
def test_the_density_is_students(freedom):
    residuals = np.array([0, -0.3, 7, 1e9])
    expected = stats.t.logpdf(residuals, freedom, scale=0.2)
    assert log_density(residuals, 0.2, freedom) == pytest.approx(expected)


def test_a_sample_of_the_ordinary_readings_stands_for_them_all(monkeypatch):
    residuals = np.append(np.random.default_rng(0).standard_t(6, 60_000), [15, 40, 1000])
    sampled = soundness(residuals, 1.0)
    monkeypatch.setattr("rbfpso.model.likelihood._SAMPLE", len(residuals))
    np.testing.assert_allclose(sampled, soundness(residuals, 1.0), atol=0.02)
    assert sampled[-1] < 0.02


def test_reweighting_finds_the_most_likely_location():
    values, location = np.append(np.random.default_rng(0).normal(5, 1, 30), [40, 900]), 0.0
    for _ in range(50):
        location = np.average(values, weights=fitting_weights(values - location, 1.0))
    assert location == pytest.approx(stats.t.fit(values, fdf=3, fscale=1)[1], abs=1e-3)


@pytest.mark.parametrize("seed", range(5))
def test_the_same_residual_is_a_mistake_only_where_tails_are_light(seed):
    rng = np.random.default_rng(seed)
    light, heavy = rng.normal(size=1000), rng.standard_t(3, 1000)
    light[7] = heavy[7] = 12
    assert found(light) == [7]
    assert found(heavy) == []


@pytest.mark.parametrize("count", [10, 100, 100_000])
def test_gaussian_errors_are_all_sound_and_huge_ones_are_not(count):
    residuals = np.random.default_rng(0).normal(size=count)
    assert found(residuals) == []
    residuals[[2, 5]] = 500, -1e30
    assert found(residuals) == [2, 5]


def test_a_leap_is_excused_unless_a_slipped_point_explains_it_exactly():
    predicted = np.arange(1.0, 9)
    leaps = np.array([0] * 7 + [30.0])
    for last, expected in [(55, []), (80, [7])]:
        measured = np.append(predicted[:-1], last)
        slipped = DECIMAL_SLIPS[:, None] * measured - predicted
        weights = soundness(measured - predicted, 0.01, leaps=leaps, slipped=slipped)
        assert np.flatnonzero(mistaken(weights)).tolist() == expected
