"""What each setting of the default method is worth: test RMSE over the better MLP's, without it.

python benchmarks/ablation.py DATA_FOLDER
"""

import sys
from functools import partial
from pathlib import Path

import numpy as np
from joblib import Parallel, delayed
from problems import Problem
from static_sets import SETS, better_mlp_rmse, budget, geometric_mean, rmse, splits
from tables import print_header, print_row
from threadpoolctl import threadpool_limits

from rbfpso.fit.plan import Settings
from rbfpso.fit.training_set import Rows, TrainingSet
from rbfpso.methods.auto.method import auto
from rbfpso.options import Options

SEEDS = range(2)
VARIANTS = {
    "`auto`": Settings(),
    "with the Gaussian bell": Settings(bell="gaussian"),
    "with a linear tail": Settings(degree=1),
    "without mixes": Settings(mixes=False),
    "without distillation": Settings(distillation=0),
    "without growing past the size": Settings(overshoot=0),
    "with no higher threshold for a high degree": Settings(luck=0),
    "growing one node at a time": Settings(singly=15),
}


def error(problem: Problem, settings: Settings, seed: int) -> float:
    x, y = problem.x_train, problem.y_train[:, None]
    data = TrainingSet.of([f"x{i}" for i in range(len(x.T))], ["y"], Rows(x, y, np.arange(len(y))))
    options = Options(max_params=budget(x), seed=seed, jobs=1)
    with threadpool_limits(1):
        return rmse(auto(data, options, lambda share: None, settings).model, problem)


def main(folder: Path) -> None:
    sets = [list(splits(folder, name)) for name in SETS]
    run = Parallel(-1)
    peers = np.array(run(map(delayed(better_mlp_rmse), sets)))
    print_header("", *SETS, "all", "by seed")
    for title, settings in VARIANTS.items():
        task = delayed(partial(error, settings=settings))
        errors = run(task(p, seed=seed) for seed in SEEDS for problems in sets for p in problems)
        logs = np.log(errors).reshape(len(SEEDS), len(sets), -1).mean(axis=2) - np.log(peers)
        ratios, by_seed = np.exp(logs.mean(axis=0)), np.exp(logs.mean(axis=1))
        cells, seeds = ([f"{ratio:.2f}" for ratio in part] for part in (ratios, by_seed))
        print_row(title, *cells, f"**{geometric_mean(ratios):.2f}**", ", ".join(seeds))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
