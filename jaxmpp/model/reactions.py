"""How a whole population answers a policy, whether it is of one type or of several."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxmpp.core.numerics import total
from jaxmpp.core.workarounds.fusion import materialize
from jaxmpp.core.workarounds.lanes import map_in_lanes
from jaxmpp.model.interface import Env, Policy
from jaxmpp.model.receivers import Situation, response_to


class Reaction(NamedTuple):
    """With several types, each array has a first axis for them."""

    response: Float[Array, "... M A"]
    obeyed: Bool[Array, "... M"]


def for_each_type(env: Env, function: Callable[[Situation], Any], situation: Situation) -> Any:
    """`function(situation)`, mapped over the types if there are several."""
    if env.shares is None:
        return function(situation)
    own = dict.fromkeys(("receiver", "intended", "available", "fallback", "type"), 0)
    axes = Situation(**dict.fromkeys(Situation._fields) | own)  # type: ignore[arg-type]
    return jax.vmap(function, (axes,))(situation)


def on_average(env: Env, by_type: Array) -> Array:
    """The mean over the types of what `for_each_type` returned."""
    if env.shares is None:
        return by_type
    return total(jnp.expand_dims(env.shares, range(1, by_type.ndim)) * by_type)


def react(env: Env, situation: Situation) -> Reaction:
    def of_one(situation: Situation) -> Reaction:
        return Reaction(response_to(situation, env.receivers), situation.obeyed)

    return for_each_type(env, of_one, situation)


def actions_taken(situation: Situation, response: Float[Array, "M A"]) -> Float[Array, "W A"]:
    """The probability of each outcome and action."""
    return situation.prior[:, None] * total(situation.scheme[:, :, None] * materialize(response), 1)


def at_every_state(env: Env, function: Callable[[Array, Array], Any], policy: Policy = None) -> Any:
    """`function(step, state)` wherever values are tabulated, as arrays `[H, N, ...]`.

    The function is ours, and reaches a user's code only through the environment and the policy.
    """
    steps = jnp.arange(env.public.horizon, dtype=jnp.int32)

    def of_step(step: Array, states: Array) -> Any:
        return map_in_lanes(lambda state: function(step, state), states, (env, policy))

    return jax.vmap(of_step)(steps, env.states)
