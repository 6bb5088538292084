"""The public records of dynamic systems: CSV files with columns u and y, in one folder."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np


@dataclass(frozen=True)
class Record:
    """A test record. Its score is the free-run RMSE after `warmup` samples, times `scale`."""

    title: str
    file: str
    warmup: int
    scale: float

    def score(self, simulated: np.ndarray, measured: np.ndarray) -> float:
        errors = np.ravel(simulated)[self.warmup :] - measured[self.warmup :]
        return self.scale * float(np.sqrt(np.mean(errors**2)))


PLANTS = {
    "silverbox": (
        Record("Silverbox multisine, mV", "silverbox_test", 50, 1e3),
        Record("Silverbox arrow, mV", "silverbox_test_arrow", 50, 1e3),
    ),
    "wiener_hammerstein": (Record("Wiener-Hammerstein, mV", "wiener_hammerstein_test", 50, 1e3),),
    "emps": (Record("EMPS, mm", "emps_test", 20, 1e3),),
    "cascaded_tanks": (Record("Cascaded tanks, V", "cascaded_tanks_test", 50, 1.0),),
}


def read(folder: Path, file: str) -> np.ndarray:
    """[2, samples]: u and y."""
    return np.loadtxt(folder / f"{file}.csv", delimiter=",", skiprows=1, unpack=True)
