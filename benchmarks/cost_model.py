"""Fit the prices of exporters/cost.py to the emulators, and say how well they predict.

    python benchmarks/cost_model.py [--write] [MODEL.json...]

The models are simulated: random networks of the shapes that training gives, with random units and
decimals. Any that are named join them. --write replaces exporters/costs.csv, which any change to
the generated code calls for. It takes about five minutes.
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.optimize import linprog, nnls

import rbfpso
from rbfpso.exporters.c.decimals import units_of
from rbfpso.exporters.cost import CHIPS, FLOAT_CHIP, ceiling, estimate, parts
from rbfpso.exporters.program import Program

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from chip_costs import measured, some_decimals, typical_model

MODELS = 150
KINDS = ("instructions", "cycles", "flash")
SAFETY = {"straight": 1.3, "looped": 1.8}  # on the margin that just covers every model here
LEAST_MARGIN = {"straight": 0.025, "looped": 0.06}  # the compiler may or may not inline or unroll
# Arm FPU instructions, by the manual. Fitted, they would trade places with parts that go with them.
KNOWN = {"simple": 1, "term": 1, "twice_positive": 2, "bound": 5}
NEGATIVE = ("input from zero", "fetched")  # the parts that are savings


def fitted(counts, costs, known):
    """Prices that are not negative, by least squares on the relative error."""
    names = sorted(set().union(*counts) - set(known))
    signs = np.array([-1 if name in NEGATIVE else 1 for name in names])
    matrix = np.array([[row[name] for name in names] for row in counts]) * signs
    paid = np.array([sum(row[name] * price for name, price in known.items()) for row in counts])
    found = nnls(matrix / costs[:, None], 1 - paid / costs, maxiter=10_000)[0]
    return known | dict(zip(names, signs * found, strict=True))


def margins(likely, columns, costs, least_share):
    """The least room, as a share, for each column and for a call, that covers every cost."""
    room = np.column_stack([likely, columns, np.ones(len(costs))]) / likely[:, None]
    least = linprog(
        room.mean(axis=0),
        -room,
        1 - costs / likely,
        bounds=[(least_share, None), (0, None), (0, None)],
    )
    return dict(zip(("margin", "margin a column", "margin a call"), least.x, strict=True))


def priced(chip, models, decimals, costs):
    """A table for each of KINDS. Prices are fitted with the decimals known, margins without."""
    floats = chip == FLOAT_CHIP
    units = [units_of(Program.of(m), d) for m, d in zip(models, decimals, strict=True)]
    known = [parts(model, floats, own) for model, own in zip(models, units, strict=True)]
    guessed = [parts(model, floats) for model in models]
    columns = np.array([each.run["input"] + 1 for each in guessed])
    kinds = np.array([each.kind for each in guessed])
    tables = []
    for side, cost in zip((0, 0, 1), costs.T, strict=True):
        table = fitted([pair[side] for pair in known], cost, KNOWN if floats and not tables else {})
        likely = np.array([sum(table.get(p, 0) * n for p, n in g[side].items()) for g in guessed])
        for kind in set(kinds):
            found = margins(
                *(values[kinds == kind] for values in (likely, columns, cost)), LEAST_MARGIN[kind]
            )
            table |= {f"{kind} {name}": SAFETY[kind] * value for name, value in found.items()}
        tables.append(table)
    return tables


def main(write, paths):
    models = [*map(typical_model, range(MODELS)), *map(rbfpso.load, paths)]
    models = [replace(model, error_bars=None) for model in models]
    decimals = [some_decimals(model, seed) for seed, model in enumerate(models)]
    costs = {
        chip: np.array([measured(m, chip, d) for m, d in zip(models, decimals, strict=True)])
        for chip in CHIPS
    }
    if write:
        tables = [table for chip in CHIPS for table in priced(chip, models, decimals, costs[chip])]
        lines = [["part", *(f"{chip} {kind}" for chip in CHIPS for kind in KINDS)]]
        for part in sorted(set().union(*tables)):
            if any(prices := [table.get(part, 0) + 0 for table in tables]) or "margin" in part:
                lines.append([part, *(f"{float(f'{price:.3g}'):g}" for price in prices)])
        path = Path(rbfpso.exporters.__file__).with_name("costs.csv")
        path.write_text("".join(",".join(line) + "\n" for line in lines))
    print("| chip | cost | median miss | within 10% | worst miss | ceiling over cost | passed |")
    print("|---|---|--:|--:|--:|--:|--:|")
    for chip in CHIPS:
        for name, cost in zip(KINDS, costs[chip].T, strict=True):
            likely, most = (
                np.array([getattr(call(model, chip), name) for model in models])
                for call in (estimate, ceiling)
            )
            miss = np.abs(likely / cost - 1)
            print(
                f"| {chip} | {name} | {np.median(miss):.1%} | {np.mean(miss <= 0.1):.0%} | "
                f"{miss.max():.0%} | {np.median(most / cost - 1):.1%} | {(cost > most).sum()} |"
            )


if __name__ == "__main__":
    main("--write" in sys.argv, [word for word in sys.argv[1:] if word != "--write"])
