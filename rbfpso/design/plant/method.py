"""`--method auto` for a model that feeds its outputs back: fitted and chosen for its free run."""

import numpy as np

from rbfpso.data.splits import hold_out
from rbfpso.data.training_set import TrainingSet
from rbfpso.design.auto.plan import Plan
from rbfpso.design.contract import Design, Progress, first_to_reach, goal_rmse, refuse_unused
from rbfpso.design.plant.consensus import Consensus
from rbfpso.design.plant.finish import Finisher
from rbfpso.design.plant.lines import run_lines, search_sample
from rbfpso.design.plant.scores import free_run_rmse, linear_arx
from rbfpso.errors import RbfpsoError
from rbfpso.model import Floats, Model
from rbfpso.options import Options
from rbfpso.report import SizePoint

_LINES_SHARE = 0.85  # of the progress bar


def plant(data: TrainingSet, options: Options, progress: Progress) -> Design:
    refuse_unused(options, takes=("horizon",))
    goal, horizon = goal_rmse(data, options), options.horizon
    plan = Plan.of(options, len(data), len(data.outputs))
    lines_rng, consensus_rng = np.random.default_rng(options.seed).spawn(2)
    sample = search_sample(data)
    found = run_lines(sample, plan, options, lines_rng, lambda done: progress(_LINES_SHARE * done))
    most = max((candidate.model.nodes for candidate in found), default=0)
    if most < (options.nodes or 1):
        raise RbfpsoError(f"--max-params {plan.budget} is too few for these lags and nodes")
    sizes = range(min(plan.sizes.start, most), most + 1)

    consensus = Consensus.of(sample, found, horizon, consensus_rng)
    finisher = Finisher(data, consensus, horizon, plan.budget)
    ranked = sorted((c for c in found if c.model.nodes in sizes), key=finisher.cost)
    by_size = [[c for c in ranked if c.model.nodes == nodes] for nodes in sizes]

    def estimate(model: Model) -> Floats:
        """The RMSE on new data: on the validation file, or else as the held-out stretches imply."""
        if data.given_validation is not None:
            return free_run_rmse(model, data.given_validation, horizon)
        return np.sqrt(consensus.optimism) * free_run_rmse(model, data.rows, horizon)

    models = [candidates[0].model for candidates in by_size]
    if goal is None:
        model = finisher.best_of(ranked)
        models[sizes.index(model.nodes)] = model
    else:
        # The last fit often gains a little, so start a size below the first that is there already.
        first = first_to_reach(np.array([estimate(model) for model in models]), goal)
        finished = []
        for place in range(max(first - 1, 0), len(sizes)):
            models[place] = finisher.best_of(by_size[place])
            finished.append(models[place])
            if (estimate(models[place]) <= goal).all():
                break
        model = finished[first_to_reach(np.array([estimate(m) for m in finished]), goal)]
    progress(1.0)

    points = tuple(SizePoint(m.nodes, m.parameters, tuple(estimate(m).tolist())) for m in models)
    fitted, held = hold_out(data, options.seed)
    errors = {
        "training": free_run_rmse(model, data.rows, horizon),
        "straight_line": free_run_rmse(linear_arx(fitted), held.rows, horizon),
    }
    fitted_for = "free run" if horizon is None else f"{horizon} steps ahead"
    return Design(model, estimate(model), points, {"fitted_for": fitted_for}, errors)
