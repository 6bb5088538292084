"""What each part of the default method is worth: the test RMSE without it, over that with it.

python benchmarks/ablation.py tables FOLDER...    a small table's ensemble, on measured tables
python benchmarks/ablation.py static FOLDER       the search for a network, on the static sets

The folders are those of measured_tables.py and of accuracy.py. `--skip NAME` leaves a set out. The
first row changes only the random numbers, and so shows how much of a difference is chance.
"""

import argparse
from pathlib import Path
from unittest.mock import patch

import benches
import numpy as np
import pandas as pd
from measured_tables import split
from numpy import inf
from scipy.stats import gmean
from static_sets import SETS, budget, rmse, splits
from tables import print_header, print_row
from threadpoolctl import threadpool_limits

from rbfpso.fit.plan import Settings
from rbfpso.fit.time_order import arranged
from rbfpso.fit.training_set import Rows, TrainingSet
from rbfpso.methods.auto.few_points import has_few_points
from rbfpso.methods.auto.method import auto
from rbfpso.methods.posterior import ensemble
from rbfpso.methods.posterior.ensemble import Ensemble, EnsembleSettings
from rbfpso.methods.posterior.members import KINDS
from rbfpso.methods.posterior.prior import Prior
from rbfpso.methods.posterior.sensor_law import LawSettings, SensorLaw
from rbfpso.options import Options

TEST_ROWS = 300  # of a table, at most


def with_prior(**changes):
    return EnsembleSettings(LawSettings(Prior(**changes)))


def without_members(*kinds):
    return EnsembleSettings(members=tuple(set(KINDS) - set(kinds)))


ENSEMBLES = {
    "nothing, with other random numbers": EnsembleSettings(stream=1),
    "every member but the law": without_members(*KINDS),
    "the Matérn process": without_members("matern"),
    "the adaptive spline": without_members("spline"),
    "the interpolants": without_members("segments", "cubic", "rational"),
    "weights that vary along the inputs": EnsembleSettings(nearby=0),
    "the floor on a member's errors": EnsembleSettings(floor=0),
    "a member's variance between levels": EnsembleSettings(off_the_grid=0),
    "solving a reading for the target": EnsembleSettings(LawSettings(inverses=False)),
    "robust pooling of the law's particles": EnsembleSettings(LawSettings(pooling=1)),
    "the law's warps": with_prior(unwarped=inf),
    "the law's short lengths": with_prior(rippled=-inf),
    "the law's tilt": with_prior(tilt=0),
}
SEARCHES = {  # each with its seed
    "nothing, with another seed": (Settings(), 1),
    "the compact bell, for the Gaussian": (Settings(bell="gaussian"), 0),
    "a tail beyond the linear": (Settings(degree=1), 0),
    "mixes": (Settings(mixes=False), 0),
    "distillation": (Settings(distillation=0), 0),
    "growing past the size": (Settings(overshoot=0), 0),
    "a higher threshold for a high degree": (Settings(luck=0), 0),
}


def training_set(x, y):
    rows = arranged(Rows(x, y[:, None], np.arange(len(y))), may_be_time_series=False)
    return TrainingSet.of([f"x{i}" for i in range(len(x.T))], ["y"], rows)


def measured_problems(folders, skip):
    for path in sorted(path for folder in folders for path in folder.glob("*_train.csv")):
        if (name := path.name.removesuffix("_train.csv")) not in skip:
            test = pd.read_csv(path.with_name(f"{name}_test.csv"))
            test = test.iloc[:: 1 + len(test) // TEST_ROWS]
            yield name, training_set(*split(pd.read_csv(path))), split(test)


def simulated_problems():
    for bench in benches.BENCHES:
        yield bench.name, training_set(*bench.table(0)), bench.between(count=TEST_ROWS)


def ensemble_errors(data, x, y):
    """The RMSE of the ensemble's mean: as shipped, and then for each of ENSEMBLES."""
    laws, errors = {}, []
    for settings in (EnsembleSettings(), *ENSEMBLES.values()):

        def shared_law(*arguments, key=(settings.law, settings.stream)):
            """The law takes most of the time, and most variants have the same one."""
            if key not in laws:
                laws[key] = SensorLaw(*arguments)
            return laws[key]

        with patch.object(ensemble, "SensorLaw", shared_law):
            mean = Ensemble(data.rows, settings)(x).mean[:, 0]
        errors.append(np.sqrt(np.mean((mean - y) ** 2)))
    return np.array(errors)


def tables(folders, skip):
    titles, columns = [], []
    groups = {"measured": measured_problems(folders, skip), "simulated": simulated_problems()}
    for group, problems in groups.items():
        errors = {n: ensemble_errors(d, *test) for n, d, test in problems if has_few_points(d)}
        ratios = pd.DataFrame({name: each[1:] / each[0] for name, each in errors.items()})
        titles += [f"{len(errors)} {group}", "the worst"]
        columns.append([f"{ratio:.2f}" for ratio in gmean(ratios, axis=1)])
        columns.append([f"{row.max():.1f}, {row.idxmax()}" for _, row in ratios.iterrows()])
    print_header("without", *titles)
    for cells in zip(ENSEMBLES, *columns, strict=True):
        print_row(*cells)


def search_error(problem, settings, seed):
    options = Options(max_params=budget(problem.x_train), seed=seed, jobs=1)
    data = training_set(problem.x_train, problem.y_train)
    return rmse(auto(data, options, lambda share: None, settings).model, problem)


def static(folder, skip):
    sets = {name: list(splits(folder, name)) for name in SETS if name not in skip}

    def errors(settings, seed):
        return gmean([[search_error(p, settings, seed) for p in each] for each in sets.values()], 1)

    shipped = errors(Settings(), 0)
    print_header("without", *sets, "all")
    for title, variant in SEARCHES.items():
        ratios = errors(*variant) / shipped
        print_row(title, *(f"{ratio:.2f}" for ratio in ratios), f"**{gmean(ratios):.2f}**")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["tables", "static"])
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--skip", action="append", default=[])
    arguments = parser.parse_args()
    with threadpool_limits(1):
        if arguments.part == "tables":
            tables(arguments.folders, arguments.skip)
        else:
            static(arguments.folders[0], arguments.skip)


if __name__ == "__main__":
    main()
