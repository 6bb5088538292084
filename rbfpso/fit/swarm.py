"""Particle swarm minimisation over a box.

Each particle has a position x and a velocity v, and remembers its own best position. At each update

    v ← w v + c₁ r₁ (own best − x) + c₂ r₂ (the swarm's best − x),    x ← x + v,

with r₁ and r₂ uniform from 0 to 1. c₁ falls and c₂ rises as the search goes on. The constants, and
the equation numbers in the comments, are those of Deng, Li, Irwin and Fei, "Two-stage RBF network
construction based on particle swarm optimization" (2011). The mutation is that of Ji and others.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from rbfpso.model import Floats

CostFunction = Callable[[Floats], Floats]  # [particles, dimensions] -> [particles]

_INERTIA = 0.8  # w
_WEAK_PULL, _STRONG_PULL = 0.5, 2.5  # the ends between which c₁ and c₂ move
_STALLED = 1e-6  # of the speed limit
_KICK = 0.1  # of the speed limit, at most


@dataclass(frozen=True, eq=False)
class Found:
    """The best position, and the best cost at the start and after each update."""

    position: Floats
    history: Floats


@dataclass(frozen=True)
class Swarm:
    """`mutation` is the chance that a component of the best position's clone mutates."""

    particles: int = 15
    updates: int = 20
    mutation: float = 0.0

    def resized(self, particles: int | None, updates: int | None) -> "Swarm":
        """With those that the user gave."""
        return Swarm(particles or self.particles, updates or self.updates, self.mutation)

    def minimise(
        self, cost: CostFunction, start: Floats, low: Floats, high: Floats, rng: np.random.Generator
    ) -> Found:
        """Search from `start`, [particles, dimensions]. Each call of `cost` scores them all."""
        # The swarm flies in the cube ±1, where the speed limit of half the box (11) is 1 too.
        middle, half = (high + low) / 2, (high - low) / 2

        def score(points: Floats) -> Floats:
            return cost(middle + half * points)

        position = _within_one((start - middle) / half)
        velocity = rng.uniform(-1, 1, position.shape)
        own_best, own_cost = position.copy(), score(position).copy()
        history = [own_cost.min()]
        for update in range(1, self.updates + 1):
            elapsed = update / self.updates
            to_own, to_leader = own_best - position, own_best[own_cost.argmin()] - position
            velocity = next_velocity(velocity, to_own, to_leader, elapsed, rng)
            position = _within_one(position + velocity)  # (6, 9, 10)
            costs = score(position)
            better = costs < own_cost
            np.copyto(own_best, position, where=better[:, None])
            np.copyto(own_cost, costs, where=better)
            leader = own_cost.argmin()
            if self.mutation:
                clone = mutated(own_best[leader], self.mutation, elapsed, rng)
                changed = (clone != own_best[leader]).any()
                if changed and (clone_cost := score(clone[None])[0]) < own_cost[leader]:
                    own_best[leader], own_cost[leader] = clone, clone_cost
            history.append(own_cost[leader])
        return Found(middle + half * own_best[own_cost.argmin()], np.array(history))


def next_velocity(
    velocity: Floats, to_own: Floats, to_leader: Floats, elapsed: float, rng: np.random.Generator
) -> Floats:
    """The pull passes from a particle's own best to the swarm's as `elapsed` goes from 0 to 1."""
    shift = (_STRONG_PULL - _WEAK_PULL) * elapsed
    own, social = rng.random((2, *velocity.shape))
    velocity = _INERTIA * velocity
    velocity += (_STRONG_PULL - shift) * own * to_own  # (5, 7)
    velocity += (_WEAK_PULL + shift) * social * to_leader  # (5, 8)
    stalled = np.abs(velocity) < _STALLED
    if count := np.count_nonzero(stalled):
        velocity[stalled] = rng.uniform(-_KICK, _KICK, count)  # (14)
    return _within_one(velocity)  # (12, 13)


def mutated(position: Floats, chance: float, elapsed: float, rng: np.random.Generator) -> Floats:
    """Ji's equations 1 and 2: a step towards either wall, which dwindles as the search ends."""
    pick, side, r = rng.random((3, len(position)))
    wall = np.where(side <= 0.5, 1.0, -1.0)
    step = (wall - position) * (1 - r ** ((1 - elapsed) ** 5))
    return np.where(pick < chance, position + step, position)


def _within_one(values: Floats) -> Floats:
    """Clip in place; np.clip costs several times as much on arrays this small."""
    return np.minimum(np.maximum(values, -1.0, out=values), 1.0, out=values)
