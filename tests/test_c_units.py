"""The C calls for units agree with Python on every chip, and verify notices when they do not."""

import hashlib
import re
import subprocess
import sys
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from networks import curved_model, random_rows
from test_units import trained
from toolchains import require_package, require_target, require_tools

import rbfpso
from rbfpso.exporters import to_c
from rbfpso.exporters.verify import Verdict
from rbfpso.exporters.verify.c import verify_c
from rbfpso.exporters.verify.runner import Runner
from rbfpso.model import LOGARITHM
from rbfpso.model.limit import Limit
from rbfpso.model.population import Population, Spread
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
    assert model.inputs[0].transform == LOGARITHM
    assert model.outputs[0].transform == LOGARITHM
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
        ("!= model_checksum(unit)", "== 0U", "unit_check"),
        ("diagonal[j] = 1.0f", "diagonal[j] = 900.0f", "calibrate"),
    ],
)
def test_verify_notices_a_wrong_call(right, wrong, test):
    text = header(trained(), False)
    assert right in text
    checks = verified(trained(), text.replace(right, wrong)).checks
    assert any(check.fault for check in checks if check.test == test)


def with_units(model):
    """Units whose every weight differs a little. An angle's zero may be anywhere."""
    weights, rng = len(model.network.output_weights), np.random.default_rng(0)
    modes = rng.normal(0, 0.01, (3, weights))
    if model.outputs[0].period:  # every unit winds once for each turn
        modes[0, 0], modes[:, 1] = 0.5, 0
    spread = Spread(tuple(map(tuple, modes.tolist())), (0.0,) * weights, 0.002)
    points = tuple(map(tuple, random_rows(model, 16).tolist()))
    outputs = tuple(replace(column, rmse=0.002 * column.scale) for column in model.outputs)
    population = Population("unit", (spread,), points, (1 / 16,) * 16, (0.0,))
    return replace(model, outputs=outputs, population=population)


@pytest.mark.parametrize("fixed", [False, True])
@pytest.mark.parametrize("kind", ["logs", "bent_inputs", "encoder", "sine_and_cosine"])
def test_curves_and_angles(kind, fixed):
    model = with_units(curved_model(kind))
    verdict = verified(model, header(model, fixed))
    assert verdict.passed, [check for check in verdict.checks if check.fault]
    assert "calibrate" in {check.test for check in verdict.checks}


@pytest.mark.parametrize("fixed", [False, True])
@pytest.mark.parametrize("make", [every_stage, lambda: with_units(curved_model("encoder"))])
def test_the_misra_deviations_are_those_listed(make, fixed, tmp_path):
    require_tools("cppcheck")
    (tmp_path / "model.h").write_text(text := header(make(), fixed))
    (tmp_path / "check.c").write_text('#include "model.h"\n')
    command = ["cppcheck", "-q", "--enable=warning,style,performance,portability", "--std=c99"]
    command += ["--addon=misra", "--template={id} {line}", "check.c"]
    found = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stderr
    listed = {f"misra-c2012-{rule}" for rule in re.findall(r"(\d+\.\d+) \(", text.split("*/")[0])}
    assert "misra-c2012-19.2" in found  # so the addon did run
    assert not [line for line in found.splitlines() if line.split()[0] not in listed]


ON_THE_CHIP = """
#include <stdio.h>
#include "model.h"
int main(void)
{
    model_unit unit, made;
    const float x[] = { %s }, y[] = { %s };
    float answer[MODEL_N_OUTPUTS];
    if (fread(&unit, MODEL_UNIT_BYTES, 1, stdin) != 1) return 100;
    if (model_self_test() || model_unit_check(&unit)) return 101;
    if (model_predict_unit(&unit, x, answer) || model_calibrate(&made, x, y, 1)) return 102;
    fprintf(stderr, "%%.9g", answer[0]);
    return fwrite(&made, MODEL_UNIT_BYTES, 1, stdout) != 1;
}
"""


@pytest.mark.parametrize("fixed", [False, True])
def test_a_big_endian_chip_reads_and_writes_the_same_bytes(fixed, tmp_path):
    require_tools("qemu-ppc")
    require_package("ziglang")
    model, form = trained(), RecordFormat(trained())
    weights = model.calibrator.typical + model.calibrator.modes[:, 0].T
    x = np.array(model.population.set_points[:1], np.float32).astype(float)
    y = model.calibrator.predict(x, weights[None])
    (tmp_path / "model.h").write_text(header(model, fixed))
    (tmp_path / "main.c").write_text(ON_THE_CHIP % (*(", ".join(map(str, v[0])) for v in (x, y)),))
    build = [sys.executable, "-m", "ziglang", "cc", "-target", "powerpc-linux-musleabihf", "-O1"]
    subprocess.run([*build, "main.c", "-o", "main"], cwd=tmp_path, check=True)
    done = subprocess.run(
        ["qemu-ppc", tmp_path / "main"], input=form.encode(weights), capture_output=True, check=True
    )
    assert float(done.stderr) == pytest.approx(y[0, 0], abs=1e-3 * model.spans[0])
    expected = model.calibrator.calibrate(x, y, np.zeros(1, int), 1).weights[0]
    np.testing.assert_allclose(form.decode(done.stdout), expected, atol=1e-3)


@pytest.mark.parametrize("points", [2, 6])
def test_the_chip_refuses_the_units_that_python_cannot_show_to_meet_the_tolerance(points):
    model, rng, units = with_units(curved_model("bent_inputs")), np.random.default_rng(0), 40
    calibrator, unit = model.calibrator, np.arange(units).repeat(points)
    x = np.tile(np.array(model.population.set_points)[:points], (units, 1))
    changes = np.einsum("uoj,ojk->uko", rng.normal(size=(units, 1, 3)), calibrator.modes)
    y = calibrator.predict(x, (calibrator.typical + changes)[unit])
    y += calibrator.noise(x) * rng.normal(size=y.shape)
    bounds = calibrator.calibrate(x, y, unit, units, (Limit(1.0),)).limit_used
    population = replace(model.population, limits=(Limit(float(np.median(bounds))),))
    model = replace(model, population=population)

    flagged = model.calibrator.calibrate(x, y, unit, units).flagged
    assert flagged.sum() == units / 2
    rows = np.hstack([x.reshape(units, -1), y.reshape(units, -1)])
    body = f"return model_calibrate((model_unit *)(void *)y, x, x + {2 * points}, {points});"
    run = Runner(header(model, False), flags=STRICT).call(body, rows, RecordFormat(model).size // 4)
    assert run.status.tolist() == flagged.tolist()


def test_a_record_of_the_last_release_still_loads():
    model = rbfpso.load(Path(__file__).parent / "fixtures/version2_units.json")
    record = RecordFormat(model).encode(model.calibrator.typical)
    assert hashlib.md5(record).hexdigest() == "04abb4cee562f19d1974c5bee62f6df9"
