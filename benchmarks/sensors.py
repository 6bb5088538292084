"""Simulated production runs. A rig sets the target and the conditions, and each unit reads them."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import product

import numpy as np

KELVIN = 273.15


@dataclass(frozen=True)
class Sensor:
    """A set point is the conditions and then the target. Inputs are the reading and conditions."""

    name: str
    columns: tuple[str, ...]
    levels: tuple[np.ndarray, ...]  # of each part of a set point, in characterisation
    reading: Callable[..., np.ndarray]  # of a unit's standard normal traits, and a set point
    noise: tuple[float, ...]  # of each input, and of the reference
    period: float | None = None  # of the reading and the target, if they are angles

    @property
    def options(self):
        """Those of `rbfpso.train`."""
        angles = dict.fromkeys(self.columns, self.period) if self.period else None
        return {"target": self.columns[-1], "unit": "unit", "angle": angles}

    def units(self, count, rng):
        return rng.normal(size=(count, 12))

    def grid(self):
        return np.array(list(product(*self.levels)))

    def anywhere(self, count, rng):
        """Set points drawn evenly between the levels."""
        places = [rng.uniform(0, len(levels) - 1, count) for levels in self.levels]
        pairs = zip(places, self.levels, strict=True)
        return np.array([np.interp(p, range(len(levels)), levels) for p, levels in pairs]).T

    def measure(self, units, set_points, rng):
        """[units, points, columns]."""
        points = np.broadcast_to(set_points, (len(units), *set_points.shape[-2:]))
        raw = self.reading(units.T[..., None], *np.moveaxis(points, 2, 0))
        rows = np.concatenate([raw[..., None], points], axis=2)
        return rows + rng.normal(size=rows.shape) * self.noise


def _bridge(u, temperature, pressure):
    """A piezoresistive bridge, whose zero, span and bow all move with temperature."""
    load, warmth = pressure / 400, (temperature - 25) / 60
    zero = 1200 + 150 * u[0] + (260 + 40 * u[1]) * warmth + (140 + 12 * u[2]) * warmth**2
    span = 14500 * (1 + 0.04 * u[3])
    span = span * (1 - (0.13 + 0.008 * u[4]) * warmth + (0.03 + 0.002 * u[5]) * warmth**2)
    return zero + span * load / (1 + (0.16 + 0.012 * u[6] + 0.06 * warmth) * load)


def _thermistor(u, temperature):
    """An NTC in a divider, on a 16-bit converter with its own gain and offset."""
    cold = 1 / (temperature + KELVIN) - 1 / (25 + KELVIN)
    exponent = 3950 * (1 + 0.01 * u[0]) * cold - 6e4 * (1 + 0.1 * u[1]) * cold**2
    ratio = np.exp(exponent + 0.03 * u[2])
    return 65000 * (1 + 0.002 * u[3]) * ratio / (1 + ratio) + 30 * u[4]


def _gas(u, humidity, concentration):
    """A metal oxide film, whose resistance is a power of the concentration."""
    damp = (humidity - 50) / 30
    power = 0.55 + 0.03 * u[0] + (0.03 + 0.006 * u[1]) * damp
    clean = 200 * np.exp(0.2 * u[2] - (0.18 + 0.03 * u[3]) * damp + 0.04 * damp**2)
    return clean * (1 + concentration / (8 * np.exp(0.1 * u[4]))) ** -power


def _hall(u, temperature, position):
    """A magnet sliding past a Hall element, with its own gap, alignment and strength."""
    along = (position - 0.15 * u[0]) / (9 + 0.25 * u[1])
    warmth = (temperature - 25) / 100
    strength = 3000 * (1 + 0.05 * u[2]) * (1 - (0.12 + 0.01 * u[3]) * warmth)
    return 2048 + 15 * u[4] + 8 * u[5] * warmth + strength * along / (1 + along**2)


def _encoder(u, angle):
    """A magnetic angle sensor, whose eccentricity and ellipticity give two harmonics."""
    turn = np.radians(angle)
    first = (0.5 + 0.4 * u[0]) * np.sin(turn) + 0.4 * u[1] * np.cos(turn)
    second = 0.15 * u[2] * np.sin(2 * turn) + (0.3 + 0.15 * u[3]) * np.cos(2 * turn)
    return angle + 1.5 * u[4] + first + second + 0.08 * np.sin(4 * turn)


SENSORS = (
    Sensor(
        "pressure bridge",
        ("counts", "temperature_c", "pressure_kpa"),
        (np.linspace(-20, 85, 6), np.linspace(20, 400, 9)),
        _bridge,
        (1.0, 0.02, 0),
    ),
    Sensor(
        "thermistor",
        ("counts", "temperature_c"),
        (np.linspace(-20, 100, 25),),
        _thermistor,
        (2, 0.003),
    ),
    Sensor(
        "gas sensor",
        ("kilohms", "humidity", "ppm"),
        (np.linspace(20, 80, 5), np.geomspace(10, 1000, 9)),
        _gas,
        (0.02, 0.05, 0),
    ),
    Sensor(
        "Hall position",
        ("counts", "temperature_c", "position_mm"),
        (np.linspace(-40, 125, 4), np.linspace(-5, 5, 13)),
        _hall,
        (0.4, 0.1, 0),
    ),
    Sensor(
        "angle encoder",
        ("raw_deg", "angle_deg"),
        (np.linspace(0, 350, 36),),
        _encoder,
        (0.01, 0),
        360,
    ),
)
