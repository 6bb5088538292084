"""Simulated nonlinear plants. Each gives its input columns and its noise-free output columns."""

from collections.abc import Callable

import numpy as np
from linear_plants import lag, steps


def integrated(rates: Callable, state: list[float], u: np.ndarray, substeps: int = 4) -> np.ndarray:
    """[states, rows], by Euler's method. Time is in samples, and u is held over each."""
    x, states = np.array(state), []
    for held in u.tolist():
        states.append(x)
        for _ in range(substeps):
            x = x + np.array(rates(*x.tolist(), held)) / substeps
    return np.transpose(states)


def valve(rng: np.random.Generator, rows: int) -> tuple[list, list]:
    """An equal-percentage valve before a lag with dead time."""
    u = steps(rng, rows, 5, 60)
    return [u], [lag(4**u, 15, delay=6)]


def saturating_sensor(rng: np.random.Generator, rows: int) -> tuple[list, list]:
    u = steps(rng, rows, 3, 30)
    return [u], [np.tanh(2.5 * lag(lag(u, 6), 3))]


def two_tanks(rng: np.random.Generator, rows: int) -> tuple[list, list]:
    """The level of the lower one."""

    def rates(upper: float, lower: float, pump: float) -> tuple[float, float]:
        falling, leaving = max(upper, 0) ** 0.5, max(lower, 0) ** 0.5
        return 0.05 * (pump - falling), 0.04 * (falling - leaving)

    u = 1 + 0.8 * steps(rng, rows, 15, 90)
    return [u], [integrated(rates, [1.0, 1.0], u)[1]]


def spring(rng: np.random.Generator, rows: int) -> tuple[list, list]:
    """Duffing's oscillator, shaken by noise."""

    def rates(x: float, v: float, force: float) -> tuple[float, float]:
        return 0.4 * v, 0.4 * (force - 0.4 * v - x - x**3)

    u = 1.2 * lag(rng.normal(size=rows), 2)
    return [u], [integrated(rates, [0.0, 0.0], u, 8)[0]]


def motor(rng: np.random.Generator, rows: int) -> tuple[list, list]:
    """Its speed, against dry friction."""

    def rates(speed: float, current: float) -> tuple[float]:
        return (0.08 * (current - 0.6 * speed - 0.25 * np.tanh(8 * speed)),)

    u = steps(rng, rows, 10, 80)
    return [u], [integrated(rates, [0.0], u)[0]]


def exchanger(rng: np.random.Generator, rows: int) -> tuple[list, list]:
    """An outlet temperature, whose gain and lag both change with the flow."""

    def rates(outlet: float, held: list[float]) -> tuple[float]:
        steam, flow = held
        return (0.06 * (steam - flow * outlet),)

    u = 1 + 0.6 * np.transpose([steps(rng, rows, 10, 70), steps(rng, rows, 20, 120)])
    return list(u.T), [integrated(rates, [1.0], u)[0]]


def reactor(rng: np.random.Generator, rows: int) -> tuple[list, list]:
    """Van de Vusse's product, which first moves the wrong way and peaks at a middling feed."""

    def rates(a: float, b: float, feed: float) -> tuple[float, float]:
        return 0.04 * (feed * (10 - a) - 0.83 * a - 0.17 * a * a), 0.04 * (
            0.83 * a - (1.67 + feed) * b
        )

    u = 1.1 + 0.9 * steps(rng, rows, 15, 80)
    return [u], [integrated(rates, [4.0, 1.0], u)[1]]


def carriage(rng: np.random.Generator, rows: int) -> tuple[list, list]:
    """The position of `motor`, in a loop that keeps it on its rail. The input is the current."""
    position, speed, log = 0.0, 0.0, []
    for wanted in lag(steps(rng, rows, 40, 200), 15).tolist():
        current = 4 * (wanted - position) - speed
        log.append((current, position))
        position += 0.03 * speed
        speed += 0.08 * (current - 0.6 * speed - 0.25 * np.tanh(8 * speed))
    u, y = np.transpose(log)
    return [u], [y]


# Each with the rows of its log.
PLANTS = {
    "valve": (valve, 1500),
    "saturating sensor": (saturating_sensor, 2000),
    "two tanks": (two_tanks, 800),
    "spring": (spring, 2000),
    "motor": (motor, 1500),
    "exchanger": (exchanger, 1500),
    "reactor": (reactor, 700),
    "carriage": (carriage, 2500),
}
