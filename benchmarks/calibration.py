"""Between the points of simulated calibration benches: the default method against a hand fit.

python benchmarks/calibration.py [seen|unseen|awkward]
python benchmarks/calibration.py ablation       what each of the ensemble's settings is worth
"""

import sys
import time
from functools import cache
from itertools import product

import benches
import numpy as np
from hand_fit import worst_error
from numpy import inf
from scipy.stats import gmean
from tables import print_header, print_row
from threadpoolctl import threadpool_limits

import rbfpso
from rbfpso.fit.training_set import Rows, TrainingSet
from rbfpso.methods.auto.few_points import few_point_design, has_few_points
from rbfpso.methods.posterior.ensemble import EnsembleSettings
from rbfpso.methods.posterior.gaussian_process import Prior
from rbfpso.methods.posterior.sensor_law import LawSettings
from rbfpso.options import Options

SEEDS, ABLATION_SEEDS = range(5), range(2)


def _law(**prior):
    return EnsembleSettings(LawSettings(Prior(**prior)))


WITHOUT = {  # each with the bench that it is there for
    "solving a reading for the target": (
        EnsembleSettings(LawSettings(inverses=False)),
        "pressure, 3 temperatures",
    ),
    "warps": (_law(unwarped=inf), "NTC divider"),
    "a plain log among the warps": (_law(at_zero=-inf), "ratio of photodiodes"),
    "hypotheses with no warp at all": (_law(plain=inf), "Pt100"),
    "the penalty on a pole": (_law(pole_penalty=(0, 0)), "gain and offset, 2 temperatures"),
    "exact polynomials": (_law(exact=inf), "pH"),
    "the rough kernel": (_law(rough=inf), "thermocouple"),
    "ripples": (_law(rippled=-inf), "cogging"),
    "robust pooling": (EnsembleSettings(LawSettings(pooling=1)), "cell voltage"),
    "the other members": (EnsembleSettings(members=()), "edge on 8 points"),
}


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


def designed(settings, chosen, seeds):
    """The geometric means of the worst error, of the printed one's factor off, and of the size."""
    results = []
    for bench, seed in product(chosen, seeds):
        x, y = bench.table(seed)
        names = [f"x{i}" for i in range(len(x.T))]
        data = TrainingSet.of(names, ["y"], Rows(x, y[:, None], np.arange(len(y))))
        if has_few_points(data):
            rng = np.random.default_rng(seed)
            design = few_point_design(data, Options(), None, rng, settings)
            worst, _, printed = scores(design.model, design.validation_rmse[0], bench, seed)
            results.append([worst, max(printed, 1 / printed), design.model.parameters])
    return gmean(results)


def ablation():
    """Every figure is a ratio to that of the defaults."""
    every = benches.SEEN + benches.AWKWARD
    usual = designed(EnsembleSettings(), every, ABLATION_SEEDS)
    print_header("without", "worst error", "printed one off", "parameters", "on its own bench")
    for title, (settings, name) in WITHOUT.items():
        own = [bench for bench in every if bench.name == name]
        worst = designed(settings, own, SEEDS)[0] / designed(EnsembleSettings(), own, SEEDS)[0]
        overall = designed(settings, every, ABLATION_SEEDS) / usual
        print_row(title, *(f"{ratio:.2f}" for ratio in overall), f"{name}: {worst:.2g}")


if __name__ == "__main__":
    with threadpool_limits(1):
        for name in sys.argv[1:] or ["seen", "unseen", "awkward"]:
            ablation() if name == "ablation" else part(name)
