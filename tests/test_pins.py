"""`--through`: a model meets its points exactly and fits the rest, on simulated tables."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from networks import random_model, random_rows

import rbfpso
from rbfpso import RbfpsoError
from rbfpso.cli.values import parsed
from rbfpso.fit.equality import pinned_models
from rbfpso.model import Pin


def load_cell(seed, lowest=0.0):
    counts = np.linspace(lowest, 1000, 15)
    kg = 0.05 * counts - 8e-6 * counts**2
    return pd.DataFrame(
        {"counts": counts, "kg": kg + np.random.default_rng(seed).normal(0, 0.05, 15)}
    ), kg


def flux_map(seed):
    rng = np.random.default_rng(seed)
    d, q = (each.ravel() for each in np.meshgrid(np.linspace(-20, 20, 7), np.linspace(0, 26, 8)))
    flux = np.tanh(q / (9 + 0.01 * d**2)) + 0.01 * q
    return pd.DataFrame({"d": d, "q": q, "flux": flux + rng.normal(0, 0.003, len(d))}), flux


@pytest.mark.parametrize("seed", range(3))
def test_zero_and_span_are_met_and_the_rest_still_fits(seed):
    table, truth = load_cell(seed, lowest=100.0 * seed)
    model = rbfpso.train(
        table, through=[{"counts": 0, "kg": 0}, {"counts": 1000, "kg": 42}], seed=seed
    )
    y, status = model.predict([0, 1000], return_status=True)
    np.testing.assert_allclose(y, [0, 42], atol=1e-11)
    assert not status.any()
    assert np.abs(model.predict(table) - truth).max() < 0.1
    assert model.report.rows == len(table)


def test_a_pin_that_the_rows_mildly_deny_shows_in_the_printed_error():
    table, _ = load_cell(0)  # the rows give 23.0 there
    model = rbfpso.train(table, through={"counts": 500, "kg": 23.4})
    assert model.predict([500])[0] == pytest.approx(23.4, abs=1e-11)
    assert model.report.errors["validation"][0] >= model.report.errors["training"][0] > 0.1


@pytest.mark.parametrize("pin", [{"counts": 500, "kg": 26}, {"counts": 0, "kg": 10}])
def test_a_pin_that_would_spoil_the_whole_curve_is_refused(pin):
    with pytest.raises(
        RbfpsoError, match=r"--through contradicts the rows: it is (2\.9|3|9\.9|10)"
    ):
        rbfpso.train(load_cell(0)[0], through=pin)


def test_a_true_pin_on_noisy_rows_is_not_refused():
    table, _ = load_cell(0)
    table["kg"] += np.random.default_rng(1).normal(0, 2, len(table))
    assert abs(rbfpso.train(table, through={"counts": 0, "kg": 0}).predict([0])[0]) < 1e-11


@pytest.mark.parametrize("method", ["auto", "two-stage"])
def test_an_input_left_out_means_all_its_values(method):
    table, truth = flux_map(0)
    model = rbfpso.train(table, through={"q": 0, "flux": 0}, method=method, jobs=1)
    d = np.linspace(-100, 100, 1001)
    assert np.abs(model.predict(np.column_stack([d, 0 * d]))).max() < 1e-10
    assert np.sqrt(np.mean((model.predict(table) - truth) ** 2)) < (
        0.004 if method == "auto" else 0.02
    )
    assert model.nodes <= 15


@pytest.mark.parametrize("seed", range(8))
def test_any_network_can_be_pinned_on_two_planes(seed):
    bell, features = ("gaussian", "compact")[seed % 2], (None, 3)[seed // 2 % 2]
    model = random_model(seed, 3, 4, 2, pruned=seed > 3, degree=3, bell=bell, features=features)
    x = random_rows(model, 300)
    value = model.outputs[0].offset
    pins = Pin((x[0, 0], None, None), value), Pin((None, x[0, 1], None), value)
    model = replace(model, outputs=(replace(model.outputs[0], pins=pins), model.outputs[1]))
    pinned = next(pinned_models(model, x, np.ones(300)))
    for i in (0, 1):
        on_plane = np.where(np.arange(3) == i, x[0], random_rows(model, 2000, seed=1))
        assert np.abs(pinned.predict(on_plane)[:, 0] - value).max() < 1e-9 * model.spans[0]
    untouched = pinned.predict(x)[:, 1] - model.predict(x)[:, 1]
    assert np.abs(untouched).max() < 1e-6 * model.spans[1]
    assert np.ptp(pinned.predict(x)[:, 0]) > 1e-3 * model.spans[0]


def test_a_pinned_model_keeps_its_other_promises():
    table, _ = load_cell(1)
    model = rbfpso.train(table, through={"counts": 0, "kg": 0}, increasing="counts", max_error=0.2)
    assert abs(model.predict([0])[0]) < 1e-11
    assert model.outputs[0].max_error == 0.2
    assert np.abs(model.predict(table) - table.kg).max() <= 0.2
    assert (np.diff(model.predict(np.linspace(0, 1000, 5000))) >= 0).all()


def test_one_of_two_targets_is_pinned(tmp_path):
    table, _ = load_cell(0, lowest=100)
    table["volts"] = 2 + table.counts / 500
    rbfpso.train(table, target=["kg", "volts"], through={"counts": 0, "kg": 0}).save(tmp_path / "m")
    model = rbfpso.load(tmp_path / "m")
    np.testing.assert_allclose(model.predict([[0]])[0], [0, 2], atol=0.01)
    assert [column.pins for column in model.outputs] == [(Pin((0.0,), 0.0),), ()]


@pytest.mark.parametrize(
    ("through", "cause"),
    [
        ({"counts": 0}, "an input and a target"),
        ({"counts": 0, "kilos": 0}, "kilos"),
        ({"counts": "zero", "kg": 0}, "takes a number"),
        ([{"counts": 0, "kg": 0}, {"counts": 0, "kg": 1}], "both 0 and 1"),
        ("counts=0", "through is like"),
    ],
)
def test_a_wrong_pin_is_refused(through, cause):
    with pytest.raises(RbfpsoError, match=cause):
        rbfpso.train(load_cell(0)[0], through=through)


def test_a_pin_past_a_bound_is_refused():
    with pytest.raises(RbfpsoError, match="past its --bounds"):
        rbfpso.train(load_cell(0)[0], through={"counts": 1100, "kg": 45}, bounds={"kg": (0, 43)})


def test_the_options_are_read_as_they_are_typed():
    typed = parsed({"through": ["load, N=0, y=-1e3"], "angle": ["a=2pi", "b=360"], "goal": ["1%"]})
    assert typed["through"] == [{"load, N": 0, "y": -1000}]
    assert typed["angle"] == {"a": 2 * np.pi, "b": 360}
    assert (typed["goal"], str(typed["goal"])) == (0.01, "1%")
    for text in ("x=0,y", "x=0,x=1", "x=a,y=0"):
        with pytest.raises(RbfpsoError, match="--through is like"):
            parsed({"through": [text]})
