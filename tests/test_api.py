"""`rbfpso.train` gives one model for the same numbers, however they are held."""

from functools import partial

import numpy as np
import pandas as pd
import pytest

import rbfpso
from rbfpso import RbfpsoError

train = partial(rbfpso.train, method="ols", nodes=4)
X = np.random.default_rng(0).uniform(-1, 1, (60, 2)).round(3)
Y = (np.sin(2 * X[:, 0]) + X[:, 1]).round(3)
FRAME = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "p": Y})
LAGS = {"a": [0], "p": [1]}


def test_arrays_lists_frames_and_paths_give_the_same_model(tmp_path):
    FRAME.to_csv(path := tmp_path / "data.csv", index=False)
    first = train(X, Y)
    assert (first.input_names, first.output_names) == (("x1", "x2"), ("y",))
    others = [
        train(X.tolist(), Y.tolist()),
        train([X[:20], X[20:]], [Y[:20], Y[20:]]),
        train(FRAME),
        train(FRAME[["p", "a", "b"]], "p"),
        train(FRAME, FRAME["p"]),
        train(FRAME.astype(str), target="p"),
        train(path),
    ]
    for model in others:
        np.testing.assert_allclose(model.predict(X), first.predict(X), atol=1e-9)


def test_predict_binds_frames_rows_and_dicts_by_name():
    model = train(FRAME)
    expected = model.predict(X)
    turned = FRAME[["p", "b", "a"]].rename(columns=str.upper)
    np.testing.assert_array_equal(model.predict(turned), expected)
    for row in (turned.iloc[0], {"b": X[0, 1], "a": X[0, 0]}):
        np.testing.assert_allclose(model.predict(row), expected[:1])
    gap = FRAME.astype("Float64").mask(FRAME.index.to_series() == 0)
    assert model.predict(gap, return_status=True)[1][:2].tolist() == [2, 0]


def test_a_skipped_column_is_warned_of_and_a_constant_one_of_x_keeps_its_slot():
    with pytest.warns(UserWarning, match=r"skipped 'who' \(text"):
        model = train(FRAME[["a", "b"]].assign(who="Ann", gain=2), Y)
    assert model.input_names == ("a", "b", "gain")


def test_rows_with_a_missing_value_or_code_are_left_out_and_the_callers_array_is_not_changed():
    x = X.copy()
    x[:3, 0], x[3, 1] = -9999, np.nan
    with pytest.raises(RbfpsoError, match="-9999 in 3 rows"):
        train(x, Y)
    assert train(x, Y, missing=-9999).report.rows == 56
    assert x[0, 0] == -9999


def test_validation_rows_give_the_validation_error():
    model = train(X[:40], Y[:40], validation=(X[40:], Y[40:] + 10))
    assert model.report.errors["validation"][0] == pytest.approx(10, abs=1)


def test_validation_arrays_take_the_names_of_the_training_data():
    expected = train(FRAME[:40], validation=FRAME[40:]).report.errors
    x, y = FRAME[["a", "b"]], FRAME["p"]
    assert train(x[:40], y[:40], validation=(X[40:], Y[40:])).report.errors == expected
    assert train(FRAME[:40], "p", validation=(x[40:], Y[40:])).report.errors == expected


def test_an_input_called_y_is_kept_unless_it_is_the_target():
    model = train(pd.DataFrame(X, columns=["x", "y"]), Y)
    assert (model.input_names, model.output_names) == (("x", "y"), ("target",))
    assert train(FRAME.rename(columns={"p": "y"}), Y).input_names == ("a", "b")


def test_a_path_is_read_with_the_options_for_files(tmp_path):
    FRAME.to_csv(path := tmp_path / "data.csv", index=False, sep=";", decimal=",", encoding="cp500")
    assert train(path, decimal=",", encoding="cp500").report.errors == train(FRAME).report.errors


def test_a_masked_value_and_a_code_held_as_float32_are_missing():
    mask = np.arange(X.size).reshape(X.shape) == 0
    assert np.isnan(train(X, Y).predict(np.ma.masked_array(X, mask))[:2]).tolist() == [True, False]
    assert train(np.where(mask, -999.9, X).astype("f4"), Y, missing=-999.9).report.rows == 59


def test_time_comes_from_a_column_an_array_or_the_index():
    frame, seconds = FRAME[["a", "p"]], np.arange(60) / 2
    dated = frame.set_index(pd.Timestamp("2024-01-01") + pd.to_timedelta(seconds, "s"))
    models = [
        train(frame.assign(clock=seconds), lags=LAGS, time="clock"),
        train(frame, lags=LAGS, time=seconds),
        train(dated, lags=LAGS),
        train(dated["a"], dated["p"], lags=LAGS),
        train(None, dated["p"], lags={"p": [1, 2]}),
    ]
    assert [model.dynamics.sample_period for model in models] == [0.5] * 5


def test_no_lag_crosses_from_one_recording_to_the_next():
    model = train(None, [pd.Series(Y[:30]), pd.Series(Y[30:])], lags={"y": [1, 2]})
    assert (model.input_names, model.report.rows) == (("y[t-1]", "y[t-2]"), 56)


@pytest.mark.parametrize(
    ("x", "y", "options", "cause"),
    [
        (X, Y[:50], {}, "60 rows of X but 50"),
        (X, None, {}, "y is needed"),
        (X[:0], Y[:0], {}, "empty"),
        (X.reshape(30, 2, 2), Y, {}, "must be a table"),
        ([[1, 2], [3]], [1, 2], {}, "must be a table"),
        (X + 1j, Y, {}, "real numbers"),
        (FRAME + 1j, Y, {}, "real numbers"),
        (X, ["low", "high"] * 30, {}, "holds text"),
        (X, Y, {"lags": [1, 2]}, "lags is"),
        (FRAME, Y, {"target": "a"}, "y or target"),
        (FRAME, "p", {"inputs": [0]}, "no column is named '0'"),
        (FRAME, "p", {"decimal": ";"}, "--decimal is"),
        ({"a": Y, "p": Y[:5]}, None, {}, "must be a table"),
        ([X, X], [Y], {}, "all 2 recordings"),
    ],
)
def test_a_refusal_names_the_cause(x, y, options, cause):
    with pytest.raises(RbfpsoError, match=cause):
        train(x, y, **options)
