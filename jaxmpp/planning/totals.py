"""Expected totals of any payoff under a policy, over a horizon or discounted."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.linalg import lu_factor, lu_solve
from jaxtyping import Array, ArrayLike, Float

from jaxmpp.core.numerics import inner, nearest_zero
from jaxmpp.model.episode import Context
from jaxmpp.model.interface import Env, Values
from jaxmpp.model.reactions import Reaction, actions_taken, at_every_state, on_average, react
from jaxmpp.planning.backward import backward

ByState = Float[Array, "H N"]


class Behaviour(NamedTuple):
    """What receivers do under a policy, by step and state."""

    reaction: Reaction
    response: Float[Array, "H N M A"]  # of a receiver whose type is drawn at random
    weights: Float[Array, "H N ..."]  # as `env.weights` gives them

    def mean(self, payoffs: Float[Array, "H ..."]) -> ByState:
        """The expected payoff at each step and state, from a table like `env.payoffs`."""
        return jax.vmap(inner)(self.weights, payoffs)


def behaviour(env: Env, policy: Any, context: Context | None) -> Behaviour:
    def at(step: Array, state: Array) -> Behaviour:
        situation = env.situation(policy, step, state, context)
        reaction = react(env, situation)
        response = on_average(env, reaction.response)
        weights = env.weights(situation, actions_taken(situation, response))
        return Behaviour(reaction, response, weights)

    return at_every_state(env, at, policy)


def totals(env: Env, weights: Array, payoff: ByState, discount: ArrayLike | None = None) -> ByState:
    """The expected sum of a payoff, from each step and state on."""
    if discount is not None:
        return Discounted.of(env, weights[0], payoff[0], discount).whole[None]
    return backward(
        lambda step, _, next_value: env.expected(step, next_value),
        lambda step, row, future: (row[1] + inner(row[0], future), None),
        (weights, payoff),
        env.public.horizon,
        jnp.zeros_like(payoff[0]),
    )[1]


class Discounted(NamedTuple):
    """Values as a common level and the rest, whose precision a discount near 1 would cost."""

    level: Float[Array, ""]
    rest: Values

    @classmethod
    def of(
        cls, env: Any, joint: Float[Array, "S W A"], payoff: Values, discount: ArrayLike
    ) -> "Discounted":
        with jax.default_matmul_precision("highest"):
            moves = jnp.einsum("swa,swat->st", joint, env.transition[0])
            # Transposed, the matrix needs no pivoting, which would mix a ruinous state into others.
            factors = lu_factor((jnp.eye(len(moves)) - discount * moves).T)
            rough = lu_solve(factors, payoff, trans=1)
            level = jax.lax.stop_gradient(nearest_zero(rough.min(), rough.max()))
            return cls(level, lu_solve(factors, payoff - (1 - discount) * level, trans=1))

    @property
    def whole(self) -> Values:
        return self.level + self.rest
