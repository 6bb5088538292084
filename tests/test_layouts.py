"""Maps and folded tables are read rightly or refused, and ordinary tables stay as they are."""

import io
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
from scipy.io import savemat
from toolchains import require_package

import rbfpso
from rbfpso import RbfpsoError
from rbfpso.data.files.reader import read_table
from rbfpso.data.reading import Reading
from rbfpso.data.selection import select
from rbfpso.options import Options

LOAD, SPEED = np.array([20, 40, 60, 80, 100]), np.array([800, 1500, 2000, 3000, 4500, 6000])
TORQUE = (50 + 0.3 * LOAD[:, None] + 9e-3 * SPEED - 1e-6 * SPEED**2).round(2)
POINTS = np.column_stack([LOAD.repeat(6), np.tile(SPEED, 5), TORQUE.ravel()])
DEGREES = np.arange(-20, 100, 5)
OHMS = (22 * np.exp(3700 * (1 / (DEGREES + 273.15) - 1 / 298.15))).round(3)


def text(*rows, separator=","):
    def written(cell):
        return cell if isinstance(cell, str) else "" if np.isnan(cell) else f"{cell:.10g}"

    return "".join(separator.join(map(written, row)) + "\n" for row in rows)


def body(cells=TORQUE, side=LOAD):
    return [[label, *row] for label, row in zip(side, cells, strict=True)]


@pytest.fixture
def read(tmp_path):
    def read(content, wanted=(), **reading):
        path = tmp_path / "data"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, Reading(**reading), wanted=wanted)

    return read


def rows_of(table):
    return sorted(map(tuple, np.column_stack([table.numbers(name) for name in table.names])))


def assert_rows(table, expected):
    np.testing.assert_allclose(rows_of(table), sorted(map(tuple, expected)))


PLAIN = text(["", *SPEED], *body())
MAPS = {
    "two names": (text(["kpa\\rpm", *SPEED], *body()), "kpa rpm"),
    "a slash": (text(["load/speed", *SPEED], *body()), "load speed"),
    "a unit in the corner": (text(["km/h", *SPEED], *body()), "km/h top"),
    "one name": (text(["load", *SPEED], *body()), "load top"),
    "a blank corner": (PLAIN, "side top"),
    "no corner": (text(SPEED, *body()), "side top"),
    "spaces": (text(SPEED, *body(), separator="  "), "side top"),
    "spaces in the corner": (text(["kpa \\ rpm", *SPEED], *body(), separator=" "), "kpa rpm"),
    "decimal commas": (PLAIN.replace(",", ";").replace(".", ","), "side top"),
    "a title and a size": ("Torque map, engine 2\n5,6\n\n" + PLAIN, "side top"),
    "a name over the axis": (",rpm\n" + text(["load", *SPEED], *body()), "load rpm"),
    "a footer": (PLAIN + "\nMeasured,2024\nMax,1,2,3,4,5,7\n", "side top"),
    "an average below": (PLAIN + text(["Mean", *TORQUE.mean(axis=0)]), "side top"),
    "falling axes": (text(["", *SPEED[::-1]], *body(TORQUE[::-1, ::-1], LOAD[::-1])), "side top"),
    "the axis below": (text(*body(), ["", *SPEED]), "side top"),
    "units on the axis": (text(["kpa", *(f"{s} rpm" for s in SPEED)], *body()), "kpa rpm"),
    "settings on the axis": (text(["kpa", *(f"n={s}" for s in SPEED)], *body()), "kpa n"),
    "units down the side": (
        text(["", *SPEED], *body(side=[f"{v}kPa" for v in LOAD])),
        "kPa top",
    ),
    "a commented axis": ("# " + text(["load", *SPEED], *body(), separator=" "), "load top"),
    "a size just above": ("Torque\n5,6\n" + PLAIN, "side top"),
    "a column of remarks": (PLAIN.replace("\n", ",remarks\n", 2), "side top"),
    "a column of averages": (
        text(["kpa", *SPEED, "Mean"], *([*row, np.mean(row[1:])] for row in body())),
        "kpa top",
    ),
    "the side axis again": (
        text(["kpa", *SPEED, "kpa"], *([*r, r[0]] for r in body())),
        "kpa top",
    ),
    "units between spaces": (
        text(["kpa", *(f"{s} rpm" for s in SPEED)], *body(), separator=" "),
        "kpa rpm",
    ),
    "percent down the side": (text(["", *SPEED], *body(side=[f"{v}%" for v in LOAD])), "side top"),
    "a margin": ("".join(f",,{line}\n" for line in PLAIN.splitlines()), "side top"),
    "a note beside it": (PLAIN.replace("\n", ",,fuel,98\n", 2), "side top"),
    "a label beside the side": (
        text(["", "", *SPEED], *(["kpa" * (k == 2), *row] for k, row in enumerate(body()))),
        "side top",
    ),
}


@pytest.mark.parametrize(("content", "names"), MAPS.values(), ids=MAPS)
def test_a_map_is_two_inputs_and_a_target(read, content, names):
    table = read(content)
    assert table.names == [*names.split(), "value"]
    assert_rows(table, POINTS)


@pytest.mark.parametrize("corner", ["", "Id\\Iq", "step\\time", "row\\index"])
def test_both_axes_are_inputs_whatever_their_names(read, corner):
    table = read(text([corner, *SPEED], *body()))
    assert len(select([table], [], Options()).dataset.inputs) == 2


def test_a_map_may_have_gaps_or_be_rough(read):
    outside = np.add.outer(np.arange(5), np.arange(6)) > 6
    table = read(text(["", *SPEED], *body(np.where(outside, np.nan, TORQUE))))
    assert_rows(table, POINTS[~outside.ravel()])
    noise = np.random.default_rng(0).random(TORQUE.shape).round(2)
    assert len(read(text(["", *SPEED], *body(noise)))) == 30


def test_a_map_of_percentages_is_refused_for_its_cells(read):
    table = read(text(["", *SPEED], *body([[f"{v}%" for v in row] for row in TORQUE])))
    with pytest.raises(RbfpsoError, match="make them plain numbers"):
        select([table], [], Options())


def test_a_map_longer_than_the_sample_is_read_whole(read):
    side, top = np.arange(400) * 2.5, np.arange(60) * 10 + 100
    table = read(text(["", *top], *body(np.sqrt(np.add.outer(side, top)), side)))
    assert (len(table), table.numbers("side")[-1]) == (24_000, side[-1])


def platinum(degrees):
    return (100 + 0.39 * degrees - 6e-5 * degrees**2).round(2)


@pytest.mark.parametrize("width", [10, 11])
@pytest.mark.parametrize("away_from_zero", [False, True])
def test_a_table_by_decades_is_one_curve(read, width, away_from_zero):
    top, starts = np.arange(width), [(d, 1) for d in range(0, 60, 10)]
    below = [(-20, -1), (-10, -1), (0, -1)] if away_from_zero else [(-20, 1), (-10, 1)]
    rows = [[start, *platinum(start + sign * top)] for start, sign in below + starts]
    rows[-1] = rows[-1][:4]
    table = read(text(["degC", *top], *rows, separator=" "), wanted=["degC"])
    degrees = np.arange(-19 - width if away_from_zero else -20, 53)
    assert_rows(table, np.column_stack([degrees, platinum(degrees)]))


def test_a_map_whose_axes_only_look_like_decades_is_not_one_curve(read):
    top, side = np.arange(0, 10, 2), np.arange(0, 60, 10)
    table = read(text(["", *top], *body(np.add.outer(side, 3 * top), side)))
    assert table.names == ["side", "top", "value"]


@pytest.mark.parametrize("names", ["T,R,T,R,T,R\n", "T1,R1,T2,R2,T3,R3\n", ""])
@pytest.mark.parametrize("across", [False, True], ids=["down", "across"])
def test_groups_side_by_side_are_one_table(read, names, across):
    points = np.column_stack([DEGREES, OHMS])
    padded = np.vstack([points[:-1], [np.nan, np.nan]])
    table = read(names + text(*padded.reshape(8, 6) if across else np.hstack(np.split(padded, 3))))
    assert table.names == (["T", "R"] if names else ["x", "y"])
    assert_rows(table, points[:-1])


def test_a_column_for_each_load_gives_the_load_from_the_reading(read):
    loads = np.array([10, 20, 50, 100])
    readings = (1.3 * loads + np.random.default_rng(0).normal(0, 0.4, (8, 4))).round(1)
    for counted in (False, True):
        rows = [["trial", *(f"{g}g" for g in loads)], *body(readings, range(1, 9))]
        table = read(text(*(row[not counted :] for row in rows)))
        assert table.names == ["reading", "g"]
        assert_rows(table, np.column_stack([readings.ravel(), np.tile(loads, 8)]))


def test_a_table_on_its_side_is_turned(read):
    table = read(text(["degC", *DEGREES], ["kohm", *OHMS]), wanted=["degC"])
    assert table.names == ["degC", "kohm"]
    assert_rows(table, np.column_stack([DEGREES, OHMS]))


def test_an_array_of_c_is_a_table(read):
    table = read("const float t[][2] = {\n  {12, 0.5f},\n  { 140, 3.25f },\n  {300, 6}\n};\n")
    np.testing.assert_array_equal(table.numbers("c2"), [0.5, 3.25, 6])


TWO_CURVES = text(["T", "R"] * 2, *np.column_stack([DEGREES, OHMS, DEGREES, 2 * OHMS]))
DOUBTS = {
    "a number in the corner": (text([0, *SPEED], *body()), 30),
    "gears": (text(["load", *range(1, 7)], *body()), 30),
    "loads with no unit": (
        text([10, 20, 50], *([13 + k % 2, 26, 65 - k % 3] for k in range(8))),
        24,
    ),
    "two rows with no names": (text(DEGREES, OHMS), 24),
    "groups that differ": (TWO_CURVES, 48),
    "groups under their conditions": ("25C,,50C,\n" + TWO_CURVES, 48),
    "two side axes": (text(["a", "b", *SPEED], *([a, *r] for a in (1, 2) for r in body())), 60),
    "no axes": (text(*np.outer(np.arange(1, 20), np.sin(np.arange(1, 10) / 4))), None),
    "a side axis and five columns": (text(*body(TORQUE[:, :5])), None),
    "a side axis and three columns": (text(*body(TORQUE[:, ::2])), None),
    "a gap in the axis": (PLAIN.replace("1500", "n/a"), None),
    "names with levels": (text(["v", *(f"I_{s}C" for s in SPEED)], *body()), 30),
    "several maps": (PLAIN + "\n" + text(["", *SPEED], *body(2 * TORQUE)), None),
}


@pytest.mark.parametrize(("content", "rows"), DOUBTS.values(), ids=DOUBTS)
def test_a_doubt_is_refused_until_layout_settles_it(read, content, rows):
    with pytest.raises(RbfpsoError, match="--layout"):
        read(content)
    assert len(read(content, layout="columns").names) >= 3
    if rows:
        assert len(read(content, layout="map")) == rows


def test_layout_map_refuses_what_is_none(read):
    with pytest.raises(RbfpsoError, match="--layout map needs"):
        read("x,y,z\n1,5,2\n2,3,9\n4,4,4\n", layout="map")


def test_columns_that_are_named_by_numbers_stay_columns(read):
    rng, nm = np.random.default_rng(0), np.arange(400, 700, 25)
    amount = rng.random(15)
    spectra = (np.outer(amount, np.exp(-(((nm - 520) / 80) ** 2))) + 0.1).round(4)
    order = amount.argsort()
    standards = text(["amount", *nm], *body(spectra[order], amount[order]))
    for content, wanted in [
        (text([*nm, "amount"], *np.column_stack([spectra, amount])[order]), []),
        (text(["amount", *nm], *body(spectra, amount)), []),
        (text(["sample", *nm], *body(spectra[order], range(1, 16))), []),
        (text(["sample", *nm], *body(spectra, [f"S{k}" for k in range(15)])), []),
        (text(["", *nm], *body(spectra, range(15))), []),
        (text(["time", *nm], *body(spectra[order], amount[order])), []),
        (text(["amount", *(f"{k}nm" for k in nm)], *body(spectra[order], amount[order])), []),
        (text(nm, *spectra), []),
        (text(["time", *(f"{k}cm" for k in nm)], *body(spectra + nm, amount[order])), []),
        (text(["power", *(f"wind_{k}m" for k in nm)], *body(spectra, amount)), []),
        (standards, ["amount"]),
        (standards, ["400", "425"]),
    ]:
        assert len(read(content, wanted)) == 15, content


def ordinary_table(rng):
    """A sweep or a log: some columns are noise, and some smooth and much like their neighbours."""
    rows, width = rng.integers(12, 40), rng.integers(2, 7)
    x = np.sort(rng.uniform(0, 1, rows)) if rng.random() < 0.5 else np.arange(rows) / rows
    shapes = [x, x**2, np.sqrt(x), np.exp(-3 * x), np.sin(6 * x), rng.random(rows)]
    kinds = rng.integers(6, size=width) if rng.random() < 0.5 else np.full(width, rng.integers(6))
    scales = np.sort(10.0 ** rng.uniform(-1, rng.choice([-0.9, 3]), width))
    table = (np.transpose([shapes[k] for k in kinds]) + rng.integers(2)) * scales
    table[:, 0] = x * rng.choice([1, rows]) if rng.random() < 0.7 else table[:, 0]
    return table.round(rng.choice([2, 5]))


@pytest.mark.parametrize("names", ["", "abcdef", ["x1", "x2", "x3", "x4", "x5", "x6"]])
def test_an_ordinary_table_is_never_unfolded_or_refused(read, names):
    rng = np.random.default_rng(0)
    for _ in range(80):
        table = ordinary_table(rng)
        table[0, 0] = np.nan if names and rng.random() < 0.2 else table[0, 0]
        content = text(*[names[: table.shape[1]]] * bool(names), *table)
        found = read(content)
        assert len(found.names) == table.shape[1], content
        assert len(found) >= len(table) - 1, content


def workbook(*rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(list(row))
    book.save(content := io.BytesIO())
    return content.getvalue()


def open_document(*rows):
    def cell(value):
        if isinstance(value, str):
            return f'<table:table-cell office:value-type="string" office:string-value="{value}"/>'
        return f'<table:table-cell office:value-type="float" office:value="{value}"/>'

    table = "".join(f"<table:table-row>{''.join(map(cell, r))}</table:table-row>" for r in rows)
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        archive.writestr("content.xml", f'<table:table table:name="S">{table}</table:table>')
    return content.getvalue()


def old_workbook(*rows):
    book = require_package("xlwt").Workbook()
    sheet = book.add_sheet("S")
    for i, row in enumerate(rows):
        for k, value in enumerate(row):
            sheet.write(i, k, value if isinstance(value, str) else float(value))
    book.save(content := io.BytesIO())
    return content.getvalue()


@pytest.mark.parametrize("saved", [workbook, open_document, old_workbook])
def test_a_map_in_any_workbook(read, saved):
    table = read(saved(["Torque"], ["kpa\\rpm", *SPEED], *body()))
    assert_rows(table, POINTS)


@pytest.mark.parametrize(
    ("beside", "below"),
    [
        ([["supply", "volt"], ["bench", 5.02]], []),
        ([["slope", "volt"], [0.3, 1.1]], []),
        ([[f"result {k}", k] for k in range(9)], []),
        ([[f"result {k}", k] for k in range(20)], []),
        ([], [[], ["Results"], *([f"result {k}", 0.1 * k] for k in range(25))]),
    ],
)
def test_notes_beside_and_below_a_table_are_left_out(read, beside, below):
    points = np.column_stack([np.arange(8), np.sqrt(np.arange(8)).round(3)])
    rows = [["mm", "volt"], *points.tolist(), *below, *[[None, None]] * 12]
    notes = beside + [[]] * len(rows)
    table = read(workbook(*([*row, None, *note] for row, note in zip(rows, notes, strict=False))))
    assert_rows(table, points)


def test_columns_beyond_an_empty_one_are_still_the_table(read):
    rows = [[k, k**2, "", "ok" * (k % 2), 3 * k, "", k if k % 4 == 0 else ""] for k in range(40)]
    table = read(text(["x", "y", "", "state", "z", "", "lab"], *rows))
    assert (table.column("z").count, table.column("lab").count) == (40, 10)


def matlab(variables, **how):
    savemat(content := io.BytesIO(), variables, **how)
    return content.getvalue()


def test_every_matlab_variable_is_read_or_listed(read):
    x = np.arange(9.0)
    signals = np.array([(x + 1, "u"), (x + 2, "")], [("values", object), ("label", object)])
    variables = {"x": np.column_stack([x, -x]), "x1": 2 * x, "log": {"signals": signals}}
    table = read(matlab(variables | {"rate": 10.0, "who": "Ann", "cube": np.ones((2, 2, 2))}))
    assert [column.values[-1] for column in table.columns] == [8, -8, 16, 9, 10]
    assert table.names[:4] == ["x(1)", "x2", "x1", "u"]
    assert all(f"'{name}'" in table.notes[0] for name in ("rate", "who", "cube"))
    assert read(matlab({"a": x, "b": x}, format="4")).names == ["a", "b"]


def test_a_map_in_a_matlab_file(read):
    assert_rows(read(matlab({"speed": SPEED, "load": LOAD, "torque": TORQUE})), POINTS)
    speed, load = np.meshgrid(SPEED, LOAD)
    assert_rows(read(matlab({"torque": TORQUE, "speed": speed, "load": load})), POINTS)
    bordered = np.vstack([[np.nan, *SPEED], body()])
    assert_rows(read(matlab({"table": bordered})), POINTS[:, [1, 0, 2]])
    square = matlab({"load": LOAD, "speed": SPEED[:5], "torque": TORQUE[:, :5]})
    with pytest.raises(RbfpsoError, match="does not tell its axes"):
        read(square)
    assert_rows(read(square, layout="map"), POINTS[POINTS[:, 1] < SPEED[5]])


def test_a_parquet_index_is_kept(read):
    frame = pd.DataFrame({"y": OHMS}, index=DEGREES / 2)
    np.testing.assert_array_equal(read(frame.to_parquet()).numbers("index"), DEGREES / 2)


def test_an_archive_is_refused_as_one(read):
    np.savez(content := io.BytesIO(), x=DEGREES)
    with pytest.raises(RbfpsoError, match=r"zip archive of 'x\.npy'"):
        read(content.getvalue())


def test_every_command_reads_a_map(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "map.csv").write_text(text(["load", *range(1, 7)], *body()))
    assert "--layout map" in run("train", "map.csv").err
    assert run("train", "map.csv", "--layout", "map", "--nodes", 0, "--jobs", 1).code == 0
    assert rbfpso.load("model.json").input_names == ("load", "top")
    assert run("predict", "model.json", "map.csv", "--layout", "map").out.count("\n") == 31
    assert run("evaluate", "model.json", "map.csv", "--layout", "map").code == 0


def test_a_pivot_table_is_a_map_in_python():
    frame = pd.DataFrame(TORQUE, pd.Index(LOAD, name="load"), pd.Index(SPEED, name="speed"))
    with pytest.warns(UserWarning, match="read as a map"):
        model = rbfpso.train(frame, nodes=0, jobs=1)
    assert model.predict([[50, 2500]]) == pytest.approx(50 + 15 + 22.5 - 6.25, abs=0.05)


def test_a_constant_last_column_names_the_option():
    with pytest.raises(RbfpsoError, match=r"'fault', never changes.*--target"):
        rbfpso.train(pd.DataFrame({"degC": DEGREES, "kohm": OHMS, "fault": 0}))


@pytest.mark.parametrize("layout", [None, "map"])
def test_a_damaged_map_gives_a_table_or_a_clean_refusal(read, layout):
    rng = np.random.default_rng(0)
    junk = ["", "", "x", "10g", "0", "nan", "1e999", "Mean", "a\\b", "#", "10:00", "-5"]
    wholes = [
        *(each for each, _ in [*MAPS.values(), *DOUBTS.values()]),
        text(["a", 1, 2, 4, 5]) * 3,
    ]
    for _ in range(80):
        rows = [line.split(",") for line in wholes[rng.integers(len(wholes))].splitlines()]
        rows = [row[: rng.integers(2, 12)] for row in rows if rng.random() < 0.8][:9]
        share = rng.choice([0.03, 0.3])
        rows = [[rng.choice(junk) if rng.random() < share else c for c in row] for row in rows]
        try:
            table = read(text(*rows), layout=layout)
        except RbfpsoError:
            continue
        assert {len(column.values) for column in table.columns} == {len(table)}
