"""Pass or fail, repeatability and hysteresis, and the report as a real browser shows it."""

import hashlib
import html
import json
import os
import re
import subprocess
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from networks import CURVED_KINDS, curved_model, mixed_model, random_plant, random_rows
from plants_with_states import state_space
from test_units import GRID, bridges, trained
from toolchains import require_tools

from rbfpso import RbfpsoError
from rbfpso.evaluate.assessment import assess
from rbfpso.evaluate.repeatability import repeatability_and_hysteresis
from rbfpso.model import Input, Model, Network, Output
from rbfpso.model.record import fingerprint


def line(names=("mv", "newton"), targets=1):
    """Each target is ten times the input, which spans 0 to 5."""
    outputs = tuple(Output(name, (0, 50), 25.0, 25.0) for name in names[1 : 1 + targets])
    network = Network.polynomial(1, ((0,),), np.array([[0.0] * targets, [1.0] * targets]))
    return Model((Input.spanning(names[0], 0, 5),), outputs, network)


@pytest.fixture
def files(tmp_path, monkeypatch):
    """The third data row errs by 0.5, which is 2.4% of it, and the first by 0.2, or 16.7%."""
    monkeypatch.chdir(tmp_path)
    line().save("model.json")
    (tmp_path / "data.csv").write_text("mv,newton\n0.1,1.2\n1,\n2,20.5\n3,30\n5,49.9\n")
    return "model.json", "data.csv"


@pytest.mark.parametrize(
    ("limit", "code", "row", "beyond"),
    [("0.51", 0, 3, 0), ("newton=0.15", 1, 3, 2), ("17%", 0, 1, 0), ("NEWTON=16%", 1, 1, 1)],
)
def test_the_exit_code_is_the_verdict(run, files, tmp_path, limit, code, row, beyond):
    result = run("evaluate", *files, "--max-error", limit, "--report", "report.html")
    assert (result.code, result.out[:4]) == (code, "FAIL" if code else "PASS")
    assert result.out.splitlines()[0] in (tmp_path / "report.html").read_text("utf-8")
    found = json.loads(run("evaluate", *files, "--max-error", limit, "--json").out)
    assert found["passed"] is not bool(code)
    assert found["outputs"]["newton"]["worst_row"] == row
    assert found["outputs"]["newton"]["rows_beyond"] == beyond


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--max-error 0", "positive"),
        ("--max-error mv=1", "no target is named"),
        ("--report data.csv", ".html"),
        ("--report mine.html", "not a report"),
    ],
)
def test_bad_options_are_refused(run, files, tmp_path, options, cause):
    (tmp_path / "mine.html").write_text("<p>mine</p>")
    result = run("evaluate", *files, *options.split())
    assert result.code == 2
    assert cause in result.err


def test_a_reading_counts_even_where_another_target_is_missing():
    frame = pd.DataFrame({"x": [1, 2, 3], "a": [10, 25, 30], "b": [10, np.nan, 30]})
    model = line(("x", "a", "b"), targets=2)
    assert assess(model, frame, max_error={"a": 1}).passed is False
    assert assess(model, frame, max_error={"b": 1}).passed is True
    assert assess(model, frame).passed is None
    with pytest.raises(RbfpsoError, match="no row"):
        assess(model, frame.assign(b=np.nan), max_error=1)


def test_a_share_of_a_zero_reading_is_met_only_exactly(tmp_path):
    found = assess(line(), np.array([[0.0, 0.0], [0.1, 0.0], [1.0, 10.0]]), max_error="1%")
    assert found.beyond.tolist() == [False, True, False]
    found.save_report(tmp_path / "report.html")
    assert "off at a reading of 0, row 2" in (tmp_path / "report.html").read_text("utf-8")


def test_an_angle_is_judged_the_short_way_round():
    model = curved_model("encoder")
    x = np.linspace(0, 16384, 2000)
    found = assess(
        model, np.column_stack([x, (model.predict(x[:, None]) + 0.5) % 360]), max_error=1
    )
    assert found.passed
    assert found.scores["y1"].max_error == pytest.approx(0.5)


@pytest.fixture
def audit(run, tmp_path):
    """Four units: the second has drifted since it was calibrated, and the last has no record."""
    rng = np.random.default_rng(3)
    trained().save(tmp_path / "model.json")
    traits = rng.normal(size=(4, 4))
    bridges(traits[:3], trained().plan(9)[:, 1:], rng).to_csv(tmp_path / "line.csv", index=False)
    run("calibrate", tmp_path / "model.json", tmp_path / "line.csv", "-o", tmp_path / "records")
    traits[1, 0] += 0.2
    bridges(traits, GRID[::3], rng).to_csv(tmp_path / "audit.csv", index=False)
    return tmp_path / "model.json", tmp_path / "audit.csv", "--units", tmp_path / "records"


def test_each_unit_is_judged_and_one_without_a_record_fails(run, audit):
    result = run("evaluate", *audit, "--max-error", 0.4, "--json")
    units = {
        unit["unit"]: (unit["passed"], unit["fault"]) for unit in json.loads(result.out)["units"]
    }
    assert result.code == 1
    assert list(units.values()) == [(True, ""), (False, ""), (True, ""), (False, "no record")]
    assert run("evaluate", *audit, "--max-error", 40).out.startswith("FAIL: 1 of 4 units")


def load_cell(order, loop=0.0, noise=0.05, jitter=0.0):
    """The columns and the errors of a cell that reads high by up to `loop` on the way down."""
    rng = np.random.default_rng(0)
    load = np.asarray(order, float) + rng.normal(0, jitter, len(order))
    falling = np.append(False, np.diff(order) < 0)
    errors = rng.normal(falling * loop * np.sin(np.pi * load / 50), noise)
    return np.column_stack([(load + errors) / 10, load]), errors, np.zeros(len(load), int)


UP_AND_DOWN = [0, 10, 25, 40, 50, 40, 25, 10]
SMOOTH = 25 - 25 * np.cos(np.linspace(0, 4 * np.pi, 397))


@pytest.mark.parametrize(
    ("rows", "repeatability", "hysteresis"),
    [
        (load_cell(UP_AND_DOWN * 12, loop=4), 0.05, 4),
        (load_cell(UP_AND_DOWN * 12, loop=4, jitter=0.05), 0.05, 4),
        (load_cell([*UP_AND_DOWN, 0], loop=4), None, 4),
        (load_cell(SMOOTH, loop=4, jitter=0.05), None, 4),
        (load_cell(np.repeat(range(0, 60, 10), 20)), 0.05, None),
        (load_cell([*range(0, 60, 10)] * 20), 0.05, None),
        (load_cell(np.random.default_rng(0).choice([0, 10, 20, 30, 50], 100)), 0.05, None),
        (load_cell(np.random.default_rng(0).uniform(0, 50, 100)), None, None),
    ],
    ids=["cycles", "loose", "one cycle", "sweep", "dwells", "sawtooth", "shuffled", "scattered"],
)
def test_repeatability_and_hysteresis_are_given_where_the_rows_show_them(
    rows, repeatability, hysteresis
):
    scatter, loop = repeatability_and_hysteresis(*rows)
    assert (scatter and scatter.deviation) == (repeatability and pytest.approx(repeatability, 0.2))
    assert (loop and loop.size) == (hysteresis and pytest.approx(hysteresis, 0.05))


def measured(model, count=30):
    """A frame of the model's own answers, a little off."""
    rng = np.random.default_rng(0)
    x = random_rows(model, count)[:, : len(model.given_names)]
    y = model.simulate(x, warmup=0) if model.dynamics else model.predict(x)
    y = y.reshape(count, -1) * rng.normal(1, 1e-3, (count, len(model.outputs)))
    return pd.DataFrame(np.hstack([x, y]), columns=[*model.given_names, *model.output_names])


MODELS = [*map(curved_model, CURVED_KINDS), *map(mixed_model, range(4))]
MODELS += [random_plant(0, {"u": [1], "y": [1, 2]}), state_space(0.8, 0.5, 1, 0.1)]


@pytest.mark.parametrize("model", MODELS)
def test_every_kind_of_model_has_a_report(model, tmp_path):
    found = assess(model, measured(model), max_error="1%", simulate=bool(model.dynamics))
    found.save_report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text("utf-8")
    assert not re.search(r"\b(nan|None)\b|[ML ]-?inf\b(?! )", page)
    assert page.count("<tr><td>") >= found.rows * len(model.outputs)


def test_the_report_of_a_long_file_is_small_and_lists_its_worst_row(tmp_path):
    frame = measured(line(), 100_000)
    frame.loc[54_320, "newton"] += 1
    assess(line(), frame, max_error=0.5).save_report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text("utf-8")
    assert len(page) < 150_000
    assert re.search(r'id="points".*?<tr><td>(\d+)', page, re.S)[1] == "54321"


# The page forbids scripts, so this is added to a copy that lacks the ban.
MEASURING = """<script>
const texts = (selector) => [...document.querySelectorAll(selector)].map((e) => e.textContent);
const strays = [...document.querySelectorAll(".chart path")].filter((path) => {
  const box = path.getBBox(), view = path.ownerSVGElement.viewBox.baseVal;
  return !(box.x >= 0 && box.y >= 0 && box.x + box.width <= view.width
    && box.y + box.height <= view.height && box.width + box.height > 0);
});
document.body.textContent = JSON.stringify({
  text: document.body.innerText,
  cells: texts("th, td"),
  tags: [...new Set([...document.body.querySelectorAll("*")].map((e) => e.localName))],
  overflow: document.documentElement.scrollWidth - document.documentElement.clientWidth,
  strays: strays.map((path) => path.getAttribute("class")),
  limits: document.querySelectorAll(".chart .limit").length,
  fetched: performance.getEntriesByType("resource").length,
});
</script>"""


def chromium(page, *options):
    require_tools("chromium")
    command = ["chromium", "--headless", "--disable-gpu", "--disable-background-networking"]
    command += [f"--user-data-dir={page.parent / 'profile'}", "--window-size=720,1000"]
    command += ["--no-sandbox"] * (os.geteuid() == 0)  # it will not start as root otherwise
    done = subprocess.run([*command, *options, page.as_uri()], capture_output=True, check=True)
    return done.stdout.decode()


def shown(page):
    copy = page.with_name("measured.html")
    text = re.sub("<meta http-equiv.*", "", page.read_text("utf-8"))
    copy.write_text(text.replace("</body>", MEASURING + "</body>"), "utf-8")
    body = re.search("<body>(.*)</body>", chromium(copy, "--dump-dom"), re.S)[1]
    return json.loads(html.unescape(body))


def test_the_report_in_a_browser(run, tmp_path):
    names = "<img src=x onerror=alert(1)>", "</pre></svg><b>force & µ</b>" + "_long" * 20
    columns, _, _ = load_cell(UP_AND_DOWN * 3, loop=4)
    pd.DataFrame(columns, columns=names).to_csv(data := tmp_path / "a&b.csv", index=False)
    model = line(names)
    replace(model, outputs=(replace(model.outputs[0], increasing=names[:1]),)).save(tmp_path / "m")
    page = tmp_path / "report.html"
    assert run("evaluate", tmp_path / "m", data, "--max-error", 3, "--report", page).code == 1

    seen = shown(page)
    assert set(names) <= set(seen["cells"])
    assert not {"img", "b"} & set(seen["tags"])
    assert (seen["overflow"], seen["strays"], seen["fetched"], seen["limits"]) == (0, [], 0, 1)
    assert float(re.search(r"Hysteresis: (\S+)\. ", seen["text"])[1]) == pytest.approx(4, abs=0.1)
    hashes = (hashlib.sha256(file.read_bytes()).hexdigest() for file in (data, tmp_path / "m"))
    facts = "FAIL: 3 of 24", "a&b.csv", f"{fingerprint(model):08X}", "never falls", "cortex-m0"
    assert [fact for fact in (*facts, *hashes) if fact not in seen["text"]] == []

    chromium(page, f"--print-to-pdf={tmp_path / 'report.pdf'}")
    assert 2 <= len(re.findall(rb"/Type /Page\b", (tmp_path / "report.pdf").read_bytes())) <= 4


def test_the_report_has_a_row_for_each_unit(run, audit, tmp_path):
    run("evaluate", *audit, "--max-error", 0.4, "--report", tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text("utf-8")
    table = re.search(r'id="groups".*?</table>', page, re.S)[0]
    assert re.findall(">(pass|FAIL)<", table) == ["pass", "FAIL", "pass", "FAIL"]
    assert (tmp_path / "records/000.bin").read_bytes()[-4:][::-1].hex().upper() in table
