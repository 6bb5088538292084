"""Plants that read their own delayed outputs, fitted on their runs by the engine of tables.

The starts differ in much, since such a fit has many local minima. Each is fitted on short runs,
which are easier than whole ones. The final refit weighs both kinds of run.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import compress

import numpy as np

from rbfpso.fit.draft import Draft
from rbfpso.fit.plan import Plan, Settings
from rbfpso.fit.runs import Blend, LagSpace, RunErrors
from rbfpso.fit.training_set import Rows
from rbfpso.methods.auto.final_refit import final_refit
from rbfpso.methods.auto.starts import LINEAR, Size, run_starts
from rbfpso.methods.plant.checks import FOLDS
from rbfpso.methods.plant.family import Candidate, Family, Search
from rbfpso.methods.plant.record import Record
from rbfpso.methods.plant.search import FEW_STEPS, STEPS, RunSearch
from rbfpso.model import Model

SETTINGS = Settings(
    bell="gaussian",
    degree=2,  # a flow times a temperature is the commonest nonlinearity
    new_monomials=8,
    least_gain=8.0,  # each lag is the best of many, so it must promise more than a table's input
    strictness=1.5,  # and gain more
    starts=8,
    patience=2,
    progress=0.9,
    worth=5e-4,
    effort=0,  # these three retune a model many times, which takes too long on runs
    overshoot=0,
    trades=0,
)

_WORK = 18_000  # starts x values, beyond which there is one start for each fold
_SPACINGS = (8, 4, 2, 1)  # between an output's lags; a wide one resists noise and rounding
_HORIZONS = ((0.4, 64), (2.0, 256), (0.1, 32))  # in time scales, and the least in steps
_LEAST_COUNT = 150.0  # of independent errors: the structure is settled, so the priors can ease
_WHITE = 0.1  # errors that count for this share of their number are taken for noise
_LEAST_SHORT = 0.1  # the least weight of short runs


@dataclass(frozen=True, eq=False)
class LaggedFamily(Family):
    """With `choosing`, a model keeps only the lags that it uses. `leeway` is as for `finish`."""

    record: Record
    plan: Plan
    choosing: bool
    leeway: bool
    rng: np.random.Generator

    @cached_property
    def space(self) -> LagSpace:
        return LagSpace.standardising(self.record.sample)

    def searches(self) -> list[Search]:
        record, space = self.record, self.space
        most = self.plan.settings.starts if self.plan.sizes[-1] else 0  # linear fits mostly agree
        count = max(min(_WORK // record.sample.rows.y.size, most) // FOLDS, 1) * FOLDS
        spacings = [
            s for s in _SPACINGS if s == 1 or (self.choosing and 4 * s <= record.time_scale)
        ]
        delays, searches = np.array([lag.delay for lag in space.lags]), []
        for start, rng in enumerate(self.rng.spawn(count)):
            turn, place = divmod(start + start // FOLDS, len(spacings))
            rows = record.sample.rows.take(~record.held(start % FOLDS))
            search = RunSearch.on(self.plan, RunErrors(space, rows, self._short(turn + place)), rng)
            search.offered = (space.sources < 0) | ((delays - 1) % spacings[place] == 0)
            search.order = 1 if start % 3 == 1 else 2  # pruning cannot find a lower order
            searches.append(partial(self._candidates, search, start % FOLDS))
        return list(searches)

    def _candidates(self, search: RunSearch, fold: int) -> list[Candidate]:
        (start,) = run_starts([(search, lambda draft: np.zeros(0))], 1, lambda share: None)
        return [
            self._scored(self.space.model(fit.draft), (size, fit.draft), fold)
            for size, fit in start.fits.items()
            if size >= LINEAR
        ]

    def refitted(self, rivals: Sequence[Candidate]) -> list[Candidate]:
        """The best of them on the sample, reshaped there, and then tuned on the whole record."""
        record, drafts = self.record, defaultdict(list)
        for size, draft in (rival.form for rival in rivals):
            drafts[size].append(draft)
        first = rivals[0].form[1]
        search = self._blended(self.space, record.sample.rows, first)
        noise = search.tune(first, 0).expected_error
        size, fit = final_refit(search, drafts, noise, noise / search.errors.count, self.leeway)

        found = [self._on_every_row(size, fit.draft)]
        if len(record.sample) == len(record.origins):  # on few rows, new parts may only fit noise
            found.append(self._on_every_row(*rivals[0].form))
        return found

    def _on_every_row(self, size: Size, draft: Draft) -> Candidate:
        record, used = self.record, self.space.model(draft).network.used_inputs
        if not (self.choosing and used.any()):
            used = np.ones_like(used)
        data = record.rows_for(record.timeline, list(compress(record.lags, used)))  # more rows
        space, draft = self.space.narrowed(data, used, draft)
        search = self._blended(space, data.rows, draft)
        steps = FEW_STEPS if len(record.sample) < len(record.origins) else 4 * STEPS
        fit = search.polish(draft, steps, search.tune(draft, 0))
        return self._scored(search.model(fit), (size, fit.draft), None)

    def _scored(self, model: Model, form: tuple[Size, Draft], fold: int | None) -> Candidate:
        narrow = without_unused_lags(model)
        squares = self.record.checks.of_lags(narrow)
        return Candidate(narrow if self.choosing else model, squares, form, fold)

    def _blended(self, space: LagSpace, rows: Rows, draft: Draft) -> RunSearch:
        """On whole runs, and on short ones that keep the model right locally.

        Each kind has as much say as it has independent errors, for a model like `draft`.
        """
        horizon = self.record.horizon
        whole, local = (RunErrors(space, rows, each) for each in (horizon, self._short()))
        need = 1.0  # for short runs, which resist drift and the noise that a run starts from
        if not draft.nodes and horizon is None:
            free = replace(whole)
            memory, measured = free.free_starts(draft), free.count
            free.recount(draft, 0)
            if free.count > _WHITE * measured:  # noise is all that is left
                whole, need = free, float(np.clip(memory, _LEAST_SHORT, 1))
        for runs in (whole, local):
            runs.recount(draft, _LEAST_COUNT)
        say = whole.count / (need * local.count)
        parts = [(1.0, local), (say * local.sse(draft) / whole.sse(draft), whole)]
        blend = Blend(parts, whole.count + need * local.count)
        return RunSearch.on(self.plan, local, self.rng, blend)

    def _short(self, kind: int = 0) -> int:
        """A horizon for runs that are easier to fit than whole ones."""
        scales, least = _HORIZONS[kind % len(_HORIZONS)]
        return self.record.horizon or max(int(scales * self.record.time_scale), least)


def without_unused_lags(model: Model) -> Model:
    """The same function of fewer inputs. A model that reads none keeps its first."""
    assert model.dynamics is not None
    network, used = model.network, model.network.used_inputs.copy()
    used[0] |= not used.any()
    if used.all() or network.derived:
        return model
    places = (used.cumsum() - 1).tolist()
    network = replace(
        network, monomials=tuple(tuple(places[i] for i in m) for m in network.monomials)
    )
    if network.projection is not None:
        network = replace(network, projection=network.projection[:, used])
    else:
        network = replace(network, centres=network.centres[:, used], widths=network.widths[:, used])
    dynamics = replace(model.dynamics, lags=tuple(compress(model.dynamics.lags, used)))
    inputs = tuple(compress(model.inputs, used))
    return replace(model, inputs=inputs, network=network, dynamics=dynamics)
