"""How far measurements stray from a plant's predictions, by the time since the last measurement.

These are measured, on runs that are observed for a while and then left free. They are the error
bars of `predict --std` and the units of `model_residuals`.
"""

import numpy as np
from scipy.optimize import isotonic_regression

from rbfpso.methods.observer.trials import Trials
from rbfpso.model import Floats
from rbfpso.model.loop_tables import ObserverTables
from rbfpso.model.observer import Deviations

_RUNS, _MOST_SAMPLES = 64, 4096  # so many runs give an RMS within a tenth
_SETTLED = 0.97  # of the last deviation: the table ends with the first that is as large


def measured(
    trials: Trials, tables: ObserverTables, validation: Floats | None, growth: Floats, added: Floats
) -> tuple[Deviations, ...]:
    """One for each target.

    `growth` and `added`, [targets], compare the validation error with the record's own. The first
    is their ratio, and the second the excess as a share of the target's range.

    An estimate from other targets errs in proportion to the model of those targets. So its error
    on the record grows by as much as theirs does on new data. A target that is nearly exact can
    grow manyfold and still add little, so the estimate gains no more than their share of its range.
    """
    found = []
    for k, table in enumerate(_by_age(trials, tables, validation)):
        others = np.arange(trials.targets) != k
        aided = table[0]  # a lone target is never aided
        if others.any():
            on_record = np.sqrt(trials.mean_squares(tables, trials.long_runs(others))[k])
            in_proportion = on_record * np.exp(np.log(growth[others]).mean())
            aided = min(in_proportion, np.hypot(on_record, added[others].max() * trials.spans[k]))
        *by_age, aided = np.append(table, aided).astype(np.float32).tolist()
        found.append(Deviations(tuple(by_age), aided))
    return tuple(found)


def _by_age(trials: Trials, tables: ObserverTables, validation: Floats | None) -> list[Floats]:
    """For each target, the RMS residual at ages from 1, 2, 4 and so on. It never falls with age.

    `validation`, [targets], is the RMSE of a free run on data that the fit never saw. The table
    ends on it, since these runs only imitate such data.
    """
    runs, warmup = trials.released_runs(_RUNS, _MOST_SAMPLES)
    errors = [trials.errors(tables, run)[warmup:] for run in runs]
    octaves = np.concatenate([np.log2(np.arange(1, len(e) + 1)).astype(int) for e in errors])
    observed = np.sqrt(trials.mean_squares(tables, trials.whole()))
    found = []
    for k, own in enumerate(np.vstack(errors).T):
        scored = np.isfinite(own)
        counts = np.bincount(octaves[scored], minlength=1)
        squares = np.bincount(octaves[scored], own[scored] ** 2, minlength=1)
        table = _rising(squares.astype(float), counts.astype(float))
        table = np.maximum(table, observed[k])
        table[0] = observed[k]
        if validation is not None:
            free_run = max(validation[k], observed[k])
            table = np.append(np.minimum(table, free_run), free_run)
        settled = int(np.argmax(table >= _SETTLED * table[-1]))
        found.append(np.append(table[:settled], table[-1]))
    return found


def _rising(squares: Floats, counts: Floats) -> Floats:
    """The RMS of each octave of ages, pooled with its neighbours wherever it would fall."""
    means = squares / np.maximum(counts, 1)
    return np.sqrt(isotonic_regression(means, weights=counts + 1e-9).x)
