"""What a skilled engineer would write by hand: small MLPs, polynomials and bilinear tables in C.

On the Cortex-M4F a rival is float in, float out. On the Cortex-M0 it takes and returns integers
as `_predict_q` does, with 16-bit weights and 32-bit sums. Each pays for clamping and scaling its
inputs and for its logs; none has a status or looks for NaN. Nothing is tuned on test rows.
"""

from problems import Problem

from rivals.bilinear import CELL_BITS, bilinear_table
from rivals.frame import FUSED, UNFUSED, Inputs, decimals
from rivals.mlps import fit_mlps, float_mlp, integer_mlp
from rivals.polynomials import fit_polynomials, float_polynomial, integer_polynomial

__all__ = ["FUSED", "UNFUSED", "decimals", "headers"]


def headers(problem: Problem) -> dict[str, dict[str, str]]:
    """The C of every rival, by chip and name. One fit serves both chips."""
    inputs = Inputs(problem)
    u, y = inputs.scaled(problem.x_train), problem.y_train
    floats, integers = {}, {}
    for (activation, shape), layers in fit_mlps(u, y).items():
        name = f"{activation} {'x'.join(map(str, shape))}"
        floats[name] = float_mlp(inputs, layers, activation)
        integers[name] = integer_mlp(inputs, layers, activation, "int16_t")
        integers[f"{name}, words"] = integer_mlp(inputs, layers, activation, "int32_t")
    polynomials, best = fit_polynomials(u, y)
    for name, polynomial in polynomials.items():
        floats[name] = float_polynomial(inputs, polynomial)
        integers[name] = integer_polynomial(inputs, polynomial)
    for bits in CELL_BITS if inputs.count == 2 else ():
        name = f"table {2 ** bits[0] + 1}x{2 ** bits[1] + 1}"
        floats[name], integer_table = bilinear_table(inputs, best, bits)
        if integer_table:
            integers[name] = integer_table
    return {"cortex-m4f": floats, "cortex-m0": integers}
