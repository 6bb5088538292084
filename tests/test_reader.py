"""Files as people really save them give the right numbers, or a message that names the cause."""

import gzip
import io
from datetime import datetime

import numpy as np
import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rbfpso import RbfpsoError
from rbfpso.data.files import reader
from rbfpso.data.files.reader import read_blocks, read_table
from rbfpso.data.reading import Reading
from rbfpso.data.table import join

NAN = np.nan
XY = {"x": [1.5, 2, -3.25], "y": [10, 20.5, 30]}
UNNAMED = {"c1": XY["x"], "c2": XY["y"]}
BODY = "1.5,10\n2,20.5\n-3.25,30\n"
COUNTING = "".join(f"{i},{i / 2}\n" for i in range(9))
SPACED = BODY.replace(",", " ")


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("files") / "data.csv"

    def read(content, **reading):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, Reading(**reading))

    return read


def assert_holds(table, columns):
    for name, values in columns.items():
        np.testing.assert_array_equal(table.numbers(name), values, err_msg=name)


FILES = {
    "carriage returns": ("x,y\r1.5,10\r2,20.5\r-3.25,30", XY),
    "doubled returns": ("x,y\r\r\n" + BODY.replace("\n", "\r\r\n"), XY),
    "sep line": ("sep=;\nx;y\n1,5;10\n2;20,5\n-3,25;30\n", XY),
    "bars": ("x|y\n" + BODY.replace(",", "|"), XY),
    "comma and tab": ("x,\ty\n" + BODY.replace(",", ",\t"), XY),
    "aligning tabs": ("x\ty\n1.5\t\t10\n2\t\t20.5\n-3.25\t30\n", XY),
    "tabs and spaces": ("1 2\t3\n4 5\t6\n", {"c1": [1, 4], "c2": [2, 5], "c3": [3, 6]}),
    "spaces and decimal commas": ("x y\n1,5 101,3\n2,5 100,1\n", {"y": [101.3, 100.1]}),
    "quoted decimal commas": ('x,y\n"1,5",10\n2,"20,5"\n"-3,25",30\n', XY),
    "one column of decimal commas": ("x\n1,5\n2\n-3,25\n", {"x": XY["x"]}),
    "two columns of whole numbers": ("1,5\n2,6\n", {"c1": [1, 2], "c2": [5, 6]}),
    "thousands": ('x,y\n"1,234",1.5\n"12,345.5",2\n', {"x": [1234, 12345.5]}),
    "thousands points": ("x;y\n1.200;1,5\n980;2\n", {"x": [1200, 980]}),
    "thousands spaces": ("x;y\n1\xa0200,5;1\n1'300;2\n", {"x": [1200.5, 1300]}),
    "a mark for each column": ("x;y\n1,5;10\n2;20.5\n-3,25;30\n", XY),
    "one mistyped mark": ("x\ty\n1.234\t1\n2,5\t2\n3.456\t3\n", {"x": [1.234, NAN, 3.456]}),
    "other minus signs": ("x,y\n−1.5,1\n(2),2\n3-,3\n", {"x": [-1.5, -2, -3]}),
    "Fortran": ("1.5D+00 .1E2\n2.0D0 20.5\n-3.25D0 30\n", UNNAMED),
    "truth values": ("x,y\nTrue,1\nFALSE,2\n,3\n", {"x": [1, 0, NAN]}),
    "title": ("Bench 3, March,\n,\nx,y\n" + BODY, XY),
    "title and no header": ("Calibration\n" + BODY, UNNAMED),
    "settings above": ("Operator,Ann\nGain,2\nRate,1000\nx,y\n" + BODY, XY),
    "settings and no header": ("Operator,Ann\nDate,2024-03-01\n\n" + BODY, UNNAMED),
    "settings with units": ("Sample,A7\nLength,50,mm\n\n1,2,3\n4,5,7\n", {"c3": [3, 7]}),
    "settings and a comment": ("Operator,Ann\nRate,1000\n# x,y\n" + BODY, XY),
    "a setting below the names": ("x,y,z\nGain,2\n\n1,2,3\n", {"x": [1]}),
    "more settings than rows": ("Range : 400,-1\n" * 30 + "x\ty\n" + BODY.replace(",", "\t"), XY),
    "numbers above": ("3,2\nx,y\n" + BODY, XY),
    "long preamble": ("Fit\n" + "b1 = 10 1 1.07\n" * 9 + "\nData: y x\n" + SPACED, UNNAMED),
    "units": ("x,y\nmV,°C\n" + BODY, XY),
    "dashes for units": ("x,y\n-,-\n" + BODY, XY),
    "names like units": ("t,V\ns,mV\n" + BODY, {"t": XY["x"], "V": XY["y"]}),
    "groups above names": ("Sensor,Sensor\nx,y\n" + BODY, XY),
    "descriptions below names": ("x,y,z\nInlet,Outlet,Side\n1,2,3\n", {"x": [1]}),
    "a title as wide as the table": ("Bench 3, run 2, Ann\nx,y,z\n1,2,3\n", {"x": [1]}),
    "a title terser than the names": ("Rig, May, Ann\nx (V),y (A),z\n1,2,3\n", {"z": [3]}),
    "a comma in a name": ('"x, in",y,z\nInlet,Side Wall,Top Wall\n1,2,3\n', {"z": [3]}),
    "a line break in a name": ('"x\n(V)",y\n' + BODY, {"x (V)": XY["x"]}),
    "a printed frame": ("      x     y\n0   1.5  10.0\n1   2.0  20.5\n2 -3.25  30.0\n", XY),
    "printed lists": ("[1.5, 10]\n[2, 20.5]\n[-3.25, 30]\n", UNNAMED),
    "a mark that ends each row": ("x,y\n" + BODY.replace("\n", ";\n"), XY),
    "a long warm-up": ("x,y\n" + "ERR,ERR\n" * 400 + BODY, {"x": [NAN] * 400 + XY["x"]}),
    "boot messages": ("x,y\n1.5,10\nReset, cause:2\nx,y\n2,20.5\n-3.25,30\n", XY),
    "an early message": ("x y z\n1 2 3\nHeater on\n7 8 9\n8 9 9\n", {"x": [1, 7, 8]}),
    "a note on the last row": ("1,2\n3,4\n5,7,check seal\n", {"c1": [1, 3, 5]}),
    "ruler": ("x    y\n---- ----\n" + SPACED, XY),
    "names with spaces": ("air temp   y\n" + SPACED, {"air temp": XY["x"]}),
    "names with units": ("x (V) y (A)\n" + SPACED, {"x (V)": XY["x"]}),
    "numbers as names": ("nm,400\n" + BODY, {"nm": XY["x"], "400": XY["y"]}),
    "pandas' own names": (",0,1\n0,1.5,10\n1,2,20.5\n2,-3.25,30\n", {"0": XY["x"], "1": XY["y"]}),
    "two of pandas' own names": ("0,1\n1.5,10.0\n2.0,20.5\n-3.25,30.0\n", {"0": XY["x"]}),
    "a curve that starts like them": ("0,1\n0.5,0.6\n1,0.4\n", {"c1": [0, 0.5, 1]}),
    "a sweep that starts like them": ("0,1,2\n1,2,5\n2,3,9\n", {"c3": [2, 5, 9]}),
    "only numbers as names": ("400,500\n" + COUNTING, {"400": range(9)}),
    "a first row at rest": ("0,500\n" + COUNTING, {"c1": [0, *range(9)]}),
    "R's row names": ('"x","y"\n"1",1.5,10\n"2",2,20.5\n"3",-3.25,30\n', XY),
    "header in a comment": ("# made by savetxt\n# x y\n" + SPACED, XY),
    "comments": ("# a, b\nx,y\n# on, ok\n1.5,10\n#9,9\n2,20.5\n// 8,8\n-3.25,30\n", XY),
    "rows that start with #": ("run,x,y\n#1,1.5,10\n#2,2,20.5\n#3,-3.25,30\n", XY),
    "restart": ("Boot\nx,y\nV,A\n1.5,10\nBoot\nx,y\nV,A\n2,20.5\n-3.25,30\n", XY),
    "joined files": ("\ufeffx,y\n1.5,10\n2,20.5\n\ufeffx,y\n-3.25,30\n", XY),
    "empty rows and columns": (",x,,y,\n,1.5,,10,\n,,,,\n\n,2,,20.5,\n,-3.25,,30,\n,,,,\n", XY),
    "serial monitor": ("".join(f"10:00:01.250 -> {r}\n" for r in ["x,y", *BODY.split()]), XY),
    "PlatformIO": ("".join(f"10:00:01.250 > {r}\n" for r in ["x,y", *BODY.split()]), XY),
    "Tera Term": ("".join(f"[2024-03-01 10:00:01.250] {r}\n" for r in BODY.split()), UNNAMED),
    "terminal codes": ("x,y\n\x1b[32m" + BODY + "\0\0\0\x1a", XY),
    "footer": ("x,y\n" + BODY + "Exported by,Ann\n", XY),
    "results": ("run,x,y\na,1.5,10\nb,2,20.5\nc,-3.25,30\n\ngain,offset\n2,-5\n", XY),
    "labelled total": ("run,x,y\na,1.5,10\nb,2,20.5\nc,-3.25,30\nMean,0.1,20\n", XY),
    "unlabelled total": ("x,y\n" + BODY + "0.25,60.5\n", XY),
    "min and max as labels": ("at,x,y\nmin,1.5,10\nmid,2,20.5\nmax,-3.25,30\n", XY),
    "bad cells": ("x,y\n#N/A,1\nERR,2\n3,3\nFAULT,4\ninf,5\n", {"x": [NAN, NAN, 3, NAN, NAN]}),
    "bad first row": ("x,y\nERR,ERR\n" + BODY, {"x": [NAN, *XY["x"]]}),
    "bad first cell and a gap": ("x,y\nFAULT,15\n\n" + BODY, {"y": [15, *XY["y"]]}),
    "bad first cell, no header": ("ERR,5\n" + BODY, {"c2": [5, *XY["y"]]}),
    "a gap in one column": ('x\n1\n""\n3\n', {"x": [1, NAN, 3]}),
    "lines run together": ("x,y\n" + BODY + "4,45,50\n6,60\n", {"x": [*XY["x"], NAN, 6]}),
    "a lost cell": ("x y z\n1 2 3\n4 5 6\n8 9\n7 8 8\n", {"x": [1, 4, NAN, 7]}),
    "cut in a number": ("x,y\n" + "1,10.25\n" * 9 + "2,10.", {"y": [10.25] * 9 + [NAN]}),
    "cut in an exponent": ("x,y\n" + "1,2.5e-03\n" * 9 + "2,2.5e-0", {"y": [0.0025] * 9 + [NAN]}),
    "cut in a count": ("x,y\n" + "1,2100\n1,2300\n" * 5 + "2,22", {"y": [2100, 2300] * 5 + [NAN]}),
    "cut after a fault": (
        "x,y\n1,ERR\nRetry 1\n" + "1,10.25\n" * 9 + "2,10.",
        {"y": [NAN] + [10.25] * 9 + [NAN]},
    ),
    "a sweep down": ("x,y\n" + "1,100\n" * 8 + "1,10\n2,1", {"y": [100] * 8 + [10, 1]}),
    "cut before a cell": ("x,y,z\n" + "1,25,3\n" * 9 + "2,2", {"y": [25] * 9 + [NAN]}),
    "cut in a quote": ('x,y\n"1","2"\n"3","4"\n"5","6', {"y": [2, 4, NAN]}),
    "a line break in a cell": ('x,note,y\n1.5,"a\nb",10\n2,c,20.5\n-3.25,d,30\n', XY),
    "dates and times": ("Date;Time;y;;\n10/03/2004;18.00.00;2,6;;\n;;;;\n", {"y": [2.6]}),
    "date and time, one name": ("t y\n2024-01-01 10:00 1\n2024-01-01 10:01 2\n", {"y": [1, 2]}),
}


@pytest.mark.parametrize(("text", "columns"), FILES.values(), ids=FILES)
def test_a_quirk_does_not_change_the_numbers(read, text, columns):
    assert_holds(read(text), columns)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "empty"),
        ("x,y\n", "no row of plain numbers"),
        (bytes(range(128, 256)) * 9, "no row of plain numbers"),
        (np.arange(999.0).tobytes(), "binary file"),
        (np.random.default_rng(0).bytes(9999), "binary file"),
        ('x,y\n"1,234",1\n"2,345",2\n', "1,234 is 1.234 .* but 1234|--decimal"),
        ("x;y\n1.200;1\n980;2\n", "--decimal"),
        ("x\ty\n1.200\t1\n980\t2\n", "--decimal"),
        ("1,200,5.5\n980,4.5\n" * 9, "some rows have 3 cells and others 2"),
        ("v,x\n2.4 V,0.5 A\n2.6 V,0.7 A\n", "plain numbers.*2.6 V,0.7 A"),
        ("1,2,3\n9,99,3\n" * 15 + "x,y\n" + "1,2\n" * 5, "--skip 30$"),
        ("x,y\n1,5,10,5\n2,5,20,5\n", "2 names but the rows below have 4"),
        ("x,y\n" + BODY + "y,x\n" + BODY, "second, different header"),
        ('x,y\n1,2\n3,"4\n5,6\n', "quote is never closed"),
        ("x,y\nlow,1\nhigh,2\n", "holds text, such as 'low'"),
        ("x,x\n1,2\n", "2 columns are named 'x'"),
        (",".join("1" * 5000), "limit is 4,096"),
        ("1" * 200_000, "no line ends"),
        (gzip.compress(BODY.encode())[:-9], "gzip file is damaged"),
        (b"PK\x03\x04 and no more", "not a readable workbook"),
        (b"\xd0\xcf\x11\xe0", "not a readable workbook"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "bytes",
)
def test_a_refusal_names_the_cause(read, content, cause):
    with pytest.raises(RbfpsoError, match=cause):
        read(content).numbers("x")


def test_options_settle_what_is_ambiguous(read):
    assert_holds(read("x;y\n1,234;1\n", decimal=","), {"x": [1.234]})
    assert_holds(read("x;y\n1,234;1\n", decimal="."), {"x": [1234]})
    assert_holds(read("a,b\n" + "9,9\n" * 5 + "x,y\n" + BODY, skip=6), XY)
    assert_holds(read("x,y\n-200.0,1\n2,off\n", missing=("-200", "off")), {"x": [NAN, 2]})
    assert read("x,温度\n1,2\n".encode("shift_jis"), encoding="shift_jis").names == ["x", "温度"]


def test_a_workbook_reads_like_its_text(read):
    book = openpyxl.Workbook()
    sheet = book.create_sheet("Run 1")
    for row in [["Title"], [], ["when", "x", "y"]]:
        sheet.append(row)
    for minute, (x, y) in enumerate(zip(*XY.values(), strict=True)):
        sheet.append([datetime(2024, 1, 1, 10, minute), x, y])
    book.create_sheet("Run 2").append([7, 8])
    book.save(content := io.BytesIO())
    table = read(content.getvalue())
    assert_holds(table, XY)
    assert table.column("when").is_stamps
    assert "'Run 1', one of 3" in table.notes[0]
    assert_holds(read(content.getvalue(), sheet="run 2"), {"c1": [7]})


def test_what_shows_only_in_a_later_block_is_still_read(read, monkeypatch):
    monkeypatch.setattr(reader, "_BLOCK_CHARACTERS", 1000)
    early, late = '1;"a\nb";2\n' * 600, "1,5;c;ERR\n" * 200
    table = read(f"x;note;y\n{early}x;note;y\n{late}")
    assert_holds(table, {"x": [1] * 600 + [1.5] * 200, "y": [2] * 600 + [NAN] * 200})
    assert table.messages == ((600, "x note y"),)


@pytest.mark.parametrize("rows", [101, 100_000])
def test_too_many_rows_are_refused(read, monkeypatch, rows):
    monkeypatch.setattr(reader, "MAX_ROWS", 100)
    with pytest.raises(RbfpsoError, match="10,000,000 rows, which is the limit"):
        read("x,y\n" + "1,2\n" * rows)


@st.composite
def saved_tables(draw):
    """A table, and its bytes after any mix of the usual ways to save it."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    rows, width = draw(st.integers(4, 30)), draw(st.integers(2, 5))
    values = rng.normal(size=(rows, width)) * 10.0 ** rng.integers(0, 5, width)
    values = np.round(values, 2) if draw(st.booleans()) else np.round(values)
    names = draw(st.permutations(["temp_°C", "Höhe", "flow", "p1", "gain_µ"]))[:width]
    separator = draw(st.sampled_from([",", ", ", ";", "\t", " ", "   ", "|"]))
    quote = draw(st.sampled_from(["", '"']))
    mark = draw(st.sampled_from(".," if quote or "," not in separator else "."))
    style = draw(st.sampled_from(["{:.10g}", "{:.2f}", "{:.9e}"]))

    def line(cells):
        return separator.join(quote + cell + quote for cell in cells) + padding

    padding = separator * draw(st.integers(0, 2))
    lines = [line(style.format(v).replace(".", mark) for v in row) for row in values]
    heading = [line(names)] * draw(st.booleans())
    if heading:
        heading += [line(["[V]"] * width)] * draw(st.booleans())
    for extra in [[""], ["# pause"], [separator * width], heading]:
        at = draw(st.integers(1, rows - 1))
        lines[at:at] = extra * draw(st.booleans())
    title = draw(st.sampled_from([[], ["Bench", ""], ["# run 3", "# Gain: 2"]]))
    ending = draw(st.sampled_from(["\n", "\r\n", "\r"]))
    content = "".join(text + ending for text in title + heading + lines).encode(
        draw(st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]))
    )
    names = names if heading else [f"c{i + 1}" for i in range(width)]
    columns = dict(zip(names, values.T, strict=True))
    return columns, gzip.compress(content) if draw(st.booleans()) else content


@settings(max_examples=200, derandomize=True, deadline=None)
@given(saved_tables())
def test_a_table_survives_any_mix_of_forms(read, saved):
    columns, content = saved
    assert_holds(read(content), columns)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from([*'12.,,;\t \n\n\n"#-e', "x", "y", "Total", "10:00", "sep="])))
def test_any_text_gives_a_table_or_a_clean_refusal(read, pieces):
    try:
        table = read("".join(pieces))
    except RbfpsoError:
        return
    assert {len(column.values) for column in table.columns} == {len(table)}


@pytest.mark.parametrize("ending", ["", "0.123456,0.2", "mean,0.5,0.5\n"])
def test_a_large_file_reads_alike_whole_and_in_blocks(ending, tmp_path):
    path = tmp_path / "large.csv"
    rows = np.random.default_rng(0).random((200_000, 3))
    np.savetxt(path, rows, "%.6f", ",", header="a,b,y", comments="")
    path.write_text(path.read_text() + ending)
    whole, blocks = read_table(path, Reading()), join(read_blocks(path, Reading()))
    assert (whole.names, whole.notes) == (blocks.names, blocks.notes)
    np.testing.assert_array_equal(whole.numbers("y"), blocks.numbers("y"))
    np.testing.assert_allclose(whole.numbers("y")[: len(rows)], rows[:, 2], atol=1e-6)


@pytest.mark.parametrize(("first", "names"), [("2024-03-01 10:00:00", "1,2"), ("kind a", "x,y")])
@pytest.mark.parametrize(
    ("middle", "ending"),
    [("", ""), ("#b,7,7\n", ""), ("{header}", ""), ("", "Mean,5,5\n")],
    ids=["plain", "comment", "header", "summary"],
)
def test_a_large_file_with_text_takes_in_no_row_that_is_not_data(
    read, monkeypatch, first, names, middle, ending
):
    monkeypatch.setattr(reader, "_LARGE", 200_000)
    values = np.random.default_rng(0).random((20_000, 2)).round(3)
    lines = [f"{first},{x:.3f},{y:.3f}\n" for x, y in values]
    lines.insert(9000, middle.format(header=(header := f"at,{names}\n")))
    table = read("".join([header, *lines, ending]))
    assert_holds(table, dict(zip(names.split(","), values.T, strict=True)))
    assert set(table.column("at").cells) == {first}
