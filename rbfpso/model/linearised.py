"""A plant as one linear system in the observer's slots, averaged over its training record.

With s the fed-back values that a step finds, and everything measured from its mean,

    s⁺ = A s + B u        y = C s + D u

A, B, C and D are the network's slopes, averaged along the record. A driver's lags are added
together, since B and D only serve for errors of the drivers that are slow or random.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import schur

from rbfpso.model.stage import Flags, Floats
from rbfpso.model.state import Predictor, State

_MOST_ROWS = 2000  # at which slopes are taken; their mean hardly changes with more
_NEAR_ZERO = 0.1  # of a driver's range: one that comes so near can be zero


@dataclass(frozen=True)
class Linear:
    """`entries` names each of s by its column and lag. All is in the columns' own units."""

    entries: tuple[tuple[str, int], ...]
    a: Floats  # [entries, entries]
    b: Floats  # [entries, drivers]
    c: Floats  # [targets, entries]
    d: Floats  # [targets, drivers]
    c_covariances: Floats  # [targets, entries, entries]: of each row of C, along the record
    is_target: Flags  # [targets, entries]: which entry, if any, is each target's newest sample
    rest: Floats  # [hidden states, 1 + drivers], as `Observer.rest`
    start_covariance: Floats  # [entries, entries]: of s about where a run would start it
    step_sizes: Floats  # [entries]: the RMS change in one step
    driver_deviations: Floats  # [drivers]
    integrates: bool  # whether some mode hardly decays within a recording


def linearised(
    model: Predictor, runs: Sequence[Floats], drivers: Sequence[Floats], steady: bool = True
) -> Linear:
    """From the network's inputs, [samples, inputs], and the drivers along each recording.

    A run starts `steady` at its first drivers, or else where the record's states tend to be then.
    """
    state, flat = State(model), model.flat
    depths = state.dynamics.depths(model.network.used_inputs)
    fed_back = [name for name in flat.output_names if name in depths]
    entries = tuple((name, lag) for name in fed_back for lag in range(1, depths[name] + 1))
    local_slopes = _slopes(flat, np.vstack(runs))
    a, b, c, d = _matrices(state, entries, local_slopes.mean(axis=0))
    reads = np.array([[(g.column, g.delay) == e for e in entries] for g in state.dynamics.lags])
    c_changes = local_slopes[:, : len(c)] @ reads - c
    c_covariances = np.einsum("rti,rtj->tij", c_changes, c_changes) / len(c_changes)

    # s as each step finds it, and the drivers of that step, one row a sample.
    along = [_entries_along(flat, entries, x) for x in runs]
    changes = np.vstack([np.diff(s, axis=0) for s in along])
    s, resting_u = np.vstack(along), state.resting[: len(state.drivers)]
    u = np.vstack(drivers) - resting_u
    u = np.where(np.isfinite(u), u, 0.0)

    longest = max(map(len, runs))
    settling, integrates = _steady_states(a, longest)
    slopes = settling @ b
    level = s.mean(axis=0) + settling @ changes.mean(axis=0) - slopes @ u.mean(axis=0)
    if not steady:
        level, slopes = _expected_states(level, slopes, s, u, zeros=-resting_u)

    columns = {column.name: column for column in flat.outputs}
    start = np.tile([columns[name].offset for name, _ in entries], (len(s), 1))
    rest = np.zeros((len(state.hidden), 1 + len(resting_u)))
    for row, name in zip(rest, state.hidden, strict=True):
        row[0] = columns[name].offset
        if name in depths:
            k = entries.index((name, 1))
            row[:] = level[k], *slopes[k]
            start[:, k] = np.clip(row[0] + u @ row[1:], *columns[name].range)
    # A run is as likely to begin as a recording did, often from rest, as at any later sample.
    misses = s - start
    at_first = misses[np.cumsum([0, *map(len, runs[:-1])])]
    covariance = (misses.T @ misses / len(misses) + at_first.T @ at_first / len(at_first)) / 2
    step_sizes = np.sqrt(np.mean(changes**2, axis=0))
    is_target = np.array([[e == (name, 1) for e in entries] for name in state.outputs], bool)
    deviations = u.std(axis=0) * state.read[: len(state.drivers)]
    return Linear(
        entries,
        a,
        b,
        c,
        d,
        c_covariances,
        is_target,
        rest,
        covariance,
        step_sizes,
        deviations,
        integrates,
    )


def _slopes(flat: Predictor, x: Floats) -> Floats:
    """[rows, outputs, inputs]. Rows past a limit have no slopes there, and are left out."""
    low, high = np.array([column.limits for column in flat.inputs]).T
    inside = x[((x > low) & (x < high) | ~flat.network.used_inputs).all(axis=1)]
    rows = inside[:: len(inside) // _MOST_ROWS + 1]
    centre = np.array([[column.offset for column in flat.inputs]])
    return flat.jacobian(rows if len(rows) else centre)


def _matrices(
    state: State, entries: tuple[tuple[str, int], ...], slopes: Floats
) -> tuple[Floats, Floats, Floats, Floats]:
    by_entry = np.zeros((len(slopes), len(entries)))
    by_driver = np.zeros((len(slopes), len(state.drivers)))
    for lag, column in zip(state.dynamics.lags, slopes.T, strict=True):
        if lag.column in state.drivers:
            by_driver[:, state.drivers.index(lag.column)] += column
        elif (lag.column, lag.delay) in entries:
            by_entry[:, entries.index((lag.column, lag.delay))] = column
    # An older sample is the one before it in the list, a step later. A newest one is an output.
    a, b = np.eye(len(entries), k=-1), np.zeros((len(entries), len(state.drivers)))
    for k, (name, delay) in enumerate(entries):
        if delay == 1:
            output = (state.outputs + state.hidden).index(name)
            a[k], b[k] = by_entry[output], by_driver[output]
    return a, b, by_entry[: len(state.outputs)], by_driver[: len(state.outputs)]


def _entries_along(flat: Predictor, entries: tuple[tuple[str, int], ...], x: Floats) -> Floats:
    """The network's inputs, [samples, inputs] -> [samples, entries].

    Before the first sample, each column is taken to have held the value that its lags then read.
    """
    assert flat.dynamics is not None
    outputs, times = flat.forward(x)[0], np.arange(len(x))
    read = [lag.column for lag in flat.dynamics.lags]
    s = np.empty((len(x), len(entries)))
    for k, (name, delay) in enumerate(entries):
        values = np.append(x[0, read.index(name)], outputs[:, flat.output_names.index(name)])
        s[:, k] = values[np.maximum(times + 1 - delay, 0)]
    return s


def _expected_states(
    level: Floats, slopes: Floats, s: Floats, u: Floats, zeros: Floats
) -> tuple[Floats, Floats]:
    """The steady states, `level` + `slopes` · u, with only as much slope as the record shows.

    A slow state has hardly begun to follow a driver that changes quickly, so one sample of that
    driver says little of it. Each slope is therefore that of a regression of s on u, held between 0
    and its steady value. The line turns about the plant's rest, where it stays exact: there each
    driver is zero, or at its mean if it cannot be.
    """
    at_rest = np.where(can_be_zero(u, zeros), zeros, u.mean(axis=0))
    resting_s = level + slopes @ at_rest
    found = np.asarray(np.linalg.lstsq(u - at_rest, s - resting_s)[0].T, float)
    found = found.clip(np.minimum(slopes, 0), np.maximum(slopes, 0))
    return resting_s - found @ at_rest, found


def can_be_zero(u: Floats, zeros: Floats) -> Flags:
    """[drivers]: those of u, [samples, drivers], that come near the value which stands for zero."""
    low, high = u.min(axis=0), u.max(axis=0)
    margin = _NEAR_ZERO * (high - low)
    return np.asarray((low - margin <= zeros) & (zeros <= high + margin))


def _steady_states(a: Floats, samples: int) -> tuple[Floats, bool]:
    """(I − A)⁻¹ on the modes that settle within so many samples, and whether any other exists.

    An integrator has no steady state, so it is left where it is. The ordered Schur form separates
    the two kinds even where poles repeat, as a double integrator's do.
    """
    if not len(a):
        return a, False
    form, basis, count = schur(a, sort=lambda re, im: np.hypot(1 - re, im) > 1 / samples)
    settling = basis[:, :count]
    inverse = settling @ np.linalg.solve(np.eye(count) - form[:count, :count], settling.T)
    return inverse, count < len(a)
