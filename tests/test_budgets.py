"""Training for a chip: the budget holds on the emulator, for any method, and buys accuracy."""

from dataclasses import replace

import numpy as np
import pytest
from chip_costs import measured, some_decimals
from networks import random_model
from toolchains import require_target

import rbfpso
from rbfpso.exporters.cost import Cost, ceiling, estimate
from rbfpso.fit.plan import Plan
from rbfpso.fit.search import Search
from rbfpso.fit.space import Space
from rbfpso.fit.trades import best_after_trades
from rbfpso.fit.training_set import Rows, TrainingSet
from rbfpso.methods.budget import within_budget
from rbfpso.model import Budget, Input, Output
from rbfpso.options import Options


def table(seed, rows=500, noise=0.02):
    rng = np.random.default_rng(seed)
    x = rng.uniform([0, 10, -5], [1, 500, 5], (rows, 3))
    y = np.sin(4 * x[:, 0]) * np.log(x[:, 1]) + np.tanh(x[:, 2])
    return x, y + rng.normal(0, noise, rows)


@pytest.mark.parametrize(
    ("chip", "limits", "options"),
    [
        ("cortex-m4f", {"max_cycles": 160}, {}),
        ("cortex-m4f", {"max_instructions": 140}, {}),
        ("cortex-m4f", {"max_flash": 800}, {}),
        ("cortex-m4f", {"max_cycles": 500}, {"method": "ols"}),
        ("cortex-m0", {"max_cycles": 380, "max_flash": 900}, {}),
        ("rv32", {"max_instructions": 200}, {}),
        ("avr", {"max_cycles": 2000}, {}),
    ],
    ids=str,
)
@pytest.mark.parametrize("rows", [40, 500])
def test_a_budget_holds_on_the_emulator(chip, limits, options, rows):
    require_target(chip)
    model = rbfpso.train(*table(rows, rows), jobs=1, mcu=chip, **limits, **options)
    assert model.budget == Budget(chip, **limits)
    spent = Cost(*measured(model, chip, some_decimals(model, rows)))
    for name, most in limits.items():
        assert getattr(spent, name.removeprefix("max_")) <= most
    assert model.report.errors["training"][0] < 0.5 * table(0)[1].std()


@pytest.mark.parametrize("places", [1, 2, 4])
def test_a_budget_holds_with_any_decimals_that_the_maximum_error_allows(places):
    """Rounding to tenths takes nearly all that this fit leaves of its maximum error."""
    require_target("cortex-m0")
    model = random_model(4, 2, 5, linear=True, bell="compact")
    promise = {"rmse": 0.5, "worst_error": 1.0, "max_error": 1.0552}
    output = replace(Output.standardising("y", np.linspace(-40, 125, 50)), **promise)
    inputs = tuple(Input.spanning(name, 0.0, 4095.0) for name in ("a", "b"))
    model = replace(model, inputs=inputs, outputs=(output,))
    most = ceiling(model, "cortex-m0").cycles
    model = replace(model, budget=Budget("cortex-m0", max_cycles=most))
    assert Cost(*measured(model, "cortex-m0", {"a": 0, "b": 0, "y": places})).cycles <= most


def test_a_model_that_passes_its_budget_is_trained_again_a_few_times():
    """These stand in for training: the nodes that 16 bits could afford, which then need 32."""
    sizes = [random_model(0, 3, nodes, bell="compact") for nodes in range(1, 16)]
    asked = []

    def train(options):
        asked.append(most := options.max_cycles)
        return [m for m in sizes if ceiling(m, "cortex-m0", narrow=True).cycles <= most][-1]

    options, budget = (
        Options(mcu="cortex-m0", max_cycles=2000),
        Budget("cortex-m0", max_cycles=2000),
    )
    model = within_budget(train, options, budget)
    assert 2 <= len(asked) <= 4
    assert 800 < ceiling(model, "cortex-m0").cycles <= 2000


def test_a_model_too_exact_for_16_bits_still_fits():
    x = np.random.default_rng(0).random((600, 2))
    y = np.exp(x[:, 0]) * (1 + x[:, 1] ** 2)
    model = rbfpso.train(x, y, mcu="cortex-m0", max_instructions=300, jobs=1)
    assert ceiling(model, "cortex-m0").instructions <= 300
    assert model.report.errors["training"][0] < 1e-3 * np.ptp(y)


def test_more_cycles_buy_less_error_and_a_goal_takes_only_what_it_needs():
    (x, y), (x_new, y_new) = table(0), table(1, noise=0)
    small, large, enough = (
        rbfpso.train(x, y, mcu="cortex-m4f", jobs=1, **options)
        for options in (
            {"max_cycles": 130},
            {"max_cycles": 450},
            {"max_cycles": 450, "goal": 0.3},
        )
    )
    assert np.std(large.predict(x_new) - y_new) < 0.5 * np.std(small.predict(x_new) - y_new)
    assert enough.report.goal_met
    # The printed error is that of the starts, and the final refit may do much better.
    real, printed = np.std(enough.predict(x_new) - y_new), enough.report.errors["validation"][0]
    assert 0.4 * printed < real < min(1.25 * printed, 0.3)
    assert estimate(enough, "cortex-m4f").instructions < estimate(large, "cortex-m4f").instructions


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"max_instructions": 100}, "--max-instructions needs --mcu"),
        ({"max_cycles": 100}, "--max-cycles needs --mcu"),
        ({"mcu": "cortex-m4f", "max_cycles": 9}, "--max-cycles 9 is too few"),
        ({"mcu": "z80"}, "cortex-m0"),
        ({"mcu": "cortex-m0", "max_instructions": 3}, "--max-instructions 3 is too few"),
        ({"mcu": "cortex-m4f", "max_flash": 200, "nodes": 9}, "--max-flash 200 is too few"),
        ({"mcu": "avr", "max_instructions": 500, "method": "ols"}, "--max-instructions 500 is too"),
    ],
)
def test_a_budget_that_nothing_fits_is_refused(options, cause):
    with pytest.raises(rbfpso.RbfpsoError, match=cause):
        rbfpso.train(*table(0, 300), jobs=1, **options)


def test_a_logarithm_is_taken_once_the_budget_can_afford_it():
    rng = np.random.default_rng(0)
    x = np.column_stack([10 ** rng.uniform(0, 2.5, 400), rng.uniform(0, 1, (400, 3))])
    y = 0.3 * np.log(x[:, 0]) + x[:, 1:] @ [2, 1, 1] + np.sin(5 * x[:, 1]) + rng.normal(0, 0.1, 400)
    poor, rich = (rbfpso.train(x, y, mcu="cortex-m4f", max_cycles=n, jobs=1) for n in (80, 300))
    assert poor.inputs[0].transform.linear
    assert not rich.inputs[0].transform.linear
    assert rich.report.errors["validation"][0] < 0.12


def test_trades_mend_a_polynomial_that_spent_its_budget_on_the_wrong_monomials():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (300, 2))
    y = x[:, 0] ** 2 * x[:, 1] ** 2 + 0.2 * x.sum(axis=1) + rng.normal(0, 0.01, 300)
    data = TrainingSet.of(["a", "b"], ["y"], Rows(x, y[:, None], np.arange(len(y))))
    options = Options(mcu="cortex-m4f", max_cycles=75, max_nodes=0)
    space = Space.standardising(data)
    search = Search(Plan.of(options, len(x), 1), space, space.rows(data), rng)
    *_, quadratic = search.polynomials(2)
    _, best = best_after_trades(search, {"quadratic": quadratic})
    assert ceiling(search.model(best), "cortex-m4f").cycles <= 75
    assert best.expected_error < 0.1 * quadratic.expected_error
