"""A unit's record: its output weights, as the bytes that are kept in EEPROM.

Every field is a little-endian word, on every chip: the model's fingerprint, a float for each
weight, and the CRC-32 of all that. No weight is nearer to 0 than the `step` in which the integer
core counts it.
"""

import json
import math
import zlib
from dataclasses import astuple

import numpy as np

from rbfpso.errors import RbfpsoError
from rbfpso.model.curves import derived_bounds
from rbfpso.model.model import Model
from rbfpso.model.scaling import SCALED_LIMIT
from rbfpso.model.stage import Floats
from rbfpso.model.transforms import TRANSFORMS


def fingerprint(model: Model) -> int:
    """A CRC-32 of what the model computes. Its report, its errors and its budget do not count."""
    network = model.network
    centres = np.where(network.terms, network.centres, 0)
    arrays = centres, network.widths, network.output_weights, network.feature_map
    numbers = [value for array in arrays for value in array.ravel().tolist()]
    for column in model.inputs:
        numbers += [*column.range, *column.limits, column.offset, column.scale]
        numbers.append(TRANSFORMS.index(column.transform))
    for output in model.outputs:
        ends = (math.inf if end is None else end for end in output.bounds)
        numbers += [*ends, output.offset, output.scale, TRANSFORMS.index(output.transform)]
    numbers += model.population.modes.ravel().tolist() if model.population else []
    lags = model.dynamics and [model.dynamics.drivers, [*map(astuple, model.dynamics.lags)]]
    shape: list[object] = [
        model.input_names,
        model.output_names,
        network.bell,
        network.monomials,
        lags,
    ]
    # These are added only where a model has them, so a record keeps its fingerprint for good.
    periods = [column.period for column in model.inputs] + [c.period for c in model.outputs]
    if network.derived or any(periods):
        starts = [output.turn_start for output in model.outputs]
        shape += [[astuple(each) for each in network.derived], periods, starts]
    shape += model.dynamics.hidden_parts() if model.dynamics else []
    text = json.dumps(shape, default=int).encode()
    return zlib.crc32(text + (np.array(numbers, "<f8") + 0.0).astype("<f8").tobytes())


def _largest_monomial(model: Model) -> float:
    """The inputs' limits keep one of inputs alone within ±2. A curve may be of any size."""
    network = model.network
    if not network.derived:
        return SCALED_LIMIT
    limits = np.array([column.limits for column in model.inputs]).T
    sizes = np.abs(derived_bounds(network.derived, *model.stages[0].bounds(*limits))).max(axis=0)
    return float(
        max(SCALED_LIMIT, *(sizes[[*each]].clip(1).prod() for each in network.monomials), 0)
    )


class RecordFormat:
    def __init__(self, model: Model) -> None:
        reach = model.calibrator.reach
        self.shape, self.size = reach.shape, 4 * (2 + reach.size)
        self.fingerprint = fingerprint(model)
        # No sum of terms may pass 30 bits.
        largest_sum = 1.05 * _largest_monomial(model) * reach.sum(axis=0).max()
        self.step = 2.0 ** (math.ceil(math.log2(largest_sum)) - 30)

    def encode(self, weights: Floats) -> bytes:
        """[weights, outputs], all within reach."""
        floats = np.where(np.abs(weights) < self.step, self.step, weights).astype("<f4")
        body = self.fingerprint.to_bytes(4, "little") + floats.tobytes()
        return body + zlib.crc32(body).to_bytes(4, "little")

    def decode(self, record: bytes, source: str = "the record") -> Floats:
        if len(record) < 8 or zlib.crc32(record[:-4]) != int.from_bytes(record[-4:], "little"):
            raise RbfpsoError(f"{source} is damaged, or is no unit's record")
        if len(record) != self.size or int.from_bytes(record[:4], "little") != self.fingerprint:
            raise RbfpsoError(f"{source} was made for another model")
        return np.frombuffer(record[4:-4], "<f4").reshape(self.shape).astype(float)
