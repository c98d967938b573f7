"""Which action a receiver takes when a signal leaves him indifferent between several."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from jaxmpp.core.numerics import inner
from jaxmpp.model.reactions import at_every_state, for_each_type
from jaxmpp.model.receivers import Situation
from jaxmpp.model.signals import Signals
from jaxmpp.model.tabular.belief import SplitQ
from jaxmpp.persuasion import responses
from jaxmpp.planning.backward import backward
from jaxmpp.planning.discounted import policy_iteration


def with_ties_broken(env: Any, policy: Any, discount: ArrayLike | None = None) -> Any:
    """`Signals` with their `best` actions. Any other policy is returned as it is.

    Among his best responses, the receiver takes the intended action, or else the one with the
    sender's highest `Q`.
    """
    if not isinstance(policy, Signals):
        return policy
    shares = jnp.ones(1) if env.shares is None else env.shares
    signals, actions = policy.scheme.shape[3], env.public.shape[3]

    def options(situation: Situation) -> Bool[Array, "M A"]:
        is_best = responses.best_responses(situation.joint, situation.receiver, situation.available)
        follows = is_best & (situation.taking(situation.intended) > 0)
        return jnp.where(follows.any(1, keepdims=True), follows, is_best)

    def options_at(step: Array, state: Array) -> Bool[Array, "K M A"]:
        found = for_each_type(env, options, env.situation(policy, step, state, None))
        return found.reshape(len(shares), signals, actions)

    def choose(
        options: Bool[Array, "S K M A"], sent: Float[Array, "S W M"], q: SplitQ
    ) -> tuple[Float[Array, "S W A"], Int[Array, "S K M"]]:
        hers = jnp.einsum("swm,swa->sma", sent, q.gain, precision="highest")
        best = responses.senders_choice(options, hers[:, None])
        taken = jax.nn.one_hot(best, actions, dtype=sent.dtype)
        return jnp.einsum("swm,k,skma->swa", sent, shares, taken, precision="highest"), best

    def decide(step: Array, row: tuple, q: SplitQ) -> tuple[Array, Array]:
        joint, best = choose(row[0], row[1], q)
        return inner(joint, q.whole), best

    rows = at_every_state(env, options_at), env.priors[..., None] * policy.scheme
    if discount is not None:
        best = policy_iteration(env, discount, lambda q: choose(rows[0][0], rows[1][0], q)).choice
        return replace(policy, best=best[None])
    terminal = jnp.zeros_like(env.initial)
    found = backward(lambda h, _, v: env.q(h, v), decide, rows, env.public.horizon, terminal)
    return replace(policy, best=found[2])
