"""Seconds for each command and Python call, by method, rows and inputs.

python benchmarks/timing_matrix.py [--methods auto ols] [--rows 100 10000] [--inputs 2 8]

Commands are timed as whole processes; Python calls within this one, after their imports.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from itertools import product
from pathlib import Path

from processes import measure, smooth_rows, write_table
from tables import print_header, print_row

import rbfpso
from rbfpso.options import METHODS


def seconds_of(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def command_times(method: str, data: Path, model: Path) -> dict[str, float]:
    commands = {
        "train": [data, "--method", method, "-o", model],
        "predict": [model, data],
        "evaluate": [model, data],
        "info": [model],
        "export --c": [model],
        "export --c --fixed": [model],
        "export --onnx": [model],
        "verify": [model],
    }
    return {
        name: measure("rbfpso", *name.split(), *words).seconds for name, words in commands.items()
    }


def call_times(method: str, rows: int, inputs: int, path: Path) -> dict[str, float]:
    table, model = smooth_rows(rows, inputs), rbfpso.load(path)
    x, y = table[:, :-1].copy(), table[:, -1]
    calls = {
        "train()": lambda: rbfpso.train(x, y, method=method),
        "predict()": lambda: model.predict(x),
        "save()": lambda: model.save(path),
        "load()": lambda: rbfpso.load(path),
        "to_c()": lambda: rbfpso.exporters.to_c(model),
        "to_onnx()": lambda: rbfpso.exporters.to_onnx(model),
    }
    return {name: seconds_of(call) for name, call in calls.items()}


def warm_up(methods: list[str], path: Path) -> None:
    """Pay for the imports before any call is timed."""
    table = smooth_rows(30, 2)
    rbfpso.train(table[:, :-1], table[:, -1], nodes=3).save(path)
    for method in methods:
        call_times(method, 30, 2, path)


def main(folder: Path) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    parser.add_argument("--rows", nargs="+", type=int, default=[100, 10_000, 1_000_000])
    parser.add_argument("--inputs", nargs="+", type=int, default=[2, 8, 32])
    wanted = parser.parse_args()
    data, model = folder / "data.csv", folder / "model.json"
    warm_up(wanted.methods, model)
    header = True
    for rows, inputs in product(wanted.rows, wanted.inputs):
        write_table(data, rows, inputs)
        for method in wanted.methods:
            times = command_times(method, data, model) | call_times(method, rows, inputs, model)
            if header:
                print_header("rows", "inputs", "method", *(f"`{name}`" for name in times))
                header = False
            cells = (f"{s:.2g}" if s < 10 else f"{s:.0f}" for s in times.values())
            print_row(f"{rows:,}", inputs, method, *cells)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
