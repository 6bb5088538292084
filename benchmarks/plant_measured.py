"""Free-run error of `--lags auto` on measured plants, over that of a control engineer's models.

python benchmarks/plant_measured.py FOLDER [--plants NAME ...] [--seeds 5] [--states N] [--jobs J]
    [--warmup NAME=SAMPLES ...] [--rival NAME=RMSE ...]

FOLDER holds NAME_train.csv and NAME_test.csv, evenly sampled, with the target last. A plant's rival
is the best in hindsight of `plant_rivals.py`. `--rival` gives the error of a model that was built
by hand for that plant, which is then used instead.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd
from plant_rivals import rivals

import rbfpso

WARMUP = 20
HEADER = "plant | RMSE | rival | ratio | worst seed | real / printed | states | parameters | CPU, s"


def read(path: Path) -> pd.DataFrame:
    return pd.read_csv(path).drop(columns=["time", "Time"], errors="ignore")


def trial(train: pd.DataFrame, test: pd.DataFrame, warmup: int, **options) -> list[float]:
    """The test RMSE, its ratio to the printed one, the states, the parameters and the CPU time."""
    target, began = train.columns[-1], time.process_time()
    model = rbfpso.train(train, target, lags="auto", **options)
    seconds, y = time.process_time() - began, test[target].to_numpy()
    errors = (model.simulate(test.drop(columns=target), y[:warmup]) - y)[warmup:]
    rmse = float(np.sqrt(np.mean(errors**2)))
    printed = model.report.errors["validation"][0]
    return [rmse, rmse / printed, len(model.states), model.parameters, seconds]


def by_name(pairs: list[str]) -> dict[str, float]:
    return {name: float(value) for name, value in (pair.split("=") for pair in pairs)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--plants", nargs="+")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--states", type=int)
    parser.add_argument("--jobs", type=int, default=1, help="with more, the CPU time is too low")
    parser.add_argument("--warmup", nargs="+", default=[])
    parser.add_argument("--rival", nargs="+", default=[])
    given = parser.parse_args()
    files = sorted(given.folder.glob("*_train.csv"))
    names = given.plants or [file.name.removesuffix("_train.csv") for file in files]

    print(f"| {HEADER} |\n" + "|---" * len(HEADER.split("|")) + "|")
    ratios = []
    for name in names:
        train, test = (read(given.folder / f"{name}_{part}.csv") for part in ("train", "test"))
        warmup = int(by_name(given.warmup).get(name, WARMUP))
        rival = by_name(given.rival).get(name) or min(
            rivals(train.to_numpy(float), test.to_numpy(float), warmup).values()
        )
        options = {"states": given.states, "jobs": given.jobs}
        trials = [trial(train, test, warmup, seed=seed, **options) for seed in range(given.seeds)]
        rmse, honesty, *sizes = np.median(trials, axis=0)
        ratios.append(rmse / rival)
        cells = [name, f"{rmse:.3g}", f"{rival:.3g}"]
        cells += [f"{x:.2f}" for x in (ratios[-1], max(trials)[0] / rival, honesty)]
        print("| " + " | ".join(cells + [f"{size:.0f}" for size in sizes]) + " |", flush=True)
    print(f"\nThe geometric mean of the ratios is {np.exp(np.mean(np.log(ratios))):.2f}.")


if __name__ == "__main__":
    main()
