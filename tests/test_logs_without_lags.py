"""A table whose rows are in time order is judged on whole stretches; a sorted one is no log."""

import itertools

import numpy as np
import pytest
from scipy.signal import lfilter

import rbfpso
from rbfpso.fit.splits import fold_labels
from rbfpso.fit.time_order import arranged
from rbfpso.fit.training_set import Rows, TrainingSet

ROWS = 3000


def signals(rng, memory, columns):
    noise = rng.normal(size=(2 * ROWS, columns))
    return lfilter([np.sqrt(1 - memory**2)], [1, -memory], noise, axis=0)


def later_errors(relation, seed):
    """Of the model and of a plane, on the second half of a log; and the printed error."""
    rng = np.random.default_rng(seed)
    x = signals(rng, 0.97, 3)
    y = relation(x) + 0.3 * signals(rng, 0.98, 1)[:, 0] + rng.normal(0, 0.05, len(x))
    model = rbfpso.train(x[:ROWS], y[:ROWS], jobs=1)
    plane = np.column_stack([x, np.ones(len(x))])
    fits = model.predict(x), plane @ np.linalg.lstsq(plane[:ROWS], y[:ROWS])[0]
    ours, linear = (np.sqrt(np.mean((fit - y)[ROWS:] ** 2)) for fit in fits)
    return model, ours, linear, model.report.errors["validation"][0]


def table(x):
    drift = lfilter([0.1], [1, -0.98], np.random.default_rng(0).normal(size=len(x)))
    rows = arranged(Rows(x, (x.sum(axis=1) + drift)[:, None], np.arange(len(x))))
    return TrainingSet.of([f"x{i}" for i in range(len(x.T))], ["y"], rows)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("slopes", [(0, 0, 0), (1, 0.5, 0)], ids=["unrelated", "linear"])
def test_drifting_noise_is_not_fitted(slopes, seed):
    model, ours, linear, printed = later_errors(lambda x: x @ slopes, seed)
    assert model.nodes == 0
    assert any("stretches of time" in note for note in model.report.notes)
    assert any("its mean" in note for note in model.report.notes) == (model.parameters == 1)
    assert ours <= 1.1 * linear
    assert printed / 1.6 <= ours <= 1.6 * printed


@pytest.mark.parametrize("seed", range(3))
def test_a_curved_relation_clearly_beats_a_plane_on_later_data(seed):
    _, ours, linear, printed = later_errors(
        lambda x: np.sin(1.5 * x[:, 0]) + x[:, 1] * x[:, 2], seed
    )
    assert ours < 0.6 * linear
    assert ours <= 1.6 * printed


@pytest.mark.parametrize("seed", range(5))
def test_a_log_is_folded_in_stretches(seed):
    rng = np.random.default_rng(seed)
    x = np.round(signals(rng, rng.choice([0.9, 0.99, 0.998]), 3), 1)
    assert np.count_nonzero(np.diff(fold_labels(table(x), seed, 4))) == 3
    assert not table(rng.permutation(x)).rows.time_series


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("there_and_back", [False, True])
def test_sweeps_with_noisy_readings_are_no_log(there_and_back, seed):
    rng = np.random.default_rng(seed)
    sweep = np.linspace(0, 1, rng.integers(8, 200))
    sweep = np.append(sweep, sweep[::-1]) if there_and_back else sweep
    x = np.array(list(itertools.product(range(3), np.linspace(0, 1, 5), np.repeat(sweep, 3))))
    assert not table(x + rng.normal(0, 0.003, x.shape)).rows.time_series


def test_a_log_with_validation_rows_is_not_said_to_be_validated_on_stretches():
    x = signals(np.random.default_rng(0), 0.97, 2)
    y = x.sum(axis=1) + 0.3 * signals(np.random.default_rng(1), 0.98, 1)[:, 0]
    model = rbfpso.train(x[:ROWS], y[:ROWS], validation=(x[ROWS:], y[ROWS:]), nodes=0, jobs=1)
    assert table(x[:ROWS]).rows.time_series
    assert not any("stretches" in note for note in model.report.notes)


def same_model(first, second):
    probes = np.random.default_rng(0).normal(size=(50, len(first.inputs)))
    return np.array_equal(first.predict(probes), second.predict(probes))


@pytest.mark.parametrize("method", ["auto", "ols"])
@pytest.mark.parametrize(("rows", "inputs", "noise"), [(30, 2, 0.01), (300, 5, 0.5)])
def test_the_order_of_a_table_changes_nothing(rows, inputs, noise, method):
    rng = np.random.default_rng(0)
    x = rng.random((rows, inputs))
    y = np.exp(2 * x[:, 0]) + 0.3 * x[:, 1] + noise * rng.normal(size=rows)
    orders = np.arange(rows), np.argsort(y), np.argsort(-x[:, 0])
    models = [rbfpso.train(x[k], y[k], method=method, max_nodes=3, jobs=1) for k in orders]
    assert all(same_model(models[0], model) for model in models[1:])
    assert len({model.report.errors["validation"] for model in models}) == 1


def test_a_log_whose_errors_are_independent_is_a_table_even_if_the_law_is_hard_to_follow():
    rng = np.random.default_rng(0)
    x = signals(rng, 0.98, 1)
    y = np.abs(x) + rng.normal(0, 0.01, x.shape)
    assert not arranged(Rows(x, y, np.arange(len(x)))).time_series


def test_time_none_makes_a_log_a_table():
    rng = np.random.default_rng(0)
    x = signals(rng, 0.97, 2)[:1000]
    y = x[:, 0] + 0.3 * signals(rng, 0.98, 1)[:1000, 0]
    order = rng.permutation(len(y))
    told = rbfpso.train(x, y, time="none", nodes=0, jobs=1)
    assert same_model(told, rbfpso.train(x[order], y[order], nodes=0, jobs=1))
    assert not any("time series" in note for note in told.report.notes)
    assert any("time series" in note for note in rbfpso.train(x, y, nodes=0, jobs=1).report.notes)


@pytest.mark.parametrize("start", [100, 1400])
def test_a_single_excursion_does_not_flatten_the_model(start):
    rng = np.random.default_rng(start)
    x = signals(rng, 0.95, 1)[:ROWS]
    x[start : start + 150, 0] += 12 * np.hanning(150)
    law = x[:, 0] + 0.004 * x[:, 0] ** 3
    model = rbfpso.train(x, law + 0.05 * signals(rng, 0.95, 1)[:ROWS, 0], jobs=1)
    assert any("time series" in note for note in model.report.notes)
    assert np.abs(model.predict(x) - law).max() < 0.2
    assert model.report.errors["validation"][0] < 0.08
