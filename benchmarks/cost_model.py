"""Fit the prices of exporters/cost.py to the emulators, and say how well they predict.

    python benchmarks/cost_model.py [--write] [--plants] [--chip CHIP]... [MODEL.json...]

The models are simulated: random networks of the shapes that training gives, with random units and
decimals. Any that are named join them. --write replaces those chips' columns of
exporters/costs.csv, which any change to the generated code calls for. A chip takes a minute or two.

--plants measures only plants, and fits only the parts of their calls. It serves after a change to
exporters/step/, as new prices for the network's parts would move the training of every model.
"""

import argparse
import sys
from dataclasses import fields, replace
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.optimize import linprog, nnls

import rbfpso
from rbfpso.exporters import cost
from rbfpso.exporters.c.decimals import units_of
from rbfpso.exporters.cost import FLOAT_CHIP
from rbfpso.exporters.program import Program
from rbfpso.exporters.step import priced_parts, with_state_decimals

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from chip_costs import (
    measured,
    precise_curved_model,
    small_model,
    some_decimals,
    typical_curved_model,
    typical_model,
)
from plants_with_states import typical_observed_model

MODELS = {
    typical_model: 120,
    typical_curved_model: 40,
    typical_observed_model: 40,
    small_model: 12,
    precise_curved_model: 12,
}
PLANTS = {typical_model: range(9, 400, 10), typical_observed_model: range(40)}  # their seeds
KINDS = [kind.name for kind in fields(cost.Cost)]
SAFETY = {
    "straight": 1.3,
    "lookup": 1.5,
    "looped": 1.8,
    "plant": 1.5,
}  # on the margin that just covers every model here
LEAST_MARGIN = {
    "straight": 0.025,
    "lookup": 0.04,
    "looped": 0.06,
    "plant": 0.06,
}  # the compiler may or may not inline or unroll
# The narrower a margin, the closer the fit.
WEIGHTS = {"straight": 3, "lookup": 2, "looped": 1, "plant": 1}
# Arm FPU parts, by the manual. Fitted, they would trade places with parts that go with them.
_BY_THE_MANUAL = {
    "instructions": {"simple": 1, "compact_bell": 4, "constant": 1, "wait": 0, "row": 0},
    "cycles": {"simple": 1, "compact_bell": 4, "constant": 1},
    "flash": {"simple": 4, "compact_bell": 16, "constant": 8, "wait": 0, "table byte": 1},
}
KNOWN = {f"{FLOAT_CHIP} {kind}": prices for kind, prices in _BY_THE_MANUAL.items()}
NEGATIVE = ("input from zero",)  # the parts that are savings
PRICES = Path(cost.__file__).with_name("costs.csv")


def fitted(counts, costs, weights, known):
    """Prices that are not negative, by weighted least squares on the relative error."""
    names = sorted(set().union(*counts) - set(known))
    signs = np.array([-1 if name in NEGATIVE else 1 for name in names])
    matrix = np.array([[row[name] for name in names] for row in counts]) * signs
    paid = np.array([sum(row[name] * price for name, price in known.items()) for row in counts])
    scales = weights / np.maximum(costs, 1)
    found = nnls(matrix * scales[:, None], (costs - paid) * scales, maxiter=10_000)[0]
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


def counted(model, decimals, floats):
    """Its parts with the decimals known, and as a budget sees them.

    Training must guess the decimals. But `export` chooses a lookup table when it knows them.
    """
    units = units_of(Program.of(model.flat), with_state_decimals(model, decimals))
    known = cost.parts(model, floats, units)
    return known, known if floats or known.kind == "lookup" else cost.parts(model, floats)


def priced(chip, known, guessed, costs, kept):
    """The chip's columns. Prices are fitted on the `known` parts, and margins on the `guessed`.

    The prices that are `kept`, by column and part, are not fitted.
    """
    columns = np.array([each.run["input"] + 1 for each in guessed])
    codes = np.array([each.kind for each in guessed])
    weights = np.array([WEIGHTS[code] for code in codes])
    tables = {}
    for kind, spent in zip(KINDS, costs.T, strict=False):
        side, given = "held" if kind == "flash" else "run", kept.get(f"{chip} {kind}", {})
        table = fitted([getattr(each, side) for each in known], spent, weights, given)
        counts = [getattr(each, side) for each in guessed]
        likely = np.array([sum(table.get(p, 0) * n for p, n in row.items()) for row in counts])
        for code in set(codes):
            own = (values[codes == code] for values in (likely, columns, spent))
            found = margins(*own, LEAST_MARGIN[code])
            table |= {f"{code} {name}": SAFETY[code] * value for name, value in found.items()}
        tables[f"{chip} {kind}"] = table
    if chip == cost.SLOW_CHIP:
        runs, title = [each.run for each in known], f"{chip} multiplications"
        tables[title] = fitted(runs, costs[:, -1], weights, kept.get(title, {}))
    # A part that only runs has no flash, and one that is only held takes no time.
    seen = set().union(*tables.values(), *(each.run + each.held for each in guessed))
    return {title: dict.fromkeys(seen, 0.0) | table for title, table in tables.items()}


def network_prices(plants):
    """By column, today's prices of every part but those that only a plant's calls have."""
    own = set().union(*(priced_parts(each, Program.of(each.flat))[1] for each in plants))
    prices = pd.read_csv(PRICES, index_col="part").drop(own - {"table byte"}, errors="ignore")
    return {title: column.dropna().to_dict() for title, column in prices.items()}


def write(tables):
    others = pd.read_csv(PRICES, index_col="part")
    others = others.drop(columns=tables, errors="ignore")
    prices = pd.concat([others, pd.DataFrame(tables)], axis=1).dropna(how="all") + 0.0
    prices.sort_index().sort_index(axis=1).to_csv(PRICES, index_label="part", float_format="%.3g")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", type=Path)
    parser.add_argument("--chip", action="append", choices=cost.CHIPS)
    parser.add_argument("--write", action="store_true")
    parser.add_argument("--plants", action="store_true")
    given = parser.parse_args()
    seeds = {make: set(PLANTS.get(make, ())) for make in MODELS}
    for make, count in () if given.plants else MODELS.items():
        seeds[make].update(range(count))
    models = [make(seed) for make, own in seeds.items() for seed in sorted(own)]
    models += [replace(rbfpso.load(path), error_bars=None, budget=None) for path in given.models]
    decimals = [some_decimals(model, seed) for seed, model in enumerate(models)]
    pairs = list(zip(models, decimals, strict=True))
    costs = {
        chip: np.array([measured(m, chip, d, multiplications=True) for m, d in pairs])
        for chip in given.chip or cost.CHIPS
    }
    parts = {
        floats: list(zip(*(counted(*pair, floats) for pair in pairs), strict=True))
        for floats in {chip == FLOAT_CHIP for chip in costs}
    }
    for chip, spent in costs.items() if given.write else ():
        kept = network_prices(models) if given.plants else KNOWN
        write(priced(chip, *parts[chip == FLOAT_CHIP], spent, kept))

    print("| chip | cost | median miss | within 10% | worst miss | ceiling over cost | passed |")
    print("|---|---|--:|--:|--:|--:|--:|")
    for chip in costs:
        _, guessed = parts[chip == FLOAT_CHIP]
        for kind, spent in zip(KINDS, costs[chip].T, strict=False):
            likely = np.array([getattr(each.likely(chip), kind) for each in guessed])
            most = np.array([getattr(each.ceiling(chip), kind) for each in guessed])
            miss = np.abs(likely / spent - 1)
            print(
                f"| {chip} | {kind} | {np.median(miss):.1%} | {np.mean(miss <= 0.1):.0%} | "
                f"{miss.max():.0%} | {np.median(most / spent - 1):.1%} | {(spent > most).sum()} |"
            )


if __name__ == "__main__":
    main()
