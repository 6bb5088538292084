"""Plants with hidden states, built by hand, for the tests of running and exporting them."""

from dataclasses import replace
from functools import cache

import numpy as np
from scipy.signal import lfilter

from rbfpso.methods.observer import with_observer
from rbfpso.model import Dynamics, Input, Lag, Model, Network, Output, State
from rbfpso.model.curves import Curve
from rbfpso.model.observer import Deviations, Gains, Observer, Offset, Stage


def state_space(a, b, c, d, reach=4.0) -> Model:
    """x⁺ = A x + B u and y = C x + D u, where u spans ±1, and x and y span ±`reach`."""
    a, b, c, d = (np.atleast_2d(np.array(matrix, float)) for matrix in (a, b, c, d))
    drivers = tuple(f"u{i}" for i in range(b.shape[1]))
    states = [f"state{i + 1}" for i in range(len(a))]
    targets = [f"y{i}" for i in range(len(c))]
    lags = (*(Lag(name, 0) for name in drivers), *(Lag(name, 1) for name in states))
    spans = np.array([reach if lag.delay else 1.0 for lag in lags])
    inputs = tuple(
        Input.spanning(lag.name, -span, span) for lag, span in zip(lags, spans, strict=True)
    )
    outputs = tuple(Output(name, (-reach, reach), 0.0, 1.0) for name in targets + states)
    slopes = np.block([[d, c], [b, a]]).T * spans[:, None]
    monomials = tuple((i,) for i in range(len(lags)))
    network = Network.polynomial(len(lags), monomials, np.vstack([0 * slopes[0], slopes]))
    return Model(inputs, outputs, network, Dynamics(drivers, lags, 0.5)).hiding(len(states))


def cell(capacity=1.0, resistance=0.05) -> Model:
    """A cell whose charge and polarisation are hidden. Its voltage is a curve of the charge.

    The target `charge` reads the first state. A unit current fills a unit capacity in 1,000 steps.
    """
    lags = (Lag("current", 0), Lag("state1", 1), Lag("state2", 1))
    ranges = (-3.0, 2.0), (0.0, 1.0), (-0.0625, 0.0625)
    inputs = tuple(Input.spanning(lag.name, *ends) for lag, ends in zip(lags, ranges, strict=True))
    outputs = (
        Output("voltage", (3.0, 4.25), 0.0, 1.0),
        Output("charge", (0.0, 1.0), 0.0, 1.0),
        Output("state1", ranges[1], 0.5, 1.0),
        Output("state2", ranges[2], 0.0, 1.0),
    )
    knots, volts = np.array([-1, -0.8, -0.3, 0.4, 1]), np.array([3.2, 3.45, 3.62, 3.9, 4.18])
    # Rows: the constant, the three raw inputs, and the curve.
    raw = np.array(
        [
            [0, 0, -0.5, 0],
            [resistance, 0, 1e-3 / capacity, 0.001],
            [0, 1, 1, 0],
            [1, 0, 0, 0.95],
            [1, 0, 0, 0],
        ]
    )
    raw[0] += [column.offset for column in inputs] @ raw[1:4]
    raw[1:4] *= [[column.scale] for column in inputs]
    curve = Curve.through(1, knots, volts)
    network = Network.polynomial(3, ((0,), (1,), (2,), (3,)), raw, (curve,))
    return Model(inputs, outputs, network, Dynamics(("current",), lags, 1.0)).hiding(2)


def held_steps(rng, samples, columns=1, hold=10):
    """Random levels within ±1, each held for some samples."""
    return np.repeat(rng.uniform(-1, 1, (samples // hold + 1, columns)), hold, axis=0)[:samples]


def logged(model, u, start=None, noise=0.0, seed=0):
    """[samples, drivers + targets] of a free run from these hidden states, with white noise."""
    state = State(model.unobserved)
    if start is not None:
        state.history[:, len(state.columns) :] = start
    y = state.advance(u)[0]
    return np.hstack([u, y + np.random.default_rng(seed).normal(size=y.shape) * noise])


def discharge(model, seed, samples=1800):
    """A log of `cell`, from nearly full to nearly empty."""
    u = 2 * held_steps(np.random.default_rng(seed), samples)
    return logged(model, u - u.mean() - 800 / samples, [0.95, 0.0], [0.003, 1e-4], seed)


def resonant():
    return state_space([[0.9, 0.3], [-0.3, 0.9]], [[0.2], [0.1]], [[1.0, -0.5]], [[0.25]])


@cache
def observed(name) -> Model:
    """A plant with an observer, which is learned once for all the tests."""
    rng = np.random.default_rng(0)
    if name == "cell":
        logs = [discharge(cell(), seed) for seed in (0, 1)]
        return with_observer(cell(), logs, np.array([[0.95, 0.0]] * 2))
    model = {"resonant": resonant, "lagged": lagged, "echoing": echoing}[name]()
    log = logged(model, held_steps(rng, 600, hold=4), noise=0.02)
    log[:, 1] += lfilter([0.02], [1, -0.97], rng.normal(size=len(log)))  # a slow disturbance
    return with_observer(model, [log])


def lagged():
    """No hidden state: y is fed back at three lags, and has a lower bound."""
    lags = (Lag("u", 2), Lag("y", 1), Lag("y", 2), Lag("y", 3))
    inputs = tuple(Input.spanning(lag.name, -1, 1) for lag in lags)
    network = Network.polynomial(4, ((0,), (1,), (2,), (3,)), np.c_[[0, 0.1, 1.2, -0.2, -0.15]])
    outputs = (Output("y", (-1.0, 1.0), 0.0, 1.0, bounds=(-0.875, None)),)
    return Model(inputs, outputs, network, Dynamics(("u",), lags))


def echoing():
    """It reads so few of its past samples that, in C, they stay in place and an index moves."""
    lags = (Lag("u", 5), Lag("y", 1), Lag("y", 7))
    inputs = tuple(Input.spanning(lag.name, -1, 1) for lag in lags)
    network = Network.polynomial(3, ((0,), (1,), (2,)), np.c_[[0, 0.2, 0.6, 0.2]])
    return Model(inputs, (Output("y", (-1.0, 1.0), 0.0, 1.0),), network, Dynamics(("u",), lags))


def typical_observed_model(seed) -> Model:
    """A random plant with a random observer, of the shapes that training gives. It is stable."""
    rng = np.random.default_rng(seed)
    states, drivers, targets = rng.integers(1, 9), rng.integers(1, 4), 1 + (seed % 3 == 0)
    a = np.diag(rng.uniform(0.3, 0.8, states)) + np.diag(0.1 * rng.integers(0, 2, states - 1), 1)
    shapes = (states, drivers), (targets, states), (targets, drivers)
    model = state_space(a, *(rng.uniform(-0.2, 0.2, shape) for shape in shapes))
    if seed % 4 == 1:
        model, targets = lagged(), 1
    state = State(model)
    depths = state.dynamics.depths(model.network.used_inputs)
    fed_back = state.outputs + state.hidden
    corrected = tuple((name, k + 1) for name in fed_back for k in range(depths.get(name, 0)))
    offsets = [Offset(name, 1.0, 2.0) for name in state.drivers if rng.random() < 0.3]
    offsets += [Offset(name, 0.9, 2.0) for name in state.outputs if rng.random() < 0.7]

    slots = len(corrected) + len(offsets)

    def rows(count, width=slots):
        return tuple(map(tuple, rng.uniform(-0.01, 0.01, (count, width)).tolist()))

    tables, starts = [], rng.random() < 0.7
    for measured in dict.fromkeys([*((name,) for name in state.outputs), state.outputs]):
        stages = tuple(Stage(k * k, rows(len(measured))) for k in range(rng.integers(1, 14)))
        tables.append(Gains(measured, stages, rows(len(measured) * starts)))
    deviations = (Deviations((0.1, 0.2), 0.3),) * targets
    rest = rows(len(state.hidden), 1 + len(state.drivers))
    observer = Observer(corrected, tuple(offsets), tuple(tables), deviations, rest)
    return replace(model, dynamics=replace(model.dynamics, observer=observer))
