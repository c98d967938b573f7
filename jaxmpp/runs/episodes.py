"""`reset`, `step` and `rollout`: pure, so they `vmap` over keys, policies and environments."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import ArrayLike, PRNGKeyArray

from jaxmpp.core.compiling import jit
from jaxmpp.core.randomness import Stream
from jaxmpp.core.workarounds.lanes import preferring_lanes
from jaxmpp.model import simulate
from jaxmpp.model.episode import Position, Trajectory
from jaxmpp.model.interface import Env, require_steady
from jaxmpp.model.receivers import remembering
from jaxmpp.model.simulate import Announcement
from jaxmpp.planning.ties import with_ties_broken
from jaxmpp.planning.totals import behaviour

_jit_for_loops = functools.partial(jit, is_looped=True)


def reset(env: Env, key: PRNGKeyArray, episode: ArrayLike = 0) -> Position:
    """The start of an episode: its state and contexts. `episode` matters only to `env.starts`."""
    require_steady(env)
    return _reset(env, key, episode)


def step(
    env: Env, policy: Any, position: Position, key: PRNGKeyArray
) -> tuple[Position, Trajectory]:
    """Draw an outcome and a signal. What follows depends on the action really taken.

    `policy` may be just this step's scheme: `[W, A]`, or a function of a continuous outcome. The
    new position says whether the episode is `done`. After that, a step pays nothing, moves
    nothing and is not `observed`.
    """
    require_steady(env)
    return _step(env, env.checked_policy(env.repeated(policy)), position, key)


def rollout(env: Env, policy: Any, key: PRNGKeyArray, start: Position | None = None) -> Trajectory:
    """One episode, from `start` or else from `reset`."""
    require_steady(env)
    return _rollout(env, env.checked_policy(policy), key, start)


@_jit_for_loops
def _reset(env: Env, key: PRNGKeyArray, episode: ArrayLike) -> Position:
    return simulate.begin(env, Stream.of(key), jnp.asarray(episode), simulate.first_past(env))[1]


@_jit_for_loops
def _step(
    env: Env, policy: Any, position: Position, key: PRNGKeyArray
) -> tuple[Position, Trajectory]:
    env, horizon = remembering(env), env.public.horizon
    is_over, step = position.step >= horizon, jnp.minimum(position.step, horizon - 1)
    draws = simulate.draws_for(env, Stream.of(key), step)
    announced = Announcement(with_ties_broken(env, policy))
    seen = simulate.advance(env, announced, position._replace(step=step), draws)
    idle = jax.tree.map(jnp.zeros_like, seen)._replace(state=seen.state, next_state=seen.state)
    seen = jax.tree.map(lambda *parts: jnp.where(is_over, *parts), idle, seen)
    return Position(step + 1, seen.next_state, position.context, step + 1 == horizon), seen


@jit
def _rollout(env: Env, policy: Any, key: PRNGKeyArray, start: Position | None) -> Trajectory:
    start = _reset(env, key, 0) if start is None else start
    env = remembering(env)
    announced = Announcement(with_ties_broken(env, policy))
    if start.context is None:  # the same for a whole batch of keys, so worked out once
        responses = behaviour(env, announced.policy, None).response
        announced = Announcement.of(env, announced.policy, responses).for_many_episodes(env)
        env = env.for_many_episodes()
        return simulate.play(env, announced, start, Stream.of(key))
    return preferring_lanes(simulate.play, env, announced, start, Stream.of(key))
