"""`--method auto`: cross-validated starts choose the size, then teach the final network."""

from dataclasses import replace

import numpy as np

from rbfpso.data.splits import fold_labels, repeat_groups
from rbfpso.data.training_set import TrainingSet
from rbfpso.design.auto.cleaning import cleaned, with_ranges_of
from rbfpso.design.auto.finish import finish
from rbfpso.design.auto.plan import Plan
from rbfpso.design.auto.space import Space
from rbfpso.design.auto.starts import run_starts
from rbfpso.design.auto.verdict import Verdict
from rbfpso.design.auto.warp import with_logs
from rbfpso.design.contract import Design, Progress, goal_rmse, refuse_unused
from rbfpso.options import Options
from rbfpso.report import SizePoint

_STARTS, _FOLDS = 4, 8
_SMALL_TABLE = 400  # distinct rows: so few that every fold gets a start
_STARTS_SHARE = 0.8  # of the progress bar


def auto(data: TrainingSet, options: Options, progress: Progress) -> Design:
    refuse_unused(options, takes=("swarm", "iterations", "passes"))
    goal = goal_rmse(data, options)
    data, kept, stray = cleaned(data)
    distinct = int(repeat_groups(data.z).max()) + 1
    plan = Plan.of(options, distinct, len(data.outputs))
    pilot_rng, starts_rng, finish_rng = np.random.default_rng(options.seed).spawn(3)

    space = Space.standardising(with_logs(data, plan, pilot_rng))
    rows = space.rows(space.data)
    if data.given_validation is None:
        folds = min(_FOLDS, distinct)
        labels = fold_labels(data, options.seed, folds)
        checks = [labels == k for k in range(folds if distinct <= _SMALL_TABLE else _STARTS)]
        pool = rows
    else:
        pool = rows.joined(space.rows(replace(space.data, rows=data.given_validation)))
        checks = [np.arange(len(pool)) >= len(rows)] * _STARTS
    results = run_starts(
        plan, space, pool, checks, starts_rng, options.jobs, lambda s: progress(_STARTS_SHARE * s)
    )
    verdict = Verdict(results, plan.sizes, rows)

    scales = data.target_scales
    choice = verdict.smallest_good() if goal is None else verdict.first_to_reach(goal / scales)
    space = replace(space, data=with_ranges_of(space.data, ~verdict.wild))
    model, training_mse = finish(plan, space, rows.take(~verdict.wild), verdict, choice, finish_rng)
    progress(1.0)

    if data.given_validation is None:
        estimate = verdict.estimate(choice, training_mse) * scales
    else:
        estimate = replace(space.data, rows=data.given_validation).rmse(model.network)
    sizes = [
        SizePoint(nodes, verdict.parameters(i), tuple((verdict.rmse[i] * scales).tolist()))
        for i, nodes in enumerate(plan.sizes)
    ]
    sizes[choice] = SizePoint(model.nodes, model.parameters, tuple(estimate.tolist()))
    wild = np.union1d(stray, kept[verdict.wild])
    return Design(model, estimate, tuple(sizes), wild_rows=tuple(wild.tolist()))
