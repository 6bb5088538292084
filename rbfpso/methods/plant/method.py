"""`auto` for a plant: families of models compete on free runs that their fits never saw.

1. Each family searches once or more for each fold, from nothing, without that fold's stretches.
2. Each family up to each size is a tier, and `tiers.py` gives its error on the held-out stretches.
3. The cheapest tier that is not measurably worse than the best one wins, as in every contest.
4. That tier's winners are fitted to every row, and the one that then runs best, when it is started
   as a user would start it, is the model.

The error that is reported is that of step 2, with an allowance for new inputs from `spread.py`.
After a step test, that allowance is most of the error, so it counts in step 3 as well.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from rbfpso.errors import NoRoomError
from rbfpso.fit.plan import Plan
from rbfpso.fit.runs import mean_square
from rbfpso.methods.contest import NEGLIGIBLE, Entry, most_accurate, winner
from rbfpso.methods.contract import Progress, first_to_reach, size_point
from rbfpso.methods.parallel import run_all
from rbfpso.methods.plant.checks import FOLDS
from rbfpso.methods.plant.family import Candidate, Family, Size
from rbfpso.methods.plant.record import Record
from rbfpso.methods.plant.spread import NewRun
from rbfpso.methods.plant.tiers import Tier, penalised, stretch_weights
from rbfpso.model import MAX_CONDITION, Floats, Model, SizePoint

Pools = dict[Family, list[Candidate]]

_CLEARLY = 0.9  # of the mean's error: a smaller gain may be chance, and seldom lasts on later data
# The spread may at most double the held-out RMSE. Made-up inputs can be ones that the plant never
# gets, such as a current and a voltage that contradict each other, and any models part on those.
_MOST_VARIANCE = 3.0
_SEARCH_SHARE = 0.8  # of the progress bar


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

    def no_better_than(self, rmse: Floats) -> Self:
        """With the chosen model's error at least this. The others' errors grow by as much."""
        added = np.maximum(rmse**2 - self.rmse**2, 0)

        def grown(error: ArrayLike) -> Floats:
            return np.sqrt(np.square(error) + added)

        return replace(
            self,
            rmse=grown(self.rmse),
            linear_rmse=grown(self.linear_rmse),
            mean_rmse=grown(self.mean_rmse),
            sizes=tuple(replace(s, rmse=tuple(grown(s.rmse).tolist())) for s in self.sizes),
        )


@dataclass(frozen=True, eq=False)
class PlantContest:
    record: Record
    plan: Plan
    mean: Family  # of the mean alone
    families: Sequence[Family]
    states: int | None  # the number that was asked for
    wrong_signs: Callable[[Model], list[str]]  # the drivers whose gains break what was asked for
    goal: Floats | None  # [outputs]: an RMSE that is good enough
    optimism: Mapping[str, float]  # by driver: a factor of the mean square error, for reading it

    def run(self, jobs: int | None, progress: Progress) -> Outcome:
        pools = self._searched(jobs, progress)
        checks = self.record.checks
        weights = stretch_weights([each for pool in pools.values() for each in pool], checks)
        mean = Tier(self.mean, pools[self.mean], checks, weights)
        tier, tiers, overruled = self._best_allowed(pools, weights)
        beats_the_mean = clearly_less(tier.rmse, mean.rmse)
        if not beats_the_mean and all(map(self._is_eligible, mean.winners)):
            tier = mean
        chosen = self._refitted(tier)
        progress(1.0)

        # The figures all get the chosen model's allowance, so that they can still be compared.
        allowance = self._allowance(chosen, tier)

        def expected(each: Tier) -> Floats:
            return np.sqrt(each.rmse**2 + allowance)

        linear = tier
        if chosen.size.curved or tier is mean:
            linear = self._most_accurate(self._tiers(pools, weights, lambda c: not c.size.curved))
        sizes = {
            size: size_point(best.largest.model, expected(best))
            for size, best in self._best_of_each_size(tiers).items()
        }
        sizes[chosen.size] = size_point(chosen.model, expected(tier))
        return Outcome(
            chosen,
            tier.family,
            tier.winners,
            expected(tier),
            expected(linear),
            expected(mean),
            beats_the_mean,
            tuple(sizes[size] for size in sorted(sizes)),
            overruled,
        )

    def _searched(self, jobs: int | None, progress: Progress) -> Pools:
        searches = [(f, search) for f in (*self.families, self.mean) for search in f.searches()]
        results = run_all(
            [search for _, search in searches], jobs, lambda done: progress(_SEARCH_SHARE * done)
        )
        pools: Pools = {}
        for (family, _), candidates in zip(searches, results, strict=True):
            pools.setdefault(family, []).extend(candidates)
        return pools

    def _best_allowed(self, pools: Pools, weights: Floats) -> tuple[Tier, list[Tier], list[str]]:
        """The winning tier, all of them, and the drivers whose signs ruled a winner out.

        Signs are slow to check, so only a candidate that would win is asked for them.
        """
        kept = {each for pool in pools.values() for each in pool if self._is_eligible(each)}
        overruled: list[str] = []
        while tiers := self._tiers(pools, weights, kept.__contains__):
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

    def _tiers(
        self, pools: Pools, weights: Floats, keep: Callable[[Candidate], bool]
    ) -> list[Tier]:
        tiers = []
        for family, pool in pools.items():
            kept, own = list(filter(keep, pool)), []
            for size in sorted({candidate.size for candidate in kept}):
                within = [candidate for candidate in kept if candidate.size <= size]
                if len({candidate.fold for candidate in within}) == FOLDS:
                    own.append(Tier(family, within, self.record.checks, weights))
            tiers += [tier for tier in own if tier is own[0] or tier.is_confirmed]
        return tiers

    def _chosen(self, tiers: list[Tier]) -> Tier:
        entries = [self._entry(tier) for tier in tiers]
        if self.goal is None:
            return winner(entries).candidate
        tiers = [entry.candidate for entry in sorted(entries, key=lambda entry: entry.cost)]
        return tiers[first_to_reach(np.array([tier.rmse for tier in tiers]), self.goal)]

    def _refitted(self, tier: Tier) -> Candidate:
        """A refit can break a limit, or run worse. The winners as they are stand in for it then."""
        winners = sorted(tier.winners, key=lambda each: penalised(each.error, each.model))
        scores = {}
        for rival in [*filter(self._is_allowed, tier.family.refitted(winners)), *winners]:
            for shipped in tier.family.as_shipped(rival):
                # A few starts of an observer are partly luck, so the exact ones count as much.
                error = (rival.error + shipped.error) / 2
                # Users expect a steady start, so any other has to be measurably better.
                error *= 1 if shipped.steady else 1 + NEGLIGIBLE
                finalist = replace(rival, steady=shipped.steady)
                scores[finalist] = penalised(error, rival.model, fitted=True)
        return min(scores, key=scores.__getitem__)

    def _allowance(self, chosen: Candidate, tier: Tier) -> Floats:
        """[outputs]: what a new run adds to the mean square error of the held-out stretches."""
        # A refit cannot be expected to do better on new rows than on those that it has seen.
        fitted = mean_square(chosen.squares) * self.record.checks.scales**2
        allowance = np.maximum(fitted - tier.rmse**2, 0)
        if self._new_run is None:
            return allowance
        most = np.inf if self._new_run.has_new_levels else _MOST_VARIANCE * tier.rmse**2
        return allowance + np.minimum(self._new_run.variance(tier.winners), most)

    @cached_property
    def _new_run(self) -> NewRun | None:
        """None with a horizon, whose runs restart from measurements, or with a validation file."""
        needed = self.record.horizon is None and self.record.rows_for.validation is None
        return NewRun.like(self.record) if needed else None

    def _entry(self, tier: Tier) -> Entry[Tier]:
        """After a step test, a tier also pays for how far its fits part at new levels."""
        entry = tier.entry(self.plan, self.optimism)
        if self._new_run is None or not self._new_run.has_new_levels:
            return entry
        variance = self._new_run.variance(tier.winners) / self.record.checks.scales**2
        return replace(entry, squares=entry.squares + variance.mean())

    def _most_accurate(self, tiers: list[Tier]) -> Tier:
        return most_accurate([self._entry(tier) for tier in tiers]).candidate

    def _best_of_each_size(self, tiers: list[Tier]) -> dict[Size, Tier]:
        by_size: dict[Size, list[Tier]] = {}
        for tier in tiers:
            by_size.setdefault(tier.largest.size, []).append(tier)
        return {size: self._most_accurate(own) for size, own in by_size.items()}


def clearly_less(rmse: Floats, of_the_mean: Floats) -> bool:
    """Whether a model clearly beats the mean, for some target."""
    return bool((rmse < _CLEARLY * of_the_mean).any())
