"""Seeded random models, with any mix of the stages and of awkward units."""

from dataclasses import replace

import numpy as np

from rbfpso.model import (
    IDENTITY,
    LOGARITHM,
    MAX_CONDITION,
    Curve,
    Dynamics,
    Input,
    Lag,
    Model,
    Network,
    Output,
    Phase,
)
from rbfpso.model.tail import by_degree

UNITS = [
    (-1.0, 1.0),
    (101275.0, 101375.0),
    (1e-7, 5e-7),
    (0.0, 16777215.0),
    (-40.0, 125.0),
    (0.0, 4095.0),
]
LOG_UNITS = [(200.0, 20000.0), (3e-7, 4e-4), (1.0, 365.0)]


def random_model(
    seed,
    inputs=4,
    nodes=6,
    outputs=1,
    *,
    linear=False,
    pruned=False,
    features=None,
    logs=False,
    degree=1,
    bell="gaussian",
    log_output=False,
    bounded=False,
):
    """`features` is the number of rows of a projection; None leaves that stage out."""
    rng = np.random.default_rng(seed)
    columns = []
    for i in range(inputs):
        log = logs and i % 2 == 0
        units, transform = (LOG_UNITS, LOGARITHM) if log else (UNITS, IDENTITY)
        columns.append(Input.spanning(f"x{i + 1}", *units[rng.integers(len(units))], transform))
    targets = [
        Output.standardising(f"y{i + 1}", np.linspace(*UNITS[rng.integers(len(UNITS))], 50))
        for i in range(outputs)
    ]
    shape = (nodes, features or inputs)
    terms = rng.random(shape) < (0.5 if pruned else 1.0)
    terms[np.arange(nodes), rng.integers(shape[1], size=nodes)] = True
    projection = None
    if features:
        projection = rng.uniform(-0.9, 0.9, (features, inputs))
        projection *= rng.random(projection.shape) < (0.5 if pruned else 1.0)
        projection[np.arange(features), np.arange(features) % inputs] = 1.0
    slopes = rng.normal(0, 0.5, (inputs, outputs))
    slopes *= rng.random(slopes.shape) < (0.6 if pruned else 1.0)
    widths = np.exp(rng.uniform(np.log(0.2), np.log(2.0), shape)) * np.sqrt(shape[1] / 2)
    network = Network(
        centres=np.where(terms, rng.uniform(-1.2, 1.2, shape), 0.0),
        widths=np.where(terms, widths, np.inf),
        weights=rng.normal(0, 1.5, (nodes, outputs)),
        bias=rng.normal(0, 0.5, outputs),
        projection=projection,
        bell=bell,
    ).with_linear(slopes * linear)
    if degree > 1:
        drawn = (sorted(rng.integers(inputs, size=k).tolist()) for k in [*range(2, degree + 1)] * 3)
        monomials = by_degree(map(tuple, drawn))
        coefficients = np.vstack(
            [network.coefficients, rng.normal(0, 0.3, (len(monomials), outputs))]
        )
        network = replace(
            network, monomials=network.monomials + monomials, coefficients=coefficients
        )
        columns = list(map(Input.for_degree, columns, network.degrees))
    if bounded:
        targets[-1] = replace(targets[-1], bounds=targets[-1].range)
    if log_output:
        targets[0] = Output.standardising("y1", np.geomspace(*LOG_UNITS[seed % 3], 50), LOGARITHM)
    model = Model(tuple(columns), tuple(targets), network)
    assert model.condition <= MAX_CONDITION
    return model


def mixed_model(seed):
    """Over 32 seeds, each stage is present and absent, alongside many mixes of the others."""
    on = np.random.default_rng(seed).random(9) < [0.5, 0.5, 0.5, 0.5, 0.6, 0.5, 0.3, 0.3, 0.15]
    return random_model(
        seed,
        nodes=0 if on[8] else 6,
        outputs=1 + seed % 3,
        linear=on[0] or on[8],
        pruned=on[1],
        features=3 if on[2] and not on[8] else None,
        logs=bool(on[3]),
        degree=4 if on[4] else 1,
        bell="compact" if on[5] else "gaussian",
        log_output=on[6],
        bounded=on[7],
    )


CURVED_KINDS = (
    "even",
    "uneven",
    "segments",
    "logs",
    "bent_inputs",
    "encoder",
    "radians",
    "arc",
    "angle_and_input",
    "sine_and_cosine",
)


def curved_model(kind, seed=0):
    """A model with derived variables or angles, of one of the `CURVED_KINDS`."""
    rng = np.random.default_rng(seed)
    target = Output.standardising("y1", np.linspace(-40, 125, 50))

    def rising(source, even=False, smooth=True):
        knots = np.linspace(-1, 1, 9)
        knots[1:-1] += 0 if even else rng.uniform(-0.1, 0.1, 7)
        bend = rng.uniform(1, 2.5)
        slopes = bend / np.cosh(bend * knots) ** 2
        return Curve.through(source, knots, np.tanh(bend * knots), slopes if smooth else None)

    def harmonic(source, order, phase, size=1.0):
        knots = np.linspace(-1, 1, 17)
        angles = order * np.pi * knots + phase
        return Curve.through(
            source, knots, size * np.sin(angles), size * order * np.pi * np.cos(angles)
        )

    def sum_of(inputs, output, derived, weights):
        monomials = tuple((k,) for k in weights)
        rows = np.array([0.1, *weights.values()])[:, None]
        return Model(inputs, (output,), Network.polynomial(len(inputs), monomials, rows, derived))

    def network_of(inputs, derived, variables):
        """A random network that reads only these variables."""
        plain = random_model(seed, len(variables), 3, linear=True, degree=2, bell="compact").network
        network = replace(
            plain,
            monomials=tuple(tuple(variables[i] for i in each) for each in plain.monomials),
            projection=np.eye(len(inputs) + len(derived))[variables],
            derived=derived,
        )
        return Model(inputs, (target,), network)

    def turn(period, centred=False):
        return Output("y1", (0, 1), 0.0, period / 2).as_angle(period, centred)

    counts = Input.spanning("x1", 0, 4095)
    match kind:
        case "even" | "uneven" | "segments":
            curve = rising(0, even=kind == "even", smooth=kind != "segments")
            return sum_of((counts,), target, (curve,), {1: 1.5})
        case "logs":
            output = Output.standardising("y1", np.geomspace(1, 1e4, 50), LOGARITHM)
            return sum_of(
                (Input.spanning("x1", 200, 2e4, LOGARITHM),), output, (rising(0),), {1: 1.5}
            )
        case "bent_inputs":
            inputs = counts, Input.spanning("x2", -40, 125)
            return network_of(inputs, (rising(0, even=True), rising(1)), [2, 3])
        case "encoder":
            inputs = (Input.angle("x1", 16384, 0, 16384),)
            return sum_of(inputs, turn(360), (harmonic(0, 2, 0.3, 0.01),), {0: -1.0, 1: 1.0})
        case "radians":
            inputs = (Input.angle("x1", 2 * np.pi, -np.pi, 2 * np.pi),)
            ripple = harmonic(0, 1, 1.0, 0.02)
            return sum_of(inputs, turn(2 * np.pi, True), (ripple,), {0: 1.0, 1: 1.0})
        case "arc":
            return sum_of((Input.angle("x1", 360, 300, 150),), target, (rising(0),), {1: 1.5})
        case "angle_and_input":
            inputs = Input.angle("x1", 360, 0, 360), Input.spanning("x2", -40, 125)
            return network_of(inputs, (harmonic(0, 1, np.pi / 2), harmonic(0, 1, 0)), [1, 2, 3])
    inputs = Input.spanning("x1", 300, 3700), Input.spanning("x2", 350, 3800)
    derived = Phase(0, 1, (0.02, -0.01), 1.03), harmonic(2, 2, 0.5, 0.01)
    return sum_of(inputs, turn(360), derived, {2: 1.0, 3: 1.0})


def random_rows(model, count, seed=0):
    """Rows inside the training range."""
    low, high = np.array([column.range for column in model.inputs]).T
    return np.random.default_rng(seed).uniform(low, high, (count, len(low)))


def random_plant(seed, lags, outputs=("y",), drivers=None, gain=0.3, **stages):
    """A model with `lags`, {column: delays}. A small `gain` on the weights keeps it stable."""
    rng = np.random.default_rng(seed)
    drivers = tuple(name for name in lags if name not in outputs) if drivers is None else drivers
    units = {name: UNITS[rng.integers(len(UNITS))] for name in lags | dict.fromkeys(outputs)}
    terms = tuple(Lag(name, delay) for name, delays in lags.items() for delay in delays)
    network = random_model(seed, len(terms), outputs=len(outputs), **stages).network
    return Model(
        tuple(
            Input.spanning(lag.name, *units[lag.column]).for_degree(degree)
            for lag, degree in zip(terms, network.degrees, strict=True)
        ),
        tuple(Output.standardising(name, np.linspace(*units[name], 50)) for name in outputs),
        replace(network, weights=gain * network.weights, coefficients=gain * network.coefficients),
        Dynamics(drivers, terms, sample_period=0.5),
    )
