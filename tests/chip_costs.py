"""Random models of the shapes that training gives, and what they cost on an emulated chip."""

from dataclasses import replace

import numpy as np
from networks import CURVED_KINDS, curved_model

from rbfpso.exporters import to_c
from rbfpso.exporters.cost import FLOAT_CHIP, SLOW_MULTIPLIER
from rbfpso.exporters.probes import probes
from rbfpso.exporters.verify import Runner
from rbfpso.model import (
    IDENTITY,
    LOGARITHM,
    OK,
    Curve,
    Dynamics,
    Input,
    Lag,
    Model,
    Network,
    Output,
    State,
)
from rbfpso.model.tail import by_degree


def typical_model(seed):
    """Of every ten: six compact, two Gaussian, one too exact for 16 bits, and one plant."""
    rng, kind = np.random.default_rng(seed), seed % 10
    n, outputs = rng.integers(1, 10), 1 + (rng.random() < 0.15)
    gaussian = kind in (6, 7) or (kind > 7 and rng.random() < 0.5)
    nodes = rng.integers(1, 16) if gaussian else int(rng.integers(0, 13) * rng.random())
    network = _network(rng, n, outputs, nodes, gaussian, dense=kind == 7)
    inputs = [_input(rng, f"x{i}", rng.random() < 0.15) for i in range(n)]
    share = 10 ** rng.uniform(-5.5, -3.5) if kind == 8 else 0.03
    targets = [
        _output(rng, f"y{o}", share, kind != 9 and rng.random() < 0.15) for o in range(outputs)
    ]
    if seed % 13 == 1 and targets[0].transform.linear:
        low, high = targets[0].range
        targets[0] = replace(targets[0], bounds=(low, high if seed % 2 else None))
    dynamics = None
    if kind == 9:
        drivers = tuple(f"u{k}" for k in range(rng.integers(1, 3)))
        columns = {name: _input(rng, name, False) for name in drivers}
        columns |= {c.name: Input.spanning(c.name, *c.range) for c in targets}
        names = list(columns)[::-1]
        dynamics = Dynamics(drivers, tuple(Lag(names[i % len(names)], 1 + i) for i in range(n)))
        inputs = [replace(columns[lag.column], name=lag.name) for lag in dynamics.lags]
    inputs = tuple(map(Input.for_degree, inputs, network.degrees))
    return Model(inputs, tuple(targets), network, dynamics)


def small_model(seed):
    """What the tightest budgets give: the mean, or a plane through one to three inputs."""
    rng, used = np.random.default_rng(seed), seed % 4
    inputs = tuple(_input(rng, f"x{i}", False) for i in range(max(used, 1) + rng.integers(2)))
    monomials = tuple((i,) for i in range(used))
    network = Network.polynomial(len(inputs), monomials, rng.normal(0, 0.5, (1 + used, 1)))
    return Model(inputs, (_output(rng, "y", 0.03, False),), network)


def typical_curved_model(seed):
    """With curves, phases or angles; a lone curve has from 3 to 60 knots."""
    rng, kind = np.random.default_rng(seed), CURVED_KINDS[seed % len(CURVED_KINDS)]
    model = curved_model(kind, seed)
    if kind in ("even", "uneven", "segments", "logs"):
        [curve] = model.network.derived
        knots = np.linspace(-1, 1, rng.integers(3, 61))
        knots[1:-1] += 0 if curve.is_even else rng.uniform(-0.5, 0.5, len(knots) - 2) / len(knots)
        slopes = curve.slope_at(knots) if curve.slopes else None
        derived = (Curve.through(0, knots, curve.at(knots), slopes),)
        model = replace(model, network=replace(model.network, derived=derived))
    share = 10 ** rng.uniform(-3.5, -1.5)
    outputs = tuple(replace(c, rmse=share * c.warped_span) for c in model.outputs)
    return replace(model, outputs=outputs)


def precise_curved_model(seed):
    """A curve or an encoder whose table is likely to need 32-bit values."""
    rng, kind = np.random.default_rng(seed), ("even", "encoder", "uneven", "segments")[seed % 4]
    model, share = curved_model(kind, seed), 10 ** rng.uniform(-5.5, -4)
    outputs = tuple(replace(c, rmse=share * c.warped_span) for c in model.outputs)
    return replace(model, outputs=outputs)


def some_decimals(model, seed):
    """From 300 to 3 million steps across each range."""
    rng = np.random.default_rng(seed)
    names = [lag.column for lag in model.dynamics.lags] if model.dynamics else model.input_names
    places = dict.fromkeys(model.dynamics.drivers if model.dynamics else (), 0)
    for name, column in [
        *zip(names, model.inputs, strict=True),
        *((c.name, c) for c in model.outputs),
    ]:
        digits = np.ceil(rng.uniform(2.5, 5.5) - np.log10(np.ptp(column.range)))
        places[name] = int(min(digits, np.log10(1e9 / np.abs(column.range).max()) // 1))
    return places


def measured(model, chip, decimals, multiplications=False):
    """The instructions and cycles of the worst call in range, and its flash."""
    floats = chip == FLOAT_CHIP
    header = to_c(model) if floats else to_c(model, fixed=True, decimals=decimals)
    runner = Runner(header, chip, cycles=chip.startswith("cortex"))

    def sent(values, names):
        tens = [10.0 ** decimals[name] for name in names]
        return values if floats else np.rint(values * tens).clip(-2e9, 2e9).astype(np.int32)

    if model.dynamics:
        state = State(model)
        spans = {
            lag.column: np.ptp(c.range)
            for lag, c in zip(model.dynamics.lags, model.inputs, strict=True)
        }
        shares = np.random.default_rng(0).uniform(-0.3, 0.3, (40, len(state.columns)))
        values = state.resting + shares * [spans.get(name, 0) for name in state.columns]
        values = sent(values.astype(np.float32), state.columns)
        run = runner.simulate(*np.hsplit(values, [len(state.drivers)]), np.ones(40, bool))
    else:
        kinds = probes(model, 96)
        x = np.vstack([kinds[kind] for kind in ("in range", "near centres", "edge", "far")])
        run = runner.predict(sent(x[model.forward(x)[1] == OK], model.input_names))
    cost = run[run.status == OK].cost
    figures = int(cost.counts.max()), int(cost.row_cycles.max()), cost.flash
    if not multiplications:
        return figures
    slow = cost.row_slow_cycles
    return *figures, 0 if slow is None else (slow.max() - figures[1]) / (SLOW_MULTIPLIER - 1)


def _input(rng, name, log):
    size = 10 ** rng.uniform(-1, 3)
    if log:
        return Input.spanning(name, size, size * 10 ** rng.uniform(1, 2.7), LOGARITHM)
    low = size * rng.choice([0, rng.uniform(0.1, 2), rng.uniform(0.1, 2), -rng.random()])
    return Input.spanning(name, low, low + size)


def _output(rng, name, share, log):
    values = (
        np.geomspace(*_input(rng, name, log).range, 50)
        if log
        else np.linspace(*_input(rng, name, log).range, 50)
    )
    column = Output.standardising(name, values, LOGARITHM if log else IDENTITY)
    return replace(column, rmse=share * column.warped_span)


def _network(rng, n, outputs, nodes, gaussian, dense):
    mixes = 0 if dense or n == 1 else rng.integers(0, min(nodes, 5) + 1)
    rows = rng.uniform(-0.9, 0.9, (mixes, n)) * (rng.random((mixes, n)) < 0.5)
    rows[np.arange(mixes), rng.integers(n, size=mixes)] = 1
    terms = np.full((nodes, n + mixes), dense)
    for row in terms:
        row[rng.integers(len(row), size=rng.integers(1, 6))] = True
    monomials = [(i,) for i in range(n) if rng.random() < 0.7 or not (i or nodes)]
    for _ in range(0 if gaussian else int(rng.integers(0, 50) * rng.random() ** 0.5)):
        stem = monomials[rng.integers(len(monomials))] if monomials else ()
        monomials.append(
            tuple(sorted([*stem[:4], *rng.integers(n, size=rng.integers(1, 3)).tolist()]))
        )
    monomials = by_degree(monomials)
    return Network(
        centres=np.where(terms, rng.uniform(-1, 1, terms.shape), 0),
        widths=np.where(terms, rng.uniform(0.35, 1.5, terms.shape), np.inf),
        weights=rng.normal(0, 1, (nodes, outputs)),
        bias=rng.normal(0, 0.3, outputs),
        monomials=monomials,
        coefficients=rng.normal(0, 0.3, (len(monomials), outputs)),
        projection=np.vstack([np.eye(n), rows]) if mixes else None,
        bell="gaussian" if gaussian else "compact",
    )
