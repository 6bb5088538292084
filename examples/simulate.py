"""Write the two example files beside this script. Both are simulated, from fixed seeds."""

from pathlib import Path

import numpy as np
import pandas as pd

KELVIN = 273.15


def pressure_sensor(rows: int = 400) -> pd.DataFrame:
    """A piezoresistive bridge on a 14-bit ADC. Its zero, span and bow all move with temperature."""
    rng = np.random.default_rng(1)
    pressure, temperature = rng.uniform(20, 400, rows), rng.uniform(-20, 85, rows)
    load, warmth = pressure / 400, (temperature - 25) / 60
    zero = 1200 + 260 * warmth + 140 * warmth**2
    span = 14500 * (1 - 0.13 * warmth + 0.03 * warmth**2)
    bow = 0.16 + 0.06 * warmth
    counts = zero + span * load / (1 + bow * load) + rng.normal(0, 2.5, rows)
    return pd.DataFrame(
        {
            "bridge_counts": counts.round().astype(int),
            "temperature_c": (temperature + rng.normal(0, 0.03, rows)).round(2),
            "pressure_kpa": pressure.round(2),
        }
    )


def heater_log(rows: int = 1200, period: int = 2, dead_samples: int = 3) -> pd.DataFrame:
    """A block that loses heat by convection and radiation, read by a slow thermocouple."""
    rng = np.random.default_rng(2)
    power = np.repeat(rng.uniform(0, 60, rows), rng.integers(5, 50, rows))[:rows].round(1)
    delivered = np.concatenate([np.zeros(dead_samples), power])
    block = probe = room = 22.0
    readings = np.empty(rows)
    for k in range(rows):
        readings[k] = probe
        radiated = 4e-10 * ((block + KELVIN) ** 4 - (room + KELVIN) ** 4)
        block += period / 14 * (delivered[k] - 0.1 * (block - room) - radiated)  # 14 J/K
        probe += period / 7 * (block - probe)  # a time constant of 7 s
    return pd.DataFrame(
        {
            "time_s": period * np.arange(rows),
            "power_w": power,
            "temperature_c": (readings + rng.normal(0, 0.05, rows)).round(2),
        }
    )


if __name__ == "__main__":
    for make in (pressure_sensor, heater_log):
        make().to_csv(Path(__file__).with_name(f"{make.__name__}.csv"), index=False)
