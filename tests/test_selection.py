"""Which columns become inputs and targets, and what stops training before a misread."""

import numpy as np
import pandas as pd
import pytest

from rbfpso import RbfpsoError
from rbfpso.data.codes import far_off_codes
from rbfpso.data.files.reader import read_table
from rbfpso.data.reading import Reading
from rbfpso.data.selection import select
from rbfpso.options import Options

ROWS = 200
RNG = np.random.default_rng(0)
X, Y = RNG.uniform(20, 80, (2, ROWS)).round(2)
SWEEP = np.arange(ROWS)
DATES = pd.date_range("2024-01-31 23:58", periods=ROWS, freq="2s")


@pytest.fixture
def choose(tmp_path):
    def choose(columns, **options):
        pd.DataFrame(columns).to_csv(path := tmp_path / "data.csv", index=False)
        return select([read_table(path, Reading())], [], Options(**options))

    return choose


def some(value, count, values=X):
    return [value] * count + list(values[count:])


@pytest.mark.parametrize(
    ("name", "values", "reason"),
    [
        ("Unnamed: 0", SWEEP, "an index"),
        ("Unnamed: 0.1", SWEEP, "an index"),
        ("ID", SWEEP * 7 % 31, "an index"),
        ("Temps (s)", SWEEP, "time stamps"),
        ("at", ["20240301 10:00"] * ROWS, "text, such as '20240301 10:00'"),
        ("run", ["Run 3"] * ROWS, "text, such as 'Run 3'"),
        ("Sample No.", SWEEP, "an index"),
        ("Data_Point", SWEEP + 1, "a counter"),
        ("Cycle Index", SWEEP // 50, "a counter"),
        ("Step_Time(s)", SWEEP % 20 * 2.5, "time stamps"),
        ("when", DATES, "time stamps"),
        ("millis", SWEEP * 20, "time stamps"),
        ("Time (s)", SWEEP / 10, "time stamps"),
        ("operator", ["Ann"] * ROWS, "text, such as 'Ann'"),
        ("Ts", [4] + [None] * (ROWS - 1), "nearly empty"),
        ("spare", [None] * ROWS, "empty"),
    ],
)
def test_what_is_no_measurement_is_neither_input_nor_target(choose, name, values, reason):
    selection = choose({name: values, "x": X, "y": Y})
    assert (selection.dataset.inputs, selection.dataset.targets) == (("x",), ("y",))
    assert selection.skipped == {name: reason}


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("angle", SWEEP),
        ("time", SWEEP % 5),
        ("NO", X),
        ("T", SWEEP),
        ("v", some("FAULT", 9)),
        ("Id", X),
        ("id", SWEEP - 50),
        ("Ts", SWEEP),
    ],
)
def test_a_sweep_a_setting_and_a_column_with_bad_cells_are_inputs(choose, name, values):
    assert choose({name: values, "x": X, "y": Y}).dataset.inputs == (name, "x")


@pytest.mark.parametrize(
    "form",
    ["{} m3/h", "{}m/s^2", "{} deg C", "{:.3e} V", "{}%", "{}*4F", "I (120) app: {}", "[1.5] {}"],
)
def test_a_column_of_dressed_numbers_is_not_passed_over_as_text(choose, form):
    with pytest.raises(RbfpsoError, match="'z' holds cells like"):
        choose({"x": X, "y": Y, "z": some("timeout", 1, [form.format(v) for v in X])})


@pytest.mark.parametrize("step", [1, 10])
@pytest.mark.parametrize("rows", [12, ROWS])
@pytest.mark.parametrize(
    "name", ["x", "t", "n", "step", "set point", "count", "cycle", "cure_time"]
)
def test_an_evenly_swept_input_is_no_counter_whatever_its_name(choose, name, rows, step):
    sweep, other = step * SWEEP[:rows], X[:rows]
    y = np.sqrt(1 + 3 * sweep / sweep.max()) + other / 300
    assert choose({name: sweep, "y": y}).dataset.inputs == (name,)
    assert choose({name: sweep, "temp": other, "y": y}).dataset.inputs == (name, "temp")


@pytest.mark.parametrize("rows", [12, ROWS])
def test_a_counter_beside_a_swept_target_is_no_input(choose, rows):
    y = np.linspace(0, 100, rows)
    columns = {"point": SWEEP[:rows] + 1, "ohms": np.exp(-y / 40), "y": y}
    assert choose(columns).dataset.inputs == ("ohms",)


@pytest.mark.parametrize(
    "last",
    [{"time_us": SWEEP}, {"ID": SWEEP}, {"serial": SWEEP % 7}, {"state": ["ok", "fault"] * 100}],
)
def test_the_default_target_is_never_a_guess(choose, last):
    with pytest.raises(RbfpsoError, match="--target"):
        choose({"x": X, "y": Y} | last)
    assert choose({"x": X, "y": Y} | last, target=["y"]).dataset.targets == ("y",)


@pytest.mark.parametrize("last", [DATES, some("check the seal", 9, [None] * ROWS), "Ann"])
def test_dates_and_notes_after_the_target_are_passed_over(choose, last):
    assert choose({"x": X, "y": Y, "last": last}).dataset.targets == ("y",)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("rows", [30, ROWS])
def test_text_stops_training_only_if_it_explains_the_target(choose, rows, seed):
    rng = np.random.default_rng(seed)
    kind, x = rng.integers(3, size=rows), X[:rows]
    columns = {"type": np.array(list("ABC"))[kind], "x": x}
    y = np.sqrt(x) + rng.normal(0, 0.01, rows)
    assert choose(columns | {"y": y}).dataset.inputs == ("x",)
    with pytest.raises(RbfpsoError, match=r"--unit 'type'.*--ignore 'type'"):
        choose(columns | {"y": y * (1 + kind / 50)})


def test_time_is_the_input_of_a_curve_that_has_no_other(choose):
    assert choose({"time": SWEEP, "y": Y}).dataset.inputs == ("time",)


def test_named_columns_keep_file_order_and_a_constant_one_its_slot(choose):
    columns = {"a": X, "gain": 2, "y": Y, "b": SWEEP}
    assert choose(columns).skipped == {"gain": "constant"}
    dataset = choose(columns, inputs=[" B", "gain", "A"]).dataset
    assert (dataset.inputs, dataset.targets) == (("a", "gain", "b"), ("y",))


@pytest.mark.parametrize(
    ("columns", "options", "cause"),
    [
        ({"x": X, "y": "good"}, {"target": ["y"]}, "'y' holds text, such as 'good'"),
        ({"x": X, "y": Y}, {"target": ["z"]}, "no column is named 'z'; there are 'x', 'y'"),
        ({"x": X, "y": Y}, {"target": ["y"], "inputs": ["y"]}, "both a target and"),
        ({"x": X, "y": Y}, {"target": ["y"], "ignore": ["y"]}, "in --ignore"),
        ({"x": some("ERR", 120), "y": Y}, {}, "120 of 200 rows would be lost: 'x'"),
        ({"x": some(-200, 9), "y": Y}, {}, "'x' holds -200 in 9 rows.*--missing -200.*--keep"),
        ({"x": X, "y": Y, "t": [f"{v} °C" for v in X]}, {}, "'t' holds cells like"),
        ({"y": Y}, {}, "add --lags"),
        ({"time": SWEEP, "y": Y}, {"lags": {"time": [1]}}, "is the time column"),
        ({f"x{i}": X + i for i in range(66)}, {}, "65 inputs: the limit is 64"),
    ],
)
def test_a_refusal_names_the_cause(choose, columns, options, cause):
    with pytest.raises(RbfpsoError, match=cause):
        choose(columns, **options)


def test_a_far_off_value_can_be_kept(choose):
    assert choose({"x": some(-200, 9), "y": Y}, keep=[-200]).dataset.inputs == ("x",)


@pytest.mark.parametrize(
    ("values", "codes"),
    [
        (some(-9999, 2), [-9999]),
        (some(-9999, 1), [-9999]),
        (some(99999999, 1), [99999999]),
        (some(99, 1), []),
        (some(-200, 5, X * 30), [-200]),
        (some(65535, 5, X * 500), [65535]),
        (some(1000, 5), [1000]),
        (some(-999, 5, SWEEP % 3), [-999]),
        (some(-999, 5, some(999, 10)), [-999, 999]),
        (some(0, 120, X + 900), []),
        (some(1000, 50, SWEEP % 3), []),
        (some(-40, 50, 25 + SWEEP % 2), []),
        (some(80, 50), []),
        (some(5000, 1), []),
        (2.0 ** (SWEEP % 16), []),
    ],
)
def test_codes_are_told_from_zeros_set_points_saturation_and_sweeps(values, codes):
    assert [code for code, _ in far_off_codes(np.array(values, float))] == codes


@pytest.mark.parametrize(
    "clock",
    [
        {"when": DATES},
        {"when": DATES.strftime("%d/%m/%Y %H:%M:%S")},
        {"when": DATES.strftime("%m/%d/%Y %I:%M:%S %p")},
        {"when": DATES.strftime("%d %b %Y %H:%M:%S")},
        {"when": DATES.strftime("%Y-%m-%dT%H:%M:%S+01:00")},
        {"when": DATES.strftime("%H:%M:%S.000")},
        {"day": DATES.strftime("%d.%m.%Y"), "hour": DATES.strftime("%H.%M.%S")},
        {"day": DATES.strftime("%Y-%m-%d"), "time_s": 2 * SWEEP},
        {"date": 45322 + 2 * SWEEP / 86400},
        {"t": 2 * SWEEP},
    ],
    ids=lambda clock: str([column[0] for column in clock.values()]),
)
def test_with_lags_the_time_is_read_and_is_no_input(choose, clock):
    dataset = choose(clock | {"u": X, "y": Y}, lags="auto").dataset
    assert dataset.inputs == ("u",)
    np.testing.assert_allclose(np.diff(dataset.recordings[0].time), 2, rtol=1e-5)


@pytest.mark.parametrize(
    ("text", "lengths"),
    [
        ("time,y|0,1|1,2|2,3|time,y|0,4|1,5", [3, 2]),
        ("time,y|0,1|1,2|2,3|3,1time,y|0,4|1,5", [3, 2]),
        ("time,y|0,1|1,2|2,3|Booting|0,4|1,5", [3, 2]),
        ("time,y|0,1|1,2|2,3|Heater on|3,4|4,5", [5]),
        ("u,y|0,1|1,2|2,3|Failed to read the sensor|3,4|4,5", [3, 2]),
        ("u,y|0,1|1,2|2,3|,|3,4|4,5", [5]),
    ],
)
def test_a_restart_or_a_message_starts_a_new_recording_unless_time_runs_on(tmp_path, text, lengths):
    (path := tmp_path / "log.csv").write_text(text.replace("|", "\n"))
    dataset = select([read_table(path, Reading())], [], Options(lags="auto")).dataset
    assert [len(recording.values) for recording in dataset.recordings] == lengths
