"""What the starts' held-out rows say: the error at each size, wild rows and idle inputs."""

from collections.abc import Sequence

import numpy as np

from rbfpso.design.auto.draft import Draft
from rbfpso.design.auto.objective import RowErrors
from rbfpso.design.auto.starts import Start
from rbfpso.design.auto.wild import wild_rows
from rbfpso.design.contract import first_to_reach
from rbfpso.network import Flags, Floats

_SIBLING_SIZE = 0.5  # the networks down to this share of a size have a say in its error
_TEACHER_ERROR = 1.15  # of the best mean square error
_NEGLIGIBLE = 0.02  # of the mean square error, which is 1% of the RMSE
_DOUBT = 0.5  # standard errors: taught networks overfit less than the starts, so size costs little
_MOST_DOUBT = 0.1  # of the mean square error
_LARGE_TABLE = 2  # times the rows that a start searched
_FLOAT32_ERROR = 1e-11  # a mean square error that no export could improve on


class Verdict:
    """Sizes are given by their index in `sizes`, and errors are in standardised units."""

    def __init__(self, starts: Sequence[Start], sizes: range, rows: RowErrors) -> None:
        self.starts, self._sizes, self._count = starts, sizes, rows.count
        errors = np.concatenate([start.errors for start in starts], axis=2)
        sturdiest = np.abs(errors).sum(axis=(1, 2)).argmin()
        votes = [wild_rows(start.fits[sturdiest], rows) for start in starts]
        self.wild: Flags = np.mean(votes, axis=0) > 0.5
        held = np.concatenate([start.held for start in starts])
        self._tame = ~np.isin(held, np.flatnonzero(self.wild))
        errors = errors[:, :, self._tame]
        # The final network learns from a median of networks, which sheds their separate blunders.
        # A median over one start's sizes does the same, and has not seen the held rows.
        squares = np.array(
            [
                min(errors[i] ** 2, np.median(errors[self._siblings(i)], axis=0) ** 2, key=np.sum)
                for i in range(len(sizes))
            ]
        )
        self.rmse: Floats = np.sqrt(squares.mean(axis=2))  # [sizes, outputs]
        self._losses = squares.mean(axis=1)  # [sizes, held rows]
        self._mse = self._losses.mean(axis=1)
        self._best = int(self._mse.argmin())

    def smallest_good(self) -> int:
        """The smallest size that is not measurably worse than the best."""
        excess, least = self._losses - self._losses[self._best], self._mse[self._best]
        margin = np.maximum(_DOUBT * self._doubt(excess), _NEGLIGIBLE * least + _FLOAT32_ERROR)
        return int(np.argmax(excess.mean(axis=1) <= margin))

    def first_to_reach(self, goal: Floats) -> int:
        return first_to_reach(self.rmse, goal)

    def parameters(self, size: int) -> int:
        return round(np.mean([start.fits[size].layout.size for start in self.starts]))

    def teachers(self) -> list[Draft]:
        """The networks of every start that are about as good as the best."""
        limit = _TEACHER_ERROR * self._mse[self._best]
        good = [i for i in self._siblings(self._best) if self._mse[i] <= limit]
        return [start.fits[i].draft for start in self.starts for i in good]

    def useful_inputs(self) -> Flags:
        """Those whose shuffling measurably raises the error on held rows."""
        reliance = np.hstack([start.reliance for start in self.starts])[:, self._tame]
        harm = reliance.mean(axis=1)
        return (harm > self._doubt(reliance)) | (harm == harm.max())

    def estimate(self, size: int, training_mse: Floats) -> Floats:
        """[outputs]: the RMSE on new data of a final network with this training error.

        Starts that searched only a sample of a large table err more than the final network. Its
        training error then tells more, once raised by the factor by which theirs flattered them.
        """
        fits = [start.fits[size] for start in self.starts]
        if self._count < _LARGE_TABLE * fits[0].count:
            return self.rmse[size]
        alone = np.hstack([start.errors[size] for start in self.starts])[:, self._tame]
        flattery = np.mean(alone**2) / (np.mean([fit.sse / fit.count for fit in fits]) + 1e-30)
        return np.minimum(self.rmse[size], np.sqrt(training_mse * max(flattery, 1.0)))

    def _siblings(self, size: int) -> list[int]:
        return [i for i in range(size + 1) if self._sizes[i] >= _SIBLING_SIZE * self._sizes[size]]

    def _doubt(self, differences: Floats) -> Floats:
        """The standard error of each row's mean, capped so that one blunder cannot excuse all."""
        standard_error = differences.std(axis=1) / np.sqrt(differences.shape[1])
        return np.minimum(standard_error, _MOST_DOUBT * self._mse[self._best])
