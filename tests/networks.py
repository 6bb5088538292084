"""Seeded random models, with any mix of the stages and of awkward units."""

from dataclasses import replace

import numpy as np

from rbfpso.model import MAX_CONDITION, Dynamics, Input, Lag, Model, Network, Output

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
    seed, inputs=4, nodes=6, outputs=1, *, linear=False, pruned=False, features=None, logs=False
):
    """`features` is the number of rows of a projection; None leaves that stage out."""
    rng = np.random.default_rng(seed)
    columns = []
    for i in range(inputs):
        log = logs and i % 2 == 0
        units = LOG_UNITS if log else UNITS
        columns.append(Input.spanning(f"x{i + 1}", *units[rng.integers(len(units))], log=log))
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
        linear=slopes if linear else None,
        projection=projection,
    )
    model = Model(tuple(columns), tuple(targets), network)
    assert model.condition <= MAX_CONDITION
    return model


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
    linear = None if network.linear is None else gain * network.linear
    return Model(
        tuple(Input.spanning(lag.name, *units[lag.column]) for lag in terms),
        tuple(Output.standardising(name, np.linspace(*units[name], 50)) for name in outputs),
        replace(network, weights=gain * network.weights, linear=linear),
        Dynamics(drivers, terms, sample_period=0.5),
    )
