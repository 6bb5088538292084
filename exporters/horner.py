"""The order of the steps of Horner's rule, and the names of its coefficients and brackets.

A polynomial is a bracket, c + Σⱼ fⱼ Bⱼ, where each Bⱼ is a bracket again. One step adds one product
fⱼ Bⱼ. Within a chain of brackets every step needs the one before it, which makes an FPU wait. But
different chains are independent, so two advance in turn, and each fills the other's waits.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby, islice

from rbfpso.exporters.program import Bracket
from rbfpso.exporters.routine import Variable
from rbfpso.model import Monomial

_CHAINS = 2  # at once: a result takes two cycles, and a third chain only takes more registers


@dataclass(eq=False)
class HornerStep:
    """Adds one of a bracket's products to it. The whole bracket multiplies the monomial `outer`."""

    output: int
    outer: Monomial
    bracket: Bracket
    product: int
    needs: list["HornerStep"]


def horner_steps(polynomials: list[Bracket]) -> Iterator[HornerStep]:
    """For every output, in rounds. Each takes the first steps that need nothing from that round."""
    left = dict.fromkeys(step for o, each in enumerate(polynomials) for step in _steps(o, (), each))
    while left:
        ready = (step for step in left if not any(need in left for need in step.needs))
        for step in list(islice(ready, _CHAINS)):
            del left[step]
            yield step


def bracket_variable(output: int, outer: Monomial) -> Variable:
    return Variable(f"p{output}_{spelt(outer)}" if outer else f"sum{output}", "float")


def spelt(monomial: Monomial) -> str:
    """f₀² f₁ is "f0e2_f1"."""
    powers = ((k, len(list(repeats))) for k, repeats in groupby(sorted(monomial)))
    return "_".join(f"f{k}e{power}" if power > 1 else f"f{k}" for k, power in powers) or "bias"


def _steps(output: int, outer: Monomial, bracket: Bracket) -> list[HornerStep]:
    """Those of the bracket and of all within it, each after the steps that it needs."""
    steps: list[HornerStep] = []
    for product, (k, inner) in enumerate(bracket.products):
        within = _steps(output, (*outer, k), inner)
        steps += [*within, HornerStep(output, outer, bracket, product, steps[-1:] + within[-1:])]
    return steps
