"""How well a learned observer tracks a measured cell's charge from its voltage, on a chip.

    python benchmarks/charge_observer.py FOLDER [--train c1 c2] [--seeds 5] [--inputs current]

FOLDER has one CSV for each drive cycle, with the columns time, current, ah, temp and voltage. The
model is trained on two of them. Each other cycle is then run four times, with the first charge
off by a fifth of the capacity either way, and the current off by 50 mA either way. Errors are
shares of the capacity, after the first ten minutes.

The rival is what an engineer would write: a circuit model that is fitted by least squares, in an
extended Kalman filter with a state for the current's bias, tuned on the same two cycles.
"""

import argparse
import itertools
from pathlib import Path

import numpy as np
import pandas as pd
from numba import njit
from scipy.signal import lfilter

import rbfpso
from rbfpso.exporters import to_c
from rbfpso.exporters.verify import Runner

CAPACITY_AH, PERIOD = 2.9, 2.0
SETTLED = int(600 / PERIOD)
FAULTS = list(itertools.product((-0.2 * CAPACITY_AH, 0.2 * CAPACITY_AH), (-0.05, 0.05)))
RC_SAMPLES = np.array([5.0, 40.0, 400.0])
KNOTS = np.array([0, 0.025, 0.06, 0.125, 0.25, 0.375, 0.5, 0.625, 0.75, 0.875, 1])


def errors(estimate, cycle):
    """[faults, samples], in percent. `estimate` takes a cycle, a start's error and a bias."""
    found = np.array([estimate(cycle, *fault) for fault in FAULTS])
    return 100 * (found - cycle["ah"].to_numpy())[:, SETTLED:] / CAPACITY_AH


def learned(model, runner):
    """It is given the wrong charge in the first row, and only the voltage from then on."""
    charge = model.output_names.index("ah")

    def estimate(cycle, start_error, bias):
        u = cycle.assign(current=cycle["current"] + bias)[list(model.given_names)].to_numpy()
        y = cycle[list(model.output_names)].to_numpy(copy=True)
        y[0, charge] += start_error
        y[1:, charge] = np.nan
        if runner is None:
            return model.start(u, y).advance(u, y)[0][:, charge]
        sent = (part.astype(np.float32) for part in (u, y))
        return runner.simulate(*sent, np.ones(len(u), bool)).y[:, charge]

    return estimate


@njit
def kalman_filter(current, voltage, first, knots, tables, decays, noises):
    """The state is the charge, the currents through three RC pairs, the bias and a slow error."""
    x, found = np.array([first, 0, 0, 0, 0, 0.0]), np.empty(len(current))
    p = np.diag(np.array([0.6, 0.5, 0.5, 0.5, 0.05, 0.01]) ** 2)
    q = np.diag(np.array([noises[0], 0, 0, 0, 0, noises[1]]) ** 2)
    f = np.diag(np.array([1, decays[0], decays[1], decays[2], 1, noises[3]]))
    drive = np.array([PERIOD / 3600, 1 - decays[0], 1 - decays[1], 1 - decays[2], 0, 0])
    f[:, 4] += drive
    for t in range(len(current)):
        found[t] = x[0]
        piece = min(max(np.searchsorted(knots, x[0]) - 1, 0), len(knots) - 2)
        slopes = (tables[:, piece + 1] - tables[:, piece]) / (knots[piece + 1] - knots[piece])
        values = tables[:, piece] + slopes * (x[0] - knots[piece])
        terms = np.array([1, current[t] + x[4], x[1], x[2], x[3]])
        h = np.array([slopes @ terms, values[2], values[3], values[4], values[1], 1])
        gain = p @ h / (h @ p @ h + noises[2] ** 2)
        x = f @ (x + gain * (voltage[t] - values @ terms - x[5])) + drive * current[t]
        p = f @ (p - np.outer(gain, h @ p)) @ f.T + q
    return found


def by_hand(training):
    """The open-circuit voltage, the series resistance and the middle pair's vary with charge."""
    rows = pd.concat(training)
    charge, decays = rows["ah"].to_numpy(), np.exp(-1 / RC_SAMPLES)
    knots = charge.min() + KNOTS * np.ptp(charge)
    coarse = knots[[0, 2, 3, 5, -1]]

    def hats(at, own):
        return np.column_stack([np.interp(at, own, unit) for unit in np.eye(len(own))])

    pairs = [
        np.hstack([lfilter([0, 1 - d], [1, -d], c["current"]) for c in training]) for d in decays
    ]
    terms = [np.ones(len(charge)), rows["current"].to_numpy(), *pairs]
    grids = [knots, coarse, knots[:1], coarse, knots[:1]]
    columns = [hats(charge, own) * term[:, None] for own, term in zip(grids, terms, strict=True)]
    weights = np.linalg.lstsq(np.hstack(columns), rows["voltage"].to_numpy())[0]
    parts = np.split(weights, np.cumsum([len(own) for own in grids])[:-1])
    tables = np.array([hats(knots, own) @ part for own, part in zip(grids, parts, strict=True)])

    def filtering(noises):
        def estimate(cycle, start_error, bias):
            current, voltage = (
                cycle["current"].to_numpy() + bias,
                cycle["voltage"].to_numpy(copy=True),
            )
            first = cycle["ah"].iloc[0] + start_error
            return kalman_filter(current, voltage, first, knots, tables, decays, np.array(noises))

        return estimate

    grid = itertools.product((1e-5, 1e-4, 1e-3), (3e-4, 3e-3), (0.003, 0.03, 0.1), (0.9, 0.99))
    return min(
        map(filtering, grid), key=lambda f: sum(np.mean(errors(f, c) ** 2) for c in training)
    )


def row(label, found):
    """`found` has the errors of each seed and cycle."""
    rms = np.median([[np.sqrt(np.mean(e**2)) for e in seed] for seed in found], axis=0)
    worst = np.median([max(np.abs(e).max() for e in seed) for seed in found])
    cells = [f"{value:.2f}" for value in (*rms, rms.mean(), worst)]
    print("|", " | ".join([label, *cells]), "|", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--train", nargs=2, default=["c1", "c2"])
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--inputs", default="current")
    given = parser.parse_args()
    cycles = {path.stem: pd.read_csv(path) for path in sorted(given.folder.glob("*.csv"))}
    training = [cycles.pop(name) for name in given.train]
    paths = [given.folder / f"{name}.csv" for name in given.train]
    options = {"target": ["voltage", "ah"], "inputs": given.inputs.split(","), "lags": "auto"}
    models = [rbfpso.train(paths, seed=seed, jobs=1, **options) for seed in range(given.seeds)]

    print("| RMS error, % of capacity |", " | ".join(cycles), "| mean | worst sample |")
    print("|---" * (len(cycles) + 3) + "|")
    rival = by_hand(training)
    row("a hand-made Kalman filter", [[errors(rival, cycle) for cycle in cycles.values()]])
    for label, chip, fixed in (
        ("the observer, in Python", None, False),
        ("on a Cortex-M4F", "cortex-m4f", False),
        ("on a Cortex-M0, `--fixed`", "cortex-m0", True),
    ):
        runners = [chip and Runner(to_c(model, fixed=fixed), chip) for model in models]
        estimates = map(learned, models, runners)
        row(label, [[errors(each, cycle) for cycle in cycles.values()] for each in estimates])
    printed = [m.dynamics.observer.deviations[m.output_names.index("ah")].aided for m in models]
    print(f"\nThe summary's figure: {100 * np.median(printed) / CAPACITY_AH:.2f}")


if __name__ == "__main__":
    main()
