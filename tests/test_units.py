"""Production runs: training with --unit, planning, calibrating, records, and correcting drift."""

import io
import json
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from networks import random_rows

import rbfpso
from rbfpso import RbfpsoError
from rbfpso.evaluate.units import record_name
from rbfpso.model.record import RecordFormat

GRID = np.array([(t, p) for t in np.linspace(-20, 85, 6) for p in np.linspace(20, 400, 7)])
NOISE = 0.04  # kPa, about


def bridges(traits, points, rng):
    """The rig sets the temperature and the pressure, and each unit reads what it reads."""
    u, (temperature, pressure) = traits.T[..., None], points.T
    load, warmth = pressure / 400, (temperature - 25) / 60
    zero = 1200 + 150 * u[0] + (260 + 40 * u[1]) * warmth + 140 * warmth**2
    span = 14500 * (1 + 0.04 * u[2]) * (1 - (0.13 + 0.008 * u[3]) * warmth)
    counts = zero + span * load / (1 + 0.16 * load)
    columns = np.broadcast_arrays(rng.normal(counts, 1.2), temperature, pressure)
    frame = pd.DataFrame(
        dict(zip(("counts", "celsius", "kpa"), map(np.ravel, columns), strict=True))
    )
    frame.insert(0, "serial", np.repeat([f"{k:03}" for k in range(len(traits))], len(points)))
    return frame


def characterised(seed, units=30):
    rng = np.random.default_rng(seed)
    return bridges(rng.normal(size=(units, 4)), GRID, rng)


@cache
def trained(seed=0):
    return rbfpso.train(characterised(seed), unit="serial", seed=seed)


def calibrated(model, frame):
    unit, names = pd.factorize(frame.serial)
    x, y = frame[["counts", "celsius"]].to_numpy(), frame[["kpa"]].to_numpy()
    return model.calibrator.calibrate(x, y, unit, len(names))


def rmse(errors):
    return np.sqrt(np.mean(np.square(errors)))


def error_of_new_units(model, points, seed):
    """On new readings between the characterised points, with the calibration."""
    rng = np.random.default_rng(100 + seed)
    traits, anywhere = rng.normal(size=(300, 4)), rng.uniform([-20, 20], [85, 400], (40, 2))
    found, test = calibrated(model, bridges(traits, points, rng)), bridges(traits, anywhere, rng)
    y = model.calibrator.predict(test.to_numpy()[:, 1:3].astype(float), found.weights.repeat(40, 0))
    return rmse(y[:, 0] - test.kpa), found


@pytest.mark.parametrize("seed", range(3))
def test_a_few_planned_points_reach_the_noise_and_the_errors_printed_are_real(seed):
    model = trained(seed)
    for count in (2, 4, 7, 12):
        real, found = error_of_new_units(model, model.plan(count)[:, 1:], seed)
        assert real < 1.5 * NOISE or count < 7
        assert 0.7 < rmse(found.expected_rmse) / real < 1.7
        assert 0.7 < model.report.errors[f"points_{count}"][0] / real < 1.7
        assert found.flagged.mean() <= 0.01


def test_the_plan_is_of_set_points_and_beats_points_picked_by_chance():
    model, rng = trained(), np.random.default_rng(0)
    plan = model.plan(5)
    assert np.abs(plan[:, None, 1:] - GRID).max(axis=2).min(axis=1).max() < 0.06
    chance = [error_of_new_units(model, rng.permutation(GRID)[:5], 0)[0] for _ in range(5)]
    assert error_of_new_units(model, plan[:, 1:], 0)[0] < min(chance)
    assert len(np.unique(model.plan(50), axis=0)) == len(GRID)


def test_a_plan_is_in_round_numbers_and_says_what_the_rig_sets(run, tmp_path):
    rng, frame = np.random.default_rng(0), characterised(0, 12)
    frame.celsius += rng.normal(0, 0.05, len(frame))
    rbfpso.train(frame, unit="serial", nodes=0).save(tmp_path / "model.json")
    result = run("calibrate", tmp_path / "model.json", "--plan", 8)
    counts, celsius, kpa = zip(*(row.split(",") for row in result.out.split()[1:]), strict=True)
    assert set(celsius) <= {"-20", "1", "22", "43", "64", "85"}
    assert set(kpa) <= {"20", "83.3", "146.7", "210", "273.3", "336.7", "400"}
    assert all(each.isdigit() for each in counts)
    assert result.err.startswith("The rig sets celsius, kpa.")


def test_a_condition_is_still_set_where_two_targets_share_one_reading():
    frame = characterised(0, 6).assign(psi=lambda rows: rows.kpa / 6.895)
    model = rbfpso.train(frame, ["kpa", "psi"], unit="serial", nodes=0)
    assert model.population.set_columns == ("celsius", "kpa", "psi")


def test_each_unit_is_told_its_own_error():
    """One unit's converter is four times as noisy as the others'."""
    rng, model = np.random.default_rng(0), trained()
    traits, noises = rng.normal(size=(3, 4)), np.repeat([0, 4.6, 0], len(GRID))
    line, audit = (bridges(traits, GRID, rng) for _ in range(2))
    line.counts, audit.counts = rng.normal(line.counts, noises), rng.normal(audit.counts, noises)
    found = calibrated(model, line)
    x = audit[["counts", "celsius"]].to_numpy()
    errors = model.calibrator.predict(x, found.weights.repeat(len(GRID), 0))[:, 0] - audit.kpa
    real = errors.groupby(audit.serial).apply(rmse).to_numpy()
    assert real[1] > 3 * real[0]
    assert found.expected_rmse[:, 0] == pytest.approx(real, rel=0.35)


@cache
def limited(limit=0.4):
    return rbfpso.train(characterised(0), unit="serial", max_error=limit, nodes=0)


def test_the_points_asked_for_pass_sound_units_and_expose_a_wrong_reference():
    model, rng = limited(), np.random.default_rng(5)
    count, traits = model.population.points, rng.normal(size=(300, 4))
    frame = bridges(traits, model.plan(count)[:, 1:], rng)
    found, audit = calibrated(model, frame), bridges(traits, GRID, rng)
    assert model.report.goal_met
    assert found.flagged.mean() <= 0.05
    x, weights = audit[["counts", "celsius"]].to_numpy(), found.weights.repeat(len(GRID), 0)
    errors = (model.calibrator.predict(x, weights)[:, 0] - audit.kpa).abs()
    worst = errors.groupby(audit.serial).max()
    assert 0.8 < np.mean(worst <= 0.4 * found.limit_used[:, 0]) < 1
    wrong_rows = count * np.arange(300) + rng.integers(count, size=300)
    frame.loc[wrong_rows, "kpa"] += rng.choice([-5, 5], 300) * 0.4
    assert calibrated(model, frame).flagged.mean() >= 0.95


def test_a_limit_below_the_noise_is_a_missed_goal(run, tmp_path):
    characterised(0, 8).to_csv(tmp_path / "units.csv", index=False)
    options = "--unit", "serial", "--max-error", "0.01%", "--nodes", 0
    result = run("train", tmp_path / "units.csv", *options, "-o", tmp_path / "model.json")
    assert result.code == 1
    assert "missed" in result.err
    assert rbfpso.load(tmp_path / "model.json").outputs[0].worst_error > NOISE / 20


def test_calibrate_holds_units_to_the_limit(run, tmp_path):
    path, data, folder = tmp_path / "model.json", tmp_path / "line.csv", tmp_path / "records"
    limited().save(path)
    plan, rng = (
        pd.read_csv(io.StringIO(run("calibrate", path, "--plan").out)),
        np.random.default_rng(1),
    )
    assert len(plan) == limited().population.points
    bridges(rng.normal(size=(3, 4)), plan.to_numpy()[:, 1:], rng).to_csv(data, index=False)
    assert run("calibrate", path, data, "-o", folder).code == 0
    assert len(list(folder.glob("*.bin"))) == 3
    result = run("calibrate", path, data, "-o", folder, "--max-error", NOISE, "--json")
    assert result.code == 1
    assert not list(folder.glob("*.bin"))
    for unit in json.loads(result.out)["units"]:
        assert unit["flag"] == "cannot be shown to meet the limit"
        assert NOISE < unit["error_bound"]["kpa"] < 0.4


def test_the_range_holds_units_that_were_not_characterised():
    new = characterised(7, units=500)
    assert trained().predict(new, return_status=True)[1].mean() < 0.005


def test_units_may_have_different_points():
    rng = np.random.default_rng(0)
    frames = [
        bridges(rng.normal(size=(1, 4)), rng.uniform([-20, 20], [85, 400], (30 + k, 2)), rng)
        for k in range(30)
    ]
    frame = pd.concat(each.assign(serial=f"U{k}") for k, each in enumerate(frames))
    model = rbfpso.train(frame, unit="serial")
    assert error_of_new_units(model, model.plan(8)[:, 1:], 0)[0] < 2 * NOISE


@pytest.mark.parametrize("seed", range(2))
def test_the_errors_printed_allow_for_what_three_temperatures_hide(seed):
    rng = np.random.default_rng(seed)
    grid = np.array([(t, p) for t in (-20, 32.5, 85) for p in np.linspace(20, 400, 9)])
    model = rbfpso.train(bridges(rng.normal(size=(20, 4)), grid, rng), unit="serial")
    real, found = error_of_new_units(model, model.plan(8)[:, 1:], seed)
    assert real < 2.5 * NOISE
    assert 0.7 < model.report.errors["points_8"][0] / real < 3
    assert 0.7 < rmse(found.expected_rmse) / real < 3


def test_the_summary_is_for_units_of_a_new_lot():
    """Five lots cannot show the twelve ways in which these curves differ from lot to lot."""
    rng, x = np.random.default_rng(0), np.linspace(-1, 1, 24)

    def lots(count):
        ripples = rng.normal(0, 0.01, (count, 12)) @ np.polynomial.legendre.legvander(x, 11).T
        return x + ripples.repeat(6, axis=0) + rng.normal(0, 1e-3, (6 * count, len(x)))

    units = np.arange(30).repeat(len(x))
    model = rbfpso.train(np.tile(x, 30)[:, None], lots(5).ravel(), unit=units, nodes=0)
    points = np.abs(model.plan(8)[:, :1] - x).argmin(axis=1)
    new, unit = lots(10), np.arange(60).repeat(8)
    readings = np.tile(x[points], 60)[:, None], new[:, points].reshape(-1, 1)
    weights = model.calibrator.calibrate(*readings, unit, 60).weights.repeat(len(x), axis=0)
    real = rmse(model.calibrator.predict(np.tile(x, 60)[:, None], weights)[:, 0] - new.ravel())
    assert 0.5 < model.report.errors["points_8"][0] / real < 2


@pytest.mark.parametrize("seed", range(2))
def test_a_straight_sensor_is_not_bent_by_a_log_until_it_fits_its_noise(seed):
    rng = np.random.default_rng(seed)
    celsius, ph = np.reshape(np.meshgrid(np.linspace(5, 60, 4), np.linspace(2, 12, 6)), (2, -1))
    u = rng.normal(size=(2, 30, 1))
    counts = rng.normal(2000 + 20 * u[0] + (ph - 7) * (200 + 4 * u[1]) * (celsius + 273) / 298, 0.5)
    x = np.column_stack([counts.ravel(), np.tile(celsius, 30)])
    model = rbfpso.train(x, np.tile(ph, 30), unit=np.arange(30).repeat(len(ph)))
    assert model.outputs[0].transform.linear
    assert model.parameters <= 8


def thermistors(traits, celsius, rng):
    """In a divider. `celsius` is [units, points]."""
    u, cold = traits.T[..., None], 1 / (celsius + 273.15) - 1 / 298.15
    ratio = np.exp(3950 * (1 + 0.01 * u[0]) * cold - 6e4 * cold**2 + 0.03 * u[1])
    return rng.normal(65000 * ratio / (1 + ratio) + 30 * u[2], 2).reshape(-1, 1)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    ("levels", "drift", "most"), [(3, 0, 6), (6, 0, 0.05), (6, 1, 0.1), (8, 0, 0.02)]
)
def test_the_error_between_few_set_points_is_small_and_as_printed(levels, drift, most, seed):
    rng, unit = np.random.default_rng(seed), np.arange(30)
    celsius = rng.normal(np.linspace(-20, 100, levels), drift, (30, levels))
    counts = thermistors(rng.normal(size=(30, 3)), celsius, rng)
    model = rbfpso.train(counts, celsius.ravel(), unit=unit.repeat(levels), seed=seed)
    traits, planned = rng.normal(size=(30, 3)), np.tile(model.plan(levels)[:, 1], (30, 1))
    readings = thermistors(traits, planned, rng), planned.reshape(-1, 1)
    found = model.calibrator.calibrate(*readings, unit.repeat(levels), 30)
    anywhere = rng.uniform(-20, 100, (30, 50))
    y = model.calibrator.predict(thermistors(traits, anywhere, rng), found.weights.repeat(50, 0))
    real = rmse(y[:, 0] - anywhere.ravel())
    assert real < most
    assert 1 / 3 < model.report.errors[f"points_{levels}"][0] / real < 3.5
    assert 1 / 3 < rmse(found.expected_rmse) / real < 3.5


def test_glitches_and_a_faulty_unit_are_set_aside_in_characterisation():
    frame = characterised(0)
    frame.loc[100, "counts"], frame.loc[300, "kpa"] = 65535, frame.kpa[300] + 3
    faulty = frame.serial == "020"
    frame.loc[faulty, "counts"] += 60 * np.sin(frame.kpa[faulty] / 40)
    model = rbfpso.train(frame, unit="serial")
    assert set(model.report.wild_rows) == {101, 301, *(np.flatnonzero(faulty) + 1)}
    assert "'020'" in model.report.notes[0]


@pytest.mark.parametrize(("ripple", "within_128_bytes"), [(0, True), (1, False)])
def test_two_targets_share_128_bytes_unless_that_doubles_their_error(ripple, within_128_bytes):
    rng, (a, b) = np.random.default_rng(0), np.mgrid[-1:1:9j, -1:1:9j].reshape(2, -1)
    surfaces = [a + 0.3 * b**2, b - 0.2 * a * b] + ripple * np.sin([2 * a + b, a - 2 * b])
    y = surfaces.T * rng.normal(1, 0.02, (12, 1, 2)) + rng.normal(0, 1e-3, (12, len(a), 2))
    x, unit = np.tile(np.c_[a, b], (12, 1)), np.arange(12).repeat(len(a))
    model = rbfpso.train(x, y.reshape(-1, 2), unit=unit, nodes=0)
    assert (RecordFormat(model).size <= 128) == within_128_bytes
    assert max(model.report.errors["points_12"]) < 4e-3


def test_validation_units_give_the_errors():
    other = characterised(5, units=10)
    model = rbfpso.train(characterised(0, 16), unit="serial", validation=other, nodes=0)
    assert model.report.errors["validation"][0] == pytest.approx(
        rmse(model.predict(other) - other.kpa)
    )
    assert model.report.errors["points_8"][0] < 2 * NOISE
    with pytest.raises(RbfpsoError, match="needs the column 'serial'"):
        rbfpso.train(characterised(0, 4), unit="serial", validation=other.drop(columns="serial"))


@pytest.mark.parametrize("size", [{"nodes": 2}, {"max_params": 9}])
def test_sizes_are_kept_to(size):
    model = rbfpso.train(characterised(0, 6), unit="serial", **size)
    assert model.nodes == 2 if "nodes" in size else model.parameters <= 9


@pytest.mark.parametrize(
    "option",
    [
        {"goal": 1},
        {"increasing": "counts"},
        {"method": "ols"},
        {"mcu": "avr"},
        {"lags": {"kpa": [1]}},
    ],
    ids=str,
)
def test_what_cannot_be_combined_is_refused(option):
    with pytest.raises(RbfpsoError, match="--unit"):
        rbfpso.train(characterised(0, 3), unit="serial", **option)


@pytest.fixture
def line(tmp_path):
    """The model's path, and five new units at its planned points."""
    trained().save(tmp_path / "model.json")
    rng = np.random.default_rng(1)
    return tmp_path / "model.json", bridges(rng.normal(size=(5, 4)), trained().plan(8)[:, 1:], rng)


def test_records_give_the_answers_of_model_calibrate(run, line, tmp_path):
    (path, frame), data, folder = line, tmp_path / "line.csv", tmp_path / "records"
    frame.to_csv(data, index=False)
    assert run("calibrate", path, "--plan", 3).out.splitlines()[0] == "counts,celsius,kpa"
    assert run("calibrate", path, data, "-o", folder).code == 0
    assert (folder / "003.bin").stat().st_size <= 128
    (folder / "004.bin").unlink()
    result = run("predict", path, data, "--units", folder, "-o", tmp_path / "out.csv")
    answers, own = pd.read_csv(tmp_path / "out.csv"), frame.serial == "003"
    assert list(answers) == ["kpa", "status"]
    expected = rbfpso.load(path).calibrate(frame[own], frame.kpa[own]).predict(frame[own])
    np.testing.assert_allclose(answers.kpa[own], expected, atol=1e-3)
    assert (answers.status[frame.serial == "004"] == 2).all()
    assert "'004'" in result.err
    scores = json.loads(run("evaluate", path, data, "--units", folder, "--json").out)
    assert scores["outputs"]["kpa"]["rmse"] < NOISE


def test_a_flagged_unit_loses_its_record_unless_forced(run, line, tmp_path):
    (path, frame), data, folder = line, tmp_path / "line.csv", tmp_path / "records"
    frame.to_csv(data, index=False)
    run("calibrate", path, data, "-o", folder)
    frame.loc[10, "kpa"] += 2
    frame.loc[frame.serial == "002", "counts"] += 1300
    frame.loc[frame.serial == "003", "kpa"] = np.nan
    frame.to_csv(data, index=False)
    result = run("calibrate", path, data, "-o", folder, "--json")
    flags = {unit["unit"]: unit["flag"] for unit in json.loads(result.out)["units"]}
    assert result.code == 1
    assert flags["001"] == "bad reading in data row 11"
    assert "unlike" in flags["002"]
    assert flags["003"] == "no complete reading"
    assert sorted(file.name for file in folder.iterdir()) == ["000.bin", "004.bin", "report.csv"]
    assert run("calibrate", path, data, "-o", folder, "--force").code == 1
    assert (folder / "001.bin").exists()
    with pytest.warns(UserWarning, match="row 3"):
        trained().calibrate(frame[8:16], frame.kpa[8:16])


def test_names_stay_text(run, line, tmp_path):
    (path, frame), names = line, ["../up", "=1+1", "007", "NUL", "é" * 300]
    frame.assign(serial=np.repeat(names, 8)).to_csv(data := tmp_path / "line.csv", index=False)
    assert run("calibrate", path, data, "-o", tmp_path / "records").code == 0
    assert len(list((tmp_path / "records").glob("*.bin"))) == len(names)
    assert [record_name(name) for name in names[::2][:2]] == ["%2E.%2Fup.bin", "007.bin"]
    assert "\n'=1+1," in (tmp_path / "records/report.csv").read_text("utf-8")
    assert "0 left out" in run("evaluate", path, data, "--units", tmp_path / "records").out


def test_a_damaged_or_foreign_record_is_refused():
    form = RecordFormat(trained())
    record = form.encode(trained().calibrator.typical)
    for damaged in (record[:-1], b"", bytes(len(record)), record[:9] + b"?" + record[10:]):
        with pytest.raises(RbfpsoError, match="damaged"):
            form.decode(damaged)
    with pytest.raises(RbfpsoError, match="another model"):
        RecordFormat(trained(1)).decode(record)


def test_a_population_of_the_wrong_size_is_refused(line):
    tree = json.loads(line[0].read_text())
    tree["population"]["spreads"][0]["noise"].pop()
    line[0].write_text(json.dumps(tree))
    with pytest.raises(RbfpsoError, match="population"):
        rbfpso.load(line[0])


@cache
def ordinary():
    rng = np.random.default_rng(0)
    frame = bridges(np.zeros((1, 4)), rng.uniform([-20, 20], [85, 400], (150, 2)), rng)
    return rbfpso.train(frame.drop(columns="serial"), nodes=0, jobs=1)


@pytest.mark.parametrize("drift", [(0, 0, 0, 0), (1, 0, 0, 0), (0.5, 0, -1, 0)], ids=str)
def test_an_ordinary_model_is_corrected_by_a_few_rows(drift):
    rng = np.random.default_rng(1)
    frame = bridges(np.array([drift]), rng.uniform([-20, 40], [85, 380], (300, 2)), rng)
    new = ordinary().calibrate(frame[:12], frame.kpa[:12])
    real = rmse(new.predict(frame) - frame.kpa)
    assert real < max(1.5 * NOISE, rmse(ordinary().predict(frame) - frame.kpa) / 20)
    assert 0.4 < new.report.errors["validation"][0] / real < 4
    assert new.parameters == ordinary().parameters


def test_a_corrected_model_drops_its_guarantees(run, tmp_path):
    promise = {"max_error": 1.0, "worst_error": 0.2, "increasing": ("counts",)}
    replace(ordinary(), outputs=(replace(ordinary().outputs[0], **promise),)).save(tmp_path / "m")
    characterised(0, 1)[::5].to_csv(tmp_path / "rows.csv", index=False)
    result = run("calibrate", tmp_path / "m", tmp_path / "rows.csv", "-o", tmp_path / "new.json")
    [output] = rbfpso.load(tmp_path / "new.json").outputs
    assert (output.max_error, output.worst_error, output.increasing) == (None, None, ())
    assert "no longer guaranteed" in result.out
    assert "--unit" in run("calibrate", tmp_path / "m", "--plan", 3).err


@pytest.mark.parametrize("weight", [1e12, 3e38])
def test_a_huge_weight_in_the_file_gives_no_traceback(run, tmp_path, weight):
    tree = json.loads((Path(__file__).parent / "fixtures/version2_table.json").read_text())
    (tmp_path / "sound.json").write_text(json.dumps(tree))
    tree["network"]["nodes"][1]["weights"][0] = weight
    (tmp_path / "huge.json").write_text(json.dumps(tree))
    model = rbfpso.load(tmp_path / "sound.json")
    x = random_rows(model, 12)
    rows = pd.DataFrame(np.hstack([x, model.forward(x)[0]]))
    rows.to_csv(tmp_path / "rows.csv", header=model.input_names + model.output_names, index=False)
    result = run("calibrate", tmp_path / "huge.json", tmp_path / "rows.csv", "-o", tmp_path / "new")
    assert result.code == 2
    assert not (tmp_path / "new").exists()


def test_a_version_1_file_is_corrected(tmp_path):
    model = rbfpso.load(Path(__file__).parent / "fixtures/version1_every_stage.json")
    x = np.random.default_rng(0).uniform(
        *np.transpose([c.range for c in model.inputs]), (60, len(model.inputs))
    )
    y = model.predict(x) + 0.2 * model.spans
    model.calibrate(x[:20], y[:20]).save(tmp_path / "new.json")
    assert rmse((rbfpso.load(tmp_path / "new.json").predict(x) - y) / model.spans) < 0.02
