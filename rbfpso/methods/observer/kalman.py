"""The gains of a Kalman filter that measures some of the targets, from a few levels of noise.

The filter's state v holds the fed-back values s, the biases e of the drivers, the offsets o of the
targets, and the predictions y. From the plant's `Linear` form,

    s⁺ = A s + B e        e⁺ = e        o⁺ = ρ o        y⁺ = C s + D e + o⁺

where ρ is the share of an offset that one sample leaves. That is v⁺ = F v, plus noise of covariance
Q. The measurements are H v, some of y, plus noise of covariance R. The Riccati recursion gives the
gain K of each sample in turn:

    P ← F P Fᵀ + Q        K = P Hᵀ (H P Hᵀ + R)⁻¹        P ← P − K H P

(Anderson and Moore, Optimal Filtering, chapter 3). A curved plant's true C differs from the mean
one by some ΔC, which adds ΔC times the state's error to each residual. So R also holds the variance
of that product, trace(cov(ΔC) P). It keeps the first gains, which are taken while P is large, from
overshooting where the curve is steep.

R is diagonal, and Q = G Gᵀ, where G has a column for each independent noise. With σ a target's RMS
error in the model, and the three logarithms of `Noise`, each variance is:

    of a measurement         exp(measurement) σ²
    added to an offset       exp(offset) σ² (1 − ρ²), which keeps its variance at exp(offset) σ²
    added to a newest s      exp(state) (η Δ)²

Δ is the RMS change of that s in one step, and η the largest σ as a share of its target's spread. So
each step is taken to be as wrong, in proportion, as the model's outputs are. Noise on an offset, or
on a target that is fed back, also moves that target's y.

A run knows no inputs from before its first sample, and takes them to have been steady. Until the
plant's dead time has passed, the filter therefore corrects a response to inputs that may be wrong.
For that long, every sample adds the covariance of the start to the newest values in P. The state
then just follows the measurements, and the filter starts afresh when the inputs are known.

The noise levels are not known, so `Noise` is searched for on real runs. Unlike a search over the
gains themselves, that keeps to Kalman filters, which are stable on a detectable linear plant. The
variances of the start and of the drivers' biases are not searched for. A search would inflate them
to follow the record's errors, and a bias that is wrong then builds up in a free run.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rbfpso.model import Flags, Floats, Ints
from rbfpso.model.linearised import Linear
from rbfpso.model.recurrence import compiled

# Samples before a driver's bias is estimated. A warm-up is too short to find it, and a free run
# would add up the error.
BIAS_DELAY = 50

_OWN_SHARE = 0.25  # of a target's variance: if the others leave less open, it only repeats them
_STAGE_GROWTH = 1.5  # a late gain falls as 1 / count, so within a stage it errs by a fifth at most


class Noise(NamedTuple):
    """Natural logarithms, so that a search may move each freely.

    The variances are multiples of the model's own mean square error, carried to each quantity.
    """

    measurement: float = -2.0  # R
    offset: float = -1.0  # the variance of a target's offset
    state: float = -3.0  # what each step adds to each fed-back value


@dataclass(frozen=True)
class Sensors:
    """The targets that are measured together, every `gap` samples. Arrays have one entry each."""

    targets: Ints
    gap: int
    errors: Floats  # the RMS of the model's errors
    spreads: Floats  # the standard deviations of the targets themselves
    persistences: Floats  # ρ
    restart: int  # the measurements within the dead time, after which the filter starts again


def stage_starts(states: int, measurements: int, restart: int = 0) -> Ints:
    """Each measurement has its own gain until every state has had two; then stages lengthen.

    One stage serves for the dead time, up to the count `restart`.
    """
    if restart:
        return np.union1d([0, 1], restart + stage_starts(states, measurements))
    starts = list(range(2 * states + 2))
    while starts[-1] * _STAGE_GROWTH < measurements:
        starts.append(int(np.ceil(starts[-1] * _STAGE_GROWTH)))
    return np.array(starts, np.intp)


def gains(plant: Linear, sensors: Sensors, noise: Noise, biases: Floats, starts: Ints) -> Floats:
    """[1 + stages, measured targets, s + e + o]: the gain of the start, then of each stage.

    `biases`, [drivers], are the standard deviations of e. The stages begin at the counts `starts`.
    """
    # The places in v of s, e and y, and of the sensors' own offsets and predictions.
    (entries, drivers), targets = plant.b.shape, len(plant.c)
    s, e = slice(0, entries), slice(entries, entries + drivers)
    y, size = slice(e.stop + targets, None), e.stop + 2 * targets
    offsets, measured = e.stop + sensors.targets, y.start + sensors.targets
    level, unit = Noise(*np.exp(noise)), np.eye(size)

    f = np.zeros((size, size))
    f[s, s], f[s, e], f[y, s], f[y, e] = plant.a, plant.b, plant.c, plant.d
    f[e, e] = np.eye(drivers)
    f[offsets, offsets] = f[measured, offsets] = sensors.persistences

    # Each column of `sources` is what one independent noise adds to v in a step.
    error_share = (sensors.errors / sensors.spreads).max()
    newest = np.array([lag == 1 for _, lag in plant.entries], bool)
    on_states = unit[:, s].copy()
    on_states[y] = plant.is_target
    offset_variances = level.offset * sensors.errors**2
    renewed = np.sqrt(offset_variances * (1 - sensors.persistences**2))
    of_states = on_states * newest * plant.step_sizes * error_share * np.sqrt(level.state)
    sources = np.hstack([of_states, (unit[:, offsets] + unit[:, measured]) * renewed])

    # P before the first step.
    first = np.zeros((size, size))
    first[s, s] = plant.start_covariance
    first[offsets, offsets] = offset_variances
    # What P gains beside Q, at each sample of each stage.
    ends = np.append(starts[1:], np.ceil(starts[-1] * _STAGE_GROWTH)).astype(np.intp)
    arrivals = np.zeros((len(starts), size, size))
    arrivals[starts <= sensors.restart] = f @ first @ f.T
    older = np.flatnonzero(~newest)  # these are only shifted, so no input can make them less sure
    arrivals[1:, older] = arrivals[1:, :, older] = 0
    arrivals[0] += sources @ sources.T
    # The biases e join P once, with the first stage after `BIAS_DELAY` samples. By then they have
    # moved the state, which is a mean over those samples, by as much as they do in half of them.
    biased = np.linalg.matrix_power(f, BIAS_DELAY // 2)[:, e] * biases
    first_biased = np.searchsorted((starts - sensors.restart) * sensors.gap, BIAS_DELAY)
    transition, added = _over(sensors.gap, f, sources @ sources.T)
    heeded = _heeded_first(plant, sensors)
    table = _riccati(
        arrivals,
        transition,
        added,
        biased @ biased.T,
        int(first_biased),
        measured,
        level.measurement * sensors.errors**2,
        plant.c_covariances[sensors.targets],
        heeded,
        ends,
    )

    start = np.zeros((1, len(measured), size))
    start[0, heeded, s] = _start_gain(plant, sensors.targets[heeded], sensors.errors[heeded])
    return np.vstack([start, table])[:, :, : y.start]


def _start_gain(plant: Linear, targets: Ints, errors: Floats) -> Floats:
    """[targets, s]: half of the regression of s on these targets.

    `recurrence.start` applies it `START_ROUNDS` times, with a fresh prediction for each. A half
    step then converges wherever the plant's slope is under four times its mean.
    """
    c = plant.c[targets]
    with_states = c @ plant.start_covariance
    of_targets = with_states @ c.T + np.diag(errors**2)
    return np.linalg.solve(of_targets, with_states) / 2


def _heeded_first(plant: Linear, sensors: Sensors) -> Flags:
    """[measured targets]: whether the first sample's value of each is used.

    They are taken in turn, the best modelled first. One is skipped if those before it already
    explain most of its variance.

    A first value may be a mere guess, at odds with another target that tells of the same state, as
    a cell's charge and its voltage do. To meet both would hide the conflict in some slow state, for
    as long as that takes to decay. Left as a residual, it is soon corrected.
    """
    c = plant.c[sensors.targets]
    covariance = c @ plant.start_covariance @ c.T + np.diag(sensors.errors**2)
    prior, heeded = np.diag(covariance).copy(), np.zeros(len(c), bool)
    for k in np.argsort(sensors.errors / sensors.spreads):
        heeded[k] = covariance[k, k] >= _OWN_SHARE * prior[k]
        if heeded[k]:
            covariance -= np.outer(covariance[k], covariance[k]) / covariance[k, k]
    return heeded


def _over(steps: int, f: Floats, q: Floats) -> tuple[Floats, Floats]:
    """F and Q of so many steps together, by repeated squaring."""
    transition, added = np.eye(len(f)), np.zeros_like(q)
    while steps:
        if steps % 2:
            transition, added = f @ transition, f @ added @ f.T + q
        f, q, steps = f @ f, f @ q @ f.T + q, steps // 2
    return transition, added


@compiled
def _riccati(
    arrivals: Floats,
    f: Floats,
    q: Floats,
    of_biases: Floats,
    first_biased: int,
    measured: Ints,
    r: Floats,
    c_covariances: Floats,
    heeded: Flags,
    ends: Ints,
) -> Floats:
    """[stages, measured, v]: the mean gain up to each of `ends`.

    P begins at 0. Before each measurement it gains that stage's `arrivals`, [stages, v, v], and as
    the stage `first_biased` begins it gains `of_biases`. The first stage, which is the first
    sample, takes only the measurements that are `heeded`.
    """
    p = np.zeros_like(q)
    size, entries, count = len(p), c_covariances.shape[1], 0
    table, gain = np.zeros((len(ends), len(r), size)), np.zeros((len(r), size))
    column, half, moved = np.empty(size), np.empty_like(p), np.empty_like(p)
    for stage in range(len(ends)):
        length = ends[stage] - count
        if stage == first_biased:
            p += of_biases
        for _ in range(length):
            p += arrivals[stage]
            # R is diagonal, so the measurements can be taken in turn, with no inverse. Each one's
            # residual is what the earlier corrections left of it, which changes their gains too.
            for m in range(len(r)):
                variance = max(p[measured[m], measured[m]], 0.0) + r[m]
                for i in range(entries):
                    for j in range(entries):
                        variance += c_covariances[m, i, j] * p[i, j]
                variance = variance if stage or heeded[m] else np.inf
                for i in range(size):
                    column[i] = p[measured[m], i]
                for i in range(size):
                    gain[m, i] = column[i] / variance
                    for j in range(size):
                        p[i, j] -= gain[m, i] * column[j]
                for earlier in range(m):
                    met = gain[earlier, measured[m]]
                    for i in range(size):
                        gain[earlier, i] -= gain[m, i] * met
            for m in range(len(r)):
                for i in range(size):
                    table[stage, m, i] += gain[m, i] / length
            np.dot(np.dot(f, p, half), f.T, moved)
            for i in range(size):
                for j in range(size):
                    p[i, j] = (moved[i, j] + moved[j, i]) / 2 + q[i, j]
        count += length
    return table
