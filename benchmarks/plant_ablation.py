"""What each setting for plants is worth: the free-run error on new logs without it, over with it.

python benchmarks/plant_ablation.py DATA_FOLDER

Of a public record, the first 72% of the training samples are fitted and the others are the test.
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
from joblib import Parallel, delayed
from linear_plants import log_of
from nonlinear_plants import PLANTS
from plant_records import read
from tables import print_header, print_row
from threadpoolctl import threadpool_limits

from rbfpso.data.dataset import Dataset, Recording
from rbfpso.methods.auto.method import auto
from rbfpso.methods.plant.design import design_with_lags
from rbfpso.methods.plant.method import SETTINGS
from rbfpso.options import Options

SEEDS = range(4)
# The other simulated plants are fitted to their noise whatever the settings.
NAMES = ["two tanks", "motor", "exchanger", "reactor", "carriage", "emps", "cascaded_tanks"]
VARIANTS = {
    "with a linear tail": {"degree": 1},
    "without distillation": {"distillation": 0},
    "with no start that reads the outputs first": {"outputs_first": False},
}


def logs(folder: Path, name: str, seed: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """The inputs and outputs of a log to fit, and of some to test on."""
    if name not in PLANTS:
        u, y = read(folder, f"{name}_train")[:, :, None]
        cut = int(0.72 * len(u))
        return [(u[:cut], y[:cut]), (u[cut:], y[cut:])]
    (plant, rows), rng = PLANTS[name], np.random.default_rng(seed)
    u, y, noise = log_of(plant, rows, rng)
    return [(u, y), *(log_of(plant, 800, rng, noise)[:2] for _ in range(5))]


def log_error(folder: Path, name: str, seed: int, changes: dict) -> float:
    (u, y), *tests = logs(folder, name, seed)
    columns = (*(f"u{i}" for i in range(u.shape[1])), "y")
    dataset = Dataset(columns, ("y",), (Recording(np.hstack([u, y])),))
    options, settings = Options(lags="auto", seed=seed, jobs=1), replace(SETTINGS, **changes)
    with threadpool_limits(1):
        model = design_with_lags(auto, dataset, options, None, lambda _: None, settings)[1].model
    warmup = model.dynamics.longest_lag
    errors = [(model.simulate(u, y, warmup=warmup) - y[:, 0])[warmup:] for u, y in tests]
    return float(np.log(np.mean(np.square(errors))) / 2)


def main(folder: Path) -> None:
    def errors(changes: dict) -> np.ndarray:
        tasks = (delayed(log_error)(folder, n, seed, changes) for n in NAMES for seed in SEEDS)
        return np.reshape(Parallel(-1)(tasks), (len(NAMES), -1))

    print_header("", *NAMES, "all")
    shipped = errors({})
    for title, changes in VARIANTS.items():
        ratios = errors(changes) - shipped
        cells = [f"{ratio:.2f}" for ratio in np.exp(ratios.mean(axis=1))]
        doubt = ratios.std() / np.sqrt(ratios.size)
        print_row(title, *cells, f"**{np.exp(ratios.mean()):.2f}** ± {doubt:.2f}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
