"""A network under construction, in the form that is easiest to tune."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from rbfpso.model import BELLS, Flags, Floats, Ints, Monomial, Network, Reals
from rbfpso.model.bells import BellName
from rbfpso.model.tail import monomial_values

_FLATTEST = 1e-8  # the priors shrink an idle slope without end, and its width must stay finite


@dataclass(frozen=True, eq=False)
class Draft:
    """t = bias + u·linear + Σₘ coefficientsₘ productₘ(z) + Σⱼ weightsⱼ bell(−½ Σₖ dⱼₖ²).

    The distances are dⱼₖ = slopesⱼₖ fₖ − shiftsⱼₖ, with features f = mixing·u. A slope is 1 / width
    and a shift is centre / width, so a term fades out smoothly as both go to zero. The products are
    the monomials of degree 2 and more. They read the model's own scaled inputs, z = frame·[u, 1],
    so that the tail stays as sparse there as it is here.

    An exact zero is an absent parameter, and the 1 in each row of `mixing` is held fixed.
    """

    mixing: Floats  # [features, inputs]
    slopes: Floats  # [nodes, features]
    shifts: Floats  # [nodes, features]
    weights: Floats  # [nodes, outputs]
    linear: Floats  # [inputs, outputs]
    bias: Floats  # [outputs]
    products: tuple[Monomial, ...] = ()
    coefficients: Floats = field(default_factory=lambda: np.zeros(0))  # [products, outputs]
    frame: Floats | None = None  # [inputs, inputs + 1]; without it, z is u
    bell: BellName = "gaussian"

    def __post_init__(self) -> None:
        shape = len(self.products), len(self.bias)
        object.__setattr__(self, "coefficients", self.coefficients.reshape(shape))

    @classmethod
    def of_plane(cls, linear: Floats, bias: Floats) -> Self:
        """No nodes yet, and the bare inputs as features."""
        inputs, outputs = linear.shape
        no_terms = np.zeros((0, inputs))
        return cls(np.eye(inputs), no_terms, no_terms, np.zeros((0, outputs)), linear, bias)

    @property
    def nodes(self) -> int:
        return len(self.slopes)

    def with_node(self, slopes: Floats, shifts: Floats, weights: Floats) -> Self:
        return replace(
            self,
            slopes=np.vstack([self.slopes, slopes]),
            shifts=np.vstack([self.shifts, shifts]),
            weights=np.vstack([self.weights, weights]),
        )

    def with_products(self, products: tuple[Monomial, ...], coefficients: Floats) -> Self:
        """These in place of its own, less any whose coefficients are all zero."""
        kept = np.flatnonzero(coefficients.any(axis=1))
        products = tuple(products[k] for k in kept.tolist())
        return replace(self, products=products, coefficients=coefficients[kept])

    @property
    def output_weights(self) -> Floats:
        """[nodes + inputs + products + 1, outputs]: what multiplies each row of `basis`."""
        return np.concatenate([self.weights, self.linear, self.coefficients, self.bias[None]])

    def with_output_weights(self, table: Floats) -> Self:
        linear, products = self.nodes, self.nodes + len(self.linear)
        moved = replace(self, weights=table[:linear], linear=table[linear:products], bias=table[-1])
        return moved.with_products(self.products, table[products:-1])

    def keep_nodes(self, kept: Flags) -> Self:
        return replace(
            self, slopes=self.slopes[kept], shifts=self.shifts[kept], weights=self.weights[kept]
        )

    def narrowed(self, kept: Flags) -> Self:
        """Without the other inputs, and the products that read them."""
        places = (kept.cumsum() - 1).tolist()
        products = tuple(tuple(places[i] for i in product) for product in self.products)
        whole = np.array([kept[list(product)].all() for product in self.products], bool)
        frame = None if self.frame is None else self.frame[np.ix_(kept, np.append(kept, True))]
        narrow = replace(self, mixing=self.mixing[:, kept], linear=self.linear[kept], frame=frame)
        return narrow.with_products(products, self.coefficients * whole[:, None])

    def keep_inputs(self, kept: Flags) -> Self:
        """The other inputs held at zero. Whatever reads nothing else is dropped."""
        narrow = self.narrowed(kept)
        left = narrow.mixing.any(axis=1)
        mixing, pivots = pivoted(narrow.mixing[left])
        slopes, shifts = self.slopes[:, left] * pivots, self.shifts[:, left]
        weights = self.weights * np.exp(-0.5 * (self.shifts[:, ~left] ** 2).sum(axis=1))[:, None]
        held = replace(narrow, mixing=mixing, slopes=slopes, shifts=shifts, weights=weights)
        return held.keep_nodes(np.count_nonzero(slopes, axis=1) > 0)

    def z(self, u: Reals) -> Reals:
        """[inputs, rows], in the precision of u."""
        if self.frame is None:
            return u
        frame = self.frame.astype(u.dtype)
        return frame[:, :-1] @ u + frame[:, -1:]

    def tail(self, u: Reals) -> Reals:
        """[inputs, rows] -> [inputs + products, rows], in the precision of u."""
        if not self.products:
            return u
        return np.concatenate([u, monomial_values(self.products, self.z(u))])

    def exponents(self, u: Reals) -> Floats:
        """[inputs, rows] -> [nodes, rows]."""
        features = self.mixing @ u
        exponents = (self.slopes * self.shifts) @ features
        exponents -= 0.5 * self.slopes**2 @ features**2
        exponents -= 0.5 * (self.shifts**2).sum(axis=1, keepdims=True)
        return np.minimum(exponents, 0, out=exponents)

    def activations(self, u: Reals) -> Reals:
        """[inputs, rows] -> [nodes, rows]."""
        return BELLS[self.bell].value(self.exponents(u))

    def basis(self, u: Reals) -> Reals:
        """[inputs, rows] -> [nodes + inputs + products + 1, rows]."""
        return np.concatenate([self.activations(u), self.tail(u), np.ones((1, u.shape[1]))])

    def __call__(self, u: Reals) -> Floats:
        """[inputs, rows] -> [outputs, rows]."""
        return self.output_weights.T @ self.basis(u)

    def network(self, centre: Floats, transform: Floats) -> Network:
        """The same function of z, where u = transform·(z − centre), with no idle feature."""
        read = self.slopes.any(axis=0)
        projection, pivots = pivoted(self.mixing[read] @ transform)
        terms = self.slopes[:, read] != 0
        slopes = np.where(terms, self.slopes[:, read] * pivots, 1.0)
        slopes = np.copysign(np.maximum(np.abs(slopes), _FLATTEST), slopes)
        centres = np.where(terms, self.shifts[:, read] / slopes + projection @ centre, 0.0)
        widths = np.where(terms, 1 / np.abs(slopes), np.inf)
        linear = transform.T @ self.linear
        slots = own_inputs(transform).tolist()
        products = tuple(tuple(slots[i] for i in product) for product in self.products)
        bias = self.bias - centre @ linear
        network = Network(
            centres, widths, self.weights, bias, products, self.coefficients, projection, self.bell
        ).with_linear(linear)
        return _without_bare_projection(network, projection)


def own_inputs(transform: Floats) -> Ints:
    """[coordinates]: the input that each brings in, which is the last that it reads."""
    return transform.shape[1] - 1 - (transform[:, ::-1] != 0).argmax(axis=1)


def pivoted(rows: Floats) -> tuple[Floats, Floats]:
    """Each row over its largest entry, and those entries."""
    pivots = rows[np.arange(len(rows)), np.abs(rows).argmax(axis=1)]
    return rows / np.where(pivots, pivots, 1)[:, None], pivots


def _without_bare_projection(network: Network, projection: Floats) -> Network:
    """Leave the projection out if it only picks inputs, each at most once."""
    picks = projection != 0
    if (picks.sum(axis=1) > 1).any() or (picks.sum(axis=0) > 1).any():
        return network
    widths = np.full((network.nodes, network.n_inputs), np.inf)
    widths[:, picks.argmax(axis=1)] = network.widths
    return replace(network, centres=network.centres @ projection, widths=widths, projection=None)
