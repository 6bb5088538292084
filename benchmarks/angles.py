"""Angles against the Fourier series that an engineer fits by hand.

    python benchmarks/angles.py [FOLDER NAME:INPUT_PERIOD[:TARGET_PERIOD]...]

The rival is given the target already unwrapped, with its whole turns taken out, and picks its
number of harmonics by leave-one-out error. Without arguments the sensors are simulated. With them,
NAME_train.csv and NAME_test.csv are read from the folder.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from tables import print_header, print_row

import rbfpso

SEEDS = 9
SHAPES = {
    "eccentric encoder, orders 1, 2 and 4": [1, 2, 4],
    "cogging, orders 1, 6 and 12": [1, 6, 12],
    "cam, every order to 12, fading": list(range(1, 13)),
}


def short_way(difference, period):
    return (difference + period / 2) % period - period / 2 if period else difference


def rms(values):
    return float(np.sqrt(np.mean(np.square(values))))


def fourier_fit(turns, y, new_turns):
    def columns(turns, count):
        phases = 2 * np.pi * np.outer(turns, np.arange(1, count + 1))
        return np.column_stack([np.ones(len(turns)), np.sin(phases), np.cos(phases)])

    def left_out_error(count):
        q = np.linalg.qr(columns(turns, count))[0]
        return np.mean(((y - q @ (q.T @ y)) / np.maximum(1 - (q * q).sum(axis=1), 1e-12)) ** 2)

    count = min(range(1, (len(y) - 2) // 2), key=left_out_error)
    return columns(new_turns, count) @ np.linalg.lstsq(columns(turns, count), y)[0]


def compared(train, test, input_period, target_period):
    """Our RMSE on the test rows, the rival's, and the one that we print."""
    (x, y), (new_x, new_y) = train.T, test.T
    angle = {"x1": input_period, "y": target_period}
    model = rbfpso.train(x[:, None], y, angle=angle)
    # Random points may leave a wide gap, in which the model says that it is out of range.
    in_range = model.predict(new_x, return_status=True)[1] == 0
    new_x, new_y = new_x[in_range], new_y[in_range]
    ours = rms(short_way(model.predict(new_x) - new_y, target_period))
    rival = np.inf
    for slope in np.array([1, -1]) * target_period / input_period:
        left = short_way(y - slope * x - (start := y[0] - slope * x[0]), target_period)
        fitted = start + slope * new_x + fourier_fit(x / input_period, left, new_x / input_period)
        rival = min(rival, rms(short_way(fitted - new_y, target_period)))
    return ours, rival, model.report.errors["validation"][0]


def simulated(orders, points, seed):
    """Counts of 16,384 against degrees. Odd seeds are measured at random places."""
    rng = np.random.default_rng(seed)
    sizes = rng.uniform(0.3, 1, len(orders)) * 0.6 ** np.arange(len(orders))
    phases, zero = rng.uniform(0, 2 * np.pi, len(orders)), rng.uniform(0, 360)
    noise = (0.003, 0.02, 0.1)[seed % 3]

    def measured(turns):
        error = np.cos(2 * np.pi * np.outer(turns, orders) + phases) @ sizes
        degrees = 360 * turns + zero + error + rng.normal(0, noise, len(turns))
        return np.column_stack([16384 * turns, degrees % 360])

    places = rng.random(points) if seed % 2 else np.arange(points) / points
    return measured(places), measured(rng.random(2000))


def simulated_rows():
    for name, orders in SHAPES.items():
        for points in (32, 72, 200):
            runs = [compared(*simulated(orders, points, s), 16384, 360) for s in range(SEEDS)]
            ours, rival, printed = np.transpose(runs)
            ratios = ours / rival
            yield [name, points, np.median(ratios), ratios.max(), (ours / printed).max()]


def measured_rows(folder, specs):
    for spec in specs:
        name, input_period, target_period = [*spec.split(":"), "0"][:3]
        parts = (pd.read_csv(folder / f"{name}_{part}.csv") for part in ("train", "test"))
        train, test = (part.to_numpy(float) for part in parts)
        yield [name, *compared(train, test, float(input_period), float(target_period))]


def print_table(header, rows):
    print_header(*header)
    for name, *figures in rows:
        print_row(name, *(f"{figure:.3g}" for figure in figures))


if __name__ == "__main__":
    if len(sys.argv) > 2:
        header = ["Set", "Our RMSE", "The hand fit's", "Printed"]
        print_table(header, measured_rows(Path(sys.argv[1]), sys.argv[2:]))
    else:
        header = ["Sensor", "Points", "Over the hand fit's", "Worst", "Worst real over printed"]
        print_table(header, simulated_rows())
