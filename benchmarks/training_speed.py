"""A default training run against a search for an MLP, as Python calls and as commands.

python benchmarks/training_speed.py DATA_FOLDER
"""

import sys
import tempfile
from functools import partial
from pathlib import Path
from timeit import timeit

import mlp_search
import numpy as np
from processes import measure
from static_sets import SETS, splits
from tables import print_header, print_row

import rbfpso

CALLS = (mlp_search.search, rbfpso.train)


def seconds(x: np.ndarray, y: np.ndarray, scratch: Path) -> list[float]:
    data = scratch / "data.csv"
    np.savetxt(data, np.column_stack([x, y]), "%.10g", ",")
    return [
        *(timeit(partial(call, x, y), number=1) for call in CALLS),
        measure(sys.executable, mlp_search.__file__, data).seconds,
        measure("rbfpso", "train", data, "-o", scratch / "model.json").seconds,
    ]


def main(folder: Path, scratch: Path) -> None:
    problems = {name: next(splits(folder, name)) for name in SETS}
    for warm_up in CALLS:
        warm_up(problems["yacht"].x_train, problems["yacht"].y_train)
    print_header("seconds", "search, call", "`rbfpso.train`", "search, script", "`rbfpso train`")
    totals = np.zeros(4)
    for name, problem in problems.items():
        totals += (times := seconds(problem.x_train, problem.y_train, scratch))
        print_row(name, *(f"{time:.2f}" for time in times))
    print_row("sum", *(f"{time:.1f}" for time in totals))
    call, command = totals[::2] / totals[1::2]
    print_row("times faster", "", f"**{call:.1f}**", "", f"**{command:.1f}**")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1]), Path(scratch))
