"""The default method, as a caller of `rbfpso.train` sees it."""

import subprocess
import sys

import numpy as np
import pytest

import rbfpso
from rbfpso.model import LOGARITHM, MAX_CONDITION


def surface(x):
    return np.sin(3 * x[:, 0]) * np.exp(x[:, 1]) + x[:, 0] ** 2


def sample(rows, noise, seed=0, inputs=2, truth=surface):
    rng = np.random.default_rng(seed)
    x = rng.random((rows, inputs))
    return x, truth(x) + noise * rng.normal(size=rows)


def true_error(model, truth=surface):
    x = np.random.default_rng(99).uniform(0.05, 0.95, (2000, len(model.inputs)))
    return np.sqrt(np.mean((model.predict(x) - truth(x)) ** 2))


def validation(model):
    return model.report.errors["validation"][0]


def test_noise_is_not_fitted_and_the_estimate_is_honest():
    model = rbfpso.train(*sample(600, 0.05))
    assert true_error(model) < 0.015
    assert validation(model) == pytest.approx(0.05, rel=0.15)
    assert model.nodes <= 6
    assert not model.report.wild_rows
    assert {0, model.nodes, model.nodes + 1} <= {point.nodes for point in model.report.sizes}


def test_noise_free_data_is_followed_closely_by_an_exportable_network():
    model = rbfpso.train(*sample(500, 0.0))
    assert true_error(model) < 3e-5 * model.outputs[0].span
    assert model.condition <= MAX_CONDITION
    assert not model.report.wild_rows


@pytest.mark.parametrize("seed", range(3))
def test_thirty_calibration_points_are_not_overfitted(seed):
    def gentle(x):
        return x[:, 0] + 0.3 * x[:, 0] ** 2 + 0.1 * x[:, 0] * x[:, 1]

    model = rbfpso.train(*sample(30, 0.01, seed, truth=gentle))
    assert true_error(model, gentle) < 0.012
    assert validation(model) > 0.007


def test_copied_rows_do_not_flatter_the_estimate():
    x, y = sample(80, 0.05)
    copied = rbfpso.train(np.tile(x, (10, 1)), np.tile(y, 10), max_nodes=6)
    assert validation(copied) > 0.045
    assert true_error(copied) < 0.035


def test_inputs_that_do_not_matter_go_unused():
    """An idle input passes its test by luck about once in 50 times."""
    used = []
    for seed in range(6):
        x, y = sample(600, 0.02, seed, inputs=6)
        x[:, 5] = 7.0
        model = rbfpso.train(x, y, max_nodes=6)
        used.append(model.network.used_inputs)
        assert sum(model.report.importance[:2]) == pytest.approx(1, abs=1e-3)
    counts = np.sum(used, axis=0)
    assert counts[[0, 1, 5]].tolist() == [6, 6, 0]
    assert counts[2:5].sum() <= 1


def test_a_skewed_input_is_taken_by_its_log_only_where_that_helps():
    rng = np.random.default_rng(0)
    x, noise = np.exp(rng.uniform(0, 9, (300, 1))), 0.01 * rng.normal(size=300)
    assert (
        rbfpso.train(x, np.sin(np.log(x[:, 0])) + noise, max_nodes=4).inputs[0].transform
        == LOGARITHM
    )
    assert rbfpso.train(x, np.sin(x[:, 0] / 500) + noise, max_nodes=6).inputs[0].transform.linear


def test_a_ridge_across_the_inputs_is_found_by_a_projection():
    def ridge(x):
        return np.sin(3 * x @ [1.0, -0.8, 0.6, 0.9])

    model = rbfpso.train(*sample(600, 0.02, inputs=4, truth=ridge), nodes=4)
    assert model.network.projection is not None
    assert true_error(model, ridge) < 0.02


def test_several_targets_share_the_nodes():
    x, y = sample(400, 0.01)
    targets = np.column_stack([y, 1e5 + 30 * x[:, 0] * x[:, 1]])
    model = rbfpso.train(x, targets, max_nodes=8)
    assert (np.abs(model.predict(x) - targets).mean(axis=0) < [0.012, 0.1]).all()


@pytest.mark.parametrize("seed", range(12))
def test_limits_hold_exactly_on_awkward_tables(seed):
    rng = np.random.default_rng(seed)
    rows, inputs, targets = rng.choice([8, 13, 60]), rng.choice([1, 3, 20]), rng.choice([1, 3])
    x = rng.choice([rng.normal, rng.lognormal, rng.poisson])(size=(rows, inputs))
    y = np.sign(x @ rng.normal(size=(inputs, targets)) - 0.3) + rng.normal(0, 1e-3, (rows, targets))
    nodes = int(rng.integers(1, 7))
    budget = int(nodes * (2 + targets) + targets + rng.integers(12))
    model = rbfpso.train(x, y, nodes=nodes, max_params=budget, seed=seed)
    assert model.nodes == nodes
    assert model.parameters <= budget
    assert model.condition <= MAX_CONDITION


def test_a_budget_too_small_is_refused():
    with pytest.raises(rbfpso.RbfpsoError, match="at least 16 parameters"):
        rbfpso.train(*sample(50, 0.1), nodes=5, max_params=15)


def test_a_goal_picks_the_smallest_size_that_reaches_it():
    x, y = sample(500, 0.002, truth=lambda x: np.sin(9 * x[:, 0]) * np.cos(7 * x[:, 1]))
    loose, hopeless = (rbfpso.train(x, y, goal=goal, max_nodes=10) for goal in (0.15, 1e-4))
    assert loose.report.goal_met
    assert validation(loose) <= 0.15
    assert all(point.rmse[0] > 0.15 for point in loose.report.sizes if point.nodes < loose.nodes)
    assert hopeless.report.goal_met is False
    assert hopeless.nodes > loose.nodes


def test_the_given_validation_rows_are_the_ones_reported():
    (x, y), (x_new, y_new) = sample(200, 0.02), sample(100, 0.2, seed=1)
    model = rbfpso.train(x, y, validation=(x_new, y_new), max_nodes=4)
    assert validation(model) == pytest.approx(np.sqrt(np.mean((model.predict(x_new) - y_new) ** 2)))


def test_a_large_table_is_finished_on_every_row():
    model = rbfpso.train(*sample(40_000, 0.2), max_nodes=4)
    assert true_error(model) < 0.007  # a start's 2,000 rows leave about 0.02
    assert validation(model) == pytest.approx(0.2, rel=0.03)


def test_the_number_of_jobs_does_not_change_the_file(tmp_path):
    for jobs in (1, 3):
        rbfpso.train(*sample(200, 0.05), max_nodes=5, jobs=jobs).save(tmp_path / f"{jobs}.json")
    assert (tmp_path / "1.json").read_bytes() == (tmp_path / "3.json").read_bytes()


@pytest.mark.parametrize("nodes", [1, None])
def test_an_exact_plane_saves_and_exports(nodes, tmp_path):
    x, y = sample(100, 0.0, truth=lambda x: 3 * x[:, 0])
    rbfpso.train(x, y, nodes=nodes).save(tmp_path / "plane.json")
    model = rbfpso.load(tmp_path / "plane.json")
    np.testing.assert_allclose(model.predict(x), y, atol=1e-6)
    assert "model_predict" in rbfpso.exporters.to_c(model)


@pytest.mark.parametrize(
    "curve",
    [lambda x: 1 / (x + 0.01), lambda x: 1.0 * (x > 0.5), lambda x: np.sin(40 * x)],
    ids=["steep end", "step", "many waves"],
)
def test_sharp_curves_are_followed_and_not_called_wild(curve):
    x = np.linspace(0, 1, 200)
    model = rbfpso.train(x[:, None], curve(x))
    assert not model.report.wild_rows
    # A step gets a curve that only rises, and float32 limits its slope, so its ramp spans 3 rows.
    share = 0.06 if len(set(curve(x))) == 2 else 0.05
    assert model.report.errors["training"][0] < share * curve(x).std()
    assert model.condition <= MAX_CONDITION


@pytest.mark.parametrize(
    "options",
    [
        "",
        "--mcu cortex-m4f --max-instructions 150",
        "--lags auto --states 0 --mcu avr --max-flash 4000",
    ],
)
def test_the_commands_own_workers_give_the_same_file(options, tmp_path):
    """They are forked, so whatever a start is given must survive plain pickling."""
    np.savetxt(tmp_path / "data.csv", np.column_stack(sample(300, 0.05)), delimiter=",")
    for jobs in "12":
        train = f"train data.csv --max-nodes 4 --jobs {jobs} -o {jobs}.json {options}".split()
        subprocess.run([sys.executable, "-m", "rbfpso", *train], cwd=tmp_path, check=True)
    assert (tmp_path / "1.json").read_bytes() == (tmp_path / "2.json").read_bytes()
