"""Five even points and seven suggested ones, against twelve even points.

Each figure is the RMSE of the model trained on the first twelve, over that of the second. The seven
are asked for one at a time, with a new model after each, and also all at once. A suggestion is
measured at the nearest point of a dense sweep.

`benches` sweeps each simulated bench of one input in 400 even steps of what the bench sets, and
scores on the truth. `measured` joins the two files of each dense one-input table in FOLDER, and
scores on the points that neither model was given.

    python benchmarks/next_points.py benches [seeds] | measured FOLDER
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from benches import BENCHES, UNSEEN
from tables import print_header, print_row

import rbfpso
from rbfpso.methods.next_points import suggest

SWEEPS = "hahn1 kirby2 ntc esp32 esp32full lgm50 t4680 t4680ocv".split()  # noqa: SIM905
WAYS = {"one at a time": [1] * 7, "all at once": [7]}


def even(count, rows):
    return np.linspace(0, len(rows) - 1, count).round().astype(int).tolist()


def trained(rows):
    return rbfpso.train(rows[:, :1], rows[:, 1], jobs=1)


def ratios(rows, truth=None):
    """`rows`, [points, 2], are in the order of the sweep."""
    twelve, start = even(12, rows), even(5, rows)
    rival, first, found = trained(rows[twelve]), trained(rows[start]), []
    for batches in WAYS.values():
        taken, model = [*start], first
        for count in batches:
            for x in suggest(model, rows[taken], count).to_numpy()[:, 0]:
                distances = np.abs(rows[:, 0] - x)
                distances[taken] = np.inf
                taken.append(int(distances.argmin()))
            model = trained(rows[taken])
        x, y = (np.delete(rows, taken + twelve, axis=0) if truth is None else truth).T
        ours, theirs = (np.mean((each.predict(x[:, None]) - y) ** 2) for each in (model, rival))
        found.append(np.sqrt(ours / theirs))
    return found


def print_table(results):
    print_header("", *WAYS)
    figures = []
    for name, own in results:
        figures.append(own)
        print_row(name, *(f"{each:.2f}" for each in own))
    print_row("geometric mean", *(f"{each:.2f}" for each in np.exp(np.log(figures).mean(axis=0))))
    print_row("worst", *(f"{each:.2f}" for each in np.max(figures, axis=0)))


def bench_ratios(bench, seed):
    points = [np.linspace(min(bench.levels[0]), max(bench.levels[0]), 400)]
    rng = np.random.default_rng(seed)
    return ratios(*(np.column_stack(bench._read(points, rng, noisy)) for noisy in (True, False)))


def benches(seeds=3):
    """Medians over the seeds of the noise. No choice was made by looking at those with a star."""
    print_table(
        (
            bench.name + " *" * (bench in UNSEEN),
            np.median([bench_ratios(bench, seed) for seed in range(int(seeds))], axis=0),
        )
        for bench in BENCHES
        if len(bench.levels) == 1
    )


def measured(folder):
    def sweep(name):
        parts = (pd.read_csv(Path(folder, f"{name}_{part}.csv")) for part in ("train", "test"))
        rows = pd.concat(parts).to_numpy(float)
        return rows[rows[:, 0].argsort(kind="stable")]

    print_table((name, ratios(sweep(name))) for name in SWEEPS)


if __name__ == "__main__":
    {each.__name__: each for each in (benches, measured)}[sys.argv[1]](*sys.argv[2:])
