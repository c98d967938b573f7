"""`evaluate`: the exact value of a policy, given how receivers really respond to it."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float

from jaxmpp.core.compiling import jit
from jaxmpp.model.episode import Context
from jaxmpp.model.interface import Env, require_steady
from jaxmpp.model.reactions import actions_taken, at_every_state, for_each_type, on_average
from jaxmpp.model.receivers import Situation, remembering, response_to
from jaxmpp.planning.discounted import require_repeating
from jaxmpp.planning.ties import with_ties_broken
from jaxmpp.planning.totals import behaviour, totals


class Evaluation(NamedTuple):
    """Arrays by step and state. With infinitely many states, the start states come first.

    With several types, `response` and `obeyed` have an axis for them before the signals'.

    Attributes:
        value: The sender's expected payoff from there on.
        persuasive: Whether a best-responding receiver follows every recommendation there.
        response: The probability of each action, on each signal.
        receiver_value: The receivers' expected total from there on.
        obeyed: Whether each signal's recommendation, if it makes one, is a best action.
        visits: The probability of being there, from `env.initial`, times any discount.
    """

    value: Float[Array, "... H S"]
    persuasive: Bool[Array, "... H S"]
    response: Float[Array, "... H S M A"]
    receiver_value: Float[Array, "... H S"]
    obeyed: Bool[Array, "... H S M"]
    visits: Float[Array, "... H S"]


def evaluate(
    env: Env, policy: Any, context: Any = None, *, discount: ArrayLike | None = None
) -> Evaluation:
    """The value of any policy, persuasive or not. It works under `jit`, `vmap` and `grad`.

    Args:
        env: The environment. Receivers with a memory have the one that they start with.
        policy: As in a `Plan`, or `Signals`. An array whose last axis is not that of the
            recommendations stands for signals that recommend nothing.
        context: As for `plan`.
        discount: Repeat an environment of one step for ever, as `plan_discounted` does.
    """
    require_steady(env)
    if discount is not None:
        require_repeating(env, discount)
        policy = jnp.asarray(policy)[None] if getattr(policy, "ndim", 0) == 3 else policy
    return evaluation(env, env.checked_policy(policy), env.checked_context(context), discount)


@functools.partial(jit, is_tiny=lambda env: env.is_tiny)
def evaluation(
    env: Env, policy: Any, context: Context | None, discount: ArrayLike | None = None
) -> Evaluation:
    env = remembering(env)
    policy = with_ties_broken(env, policy, discount)
    found = behaviour(env, policy, context)

    def from_start(payoff: Array) -> Array:
        return (
            totals(env, found.weights, payoff, discount)[0, : len(env.initial)] * env.initial
        ).sum()

    payoffs = jnp.stack([found.mean(env.payoffs), receiver_payoffs(env, policy, context)])
    hers, his = jax.vmap(lambda payoff: totals(env, found.weights, payoff, discount))(payoffs)
    response, obeyed = found.reaction
    persuasive = obeyed.reshape(*hers.shape, -1).all(2)
    return Evaluation(hers, persuasive, response, his, obeyed, jax.grad(from_start)(hers))


def receiver_payoffs(env: Env, policy: Any, context: Context | None) -> Float[Array, "H N"]:
    """What a receiver expects at each step and state."""

    def of_type(situation: Situation) -> Array:
        offset = env.receiver_offsets(situation.step, situation.state)[situation.type]
        joint = actions_taken(situation, response_to(situation, env.receivers))
        return (joint * (situation.receiver + offset[:, None])).sum()

    return mean_at_every_state(env, of_type, policy, context)


def mean_at_every_state(env: Env, function: Any, policy: Any, context: Context | None) -> Array:
    """`function(situation)` by step and state, averaged over the receivers' types."""

    def at(step: Array, state: Array) -> Array:
        situation = env.situation(policy, step, state, context)
        return on_average(env, for_each_type(env, function, situation))

    return at_every_state(env, at, policy)
