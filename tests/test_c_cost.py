"""The cost model, beside the emulators. Its prices were fitted on other models than these."""

import json
from dataclasses import astuple, replace

import numpy as np
import pytest
from chip_costs import (
    measured,
    precise_curved_model,
    small_model,
    some_decimals,
    typical_curved_model,
    typical_model,
)
from networks import random_model
from plants_with_states import typical_observed_model
from toolchains import require_target

from rbfpso import RbfpsoError
from rbfpso.exporters import to_c
from rbfpso.exporters.c.decimals import units_of
from rbfpso.exporters.cost import (
    CHIPS,
    FLOAT_CHIP,
    Parts,
    ceiling,
    estimate,
    parts,
    prices,
    slow_multiplier_cycles,
)
from rbfpso.exporters.cost_parts import counted
from rbfpso.exporters.integer.reference import _OPERATIONS
from rbfpso.exporters.program import Program
from rbfpso.exporters.routine import Do, Op


@pytest.mark.parametrize("chip", CHIPS)
@pytest.mark.parametrize("seed", [1000, 1001, 1006, 1009])
def test_the_estimate_is_within_a_tenth_and_the_ceiling_holds(chip, seed):
    require_target(chip)
    model = typical_model(seed)
    cost = np.array(measured(model, chip, some_decimals(model, seed)))
    np.testing.assert_allclose(astuple(estimate(model, chip)), cost, rtol=0.1)
    assert (cost <= astuple(ceiling(model, chip))).all()


@pytest.mark.parametrize("chip", CHIPS)
@pytest.mark.parametrize("seed", [1001, 1005, 1008, 1009])
def test_the_ceiling_holds_for_curves_and_angles(chip, seed):
    require_target(chip)
    model = typical_curved_model(seed)
    cost = np.array(measured(model, chip, some_decimals(model, seed)))
    assert (cost <= astuple(ceiling(model, chip))).all()
    assert estimate(model, chip).cycles == pytest.approx(cost[1], rel=0.3)


@pytest.mark.parametrize("chip", CHIPS)
@pytest.mark.parametrize("seed", [1000, 1001])
def test_the_ceiling_holds_for_the_mean_and_a_line(chip, seed):
    require_target(chip)
    model = small_model(seed)
    cost = np.array(measured(model, chip, some_decimals(model, seed)))
    assert (cost <= astuple(ceiling(model, chip))).all()


@pytest.mark.parametrize("chip", ["cortex-m0", "avr"])
def test_the_ceiling_holds_for_a_table_of_32_bit_values(chip):
    require_target(chip)
    model, decimals = precise_curved_model(1003), {"x1": 0, "y1": 4}
    model = replace(model, conventions=replace(model.conventions, whole_columns=("x1",)))
    assert "between32" in to_c(model, fixed=True, decimals=decimals)
    most = parts(model, False, units_of(Program.of(model), decimals)).ceiling(chip)
    assert (np.array(measured(model, chip, decimals)) <= astuple(most)).all()


@pytest.mark.parametrize("chip", CHIPS)
def test_the_ceiling_holds_for_a_network_that_starts_its_own_run(chip):
    """Its `init` predicts too, so the code may hold the network twice."""
    require_target(chip)
    simple = typical_observed_model(5)
    assert any(any(table.start) for table in simple.dynamics.observer.tables)
    nodes = random_model(0, len(simple.inputs), 12, bell="compact").network
    network = replace(nodes, weights=nodes.weights / 100, bias=nodes.bias / 100)
    model = replace(simple, network=network)
    cost = np.array(measured(model, chip, some_decimals(model, 0)))
    assert (cost <= astuple(ceiling(model, chip))).all()


def test_the_slow_multiplier_is_estimated_within_a_tenth():
    require_target("cortex-m0")
    model = typical_model(1000)
    _, cycles, _, products = measured(model, "cortex-m0", some_decimals(model, 0), True)
    assert slow_multiplier_cycles(model) == pytest.approx(cycles + 31 * products, rel=0.1)


@pytest.mark.parametrize("chip", CHIPS)
def test_the_prices_add_up_to_what_pruning_saves(chip):
    saved, paid = 0.0, 0.0
    for model in map(typical_model, range(0, 100, 10)):
        network = model.network
        if network.projection is None and len(model.outputs) == 1:
            bare = replace(
                network,
                centres=network.centres[:0],
                widths=network.widths[:0],
                weights=network.weights[:0],
            )
            lesser = replace(model, network=bare.with_linear(network.linear + 0.1))
            whole = replace(model, network=network.with_linear(network.linear + 0.1))
            saved += (
                estimate(whole, chip, True).instructions - estimate(lesser, chip, True).instructions
            )
            paid += network.nodes * prices(chip).node.instructions
            paid += network.terms.sum() * prices(chip).term.instructions
    assert saved > 0
    assert paid == pytest.approx(saved, rel=0.15)


@pytest.mark.parametrize("chip", [chip for chip in CHIPS if chip != FLOAT_CHIP])
def test_every_operation_of_an_integer_call_has_a_price(chip):
    """No budget is for the float call of an integer header, or for an input out of range."""
    unbudgeted = {"from_decimal", "times", "high32", "power_float", "RARELY", "OUT_OF_RANGE"}
    routine = [Do(Op(name, 1, 1)) for name in _OPERATIONS if name not in unbudgeted]
    assert Parts(*counted(routine)).likely(chip).cycles > 100


def test_an_operation_with_no_price_is_not_taken_to_be_free():
    with pytest.raises(RbfpsoError, match="'cube_root' has no price"):
        Parts(*counted([Do(Op("cube_root", 1))])).likely(FLOAT_CHIP)


def test_info_gives_the_costs(run, tmp_path):
    model = typical_model(0)
    model.save(tmp_path / "model.json")
    costs = json.loads(run("info", tmp_path / "model.json", "--json").out)["costs"]
    assert {chip: cost["flash"] for chip, cost in costs.items()} == {
        chip: estimate(model, chip).flash for chip in CHIPS
    }
    assert f" {costs['cortex-m0']['instructions']} " in run("info", tmp_path / "model.json").out
