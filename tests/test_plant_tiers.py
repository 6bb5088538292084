"""The measure of the plants' contest, on candidates whose errors are written down."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.signal import lfilter

from rbfpso.data.dataset import Dataset, Recording
from rbfpso.fit.lags import Timeline, half_octaves
from rbfpso.methods.plant.arx import least_squares
from rbfpso.methods.plant.checks import FOLDS
from rbfpso.methods.plant.family import Candidate
from rbfpso.methods.plant.record import Record, RowsFor
from rbfpso.methods.plant.spread import NewRun
from rbfpso.methods.plant.step_tests import is_stepped
from rbfpso.methods.plant.tiers import Tier, stretch_weights
from rbfpso.model import Lag, Network
from rbfpso.options import Options

LAGS = [Lag("u", 1), Lag("y", 1)]


def record_of(u, gain=1.0):
    values = np.c_[u, lfilter([0, 0.5 * gain], [1, -0.5], u)]
    timeline = Timeline.of(Dataset(("u", "y"), ("y",), (Recording(values),)))
    return Record.of(timeline, np.zeros(len(u), bool), RowsFor(Options(), None), LAGS, None)


@pytest.fixture(scope="module")
def record():
    return record_of(np.random.default_rng(0).normal(size=801))


def in_every_fold(record, by_stretch):
    squares = np.array(by_stretch, float)[record.checks.stretches, None]
    return [Candidate(least_squares(record.sample), squares, fold=fold) for fold in range(FOLDS)]


def errors_of(record, *profiles):
    families = [in_every_fold(record, profile) for profile in profiles]
    weights = stretch_weights([each for own in families for each in own], record.checks)
    return [Tier(None, own, record.checks, weights).rmse[0] for own in families]


def test_a_stretch_that_no_model_predicts_does_not_decide_alone(record):
    close, rough = [1] * 7 + [110], [4] * 7 + [80]
    assert np.mean(close) > np.mean(rough)
    of_close, of_rough = errors_of(record, close, rough)
    assert of_close < of_rough


def test_a_model_that_runs_away_on_one_stretch_is_not_forgiven(record):
    runaway, steady = [1] * 7 + [100], [4] * 8
    assert np.log(runaway).mean() < np.log(steady).mean()
    of_runaway, of_steady = errors_of(record, runaway, steady)
    assert of_steady < of_runaway


def test_a_quiet_stretch_does_not_hide_the_errors_of_the_rest(record):
    (rmse,) = errors_of(record, [0] + [4] * 7)
    assert rmse > 1.9 * record.checks.scales[0]


def test_a_winner_is_not_scored_on_the_stretch_that_it_was_picked_on(record):
    lucky = in_every_fold(record, [1] * 4 + [9] * 4) + in_every_fold(record, [9] * 4 + [1] * 4)
    tier = Tier(None, lucky, record.checks, stretch_weights(lucky, record.checks))
    assert tier.rmse == pytest.approx(3 * record.checks.scales, rel=0.01)


def test_the_spread_is_the_typical_difference_between_the_folds_models(record):
    u, y = record.recordings[0].T
    fitted = [least_squares(record_of(u, gain).sample) for gain in (1.0, 1.1)]
    one, other = (replace(in_every_fold(record, [1] * 8)[0], model=model) for model in fitted)
    run = NewRun.like(record)
    assert run.variance([one] * 4) == 0
    assert run.variance([one, one, other, other]) == pytest.approx(0.01 * y.var(), 0.15)


def test_the_spread_runs_no_further_than_one_recording_did():
    u = np.random.default_rng(0).uniform(0.5, 1.5, 400)
    discharge = Recording(np.c_[u, np.cumsum(u) - u])
    variances = []
    for count in (1, 3):
        timeline = Timeline.of(Dataset(("u", "y"), ("y",), (discharge,) * count))
        record = Record.of(
            timeline, np.zeros(400 * count, bool), RowsFor(Options(), None), LAGS, None
        )
        model = least_squares(record.sample)
        fast = replace(model, network=replace(model.network, bias=model.network.bias + 1e-4))
        winners = [Candidate(model, None), Candidate(fast, None)]
        variances.append(NewRun.like(record).variance(winners))
    assert variances[1] == pytest.approx(variances[0], 1e-3)
    assert variances[0] > 0


def test_fits_that_agree_at_the_levels_of_a_step_test_part_between_them():
    record = record_of(np.repeat([-1.0, 1, -1, 1], 200))
    line = least_squares(record.sample)
    network = line.network
    # The scaled driver is -1 or 1 throughout the record, so there 1 - z² is zero.
    weights = np.vstack([network.bias + 0.1, network.coefficients, [[-0.1]]])
    arched = replace(line, network=Network.polynomial(2, (*network.monomials, (0, 0)), weights))
    u, y = record.recordings[0].T
    np.testing.assert_allclose(arched.simulate(u, y[:5]), line.simulate(u, y[:5]), atol=1e-6)

    run = NewRun.like(record)
    arch = 2 * 0.1 * line.outputs[0].scale  # the steady state doubles what is added at each step
    variance = run.variance([Candidate(line, None), Candidate(arched, None)])
    assert run.has_new_levels
    assert variance == pytest.approx(8 / 15 * arch**2, 0.05)  # the mean of (1 - z²)²


@pytest.mark.parametrize(
    ("driver", "stepped"),
    [
        (np.repeat([0.0, 100, 5], 100), True),
        (np.repeat([0.0, 100, 5], 100) + np.random.default_rng(0).normal(0, 0.5, 300), True),
        (np.repeat(np.arange(40.0) % 2, 10), False),  # many moves
        (np.sin(np.arange(600) / 100), False),  # none
        (np.arange(600.0) % 200, False),  # a ramp in each of three recordings
        (np.ones(100), False),
    ],
)
def test_a_stepped_driver_makes_few_moves_and_holds_still_between_them(driver, stepped):
    assert is_stepped(driver) is stepped


def test_half_octaves():
    assert half_octaves(30) == [1, 2, 3, 4, 6, 8, 12, 16, 24]
    assert half_octaves(0) == []
