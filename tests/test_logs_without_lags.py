"""A table whose rows are in time order is judged on whole stretches; a sorted one is no log."""

import itertools

import numpy as np
import pytest
from scipy.signal import lfilter

import rbfpso
from rbfpso.fit.splits import fold_labels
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
    rows = Rows(x, x.sum(axis=1, keepdims=True), np.arange(len(x)))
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
    assert not table(rng.permutation(x)).rows.is_log


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("there_and_back", [False, True])
def test_sweeps_with_noisy_readings_are_no_log(there_and_back, seed):
    rng = np.random.default_rng(seed)
    sweep = np.linspace(0, 1, rng.integers(8, 200))
    sweep = np.append(sweep, sweep[::-1]) if there_and_back else sweep
    x = np.array(list(itertools.product(range(3), np.linspace(0, 1, 5), np.repeat(sweep, 3))))
    assert not table(x + rng.normal(0, 0.003, x.shape)).rows.is_log


def test_a_log_with_validation_rows_is_not_said_to_be_validated_on_stretches():
    x = signals(np.random.default_rng(0), 0.97, 2)
    y = x.sum(axis=1)
    model = rbfpso.train(x[:ROWS], y[:ROWS], validation=(x[ROWS:], y[ROWS:]), nodes=0, jobs=1)
    assert table(x[:ROWS]).rows.is_log
    assert not any("stretches" in note for note in model.report.notes)
