"""Measured tables: the default method against the best hand fit in hindsight.

python benchmarks/measured_tables.py FOLDER [--skip NAME]... [--seeds N]

FOLDER holds pairs of NAME_train.csv and NAME_test.csv, with a header and the target last.
"""

import argparse
import time
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from hand_fit import best_rmse
from scipy.stats import gmean
from tables import print_header, print_row
from threadpoolctl import threadpool_limits

import rbfpso


class Run(NamedTuple):
    rmse: float
    over_printed: float
    covered: float  # the share of the test rows within two deviations
    parameters: int
    seconds: float


def split(frame):
    return frame.iloc[:, :-1].to_numpy(float), frame.iloc[:, -1].to_numpy(float)


def run(train, test, seed):
    start = time.process_time()
    model = rbfpso.train(train, seed=seed, jobs=1)
    seconds = time.process_time() - start
    predicted, std = model.predict(test, return_std=True)
    misses = np.abs(predicted - split(test)[1])
    rmse, printed = np.sqrt(np.mean(misses**2)), model.report.errors["validation"][0]
    return Run(rmse, rmse / printed, np.mean(misses <= 2 * std), model.parameters, seconds)


def scores(train, test, rival, seeds):
    """One row of the table."""
    runs = Run(*np.transpose([run(train, test, seed) for seed in range(seeds)]))
    orders = train.sample(frac=1, random_state=0), train.sort_values(train.columns[-1])
    reordered = [runs.rmse[0], *(run(rows, test, 0).rmse for rows in orders)]
    return {
        "RMSE / hand fit's": gmean(runs.rmse) / rival,
        "worst / best seed": runs.rmse.max() / runs.rmse.min(),
        "worst / best order": max(reordered) / min(reordered),
        "real / printed": runs.over_printed.max(),
        "within 2 deviations": runs.covered.min(),
        "parameters": np.median(runs.parameters),
        "CPU s": np.median(runs.seconds),
    }


def compare(tables, seeds):
    rows = {}
    for name, (train, test, rival) in tables.items():
        rows[name] = scores(train, test, rival, seeds)
        if len(rows) == 1:
            print_header("table", "rows", *rows[name])
        print_row(name, len(train), *(f"{value:.3g}" for value in rows[name].values()))
    ratio, seed, order, printed, covered, *_ = np.array(
        [[*row.values()] for row in rows.values()]
    ).T
    print(
        f"\nRMSE over the hand fit's: geometric mean {gmean(ratio):.2f}, worst {ratio.max():.2f}, "
        f"{(ratio > 1.4).sum()} of {len(rows)} above 1.4.\n"
        f"Widest spread: {seed.max():.2f} over seeds, and {order.max():.2f} over orders of rows.\n"
        f"Real RMSE over the printed one: at most {printed.max():.2f}. "
        f"Within two deviations: at least {covered.min():.0%}, "
        f"{(covered < 0.8).sum()} of {len(rows)} under 80%."
    )


def read_tables(folder, skip=()):
    """By name: the training rows, the test rows, and the hand fit's RMSE on those."""
    tables = {}
    for path in sorted(folder.glob("*_train.csv")):
        if (name := path.name.removesuffix("_train.csv")) not in skip:
            train, test = pd.read_csv(path), pd.read_csv(path.with_name(f"{name}_test.csv"))
            with warnings.catch_warnings(action="ignore"):  # the rival's optimiser has many
                tables[name] = train, test, best_rmse(*split(train), *split(test))
    return tables


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--skip", action="append", default=[])
    parser.add_argument("--seeds", type=int, default=5)
    arguments = parser.parse_args()
    compare(read_tables(arguments.folder, arguments.skip), arguments.seeds)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
