"""A model's stages, from the user's units and back, folded into a few matrix products."""

import os
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from rbfpso.network import Floats, Network
from rbfpso.scaling import Input, Output

Statuses = NDArray[np.int32]
OK, OUT_OF_RANGE, INVALID = 0, 1, 2

_BLOCK_ROWS = 4200  # a table stays in the cache; at a power of two, its rows would collide there
_SHARE_ROWS = 24 * _BLOCK_ROWS
_THREADS = min(2, os.cpu_count() or 1)  # each short step needs the GIL to start
_FAINTEST_EXPONENT = -100.0  # nothing is lost below it, and arithmetic near underflow is slow


class ForwardPass:
    """With d the centred inputs, f the features and a the activations, a table holds [f², d, 1, a].

    The exponents are then one product with [f², d, 1], and the outputs one with [d, 1, a].
    """

    def __init__(
        self, inputs: Sequence[Input], outputs: Sequence[Output], network: Network
    ) -> None:
        bounds = np.array([column.range + column.limits for column in inputs])
        self._low, self._high, self._lowest, self._highest = bounds.T[:, :, None].copy()
        self._used = network.used_inputs
        self._logs = [(i, column.offset) for i, column in enumerate(inputs) if column.log]
        self._offset = np.array([[0.0 if column.log else column.offset] for column in inputs])

        gain = np.array([1 / column.scale for column in inputs])
        mixing = network.feature_map * gain
        square, first, constant = network.exponent
        # Without a projection, f is d itself and the gain goes into the coefficients.
        self._mixing = None if network.projection is None else mixing
        square = square * gain**2 if network.projection is None else square
        self._to_exponents = np.hstack([square, first @ mixing, constant])

        linear = np.zeros((len(inputs), len(outputs))) if network.linear is None else network.linear
        self._to_outputs = np.vstack([linear * gain[:, None], network.bias, network.weights]).T
        self._to_outputs *= [[column.scale] for column in outputs]
        self._to_outputs[:, len(inputs)] += [column.offset for column in outputs]

    def __call__(self, x: NDArray[np.floating]) -> tuple[Floats, Statuses]:
        """[rows, inputs] -> ([rows, outputs], [rows])."""
        y = np.empty((len(x), len(self._to_outputs)))
        status = np.zeros(len(x), np.int32)
        if len(x) <= _SHARE_ROWS:
            self._share(x, y, status)
            return y, status
        from concurrent.futures import ThreadPoolExecutor  # slow to import

        cuts = range(_SHARE_ROWS, len(x), _SHARE_ROWS)
        with ThreadPoolExecutor(_THREADS) as pool:
            list(pool.map(self._share, *(np.split(array, cuts) for array in (x, y, status))))
        return y, status

    def _share(self, x: NDArray[np.floating], y: Floats, status: Statuses) -> None:
        """One thread's rows, a block at a time."""
        space = np.empty((sum(self._to_exponents.shape), min(len(x), _BLOCK_ROWS)))
        for start in range(0, len(x), _BLOCK_ROWS):
            rows = slice(start, start + _BLOCK_ROWS)
            self._block(x[rows], y[rows], status[rows], space[:, : len(x) - start])

    def _block(self, x: NDArray[np.floating], y: Floats, status: Statuses, table: Floats) -> None:
        """Fill in y and status."""
        one = self._to_exponents.shape[1] - 1
        first_input = one - len(self._offset)
        squares, d, activations = table[:first_input], table[first_input:one], table[one + 1 :]
        d[:], table[one] = x.T, 1
        clamped = self._clamp(d, status)
        d -= self._offset
        for i, offset in self._logs:
            np.log(d[i] / offset, out=d[i])
        np.square(
            d if self._mixing is None else np.matmul(self._mixing, d, out=squares), out=squares
        )
        np.matmul(self._to_exponents, table[: one + 1], out=activations)
        if activations.min() < _FAINTEST_EXPONENT:
            np.maximum(activations, _FAINTEST_EXPONENT, out=activations)
        np.exp(activations, out=activations)
        np.matmul(self._to_outputs, table[first_input:], out=y.T)
        if clamped:
            y[status == INVALID] = np.nan

    def _clamp(self, columns: Floats, status: Statuses) -> bool:
        """Write each row's status, and clamp [inputs, rows]. True if that changed any."""
        least, most = columns.min(axis=1, keepdims=True), columns.max(axis=1, keepdims=True)
        if ((least >= self._low) & (most <= self._high)).all():
            return False
        outside = (columns < self._low) | (columns > self._high)
        status[outside[self._used].any(axis=0)] = OUT_OF_RANGE
        if ((least >= self._lowest) & (most <= self._highest)).all():
            return False
        status[~np.isfinite(columns[self._used]).all(axis=0)] = INVALID
        np.fmin(np.fmax(columns, self._lowest), self._highest, out=columns)  # NaN is replaced too
        return True
