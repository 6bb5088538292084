"""Deng's Tables 2 and 3 and Ji's Table 1, published beside measured.

python benchmarks/papers.py [--seeds 20] [--plot convergence.png]
"""

import argparse
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from problems import Problem, ji_series, mackey_glass, narendra
from scipy.spatial.distance import cdist
from threadpoolctl import threadpool_limits

from rbfpso.fit.selection import ForwardSelection
from rbfpso.fit.swarm import Swarm
from rbfpso.fit.training_set import Rows, TrainingSet
from rbfpso.limits import MAX_NODES
from rbfpso.methods.papers.ols import JI_SWARM, Fitness, FixedWidth, Pool, ipso_rols, tune
from rbfpso.methods.papers.procedure import Procedure, Proposal, Task, fit_weights
from rbfpso.methods.papers.two_stage import forward_pso, two_stage
from rbfpso.model import Floats
from rbfpso.options import Options

JI_BOUNDS = np.array([(1e-6, 1.0), (0.01, 1.2), (1e-6, 1.0)])  # λ, ρ and β


@dataclass(frozen=True, eq=False)
class Experiment:
    """One draw of a problem. As in the papers, every training row is searched on."""

    train: TrainingSet
    test: TrainingSet
    seed: int

    @classmethod
    def of(cls, problem: Problem, seed: int) -> "Experiment":
        def rows(x: Floats, y: Floats) -> Rows:
            return Rows(x, y[:, None], np.arange(len(y)))

        names = [f"x{i}" for i in range(problem.x_train.shape[1])]
        train = TrainingSet.of(names, ["y"], rows(problem.x_train, problem.y_train))
        return cls(train, replace(train, rows=rows(problem.x_test, problem.y_test)), seed)

    def task(self, least: int = 1, most: int = MAX_NODES) -> Task:
        rng, sizes = np.random.default_rng(self.seed), range(least, most + 1)
        return Task(self.train, self.train.varying, sizes, Options(seed=self.seed), rng)

    @property
    def pool(self) -> Pool:
        """Every training row, with widths in the problem's own units."""
        return Pool(self.train.z, np.array([1 / column.scale for column in self.train.inputs]))

    @property
    def variance(self) -> float:
        """β has the units of y², and the engine works on y over its standard deviation."""
        return self.train.outputs[0].scale ** 2

    def fixed_width(self, width: float) -> FixedWidth:
        return FixedWidth(self.task(), self.pool, width)

    def ipso(self, swarm: Swarm) -> tuple[Proposal, Floats]:
        """Ji's protocol, which tunes on the test half. Also gives the MSE after each update."""
        task, bounds = self.task(most=15), JI_BOUNDS / [[1], [1], [self.variance]]
        found = tune(Fitness(task, self.pool, self.test), bounds, swarm, task)
        regulariser, width, beta = found.position
        proposal = FixedWidth(task, self.pool, width).by_d_optimality(beta, regulariser)
        return proposal, found.history * self.variance

    def score(self, proposal: Proposal) -> tuple[int, float, float]:
        """Nodes, training RMSE and test RMSE."""
        layer = next(layer for layer in proposal.layers if len(layer) == proposal.size)
        network = fit_weights(layer, self.train, self.train.varying)
        return network.nodes, self.train.rmse(network)[0], self.test.rmse(network)[0]


Run = Callable[[Experiment], Proposal]
Line = tuple[str, str, Run]  # the method, its published figures, and how to run it


def sized(method: Procedure, least: int, most: int) -> Run:
    return lambda experiment: method.propose(experiment.task(least, most))


NARENDRA: list[Line] = [
    ("`ols`", "28 | 0.0333 | 0.0432", lambda e: e.fixed_width(1.096**0.5).by_aic()),
    ("`ols-loo`", "18 | 0.0554 | 0.0564", lambda e: e.fixed_width(1.096**0.5).by_leave_one_out()),
    ("`forward-pso`", "5 | 0.0260 | 0.0218", sized(forward_pso, 5, 5)),
    ("`two-stage`", "3 | 0.0141 | 0.0120", sized(two_stage, 3, 3)),
    ("`two-stage`, sized by AIC", " | | ", sized(two_stage, 3, 15)),
]
MACKEY_GLASS: list[Line] = [
    ("`ols`", "20 | 0.0303 | 0.0293 | 1.46", lambda e: e.fixed_width(2.0).by_aic()),
    ("`forward-pso`", "8 | 0.0151 | 0.0148 | 0.49", sized(forward_pso, 8, 8)),
    ("`two-stage`", "6 | 0.0131 | 0.0130 | 1.91", sized(two_stage, 6, 6)),
    ("`two-stage`, sized by AIC", " | | | ", sized(two_stage, 3, 15)),
]
JI_BASELINES: list[Line] = [
    (
        "`ols-dopt`",
        "37 | 0.1016 | 0.1019",
        lambda e: e.fixed_width(1.0).by_d_optimality(beta=0.001 / e.variance),
    ),
    ("`rols`", "25 | 0.0954 | 0.0975", lambda e: e.fixed_width(1.0).by_evidence()),
]


def unbounded_ols(problem: Problem, width: float, nodes: int) -> tuple[float, float, float]:
    """Plain float64 OLS: the training and test RMSE, and Σ|weight| over the target's range."""

    def columns(x: Floats) -> Floats:
        return np.exp(-cdist(problem.x_train, x, "sqeuclidean") / (2 * width**2))

    selection = ForwardSelection(columns(problem.x_train), problem.y_train[:, None], 0.0, nodes)
    selection.extend(ForwardSelection.gains, nodes, nodes)
    train, test = (
        np.column_stack([np.ones(len(x)), columns(x)[selection.chosen].T])
        for x in (problem.x_train, problem.x_test)
    )
    weights = np.linalg.lstsq(train, problem.y_train)[0]
    errors = train @ weights - problem.y_train, test @ weights - problem.y_test
    training_rmse, test_rmse = (np.sqrt(np.mean(error**2)) for error in errors)
    return training_rmse, test_rmse, np.abs(weights).sum() / np.ptp(problem.y_train)


def print_header(title: str, columns: str) -> None:
    print(f"\n{title}\n\n| {columns} |\n|" + "---|" * (columns.count("|") + 1))


def measure(run: Run, experiments: Sequence[Experiment]) -> tuple[Floats, float]:
    """[experiments, 3] scores, and the mean processor seconds."""
    start = time.process_time()
    scores = np.array([experiment.score(run(experiment)) for experiment in experiments])
    return scores, (time.process_time() - start) / len(experiments)


def deng_tables(seeds: range) -> None:
    published, measured = "method | published: nodes | training | test", "training RMSE | test RMSE"
    print_header("Narendra's plant: means", f"{published} | measured: nodes | {measured}")
    experiments = [Experiment.of(narendra(seed), seed) for seed in seeds]
    for name, figures, run in NARENDRA:
        nodes, training, test = measure(run, experiments)[0].mean(axis=0)
        print(f"| {name} | {figures} | {nodes:.3g} | {training:.4f} | {test:.4f} |")

    print_header("Mackey-Glass: means", f"{published} | s | measured: nodes | {measured} | s")
    problem = mackey_glass()
    experiments = [Experiment.of(problem, seed) for seed in seeds]
    for name, figures, run in MACKEY_GLASS:
        scores, seconds = measure(run, experiments)
        nodes, training, test = scores.mean(axis=0)
        print(f"| {name} | {figures} | {nodes:.3g} | {training:.4f} | {test:.4f} | {seconds:.3f} |")
    training, test, size = unbounded_ols(problem, width=2.0, nodes=20)
    print(
        f"\nWith 20 nodes and no bound on its weights, `ols` gives {training:.4f} and {test:.4f}; "
        f"the weights' sizes add up to {size:,.0f} times the target's range."
    )


def ji_table(seeds: range) -> dict[str, Floats]:
    """Returns each swarm's fitness over the noise, [seeds, updates + 1]."""
    problems = [ji_series(seed) for seed in seeds]
    experiments = list(map(Experiment.of, problems, seeds))
    noise = np.array([problem.test_noise for problem in problems])
    print_header(
        "Ji's series: medians",
        "method | published: nodes | training | test | measured: nodes | training MSE | test MSE "
        "| test MSE / noise",
    )

    def print_line(name: str, figures: str, scores: Floats) -> None:
        nodes, training, test = scores.T
        medians = np.median([training**2, test**2, test**2 / noise], axis=1)
        cells = " | ".join(f"{median:.4f}" for median in medians)
        print(f"| {name} | {figures} | {np.median(nodes):g} | {cells} |")

    for name, figures, run in JI_BASELINES:
        print_line(name, figures, measure(run, experiments)[0])
    histories = {}
    for name, figures, swarm in [
        ("with clone mutation", "15 | 0.0790 | 0.0921", JI_SWARM),
        ("without clone mutation", " | | ", replace(JI_SWARM, mutation=0.0)),
    ]:
        proposals, curves = zip(*(each.ipso(swarm) for each in experiments), strict=True)
        scores = np.array(list(map(Experiment.score, experiments, proposals)))
        print_line(f"`ipso-rols` tuned on the test half, {name}", figures, scores)
        histories[name] = np.array(curves) / noise[:, None]
    untuned, _ = measure(sized(ipso_rols, 3, 15), experiments)
    print_line("`ipso-rols` tuned on training rows", " | | ", untuned)
    return histories


def print_mutation_gain(histories: dict[str, Floats]) -> None:
    mutating, plain = (curves[:, -1] for curves in histories.values())
    gains = 100 * (1 - mutating / plain)
    print(
        f"\nClone mutation lowers the final fitness by {gains.mean():.2f}% "
        f"(standard error {gains.std(ddof=1) / len(gains) ** 0.5:.2f}%); "
        f"it is ahead on {np.sum(gains > 0)} of {len(gains)} draws."
    )


def plot(histories: dict[str, Floats], path: Path) -> None:
    figure = Figure(figsize=(6, 3.2), layout="constrained")
    axes = figure.subplots()
    for (name, curves), style in zip(histories.items(), ("-", "--"), strict=True):
        axes.plot(curves.mean(axis=0), style, label=name)
    axes.set(xlabel="swarm update", ylabel="best test MSE / noise")
    axes.set_title(f"Ji's series, mean of {len(curves)} draws")
    axes.legend(frameon=False)
    figure.savefig(path, dpi=100, metadata={"Software": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--plot", type=Path, default=Path("convergence.png"))
    arguments = parser.parse_args()
    with threadpool_limits(1):
        deng_tables(range(arguments.seeds))
        histories = ji_table(range(arguments.seeds))
    print_mutation_gain(histories)
    plot(histories, arguments.plot)
    print(f"\nWrote {arguments.plot}.")


if __name__ == "__main__":
    main()
