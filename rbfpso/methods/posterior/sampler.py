"""Sequential Monte Carlo: moving a population of particles from the prior to the posterior.

At power β, the particles follow prior · likelihoodᵝ. Raising β by δ weights each by likelihoodᵟ,
and the means of those weights multiply up to the evidence (Del Moral, Doucet and Jasra,
Sequential Monte Carlo Samplers, 2006). Particles are [particles, columns, VARIABLES].
"""

import numpy as np
from scipy.special import logsumexp, softmax

from rbfpso.methods.posterior.gaussian_process import Points, Processes
from rbfpso.methods.posterior.prior import VARIABLES
from rbfpso.model import Floats

_FIRST_POINTS = 32  # each later stage doubles the points
_FIRST_STEPS, _LATER_STEPS = 70, 24  # a later stage starts near its posterior, and costs more
_WORK = 4e4  # kernel entries a step, which sets the number of particles
_FEWEST, _MOST = 12, 80  # particles in a stage
_DRAWN = 400  # particles from the prior, which cost only one step
_KEPT = 10  # particles: each one slows every prediction
_LONGEST_MOVE, _SHORTEST_MOVE = 2.5, 0.25  # deviations of the prior: to another mode, or within one


def posterior(points: Points, rng: np.random.Generator) -> tuple[Floats, float]:
    """Particles drawn from the posterior, and the log of the evidence.

    The points come in by stages, so most of the searching is done on small matrices. In a stage,
    the likelihood of its new points is raised from the power 0 to 1. Each step resamples the
    particles and offers each a Metropolis move.
    """
    columns, total = points.values.shape
    particles = rng.normal(size=(_DRAWN, columns, VARIABLES))
    doublings = max(0, round(np.log2(total / _FIRST_POINTS)))
    seen, evidence = 0, 0.0
    for count in np.ceil(total / 2.0 ** np.arange(doublings, -1, -1)).astype(int).tolist():
        stage, population = points.first(count), int(np.clip(_WORK / count**2, _FEWEST, _MOST))
        powers = np.linspace(0, 1, 1 + (_LATER_STEPS if seen else _FIRST_STEPS))
        scores = _scores(particles, stage, seen)
        for power, rise in zip(powers[1:], np.diff(powers), strict=True):
            gain = logsumexp(rise * scores[:, 1])
            evidence += gain - np.log(len(scores))
            shares = softmax(rise * scores[:, 1])
            places = (rng.random() + np.arange(population)) / population
            picks = np.searchsorted(shares[:-1].cumsum(), places)
            particles, scores = particles[picks], scores[picks]
            trials = _scores(moved := _moved(particles, rng), stage, seen)
            taken = (trials - scores) @ [1, power] > -rng.exponential(size=population)
            particles[taken], scores[taken] = moved[taken], trials[taken]
        seen = count
    return particles[:: -(-len(particles) // _KEPT)], evidence


def _scores(particles: Floats, points: Points, seen: int) -> Floats:
    """[particles, 2]: the log of the prior times the seen points' likelihood; that of the rest."""
    each = Processes(particles, points).log_likelihoods()
    prior = -np.square(particles).sum(axis=(1, 2)) / 2
    return np.column_stack([prior + each[:, :seen].sum(axis=1), each[:, seen:].sum(axis=1)])


def _moved(particles: Floats, rng: np.random.Generator) -> Floats:
    """A symmetric move. Each particle draws its length, and the share of its variables to move."""
    reach, share = rng.random((2, len(particles), 1, 1))
    lengths = _LONGEST_MOVE * (_SHORTEST_MOVE / _LONGEST_MOVE) ** reach
    moving = rng.random(particles.shape) < share
    return particles + moving * lengths * rng.normal(size=particles.shape)
