"""The default method against an equal-size MLP, and on the papers' problems.

python benchmarks/accuracy.py DATA_FOLDER
"""

import sys
from pathlib import Path

import numpy as np
from problems import Problem, ji_series, mackey_glass, narendra
from static_sets import SETS, better_mlp_rmse, budget, geometric_mean, rmse, splits
from tables import print_header, print_row
from threadpoolctl import threadpool_limits

import rbfpso

SEEDS = range(10)


def train(problem: Problem, **options) -> rbfpso.Model:
    return rbfpso.train(problem.x_train, problem.y_train, **options)


def against_mlp(folder: Path) -> None:
    print_header("set", "budget", "parameters", "test RMSE", "its estimate", "MLP", "ratio")
    ratios = []
    for name in SETS:
        problems = list(splits(folder, name))
        models = [train(problem, max_params=budget(problem.x_train)) for problem in problems]
        ours = geometric_mean(list(map(rmse, models, problems)))
        estimate = geometric_mean([model.report.errors["validation"][0] for model in models])
        parameters = np.mean([model.parameters for model in models])
        peer = better_mlp_rmse(problems)
        ratios.append(ours / peer)
        errors = (f"{error:#.3g}" for error in (ours, estimate, peer))
        size = budget(problems[0].x_train), round(parameters)
        print_row(name, *size, *errors, f"{ratios[-1]:.2f}")
    print_row("geometric mean", *[""] * 5, f"**{geometric_mean(ratios):.2f}**")


def on_the_papers_problems() -> None:
    print_header("problem", "nodes", "mean test error")
    series = mackey_glass()
    for nodes in (6, 3):
        errors = [rmse(train(series, nodes=nodes, seed=seed), series) for seed in SEEDS]
        print_row("Mackey-Glass", nodes, f"RMSE {np.mean(errors):.4f}")
    errors = [rmse(train(problem, nodes=3), problem) for problem in map(narendra, SEEDS)]
    print_row("Narendra's plant", 3, f"RMSE {np.mean(errors):.4f}")
    for most in (5, 15):
        draws = [(train(problem, max_nodes=most), problem) for problem in map(ji_series, SEEDS)]
        excess = np.mean([rmse(*draw) ** 2 / draw[1].test_noise for draw in draws])
        nodes = [model.nodes for model, _ in draws]
        sizes = f"median {np.median(nodes):.0f}, at most {max(nodes)}"
        print_row(f"Ji's series, `--max-nodes {most}`", sizes, f"MSE {excess:.3f} x the noise")


if __name__ == "__main__":
    with threadpool_limits(1):
        against_mlp(Path(sys.argv[1]))
        print()
        on_the_papers_problems()
