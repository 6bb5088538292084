"""Every candidate for many rows is scored alike, and limits hold however they are counted."""

from dataclasses import replace

import numpy as np
import pytest

from rbfpso.exporters.cost import ceiling
from rbfpso.fit.plan import Plan, Settings
from rbfpso.fit.search import Search
from rbfpso.fit.space import Space
from rbfpso.fit.splits import held_out_folds
from rbfpso.fit.training_set import Rows, TrainingSet
from rbfpso.methods.auto.plain_polynomial import PlainPolynomial
from rbfpso.methods.auto.table import cross_validated
from rbfpso.options import Options


def table(rows=400):
    rng = np.random.default_rng(0)
    x = rng.uniform([0, 100, -5], [1, 500, 5], (rows, 3))
    y = 7 + x[:, 0] ** 3 * x[:, 1] / 100 + 0.1 * x[:, 2] ** 2 + rng.normal(0, 0.01, rows)
    return TrainingSet.of(["a", "b", "c"], ["y"], Rows(x, y[:, None], np.arange(rows)))


def test_the_straight_line_is_least_squares_on_the_same_folds():
    data, misses = table(), []
    folds = held_out_folds(data, 0)
    for fold in folds:
        assert not fold.fitted[fold.scored.origin].any()
        plane = np.column_stack([data.rows.x, np.ones(len(data))])
        weights = np.linalg.lstsq(plane[fold.fitted], data.rows.y[fold.fitted])[0]
        misses.append(plane[fold.scored.origin] @ weights - fold.scored.y)
    expected = np.sqrt(np.mean(np.concatenate(misses) ** 2))
    assert PlainPolynomial.cross_validated(data, 0).errors()["straight_line"] == pytest.approx(
        [expected]
    )


@pytest.mark.parametrize("max_params", [None, 20])
def test_a_plain_polynomial_that_clearly_wins_ships_if_the_options_allow_it(max_params):
    data, options = table(), Options(max_nodes=0, max_params=max_params, jobs=1)
    only_planes = Plan.of(options, len(data), 1, Settings(degree=1))
    design = cross_validated(data, only_planes, options, np.random.default_rng(0), lambda _: None)
    assert design.errors["polynomial"] < 0.02
    if max_params:
        assert design.model.parameters <= 4
    else:
        assert design.validation_rmse == design.errors["polynomial"]
        assert data.rows.rmse(design.model) == pytest.approx(
            design.errors["polynomial_training"], rel=0.01
        )


@pytest.mark.parametrize(("chip", "cycles"), [("cortex-m4f", 130), ("cortex-m0", 200)])
def test_a_fit_is_brought_within_a_limit_that_was_miscounted(chip, cycles):
    data, options = table(), Options(mcu=chip, max_cycles=cycles)
    plan, space = Plan.of(options, len(data), 1), Space.standardising(data)
    hopeful = replace(plan.limits[1], remainder=-150.0)
    plan = replace(plan, sizes=range(6), limits=(plan.limits[0], hopeful))
    search = Search(plan, space, space.rows(data), np.random.default_rng(0))
    *_, plane = search.polynomials(1)
    *_, fit = search.networks(plane)
    assert ceiling(search.model(fit), chip, narrow=True).cycles > cycles
    assert ceiling(search.model(search.within_limits(fit)), chip, narrow=True).cycles <= cycles
