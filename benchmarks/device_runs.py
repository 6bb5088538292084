"""Training, exporting and measuring on an emulated chip: our models and the rivals."""

from math import nan
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import rivals
from joblib import Memory
from problems import Problem
from static_sets import splits, splits_of

import rbfpso
from rbfpso.errors import NoRoomError
from rbfpso.exporters import cost, to_c
from rbfpso.exporters.verify import Runner
from rbfpso.model import OK

SPLITS = 2
PRESSURE = Path(__file__).parents[1] / "examples" / "pressure_sensor.csv"
_RIVAL_CALL = 3  # cycles that a rival is not charged: setting a status, and the refill on return


class Measured(NamedTuple):
    """The RMSE of the chip's outputs on the test rows, and the slowest of those in range."""

    rmse: float
    cycles: float
    flash: float
    slow_cycles: float = nan  # on a Cortex-M0 with the 32-cycle multiplier
    estimated_cycles: float = nan


def over_splits(runs: list[Measured]) -> Measured:
    """The geometric mean of each figure."""
    return Measured(*np.exp(np.log(runs).mean(axis=0)))


def measure(header: str, chip: str, problem: Problem, flags: tuple[str, ...] = ()) -> Measured:
    x, output_factor = problem.x_test, 1.0
    if chip != cost.FLOAT_CHIP:
        *factors, output_factor = 10.0 ** np.array(rivals.decimals(problem))
        x = np.rint(x * factors).astype(np.int32)
    run = Runner(header, chip, flags=flags, cycles=True).predict(x)
    rmse = np.sqrt(np.mean((run.y[:, 0] / output_factor - problem.y_test) ** 2))
    spent = run[run.status == OK].cost
    slow = nan if spent.row_slow_cycles is None else spent.row_slow_cycles.max()
    return Measured(rmse, spent.row_cycles.max(), spent.flash, slow)


class Bench:
    """One data set. The rivals' fits and measurements are kept in `cache`."""

    def __init__(self, folder: Path, name: str, cache: Path, keep: Path | None) -> None:
        self.name, self._keep, self._memory = name, keep, Memory(cache, verbose=0)
        if name == "pressure":
            table = pd.read_csv(PRESSURE).to_numpy(float)
            self.problems = list(splits_of(table[:, :-1], table[:, -1]))[:SPLITS]
        else:
            self.problems = list(splits(folder, name))[:SPLITS]
        self._columns = [*(f"x{i + 1}" for i in range(self.problems[0].x_train.shape[1])), "y"]

    def rivals(self, chip: str) -> dict[str, Measured]:
        """A float rival is built with and without fused multiply-add, and the faster counts."""
        fitted, measured = self._memory.cache(rivals.headers), self._memory.cache(measure)
        builds = (rivals.FUSED, rivals.UNFUSED) if chip == cost.FLOAT_CHIP else (rivals.FUSED,)
        runs: dict[str, list[Measured]] = {}
        for problem in self.problems:
            for name, header in fitted(problem)[chip].items():
                both = (measured(header, chip, problem, flags) for flags in builds)
                run = min(both, key=lambda each: each.cycles)
                runs.setdefault(name, []).append(run._replace(cycles=run.cycles - _RIVAL_CALL))
        return {name: over_splits(both) for name, both in runs.items() if len(both) == SPLITS}

    def ours(self, chip: str, cycles: int) -> list[Measured] | None:
        """A model for each split, or None if training says that the cycles are too few."""
        try:
            return [self.on_split(chip, cycles, split) for split in range(SPLITS)]
        except NoRoomError:
            return None

    def on_split(self, chip: str, cycles: int, split: int) -> Measured:
        problem, fixed = self.problems[split], chip != cost.FLOAT_CHIP
        x = pd.DataFrame(problem.x_train, columns=self._columns[:-1])
        y = pd.Series(problem.y_train, name=self._columns[-1])
        model = rbfpso.train(x, y, mcu=chip, max_cycles=cycles, jobs=1)
        decimals = dict(zip(self._columns, rivals.decimals(problem), strict=True))
        header = to_c(model, fixed=fixed, decimals=decimals if fixed else None)
        if self._keep:
            self._keep.mkdir(parents=True, exist_ok=True)
            path = self._keep / f"{self.name}_{chip}_{cycles}_{split}.json"
            model.save(path)
            path.with_suffix(".h").write_text(header, encoding="utf-8")
        likely = cost.estimate(model, chip).cycles
        return measure(header, chip, problem)._replace(estimated_cycles=likely)
