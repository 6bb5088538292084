"""Simulated calibration benches: a sensor's physics, the set points, and the noise of a reading.

Every third bench is in UNSEEN. No choice in the method was made by looking at those. AWKWARD has
tables that say little of what lies between their points, which try the printed error hardest.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import product

import numpy as np
from numpy import arccos, exp, geomspace, linspace, log, log10, pi, sin, sqrt, tanh


@dataclass(frozen=True, eq=False)
class Bench:
    """`physics` turns the quantities that the bench sets into the columns, the target last."""

    name: str
    physics: Callable
    levels: tuple  # of each quantity that is set
    noise: tuple  # the standard deviation of each column
    relative: bool = False  # whether the noise is a share of the value
    repeats: int = 1
    scattered: int = 0  # this many random set points in place of the grid
    corners: bool = True  # whether those include the corners

    def table(self, seed):
        rng = np.random.default_rng(seed)
        points = np.array(list(product(*self.levels)), float)
        if self.scattered:
            corners = np.array(list(product(*((min(v), max(v)) for v in self.levels))))
            inside = rng.uniform(corners[0], corners[-1], (self.scattered, len(self.levels)))
            points = np.vstack([corners, inside])[: self.scattered] if self.corners else inside
        return self._read(np.repeat(points, self.repeats, axis=0).T, rng)

    def between(self, noisy=False, count=1000):
        """The truth or new readings of it, spread evenly over the gaps between the levels."""
        rng = np.random.default_rng(1)
        points = [
            np.interp(rng.uniform(0, len(v) - 1, count), range(len(v)), v) for v in self.levels
        ]
        return self._read(points, rng, noisy)

    def _read(self, points, rng, noisy=True):
        rows = np.column_stack(self.physics(*points))
        rows += noisy * rng.normal(size=rows.shape) * self.noise * (rows if self.relative else 1)
        return rows[:, :-1], rows[:, -1]


def ntc_ohms(t, beta=3950):
    cold = 1 / (t + 273.15) - 1 / 298.15
    return 1e4 * exp(beta * cold - 1.2e5 * cold**2)


def ntc_divider(t):
    return 4095 * ntc_ohms(t) / (ntc_ohms(t) + 1e4), t


def pt100(t):
    return 100 * (1 + 3.9083e-3 * t - 5.775e-7 * t**2 - 4.183e-12 * (t < 0) * (t - 100) * t**3), t


def thermocouple_mv(t):
    """A Seebeck coefficient that fades in the cold, and the bump of a nickel alloy."""
    bump = 0.12 * exp(-1.18e-4 * (t - 127) ** 2)
    return 0.0415 * (t + 75 * np.logaddexp(0, -(t + 190) / 75)) + bump - 0.26


def bridge(p, t):
    span = 28 * (1 - 2.1e-3 * (t - 25) + 5e-6 * (t - 25) ** 2)
    return 1500 + 1.8 * (t - 25) + 0.02 * (t - 25) ** 2 + span * p * (1 - 4e-5 * p), t, p


def cell_volts(soc):
    return 3.45 + 0.5 * soc + 0.25 * soc**3 - 0.55 * exp(-22 * soc) + 0.02 * tanh(12 * (soc - 0.6))


def tank(h):
    return 800 + 2400 * h, 2000 * (0.25 * arccos(1 - 2 * h) - (0.5 - h) * sqrt(h - h * h))


def radiance(t):
    return 1e5 / (exp(1439 / (t + 273.15)) - 1)


def dew_point(t, rh):
    gamma = log(rh / 100) + 17.62 * t / (243.12 + t)
    return t, rh, 243.12 * gamma / (17.62 - gamma)


def humidity(rh, t):
    return 180 * (1 + 1.9e-3 * rh + 4e-6 * rh**2 - 2e-8 * rh**3) + 4e-4 * rh * (t - 25), t, rh


def gas(ppm, t, rh):
    return 19 * ppm**-0.43 * exp(-0.011 * (t - 20)) * (1 - 0.0022 * (rh - 60)), t, rh, ppm


def ndir(ppm, t):
    return 0.35 + 0.65 * exp(-1.1e-3 * (ppm * 298 / (t + 273)) ** 0.85), t, ppm


def hot_wire(v, t):
    return sqrt((1.3 + 0.85 * v**0.45) * (200 - t) / 180), t, v


def supplied_bridge(p, t, volts):
    return bridge(p, t)[0] * volts / 5, t, volts, p


def fan(rpm, flow):
    return rpm, flow, 4e-5 * rpm**2 + 2e-4 * rpm * flow - 0.011 * flow**2


def oxygen(o2, t):
    quenched = 0.86 / (1 + 0.021 * (1 + 0.012 * (t - 20)) * o2) + 0.14 / (1 + 1e-3 * o2)
    return np.degrees(np.arctan(1.7 * (1 - 0.004 * (t - 20)) * quenched)), t, o2


def sound_speed(t, s, z):
    return t, s, z, 1449.2 + 4.6 * t - 0.055 * t**2 + 2.9e-4 * t**3 + (1.34 - 0.01 * t) * s + z / 62


def motor_loss(rpm, torque, t):
    copper = 1.9 * torque**2 * (1 + 0.0039 * (t - 20)) * (1 + (torque / 14) ** 2)
    return rpm, torque, t, copper + 2e-4 * rpm**1.5 + 0.004 * rpm * exp(-t / 60)


def conductivity(c, t):
    return 126 * c * (1 - 0.7 * sqrt(c) / (1 + 1.3 * sqrt(c))) * (1 + 0.02 * (t - 25)), t, c


def bridge_with(thermometer):
    return lambda p, t: (bridge(p, t)[0], thermometer(t), p)


def turbine(flow, viscosity):
    """The pulses in a litre depend on the Reynolds number."""
    reynolds = 400 * flow / viscosity
    return flow * (100 - 60 / sqrt(reynolds) + 1.5 * exp(-reynolds / 3000)) / 60, viscosity, flow


def etch_rate(*settings):
    a, b, c, d, e, f = settings
    return *settings, 8 * a**0.8 * sqrt(b) * exp(c / 90) / (1 + d / 30) + 0.3 * e * f


def edge(x, t):
    return x, t, tanh(25 * (x - 0.47)) * (1 + t / 200)


def valve(opening, drop):
    return opening, drop, 12 * 30 ** (opening - 1) * sqrt(drop)


def resonance(f, load):
    return f, load, 1 / sqrt((1 - f**2) ** 2 + (f * (0.25 + 0.2 * load)) ** 2)


def gauge_drift(*settings):
    a, b, c, d, e = settings
    return *settings, 2 * a + 0.4 * b + 0.02 * a * c - 0.7 * d + 0.1 * e


# fmt: off
BENCHES = (
    Bench("NTC divider", ntc_divider, (linspace(-40, 125, 12),), (0.3, 0.01)),
    Bench("Pt100", pt100, (linspace(-200, 600, 9),), (0.003, 0)),
    Bench("NTC divider, uneven", ntc_divider, ([-30, -10, 0, 25, 37, 60, 100],), (0.5, 0.02)),
    Bench("load cell", lambda m: (8400 + 2100 * m - 0.35 * m**2, m), (linspace(0, 50, 6),),
          (12, 0), repeats=10),
    Bench("infrared ranger", lambda d: (0.08 + 27 / (d + 1.8), d),
          ([10, 15, 20, 30, 40, 50, 65, 80],), (0.002, 0)),
    Bench("photoresistor", lambda e: (1023 / (1 + 8 * e**-0.72), e), (geomspace(1, 2000, 9),),
          (0.2, 0)),
    Bench("orifice", lambda q: (0.4 * q**2 * (1 + 0.3 / sqrt(q + 5)), q), (linspace(5, 100, 10),),
          (0.3, 0.02)),
    Bench("thermocouple", lambda t: (thermocouple_mv(t), t), (linspace(-200, 1200, 29),),
          (5e-4, 0)),
    Bench("lying tank", tank, (linspace(0.02, 0.98, 13),), (0.5, 0.3)),
    Bench("cell voltage", lambda s: (100 * s, cell_volts(s)), (linspace(0, 1, 21),), (0, 5e-4)),
    Bench("Hall gap", lambda z: (900 * ((z + 3) / sqrt(16 + (z + 3) ** 2) - z / sqrt(16 + z**2)),
                                 z), (linspace(1, 12, 12),), (0.03, 0)),
    Bench("pyrometer", lambda t: (radiance(t) - radiance(25), t), (linspace(-20, 380, 6),),
          (2, 0.05), repeats=5),
    Bench("NTC resistance", lambda t: (t, ntc_ohms(t, 3435)), (linspace(-40, 120, 9),), (0, 1e-3),
          relative=True),
    Bench("encoder runout", lambda a: (a, 0.4 * sin(a + 0.5) + 0.15 * sin(2 * a - 1)),
          (linspace(0, 2 * pi, 25),), (0, 0.004)),
    Bench("diode", lambda i: (0.045 * log(i / 2e-9) + 1.1 * i, i), (geomspace(1e-5, 0.1, 13),),
          (2e-4, 1e-3), relative=True),
    Bench("LVDT", lambda s: (s * (1 - 0.0012 * s**2), s), (linspace(-10, 10, 11),), (0.002, 0)),
    Bench("barometric height", lambda h: (1013.25 * (1 - h / 44330) ** 5.255, h),
          ([0, 1000, 3000, 6000, 11000],), (0.02, 0)),
    Bench("core saturation", lambda i: (2.5 + 2 * tanh(i / 60) + 1e-3 * i, i),
          (linspace(-100, 100, 41),), (0.001, 0)),
    Bench("Pirani gauge", lambda p: (sqrt(0.4 + 60 * p / (p + 4)), p), (geomspace(0.01, 20, 12),),
          (3e-4, 3e-3), relative=True),
    Bench("turbine meter", lambda f: (f, 100 - 9 * exp(-f / 40) + 1.5 * exp(-f / 300)),
          ([10, 1000],), (0, 0.03), scattered=60),
    Bench("force resistor", lambda f: (5 / (1.06 + 1.9 * f**-0.8), f),
          ([0.2, 0.5, 1, 2, 4, 7, 10],), (0.006, 0), repeats=8),
    Bench("pressure, 3 temperatures", bridge, (linspace(0, 400, 6), [-20, 25, 85]), (0.6, 0, 0)),
    Bench("pressure, repeats", bridge, (linspace(0, 400, 5), [0, 20, 45, 70]), (2.5, 0.05, 0),
          repeats=8),
    Bench("humidity", humidity, ([11, 33, 54, 75, 97], [5, 25, 45]), (0.02, 0.05, 0)),
    Bench("pH", lambda ph, t: (4 - 0.1945 * (t + 273.15) * (ph - 7), t, ph),
          ([4.01, 7, 10.01], [10, 25, 40]), (0.1, 0.03, 0)),
    Bench("NDIR", ndir, ([0, 400, 1000, 2000, 3500, 5000], [0, 15, 30, 50]), (1e-4, 0, 0)),
    Bench("hot wire", hot_wire, ([0.5, 1, 2, 4, 7, 10, 15, 20], [10, 25, 40]), (5e-4, 0, 0)),
    Bench("dew point", dew_point, (linspace(-10, 50, 7), linspace(10, 100, 7)), (0, 0, 0.02)),
    Bench("cell, 4 temperatures",
          lambda s, t: (100 * s, t, cell_volts(s) + 4e-4 * (t - 25) * (s - 0.4)),
          (linspace(0, 1, 15), [-10, 10, 25, 45]), (0, 0, 5e-4)),
    Bench("optical oxygen", oxygen, ([0, 20, 50, 100, 150, 210], [5, 20, 35]), (0.01, 0.02, 0)),
    Bench("fan map", fan, ([1000, 3000], [0, 50]), (0, 0, 0.8), scattered=40),
    Bench("gyro scale, 2 temperatures",
          lambda w, t: (w * (65.5 + 0.012 * t) - 2e-6 * w**3 + 3 * t, t, w),
          (linspace(-400, 400, 17), [0, 60]), (4, 0, 0)),
    Bench("cold junction", lambda t, cj: (thermocouple_mv(t) - thermocouple_mv(cj), cj, t),
          (linspace(-100, 900, 21), [0, 20, 40, 60]), (0.001, 0, 0)),
    Bench("RF detector",
          lambda dbm, f: (0.025 * 10 * log10(10 ** (dbm / 10) + 1e-6) + 2 - 0.03 * f**1.5, f, dbm),
          (linspace(-60, 0, 13), [0.1, 0.9, 1.9, 2.7]), (5e-4, 0, 0)),
    Bench("gas sensor", gas, (geomspace(100, 10_000, 6), [0, 20, 40], [30, 60, 85]),
          (0.002, 0, 0, 0), relative=True),
    Bench("conductivity", conductivity, (geomspace(1e-3, 1, 7), [5, 15, 25, 35]), (1e-3, 0, 0),
          relative=True),
    Bench("pressure and supply", supplied_bridge,
          (linspace(0, 400, 5), [-20, 10, 45, 85], [4.5, 5, 5.5]), (1, 0, 0, 0)),
    Bench("motor loss", motor_loss, ([500, 6000], [0, 10], [20, 120]), (0, 0, 0, 0.5),
          scattered=200),
    Bench("sound speed", sound_speed, (linspace(0, 30, 5), [-5, 0, 5], [0, 500, 1000]),
          (0, 0, 0, 0.03)),
)
AWKWARD = (
    Bench("pressure, NTC ohms at 3", bridge_with(ntc_ohms), (linspace(0, 400, 6), [-20, 25, 85]),
          (0.6, 2, 0)),
    Bench("pressure, NTC ohms at 3 near", bridge_with(ntc_ohms),
          (linspace(0, 400, 6), [0, 25, 50]), (0.6, 2, 0)),
    Bench("pressure, NTC counts at 3", bridge_with(lambda t: ntc_divider(t)[0]),
          (linspace(0, 400, 6), [-20, 25, 85]), (0.6, 0.5, 0)),
    Bench("pressure, NTC counts at 4", bridge_with(lambda t: ntc_divider(t)[0]),
          (linspace(0, 400, 6), [-20, 10, 45, 85]), (0.6, 0.5, 0)),
    Bench("pressure, 2 temperatures", bridge, (linspace(0, 400, 7), [10, 40]), (0.6, 0, 0)),
    Bench("gain and offset, 2 temperatures",
          lambda a, t: (a, t, 40 * sin(a / 50) * (1 + t / 150) + t / 6),
          (linspace(0, 110, 24), [0, 60]), (0, 0, 0.05)),
    Bench("ratio", lambda a, b: (a, b, a / b), ([-5, 5], [0.2, 5]), (0, 0, 0.003), scattered=30,
          corners=False),
    Bench("ratio to a sum", lambda a, b, c: (a, b, c, a / (b + c)), ([1, 10], [0.1, 5], [0.1, 2]),
          (0, 0, 0, 0.003), scattered=60, corners=False),
    Bench("split photodiode", lambda a, b: (a, b, (a - b) / (a + b)), ([0.05, 5], [0.05, 5]),
          (0, 0, 0.001), scattered=40, corners=False),
    Bench("ratio of photodiodes", lambda s, lamp: (lamp * exp(-s), lamp, s), ([0, 3], [0.2, 2]),
          (1e-4, 1e-4, 0), scattered=50),
    Bench("ratiometric divider", lambda r, v: (v * r / (r + 10), v, r), ([1, 60], [2, 5]),
          (3e-4, 3e-4, 0), scattered=30),
    Bench("curved factorial", etch_rate, ([1, 3], [2, 6], [20, 80], [5, 25], [1, 4], [2, 5]),
          (*[0] * 6, 0.05)),
    Bench("flat factorial", gauge_drift, ([0, 10], [2, 6], [20, 80], [5, 25], [10, 40]),
          (*[0] * 5, 0.05)),
    Bench("edge on 8 levels", edge, (linspace(0, 1, 8), linspace(0, 60, 5)), (0, 0, 0.002)),
    Bench("edge on 8 levels, large", edge, (linspace(0, 1, 8), linspace(0, 60, 40)), (0, 0, 0.002)),
    Bench("edge on 8 points", lambda x: edge(x, 0)[::2], (linspace(0, 1, 8),), (0, 0.002)),
    Bench("turbine, 4 viscosities", turbine, (geomspace(5, 200, 9), [1, 5, 20, 50]), (5e-4, 0, 0),
          relative=True),
    Bench("turbine with slip", lambda q, v: (q * (1.67 - 0.5 / sqrt(1 + q / v)), v, q),
          (geomspace(2, 200, 9), [1, 3, 10, 30]), (0.03, 0, 0)),
    Bench("valve", valve, (linspace(0.1, 1, 7), [0.5, 2, 6]), (0, 0, 0.003), relative=True),
    Bench("resonance", resonance, (linspace(0.2, 2, 13), [0, 0.5, 1]), (0, 0, 0.003)),
    Bench("cogging", lambda a: (a, sin(6 * a) + 0.1 * a), (linspace(0, 2 * pi, 55),), (0, 0.002)),
    Bench("square root", lambda p: (p, 20 * sqrt(p)), (linspace(0, 25, 11),), (0, 0.03)),
)
# fmt: on
UNSEEN = BENCHES[2::3]
SEEN = tuple(bench for bench in BENCHES if bench not in UNSEEN)
