"""The C calls for units agree with Python on every chip, and verify notices when they do not."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from test_units import trained
from toolchains import require_target

import rbfpso
from rbfpso.exporters import to_c
from rbfpso.exporters.verify import Verdict
from rbfpso.exporters.verify.c import verify_c
from rbfpso.exporters.verify.runner import Runner
from rbfpso.model.record import RecordFormat

STRICT = ("-Wall", "-Wextra", "-Wconversion", "-Wshadow", "-pedantic", "-Werror")


@cache
def every_stage():
    """Two targets, one of them and its input by their logs; a node; and every input is set."""
    rng = np.random.default_rng(0)
    dose, u = np.geomspace(1, 1000, 15), rng.normal(size=(3, 12, 1))
    glow = np.exp(0.2 * u[0] + rng.normal(0, 1e-3, (12, 15))) * dose ** (0.8 + 0.02 * u[1])
    tint = 500 + u[2] + np.tanh(np.log(dose) - 3) + rng.normal(0, 0.01, (12, 15))
    columns = {"dose": np.tile(dose, 12), "glow": glow.ravel(), "tint": tint.ravel()}
    frame, lots = pd.DataFrame(columns), np.repeat(range(12), 15)
    model = rbfpso.train(frame, target=["glow", "tint"], unit=lots, nodes=1)
    assert model.inputs[0].log
    assert model.outputs[0].log
    return model


def header(model, fixed):
    decimals = dict.fromkeys([*model.input_names, *model.output_names], 3)
    return to_c(model, fixed=fixed, decimals=decimals if fixed else None)


def verified(model, text, *chips):
    verify_c(verdict := Verdict(), model, text, chips)
    return verdict


@pytest.mark.parametrize(
    ("chip", "fixed"), [("cortex-m4f", False), ("cortex-m0", True), ("rv32", True), ("avr", False)]
)
def test_every_call_passes_on_each_chip_and_a_record_costs_little(chip, fixed):
    require_target(chip)
    verdict = verified(trained(), header(trained(), fixed), chip)
    assert verdict.passed, [check for check in verdict.checks if check.fault]
    assert {"predict_unit", "unit_check", "calibrate"} <= {check.test for check in verdict.checks}
    cost = {use.call: use.mean for use in verdict.usage}
    assert cost["predict_unit"] <= 1.25 * cost["predict"] or chip == "rv32"


@pytest.mark.parametrize("fixed", [False, True])
def test_logs_nodes_and_several_targets(fixed):
    model, text = every_stage(), header(every_stage(), fixed)
    verdict = verified(model, text)
    assert verdict.passed, [check for check in verdict.checks if check.fault]
    flags = (*STRICT, "-fsanitize=undefined", "-fno-sanitize-recover")
    body = "return model_calibrate((model_unit *)(void *)y, x, x + 1, 1);"
    run = Runner(text, flags=flags).call(body, model.plan(1), RecordFormat(model).size // 4)
    weights = RecordFormat(model).decode(run.y.tobytes())
    np.testing.assert_allclose(weights, model.calibrator.typical, atol=1e-3)


@pytest.mark.parametrize(
    ("right", "wrong", "test"),
    [
        ("w[1]", "w[2]", "predict_unit"),
        ("(unit->checksum == model_checksum(unit))", "(unit->checksum != 0U)", "unit_check"),
        ("diagonal[j] = 1.0f", "diagonal[j] = 900.0f", "calibrate"),
    ],
)
def test_verify_notices_a_wrong_call(right, wrong, test):
    text = header(trained(), False)
    assert right in text
    checks = verified(trained(), text.replace(right, wrong)).checks
    assert any(check.fault for check in checks if check.test == test)
