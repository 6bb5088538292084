"""Independent starts: each grows models of every size and tries them on rows it has not seen.

A start first raises the degree of a polynomial. Then it goes back to the plane and adds nodes. Each
sequence is a forward selection, which ends when several steps in a row have gained next to nothing,
or when the plan has no room for more.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from rbfpso.fit.draft import Draft
from rbfpso.fit.search import Search, stalled
from rbfpso.fit.tuner import Fit
from rbfpso.methods.contract import Progress
from rbfpso.methods.parallel import run_all
from rbfpso.model import Floats

_STARTS_SHARE = 0.8  # of the progress bar
_DEGREE_PATIENCE = 2  # an odd curve gains nothing from an even degree

Check = Callable[[Draft], Floats]  # its errors, on rows that include some it has not seen


class Size(NamedTuple):
    """With nodes, the tail may have any degree."""

    nodes: int
    degree: int = 0


LINEAR = Size(0, 1)


@dataclass(frozen=True, eq=False)
class Start:
    fits: dict[Size, Fit]
    errors: dict[Size, Floats]  # as its check gave them


def run_starts(
    searches: Sequence[tuple[Search, Check]], jobs: int | None, progress: Progress
) -> list[Start]:
    tasks = [partial(_run_start, *pair) for pair in searches]
    return run_all(tasks, jobs, lambda done: progress(_STARTS_SHARE * done))


def _run_start(search: Search, check: Check) -> Start:
    fits = _every_size(search)
    return Start(fits, {size: check(fit.draft) for size, fit in fits.items()})


def _every_size(search: Search) -> dict[Size, Fit]:
    """Polynomials of rising degree; and from the linear one, networks of ever more nodes."""
    plan, settings = search.plan, search.plan.settings
    fits, trend = {}, []
    for degree, fit in enumerate(search.polynomials(settings.degree if 0 in plan.sizes else 1)):
        fits[Size(0, degree)] = fit
        trend.append(fit.expected_error * fit.count)  # over every row, whatever their count
        if degree > _DEGREE_PATIENCE and stalled(trend, _DEGREE_PATIENCE, settings.progress):
            break
    trend = []
    for fit in search.networks(fits[LINEAR], settings.singly):
        fits[size := Size(fit.draft.nodes)] = fit
        trend.append(fit.expected_error * fit.count)
        if stalled(trend, settings.patience, settings.progress) and size.nodes in plan.sizes:
            return fits
    if trend:  # a start with a short way to grow spends the rest of its effort on replacing nodes
        for _ in range(settings.passes * max(settings.effort - size.nodes, 1) - 1):
            fits[size] = search.replace_node(fits[size])
    return fits
