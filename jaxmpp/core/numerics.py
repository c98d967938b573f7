"""Array helpers for the short axes (outcomes, actions, states) that this library is made of."""

import functools
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float, Int, Shaped

from jaxmpp.core.workarounds.chains import LONGEST_CHAIN, chain_pays, reduced
from jaxmpp.core.workarounds.fusion import materialize, out_of_place

Tree = TypeVar("Tree")


def total(x: Shaped[Array, "..."], axis: int = 0) -> Shaped[Array, "..."]:
    """Sum over one axis."""
    return reduced(lax.add, jnp.sum, x, axis)


def largest(x: Shaped[Array, "..."], axis: int = 0) -> Shaped[Array, "..."]:
    """Maximum over one axis."""
    return reduced(lax.max, jnp.max, x, axis)


def smallest(x: Shaped[Array, "..."], axis: int = 0) -> Shaped[Array, "..."]:
    """Minimum over one axis."""
    return reduced(lax.min, jnp.min, x, axis)


def at_step(tree: Tree, step: Int[ArrayLike, ""]) -> Tree:
    """One step's part of each array. A first axis of length one stands for every step."""

    def part(x: Array) -> Array:
        return x[0] if len(x) == 1 else lax.dynamic_index_in_dim(x, step, keepdims=False)

    return jax.tree.map(part, tree)


def everywhere(holds: Bool[Array, "... n"]) -> Bool[Array, ""]:
    """`holds.all()` in a form that vectorises."""
    failures = jnp.where(holds, 0.0, 1.0).ravel()
    return matmul(failures, jnp.ones_like(failures)) == 0


def positions(x: Shaped[Array, "..."], axis: int = 0) -> Int[Array, "..."]:
    """Each entry's index along an axis."""
    return lax.broadcasted_iota(jnp.int32, x.shape, axis % x.ndim)


def first_largest(x: Float[Array, "..."], axis: int = 0) -> Int[Array, "..."]:
    """`argmax` in a form that vectorises. The index is in range even where `x` holds NaN."""
    is_top = x == jnp.expand_dims(materialize(largest(x, axis)), axis)
    candidates = jnp.where(is_top, positions(x, axis), x.shape[axis] - 1).astype(jnp.float32)
    return materialize(smallest(candidates, axis)).astype(jnp.int32)


def over_root(x: Array, count: Array) -> Array:
    """`x / sqrt(count)`. XLA would approximate that, differently for each width of batch."""
    return x * jnp.sqrt(count) / count


def or_one(x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """A scale that is safe to divide by: zero becomes one, and NaN stays."""
    return jnp.where(x == 0, 1, x)


def choose(condition: Array, chosen: Tree, other: Tree) -> Tree:
    """`where` over pytrees. The condition broadcasts against trailing axes."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), chosen, other)


def matmul(a: Float[Array, "..."], b: Float[Array, "..."]) -> Float[Array, "..."]:
    """A product in true float32. A GPU's default keeps only ten bits."""
    return jnp.matmul(a, b, precision="highest")


class Sum(NamedTuple):
    """Kahan's compensated sum. A plain float32 sum drifts by 1% over a million terms."""

    value: Float[Array, "..."]
    excess: Float[Array, "..."]

    @classmethod
    def zeros(cls, *shape: int) -> "Sum":
        return cls(jnp.zeros(shape), jnp.zeros(shape))

    def plus(self, term: Float[Array, "..."]) -> "Sum":
        corrected = out_of_place(term - self.excess)
        value = out_of_place(self.value + corrected)
        return Sum(value, out_of_place((value - self.value) - corrected))


def weighted_total(x: Shaped[Array, "n ..."], weights: Float[Array, " n"]) -> Float[Array, "..."]:
    """The sum of the slices of `x`, each times its weight."""
    if len(weights) > LONGEST_CHAIN:
        return jnp.tensordot(weights, x.astype(weights.dtype), 1, precision="highest")
    if not chain_pays(len(weights)):
        return (x * jnp.expand_dims(weights, range(1, x.ndim))).sum(0)
    return functools.reduce(lax.add, (x[i] * weights[i] for i in range(len(weights))))


def nearest_zero(low: Array, high: Array) -> Array:
    """An origin for numbers between these ends. Taking it off makes none of them larger."""
    return jnp.clip(0, low, high)


def inner(a: Float[Array, "n ..."], b: Float[Array, "..."]) -> Float[Array, " n"]:
    """The sum of `a * b` over all axes but the first."""
    terms = total(a * b, 1)
    while terms.ndim > 1:
        terms = total(materialize(terms), 1)
    return terms


def moments(counts: Int[Array, "n ..."], values: Float[Array, " n"]) -> tuple[Array, Array, Array]:
    """The size, the sum and the sum of squares of samples that hold each value this often."""
    powers = materialize(jnp.stack([jnp.ones_like(values), values, values**2]))
    if len(values) > LONGEST_CHAIN:
        sums = list(jnp.tensordot(powers, counts.astype(values.dtype), 1, precision="highest"))
    else:
        sums = [weighted_total(counts, power) for power in powers]
    size, first, second = map(materialize, sums)
    return size, first, second


def spread_of(values: Float[Array, " n"], counts: Bool[Array, " n"] | bool = True) -> Array:
    """How far the largest value that counts lies above the least of them all."""
    return materialize(largest(materialize(jnp.where(counts, values - smallest(values), 0))))
