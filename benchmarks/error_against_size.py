"""Plot test RMSE against the parameter budget, for rbfpso and its peers.

python benchmarks/error_against_size.py DATA_FOLDER PLOT.png
"""

import sys
from functools import partial
from pathlib import Path

from matplotlib.figure import Figure
from problems import Problem
from sklearn.ensemble import GradientBoostingRegressor
from static_sets import SETS, budget, geometric_mean, mlp_rmse, rmse, splits
from threadpoolctl import threadpool_limits

import rbfpso

SHARES = (0.3, 0.5, 0.75, 1.0)  # of the full budget


def ours(problems: list[Problem], parameters: int, method: str) -> float:
    train = partial(rbfpso.train, method=method, max_params=parameters)
    return geometric_mean([rmse(train(p.x_train, p.y_train), p) for p in problems])


def boosted_trees(problems: list[Problem], parameters: int) -> float:
    """Trees of depth 3, each with 7 thresholds and 8 leaves."""
    trees = GradientBoostingRegressor(
        n_estimators=parameters // 15, learning_rate=0.7, random_state=0
    )
    return geometric_mean([rmse(trees.fit(p.x_train, p.y_train), p) for p in problems])


CURVES = {
    "rbfpso auto": partial(ours, method="auto"),
    "rbfpso two-stage": partial(ours, method="two-stage"),
    "tanh MLP": lambda problems, parameters: mlp_rmse(problems, "tanh", parameters),
    "relu MLP": lambda problems, parameters: mlp_rmse(problems, "relu", parameters),
    "boosted trees": boosted_trees,
}


def main(folder: Path, picture: Path) -> None:
    figure = Figure(figsize=(11, 5.2), layout="constrained")
    *panels, key = figure.subplots(2, 4).flat
    for panel, name in zip(panels, SETS, strict=True):
        problems = list(splits(folder, name))
        budgets = [round(share * budget(problems[0].x_train)) for share in SHARES]
        for i, (label, error) in enumerate(CURVES.items()):
            errors = [error(problems, parameters) for parameters in budgets]
            panel.plot(budgets, errors, marker="osv^x"[i], label=label, lw=1 if i else 2.5, ms=4)
        panel.set(title=name, yscale="log", xlabel="parameter budget", ylabel="test RMSE")
        panel.yaxis.set_major_formatter("{x:g}")
        panel.yaxis.set_minor_formatter(lambda x, _: "" if f"{x:e}"[0] in "579" else f"{x:g}")
    key.legend(*panels[0].get_legend_handles_labels(), loc="center", frameon=False)
    key.set_axis_off()
    figure.savefig(picture, dpi=90)


if __name__ == "__main__":
    with threadpool_limits(1):
        main(Path(sys.argv[1]), Path(sys.argv[2]))
