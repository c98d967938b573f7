"""What a receiver does with a signal: the one test of obedience, for any number of signals.

`joint` is the probability of each outcome and signal. The test is measured against each
comparison's own terms, so a payoff that a signal never meets changes nothing, and a rare signal
is held to the same standard as a common one.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, Int

from jaxmpp.core.numerics import first_largest, largest, total

Joint = Float[Array, "W M"]
Payoffs = Float[Array, "W A"]


def obedience_tolerance(dtype: DTypeLike) -> float:
    """An optimal scheme leaves the receiver indifferent, so rounding alone would break it."""
    return 1e-9 if np.dtype(dtype) == np.float64 else 4e-6


def holds(slack: Float[Array, "*shape"], terms: Float[Array, "*shape"]) -> Bool[Array, "*shape"]:
    """Whether a sum is non-negative, to within a share of the summed sizes of its terms."""
    return slack >= -obedience_tolerance(slack.dtype) * terms


def obeys(joint: Joint, receiver: Payoffs, intended: Float[Array, "W M"]) -> Bool[Array, " M"]:
    """Whether no action beats the intended one, whose payoffs are given, on each signal."""
    weights, own = joint.T, intended.T  # the long axis last, where it vectorises
    is_beaten = jnp.zeros(len(own), bool)
    for rival in receiver.T:
        terms = weights * (own - rival)
        is_beaten |= ~holds(total(terms, -1), total(jnp.abs(terms), -1))
    return ~is_beaten


def losses(joint: Joint, receiver: Payoffs) -> Float[Array, "M A"]:
    """What each action forgoes on each signal, against knowing the outcome. No term cancels."""
    forgone = (largest(receiver, 1)[:, None] - receiver).T
    return jnp.stack([total(joint.T * action, -1) for action in forgone], 1)


def favourite(joint: Joint, receiver: Payoffs) -> Int[Array, " M"]:
    """A best action on each signal."""
    return first_largest(-losses(joint, receiver), 1)


def best_responses(
    joint: Joint, receiver: Payoffs, available: Bool[Array, " A"] | None = None
) -> Bool[Array, "M A"]:
    """Every action that the receiver would take on each signal if told to. There is always one."""

    def if_told(own: Float[Array, " W"]) -> Bool[Array, " M"]:
        terms = joint.T[:, None] * (own - receiver.T)
        return holds(terms.sum(2), jnp.abs(terms).sum(2)).all(1)

    is_best = jax.lax.map(if_told, receiver.T, batch_size=8).T
    is_best = is_best if available is None else is_best & available
    return is_best | (favourite(joint, receiver)[:, None] == np.arange(receiver.shape[1]))


def senders_choice(options: Bool[Array, "... A"], worth: Float[Array, "... A"]) -> Array:
    """Break the receiver's tie between these options in favour of the one worth most to her."""
    return jnp.where(options, worth, -jnp.inf).argmax(-1)


def is_dominated(receiver: Any, is_possible: Any = np.True_) -> Bool[Array, "... A"]:
    """Whether another action beats each one at every possible outcome of `[..., W, A]`."""
    rivals = (receiver[..., action, None] for action in range(receiver.shape[-1]))
    return sum(((rival > receiver) | ~is_possible).all(-2) for rival in rivals) > 0  # type: ignore[return-value]
