"""Where a plant's run starts, and that the contest judges the start that is shipped.

All the plants are simulated.
"""

from dataclasses import replace

import numpy as np
import pytest
from plants_with_states import held_steps, logged, state_space

from rbfpso.data.dataset import Dataset, Recording
from rbfpso.fit.lags import Timeline
from rbfpso.methods.observer import with_untuned_observer
from rbfpso.methods.plant.method import Outcome
from rbfpso.methods.plant.record import Record, RowsFor
from rbfpso.methods.plant.states.family import affordable_pieces
from rbfpso.model import Dynamics, Input, Lag, Model, Network, Output, SizePoint, State
from rbfpso.options import Options


def counter_and_lags():
    """An integrator, a slow state and a fast one. Each of the last two has a gain of 1."""
    a, b = np.diag([1, 0.99, 0.0]), [[0.001], [0.01], [1.0]]
    return state_space(a, b, [[1.0, 1.0, 0.1]], [[0.0]])


def noisy_log(seed, hold=1):
    u = held_steps(np.random.default_rng(seed), 2000, hold=hold)
    return logged(counter_and_lags(), u, np.zeros(3), noise=0.002, seed=seed)


def started(steady, hold=1):
    log = noisy_log(0, hold)
    return with_untuned_observer(counter_and_lags(), [log], np.zeros((1, 3)), steady)


def test_the_expected_start_follows_a_quick_input_only_with_the_quick_state():
    """The input keeps its last value in four samples of five."""
    steady, expected = (np.array(started(s, hold=5).dynamics.observer.rest) for s in (True, False))
    assert steady[1:, 1] == pytest.approx([1, 1])
    assert expected[1:, 1] == pytest.approx([0.02, 0.8], abs=0.03)


@pytest.mark.parametrize("steady", [True, False])
def test_either_start_is_at_rest_when_the_input_is_zero(steady):
    assert np.ptp(started(steady).simulate(np.zeros(500), warmup=0)) < 1e-3


@pytest.mark.parametrize("steady", [True, False])
def test_a_first_input_that_has_only_just_come_does_not_mislead_an_integrator(steady):
    """The quick state does not hold that input yet. A filter that took it to would err by 0.4."""
    u = np.vstack([[1.0], noisy_log(1)[:, :1]])
    log = logged(counter_and_lags(), u, np.zeros(3), noise=0.002)
    errors = started(steady).simulate(u, log[:5, 1:]) - log[:, 1]
    assert np.sqrt(np.mean(errors**2)) < 0.02


def checks_of(log, lag):
    timeline = Timeline.of(Dataset(("u0", "y0"), ("y0",), (Recording(log),)))
    rows_for = RowsFor(Options(), None)
    return Record.of(timeline, np.zeros(len(log), bool), rows_for, [lag], None).checks


def test_the_checks_of_an_observed_model_are_the_runs_that_a_user_gets():
    log, model = noisy_log(2), started(steady=False)
    checks = checks_of(log, Lag("u0", 1))
    runs = []
    for warmup, run in zip(checks.warmups(), checks.runs(), strict=True):
        u = log[warmup[0] : run[-1] + 1, :1]
        given = log[warmup[0] :, 1:][: max(len(warmup), State(model).warmup)]
        runs.append(model.start(u, given).advance(u, given)[0][len(warmup) :, 0] - log[run, 1])
    squares = checks.of_observed(model)[:, 0] * checks.scales**2
    assert squares == pytest.approx(np.concatenate(runs) ** 2, rel=1e-5)


def test_a_run_that_begins_amid_a_record_finds_its_state_after_the_dead_time():
    """For 80 samples, the run reads inputs that it was never given."""
    delayed, prompt = Lag("u0", 80), state_space([[0.98]], [[0.02]], [[1.0]], [[0.0]])
    inputs = (replace(prompt.inputs[0], name=delayed.name), prompt.inputs[1])
    dynamics = replace(prompt.dynamics, lags=(delayed, prompt.dynamics.lags[1]))
    plant = replace(prompt, inputs=inputs, dynamics=dynamics)
    log = logged(plant, held_steps(np.random.default_rng(0), 2000), np.zeros(1), noise=0.01)
    checks = checks_of(log, delayed)
    squares = checks.of_observed(with_untuned_observer(plant, [log], np.zeros((1, 1)), True))
    assert np.sqrt(squares.mean()) * checks.scales[0] < 0.011


def test_delayed_outputs_follow_the_measurements_through_a_dead_time():
    """The driver steps just before the run begins, so the run cannot know that it did."""
    lags = (Lag("u", 4), Lag("y", 1), Lag("y", 2))
    inputs = tuple(Input.spanning(lag.name, -1, 1) for lag in lags)
    network = Network.polynomial(3, ((0,), (1,), (2,)), np.c_[[0, 0.02, 1.65, -0.67]])
    plant = Model(inputs, (Output("y", (-1, 1), 0.0, 1.0),), network, Dynamics(("u",), lags, 1.0))
    rng = np.random.default_rng(0)
    u = np.repeat([-1.0, *rng.uniform(0, 1, 9)], 100)
    y = plant.simulate(u, [-1.0]) + rng.normal(0, 1e-4, len(u))
    observed = with_untuned_observer(plant, [np.c_[u, y]])
    assert np.abs(observed.simulate(u[100:], y[100:104]) - y[100:])[4:].max() < 0.005


def test_an_error_that_the_shipped_start_adds_is_printed_with_every_other_figure():
    held_out, linear, mean = np.array([[3.0, 1.0], [5.0, 2.0], [9.0, 9.0]])
    sizes = (SizePoint(0, 4, (3.0, 1.0)),)
    outcome = Outcome(None, None, [], held_out, linear, mean, True, sizes, [])
    raised = outcome.no_better_than(np.array([5.0, 0.5]))
    assert raised.rmse.tolist() == list(raised.sizes[0].rmse) == [5, 1]
    assert raised.linear_rmse**2 == pytest.approx([25 + 16, 4])


def pieces_of(*lengths):
    return np.split(np.arange(sum(lengths)), np.cumsum(lengths)[:-1])


def test_short_recordings_cost_a_long_one_only_their_own_samples():
    pieces = pieces_of(40_000, *[200] * 15)
    assert [len(each) for each in affordable_pieces(pieces, 16, 65_536)] == [40_000, *[200] * 15]
    assert [len(each) for each in affordable_pieces(pieces, 16, 10_000)] == [7000, *[200] * 15]


def test_many_recordings_are_thinned_evenly_and_a_long_one_is_kept():
    """Tests at rising operating points would otherwise be fitted at the highest ones alone."""
    pieces = pieces_of(*range(100, 160), 1000)
    kept = [len(each) for each in affordable_pieces(pieces, 16, 65_536)]
    assert len(kept) == 16
    assert kept[-1] == 1000
    assert np.diff([100, *kept[:-1], 160]).max() <= 8
