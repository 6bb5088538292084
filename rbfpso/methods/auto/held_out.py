"""What the starts' held-out rows say: the error at each size, and the sizes to choose from."""

from collections.abc import Sequence

import numpy as np

from rbfpso.fit.draft import Draft
from rbfpso.fit.search import Search
from rbfpso.methods.auto.starts import Size, Start
from rbfpso.methods.contract import rms
from rbfpso.model import Floats, SizePoint

_TEACHER_SIZES, _TEACHER_ERROR = 8, 1.5  # the latter is of the best mean square error
_NEGLIGIBLE, _ROUNDING = 0.02, 1e-11  # of a mean square error: 1% of the RMSE, and float32's own
# In a log, the factors of mean square error under which a call is always close, since later data
# will differ from every stretch, and over which it never is.
_CLOSE_FACTORS = (1.2, 2.0)
_SAME_MISSES = 1.05  # mean absolute errors within this factor are alike
_MOST_DOUBT = 0.1  # of the mean square error, so that one blunder cannot excuse all


class HeldOutErrors:
    """Errors are in standardised units. `sizes` are those that the plan allows, cheapest first."""

    def __init__(self, search: Search, starts: Sequence[Start]) -> None:
        self.starts, self._search, plan = starts, search, search.plan
        grown = [size for size in starts[0].fits if all(size in start.fits for start in starts)]
        self._errors = {size: np.hstack([start.errors[size] for start in starts]) for size in grown}
        self._models = {
            size: [search.model(start.fits[size]) for start in starts]
            for size in grown
            if size.nodes in plan.sizes
        }
        if not self._models:
            raise plan.refusal()
        self.sizes = sorted(self._models, key=lambda s: sum(map(plan.cost, self._models[s])))
        self._squares = {size: (self._errors[size] ** 2).mean(axis=0) for size in self.sizes}
        self._best = self._best_of(self.sizes)
        self.least_mse = float(self._squares[self._best].mean())

    def rmse(self, size: Size) -> Floats:
        """[outputs]: what the starts' models of this size scored."""
        return rms(self._errors[size].T)

    def points(self, scales: Floats) -> dict[Size, SizePoint]:
        """For the report, in the user's units."""
        return {
            size: SizePoint(
                size.nodes,
                round(np.mean([model.parameters for model in models])),
                tuple((self.rmse(size) * scales).tolist()),
            )
            for size, models in self._models.items()
        }

    def shortlist(self, goal: Floats | None) -> list[Size]:
        """The one or two sizes for the finish to choose from.

        That is the cheapest to reach the goal, if any does. With a budget to spend, it is the best
        polynomial and the best network. Otherwise it is the cheapest that is close to the best;
        and, as the finish has more rows to go by, the best network, or a polynomial as good.
        """
        for size in self.sizes:
            if goal is not None and (self.rmse(size) <= goal).all():
                return [size]
        cheapest = next(filter(self._is_close, self.sizes))
        if self._search.in_time_order:
            return [cheapest]
        kinds = ([s for s in self.sizes if bool(s.nodes) == kind] for kind in (False, True))
        bests = list(map(self._best_of, filter(None, kinds)))  # a polynomial, then a network
        if not self._search.plan.thrifty:
            return list(filter(self._is_good, bests))
        # One blunder can sway a mean square, so the mean absolute errors must be alike too.
        first, last = (np.sqrt(self._squares[size]).mean() for size in (bests[0], bests[-1]))
        rival = bests[0] if self._is_close(bests[0]) and first <= _SAME_MISSES * last else bests[-1]
        return list(dict.fromkeys([cheapest, rival]))

    def teachers(self) -> list[Draft]:
        """Every start's models of the sizes that are about as good as the best."""
        ranked = sorted(self.sizes, key=lambda size: self._squares[size].mean())[:_TEACHER_SIZES]
        good = list(filter(self._is_good, ranked))
        return [start.fits[size].draft for start in self.starts for size in good]

    def doubt(self, differences: Floats) -> Floats:
        """The standard error of a mean over the held rows."""
        standard_error = differences.std(axis=-1) / np.sqrt(differences.shape[-1])
        return np.minimum(standard_error, _MOST_DOUBT * self.least_mse)

    def _best_of(self, sizes: Sequence[Size]) -> Size:
        return min(sizes, key=lambda size: self._squares[size].mean())

    def _is_good(self, size: Size) -> bool:
        return bool(self._squares[size].mean() <= _TEACHER_ERROR * self.least_mse)

    def _is_close(self, size: Size) -> bool:
        """Whether this size is not measurably worse than the best."""
        own, best = self._squares[size], self._squares[self._best]
        if own.mean() - best.mean() <= _NEGLIGIBLE * self.least_mse + _ROUNDING:
            return True
        if not self._search.in_time_order:
            return bool(own.mean() - best.mean() <= self.doubt(own - best))
        # In a log only whole stretches are independent, and their errors differ by factors.
        stretches = (np.array_split(squares + 1e-30, len(self.starts)) for squares in (own, best))
        ratios = np.log(
            [ours.mean() / theirs.mean() for ours, theirs in zip(*stretches, strict=True)]
        )
        doubt = 2 * ratios.std(ddof=1) / np.sqrt(len(ratios))
        return bool(ratios.mean() <= np.clip(doubt, *np.log(_CLOSE_FACTORS)))
