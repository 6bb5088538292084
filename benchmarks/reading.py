"""Reading a clean million-row file, beside pandas; and the memory of `predict` on ten million.

python benchmarks/reading.py
"""

import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta
from pathlib import Path

from processes import measure, write_table
from tables import print_header

ROWS, INPUTS, REPEATS = 1_000_000, 8, 5
FIRST_COLUMNS = {
    "dates": lambda row: str(datetime(2024, 1, 1) + timedelta(seconds=row)),
    "7 labels": lambda row: f"kind {row % 7}",
    "100,000 labels": lambda row: f"SN{row // 10}",
}
PANDAS = "from pandas import read_csv as read"
RBFPSO = """
from rbfpso.data.files.reader import read_table
from rbfpso.data.reading import Reading
read = lambda path: read_table(path, Reading())
"""
TIMED = """
import sys, time
start = time.process_time()
read(sys.argv[1])
open(sys.argv[2], "w").write(str(time.process_time() - start))
"""


def read_cost(reader: str, table: Path) -> tuple[float, float]:
    """The CPU seconds of the reading alone, and the peak memory of the process."""
    result = table.with_suffix(".txt")
    megabytes = measure(sys.executable, "-c", reader + TIMED, table, result).megabytes
    return float(result.read_text()), megabytes


def repeat_rows(table: Path, longer: Path, times: int) -> None:
    with table.open("rb") as source, longer.open("wb") as target:
        target.write(source.readline())
        start = source.tell()
        for _ in range(times):
            source.seek(start)
            shutil.copyfileobj(source, target)


def with_first_column(table: Path, longer: Path, cell: Callable[[int], str]) -> None:
    with table.open() as source, longer.open("w") as target:
        target.write("first," + source.readline())
        target.writelines(f"{cell(row)},{line}" for row, line in enumerate(source))


def least_costs(table: Path) -> Iterator[tuple[float, float]]:
    """Of pandas, and then of rbfpso."""
    runs = [[read_cost(script, table) for script in (PANDAS, RBFPSO)] for _ in range(REPEATS)]
    return map(min, zip(*runs, strict=True))


def main(folder: Path) -> None:
    table, small, large = (folder / f"{name}.csv" for name in ("table", "small", "large"))
    write_table(table, ROWS, INPUTS)
    theirs, ours = least_costs(table)
    print_header(f"{ROWS:,} rows x {INPUTS + 1}", "`pandas.read_csv`", "rbfpso", "ratio")
    print(f"| CPU time | {theirs[0]:.2f} s | {ours[0]:.2f} s | {ours[0] / theirs[0]:.2f} |")
    print(f"| peak memory | {theirs[1]:.0f} MB | {ours[1]:.0f} MB | {ours[1] / theirs[1]:.2f} |")
    for name, cell in FIRST_COLUMNS.items():
        with_first_column(table, large, cell)
        (theirs, _), (ours, _) = least_costs(large)
        print(f"| CPU time, with {name} | {theirs:.2f} s | {ours:.2f} s | {ours / theirs:.2f} |")

    write_table(small, 1000, INPUTS)
    repeat_rows(table, large, 10)
    model, out = folder / "model.json", folder / "out.csv"
    lags = [f"--lags={name}=1-2" for name in [*(f"x{i + 1}" for i in range(INPUTS)), "y"]]
    print()
    print_header(f"{10 * ROWS:,} rows x {INPUTS + 1}", "time", "peak memory")
    for training, options in ([], []), (lags, ["--simulate"]):
        measure("rbfpso", "train", small, "--nodes", 8, "--method", "ols", *training, "-o", model)
        cost = measure("rbfpso", "predict", model, large, *options, "-o", out)
        label = " ".join(["predict", *options])
        print(f"| `{label}` | {cost.seconds:.0f} s | {cost.megabytes:.0f} MB |")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
