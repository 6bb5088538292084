"""What every rival's header has in common: the signature, and inputs scaled to u0, u1..."""

import math

import numpy as np
from numpy.typing import ArrayLike
from problems import Problem
from scipy.stats import skew

from rbfpso.model import Floats

POINT = 14  # in integers, a scaled input of ±1 is ±2^14
FUSED = ("-DFMA=__builtin_fmaf",)  # the compiler's flags for each way of writing a * b + c
UNFUSED = ("-DFMA(a,b,c)=((a)*(b)+(c))", "-ffp-contract=off")
_MARGIN = 1.06  # a rival follows its inputs 3% past each end of the training range

_PREAMBLE = """#include <stdint.h>
#define RIVAL_N_OUTPUTS 1
#define ABS __builtin_fabsf
"""
# Both logs are the exponent plus a parabola, within 0.008 of an octave.
_FLOAT_LOG = """static inline float lg(float x) { /* log2(x) + 127 */
  union { float f; int32_t i; } v = { x };
  float f = (float)(v.i & 0x7FFFFF) * 0x1p-23f;
  return FMA(FMA(-f, f, f), 0.3466f, (float)v.i * 0x1p-23f);
}
"""
_INTEGER_LOG = """static int32_t lg(int32_t x) { /* log2(x) * 4096 */
  uint32_t v = x, e = 31;
  if (x <= 0) return -0x100000;
  if (!(v >> 16)) { v <<= 16; e -= 16; }
  if (!(v >> 24)) { v <<= 8; e -= 8; }
  if (!(v >> 28)) { v <<= 4; e -= 4; }
  if (!(v >> 30)) { v <<= 2; e -= 2; }
  if (!(v >> 31)) { v <<= 1; e -= 1; }
  uint32_t f = v << 1 >> 20;
  return (e << 12) + f + (f * (4096 - f) * 177 >> 21);
}
int rival_predict(const float *x, float *y); /* the runner finds the prefix by this name */
"""


def decimals(problem: Problem) -> list[int]:
    """For each input, the fewest that keep it exact, up to six digits; then the target's."""
    found = []
    for column in problem.x_train.T:
        most = math.floor(6 - math.log10(np.abs(column).max()))
        exact = (d for d in range(most) if np.allclose(column, column.round(d), 0, 1e-6 / 10**d))
        found.append(next(exact, most))
    return [*found, math.ceil(4 - math.log10(np.ptp(problem.y_train)))]  # 10,000 steps or more


def literal(value: float) -> str:
    return f"{float(value):.9e}f"


def array(kind: str, name: str, values: ArrayLike) -> str:
    def text(item: ArrayLike) -> str:
        if np.ndim(item):
            return "{" + ",".join(map(text, item)) + "}"
        return literal(item) if kind == "float" else str(round(item))

    size = "".join(f"[{n}]" for n in np.shape(values))
    return f"static const {kind} {name}{size} = {text(values)};\n"


class Inputs:
    """Maps inputs to [-1, 1]; those that are positive and skewed, by their logs."""

    def __init__(self, problem: Problem) -> None:
        x = problem.x_train
        self.count = x.shape[1]
        *self._factors, self.output_factor = 10.0 ** np.array(decimals(problem))
        self._logs = [
            c.min() > 0 and c.max() >= 8 * c.min() and abs(skew(np.log(c))) < abs(skew(c))
            for c in x.T
        ]
        warped = self._warped(x)
        self._middle = (warped.max(axis=0) + warped.min(axis=0)) / 2
        self._half = _MARGIN / 2 * np.ptp(warped, axis=0)

    @property
    def names(self) -> list[str]:
        return [f"u{i}" for i in range(self.count)]

    def scaled(self, x: Floats) -> Floats:
        return np.clip((self._warped(x) - self._middle) / self._half, -1, 1)

    def float_header(self, tables: str, body: str) -> str:
        """`body` reads the scaled inputs and writes y[0]."""
        scaling = "".join(map(self._float_input, range(self.count)))
        call = "static inline int rival_predict(const float *x, float *y)"
        return f"{_PREAMBLE}{_FLOAT_LOG}{tables}{call} {{\n{scaling}{body}return 0;\n}}\n"

    def integer_header(self, tables: str, body: str) -> str:
        scaling = "".join(map(self._integer_input, range(self.count)))
        call = "static inline int rival_predict_q(const int32_t *x, int32_t *y)"
        return f"{_PREAMBLE}{_INTEGER_LOG}{tables}{call} {{\n{scaling}{body}return 0;\n}}\n"

    def _warped(self, x: Floats) -> Floats:
        pairs = zip(x.T, self._logs, strict=True)
        return np.column_stack([np.log2(column) if log else column for column, log in pairs])

    def _float_input(self, i: int) -> str:
        value, middle, half = f"x[{i}]", self._middle[i], self._half[i]
        if self._logs[i]:
            value, middle = f"lg({value})", middle + 127
        return (
            f"float u{i} = FMA({value}, {literal(1 / half)}, {literal(-middle / half)});\n"
            f"if (__builtin_expect(!(ABS(u{i}) <= 1.0f), 0)) u{i} = u{i} < 0 ? -1.0f : 1.0f;\n"
        )

    def _integer_input(self, i: int) -> str:
        value, middle, half, factor = f"x[{i}]", self._middle[i], self._half[i], self._factors[i]
        if self._logs[i]:
            value, middle, factor = f"lg({value})", middle + math.log2(factor), 4096
        low, span = round((middle - half) * factor), math.floor(2 * half * factor)
        gain = round(2 ** (POINT + 16) / half / factor)
        start = round((low / factor - middle) / half * 2**POINT)
        return (
            f"uint32_t d{i} = (uint32_t){value} - (uint32_t)({low});\n"
            f"if (__builtin_expect(d{i} > {span}u, 0)) d{i} = (int32_t)d{i} < 0 ? 0 : {span};\n"
            f"int32_t u{i} = (int32_t)(d{i} * {gain}u >> 16) + {start};\n"
        )
