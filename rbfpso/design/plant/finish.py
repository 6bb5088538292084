"""Choosing among the lines' networks, and fitting the best of them to every row."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from rbfpso.data.training_set import Rows, TrainingSet
from rbfpso.design.plant.consensus import Consensus
from rbfpso.design.plant.lines import Candidate
from rbfpso.design.plant.runs import Blend, RunErrors
from rbfpso.design.plant.scores import free_run_rmse
from rbfpso.design.plant.tuning import FEW_STEPS, STEPS, exportable, trimmed, tuned
from rbfpso.model import Model

_NODE_PRICE = 1.03  # what a node has to take off the RMSE
_FINALISTS = 3


@dataclass(frozen=True, eq=False)
class Finisher:
    data: TrainingSet  # every row; the consensus holds the sample that was searched
    consensus: Consensus
    horizon: int | None
    budget: int

    def cost(self, candidate: Candidate) -> float:
        """The RMSE on measured and made-up runs together, with a price on each node."""
        dissent = self.consensus.weight * self.consensus.dissent(candidate.model)
        return float(np.sqrt(candidate.error.mean() + dissent)) * _NODE_PRICE**candidate.model.nodes

    def best_of(self, ranked: Sequence[Candidate]) -> Model:
        sample = self.consensus.data
        finalists = [
            self._refit(candidate, sample.rows, 2 * STEPS) for candidate in ranked[:_FINALISTS]
        ]
        best = min(finalists, key=self.cost)
        return (
            self._refit(best, self.data.rows, FEW_STEPS) if len(sample) < len(self.data) else best
        ).model

    def _refit(self, candidate: Candidate, rows: Rows, steps: int) -> Candidate:
        """Tune on whole runs, on made-up ones, and on short ones that keep it right locally."""
        space, draft = candidate.runs.space, candidate.draft
        whole, short = RunErrors(space, rows, self.horizon), replace(candidate.runs, rows=rows)
        made_up = RunErrors(space, self.consensus.runs, None)
        precision = []
        for runs in (whole, short):
            runs.recount(draft)
            precision.append(runs.count / max(runs.sse(draft), 1e-30))
        share = self.consensus.weight * len(self.consensus.data) / len(made_up.rows.x)
        parts = [
            (precision[0], whole),
            (precision[1], short),
            (share * precision[0], made_up),
        ]
        blend = Blend(parts, whole.count + short.count)
        fit = tuned(blend, draft, steps)
        if steps > FEW_STEPS:
            fit = trimmed(blend, fit)
        draft = exportable(blend, fit, space, self.budget).draft
        model = space.model(draft)
        rmse = free_run_rmse(model, self.data.given_validation or rows, self.horizon)
        return replace(
            candidate, draft=draft, model=model, error=(rmse / self.data.target_scales) ** 2
        )
