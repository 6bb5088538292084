"""Free-run error of `--lags auto` after a simulated step test, at levels that it never held.

python benchmarks/step_tests.py [--seeds 8] [--jobs 2]

A test has 500 samples, and two to four steps of each input. The later run has four steps to random
levels within the same range. Both have white noise, and a slow disturbance such as a room's.
"""

import argparse

import numpy as np
from joblib import Parallel, delayed
from linear_plants import lag as lag_from_zero

import rbfpso

SAMPLES, WARMUP = 500, 20
HEADER = "plant | RMSE | over a linear model's | real / printed | over 2.5 | under 0.4"


def lag(x: np.ndarray, time_constant: float) -> np.ndarray:
    """A first-order lag that starts at rest on the first value."""
    return x[0] + lag_from_zero(x - x[0], time_constant)


def two_heaters(u: np.ndarray) -> np.ndarray:
    """They warm each other, and lose more heat when they are hot."""
    rises = [np.zeros(2)]
    for powers in u[:-1]:
        rise = rises[-1]
        losses = rise + 0.004 * rise**2 + 0.35 * (rise - rise[::-1])
        rises.append(rise + ([0.7, 0.35] * powers - losses) / 150)
    return 21 + lag(np.array(rises)[:, 0], 20)


def tank(u: np.ndarray) -> np.ndarray:
    levels = [1.0]
    for flow in u[:-1, 0]:
        levels.append(levels[-1] + (1 + flow / 20 - np.sqrt(levels[-1])) / 8)
    return np.array(levels)


PLANTS = {  # each with its number of inputs, which run from 0 to at most 100
    "linear": (2, lambda u: lag(lag(u @ [0.4, -0.2], 50), 8) + lag(0.08 * u[:, 0], 300)),
    "two heaters": (2, two_heaters),
    "a heater's voltage": (1, lambda u: 20 + lag(lag(0.005 * u[:, 0] ** 2, 60), 10)),
    "tank": (1, tank),
    "valve": (1, lambda u: lag(lag(5 * np.sqrt(u[:, 0] + 4), 30), 6)),
    "dead band": (1, lambda u: lag(0.6 * np.maximum(u[:, 0] - 12, 0), 12)),
}


def stepped(levels: list[np.ndarray], rng: np.random.Generator) -> np.ndarray:
    """[samples, inputs]: each rests at zero, and then takes its levels at roughly even times."""
    u = np.zeros((SAMPLES, len(levels)))
    for k, own in enumerate(levels):
        first, later = 10 + 60 * k, np.arange(1, len(own))
        shares = np.append(0, later + rng.uniform(-0.25, 0.25, len(later))) / len(own)
        for share, level in zip(shares, own, strict=True):
            u[int(first + share * (SAMPLES - first)) :, k] = level
    return u


def trial(name: str, seed: int) -> tuple[float, float, float]:
    """The later run's RMSE, that of a linear model, and the printed one."""
    (inputs, plant), rng = PLANTS[name], np.random.default_rng([seed, list(PLANTS).index(name)])

    def tested_levels() -> np.ndarray:
        others = rng.choice([0, 5, 10, 20, 30, 50, 70, 90, 95], 1 + seed % 3)
        return np.append(rng.choice([60, 80, 100]), others)

    def measured(u: np.ndarray) -> np.ndarray:
        disturbance = lag(np.append(0, rng.normal(0, 1.2, SAMPLES - 1)), 60)
        return plant(u) + disturbance + rng.normal(0, 0.06, SAMPLES)

    u = stepped([tested_levels() for _ in range(inputs)], rng)
    later_u = stepped([rng.uniform(0, top, 4) for top in u.max(axis=0)], rng)
    y, later_y = measured(u), measured(later_u)

    def rmse(model: rbfpso.Model) -> float:
        errors = model.simulate(later_u, later_y[:WARMUP]) - later_y
        return float(np.sqrt(np.mean(errors[WARMUP:] ** 2)))

    model = rbfpso.train(u, y, lags="auto", seed=seed, jobs=1)
    linear = rbfpso.train(u, y, lags="auto", seed=seed, jobs=1, nodes=0)
    return rmse(model), rmse(linear), model.report.errors["validation"][0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=8)
    parser.add_argument("--jobs", type=int, default=2)
    given = parser.parse_args()

    print(f"| {HEADER} |\n" + "|---" * len(HEADER.split("|")) + "|")
    for name in PLANTS:
        trials = Parallel(given.jobs)(delayed(trial)(name, seed) for seed in range(given.seeds))
        real, linear, printed = np.array(trials).T
        medians = np.median([real, real / linear, real / printed], axis=1)
        counts = (real > 2.5 * printed).sum(), (real < 0.4 * printed).sum()
        cells = [name, *(f"{each:.2f}" for each in medians), *map(str, counts)]
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
