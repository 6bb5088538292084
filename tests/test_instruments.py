"""One simulated table, in the forms that instruments and programs write it, reads the same."""
# ruff: noqa: E501

import io
import json

import numpy as np
import openpyxl
import pandas as pd
import pytest
from scipy.io import savemat

from rbfpso import RbfpsoError
from rbfpso.data.files import reader
from rbfpso.data.reading import Reading
from rbfpso.data.selection import select
from rbfpso.options import Options

SIZES = (12, 300)
CHANNELS = "".join(f"Channel : S{i}\nID : {i}\nRange : 40{i},-{i}\n" for i in range(20))
BOOT = "ets Jun  8 2016 00:22:57\nrst:0x1 (POWERON_RESET),boot:0x13\nconfigsip: 0, SPIWP:0xee\nlen:1344\n"

# What comes above the rows, one row, what comes below, and the names that x and y then have.
FORMS = {
    "scope, numbered channels": ("x-axis,1,2\nsecond,Volt,Volt\n", "{t:+.4E},{x:+E},{y:+E}", "", "1 2"),
    "scope, counter": ("X,A,B,Start,Step,\nSequence,Volt,Volt,-6e-03,1e-03\n", "{i},{x},{y},", "", "A B"),
    "scope, settings": (
        "Model,S4\nRecord Length,300\nGain,1,1\nUnits,V,V\nOffset,0,0\n,,\nLabel,,\nTIME,x,y\n",
        "{t:e},{x},{y}",
    ),
    "scope, segments": (
        "WAVE9,935412\nSegments,1,SegmentSize,502\nSegment,TrigTime,Since\n#1,21 Mar 1990 9:37:08,0\n"
        "Time,x,y\n",
        "{t},{x},{y}",
    ),
    "scope, units": ("Time;x;y\n(ms);(V);(mV)\n\n", "{t};{x};{y}"),
    "scope, ranges below names": ("Time,x,y\nUnit,V,V\nRange,1000,1000\n", "{t},{x},{y}"),
    "logger, four header lines": (
        '"TOA5","Hill","CR1","1234","Std.32","CPU:a.cr1","51","T1"\n"TIMESTAMP","RECORD","x","y"\n'
        '"TS","RN","Volts","Deg C"\n"","","Smp","Avg"\n',
        '"{date} {clock}",{i},{x},{y}',
    ),
    "logger, channel table": (
        "Vendor,G\nTotal data points,300\nAMP settings\nCH,Name,Input,Range,Span,\n"
        "CH1,x,DC,10V,5,-5\nCH2,y,DC,10V,5,-5\nData\nNumber,Date&Time,x,y,Alarm\nNO.,Time,V,V,A1\n",
        "{n},{date} {clock},{x:+},{y:+},LLLL",
    ),
    "logger, scans": (
        "Name:,Run 1\nTotal Channels:,2\nChannel,Name,Function,Range,Gain\n101,x,DC,Auto,1\n"
        "102,y,DC,Auto,1\nScan Control:,Interval:,1\nScan,Time,x,y\n",
        "{n},03/01/2024 {clock}:125,{x},{y}",
    ),
    "logger, events": ('"Plot Title: 7"\n"#","Date Time, GMT+01:00","x","y","Stopped"\n', "{n},03/01/24 {clock} AM,{x},{y},"),
    "logger, blank first column": (
        "Version\t2\n***End***\t\n\nChannels\t2\t\t\nSamples\t12\t12\t\nDate\t2024/03/01\t2024/03/01\t\n"
        "Unit\tV\tV\t\nX0\t1.0\t1.0\t\nDelta_X\t1.5\t1.5\t\n***End***\t\t\t\nX_Value\tx\ty\tComment\n",
        "\t{x}\t{y}",
    ),
    "logger, no names": (CHANNELS, "{clock}.000,{x},{y}", "", "c2 c3"),
    "logger, long preamble": (CHANNELS * 12 + "Time,x,y\n", "{t},{x},{y}"),
    "a small table above": ("gain,offset\n1000,-500\n1001,-510\n1002,-505\n\nx,y\n", "{x},{y}"),
    "a small table below": ("x,y\n", "{x},{y}", "\nslope,intercept\n1000,-500\n"),
    "results below": ("t (s),x,y\n", "{t},{x},{y}", "\nResults\nPeak,120.5,300\nModulus,7\n"),
    "cycler, steps": (
        "Today's Date 03/01/2024\tFile:\tcell 7\nRec#\tCyc#\tStep\tTest (Sec)\tStepTime\tx\ty\n",
        "{n}\t{tens}\t{tens}\t{t}\t{ones}\t{x}\t{y}",
    ),
    "cycler, protocol": (
        "ASCII FILE\nNb header lines : 9\nEcell range : min = 0,00 V, max = 10,00 V\n\tEmax = 5 V\n"
        + "".join(f"p{i}        0,000        100,000\n" for i in range(40))
        + "\ntime/s\tx\ty\t\n",
        "{t:E}\t{x:E}\t{y:E}",
    ),
    "cycler, commented": ("~Resultfile\n~Date and Time: 01.03.2024\n~\nTime[h] DataPoint x y\n", "{t} {n} {x} {y}"),
    "simulator, ruler": ("Circuit: rc\nNo. of Data Rows : 12\n-----\nIndex   time   x   y\n-----\n", "{i}\t{t:e}\t{x:e}\t{y:e}\t"),
    "simulator, comments": ("% Model: a.mph\n% Dimension: 1\n% Nodes: 12\n% x        y\n", "{x}     {y}"),
    "simulator, declared": ('TITLE = "run"\nZONE I=12, F=POINT\nx y\n', " {x:E} {y:E}"),
    "simulator, bang comments": ("! Analyser 5\n! Date: 1 Mar 2024\n# Hz S DB R 50\n", "{x} {y}", "", "c1 c2"),
    "sections": ("[Header]\nRate=10\nPoints=12\n[Data]\nx;y\n", "{x};{y}", "[End]\nChecksum=4711\n"),
    "serial, boot": (BOOT + "x,y\n", "{x},{y}"),
    "serial, boot and no names": (BOOT, "{x},{y}", "", "c1 c2"),
    "serial, message after names": ("x,y\nWaiting for the sensor...\nFound 1 device\n", "{x},{y}"),
    "serial, framed": ("", "\x02{x},{y}\x03", "", "c1 c2"),
    "serial, sentence": ("", "$DATA,{x},{y}", "", "c2 c3"),
    "pairs": ("", "x:{x},y:{y}"),
    "pairs, boot and clock": (BOOT, "{clock}.250 -> x:{x} y:{y}"),
    "pairs, units": ("Sensor test!\n", "x: {x} %\ty: {y} *C"),
    "pairs, attached units": ("", "x = {x}mV | y = {y}°C"),
    "pairs, units and spaces": ("", "x: {x} V y: {y} m/s^2"),
    "pairs, spaced names": ("", "ADC 1: {x}, Load (kg): {y}", "", "ADC 1|Load (kg)"),
    "pairs, a line each": ("", "x = {x} hPa\ny = {y} m\n"),
    "pairs, plotter lines": ("", ">x:{x}\n>y:{y}"),
    "pairs, log prefix": ("I (31) boot: chip revision: 3\n", "I ({n}) app: x={x} y={y}"),
    "pairs, dated": ("", "{date} {clock},125 INFO - x={x}; y={y}"),
    "pairs, millis": ("", "millis={n}00 x={x} y={y}"),
    "pairs, a vector": ("", "acc: {x}, {y}", "", "acc|acc 2"),
    "pairs, with words": ("", "state=OK x={x} y={y} mode=auto"),
    "pairs, two kinds of line": ("", "Acc X: 1, Y: {x}\nGyro X: 2, Y: {y}", "", "Y (Acc X)|Y (Gyro X)"),
    "printed dictionaries": ("", "{{'x': {x}, 'y': {y}}}"),
    "scope, time by its unit": ("Source,x,y\nSecond,Volt,Volt\n", "{t},{x},{y}"),
    "JSON lines": ("", '{{"time": "{date}T{clock}Z", "x": {x}, "y": {y}}}'),
    "long": ("time,tag,value\n", "{t},x,{x}\n{t},y,{y}"),
    "long, in turn": ("Stamp;What;Reading;Unit\n", "{date} {clock}.100;x;{x};V\n{date} {clock}.130;y;{y};A"),
    "long, qualities": ("TagName,DateTime,Value,Quality\n", "x,{date} {clock},{x},192\ny,{date} {clock},{y},19{ones}"),
    "long, numbered": ("time,channel,value\n", "{t},1,{x}\n{t},2,{y}", "", "channel 1|channel 2"),
}  # fmt: skip


def table(rows):
    x = np.random.default_rng(rows).uniform(1, 3, rows).round(2)
    return x, (x**2 / 3).round(3)


def written(rows, above, row, below=""):
    def line(i, x, y):
        clock = f"10:{i // 60:02}:{i % 60:02}"
        numbers = {"i": i, "n": i + 1, "t": i / 4, "tens": i // 10, "ones": i % 10}
        return row.format(x=x, y=y, date="2024-03-01", clock=clock, **numbers) + "\n"

    return above + "".join(map(line, range(rows), *table(rows))) + below


@pytest.fixture
def path(tmp_path):
    return tmp_path / "data"


def assert_reads(path, rows, names="x y"):
    dataset = select([reader.read_table(path, Reading())], [], Options()).dataset
    assert [*dataset.inputs, *dataset.targets] == names.split("|" if "|" in names else " ")
    np.testing.assert_array_equal(dataset.recordings[0].values.T, table(rows))


@pytest.mark.parametrize("rows", SIZES)
@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_the_measurements_are_found_and_named(path, form, rows):
    path.write_text(written(rows, *form[:3]), "utf-8")
    assert_reads(path, rows, *form[3:])


def test_an_unnamed_first_column_is_an_input_only_if_it_matters(path):
    path.write_text(written(300, "", "{n}00,{x},{y}"))
    assert_reads(path, 300, "c2 c3")
    x, y = table(300)
    np.savetxt(path, np.c_[np.arange(300), x, y + np.arange(300) / 3000])
    assert select([reader.read_table(path, Reading())], [], Options()).dataset.inputs == (
        "c1",
        "c2",
    )


@pytest.mark.parametrize("zeros", ["", "000", "000000000"])
@pytest.mark.parametrize(
    ("row", "names"),
    [
        ("rig,site=lab x={x},y={y} ", ("x", "y")),  # InfluxDB's line protocol
        ("rig,site=lab,host=pi4 on=true,n=7i,x={x},y={y} ", ("x", "y")),
        ("{x},{y},", ("c1", "c2")),
    ],
)
def test_an_unnamed_unix_time_is_neither_the_default_target_nor_an_input(path, row, names, zeros):
    path.write_text(written(40, "", row + "17092872{i:02}" + zeros))
    tables = [reader.read_table(path, Reading())]
    with pytest.raises(RbfpsoError, match=r"a time.*--target"):
        select(tables, [], Options())
    dataset = select(tables, [], Options(target=names[1])).dataset
    assert (dataset.columns, dataset.chronological) == (names, True)
    np.testing.assert_array_equal(dataset.values.T, table(40))


@pytest.mark.parametrize("period", [1, 600, 3600])
def test_a_long_log_in_unnamed_unix_time_is_a_log(path, period):
    np.savetxt(path, np.c_[table(5000)[0], 1.7e9 + period * np.arange(5000), table(5000)[1]])
    dataset = select([reader.read_table(path, Reading())], [], Options()).dataset
    assert (dataset.columns, dataset.chronological) == (("c1", "c3"), True)


@pytest.mark.parametrize("band", [(1.5e9, 2.1e9), (1574.397e6, 1576.443e6)])
@pytest.mark.parametrize("order", ["ij", "xy"])
def test_an_unnamed_sweep_in_hertz_is_an_input_and_never_the_default_target(path, band, order):
    temp, hertz = map(np.ravel, np.meshgrid([0, 25, 50], np.linspace(*band, 801), indexing=order))
    gain = 1 / (1 + (20 * (hertz - hertz.mean()) / np.ptp(hertz)) ** 2) + temp / 100
    np.savetxt(path, np.c_[temp, hertz, gain])
    dataset = select([reader.read_table(path, Reading())], [], Options()).dataset
    assert (dataset.inputs, dataset.chronological) == (("c1", "c2"), False)
    np.savetxt(path, np.c_[temp, gain, hertz])
    tables = [reader.read_table(path, Reading())]
    with pytest.raises(RbfpsoError, match="--target"):
        select(tables, [], Options())
    assert select(tables, [], Options(target="c2")).dataset.inputs == ("c1", "c3")


def test_settings_beside_the_first_rows_cost_none(path):
    lines = written(300, "", ",,,{x},{y},").splitlines()
    for i in range(15):
        lines[i] = f"Setting {i},{i * 2.5 if i % 4 else 'Auto'}" + lines[i][1:]
    path.write_text("\n".join(lines) + "\n")
    assert_reads(path, 300, "c4 c5")


@pytest.mark.parametrize("separator", [" ", ",", "\t"])
@pytest.mark.parametrize("line", ["Step Information: R={}  (Run: 1/3)", "# R = {}", "R={}"])
@pytest.mark.parametrize("names_first", [True, False])
def test_a_setting_between_blocks_is_a_column(path, monkeypatch, separator, line, names_first):
    names, rows = "x,y\n", written(30, "", "{x},{y}")
    blocks = [f"{line.format(r)}\n{names * (not names_first)}{rows}" for r in ("500", "1K", "2.2k")]
    path.write_text((names * names_first + "".join(blocks)).replace(",", separator))
    monkeypatch.setattr(reader, "_BLOCK_CHARACTERS", 200)
    dataset = select([reader.read_table(path, Reading())], [], Options()).dataset
    assert dataset.columns == ("R", "x", "y")
    expected = [np.repeat([500, 1000, 2200], 30), *np.tile(table(30), 3)]
    np.testing.assert_allclose(dataset.recordings[0].values.T, expected)


@pytest.mark.parametrize("separator", [" ", ","])
@pytest.mark.parametrize("message", ["Heater on", "Reset, cause:2", "1 probe found."])
@pytest.mark.parametrize("at", [2, 30, 297])
def test_a_message_among_the_rows_costs_none(path, separator, message, at):
    lines = written(300, f"x{separator}y\n", f"{{x}}{separator}{{y}}").splitlines()
    lines.insert(1 + at, message)
    path.write_text("\n".join(lines) + "\n")
    values = np.array([c.values for c in reader.read_table(path, Reading()).columns])
    np.testing.assert_array_equal(values[:, ~np.isnan(values[1])], table(300))


def test_a_long_table_grouped_by_tag_is_pivoted_across_blocks(path, monkeypatch):
    path.write_text(
        written(300, "_time,_field,_value\n", "{t},x,{x}") + written(300, "", "{t},y,{y}")
    )
    monkeypatch.setattr(reader, "_BLOCK_CHARACTERS", 500)
    assert_reads(path, 300)


def test_neither_a_switched_input_nor_a_wanted_column_is_pivoted(path):
    path.write_text(written(40, "time,signal,y\n", "{t},{tens},{y}"))
    assert reader.read_table(path, Reading()).names == ["time", "signal", "y"]
    path.write_text(written(40, "time,sensor,x\n", "{t},a,{x}\n{t},b,{y}"))
    assert reader.read_table(path, Reading(), wanted=["x"]).names == ["time", "sensor", "x"]


def test_a_unit_that_changes_is_refused(path):
    path.write_text(written(9, "", "x: {x} V, y: {y}") + "x: 900 mV, y: 1\n")
    with pytest.raises(RbfpsoError, match="both V and mV"):
        reader.read_table(path, Reading())


@pytest.mark.parametrize(
    ("save", "names"),
    [
        (lambda file, x, y: pd.DataFrame({"x": x, "y": y}).to_parquet(file), "x y"),
        (lambda file, x, y: pd.DataFrame({"x": x, "y": y}).set_index("x").to_parquet(file), "x y"),
        (
            lambda file, x, y: savemat(file, {"fs": 10.0, "x": x, "k": [1, 2], "y": y[:, None]}),
            "x y",
        ),
        (lambda file, x, y: savemat(file, {"log": {"x": x, "y": y}}, do_compression=True), "x y"),
        (lambda file, x, y: savemat(file, {"m": [x, y]}), "m1 m2"),
    ],
)
def test_parquet_and_matlab_files_are_read_or_refused_as_damaged(path, save, names):
    save(content := io.BytesIO(), *table(12))
    path.write_bytes(content.getvalue())
    assert_reads(path, 12, names)
    path.write_bytes(content.getvalue()[:-20])
    with pytest.raises(RbfpsoError, match="not a readable"):
        reader.read_table(path, Reading())


def test_a_hidden_sheet_is_not_the_default_and_an_unsaved_formula_is_no_blank(path):
    book = openpyxl.Workbook()
    hidden, shown = book.active, book.create_sheet("Run")
    hidden.sheet_state = "hidden"
    for row in [("x", "y"), *zip(*table(12), strict=True)]:
        hidden.append([9, 9])
        shown.append(row)
    book.save(path)
    assert_reads(path, 12)
    for row in range(1, 14):
        shown.cell(row, 3, f"=A{row}*B{row}" if row > 1 else "power")
    book.save(path)
    with pytest.raises(RbfpsoError, match=r"formulas with no saved values.*--target"):
        assert_reads(path, 12)


def test_long_decimals_are_exact(path):
    values = np.random.default_rng(0).normal(size=(200, 2)) * [1e-9, 1e3]
    path.write_text("".join(f"{a:.30f},{json.dumps(b)}\n" for a, b in values))
    columns = reader.read_table(path, Reading()).columns
    np.testing.assert_array_equal([column.values for column in columns], values.T)
