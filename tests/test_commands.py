"""train, predict, evaluate and info, as a user runs them."""

import csv
import io
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import rbfpso
from rbfpso.data.reading import Reading
from rbfpso.evaluate.binding import read_for_model
from rbfpso.evaluate.plots import draw

EXAMPLES = Path(__file__).parent.parent / "examples"
SENSOR, HEATER = EXAMPLES / "pressure_sensor.csv", EXAMPLES / "heater_log.csv"
QUICK = ("--method", "ols", "--nodes", 5)
COMMAND = (sys.executable, "-m", "rbfpso")


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def sensor(tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / "sensor.json"
    rbfpso.train(SENSOR, method="ols", max_nodes=6).save(path)
    return path


@pytest.fixture(scope="module")
def heater(tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / "heater.json"
    rbfpso.train(HEATER, method="ols", lags={"power_w": [4], "temperature_c": [1, 2]}).save(path)
    return path


def test_train_says_what_it_read(run):
    table = pd.read_csv(SENSOR).astype(object).assign(who="Ann")
    table.iloc[3, 0] = "FAULT"
    table.to_csv("data.csv")
    result = run("train", "data.csv", *QUICK)
    assert result.code == 0
    for words in [
        "399 rows used, 1 left out",
        "Inputs   bridge_counts, temperature_c",
        "Targets  pressure_kpa",
        "Unnamed: 0 (an index)",
        "who (text, such as 'Ann')",
        "'bridge_counts' has text, such as 'FAULT', in 1",
        "5 RBF nodes",
        "linear fit",
    ]:
        assert words in result.out
    quiet = run("train", "data.csv", *QUICK, "--quiet")
    assert not quiet.out
    assert "skipped who" in quiet.err


def test_another_form_on_standard_input_gives_the_same_model(run):
    run("train", SENSOR, *QUICK, "-o", "plain.json")
    text = "Bench 3\r\n" + SENSOR.read_text().replace(",", ";").replace(".", ",")
    subprocess.run(
        [*COMMAND, "train", "-", *map(str, QUICK)], input=text.encode("utf-16"), check=True
    )
    piped, plain = (json.loads(Path(name).read_bytes()) for name in ("model.json", "plain.json"))
    assert piped["report"].pop("sources") != plain["report"].pop("sources")  # other bytes were read
    assert piped == plain


def test_a_missed_goal_saves_the_best_and_says_how_close(run):
    result = run("train", SENSOR, "--method", "ols", "--goal", "PRESSURE_KPA=1e-6", "--json")
    reached = json.loads(result.out)["errors"]["validation"]["pressure_kpa"]
    assert result.code == 1
    assert f"reached {reached:.4g}, against a goal of 1e-06" in result.err
    assert rbfpso.load("model.json").report.goal_met is False


def test_lags_are_parsed_and_ordered_as_in_the_file(run):
    lags = ("--lags", "temperature_c=2,1", "--lags", "power_w=0,4-5")
    result = json.loads(run("train", HEATER, *QUICK, *lags, "--json").out)
    delays = ["power_w[t]", "power_w[t-4]", "power_w[t-5]"]
    assert result["inputs"] == [*delays, "temperature_c[t-1]", "temperature_c[t-2]"]
    assert result["dynamics"]["sample_period"] == 2
    assert not result["importance"]
    summary = " ".join(run("info", "model.json").out.split())
    assert "a linear model" in summary
    assert "power_w 0,4-5 2.3 to 58 temperature_c 1-2 " in summary


def test_predict_gives_one_row_for_each_with_its_status(run, sensor):
    Path("new.csv").write_text("TEMPERATURE_C,bridge_counts\n20,8000\n20,1e6\n,8000\nERR,ERR\n")
    rows = list(csv.reader(io.StringIO(run("predict", sensor, "new.csv").out)))
    inside, outside = rbfpso.load(sensor).predict([[8000, 20], [1e6, 20]])
    assert rows[0] == ["pressure_kpa", "status"]
    assert [row[1] for row in rows[1:]] == ["0", "1", "2", "2"]
    assert [float(row[0]) for row in rows[1:3]] == pytest.approx([inside, outside], rel=1e-12)
    assert rows[3][0] == rows[4][0] == ""


def test_one_column_does_not_serve_two_inputs_that_differ_in_case(run):
    pd.read_csv(SENSOR).set_axis(["V", "v", "p"], axis=1).to_csv("data.csv", index=False)
    run("train", "data.csv", *QUICK)
    assert run("predict", "model.json", "data.csv").code == 0
    Path("new.csv").write_text("V,w\n8000,20\n")
    assert "a column for each of 'V' and 'v'" in run("predict", "model.json", "new.csv").err


def test_a_model_remembers_the_code_for_no_value(run):
    run("train", SENSOR, *QUICK, "--missing", -200)
    Path("new.csv").write_text("bridge_counts,temperature_c\n8000,-200\n")
    assert run("predict", "model.json", "new.csv").out.endswith("\n,2\n")


def test_evaluate_scores_what_predict_gives(run, sensor):
    run("predict", sensor, SENSOR, "-o", "out.csv")
    measured = pd.read_csv(SENSOR)["pressure_kpa"]
    error = pd.read_csv("out.csv")["pressure_kpa"] - measured
    result = json.loads(run("evaluate", sensor, SENSOR, "--json").out)
    assert result["rows"] == 400
    assert result["outputs"]["pressure_kpa"] == pytest.approx(
        {
            "rmse": np.sqrt(np.mean(error**2)),
            "max_error": error.abs().max(),
            "r2": 1 - np.mean(error**2) / measured.var(ddof=0),
        }
    )


def test_a_free_run_needs_measurements_only_for_its_warm_up(run, heater):
    log = pd.read_csv(HEATER)
    log.loc[10:, "temperature_c"] = None
    log.to_csv("future.csv", index=False)
    free = ("--simulate", "--warmup", 10)
    whole = run("predict", heater, HEATER, *free).out
    assert run("predict", heater, "future.csv", *free).out == whole
    assert whole.splitlines().count(",2") == 10
    assert json.loads(run("evaluate", heater, HEATER, *free, "--json").out)["rows"] == 1190


def test_info_has_the_promised_keys(run, sensor):
    info, model = json.loads(run("info", sensor, "--json").out), rbfpso.load(sensor)
    assert info["inputs"] == ["bridge_counts", "temperature_c"]
    assert info["outputs"] == ["pressure_kpa"]
    assert (info["method"], info["nodes"], info["parameters"]) == (
        "ols",
        model.nodes,
        model.parameters,
    )


def test_names_stay_text_on_a_terminal_in_a_spreadsheet_and_in_a_plot(run):
    table = pd.read_csv(SENSOR).set_axis(["a\x07\u202e", "$b^{$, c", "=1+1"], axis=1)
    table.to_csv("data.csv", index=False)
    summary = run("train", "data.csv", *QUICK, "--ignore", "$b^{$, c").out
    assert "a\\x07\\u202e" in summary
    assert summary.isascii()
    run("train", "data.csv", *QUICK)
    assert run("predict", "model.json", "data.csv").out.startswith("'=1+1,status\n")
    assert run("evaluate", "model.json", "data.csv", "--plot", "fit.png").code == 0
    assert Path("fit.png").read_bytes().startswith(b"\x89PNG")


def test_the_figure_has_the_panels_of_its_kind_of_model(sensor, heater):
    def labels(path, data):
        model = rbfpso.load(path)
        figure = draw(model, read_for_model(model, data, Reading()))
        return " ".join(axes.get_title() + axes.get_xlabel() for axes in figure.axes)

    static, dynamic = labels(sensor, SENSOR), labels(heater, HEATER)
    for words in ("against measured", "Residuals", "against size", "bridge_counts"):
        assert words in static
    assert "Free run" in dynamic
    assert "Autocorrelation" in dynamic


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        ("train none.csv", "none.csv: No such file"),
        ("train short.csv", "too few rows"),
        ("train data.csv --target flow", "no column is named 'flow'"),
        ("train data.csv --nodes 129", "0 to 128"),
        ("train data.csv --nodes many", "not a valid integer"),
        ("train data.csv --goal low", "--goal is like"),
        ("train data.csv --goal pressure_kpa=1 --goal pressure_kpa=2", "two values"),
        ("train data.csv --lags pressure_kpa=3-1", "lags must rise"),
        ("train data.csv --lags 1-3", "--lags is like"),
        ("train data.csv -o ./data.csv", "also an input"),
        ("train data.csv -o link.csv", "also an input"),
        ("train data.csv -o none/model.json", "no folder"),
        ("predict model.json data.csv -o model.json", "also an input"),
        ("predict model.json short.csv -o out.csv", "no column is named 'bridge_counts'"),
        ("predict model.json data.csv --simulate", "--lags"),
        ("predict data.csv model.json", "data.csv is not a model file"),
        ("evaluate model.json data.csv --plot fit.doc", ".png"),
        ("frobnicate", "No such command"),
    ],
)
def test_bad_input_gets_one_line_and_changes_no_file(run, sensor, args, cause):
    files = {"data.csv": SENSOR.read_bytes(), "model.json": sensor.read_bytes()}
    for name, content in (files | {"short.csv": b"x,y\n1,2\n"}).items():
        Path(name).write_bytes(content)
    Path("link.csv").symlink_to("data.csv")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    result = run(*args.split())
    assert (result.code, result.out, result.err.count("\n")) == (2, "", 1)
    assert cause in result.err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_ctrl_c_leaves_no_file(run, sensor, monkeypatch):
    def interrupt(*args):
        raise KeyboardInterrupt

    monkeypatch.setattr(rbfpso.Model, "forward", interrupt)
    result = run("predict", sensor, SENSOR, "-o", "out.csv")
    assert (result.code, result.err) == (130, "rbfpso: interrupted\n")
    assert not list(Path().iterdir())


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_a_full_disk_gets_one_line(sensor):
    with Path("/dev/full").open("wb") as full:
        result = subprocess.run([*COMMAND, "info", sensor], stdout=full, stderr=subprocess.PIPE)
    assert (result.returncode, result.stderr) == (2, b"rbfpso: No space left on device\n")


def test_a_closed_pipe_is_silent(sensor):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*COMMAND, "predict", sensor, SENSOR], **pipes) as process:
        process.stdout.close()
        assert process.stderr.read() == b""
    assert process.returncode == 141


@pytest.mark.parametrize("name", ["", "train", "predict", "evaluate", "info", "export", "verify"])
def test_every_help_has_an_example(run, name):
    assert f"rbfpso {name}" in run(*name.split(), "--help").out.partition("Example")[2]


@pytest.mark.parametrize(("args", "library"), [("--help", "numpy"), ("info", "pandas")])
def test_a_quick_command_imports_no_heavy_library(sensor, args, library):
    command = [sys.executable, "-X", "importtime", "-m", "rbfpso", args, sensor]
    assert library not in subprocess.run(command, capture_output=True, text=True, check=True).stderr
