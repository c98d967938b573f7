"""Ready-made metrics, for `metrics=` in `run` and `sweep`. Each is a function of one episode."""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxmpp.core.numerics import total
from jaxmpp.model.episode import Context, Trajectory
from jaxmpp.model.interface import Env
from jaxmpp.model.receivers import Situation
from jaxmpp.planning.backward import Plan
from jaxmpp.planning.evaluate import mean_at_every_state, receiver_payoffs
from jaxmpp.planning.ties import with_ties_broken
from jaxmpp.planning.totals import behaviour, totals

__all__ = ["disobedience", "visits", "welfare"]


def welfare(env: Env, plan: Plan, episode: Trajectory) -> Float[Array, ""]:
    """The receivers' expected total, from the episode's start."""
    return _expected_total(env, plan, episode, receiver_payoffs)


def disobedience(env: Env, plan: Plan, episode: Trajectory) -> Float[Array, ""]:
    """The expected total of what receivers would gain by deviating from their recommendations."""

    def gain(situation: Situation) -> Array:
        payoffs = situation.receiver
        return (
            situation.joint * (payoffs[:, situation.best] - payoffs[:, situation.intended])
        ).sum()

    return _expected_total(env, plan, episode, lambda *x: mean_at_every_state(x[0], gain, *x[1:]))


def visits(env: Env, plan: Plan, episode: Trajectory) -> Float[Array, " S"]:
    """How many of the episode's steps were in each state."""
    if episode.state.ndim > 1:
        raise ValueError("visits needs finitely many states.")
    return total(1.0 * (episode.state[:, None] == env.states[0]))


visits.dims = ("state",)  # type: ignore[attr-defined]


def _expected_total(env: Env, plan: Plan, episode: Trajectory, payoffs: Any) -> Array:
    context = None if episode.context is None else Context(jnp.int32(0), episode.context)
    policy = with_ties_broken(env, env.checked_policy(plan.policy))
    found = totals(env, behaviour(env, policy, context).weights, payoffs(env, policy, context))
    starts = env.states[0, : len(env.initial)].reshape(len(env.initial), -1)
    return found[0, (starts == episode.state[0]).all(1).argmax()]
