"""Policies for a continuous outcome.

A scheme has a row for each bin, and one column more than there are actions. That last column
reveals: it recommends the receiver's best action for the raw outcome, which harms no constraint.
Outcomes beyond the outer edges are revealed too.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.tree_util import Partial
from jaxtyping import Array, ArrayLike, Float

from jaxmpp.core.compiling import jit
from jaxmpp.core.numerics import first_largest, positions
from jaxmpp.core.pytree import pytree


def payoffs(
    receiver: Partial, actions: int, step: ArrayLike, state: Array, outcomes: Array
) -> Array:
    """The receiver's payoff for each action, on a new first axis, at outcomes of any shape."""
    at_outcomes = jax.vmap(receiver, (None, None, 0, None))
    flat = [at_outcomes(step, state, outcomes.ravel(), jnp.int32(a)) for a in range(actions)]
    return jnp.stack(flat).reshape(actions, *outcomes.shape).astype(outcomes.dtype)


def revealed(receiver: Float[Array, "A ..."]) -> Float[Array, "A ..."]:
    """One at the receiver's best action."""
    return (positions(receiver) == first_largest(receiver)).astype(receiver.dtype)


def bin_of(edges: Float[Array, " edges"], outcome: Array) -> Array:
    return (edges[1:-1] <= outcome).sum()


def advice(edges: Array, row: Float[Array, " A+1"], receiver: Array, outcome: Array) -> Array:
    """The probability of each recommendation, given the scheme's row for the outcome's bin."""
    is_inside = (edges[0] <= outcome) & (outcome <= edges[-1])
    best = revealed(receiver)
    return jnp.where(is_inside, row[:-1] + row[-1] * best, best)


class BinnedScheme(NamedTuple):
    """A policy at one step and state."""

    edges: Float[Array, " edges"]
    scheme: Float[Array, "W columns"]


class BinnedPolicy:
    """A policy that is constant on bins. Call it at a step, a state and a raw outcome."""

    receiver: Partial

    def rule(self, step: ArrayLike, state: Array) -> BinnedScheme:
        raise NotImplementedError

    def __call__(self, step: ArrayLike, state: ArrayLike, outcome: ArrayLike) -> Float[Array, " A"]:
        return _call(self, jnp.asarray(step), jnp.asarray(state), jnp.asarray(outcome, float))


@jit
def _call(policy: BinnedPolicy, step: Array, state: Array, outcome: Array) -> Array:
    edges, scheme = policy.rule(step, state)
    receiver = payoffs(policy.receiver, scheme.shape[1] - 1, step, state, outcome)
    return advice(edges, scheme[bin_of(edges, outcome)], receiver, outcome)


@pytree
class BinnedTable(BinnedPolicy):
    """A scheme for each of finitely many states."""

    receiver: Partial
    edges: Float[Array, "H edges"]
    scheme: Float[Array, "H S W columns"]

    def rule(self, step: ArrayLike, state: Array) -> BinnedScheme:
        return BinnedScheme(self.edges[step], self.scheme[step, state])


@pytree
class FixedRule(BinnedPolicy):
    """The same rule at every step and state."""

    receiver: Partial
    fixed: BinnedScheme

    def rule(self, step: ArrayLike, state: Array) -> BinnedScheme:
        return self.fixed
