"""Test error against cycles and flash on emulated chips, beside hand-written C.

    python benchmarks/device_cost.py DATA_FOLDER [--set NAME]... [--jobs 2]

For a budget in cycles, the rival is the one within it whose test error over two splits is least. We
train for half the cycles that this rival takes. Every error is that of the chip's own outputs, and
every ratio is ours over the rival's.
"""

import argparse
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
from device_runs import Bench, Measured, over_splits
from joblib import Parallel, delayed
from static_sets import SETS, geometric_mean
from tables import print_header, print_row

BUDGETS = {"cortex-m4f": (400, 700, 1200), "cortex-m0": (800, 1400, 2200)}
FIGURES = {"rmse": "RMSE", "cycles": "cycles", "flash": "flash"}


class Contest(NamedTuple):
    """One budget, for one set on one chip."""

    data: str
    chip: str
    budget: int
    rival_name: str
    rival: Measured
    allowed: int  # cycles
    splits: list[Measured] | None  # ours, unless no model fits

    def ratio(self, figure: str) -> float:
        return getattr(over_splits(self.splits), figure) / getattr(self.rival, figure)


def contests(bench: Bench, chip: str) -> list[Contest]:
    rivals, ours, found = bench.rivals(chip), {}, []
    for budget in BUDGETS[chip]:
        within = [name for name, rival in rivals.items() if rival.cycles <= budget]
        name = min(within, key=lambda each: rivals[each].rmse)
        allowed = int(rivals[name].cycles / 2)
        if allowed not in ours:
            ours[allowed] = bench.ours(chip, allowed)
        found.append(Contest(bench.name, chip, budget, name, rivals[name], allowed, ours[allowed]))
    return found


def print_summary(results: list[Contest]) -> None:
    """A row for each set and for all that have a model; in each cell, a figure for each chip."""

    def cell(names: list[str], chip: str, figure: str) -> str:
        own = [each for each in results if each.data in names and each.chip == chip and each.splits]
        return f"{geometric_mean([each.ratio(figure) for each in own]):.2f}" if own else "none fits"

    print_header(f"set: {' / '.join(BUDGETS)}", *FIGURES.values())
    names = list(dict.fromkeys(each.data for each in results))
    for label, members in {**{name: [name] for name in names}, "**geometric mean**": names}.items():
        cells = (" / ".join(cell(members, chip, figure) for chip in BUDGETS) for figure in FIGURES)
        print_row(label, *cells)
    print()


def print_budgets(results: list[Contest]) -> None:
    """Whether each budget held on the emulator, and how near the cost model came."""
    spread = "estimated over measured cycles: least, median, most"
    print_header("chip", "models", "over budget", spread, "32-cycle multiplier over 1-cycle")
    for chip in BUDGETS:
        trained = {(each.data, each.allowed): each for each in results if each.chip == chip}
        runs = [(run, each.allowed) for each in trained.values() for run in each.splits or ()]
        if runs:
            exceeded = sum(run.cycles > allowed for run, allowed in runs)
            misses = np.quantile(
                [run.estimated_cycles / run.cycles for run, _ in runs], [0, 0.5, 1]
            )
            slower = geometric_mean([run.slow_cycles / run.cycles for run, _ in runs])
            listed = ", ".join(f"{miss:.2f}" for miss in misses)
            print_row(
                chip, len(runs), exceeded, listed, "" if np.isnan(slower) else f"{slower:.1f}"
            )
    print()


def print_details(results: list[Contest]) -> None:
    figures = (*FIGURES.values(), "cycles with the 32-cycle multiplier")
    print_header("set", "chip", "budget", "rival", *(f"{f}: ours, rival's" for f in figures))
    for each in results:
        ours = over_splits(each.splits) if each.splits else Measured(np.nan, np.nan, np.nan)
        pairs = (f"{a:.4g}, {b:.4g}" for a, b in zip(ours[:4], each.rival[:4], strict=True))
        print_row(each.data, each.chip, each.budget, each.rival_name, *pairs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--set", action="append", choices=[*SETS, "pressure"])
    parser.add_argument("--cache", type=Path, default=Path(tempfile.gettempdir(), "rbfpso-rivals"))
    parser.add_argument("--keep", type=Path, help="a folder for our models and headers")
    parser.add_argument("--jobs", type=int, default=1)
    given = parser.parse_args()
    names = given.set or [*SETS, "pressure"]
    benches = [Bench(given.data, name, given.cache, given.keep) for name in names]
    jobs = (delayed(contests)(bench, chip) for chip in BUDGETS for bench in benches)
    results = [each for own in Parallel(given.jobs)(jobs) for each in own]
    print_summary(results)
    print_budgets(results)
    print_details(results)


if __name__ == "__main__":
    main()
