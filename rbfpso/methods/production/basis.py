"""The monomials and nodes that the units share, found by forward selection.

A basis is scored by the mixed model of `mixed.py`, summed over the targets:

    score = −2 ln likelihood + penalty · (monomials + 2 · nodes)

A part can lower it through its typical weight, or through how that weight varies among the units.
Each round ranks the candidates by `Mixed.gains`, and adds the first whose refit lowers the score.
Monomials come from those next to the basis, and a node from a particle swarm. At the end, each part
in turn is taken out and the search resumed, in case another does better in its place.

A basis is ruled out if float32 could not hold its weights, or if it holds a function that is far
larger between the set points than at them.
"""

from dataclasses import dataclass

import numpy as np

from rbfpso.errors import RbfpsoError
from rbfpso.fit.swarm import Swarm
from rbfpso.methods.production.mixed import Mixed
from rbfpso.methods.production.run import ProductionRun
from rbfpso.model import MAX_CONDITION, Floats, Monomial, Network
from rbfpso.model.tail import by_degree, divisors
from rbfpso.options import Options

Part = Monomial | Floats  # a node is its centre and the logarithms of its widths
Offer = tuple[float, list[Part]]  # the deviance that the parts may save, per monomial's penalty

_SWARM = Swarm(12, 8)  # small, since each particle is scored on every unit
_FARTHEST_CENTRE = 1.5  # of a node, in half-ranges from the middle
_FAR_UNIT = 3.0  # deviations from the typical weights, at which a unit must still suit float32
_SEARCH_ROWS = 2000  # more would only take longer


@dataclass(frozen=True)
class BasisSettings:
    """`benchmarks/production_line.py ablation` measures what most of these are worth."""

    most_weights: int = 30  # of one output: with a fingerprint and a checksum, 128 bytes
    # Two outputs share those weights, unless that would multiply their errors by more than this.
    sharing_loss: float = 2.0
    most_degree: int = 12  # a record has room for more, but float32 cannot tell them apart
    least_gain: float = 14.0  # of deviance: more than the best of many candidates gains by chance
    least_share: float = 0.02  # of the residual variance: less is not worth a word of EEPROM
    node_price: float = 2.0  # in monomials
    widest: float = 4.0  # a node, in half-ranges
    lookahead: int = 2  # degrees added at once, since an odd curve gains nothing by an even power
    # Where only the units' differences set a weight, a fit can flatten the curve at each set point
    # and pass that off as calibration. Such a function is far larger between the set points.
    most_amplification: float = 4.0
    refine: bool = True  # the first nodes were placed before the others, and may now be misplaced
    noise_threshold: float = 4.0  # the z² from which a term may make the noise uneven
    # On every mode, in noise variances: a few dozen units do not show every way to differ.
    floors: tuple[float, ...] = tuple(10.0**power for power in range(-3, 9))
    # What the modes cannot follow in a new unit is noise to it, on top of the fitted units' own.
    noise_factors: tuple[float, ...] = (1.0, 1.2, 1.5, 2.0, 3.0)


@dataclass(frozen=True, eq=False)
class SharedBasis:
    parts: list[Part]
    network: Network
    fits: list[Mixed]  # by target
    score: float  # the deviance and the parts' penalties; infinite if it cannot be relied on


class BasisSearch:
    """It starts from the best `polynomial`, which is enough to compare choices of transforms."""

    def __init__(self, run: ProductionRun, options: Options, settings: BasisSettings) -> None:
        self.run, self._sample = run, run.sample(_SEARCH_ROWS)
        self._options, self._settings = options, settings
        self._inputs, self._targets = len(run.data.inputs), len(run.data.outputs)
        self._penalty = max(settings.least_gain, settings.least_share * self._sample.real.sum())
        self._rng = np.random.default_rng(options.seed)
        # A user who sets the size may spend a whole record's worth on each target.
        self._sharing = 1 if options.max_params else min(self._targets, 2)
        self._polynomial = self._grown([], range(1))

    @property
    def score(self) -> float:
        """The polynomial's, for each row and in the user's units.

        The covariance of k weights gains about k²/2 by chance, which would favour a bent scale.
        """
        t, network = self._sample.t[:, self._sample.real], self._polynomial.network
        slopes = self.run.data.model(network).stages[2].jacobian(t).sum(axis=0)
        chance = self._targets * len(network.output_weights) ** 2 / 2
        return float(self._polynomial.score + chance + 2 * np.log(slopes).sum()) / t.shape[1]

    def best(self) -> Network:
        """The polynomial, unless nodes do better; then each part is tried against others."""
        options = self._options
        if self.run.turns.derived and options.nodes:
            raise RbfpsoError("units whose angle goes round share harmonics, so --nodes must be 0")
        most_nodes = 0 if self.run.turns.derived else options.most_nodes
        nodes = range(options.nodes or 0, most_nodes + 1)
        best = self._grown([], nodes)
        if 0 in nodes and self._polynomial.score <= best.score:
            best = self._polynomial
        if self._sharing > 1:
            sharing, self._sharing = self._sharing, 1
            larger = self._grown(best.parts, nodes)
            # The deviance of a reading is twice the logarithm of its error.
            readings = self._targets * self._sample.real.sum()
            if best.score - larger.score > 2 * readings * np.log(self._settings.sharing_loss):
                best = larger
            else:
                self._sharing = sharing
        for part in best.parts[::-1] if self._settings.refine else ():
            needed = {each for m in best.network.monomials for each in divisors(m)}
            if not (isinstance(part, tuple) and part in needed):
                rival = self._grown([other for other in best.parts if other is not part], nodes)
                best = min(best, rival, key=lambda each: each.score)
        if best.network.parameters > (options.max_params or np.inf):
            raise RbfpsoError(f"--max-params {options.max_params} is too few")
        if best.score == np.inf:
            raise RbfpsoError(f"these set points cannot pin down --nodes {options.nodes}")
        return best.network

    def _grown(self, parts: list[Part], nodes: range) -> SharedBasis:
        """With more parts, the best first, while the score falls.

        `nodes` is the range that their number must end in. Any that are still lacking come last.
        """
        best = self._fitted(parts)
        while True:
            lacking_nodes = max(nodes.start - best.network.nodes, 0)
            offers = [
                o for o in self._monomials(best) if self._has_room(best, len(o[1]), lacking_nodes)
            ]
            if best.network.nodes < nodes[-1] and (lacking_nodes or self._has_room(best, 0, 1)):
                offers.append(node := self._node(best))
            offers.sort(key=lambda offer: -offer[0])
            promising = (self._fitted(best.parts + p) for gain, p in offers if gain > self._penalty)
            if larger := next((each for each in promising if each.score < best.score), None):
                best = larger
            elif lacking_nodes:
                best = self._fitted(best.parts + node[1])
            else:
                return best

    def _has_room(self, best: SharedBasis, monomials: int, nodes: int) -> bool:
        more = (monomials + nodes) * self._targets + nodes * 2 * self._inputs
        weights = 1 + len(self.run.turns.windings) + len(best.parts) + monomials + nodes
        in_record = weights * self._sharing <= self._settings.most_weights
        return in_record and best.network.parameters + more <= (self._options.max_params or np.inf)

    def _network(self, parts: list[Part]) -> Network:
        """Its weights are yet to be fitted."""
        monomials = by_degree(part for part in parts if isinstance(part, tuple))
        if derived := self.run.turns.derived:
            ones = np.ones((1 + len(monomials), self._targets))
            return Network.polynomial(self._inputs, monomials, ones, derived)
        nodes = np.reshape([p for p in parts if not isinstance(p, tuple)], (-1, 2, self._inputs))
        weights, coefficients = (np.ones((len(each), self._targets)) for each in (nodes, monomials))
        bias, widths = np.ones(self._targets), np.exp(nodes[:, 1])
        return Network(nodes[:, 0], widths, weights, bias, monomials, coefficients)

    def _fitted(self, parts: list[Part]) -> SharedBasis:
        run, network, settings = self._sample, self._network(parts), self._settings
        basis = run.basis(network)
        fits = [Mixed.fit(basis, t, run.real.astype(float)) for t in run.t]
        size = len(network.monomials) + settings.node_price * network.nodes
        score = sum(fit.deviance for fit in fits) + self._penalty * size
        far = np.transpose([np.abs(fit.weights) + _FAR_UNIT * fit.deviations for fit in fits])
        exportable = run.data.model(network.with_output_weights(far)).condition <= MAX_CONDITION
        sound = exportable and run.set_points.amplification(network) <= settings.most_amplification
        return SharedBasis(parts, network, fits, score if sound else np.inf)

    def _monomials(self, best: SharedBasis) -> list[Offer]:
        """The next ones, each with any divisors that the basis lacks.

        Without its divisors a high power could stand in for a low one at the set points alone.
        """
        have, settings = {(), *best.network.monomials}, self._settings

        def with_divisors(m: Monomial) -> set[Monomial]:
            return {m}.union(*map(with_divisors, set(divisors(m)) - have))

        # A harmonic takes two monomials, a cosine's and a sine's.
        near, turns = set(have), self.run.turns
        lookahead = settings.lookahead * (2 if turns.derived else 1)
        for _ in range(lookahead):
            near |= {tuple(sorted((*m, i))) for m in near for i in turns.factors}
        near = set(filter(turns.allows, near))
        chains = {
            m: with_divisors(m) for m in by_degree(near - have) if len(m) <= settings.most_degree
        }
        gains = zip(chains, self._gains(best, [*chains]).tolist(), strict=True)
        return [(gain / len(chains[m]), [*by_degree(chains[m])]) for m, gain in gains]

    def _node(self, best: SharedBasis) -> Offer:
        """The best that a swarm finds. None is narrow enough to hide between set points."""
        swarm = _SWARM.resized(self._options.swarm, self._options.iterations)
        high = np.repeat([_FARTHEST_CENTRE, np.log(self._settings.widest)], self._inputs)
        low = np.append(-high[: self._inputs], np.log(self.run.set_points.gaps))
        start = self._rng.uniform(low, high, (swarm.particles, len(low)))
        found = swarm.minimise(lambda p: -self._gains(best, [*p]), start, low, high, self._rng)
        return -found.history[-1] / self._settings.node_price, [found.position]

    def _gains(self, best: SharedBasis, parts: list[Part]) -> Floats:
        """The deviance that each would save."""
        columns = self._sample.basis(self._network(parts))[..., 1:]
        return np.sum([fit.gains(columns) for fit in best.fits], axis=0)
