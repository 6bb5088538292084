"""Equations, workbooks and maps: each is evaluated as its reader would, against Python."""

import csv
import io
import math
import re
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import openpyxl
import pytest
from networks import CURVED_KINDS, curved_model, mixed_model, random_model, random_plant
from plants_with_states import state_space
from scipy.interpolate import RegularGridInterpolator
from toolchains import require_tools

from rbfpso import RbfpsoError
from rbfpso.exporters import to_formula, to_map, to_xlsx
from rbfpso.model import Curve, Input, Model, Network, Output
from rbfpso.model.scaling import Pin

STATIC = {f"mixed {seed}": mixed_model(seed) for seed in range(8)}
STATIC |= {kind: curved_model(kind) for kind in CURVED_KINDS}
STATIC["many inputs"] = random_model(0, inputs=40, nodes=2, linear=True, features=2)
PLANTS = {
    "lags": random_plant(0, {"u": [0, 3], "y": [1, 2]}, linear=True, degree=2),
    "series": random_plant(1, {"y": [1, 2], "z": [1]}, outputs=("y", "z")),
    "states": state_space([[0.8, 0.1], [-0.2, 0.7]], [[1], [0.5]], [[1, -1]], 0.2),
}
NAMES = ["=1+1", '<b>&"a" - b\x07', "z0", "status"]


def renamed(model, names):
    columns = [
        replace(c, name=name)
        for c, name in zip((*model.inputs, *model.outputs), names, strict=True)
    ]
    return replace(model, inputs=tuple(columns[:-1]), outputs=(columns[-1],))


def rows_for(model, count):
    """Some are past the inputs' limits, and angles are in other turns."""
    low, high = np.array([column.range for column in model.inputs]).T
    shares = np.random.default_rng(0).uniform(0, 1, (count, len(low)))
    shares[count // 2 :] = 5 * shares[count // 2 :] - 2
    return low + (high - low) * shares


def drivers_for(plant, count):
    ranges = {lag.column: c.range for lag, c in zip(plant.dynamics.lags, plant.inputs, strict=True)}
    low, high = np.reshape([ranges[name] for name in plant.given_names], (-1, 2)).T
    return np.random.default_rng(0).uniform(low, high, (count, len(low)))


def assert_same(model, answers, python):
    assert np.abs(model.errors(answers, python) / model.spans_at(python)).max() < 1e-7


def computed(text, values):
    """Run the printed steps on a dictionary of the columns' values, as a reader would by hand."""
    known = {"ln": math.log, "exp": math.exp, "atan2": math.atan2, "mod": lambda a, b: a % b}
    for step in re.findall(r"^[^# ].*(?:\n .*)*", text.replace("^", "**"), re.M):
        if table := re.match(r"(\w+) = (.*), where d = (.*) - origin\n.*\n", step):
            argument = eval(table[3], known, values)
            pieces = np.loadtxt(step[table.end() :].splitlines())
            _, origin, *c = pieces[pieces[:, 0] <= argument][-1]
            names = dict(zip(("c0", "c1", "c2", "c3"), c, strict=True))
            values[table[1]] = eval(table[2], names | {"d": argument - origin})
        else:
            exec(step.replace("\n", " "), known, values)
    return values


@pytest.mark.parametrize("kind", STATIC)
def test_the_formula_gives_the_models_answers(kind):
    model = STATIC[kind]
    text, x = to_formula(model), rows_for(model, 20)
    results = [computed(text, dict(zip(model.input_names, row, strict=True))) for row in x]
    answers = [[each[name] for name in model.output_names] for each in results]
    assert_same(model, np.array(answers), model.forward(x)[0])


@pytest.mark.parametrize("kind", PLANTS)
def test_the_formula_of_a_plant_gives_its_free_run(kind):
    plant, warmup = PLANTS[kind], 3
    u = drivers_for(plant, 30)
    values = {column.name: [column.offset] * (warmup + 30) for column in plant.flat.outputs}
    values |= {name: [*u[[0] * warmup, i], *u[:, i]] for i, name in enumerate(plant.given_names)}
    for t in range(warmup, warmup + 30):
        computed(to_formula(plant), values | {"t": t})
    answers = np.transpose([values[name][warmup:] for name in plant.output_names])
    assert_same(plant, answers, plant.start(u, np.empty((0, len(plant.outputs)))).advance(u)[0])


def test_a_name_that_could_be_mistaken_is_quoted(run, tmp_path):
    renamed(random_model(0, 3, 1), NAMES).save(tmp_path / "model.json")
    text = run("export", tmp_path / "model.json", "--formula").out
    assert 'max("=1+1", ' in text
    assert 'z2 = (min(max("z0", ' in text
    assert '"<b>&\\"a\\" - b\\u0007"' in text
    assert list(tmp_path.iterdir()) == [tmp_path / "model.json"]


@pytest.fixture(scope="module")
def recalculated(tmp_path_factory):
    """Each model, the rows typed into its workbook, and the first sheet as LibreOffice has it."""
    require_tools("soffice")
    folder, typed = tmp_path_factory.mktemp("workbooks"), {}
    for kind, model in (STATIC | PLANTS | {"names": renamed(random_model(0, 3, 1), NAMES)}).items():
        book = openpyxl.load_workbook(io.BytesIO(to_xlsx(model)))
        x = drivers_for(model, 60) if model.dynamics else rows_for(model, 20)
        for (row, place), value in np.ndenumerate(x):
            book["Model"].cell(2 + row, 1 + place, value)
        if kind == "names":
            book["Model"]["A22"] = None
        book.save(folder / f"{kind}.xlsx")
        typed[kind] = model, x
    profile = f"-env:UserInstallation={(folder / 'profile').as_uri()}"
    convert = ["soffice", profile, "--headless", "--convert-to", "xlsx", "--outdir", "done"]
    subprocess.run([*convert, *folder.glob("*.xlsx")], cwd=folder, check=True, capture_output=True)
    books = {k: openpyxl.load_workbook(folder / f"done/{k}.xlsx", data_only=True) for k in typed}
    return {kind: (*typed[kind], list(book["Model"].values)) for kind, book in books.items()}


@pytest.mark.parametrize("kind", [*STATIC, *PLANTS, "names"])
def test_a_spreadsheet_computes_the_models_answers(recalculated, kind):
    model, x, (_, *rows) = recalculated[kind]
    results = [row[x.shape[1] :][: len(model.outputs) + 1] for row in rows[: len(x)]]
    if model.dynamics:
        python, status = model.start(x, np.empty((0, len(model.outputs)))).advance(x)
    else:
        python, status = model.forward(x)
    assert_same(model, np.array(results)[:, :-1], python)
    assert [row[-1] for row in results] == status.tolist()


def test_a_workbooks_names_stay_text_and_an_empty_input_has_no_answer(recalculated):
    rows = recalculated["names"][2]
    assert rows[0][:5] == ("=1+1", '<b>&"a" - b ', "z0", "status", "status_")
    assert rows[21][3:5] == ("#N/A", 2)


def test_a_workbook_is_reproducible_and_within_excels_limit():
    model = random_model(0, inputs=64, nodes=2, linear=True, degree=4)
    assert to_xlsx(model) == to_xlsx(model)
    sheet = openpyxl.load_workbook(io.BytesIO(to_xlsx(model)))["Model"]
    assert max(len(str(cell.value)) for cell in sheet[2]) < 8192


def smooth_map():
    inputs = Input.spanning("load", 0, 100), Input.spanning("rpm", 1000, 6000)
    weights = np.array([[0.2], [1.0], [-0.6], [0.3], [-0.8]])
    network = Network.polynomial(2, ((0,), (0, 0), (0, 1), (1, 1)), weights)
    return Model(inputs, (Output("torque", (0, 200), 100.0, 50.0),), network)


def test_a_map_beats_the_sampled_one_and_states_its_real_error(run, tmp_path):
    model, axes = smooth_map(), ([0, 20, 50, 100], [1000, 2500, 4000, 5000, 6000])
    model.save(tmp_path / "engine.json")
    options = "--map", "LOAD=0,20,50,100", "--map", "rpm=1000,2500,4000,5000,6000"
    for _ in range(2):  # the second replaces the first
        result = run("export", tmp_path / "engine.json", *options)
        assert result.code == 0
    top, *rows = csv.reader((tmp_path / "engine.map.csv").read_text().splitlines())
    side, matrix = np.hsplit(np.array(rows, float), [1])
    assert (side.ravel().tolist(), list(map(float, top[1:]))) == axes

    x = np.random.default_rng(0).uniform([0, 1000], [100, 6000], (20_000, 2))
    corners = np.stack(np.meshgrid(*axes, indexing="ij"), axis=2).reshape(-1, 2)
    tables = matrix, model.predict(corners).reshape(matrix.shape)
    fitted, sampled = (RegularGridInterpolator(axes, t)(x) - model.predict(x) for t in tables)
    rms, worst = map(float, re.search(r"by (\S+) RMS, and by (\S+) at", result.err).groups())
    assert rms == pytest.approx(np.sqrt(np.mean(fitted**2)), rel=0.03)
    assert np.abs(fitted).max() <= worst < 1.1 * np.abs(fitted).max()
    assert rms < 0.5 * np.sqrt(np.mean(sampled**2))


def test_a_promised_worst_error_makes_the_map_minimax():
    """The best straight line for x² on ±1 misses by 1/2, and that of least squares by 2/3."""
    network = Network.polynomial(1, ((0, 0),), np.array([[0.0], [1.0]]))
    for promise, worst in ((None, 2 / 3), (0.1, 1 / 2)):
        output = Output("y", (0, 1), 0.0, 1.0, max_error=promise)
        found = to_map(Model((Input.spanning("x", -1, 1),), (output,), network), {"x": [-1, 1]})
        assert found.worst[0] == pytest.approx(worst, rel=0.03)


def test_a_map_keeps_the_models_direction_bounds_and_pins():
    knee = Curve.through(0, np.array([-1, -0.1, 0.1, 1]), np.array([0, 0.01, 0.99, 1]))
    network = Network.polynomial(1, ((1,),), np.array([[0.0], [1.0]]), (knee,))
    output = Output("y", (0, 1), 0.0, 1.0, bounds=(0.0, 1.0), pins=(Pin((0.5,), 0.9944),))
    model = Model((Input.spanning("x", -1, 1),), (output,), network)
    [table] = to_map(model, {"x": [-1, -0.6, -0.3, 0.3, 0.5, 1]}).values
    assert (np.diff([0, *table, 1]) >= 0).all()
    assert table[4] == pytest.approx(model.predict([[0.5]])[0], rel=1e-6)


def test_a_map_of_an_angle_has_no_jump_and_closes_its_turn():
    found = to_map(curved_model("encoder"), {"x1": np.linspace(0, 16384, 33)})
    assert found.values[0, 0] - found.values[0, -1] == pytest.approx(360, abs=1e-3)
    assert found.worst[0] < 0.03
    assert found.worst_in_range[0] < 0.03


def test_breakpoints_far_beyond_the_range_do_not_hide_the_error_within_it():
    found, load = to_map(smooth_map(), {"load": [0, 1e5], "rpm": [2000]}), np.linspace(0, 100, 999)
    python = smooth_map().predict(np.column_stack([load, np.full(999, 2000)]))
    real = np.abs(np.interp(load, [0, 1e5], found.values[0]) - python).max()
    assert found.worst[0] == pytest.approx(real, rel=0.01)


def test_a_map_holds_other_inputs_and_says_where_it_stops_short():
    found = to_map(smooth_map(), {"rpm": [2000, 3000, 4000], "load": [50]})
    assert found.values[0] == pytest.approx(
        smooth_map().predict([[50, r] for r in (2e3, 3e3, 4e3)]), abs=2
    )
    assert found.text().startswith("rpm,torque (map)\n2000,")
    assert "do not span" in found.notes()[1]


@pytest.mark.parametrize(
    ("model", "breakpoints", "cause"),
    [
        (smooth_map(), {"load": [0, 100]}, "'rpm' too"),
        (smooth_map(), {"load": [50, 0], "rpm": [2000]}, "that rise"),
        (smooth_map(), {"load": [50], "rpm": [2000]}, "one or two inputs"),
        (smooth_map(), {"load": [200, 300], "rpm": [2000]}, "outside the training range"),
        (PLANTS["lags"], {"u": [0, 1]}, "without lags"),
        (STATIC["sine_and_cosine"], {"x1": [300, 3700], "x2": [350, 3800]}, "round a point"),
    ],
)
def test_what_a_map_cannot_hold_is_refused(model, breakpoints, cause):
    with pytest.raises(RbfpsoError, match=cause):
        to_map(model, breakpoints)


def test_the_command_refuses_a_plants_map_for_its_lags(run, tmp_path):
    PLANTS["lags"].save(tmp_path / "plant.json")
    assert "without lags" in run("export", tmp_path / "plant.json", "--map", "u=0,1").err


@pytest.mark.parametrize("form", ["--formula", "--xlsx", "--map=load=0,100 --map=rpm=2000"])
def test_an_export_replaces_its_own_file_and_no_other(run, tmp_path, monkeypatch, form):
    monkeypatch.chdir(tmp_path)
    smooth_map().save("model.json")
    Path("data").write_text("load,torque\n1,2\n")
    codes = [run("export", "model.json", *form.split(), "-o", f).code for f in ("a", "a", "data")]
    assert codes == [0, 0, 2]
