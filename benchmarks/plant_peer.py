"""SysIdentPy's polynomial NARX on one plant, as JSON. It runs in SysIdentPy's own environment.

python benchmarks/plant_peer.py DATA_FOLDER PLANT
"""

import json
import sys
import time
import warnings
from pathlib import Path

import numpy as np
from plant_records import PLANTS, read
from sysidentpy.basis_function import Polynomial
from sysidentpy.model_structure_selection import FROLS
from sysidentpy.parameter_estimation import LeastSquares

SETTINGS = [(lags, degree) for lags in (2, 4, 8) for degree in (2, 3)]
FIT_ROWS, CHECK_ROWS = 10_000, 5_000


def fit(u: np.ndarray, y: np.ndarray, lags: int, degree: int) -> FROLS:
    model = FROLS(
        ylag=lags,
        xlag=lags,
        n_info_values=min(15, 3 * lags * degree),
        basis_function=Polynomial(degree),
        estimator=LeastSquares(),
    )
    model.fit(X=u[:, None], y=y[:, None])
    return model


def simulate(model: FROLS, u: np.ndarray, y: np.ndarray, warmup: int) -> np.ndarray:
    start = warmup - model.max_lag
    run = model.predict(X=u[start:, None], y=y[start:warmup, None])
    return np.append(y[:start], run)


def main(folder: Path, plant: str) -> None:
    """The lags and degree are chosen by the free run over the end of the training record."""
    warnings.simplefilter("ignore")  # polynomials that diverge overflow
    u, y = read(folder, f"{plant}_train")
    split, first = len(y) - min(len(y) // 4, CHECK_ROWS), PLANTS[plant][0]

    def held_out_error(setting: tuple[int, int]) -> float:
        model = fit(u[:split][:FIT_ROWS], y[:split][:FIT_ROWS], *setting)
        error = first.score(simulate(model, u[split:], y[split:], first.warmup), y[split:])
        return error if np.isfinite(error) else np.inf

    start = time.perf_counter()
    setting = min(SETTINGS, key=held_out_error)
    model = fit(u[: 2 * FIT_ROWS], y[: 2 * FIT_ROWS], *setting)
    result = {"setting": setting, "training": time.perf_counter() - start, "records": []}
    for record in PLANTS[plant]:
        u, y = read(folder, record.file)
        start = time.perf_counter()
        run = simulate(model, u, y, record.warmup)
        result["records"].append((record.score(run, y), time.perf_counter() - start))
    print(json.dumps(result))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
