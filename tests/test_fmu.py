"""FMUs: FMPy validates them, runs them to Python's answers, and builds them from their source."""

import io
import json
import subprocess
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from networks import curved_model, random_model, random_plant, random_rows
from plants_with_states import state_space
from toolchains import require_package, require_tools

from rbfpso.exporters import to_fmu
from rbfpso.exporters.archive import zipped
from rbfpso.model import State

DIRECT = state_space([[0.8, 0.1], [-0.2, 0.7]], [[1], [0.5]], [[1, -1]], 0.2)
DELAYED = state_space([[0.8, 0.1], [-0.2, 0.7]], [[1], [0.5]], [[1, -1]], 0.0)
LAGS = random_plant(0, {"u": [1, 3], "y": [1, 2]}, linear=True, degree=2)


@pytest.fixture
def fmpy():
    return require_package("fmpy")


def simulated(fmpy, folder, model, rows, steps_a_sample=1, **options):
    """The outputs that FMPy records, where each row of inputs is held for one sample."""
    (folder / "model.fmu").write_bytes(to_fmu(model))
    period = model.dynamics.sample_period if model.dynamics else 1.0
    times = np.arange(len(rows) * steps_a_sample) * period / steps_a_sample
    columns = [times, *rows.repeat(steps_a_sample, axis=0).T]
    signals = np.rec.fromarrays(columns, names=["time", *model.given_names])
    options |= {"stop_time": len(rows) * period, "output_interval": period / steps_a_sample}
    result = fmpy.simulate_fmu(folder / "model.fmu", input=signals, **options)
    return np.column_stack([result[name] for name in model.output_names])


def test_a_static_unit_answers_for_the_inputs_of_the_last_step(fmpy, tmp_path):
    model = random_model(0, 3, outputs=2, logs=True)
    x = random_rows(model, 20)
    errors = simulated(fmpy, tmp_path, model, x)[1:] - model.predict(x)
    assert np.abs(errors / model.spans).max() < 1e-4


@pytest.mark.parametrize(
    ("plant", "steps_a_sample", "first"), [(DELAYED, 1, 0), (DIRECT, 1, 1), (DIRECT, 4, 1)]
)
def test_a_plant_takes_one_sample_a_period(fmpy, tmp_path, plant, steps_a_sample, first):
    """An output that an input reaches at once shows only after the step that was given it."""
    u = np.random.default_rng(0).uniform(-1, 1, (40, 1))
    y = simulated(fmpy, tmp_path, plant, u, steps_a_sample)[first::steps_a_sample][:40]
    np.testing.assert_allclose(y[:, 0], plant.simulate(u, warmup=0), atol=1e-4)


def test_a_plant_starts_where_it_is_told(fmpy, tmp_path):
    u, start = random_rows(LAGS, 20)[:, :1], LAGS.outputs[0].range[1]
    y = simulated(fmpy, tmp_path, LAGS, u, start_values={"y_start": start})[:20]
    python, _ = State(LAGS, np.append(u[0], start)).advance(u)
    assert np.abs(y - python).max() < 1e-4 * LAGS.spans[0]
    assert np.abs(y[:, 0] - LAGS.simulate(u, warmup=0)).max() > 0.01 * LAGS.spans[0]


def test_an_importer_can_go_back_to_a_saved_state(fmpy, tmp_path):
    (tmp_path / "model.fmu").write_bytes(to_fmu(DELAYED))
    folder = fmpy.extract(tmp_path / "model.fmu", tmp_path / "unpacked")
    unit = fmpy.instantiate_fmu(folder, fmpy.read_model_description(folder))
    unit.setupExperiment(startTime=10.0)
    unit.enterInitializationMode()
    unit.exitInitializationMode()
    saved, answers = unit.getFMUstate(), []
    for u in (1.0, -1.0):
        unit.setFMUstate(saved)
        unit.setReal([0], [u])
        unit.doStep(10.0, 1.5)  # three samples
        answers += unit.getReal([1])
    unit.freeFMUstate(saved)
    unit.freeInstance()
    python = DELAYED.simulate(np.ones((4, 1)), warmup=0)[3]
    assert answers == pytest.approx([python, -python], abs=1e-5)


@pytest.mark.parametrize("model", [random_model(0, 2, 2), DIRECT], ids=["static", "plant"])
def test_the_source_builds_cleanly_against_the_standards_own_headers(fmpy, tmp_path, model):
    require_tools("gcc")
    zipfile.ZipFile(io.BytesIO(to_fmu(model))).extractall(tmp_path)
    headers = Path(fmpy.__file__).with_name("c-code")
    strict = ["gcc", "-std=c99", "-Wall", "-Wextra", "-Werror", "-pedantic", "-fsyntax-only"]
    subprocess.run([*strict, f"-I{headers}", tmp_path / "sources/fmu.c"], check=True)


def awkward_names():
    model = random_model(0, 2, 2)
    inputs = replace(model.inputs[0], name='<a> & "b"\n'), replace(model.inputs[1], name="status")
    return replace(model, inputs=inputs)


@pytest.mark.parametrize(
    "model",
    [awkward_names(), curved_model("encoder"), DIRECT, random_plant(1, {"y": [1, 2]})],
    ids=["names", "encoder", "states", "series"],
)
def test_verify_runs_the_exported_file(fmpy, run, tmp_path, model):
    model.save(tmp_path / "m.json")
    assert run("export", tmp_path / "m.json", "--fmu").code == 0
    result = run("verify", tmp_path / "m.json", "--fmu", tmp_path / "m.fmu", "--json")
    assert result.code == 0, result.out
    checks = json.loads(result.out)["checks"]
    assert sum(check["rows"] or 0 for check in checks) >= 100
    assert max(check["tolerance"] or 0 for check in checks) < 0.005


def test_verify_fails_a_foreign_a_damaged_and_a_wrong_unit(fmpy, run, tmp_path, monkeypatch):
    from rbfpso.exporters import fmu

    other = state_space([[0.79, 0.1], [-0.2, 0.7]], [[1], [0.5]], [[1, -1]], 0.2)
    archives = {"another model": to_fmu(other), "FMPy": zipped({"readme": b""})}
    monkeypatch.setattr(fmu, "to_c", lambda model, name, to_c=fmu.to_c: to_c(other, name))
    archives["in Python"] = to_fmu(DIRECT)
    DIRECT.save(tmp_path / "m.json")
    for cause, archive in archives.items():
        (tmp_path / "m.fmu").write_bytes(archive)
        result = run("verify", tmp_path / "m.json", "--fmu", tmp_path / "m.fmu")
        assert result.code == 1
        assert cause in result.out.splitlines()[-1]
