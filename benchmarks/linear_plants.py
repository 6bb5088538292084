"""Free-run error over the noise on simulated linear plants, logged whole and with gaps.

python benchmarks/linear_plants.py [--seeds 5] [--plants integrating ...] [--logs whole ...]
"""

import argparse
from collections.abc import Callable

import numpy as np
from scipy.signal import lfilter

import rbfpso
from rbfpso.model import State

NOISE = 0.02  # of the spread of each output


def steps(rng: np.random.Generator, rows: int, shortest: int, longest: int) -> np.ndarray:
    return np.repeat(rng.uniform(-1, 1, rows), rng.integers(shortest, longest, rows))[:rows]


def lag(u: np.ndarray, time_constant: float, delay: int = 1) -> np.ndarray:
    pole = np.exp(-1 / time_constant)
    return lfilter([0] * delay + [1 - pole], [1, -pole], u)


def dead_time(rng: np.random.Generator, rows: int) -> tuple[list, list]:
    u = steps(rng, rows, 20, 150)
    return [u], [lag(u, 30, delay=80)]


def slow(rng: np.random.Generator, rows: int) -> tuple[list, list]:
    u = steps(rng, rows, 60, 400)
    return [u], [lag(lag(u, 200), 50)]


def integrating(rng: np.random.Generator, rows: int) -> tuple[list, list]:
    """A tank whose inflow follows the outflow loosely, so that it neither empties nor spills."""
    outflow, wanted = steps(rng, rows, 50, 250), lag(steps(rng, rows, 30, 200), 40)
    inflow = outflow + np.repeat(50 * np.diff(wanted[::10], append=wanted[-1]) / 10, 10)[:rows]
    return [inflow, outflow], [lfilter([0, 0.02], [1, -1], inflow - outflow)]


def two_by_two(rng: np.random.Generator, rows: int) -> tuple[list, list]:
    """Wood and Berry's distillation column, sampled each minute."""
    a, b = steps(rng, rows, 10, 100), steps(rng, rows, 10, 100)
    top = 12.8 * lag(a, 16.7, 2) - 18.9 * lag(b, 21, 4)
    return [a, b], [top, 6.6 * lag(a, 10.9, 8) - 19.4 * lag(b, 14.4, 4)]


PLANTS = {plant.__name__: plant for plant in (dead_time, slow, integrating, two_by_two)}
LOGS = {"whole": 3000, "5% lost": 3000, "every 50th": 10_000}  # and their rows
_LEAD_IN = 1000  # samples before the log starts, so that it does not start at rest


def log_of(plant: Callable, rows: int, rng: np.random.Generator, noise=None) -> tuple:
    """The inputs, the noisy outputs and the deviation of the noise."""
    u, y = (np.transpose(columns)[_LEAD_IN:] for columns in plant(rng, _LEAD_IN + rows))
    noise = NOISE * y.std(axis=0) if noise is None else noise
    return u, y + noise * rng.normal(size=y.shape), noise


def trial(plant: str, log: str, seed: int, **options) -> tuple[rbfpso.Model, float, float]:
    """The model, and its error on new logs and its printed error, each over the noise."""
    rng = np.random.default_rng(seed)
    u, y, noise = log_of(PLANTS[plant], LOGS[log], rng)
    if log == "5% lost":
        lost = rng.random(len(u)) < 0.05
        u[lost] = y[lost] = np.nan
    elif log == "every 50th":
        y[np.arange(len(y)) % 50 > 0] = np.nan
    model = rbfpso.train(u, y, lags="auto", seed=seed, jobs=1, **options)
    warmup, squares = State(model).warmup, []
    for _ in range(8):  # a run's error depends on the noise in its warm-up
        u, y, _ = log_of(PLANTS[plant], 3000, rng, noise)
        squares.append((model.simulate(u, y).reshape(y.shape) - y)[warmup:] ** 2)
    later = np.sqrt(np.mean(squares, axis=(0, 1)))
    return model, (later / noise).max(), (model.report.errors["validation"] / noise).max()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--plants", nargs="+", choices=PLANTS, default=list(PLANTS))
    parser.add_argument("--logs", nargs="+", choices=LOGS, default=list(LOGS))
    arguments = parser.parse_args()
    print("| plant | log | median | worst | printed | linear |\n" + "|---" * 6 + "|")
    for plant in arguments.plants:
        for log in arguments.logs:
            trials = [trial(plant, log, seed) for seed in range(arguments.seeds)]
            models, later, printed = zip(*trials, strict=True)
            linear = sum(model.nodes == 0 for model in models)
            print(
                f"| {plant} | {log} | {np.median(later):.2f} | {max(later):.2f} "
                f"| {np.median(printed):.2f} | {linear} of {len(models)} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
