"""model.json round-trips exactly, and damage ends in a working model or a clean refusal."""

import json
import math
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from networks import CURVED_KINDS, curved_model, mixed_model, random_model, random_rows

from rbfpso import RbfpsoError, load
from rbfpso.exporters import to_c
from rbfpso.limits import MAX_MODEL_BYTES
from rbfpso.model import Conventions, Dynamics, Lag, Report
from rbfpso.model.schema import VERSION

FIXTURES = Path(__file__).parent / "fixtures"
EVERY_STAGE, LAGS = FIXTURES / "version1_every_stage.json", FIXTURES / "version1_lags.json"
DELETE = object()


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("models") / "model.json"


def places(tree, place=()):
    """The path of keys to every part of a JSON tree."""
    if isinstance(tree, dict | list):
        for key in tree if isinstance(tree, dict) else range(len(tree)):
            yield (*place, key)
            yield from places(tree[key], (*place, key))


def edited(fixture, place, value):
    tree = part = json.loads(fixture.read_bytes())
    for key in place[:-1]:
        part = part[key]
    if value is DELETE:
        del part[place[-1]]
    else:
        part[place[-1]] = value
    return json.dumps(tree)


def test_version_1_files_give_the_numbers_they_always_gave():
    y = load(EVERY_STAGE).predict([232.85405418500937, -0.4604265724722594, 1011.2757739366548])
    np.testing.assert_allclose(y, [[101360.42329546981, 101371.4027845477]], rtol=1e-14)
    model = load(LAGS)
    np.testing.assert_allclose(model.predict([10, 40, 100]), [23.08362322012411], rtol=1e-12)
    lags = Lag("power", 0), Lag("power", 2), Lag("temp", 1)
    assert model.dynamics == Dynamics(("power",), lags, 0.5)


@pytest.mark.parametrize("fixture", [EVERY_STAGE, LAGS])
def test_a_migrated_file_is_saved_whole_in_the_current_version(fixture, path):
    old = load(fixture)
    old.save(path)
    content, new = path.read_bytes(), load(path)
    assert json.loads(content)["version"] == VERSION
    assert (new.report, new.dynamics, new.conventions) == (
        old.report,
        old.dynamics,
        old.conventions,
    )
    np.testing.assert_array_equal(new.predict(x := random_rows(old, 20)), old.predict(x))
    new.save(path)
    assert path.read_bytes() == content


@pytest.mark.parametrize(
    ("kind", "x", "y"),
    [
        ("table", [8000, 25], 202.8076957035357),
        ("plant", [30, 100, 99], 101.42732628467108),
        ("units", [8000, 25], 232.95156234229376),
    ],
)
def test_version_2_files_open_whole_and_give_the_numbers_they_always_gave(kind, x, y, path):
    fixture = FIXTURES / f"version2_{kind}.json"
    model = load(fixture)
    np.testing.assert_allclose(model.predict(x), [y], rtol=1e-12)
    model.save(path)
    assert json.loads(path.read_bytes()) == json.loads(fixture.read_bytes()) | {"version": VERSION}


@pytest.mark.parametrize("kind", ["table", "plant", "units"])
def test_the_report_changes_no_export_but_for_a_comment(kind):
    model = load(FIXTURES / f"version2_{kind}.json")
    headers = (to_c(each, fixed=True) for each in (model, replace(model, report=Report())))
    with_report, without = (re.sub(r"/\*.*?\*/", "", text, flags=re.S) for text in headers)
    assert with_report == without


def test_what_steered_a_version_1_model_leaves_its_report(path):
    tree = json.loads(LAGS.read_bytes())
    tree["report"] |= {
        "settings": {"missing": ["-200"], "time": "clock"},
        "errors": {"training": [0.5], "validation": [None]},
        "whole_columns": ["power"],
    }
    path.write_text(json.dumps(tree))
    model = load(path)
    assert model.conventions == Conventions(("-200",), "clock", ("power",))
    assert model.outputs[0].rmse == 0.5


@pytest.mark.parametrize("seed", range(32))
def test_every_mix_of_stages_round_trips_exactly(seed, path):
    model = mixed_model(seed)
    model.save(path)
    loaded = load(path)
    assert (loaded.inputs, loaded.outputs) == (model.inputs, model.outputs)
    for name in ("centres", "widths", "weights", "bias", "coefficients", "projection", "bell"):
        np.testing.assert_array_equal(getattr(loaded.network, name), getattr(model.network, name))
    x = random_rows(model, 20)
    np.testing.assert_array_equal(loaded.predict(x), model.predict(x))


@pytest.mark.parametrize("kind", CURVED_KINDS)
def test_curves_phases_and_angles_round_trip_exactly(kind, path):
    model = curved_model(kind)
    model.save(path)
    loaded = load(path)
    assert (loaded.inputs, loaded.outputs) == (model.inputs, model.outputs)
    assert loaded.network.derived == model.network.derived
    x = random_rows(model, 20)
    np.testing.assert_array_equal(loaded.predict(x), model.predict(x))


def test_an_infinite_error_and_numpy_scalars_are_saved_as_plain_json(path):
    report = Report(settings={"width": np.float64(0.5)}, errors={"free_run": (math.inf,)})
    replace(random_model(0), report=report).save(path)
    assert json.loads(path.read_bytes())["report"]["errors"] == {"free_run": [None]}
    assert load(path).report == report


def test_a_broken_model_does_not_replace_a_good_file(path):
    model = random_model(0)
    model.save(path)
    before = path.read_bytes()
    with pytest.raises(RbfpsoError, match="bias"):
        replace(model, network=replace(model.network, bias=np.array([np.nan]))).save(path)
    assert path.read_bytes() == before


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_again_by_a_windows_editor_opens(encoding, path):
    path.write_text(LAGS.read_text(), encoding=encoding, newline="\r\n")
    assert load(path).inputs == load(LAGS).inputs


@pytest.mark.parametrize(
    ("fixture", "place", "value", "cause"),
    [
        (EVERY_STAGE, ("version",), VERSION + 1, "newer rbfpso"),
        (EVERY_STAGE, ("format",), DELETE, "not a model file"),
        (EVERY_STAGE, ("network", "bias", 0), math.nan, r"bias\[0\]"),
        (EVERY_STAGE, ("network", "bias", 0), DELETE, "one bias for each output"),
        (EVERY_STAGE, ("network", "lineal"), [], "unknown field"),
        (EVERY_STAGE, ("network", "nodes", 0, "terms", 0, "width"), 0, "width"),
        (EVERY_STAGE, ("network", "nodes", 0, "terms", 0, "feature"), 2, "beyond the 2"),
        (EVERY_STAGE, ("network", "nodes", 1, "terms", 0, "feature"), 1, "same feature"),
        (EVERY_STAGE, ("network", "nodes"), [{"terms": [], "weights": [0, 0]}] * 129, "128"),
        (EVERY_STAGE, ("inputs", 1, "limits"), [0, 2], "miss its range"),
        (EVERY_STAGE, ("inputs", 1, "log"), True, "not above 0"),
        (EVERY_STAGE, ("inputs", 1, "scale"), 1e-9, "scaling"),
        (EVERY_STAGE, ("inputs", 1, "offset"), 0.1, "float32"),
        (EVERY_STAGE, ("inputs", 1, "name"), "x1", "share a name"),
        (EVERY_STAGE, ("inputs", 1, "name"), "\ud800", "surrogate"),
        (EVERY_STAGE, ("outputs", 0, "range"), [1, 1], "empty"),
        (EVERY_STAGE, ("report", "errors", "training"), [1], "each output"),
        (LAGS, ("dynamics", "lags", 1, "delay"), 3, "lags are not the inputs"),
        (LAGS, ("dynamics", "drivers"), [], "neither a driver nor an output"),
    ],
)
def test_a_refusal_names_the_damage(fixture, place, value, cause, path):
    path.write_text(edited(fixture, place, value))
    with pytest.raises(RbfpsoError, match=cause):
        load(path)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "not a model file"),
        (b"\x08\x07\x12\xff\xfe", "not a model file"),
        (LAGS.read_bytes()[:500], "damaged"),
        (b"[" * 200_000, "nested too deeply"),
        (b" " * (MAX_MODEL_BYTES + 1), "16 MB"),
    ],
    ids=["empty", "binary", "cut off", "deep", "large"],
)
def test_what_is_not_a_model_is_refused(content, cause, path):
    path.write_bytes(content)
    with pytest.raises(RbfpsoError, match=cause):
        load(path)


@settings(max_examples=400, derandomize=True, deadline=None)
@given(st.data())
def test_any_one_edit_gives_a_working_model_or_a_clean_refusal(path, data):
    fixture = data.draw(st.sampled_from([EVERY_STAGE, LAGS]))
    place = data.draw(st.sampled_from(list(places(json.loads(fixture.read_bytes())))))
    odd = st.sampled_from([DELETE, None, True, "", "x", [], {}, [[]], 10**400])
    path.write_text(edited(fixture, place, data.draw(odd | st.floats() | st.integers())))
    try:
        model = load(path)
    except RbfpsoError:
        return
    assert np.isfinite(model.predict(random_rows(model, 5))).all()
