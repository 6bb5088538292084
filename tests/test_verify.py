"""`rbfpso verify` passes true exports, and fails stale and edited ones."""

import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
from networks import curved_model, mixed_model, random_model, random_plant, random_rows
from toolchains import require_target

from rbfpso.exporters import to_c, to_onnx
from rbfpso.exporters.verify import CHIPS
from rbfpso.exporters.verify.steps import RUNS, STEPS, feedback_gain
from rbfpso.model import LOGARITHM, Budget, Dynamics, Input, Lag, Model, Network, Output, load

MODEL = random_model(5, inputs=3, outputs=2, linear=True, pruned=True, features=3, logs=True)
PLANT = random_plant(1, {"u": [0, 2], "y": [1, 3], "v": [1], "w": [2]}, ("y", "w"), linear=True)
ALL_CHIPS = [word for chip in CHIPS for word in ("--mcu", chip)]


@pytest.fixture
def verify(run, tmp_path, monkeypatch):
    """Runs the command on a model; each keyword is an option and the content of its file."""
    require_target("host")
    monkeypatch.chdir(tmp_path)

    def run_verify(model, *options, **files):
        for chip in set(options) & set(CHIPS):
            require_target(chip)
        model.save("model.json")
        for option, content in files.items():
            if isinstance(content, onnx.ModelProto):
                content = content.SerializeToString()
            (tmp_path / option).write_bytes(
                content.encode() if isinstance(content, str) else content
            )
            options += (f"--{option}", option)
        return run("verify", "model.json", *options)

    return run_verify


def checks(result, exit_code=0):
    assert result.code == exit_code, result.out + result.err
    return {(c["export"], c["test"]): c for c in json.loads(result.out)["checks"]}


def failures(result):
    return {key for key, check in checks(result, 1).items() if check["fault"]}


def decimals(model):
    """About five digits across each column's range."""
    names = [lag.column for lag in model.dynamics.lags] if model.dynamics else model.input_names
    pairs = zip([*names, *model.output_names], model.inputs + model.outputs, strict=True)
    return {name: max(0, 5 - int(np.log10(np.ptp(column.range)))) for name, column in pairs}


def csv(names, rows):
    return "\n".join(",".join(map(str, row)) for row in [names, *rows.tolist()])


def nudged(model):
    """The model as another training run might leave it: the same columns, other weights."""
    return replace(model, network=replace(model.network, weights=1.02 * model.network.weights))


def first_order(pole):
    """y(t) = pole · y(t−1), with one idle node."""
    lag, one = Lag("y", 1), np.ones((1, 1))
    network = Network(0 * one, one, 0 * one, np.zeros(1)).with_linear(pole * one)
    output = Output("y", (-1.0, 1.0), 0.0, 1.0)
    return Model((Input.spanning(lag.name, -1, 1),), (output,), network, Dynamics((), (lag,)))


def test_a_fresh_export_passes_on_every_kind_of_input(verify):
    data = csv(MODEL.input_names, random_rows(MODEL, 30))
    found = checks(verify(MODEL, "--json", data=data))
    for export in ("float C on host", "ONNX"):
        for kind in ("in range", "near centres", "edge", "far", "non-finite", "data"):
            assert found[export, kind]["difference"] <= found[export, kind]["tolerance"] == 1e-5
        assert found[export, "data"]["rows"] == 30


def test_differences_are_also_given_in_the_targets_units(verify):
    model = random_model(0, 2, 0, linear=True)
    [column] = model.outputs
    moved = replace(model.network, bias=model.network.bias + 0.01)
    header = to_c(replace(model, network=moved))
    check = checks(verify(model, "--json", header=header), 1)["float C on host", "in range"]
    assert check["column"] == column.name
    assert check["difference_in_units"] == pytest.approx(0.01 * column.scale, rel=0.02)
    assert check["tolerance_in_units"] == pytest.approx(1e-5 * column.span)
    assert f"{check['difference_in_units']:.2g} of " in verify(model, header=header).out


def test_an_angle_differs_the_short_way_round_but_must_be_in_its_turn(verify):
    curved_model("encoder").save("encoder.json")
    model = load("encoder.json")

    def failed(degrees):
        header = f"""{to_c(model)}
            static int turned(int status, float *y) {{ y[0] -= {degrees}f; return status; }}
            #define model_predict(x, y) turned(model_predict(x, y), y)"""
        return {test for _, test in failures(verify(model, "--json", header=header))}

    assert failed(360.0) == {"y1 within its turn"}
    assert "in range" in failed(359.0)


def test_the_report_gives_each_chip_its_own_unit(verify):
    result = verify(MODEL, *ALL_CHIPS)
    assert result.code == 0, result.out + result.err
    units = dict(re.findall(r"on (\S+), predict: [\d,]+ (\w+) a call .* flash", result.out))
    assert units == dict.fromkeys(CHIPS, "instructions") | {"avr": "cycles"}
    assert result.out.endswith("Verified: every check passed.\n")


@pytest.mark.parametrize("model", [MODEL, PLANT], ids=["static", "lags"])
def test_integer_outputs_are_the_same_bits_on_every_chip(verify, model):
    header = to_c(model, "Run", fixed=True, decimals=decimals(model))
    found = checks(verify(model, "--json", *ALL_CHIPS, header=header))
    for chip in CHIPS:
        for calls in ("integer C", "_q calls"):
            assert found[f"{calls} on {chip}", "same bits as on the host"]["rows"] > 1000


@pytest.mark.parametrize("fixed", [False, True])
def test_a_stale_header_fails(verify, fixed):
    result = verify(MODEL, header=to_c(nudged(MODEL), "run", fixed=fixed))
    assert result.code == 1
    assert re.search(r"FAILED: .*, in range: row \d+: y\d is .*, but .* in Python", result.out)


@pytest.mark.parametrize(
    ("old", "new", "test"),
    [
        (r"(define MODEL_IN_X1 +)0", r"\g<1>1", "names and order"),
        (r"(define MODEL_MAX_IN_X2 +\()", r"\g<1>2 * ", "fingerprint and ranges"),
        (r"(define MODEL_MAX_IN_X2 +\(.*\))", r"\g<1> * 2", "fingerprint and ranges"),
        (r"= MODEL_OUT_OF_RANGE", "= MODEL_OK", "far"),
        (r"#include <stdint.h>", r"\g<0>\nnot C", "build and run"),
    ],
)
def test_an_edited_header_fails(verify, old, new, test):
    header, edits = re.subn(old, new, to_c(MODEL))
    assert edits
    assert test in {test for _, test in failures(verify(MODEL, "--json", header=header))}


def test_a_header_that_has_lost_its_decimals_fails(verify):
    header = to_c(MODEL, fixed=True, decimals=decimals(MODEL))
    header, edits = re.subn(r"#define MODEL_IN_X1_DECIMALS.*", "", header)
    assert edits
    assert failures(verify(MODEL, "--json", header=header)) == {("C header", "names and order")}


@pytest.mark.parametrize("period", [0.25, None])
def test_a_header_with_another_sample_period_fails(verify, period):
    other = replace(PLANT, dynamics=replace(PLANT.dynamics, sample_period=period))
    assert failures(verify(PLANT, "--json", header=to_c(other))) == {
        ("C header", "names and order")
    }


@pytest.mark.parametrize("name", ["version1_every_stage", "version1_lags"])
def test_a_header_from_the_first_release_passes(verify, name):
    fixture = Path(__file__).parent / "fixtures" / name
    header = fixture.with_suffix(".h").read_text()
    assert len(checks(verify(load(fixture.with_suffix(".json")), "--json", header=header))) > 5


def with_error_bars(model):
    bars = random_model(9, len(model.inputs), 2, len(model.outputs), linear=True).network
    spread = Output.standardising("spread", np.geomspace(0.1, 2, 9), LOGARITHM)
    inputs = tuple(column.for_degree(1) for column in model.inputs)
    outputs = tuple(replace(spread, name=name) for name in model.output_names)
    return replace(model, error_bars=Model(inputs, outputs, bars))


def test_every_call_is_checked_on_a_log_output_and_a_bounded_one(verify):
    stages = {"degree": 3, "bell": "compact", "log_output": True, "bounded": True}
    model = with_error_bars(random_model(1, 3, 4, 2, **stages))
    found = checks(verify(model, "--json", "--mcu", "cortex-m4f"))
    for test in ("in range", "jacobian", "jacobian's outputs", "std"):
        assert found["float C on cortex-m4f", test]["rows"] > 500


@pytest.mark.parametrize(("call", "arrays"), [("jacobian", "y, z"), ("std", "z")])
def test_a_call_that_is_one_percent_off_fails(verify, call, arrays):
    model = with_error_bars(MODEL)
    wrapper = f"#define model_{call}(x, {arrays}) scaled(model_{call}(x, {arrays}), z)"
    header = f"""{to_c(model)}
        static int scaled(int status, float *z) {{ z[0] *= 1.01f; return status; }}
        {wrapper}"""
    assert failures(verify(model, "--json", header=header)) == {("float C on host", call)}


@pytest.mark.parametrize(("off", "code"), [(0.9, 0), (1.1, 1)])
def test_the_maximum_error_is_checked_against_the_targets(verify, off, code):
    model = mixed_model(0)
    limit = 0.01 * model.spans[0]
    output = replace(model.outputs[0], max_error=limit, worst_error=0.0)
    model, x = replace(model, outputs=(output,)), random_rows(model, 20).astype(np.float32)
    y = model.forward(x)[0]
    y[7] += off * limit
    y[3] = x[5, 0] = np.nan
    data = csv(model.input_names + model.output_names, np.hstack([x, y]))
    found = checks(verify(model, "--json", data=data), code)
    for export in ("float C on host", "ONNX"):
        check = found[export, "max error of y1"]
        assert check["difference"] / check["tolerance"] == pytest.approx(off, abs=0.01)
        assert (check["rows"], bool(check["fault"])) == (18, bool(code))


def test_an_export_may_spend_only_what_the_fit_left_of_the_maximum_error(verify):
    model = random_model(0, 2, 3)
    header, [column] = to_c(model, fixed=True), model.outputs
    limit = 0.01 * column.span
    for spare, code in [(0.5, 0), (1e-6, 1)]:
        output = replace(column, max_error=limit, worst_error=(1 - spare) * limit)
        found = checks(verify(replace(model, outputs=(output,)), "--json", header=header), code)
        assert bool(found["integer C on host", "in range"]["fault"]) == code


def test_a_budget_is_held_to_the_build_that_the_user_makes(verify):
    model = random_model(0, 2, 3)
    header = to_c(model).replace("model_jacobian", "unchecked")  # to save time
    report = json.loads(verify(model, "--json", "--mcu", "cortex-m4f", header=header).out)
    use = report["usage"][0]
    assert use["mean"] <= use["worst_in_range"] <= use["worst"]
    assert use["mean"] < use["cycles"] < 3 * use["mean"]
    model = replace(model, budget=Budget("cortex-m4f", use["worst_in_range"], use["flash"]))
    options = "--json", "--mcu", "cortex-m4f"
    assert sum("at most" in test for _, test in checks(verify(model, *options, header=header))) == 2
    missed = failures(verify(model, *options, "-O0", header=header))
    assert [test.startswith("at most") for _, test in missed] == [True, True]


@pytest.mark.parametrize("stateful", [False, True])
def test_a_bare_graph_passes_unless_it_is_stale(verify, stateful):
    graph = to_onnx(PLANT, stateful=stateful, bare=True)
    assert all("bare" in export for export, _ in checks(verify(PLANT, "--json", onnx=graph)))
    assert failures(verify(nudged(PLANT), "--json", onnx=graph))


def test_a_header_saved_on_windows_passes(verify):
    header = "\ufeff" + to_c(MODEL).replace("\n", "\r\n")
    assert {export for export, _ in checks(verify(MODEL, "--json", header=header))} == {
        "C header",
        "float C on host",
    }


@pytest.mark.parametrize(
    ("graph", "test"),
    [
        (to_onnx(nudged(MODEL)), "in range"),
        (to_onnx(random_model(1)), "names and ranges"),
        (to_onnx(PLANT, stateful=True), "names and ranges"),
        (to_onnx(MODEL).SerializeToString()[:-200], "build and run"),
    ],
    ids=["retrained", "another model", "stateful", "cut short"],
)
def test_a_wrong_graph_fails(verify, graph, test):
    assert test in {test for _, test in failures(verify(MODEL, "--json", onnx=graph))}


def test_a_file_of_the_wrong_kind_is_refused(verify):
    for options, header, cause in [
        ((), "int x;", "not a header"),
        (["--fixed"], to_c(MODEL), "core"),
    ]:
        result = verify(MODEL, *options, header=header)
        assert (result.code, cause in result.err) == (2, True)


def test_python_c_and_onnx_agree_on_lag_order(verify):
    """Every lag gets another number, so that any swap of two changes the answer."""
    columns = ("u", "v", "y", "w")
    ranges = {lag.column: c.range for lag, c in zip(PLANT.dynamics.lags, PLANT.inputs, strict=True)}
    rows = np.random.default_rng(0).uniform(*np.transpose([ranges[c] for c in columns]), (300, 4))
    found = checks(verify(PLANT, "--json", "--mcu", "cortex-m4f", data=csv(columns, rows)))
    for export in ("float C on host", "float C on cortex-m4f", "ONNX, stateful"):
        assert found[export, "observed steps"]["tolerance"] == 1e-5
        assert found[export, "free run"]["rows"] == RUNS * (STEPS + 3)
        assert {(export, "lost readings"), (export, "free run on data")} <= set(found)
    assert found["float C on host", "free-run RMSE on data"]["rows"] == 297


def test_a_step_that_reads_the_wrong_lag_fails(verify):
    lags = tuple(
        replace(lag, delay=2) if lag == Lag("y", 3) else lag for lag in PLANT.dynamics.lags
    )
    other = replace(PLANT, dynamics=replace(PLANT.dynamics, lags=lags))
    wrong = failures(verify(PLANT, "--json", header=to_c(other)))
    assert ("float C on host", "observed steps") in wrong
    assert ("float C on host", "in range") not in wrong


def test_a_steps_mean_cost_is_for_inputs_in_range(verify):
    header = to_c(PLANT).replace("model_jacobian", "unchecked")  # to save time
    report = json.loads(verify(PLANT, "--json", "--mcu", "cortex-m4f", header=header).out)
    [step] = [use for use in report["usage"] if use["call"] == "step"]
    assert step["mean"] <= step["worst_in_range"] < step["worst"]


@pytest.mark.parametrize(
    ("old", "new", "test"),
    [
        ("return misses;", "return 1 + misses;", "self-test"),
        ("if (model_is_finite(y[MODEL_OUT_Y])) {", "if (y != 0) {", "lost readings"),
    ],
)
def test_an_edited_step_fails_just_the_check_for_it(verify, old, new, test):
    header = to_c(PLANT).replace(old, new)
    wrong = {test for _, test in failures(verify(PLANT, "--json", header=header))}
    assert test in wrong
    assert not wrong & {"in range", "observed steps"}


def test_a_slow_drift_fails_the_score_of_a_long_free_run(verify):
    rows = 0.9 * 0.9999 ** np.arange(5000)[:, None]
    header, data = to_c(first_order(0.9999 + 5e-6)), csv(["y"], rows)
    wrong = failures(verify(first_order(0.9999), "--json", header=header, data=data))
    assert ("float C on host", "free-run RMSE on data") in wrong
    assert ("float C on host", "free run on data") not in wrong


def test_a_chip_that_differs_from_the_host_by_one_count_fails(verify):
    model = random_model(0, 2, 3)
    header = f"""{to_c(model, fixed=True, decimals=decimals(model))}
        #if defined(__arm__)
        static int raised(int status, int32_t *y) {{ y[0] += 1; return status; }}
        #define model_predict_q(x, y) raised(model_predict_q(x, y), y)
        #endif"""
    wrong = failures(verify(model, "--json", "--mcu", "cortex-m0", header=header))
    assert wrong == {("_q calls on cortex-m0", "same bits as on the host")}


def test_a_plant_with_products_of_lags_and_no_nodes_passes(verify):
    """Like a heat exchanger, whose outlet temperature is multiplied by the flow."""
    lags = Lag("steam", 1), Lag("flow", 1), Lag("y", 1)
    inputs = tuple(Input.spanning(lag.name, -1, 1) for lag in lags)
    weights = np.array([[0.0], [0.06], [0.9], [-0.06]])
    network = Network.polynomial(3, ((0,), (2,), (1, 2)), weights)
    output = Output("y", (-1.0, 1.0), 0.0, 1.0)
    model = Model(inputs, (output,), network, Dynamics(("steam", "flow"), lags))
    assert ("ONNX, stateful", "free run") in checks(verify(model, "--json"))
    assert ("integer C on host", "free run") in checks(verify(model, "--json", "--fixed"))


def test_feedback_gain_is_the_geometric_series():
    measured = np.full((40, 1), np.nan)
    measured[0] = 0.5
    gain = feedback_gain(first_order(-0.9), np.empty((40, 0)), measured)[:, 0]
    np.testing.assert_allclose(gain[2:], np.cumsum(0.9 ** np.arange(1, 39)), rtol=1e-6)


def test_a_chaotic_series_is_compared_over_a_short_horizon(verify):
    model = first_order(0.0)
    # The Gauss map: one hump that folds the range onto itself.
    hump = Network(np.zeros((1, 1)), np.full((1, 1), 0.6), np.full((1, 1), 2.4), np.full(1, -1.5))
    found = checks(verify(replace(model, network=hump), "--json"))
    for export in ("float C on host", "ONNX, stateful"):
        assert RUNS * 5 < found[export, "free run"]["rows"] < RUNS * STEPS / 4
