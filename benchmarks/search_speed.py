"""The two searches beside their textbook forms: same swarm, same seed, same rows, one thread.

python benchmarks/search_speed.py
"""

import time
from collections.abc import Callable

import numpy as np
from papers import JI_BOUNDS, Experiment
from problems import ji_series, smooth_table
from threadpoolctl import threadpool_limits

from rbfpso.fit.node_search import NodeSearch
from rbfpso.fit.swarm import Swarm
from rbfpso.methods.papers.ols import JI_SWARM, POOL_RIDGE, Fitness, gaussians, tune
from rbfpso.methods.papers.two_stage import Stages


class ParticleByParticle(NodeSearch):
    """The same gains, from one NumPy expression for each particle."""

    order = "C"

    def __init__(self, z):
        super().__init__(np.asarray(z, order=self.order))

    def gains(self, basis, residuals, ridge=0.0):
        def gain(centre, widths):
            p = np.exp(-0.5 * (((self._z - centre) / widths) ** 2).sum(axis=1))
            return np.sum((residuals @ p) ** 2) / (p @ p - np.sum((basis @ p) ** 2) + ridge)

        return lambda centres, widths: np.array(list(map(gain, centres, widths)))


class ParticleByParticleOnColumns(ParticleByParticle):
    """The loop at its best: NumPy broadcasts faster over a table stored column by column."""

    order = "F"


class GramSchmidtFitness(Fitness):
    """The same selection, with the whole pool made orthogonal to each chosen column."""

    def __call__(self, regulariser, width, beta):
        t, sizes = self._task.data.t[:, 0], self._task.sizes
        pool = gaussians(self._distances, width).astype(np.float64)
        means = pool.mean(axis=1)
        pool -= means[:, None]
        chosen, shares, weights = [], [], []
        while len(chosen) < sizes[-1]:
            kappa, products = np.vecdot(pool, pool) + POOL_RIDGE * len(t), pool @ t
            merit = products**2 / (kappa + regulariser) + beta * np.log(kappa)
            merit[chosen] = -np.inf
            best = merit.argmax()
            if merit[best] <= 0 and len(chosen) >= sizes[0]:
                break
            chosen.append(best)
            weights.append(products[best] / (kappa[best] + regulariser))
            shares.append(pool @ pool[best] / kappa[best])
            pool -= np.outer(shares[-1], pool[best])
        unit_upper = np.triu(np.array(shares)[:, chosen], 1) + np.eye(len(chosen))
        columns = gaussians(self._check_distances[chosen], width) - means[chosen, None]
        predicted = np.linalg.solve(unit_upper, weights) @ columns + t.mean()
        return np.mean((predicted - self._checks.t[:, 0]) ** 2)


def two_stage_rmse(experiment: Experiment, search_type: type[NodeSearch]) -> float:
    """Eight nodes and three passes, searched on every row."""

    def finder(task):
        search = search_type(task.z)
        return lambda fit: search.best(fit.basis, fit.residuals, Swarm(), task.rng, fit.ridge)

    stages = Stages(finder, passes=3, fitted_per_input=2)
    return experiment.score(stages.propose(experiment.task(8, 8)))[2]


def ipso_rmse(experiment: Experiment, fitness_type: type[Fitness]) -> float:
    task = experiment.task(most=15)
    found = tune(fitness_type(task, experiment.pool, experiment.test), JI_BOUNDS, JI_SWARM, task)
    return (found.history[-1] * experiment.variance) ** 0.5


def compare(name: str, run: Callable, experiment: Experiment, forms: dict[str, type]) -> None:
    """The first form is rbfpso's own."""
    seconds = []
    for label, form in forms.items():
        start = time.process_time()
        rmse = run(experiment, form)
        seconds.append(time.process_time() - start)
        ratio = seconds[-1] / seconds[0]
        print(f"| {name} | {label} | {seconds[-1]:.2f} | {ratio:.1f}x | {rmse:.4f} |")


def main() -> None:
    print("| search | scored by | seconds | time taken | RMSE |\n|---|---|---|---|---|")
    swarms = {
        "rbfpso": NodeSearch,
        "a loop over particles, table stored by row": ParticleByParticle,
        "a loop over particles, table stored by column": ParticleByParticleOnColumns,
    }
    selections = {"rbfpso": Fitness, "Gram-Schmidt on the pool": GramSchmidtFitness}
    table, series = Experiment.of(smooth_table(50_000), 0), Experiment.of(ji_series(0), 0)
    with threadpool_limits(1):
        compare("`two-stage`, 50,000 x 8", two_stage_rmse, table, swarms)
        compare("`ipso-rols`, Ji's series", ipso_rmse, series, selections)


if __name__ == "__main__":
    main()
