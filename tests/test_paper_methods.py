"""What every method of the two papers promises, through `rbfpso.train`."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rbfpso
from rbfpso.fit.splits import hold_out
from rbfpso.fit.training_set import Rows, TrainingSet
from rbfpso.methods.papers.ols import ipso_rols, ols_loo
from rbfpso.methods.papers.two_stage import two_stage
from rbfpso.model import MAX_CONDITION
from rbfpso.options import METHODS, Options

PAPER_METHODS = [method for method in METHODS if method != "auto"]
SMALL_SWARM = {"swarm": 6, "iterations": 5}
QUICK = {"two-stage": SMALL_SWARM | {"passes": 1}, "ipso-rols": SMALL_SWARM, "tss": {"passes": 1}}
every_method = pytest.mark.parametrize("method", PAPER_METHODS)


def table(rows=150, inputs=2, targets=1, noise=0.05, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.uniform(-1, 1, (rows, inputs))
    y = np.sin(2 * x[:, :1] + np.arange(targets)) * np.exp(x[:, -1:] / 2)
    return x, y + rng.normal(0, noise, y.shape)


def train(method, x, y, **options):
    return rbfpso.train(x, y, method=method, **QUICK.get(method, {}) | options)


@every_method
def test_learns_several_targets_and_reports_a_believable_error(method):
    model = train(method, *table(300, targets=2))
    x, y = table(2000, targets=2, seed=1)
    rmse = np.sqrt(np.mean((model.predict(x) - y) ** 2, axis=0))
    assert (rmse < 0.09).all()
    np.testing.assert_allclose(model.report.errors["validation"], rmse, rtol=0.4)
    curve = {point.nodes: point.rmse for point in model.report.sizes}
    assert list(curve) == list(range(3, 16))
    assert curve[model.nodes] == model.report.errors["validation"]


@every_method
def test_honours_the_size_options(method):
    x, y = table()
    assert [train(method, x, y, nodes=nodes).nodes for nodes in (1, 20)] == [1, 20]
    assert train(method, x, y, max_nodes=2).nodes == 2
    assert train(method, x, y, max_nodes=18).report.sizes[-1].nodes == 18
    for budget, largest in [(6, 6), (25, 21), (26, 26)]:
        model = train(method, x, y, max_params=budget)
        assert model.parameters <= model.report.sizes[-1].parameters == largest


@every_method
def test_a_goal_gives_the_smallest_network_that_reaches_it_or_else_the_best(method):
    x, y = table()
    missed = train(method, x, y, goal=1e-6)
    curve = {point.nodes: point.rmse[0] for point in missed.report.sizes}
    assert (missed.report.goal_met, missed.nodes) == (False, min(curve, key=curve.get))
    met = train(method, x, y, goal=curve[6])
    smallest = min(nodes for nodes, rmse in curve.items() if rmse <= curve[6])
    assert (met.report.goal_met, met.nodes) == (True, smallest)


@pytest.mark.parametrize(
    ("method", "options", "reason"),
    [
        ("two-stage", {"nodes": 4, "max_params": 20}, "4-node network has 21 parameters"),
        ("ols", {"max_params": 5}, "1-node network has 6 parameters"),
        ("rols", {"nodes": 17}, "16 distinct rows"),
        ("ols", {"width": 1e-9}, "standard deviations"),
        ("two-stage", {"width": 1.0}, "does not use --width"),
        ("ipso-rols", {"width": 1.0}, "does not use --width"),
        ("ipso-rols", {"passes": 0}, "does not use --passes"),
        ("forward-pso", {"passes": 2}, "does not use --passes"),
        ("tss", {"swarm": 5}, "does not use --swarm"),
        ("ols-dopt", {"iterations": 5}, "does not use --iterations"),
    ],
)
def test_refuses_what_cannot_hold(method, options, reason):
    with pytest.raises(rbfpso.RbfpsoError, match=reason):
        train(method, *table(20), **options)


@every_method
def test_the_seed_decides_the_file(method, tmp_path):
    files = []
    for seed in (3, 3, 4):
        model = train(method, *table(), seed=seed, max_nodes=5)
        model.save(tmp_path / "model.json")
        files.append(((tmp_path / "model.json").read_bytes(), model.report.errors))
    assert files[0] == files[1]
    assert files[0][1] != files[2][1]


@every_method
@settings(max_examples=8, deadline=None, derandomize=True)
@given(
    rows=st.sampled_from([2, 3, 8, 40]),
    inputs=st.sampled_from([1, 3, 63]),
    targets=st.sampled_from([1, 16]),
    copies=st.sampled_from([1, 4]),
    noise=st.sampled_from([0.0, 10.0]),
    skew=st.sampled_from([1e-3, 12.0]),
)
def test_awkward_tables_give_exportable_models(method, rows, inputs, targets, copies, noise, skew):
    x, y = table(rows, inputs, targets, noise)
    x = np.column_stack([np.full(rows, 7.5), np.exp(skew * x)])
    x, y = (np.repeat(part, 4 if rows < 8 else copies, axis=0) for part in (x, y))
    model = train(method, x, y, keep=x.max(axis=0).tolist())
    assert model.condition <= MAX_CONDITION
    assert model.network.used_inputs.tolist() == [False] + [True] * inputs
    assert np.isfinite(model.report.errors["validation"]).all()


@every_method
def test_fits_a_plant_with_lags(method):
    u, y = np.random.default_rng(0).uniform(-1, 1, 200), np.zeros(200)
    for k in range(1, 200):
        y[k] = 0.5 * y[k - 1] + np.tanh(2 * u[k - 1])
    inputs, target = pd.DataFrame({"u": u}), pd.DataFrame({"y": y})
    errors = train(method, inputs, target, lags={"u": [1], "y": [1]}).report.errors
    assert errors["validation"][0] < 0.6 * errors["straight_line"][0]


@pytest.mark.parametrize("method", ["tss", "ols", "ols-loo", "rols", "ols-dopt"])
def test_width_is_in_standard_deviations_and_centres_are_distinct_rows(method):
    x, y = table(40)
    x *= [1, 1000]
    model = train(method, x, y, width=0.7, nodes=30)
    offsets, scales = np.array([(column.offset, column.scale) for column in model.inputs]).T
    np.testing.assert_allclose(model.network.widths * scales / x.std(axis=0), 0.7, rtol=0.15)
    matches = np.isclose((offsets + model.network.centres * scales)[:, None], x).all(axis=2)
    assert matches.any(axis=0).sum() == 30


@pytest.mark.parametrize("procedure", [two_stage, ipso_rols, ols_loo])
def test_held_out_rows_shape_only_the_final_fit(procedure):
    data = TrainingSet.of("ab", "y", Rows(*table(), np.arange(150)))
    shifted = data.rows.y.copy()
    shifted[hold_out(data, 0)[1].rows.origin] += 100
    proposals = []

    def propose(task):
        proposals.append(procedure.propose(task))
        return proposals[-1]

    for each in (data, replace(data, rows=replace(data.rows, y=shifted))):
        design = replace(procedure, propose=propose)(each, Options(max_nodes=5), lambda share: None)
    assert proposals[0].size == proposals[1].size
    np.testing.assert_array_equal(*(proposal.layers[-1].centres for proposal in proposals))
    assert design.validation_rmse[0] == pytest.approx(100, abs=0.1)
    assert design.model.predict(data.rows.x).mean() == pytest.approx(shifted.mean())


def test_a_large_table_is_searched_on_a_sample_and_fitted_whole():
    x, y = table(12_000)
    model = rbfpso.train(x, y, method="two-stage", nodes=5)
    assert (model.predict(x) - y[:, 0]).mean() == pytest.approx(0, abs=1e-9)
    assert model.report.errors["validation"][0] < 0.08


def test_refinement_improves_on_the_first_stage():
    x, y = table(noise=0.0)

    def mean_error(passes):
        models = [
            rbfpso.train(x, y, method="two-stage", nodes=4, passes=passes, seed=seed)
            for seed in range(5)
        ]
        return np.mean([model.report.errors["training"] for model in models])

    assert mean_error(3) < 0.8 * mean_error(0)


@pytest.mark.parametrize("method", ["forward-pso", "ols", "ols-loo", "rols", "ols-dopt"])
def test_stops_by_itself_when_only_noise_is_left(method):
    assert train(method, *table(noise=0.3), max_nodes=60).nodes < 25
