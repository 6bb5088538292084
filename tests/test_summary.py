"""The summary of `train` and `info`: the verdict comes first, and no line misleads."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from networks import random_model, random_plant

from rbfpso import RbfpsoError
from rbfpso.cli.summary import echo_summary
from rbfpso.model import Budget, Network, Report, SizePoint

ERRORS = {"training": (1.0,), "validation": (2.0,), "straight_line": (9.0,)}


@pytest.fixture
def summary(capsys):
    def summary(model, **report):
        echo_summary(replace(model, report=Report(**{"errors": ERRORS} | report)))
        return capsys.readouterr().out.splitlines()

    return summary


def test_the_verdict_is_first_and_a_switch_is_not_told_to_measure_between(run, tmp_path):
    volts, on = np.tile(np.linspace(0, 10, 8), 2), np.repeat([0, 1], 8)
    table = pd.DataFrame({"volts": volts, "on": on, "flow": np.sqrt(volts + 1) * (1 + 0.2 * on)})
    table.to_csv(tmp_path / "flow.csv", index=False)
    printed = run("train", tmp_path / "flow.csv", "-o", tmp_path / "m.json", "--jobs", 1).out
    assert printed.startswith("Verdict  Expect an RMSE of ")
    assert "That is estimated from" in printed.splitlines()[1]
    assert "needs more levels" not in printed
    assert "on = 0.5" not in printed


def test_only_a_line_in_one_input_is_called_a_straight_line(summary):
    plant = random_plant(0, {"u": [1], "y": [1]})
    plant = replace(plant, network=Network.polynomial(2, ((0,), (1,)), np.full((3, 1), 0.4)))
    assert not [line for line in summary(plant) if "straight" in line]
    assert "Model    a linear model" in summary(plant)[1]
    assert not [line for line in summary(random_model(0, 2, 3)) if "straight" in line]
    assert [line for line in summary(random_model(0, 1, 3)) if line.startswith("straight line")]


@pytest.mark.parametrize(
    ("settings", "ending"),
    [
        ({"fitted_for": "free run"}, "in a free run on new inputs."),
        ({"fitted_for": "8 steps ahead"}, "8 steps ahead."),
        ({}, "one step ahead."),
    ],
)
def test_a_plants_verdict_says_how_far_ahead_it_holds(summary, settings, ending):
    assert summary(random_plant(0, {"u": [1], "y": [1]}), settings=settings)[0].endswith(ending)


@pytest.mark.parametrize(
    ("larger", "goal_met", "mark"),
    [
        (2.5, None, "< chosen"),
        (1.9, None, "< chosen; no other is clearly better"),
        (0.5, True, "< chosen for your limits"),
    ],
)
def test_a_chosen_size_that_looks_worse_than_another_says_why(summary, larger, goal_met, mark):
    model = random_model(0, 2, 3)
    own = model.parameters
    tried = [(5, own + 9, larger), (0, 1, 9.0), (3, own, 2.0), (0, 4, 5.0), (1, 6, 7.0)]
    sizes = tuple(SizePoint(nodes, parameters, (rmse,)) for nodes, parameters, rmse in tried)
    lines = summary(model, sizes=sizes, goal_met=goal_met)
    first = next(k for k, line in enumerate(lines) if line.startswith("Parameters")) + 1
    rows = lines[first : lines.index("", first)]
    assert [int(row.split()[0]) for row in rows] == [1, 4, own] + [own + 9] * (larger < 2)
    assert rows[2].endswith(mark)


def test_a_missed_goal_comes_first_in_the_terms_that_it_was_given_in(summary):
    settings = {"goal": {"y1": 0.01}, "goal_is_a_share_for": ["y1"]}
    errors = ERRORS | {"relative": (0.025,)}
    lines = summary(random_model(0, 2, 3), settings=settings, errors=errors, goal_met=False)
    assert lines[0].startswith("Verdict  Goal missed: ")
    assert lines[0].endswith("reached 2.5%, against a goal of 1%.")
    assert "(2.5% of the reading)" in lines[1]


def test_a_budget_is_among_the_promises(summary):
    budget = Budget("cortex-m0", max_flash=1200, max_cycles=300)
    lines = summary(replace(random_model(0, 2, 3), budget=budget))
    assert "Promise  a call takes at most 300 cycles and 1,200 bytes of flash on cortex-m0" in lines


def test_info_keeps_the_float_cost_where_the_integers_have_none(run, tmp_path, monkeypatch):
    def refuse(model):
        raise RbfpsoError("no integers")

    monkeypatch.setattr("rbfpso.exporters.cost.estimates", refuse)
    random_model(0, 2, 3).save(tmp_path / "model.json")
    result = run("info", tmp_path / "model.json")
    assert "cortex-m4f  " in result.out
    assert result.err == "some chips have no estimate of cost: no integers\n"
