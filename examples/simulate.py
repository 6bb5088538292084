"""Write the example files beside this script. All are simulated, from fixed seeds."""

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


def engine_map(rows: int = 500) -> pd.DataFrame:
    """How well a cylinder fills, in percent. The intake resonates at two speeds."""
    rng = np.random.default_rng(6)
    rpm, manifold = rng.uniform(800, 6500, rows).round(), rng.uniform(25, 100, rows).round(1)
    filling = 88 - 16 * ((rpm - 4000) / 3200) ** 2 - 420 / manifold
    for speed, width, gain in [(2600, 260, 7), (3500, 220, -4), (4900, 380, 9)]:
        filling += gain * manifold / 100 / (1 + ((rpm - speed) / width) ** 2)
    filling = (filling + rng.normal(0, 0.1, rows)).round(2)
    return pd.DataFrame({"rpm": rpm.astype(int), "manifold_kpa": manifold, "filling_pct": filling})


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


def _bridges(serials: list[str], points: np.ndarray, seed: int) -> pd.DataFrame:
    """Each unit at each (temperature, pressure). A serial number always gives the same unit."""
    rng, (temperature, pressure), frames = np.random.default_rng(seed), points.T, []
    load, warmth = pressure / 400, (temperature - 25) / 60
    for serial in serials:
        own = np.random.default_rng(list(serial.encode())).normal(size=6)
        zero = 1200 + 150 * own[0] + (260 + 40 * own[1]) * warmth + (140 + 12 * own[2]) * warmth**2
        span = (13000 + 500 * own[3]) * (1 - (0.13 + 0.008 * own[4]) * warmth + 0.03 * warmth**2)
        bow = 0.16 + 0.012 * own[5] + 0.06 * warmth
        counts = zero + span * load / (1 + bow * load) + rng.normal(0, 1, len(load))
        columns = {"bridge_counts": counts.round().astype(int), "temperature_c": temperature}
        frames.append(pd.DataFrame({"serial": serial} | columns | {"pressure_kpa": pressure}))
    return pd.concat(frames, ignore_index=True)


def units_characterised() -> pd.DataFrame:
    grid = [(t, p) for t in range(-20, 86, 21) for p in range(20, 381, 60)]
    return _bridges([f"C{k:02}" for k in range(1, 31)], np.array(grid), 3)


def units_on_the_line() -> pd.DataFrame:
    """Four new units, at the seven points of `calibrate --plan 7`."""
    plan = [(-20, 20), (64, 20), (85, 200), (22, 200), (-20, 320), (22, 380), (85, 380)]
    return _bridges([f"SN100{k}" for k in range(1, 5)], np.array(plan), 4)


def units_audited() -> pd.DataFrame:
    """The same four, at points that their calibration has not seen."""
    points = np.random.default_rng(5).integers([-20, 20], [85, 380], (8, 2))
    return _bridges([f"SN100{k}" for k in range(1, 5)], points, 5)


def encoder() -> pd.DataFrame:
    """A magnetic encoder of 4,096 counts with its magnet off centre, turned in steps of 5°."""
    degrees = np.arange(0, 360, 5)
    radians = np.radians(degrees)
    error = 1.1 * np.sin(radians + 0.4) + 0.4 * np.sin(2 * radians + 2) + 0.1 * np.sin(4 * radians)
    counts = (degrees + error + 131) / 360 * 4096 + np.random.default_rng(6).normal(0, 0.2, 72)
    return pd.DataFrame({"counts": counts.round().astype(int) % 4096, "degrees": degrees})


if __name__ == "__main__":
    for make in (
        engine_map,
        pressure_sensor,
        heater_log,
        units_characterised,
        units_on_the_line,
        units_audited,
        encoder,
    ):
        make().to_csv(Path(__file__).with_name(f"{make.__name__}.csv"), index=False)
