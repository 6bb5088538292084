"""A default training run against a 5-fold search of 3 sizes x 3 penalties for the MLP.

python benchmarks/training_speed.py DATA_FOLDER

Both use every core. The search and the Python call are timed after their imports.
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from problems import Problem
from processes import measure
from sklearn.model_selection import GridSearchCV
from static_sets import SETS, budget, hidden_units, mlp, splits

import rbfpso


def search_seconds(problem: Problem) -> float:
    """The largest size is the one within the parameter budget."""
    largest = hidden_units(problem, budget(problem))
    grid = {
        "regressor__mlpregressor__hidden_layer_sizes": [(largest * k // 3,) for k in (1, 2, 3)],
        "regressor__mlpregressor__alpha": [1e-4, 1e-2, 1.0],
    }
    start = time.perf_counter()
    GridSearchCV(mlp(largest, "tanh"), grid, cv=5, n_jobs=-1).fit(problem.x_train, problem.y_train)
    return time.perf_counter() - start


def call_seconds(problem: Problem) -> float:
    start = time.perf_counter()
    rbfpso.train(problem.x_train, problem.y_train)
    return time.perf_counter() - start


def command_seconds(problem: Problem, scratch: Path) -> float:
    data = scratch / "data.csv"
    np.savetxt(data, np.column_stack([problem.x_train, problem.y_train]), "%.10g", ",")
    return measure("rbfpso", "train", data, "-o", scratch / "model.json").seconds


def main(folder: Path, scratch: Path) -> None:
    problems = {name: next(splits(folder, name)) for name in SETS}
    for warm_up in (search_seconds, call_seconds):
        warm_up(problems["yacht"])
    print("| set | MLP search, s | `rbfpso.train`, s | `rbfpso train`, s |\n|---|---|---|---|")
    totals = np.zeros(3)
    for name, problem in problems.items():
        times = search_seconds(problem), call_seconds(problem), command_seconds(problem, scratch)
        totals += times
        print(f"| {name} |", " | ".join(f"{seconds:.2f}" for seconds in times), "|", flush=True)
    ours = [f"{seconds:.1f} (**{totals[0] / seconds:.1f}x** faster)" for seconds in totals[1:]]
    print(f"| sum | {totals[0]:.1f} |", " | ".join(ours), "|")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1]), Path(scratch))
