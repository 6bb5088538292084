"""`--method auto` for a model that feeds its outputs back: fitted and chosen for its free run."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rbfpso.data.training_set import Rows, TrainingSet
from rbfpso.design.auto.draft import Draft
from rbfpso.design.auto.plan import Plan
from rbfpso.design.auto.tuner import tune
from rbfpso.design.contract import Design, Progress, first_to_reach, goal_rmse, refuse_unused
from rbfpso.design.plant.consensus import made_up_runs, teachers
from rbfpso.design.plant.lines import Candidate, run_lines, search_sample
from rbfpso.design.plant.runs import Blend, RunErrors
from rbfpso.design.plant.scores import free_run_rmse, linear_arx
from rbfpso.design.plant.search import bounded
from rbfpso.errors import RbfpsoError
from rbfpso.model import Floats, Model
from rbfpso.options import Options
from rbfpso.report import SizePoint

_LINES_SHARE = 0.85  # of the progress bar
_NODE_PRICE = 1.03  # what a node has to take off the RMSE
_FINALISTS = 3
_STEPS, _LAST_STEPS = 20, 5
_HEFT = 2.0  # of the made-up runs against the measured ones, where those are too few
_SHORT = 1.0


def plant(data: TrainingSet, options: Options, progress: Progress) -> Design:
    refuse_unused(options, takes=("horizon",))
    goal, horizon = goal_rmse(data, options), options.horizon
    plan = Plan.of(options, len(data), len(data.outputs))
    lines_rng, consensus_rng = np.random.default_rng(options.seed).spawn(2)
    sample = search_sample(data)
    found = run_lines(
        sample, plan, options, lines_rng, lambda share: progress(_LINES_SHARE * share)
    )
    most = max((candidate.model.nodes for candidate in found), default=0)
    if most < (options.nodes or 1):
        raise RbfpsoError(f"--max-params {plan.budget} is too few for these lags and nodes")

    panel = teachers(found)
    made_up = made_up_runs(sample, panel, horizon, consensus_rng)
    # The more the held-out stretches surprise the networks, the more the consensus counts.
    need = float(np.clip(np.mean([np.log(teacher.optimism) for teacher in panel]), 0.1, 1))

    def cost(model: Model, error: Floats) -> float:
        dissent = np.mean((free_run_rmse(model, made_up) / data.target_scales) ** 2)
        return float(np.sqrt(error.mean() + _HEFT * need * dissent)) * _NODE_PRICE**model.nodes

    ranked = sorted(found, key=lambda candidate: cost(candidate.model, candidate.error))
    sizes = range(min(plan.sizes.start, most), most + 1)
    leaders = [next(c for c in ranked if c.model.nodes == nodes) for nodes in sizes]
    optimism = _optimism(panel, data)
    estimates = np.sqrt([optimism * c.error for c in leaders]) * data.target_scales

    def finished(candidates: Sequence[Candidate]) -> tuple[Model, Floats]:
        """The best of them once they have seen every row, with its estimated RMSE."""
        results = []
        for candidate in candidates[:_FINALISTS]:
            space = candidate.runs.space
            draft = _refit(
                candidate, candidate.fit.draft, sample.rows, horizon, made_up, need, _STEPS
            )
            error = free_run_rmse(space.model(draft), data.given_validation or sample.rows, horizon)
            results.append(
                (cost(space.model(draft), (error / data.target_scales) ** 2), candidate, draft)
            )
        _, candidate, draft = min(results, key=lambda result: result[0])
        if len(sample) < len(data):
            draft = _refit(
                candidate,
                draft,
                data.rows,
                horizon,
                made_up,
                need * len(sample) / len(data),
                _LAST_STEPS,
            )
        model = candidate.runs.space.model(draft)
        return model, np.sqrt(optimism) * free_run_rmse(
            model, data.given_validation or data.rows, horizon
        )

    if goal is None:
        model, estimate = finished([c for c in ranked if c.model.nodes in sizes])
    else:
        for nodes in sizes[first_to_reach(estimates, goal) :]:
            model, estimate = finished([c for c in ranked if c.model.nodes == nodes])
            if (estimate <= goal).all() or (estimates > goal).any(axis=1).all():
                break
    progress(1.0)

    points = [
        SizePoint(c.model.nodes, c.model.parameters, tuple(rmse.tolist()))
        for c, rmse in zip(leaders, estimates, strict=True)
    ]
    points[sizes.index(model.nodes)] = SizePoint(
        model.nodes, model.parameters, tuple(estimate.tolist())
    )
    errors = {
        "training": free_run_rmse(model, data.rows, horizon),
        "straight_line": free_run_rmse(
            linear_arx(data), data.given_validation or data.rows, horizon
        ),
    }
    fitted_for = "free run" if horizon is None else f"{horizon} steps ahead"
    return Design(model, estimate, tuple(points), {"fitted_for": fitted_for}, errors)


def _optimism(panel: Sequence[Candidate], data: TrainingSet) -> float:
    """How many times the mean square error on new data exceeds that on the record."""
    if data.given_validation is not None:
        return 1.0
    return max(float(np.exp(np.mean([np.log(teacher.optimism) for teacher in panel]))), 1.0)


def _refit(
    candidate: Candidate,
    draft: Draft,
    rows: Rows,
    horizon: int | None,
    made_up: Rows,
    need: float,
    steps: int,
) -> Draft:
    """Tune on whole runs, on the short runs that keep the network right locally, and on made-up ones."""
    space = candidate.runs.space
    whole, short = RunErrors(space, rows, horizon), replace(candidate.runs, rows=rows)
    parts = []
    for runs in (whole, short):
        runs.recount(draft)
        parts.append((runs.count / max(runs.sse(draft), 1e-30), runs))
    parts[1] = (parts[1][0] * _SHORT, short)
    parts.append(
        (parts[0][0] * _HEFT * need * len(rows.x) / len(made_up.x), RunErrors(space, made_up, None))
    )
    blend = Blend(parts, whole.count + short.count)
    return bounded(tune(blend, draft, steps, None), blend, space).draft
