"""The default method against an equal-size MLP, and on the papers' problems.

python benchmarks/accuracy.py DATA_FOLDER
"""

import sys
from pathlib import Path

import numpy as np
from problems import Problem, ji_series, mackey_glass, narendra
from static_sets import SETS, better_mlp_rmse, budget, geometric_mean, rmse, splits
from threadpoolctl import threadpool_limits

import rbfpso

SEEDS = range(20)


def train(problem: Problem, **options) -> rbfpso.Model:
    return rbfpso.train(problem.x_train, problem.y_train, **options)


def against_mlp(folder: Path) -> None:
    print("| set | budget | parameters | nodes | test RMSE | its estimate | better MLP | ratio |")
    print("|---" * 8 + "|")
    ratios = []
    for name in SETS:
        problems = list(splits(folder, name))
        models = [train(problem, max_params=budget(problem)) for problem in problems]
        ours = geometric_mean(list(map(rmse, models, problems)))
        estimate = geometric_mean([model.report.errors["validation"][0] for model in models])
        parameters, nodes = np.mean([(model.parameters, model.nodes) for model in models], axis=0)
        peer = better_mlp_rmse(problems)
        ratios.append(ours / peer)
        print(
            f"| {name} | {budget(problems[0])} | {parameters:.0f} | {nodes:.0f} | {ours:.3g} "
            f"| {estimate:.3g} | {peer:.3g} | {ratios[-1]:.2f} |"
        )
    print(f"| geometric mean | | | | | | | **{geometric_mean(ratios):.2f}** |")


def on_the_papers_problems() -> None:
    print("\n| problem | nodes | mean test error |\n|---|---|---|")
    series = mackey_glass()
    for nodes in (6, 3):
        errors = [rmse(train(series, nodes=nodes, seed=seed), series) for seed in SEEDS]
        print(f"| Mackey-Glass | {nodes} | RMSE {np.mean(errors):.4f} |")
    errors = [rmse(train(problem, nodes=3), problem) for problem in map(narendra, SEEDS)]
    print(f"| Narendra's plant | 3 | RMSE {np.mean(errors):.4f} |")
    for most in (5, 15):
        draws = [(train(problem, max_nodes=most), problem) for problem in map(ji_series, SEEDS)]
        excess = np.mean([rmse(*draw) ** 2 / draw[1].test_noise for draw in draws])
        nodes = [model.nodes for model, _ in draws]
        print(
            f"| Ji's series, `--max-nodes {most}` | {min(nodes)} to {max(nodes)}, median "
            f"{np.median(nodes):.0f} | MSE {excess:.3f} x the noise |"
        )


if __name__ == "__main__":
    with threadpool_limits(1):
        against_mlp(Path(sys.argv[1]))
        on_the_papers_problems()
