"""`auto` for a plant: families of models compete on free runs that their fits never saw.

1. Each family searches once or more for each fold, from nothing, without that fold's stretches.
2. A tier is one family up to one size. In each fold, its winner is the candidate that runs best on
   the stretches that were held out. Those runs, joined over the folds, are the tier's entry.
3. The contest takes the cheapest tier that is not measurably worse than the best.
4. That tier's winners are fitted to every row, and the one that then runs best is the model.

The error that is reported is that of step 2, with each winner picked on one of its fold's stretches
and scored on the other. The best of many on the same rows would look better than it is.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rbfpso.errors import NoRoomError
from rbfpso.fit.plan import Plan
from rbfpso.fit.runs import mean_square
from rbfpso.methods import contest
from rbfpso.methods.contract import Progress, first_to_reach, size_point
from rbfpso.methods.parallel import run_all
from rbfpso.methods.plant.checks import FOLDS, STRETCHES, Checks
from rbfpso.methods.plant.family import Candidate, Family
from rbfpso.model import MAX_CONDITION, Flags, Floats, Model, SizePoint, State

Pools = dict[Family, list[Candidate]]

_PARAMETER_PRICE = 1.006  # the factor of the mean square error that each has to take off
_CLEARLY = 0.9  # of the mean's error: a smaller gain may be chance, and seldom lasts on later data
_SEARCH_SHARE = 0.8  # of the progress bar


@dataclass(frozen=True, eq=False)
class Tier:
    """The candidates of one family up to one size. Every fold has some."""

    family: Family
    candidates: Sequence[Candidate]
    checks: Checks

    @cached_property
    def winners(self) -> list[Candidate]:
        return [self._winner(fold, self.checks.unseen(fold)) for fold in range(FOLDS)]

    @property
    def largest(self) -> Candidate:
        return max(self.winners, key=lambda each: each.size)

    @property
    def is_confirmed(self) -> bool:
        """Whether two folds agree on its largest size. What only one fold wants may be chance."""
        return sum(each.size == self.largest.size for each in self.winners) > 1

    @cached_property
    def squares(self) -> Floats:
        """[rows, outputs]: each check's, by the winners that had not seen it."""
        return _joined([(each, self.checks.unseen(k)) for k, each in enumerate(self.winners)])

    @cached_property
    def nested_squares(self) -> Floats:
        """The same, with each winner picked on one of its stretches and scored on the other."""
        parts, early = [], self.checks.stretches < STRETCHES // 2
        for fold in range(FOLDS):
            halves = self.checks.unseen(fold) & early, self.checks.unseen(fold) & ~early
            for picking, scored in (halves, halves[::-1]):
                parts.append((self._winner(fold, picking if picking.any() else scored), scored))
        return _joined(parts)

    @property
    def rmse(self) -> Floats:
        """[outputs], in the user's units."""
        return np.sqrt(mean_square(self.nested_squares)) * self.checks.scales

    def entry(self, plan: Plan, optimism: Mapping[str, float]) -> contest.Entry["Tier"]:
        """The best of many flatters a tier, and a pick from half the rows wrongs it. Both count."""
        squares = (self.squares + self.nested_squares) / 2
        squares = squares[np.isfinite(squares).any(axis=1)]
        rarity = len(squares) / np.maximum(np.isfinite(squares).sum(axis=0), 1)  # of each target
        cost = float(np.mean([plan.cost(each.model) for each in self.winners]))
        read = [{lag.column for lag in State(each.model).lags_in_use} for each in self.winners]
        factor = np.mean([math.prod(optimism.get(name, 1.0) for name in sorted(r)) for r in read])
        return contest.Entry(self, factor * np.nan_to_num(squares * rarity).mean(axis=1), cost)

    def _winner(self, fold: int, rows: Flags) -> Candidate:
        own = [each for each in self.candidates if each.fold == fold]
        places = np.flatnonzero(rows)
        return min(own, key=lambda c: _priced(mean_square(c.squares[places]).mean(), c.model))


@dataclass(frozen=True, eq=False)
class Outcome:
    """The model, its family and its tier's winners; and held-out errors, in the user's units."""

    chosen: Candidate
    family: Family
    winners: list[Candidate]
    rmse: Floats
    linear_rmse: Floats
    mean_rmse: Floats
    beats_the_mean: bool
    sizes: tuple[SizePoint, ...]
    overruled: list[str]  # the drivers whose signs kept out a model that would have won
    notes: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Contest:
    """`mean` is the family of the mean alone. `states` is the number that was asked for."""

    checks: Checks
    plan: Plan
    mean: Family
    families: Sequence[Family]
    states: int | None
    wrong_signs: Callable[[Model], list[str]]
    goal: Floats | None
    optimism: Mapping[str, float]  # by driver: a factor of the mean square error, for reading it

    def run(self, jobs: int | None, progress: Progress) -> Outcome:
        searches = [(f, search) for f in (*self.families, self.mean) for search in f.searches()]
        results = run_all(
            [s for _, s in searches], jobs, lambda done: progress(_SEARCH_SHARE * done)
        )
        pools: Pools = {}
        for (family, _), candidates in zip(searches, results, strict=True):
            pools.setdefault(family, []).extend(candidates)

        mean = Tier(self.mean, pools[self.mean], self.checks)
        linear = self._tiers(pools, lambda candidate: not candidate.size[1])
        tier, tiers, overruled = self._best_allowed(pools)
        beats_the_mean = clearly_less(tier.rmse, mean.rmse)
        if not beats_the_mean and all(map(self._is_eligible, mean.winners)):
            tier = mean
        chosen = self._refitted(tier)
        progress(1.0)

        # A refit cannot be expected to do better on new rows than on those that it has seen.
        rmse = np.maximum(tier.rmse, np.sqrt(mean_square(chosen.squares)) * self.checks.scales)
        best_linear = self._most_accurate(linear) if chosen.size[1] or tier is mean else tier
        sizes = {
            size: size_point(t.largest.model, t.rmse) for size, t in self._by_size(tiers).items()
        }
        sizes[chosen.size] = size_point(chosen.model, rmse)
        return Outcome(
            chosen,
            tier.family,
            tier.winners,
            rmse,
            rmse if best_linear is tier else best_linear.rmse,
            mean.rmse,
            beats_the_mean,
            tuple(sizes[size] for size in sorted(sizes)),
            overruled,
        )

    def _best_allowed(self, pools: Pools) -> tuple[Tier, list[Tier], list[str]]:
        """The winning tier, all of them, and the drivers whose signs ruled a winner out.

        Signs are slow to check, so only a candidate that would win is asked for them.
        """
        kept = {each for pool in pools.values() for each in pool if self._is_eligible(each)}
        overruled: list[str] = []
        while tiers := self._tiers(pools, kept.__contains__):
            # The mean is chosen by its own rule, in `run`.
            tier = self._chosen([each for each in tiers if each.family is not self.mean] or tiers)
            wrong = {each: self.wrong_signs(each.model) for each in tier.winners}
            if not any(wrong.values()):
                return tier, tiers, overruled
            overruled = overruled or sorted({name for names in wrong.values() for name in names})
            kept -= {each for each, names in wrong.items() if names}
        if overruled:
            raise NoRoomError(f"no model of that size keeps the sign of {', '.join(overruled)}")
        if self.states:
            raise NoRoomError(
                f"no model with --states {self.states} fits this record and the limits"
            )
        raise self.plan.refusal()

    def _is_eligible(self, candidate: Candidate) -> bool:
        model = candidate.model
        sized = model.nodes in self.plan.sizes and self.states in (None, len(model.states))
        return sized and model.condition <= MAX_CONDITION and not self.plan.passed(model)

    def _is_allowed(self, candidate: Candidate) -> bool:
        return self._is_eligible(candidate) and not self.wrong_signs(candidate.model)

    def _tiers(self, pools: Pools, keep: Callable[[Candidate], bool]) -> list[Tier]:
        tiers = []
        for family, pool in pools.items():
            kept, own = list(filter(keep, pool)), []
            for size in sorted({candidate.size for candidate in kept}):
                within = [candidate for candidate in kept if candidate.size <= size]
                if len({candidate.fold for candidate in within}) == FOLDS:
                    own.append(Tier(family, within, self.checks))
            tiers += [tier for tier in own if tier is own[0] or tier.is_confirmed]
        return tiers

    def _chosen(self, tiers: list[Tier]) -> Tier:
        entries = [tier.entry(self.plan, self.optimism) for tier in tiers]
        if self.goal is None:
            return contest.winner(entries).candidate
        tiers = [entry.candidate for entry in sorted(entries, key=lambda entry: entry.cost)]
        return tiers[first_to_reach(np.array([tier.rmse for tier in tiers]), self.goal)]

    def _refitted(self, tier: Tier) -> Candidate:
        """A refit can break a limit, or run worse. The winners as they are stand in for it then."""
        winners = sorted(tier.winners, key=lambda each: _priced(each.error, each.model))
        rivals = [*filter(self._is_allowed, tier.family.refitted(winners)), *winners]
        # These errors are on rows that were fitted, so a parameter pays twice.
        return min(rivals, key=lambda c: _priced(_priced(c.error, c.model), c.model))

    def _most_accurate(self, tiers: list[Tier]) -> Tier:
        return contest.most_accurate(
            [tier.entry(self.plan, self.optimism) for tier in tiers]
        ).candidate

    def _by_size(self, tiers: list[Tier]) -> dict[tuple[int, bool], Tier]:
        """The best tier of each size."""
        sizes: dict[tuple[int, bool], list[Tier]] = {}
        for tier in tiers:
            sizes.setdefault(tier.largest.size, []).append(tier)
        return {size: self._most_accurate(own) for size, own in sizes.items()}


def clearly_less(rmse: Floats, of_the_mean: Floats) -> bool:
    """Whether a model clearly beats the mean, for some target."""
    return bool((rmse < _CLEARLY * of_the_mean).any())


def _priced(error: float, model: Model) -> float:
    """An exact fit still errs by float32's rounding, so the smaller of two such wins."""
    return float((error + 1e-12) * _PARAMETER_PRICE**model.parameters)


def _joined(parts: Sequence[tuple[Candidate, Flags]]) -> Floats:
    """[rows, outputs]: the mean squares of the candidates that are given each row, else NaN."""
    total = np.sum([np.where(rows[:, None], each.squares, 0) for each, rows in parts], axis=0)
    count = np.sum([rows for _, rows in parts], axis=0)
    return np.asarray(total / np.where(count, count, np.nan)[:, None])
