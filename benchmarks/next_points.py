"""Five even points and seven suggested ones, against twelve even points.

Each figure is the RMSE of the model trained on the first twelve, over that of the second. The seven
are asked for one at a time, with a new model after each, and also all at once. A suggestion is
measured at the nearest point of a dense sweep.

`benches` sweeps each simulated bench of one input in 400 even steps of what the bench sets, and
scores on the truth. `measured` joins the two files of each dense one-input table in FOLDER, and
scores on the points that neither model was given.

ALONG is `input`, for steps that are even in the model's input, or `sweep`, for steps that are even
in what was swept. Where that is the target, even steps already crowd where the curve is steep.

    python benchmarks/next_points.py benches ALONG [seeds] | measured ALONG FOLDER
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from benches import BENCHES, UNSEEN
from tables import print_header, print_row

import rbfpso

SWEEPS = "hahn1 kirby2 ntc esp32 esp32full lgm50 t4680 t4680ocv".split()  # noqa: SIM905
WAYS = {"one at a time": [1] * 7, "all at once": [7]}


def even(count, rows, along):
    """The rows that are nearest to even steps, each once."""
    places = rows[:, 0] if along == "input" else np.arange(len(rows))
    taken = []
    for wanted in np.linspace(places.min(), places.max(), count):
        taken.append(nearest(places, wanted, taken))
    return taken


def nearest(places, wanted, taken):
    distances = np.abs(places - wanted).astype(float)
    distances[taken] = np.inf
    return int(distances.argmin())


def trained(rows):
    return rbfpso.train(rows[:, :1], rows[:, 1], jobs=1)


def ratios(rows, along, truth=None):
    """`rows`, [points, 2], are in the order of the sweep."""
    twelve, start = even(12, rows, along), even(5, rows, along)
    rival, first, found = trained(rows[twelve]), trained(rows[start]), []
    for batches in WAYS.values():
        taken, model = [*start], first
        for count in batches:
            for x in rbfpso.suggest(model, rows[taken], count).to_numpy()[:, 0]:
                taken.append(nearest(rows[:, 0], x, taken))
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


def bench_ratios(bench, along, seed):
    points = [np.linspace(min(bench.levels[0]), max(bench.levels[0]), 400)]
    rng = np.random.default_rng(seed)
    rows, truth = (np.column_stack(bench._read(points, rng, noisy)) for noisy in (True, False))
    return ratios(rows, along, truth)


def benches(along, seeds=3):
    """Medians over the seeds of the noise. No choice was made by looking at those with a star."""
    print_table(
        (
            bench.name + " *" * (bench in UNSEEN),
            np.median([bench_ratios(bench, along, seed) for seed in range(int(seeds))], axis=0),
        )
        for bench in BENCHES
        if len(bench.levels) == 1
    )


def measured(along, folder):
    def sweep(name):
        parts = (pd.read_csv(Path(folder, f"{name}_{part}.csv")) for part in ("train", "test"))
        rows = pd.concat(parts).to_numpy(float)
        return rows[rows[:, 0].argsort(kind="stable")]

    print_table((name, ratios(sweep(name), along)) for name in SWEEPS)


if __name__ == "__main__":
    {each.__name__: each for each in (benches, measured)}[sys.argv[1]](*sys.argv[2:])
