"""A continuous outcome, `link(index) + noise`, and integrals over its bins."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array, ArrayLike, Float

from jaxmpp.core import checks
from jaxmpp.core.numerics import or_one, total
from jaxmpp.core.pytree import pytree, static
from jaxmpp.core.workarounds.lanes import as_pytree

_GAUSSIAN_REACH = 6.0  # standard deviations, beyond which the mass is 2e-9


@pytree
class Link:
    """An increasing function whose slope has at most one peak, such as an S-curve.

    Attributes:
        function: From the index `φ·θ` to the outcome's mean.
        steepest: A bound on its first derivative.
        curvature: A bound on the size of its second.
    """

    function: Callable = static()
    steepest: float = static()
    curvature: float = static()


# Plain functions, which Dask can send by name.
def _identity(index: Array) -> Array:
    return index


def _logistic(index: Array) -> Array:
    return jax.nn.sigmoid(index)


LINKS = {
    "identity": Link(_identity, 1.0, 0.0),
    "logistic": Link(_logistic, 0.25, 1 / (6 * math.sqrt(3))),
}


@pytree
class Noise:
    """A known law with mean zero and one peak. Build it with `gaussian`, `uniform` or `of`."""

    density: Partial
    quantile: Partial
    support: Float[Array, " 2"]
    mode: Float[Array, ""]
    sub_gaussian: Float[Array, ""]
    spacing: Float[Array, " 257"]  # where to cut, from one end of the support to the other

    @classmethod
    def of(
        cls,
        density: Callable,
        quantile: Callable,
        support: tuple[float, float],
        sub_gaussian: float | None = None,
    ) -> "Noise":
        """A law from its density and quantile function, which act elementwise on JAX arrays.

        The density must be continuous on `support`, and may omit at most 1e-8 of the mass.
        `sub_gaussian` is the law's sub-Gaussian constant, by default half the support's width.
        """
        low, high = checks.shaped("support", support, ends=2)
        checks.require("The width of support", high - low, high > low, "it must be positive")
        grid = np.linspace(low, high, 4097)
        heights = checks.shaped("density", density(jnp.asarray(grid)), points=len(grid))
        mass, mean = np.trapezoid(heights, grid), np.trapezoid(heights * grid, grid)
        checks.require("The density's integral", mass, abs(mass - 1) < 1e-3, "it must be 1")
        checks.require("The noise's mean", mean, abs(mean) < 1e-3 * (high - low), "it must be 0")
        peak = int(heights.argmax())
        rises = np.diff(heights) * np.where(np.arange(len(grid) - 1) < peak, 1, -1)
        if rises.min() < -1e-5 * heights[peak]:
            raise ValueError("The noise's density must have one peak.")
        levels = np.linspace(0.05, 0.95, 19)
        reached = np.interp(quantile(jnp.asarray(levels)), grid, _integral(heights))
        if abs(reached - levels).max() > 1e-3:
            raise ValueError("The noise's quantile function does not match its density.")
        # Bins of equal mass under the density's cube root lose the least to rounding.
        spacing = np.interp(np.linspace(0, 1, 257), _integral(np.cbrt(heights) + 1e-12), grid)
        numbers = ((low, high), grid[peak], sub_gaussian or (high - low) / 2, spacing)
        return cls(as_pytree(density), as_pytree(quantile), *map(jnp.asarray, numbers))

    @classmethod
    def gaussian(cls, deviation: float) -> "Noise":
        checks.require_between("deviation", deviation, 1e-12)
        reach, scale = _GAUSSIAN_REACH * deviation, jnp.asarray(deviation, float)
        functions = Partial(_gaussian_density, scale), Partial(_gaussian_quantile, scale)
        return cls.of(*functions, (-reach, reach), deviation)

    @classmethod
    def uniform(cls, half_width: float) -> "Noise":
        checks.require_between("half_width", half_width, 1e-12)
        scale = jnp.asarray(half_width, float)
        functions = Partial(_uniform_density, scale), Partial(_uniform_quantile, scale)
        return cls.of(*functions, (-half_width, half_width), half_width / math.sqrt(3))

    def edges(self, mean: Array, low: Array, high: Array, bins: int) -> Float[Array, " bins+3"]:
        """`bins` around `mean`, and a rim on each side for other means from `low` to `high`.

        The ends of their supports are edges, so no density jumps inside a bin.
        """
        inner = jnp.interp(jnp.arange(1, bins) / bins, jnp.linspace(0, 1, 257), self.spacing)
        (first, early), (late, last) = low + self.support, high + self.support
        edges = jnp.concatenate([first[None], mean + inner, last[None]])
        for end in (early, late):  # each goes into its place, which is far quicker than a sort
            edges = jnp.concatenate([edges[:1], jnp.clip(end, edges[:-1], edges[1:]), edges[-1:]])
        return edges

    def weights(self, nodes: "Nodes", mean: ArrayLike) -> Float[Array, "K W"]:
        """Each node's probability under this mean. A bin is inside the support or outside it."""
        low, high = self.support
        centres = (nodes.outcomes[0] + nodes.outcomes[-1]) / 2 - mean
        heights = self.density(jnp.clip(nodes.outcomes - mean, low, high))
        return jnp.where((low <= centres) & (centres <= high), nodes.lengths * heights, 0)

    def weight_bounds(self, nodes: "Nodes", low: Array, high: Array) -> tuple[Array, Array]:
        """The least and the most probability of each node, over the means from `low` to `high`."""
        least = jnp.minimum(self.weights(nodes, low), self.weights(nodes, high))
        nearest = jnp.clip(self.mode, nodes.outcomes - high, nodes.outcomes - low)
        return least, nodes.lengths * self.density(jnp.clip(nearest, *self.support))

    def integration(self, edges: Array, mean: Array, count: int) -> tuple[Array, Array]:
        """Outcomes and probabilities `[K, W]` that integrate each bin under this mean.

        The rule is not the one that plans are made with, so evaluation is a check on them.
        """
        low, high = mean + self.support
        nodes = Nodes.interior(jnp.clip(edges, low, high), count)
        return nodes.outcomes, self.weights(nodes, mean)


class Nodes(NamedTuple):
    """A quadrature with `K` nodes in each bin."""

    outcomes: Float[Array, "K W"]
    lengths: Float[Array, "K W"]

    @classmethod
    def of(cls, edges: Float[Array, " edges"], count: int) -> "Nodes":
        """Gauss-Lobatto's. They include each bin's ends, so no sliver of it goes unseen."""
        points, heights = _lobatto(count)
        return cls._placed(edges, points, 2 / (count * (count - 1) * heights**2))

    @classmethod
    def interior(cls, edges: Float[Array, " edges"], count: int) -> "Nodes":
        """Gauss-Legendre's."""
        return cls._placed(edges, *np.polynomial.legendre.leggauss(count))

    @classmethod
    def _placed(cls, edges: Array, points: np.ndarray, shares: np.ndarray) -> "Nodes":
        places, weights = (jnp.asarray(x[:, None] / 2, edges.dtype) for x in (points + 1, shares))
        widths = jnp.diff(edges)
        return cls(edges[:-1] + widths * places, widths * weights)


def least_integral(terms: Float[Array, "... K W"]) -> Float[Array, "... W"]:
    """The sum of a Gauss-Lobatto rule's terms, less an estimate of its error.

    That is the integrand's part along the highest polynomial that the nodes can see. It is far
    more than the error where the integrand is smooth, and of its order at a kink.
    """
    _, highest = _lobatto(terms.shape[-2])
    roughness = total(terms * jnp.asarray(highest[:, None], terms.dtype), -2)
    return total(terms, -2) - jnp.abs(roughness)


def _lobatto(count: int) -> tuple[np.ndarray, np.ndarray]:
    """The nodes in [-1, 1], and the values there of the Legendre polynomial that defines them."""
    legendre = np.polynomial.Legendre.basis(count - 1)
    points = np.concatenate([[-1], legendre.deriv().roots().real, [1]])
    return points, legendre(points)


def nodes_per_bin(bins: int) -> int:
    """Wide bins get more nodes, so that every resolution integrates as accurately."""
    return max(4, 96 // bins)


def normalised(weights: Array) -> Array:
    return weights / or_one(weights.sum())


def _integral(heights: np.ndarray) -> np.ndarray:
    sums = np.concatenate([[0], np.cumsum(heights[1:] + heights[:-1])])
    return sums / sums[-1]


def _gaussian_density(deviation: Array, z: Array) -> Array:
    return jnp.exp(-((z / deviation) ** 2) / 2) / (deviation * math.sqrt(2 * math.pi))


def _gaussian_quantile(deviation: Array, level: Array) -> Array:
    return deviation * math.sqrt(2) * jax.lax.erf_inv(2 * level - 1)


def _uniform_density(half_width: Array, z: Array) -> Array:
    return jnp.ones_like(z) / (2 * half_width)


def _uniform_quantile(half_width: Array, level: Array) -> Array:
    return half_width * (2 * level - 1)
