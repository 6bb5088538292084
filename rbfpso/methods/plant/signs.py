"""The sign of a plant's steady-state gains, which `--increasing` and `--decreasing` ask for.

A model is held at a few levels across one driver's range, with the others at their means and at a
few samples of the record. Where its outputs end up must rise, or fall, with that level. An output
that integrates has no steady state, and where it ends up then follows its rate.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from rbfpso.fit.lags import Timeline
from rbfpso.methods.specs import Specs
from rbfpso.model import Floats, Ints, Model, State
from rbfpso.options import Options

_LEVELS = 7  # across a driver's range: more than a few bells could turn between
_OTHER_POINTS = 3  # samples of the record at which the other drivers are held
_LONGEST_HOLD = 4000  # samples; otherwise twice the record
_SLACK = 1e-4  # of an output's range: float32 could not show a smaller fall


@dataclass(frozen=True, eq=False)
class Signs:
    directions: Ints  # [targets, drivers]: 1 for increasing, −1 for decreasing, 0 for free
    u: Floats  # [samples, drivers]

    @classmethod
    def of(cls, options: Options, timeline: Timeline) -> Self:
        dataset = timeline.dataset
        asked = Options(increasing=options.increasing, decreasing=options.decreasing)
        specs = Specs.of(asked, dataset.inputs, dataset.targets)
        free = np.zeros((len(dataset.targets), len(dataset.inputs)), np.intp)
        u = timeline.in_model_order[:, : len(dataset.inputs)]
        return cls(specs.directions if specs else free, u[np.isfinite(u).all(axis=1)])

    def broken_by(self, model: Model) -> list[str]:
        """The drivers whose gain has the wrong sign somewhere."""
        drivers = np.flatnonzero(self.directions.any(axis=0)).tolist()
        return [model.given_names[k] for k in drivers if self._is_broken(model, k)]

    def _is_broken(self, model: Model, driver: int) -> bool:
        points = [self.u.mean(axis=0)]
        if self.u.shape[1] > 1:
            points += list(self.u[np.linspace(0, len(self.u) - 1, _OTHER_POINTS).astype(int)])
        levels = np.linspace(self.u[:, driver].min(), self.u[:, driver].max(), _LEVELS)
        moved = np.arange(self.u.shape[1]) == driver
        for point in points:
            ends = [self._settled(model, np.where(moved, level, point)) for level in levels]
            signed = np.array(ends) * self.directions[:, driver] / model.spans
            if (np.maximum.accumulate(signed) - signed > _SLACK).any():
                return True
        return False

    def _settled(self, model: Model, u: Floats) -> Floats:
        """[outputs]: after a long time at u."""
        state = State(model, np.append(u, np.full(len(model.outputs), np.nan)))
        x = state.lagged_rows(np.tile(u, (min(2 * len(self.u), _LONGEST_HOLD), 1)))
        return model.forward(x[-1:])[0][0]
