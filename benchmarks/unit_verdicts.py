"""Whether each unit is told its own error, and whether the right units get a record.

A model is trained with a limit, and new units are calibrated from the points that it asks for. Then
each reference in turn is made wrong by five times the limit, up and down.

`probes` takes the folder that holds probeunits_train.csv and probeunits_test.csv: 15 and 5
five-hole probes, measured by NASA (nasa/multihole-probe-calibration). `folds` leaves out three of
the 15 at a time instead, and never opens the second file.

    python benchmarks/unit_verdicts.py simulated [seeds] | folds FOLDER | probes FOLDER
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from production_line import characterise, rmse
from scipy.stats import spearmanr
from sensors import SENSORS
from tables import print_header, print_row

import rbfpso

WRONG_BY = 5
VERDICTS = ("points", "limit can be met", "sound units pass", "of those, beyond it", "wrong passes")


def calibrated(model, rows):
    """`rows` is [units, points, columns]."""
    flat, unit = np.concatenate(rows), np.arange(len(rows)).repeat(rows.shape[1])
    return model.calibrator.calibrate(flat[:, :-1], flat[:, -1:], unit, len(rows))


def real_errors(model, found, audits):
    """Each unit's RMSE and worst error."""
    errors = [
        model.errors(
            model.calibrator.predict(rows[:, :-1], np.tile(own, (len(rows), 1, 1))), rows[:, -1:]
        )
        for own, rows in zip(found.weights, audits, strict=True)
    ]
    return np.array([(rmse(each), np.abs(each).max()) for each in errors]).T


def verdicts(model, rows, audits, limit):
    """By unit: whether it passes, whether it is beyond the limit, how often a mistake passes."""
    found, passes = calibrated(model, rows), []
    for point in range(rows.shape[1]):
        for sign in (-1, 1):
            wrong = rows.copy()
            wrong[:, point, -1] += sign * WRONG_BY * limit
            passes.append(~calibrated(model, wrong).flagged)
    return ~found.flagged, real_errors(model, found, audits)[1] > limit, np.mean(passes, axis=0)


def print_verdicts(title, limit, models, results):
    sound, beyond, wrong = np.hstack(results)
    points = "/".join(str(model.population.points) for model in models)
    met = f"{sum(bool(model.report.goal_met) for model in models)} of {len(models)}"
    shares = sound.mean(), (sound * beyond).sum() / max(sound.sum(), 1), wrong.mean()
    print_row(title, f"{limit:.2g}", points, met, *(f"{share:.1%}" for share in shares))


def simulated(seeds=3, new_units=200):
    """The limits are 10 and 30 times the RMSE that 12 points leave."""
    print_header("sensor", "limit", *VERDICTS)
    for sensor in SENSORS:
        frames = [characterise(sensor, np.random.default_rng(seed)) for seed in range(int(seeds))]
        options = sensor.options
        least = rbfpso.train(frames[0], **options).report.errors["points_12"][0]
        for limit in (10 * least, 30 * least):
            models, results = [rbfpso.train(f, max_error=limit, **options) for f in frames], []
            for seed, model in enumerate(models):
                rng = np.random.default_rng(100 + seed)
                units = sensor.units(new_units, rng)
                rows = sensor.measure(units, model.plan(model.population.points)[:, 1:], rng)
                audits = sensor.measure(units, sensor.anywhere(60, rng), rng)
                results.append(verdicts(model, rows, audits, limit))
            print_verdicts(sensor.name, limit, models, results)


def planned_rows(model, audits, count):
    """[units, points, columns]: each unit's rows that are nearest to the plan."""
    plan = model.plan(count)[:, None]
    nearest = (
        rows[(((rows - plan) / rows.std(axis=0)) ** 2).sum(axis=2).argmin(axis=1)]
        for rows in audits
    )
    return np.array(list(nearest))


def measured(splits):
    """`splits` are pairs of frames: the units to characterise, and the new ones."""
    audits = [
        [unit.to_numpy()[:, 1:].astype(float) for _, unit in new.groupby("serial", sort=False)]
        for _, new in splits
    ]
    models = [rbfpso.train(known, unit="serial") for known, _ in splits]
    print_header("points", "rank correlation", "real over reported", "real", "reported")
    for count in (7, 12, 20, None):
        real, reported = [], []
        for model, own in zip(models, audits, strict=True):
            found = calibrated(model, planned_rows(model, own, count) if count else np.array(own))
            real += real_errors(model, found, own)[0].tolist()
            reported += found.expected_rmse[:, 0].tolist()
        ratios, rank = np.divide(real, reported), spearmanr(real, reported).statistic
        listed = (" ".join(f"{each:.3f}" for each in errors) for errors in (real, reported))
        span = f"{ratios.min():.2f} to {ratios.max():.2f}"
        print_row(count or "all", f"{rank:.2f}", span, *listed)
    print()
    print_header("set", "limit", *VERDICTS)
    for limit in (0.2, 0.3, 0.4, 0.5, 1.0):
        models = [rbfpso.train(known, unit="serial", max_error=limit) for known, _ in splits]
        results = [
            verdicts(model, planned_rows(model, own, model.population.points), own, limit)
            for model, own in zip(models, audits, strict=True)
        ]
        print_verdicts("probes", limit, models, results)


def folds(folder):
    frame = pd.read_csv(Path(folder, "probeunits_train.csv"))
    left_out = (frame.serial.isin(frame.serial.unique()[fold::5]) for fold in range(5))
    measured([(frame[~new], frame[new]) for new in left_out])


def probes(folder):
    measured([[pd.read_csv(Path(folder, f"probeunits_{part}.csv")) for part in ("train", "test")]])


if __name__ == "__main__":
    {each.__name__: each for each in (simulated, folds, probes)}[sys.argv[1]](*sys.argv[2:])
