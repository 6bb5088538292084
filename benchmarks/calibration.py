"""Between the points of simulated calibration benches: the default method against a hand fit.

python benchmarks/calibration.py [seen|unseen|awkward]
"""

import sys
import time
from functools import cache

import benches
import numpy as np
from hand_fit import worst_error
from scipy.stats import gmean
from tables import print_header, print_row
from threadpoolctl import threadpool_limits

import rbfpso

SEEDS = range(5)


def rms(errors):
    return np.sqrt(np.mean(errors**2))


@cache
def trial(bench, seed):
    """The truth and new readings within the table's ranges, and the hand fit's worst error."""
    (x, y), truth, readings = bench.table(seed), bench.between(), bench.between(noisy=True)
    inside = bench.corners | ((truth[0] >= x.min(axis=0)) & (truth[0] <= x.max(axis=0))).all(axis=1)
    truth, readings = ([part[inside] for part in pair] for pair in (truth, readings))
    return truth, readings, worst_error(x, y, *truth)


def scores(model, printed, bench, seed):
    """The worst error over the hand fit's; the printed RMSE over the true one and a reading's."""
    truth, readings, hand_fit = trial(bench, seed)
    misses, new_misses = (model.predict(x) - y for x, y in (truth, readings))
    return np.abs(misses).max() / hand_fit, printed / rms(misses), printed / rms(new_misses)


def run(bench, seed):
    start = time.process_time()
    model = rbfpso.train(*bench.table(seed), seed=seed, jobs=1)
    seconds, printed = time.process_time() - start, model.report.errors["validation"][0]
    return *scores(model, printed, bench, seed), model.nodes, model.parameters, seconds


def part(name):
    print_header(
        f"{name} bench", "worst / hand fit's", "its worst seed", "printed / real RMSE",
        "the same on new readings", "nodes", "parameters", "CPU s",
    )  # fmt: skip
    results = []
    for bench in getattr(benches, name.upper()):
        results.append(runs := np.array([run(bench, seed) for seed in SEEDS]))
        ratio, *others = np.median(runs, axis=0)
        print_row(bench.name, *(f"{v:.2g}" for v in (ratio, runs[:, 0].max(), *others)))
    ratios, printed, on_readings, *_, seconds = np.transpose(results, (2, 0, 1))
    print(
        f"\nWorst error over the hand fit's: geometric mean {gmean(ratios, axis=None):.2f}, "
        f"worst bench {np.median(ratios, axis=1).max():.2f}, "
        f"{(ratios > 2).sum()} of {ratios.size} runs above 2.\n"
        f"Real RMSE over 3 times the printed: {(printed < 1 / 3).sum()} runs. "
        f"Median printed over real: {np.median(printed):.1f}, "
        f"and {np.median(on_readings):.1f} on new readings. "
        f"Median CPU time: {np.median(seconds):.2f} s.\n"
    )


if __name__ == "__main__":
    with threadpool_limits(1):
        for name in sys.argv[1:] or ["seen", "unseen", "awkward"]:
            part(name)
