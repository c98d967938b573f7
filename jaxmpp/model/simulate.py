"""The simulator: how an episode starts, and how it goes on."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxmpp.core.contracts import require_same_layout
from jaxmpp.core.numerics import first_largest
from jaxmpp.core.randomness import Draw, Stream, uniform
from jaxmpp.core.sampling import pick, prepared
from jaxmpp.core.workarounds.fusion import scan_steps
from jaxmpp.core.workarounds.indexing import entry
from jaxmpp.model.episode import Context, Position, Trajectory
from jaxmpp.model.interface import Env
from jaxmpp.model.reactions import on_average, react
from jaxmpp.model.receivers import NAMED, has_memory, is_random, remembering
from jaxmpp.model.signals import scheme_of
from jaxmpp.model.starts import Adversary

_START, _CONTEXT, _CHOICE, _STEPS = range(4)  # the branches of an episode's random stream


class Announcement(NamedTuple):
    """A policy that the sender has committed to, with the receivers' `replies` where tabulated.

    With a `number`, both are stacks, of which that one applies.
    """

    policy: Any
    replies: Array | None = None  # by step, state and signal
    number: Array | None = None

    @classmethod
    def of(cls, env: Env, policy: Any, responses: Float[Array, "H N M A"]) -> "Announcement":
        return cls(policy, _replies(env, responses) if env.is_tabulated(policy) else None)

    def for_many_episodes(self, env: Env) -> "Announcement":
        """The same, with a table's draws worked out ahead."""
        if not env.is_finite:
            return self
        return self._replace(policy=prepared(scheme_of(self.policy)))


def begin(env: Env, stream: Stream, episode: Array, past: Any) -> tuple[Array, Position]:
    """The index of an episode's start state, and its first position."""
    index = pick(jnp.asarray(env.initial, float), (), stream.draws(_START, 1)[0])
    context = _drawn_context(env, stream)
    if env.starts is not None:
        state, chosen = env.starts.choose(stream.key(_CHOICE), episode, past)
        if state is not None:
            index = jnp.clip(jnp.asarray(state, jnp.int32), 0, len(env.initial) - 1)
        if chosen is not None:
            context = env.context_from(chosen)
    return index, Position(jnp.int32(0), env.start_state(index), context, jnp.array(False))


def play(env: Env, announced: Announcement, start: Position, stream: Stream) -> Trajectory:
    """A whole episode."""

    def one_step(state: Array, given: tuple) -> tuple[Array, Trajectory]:
        step, draws = given
        seen = advance(env, announced, Position(step, state, start.context), draws)
        return seen.next_state, seen

    steps = jnp.arange(env.public.horizon, dtype=jnp.int32)
    return scan_steps(one_step, start.state, (steps, draws_for(env, stream, steps)))


def advance(env: Env, announced: Announcement, position: Position, draws: list[Draw]) -> Trajectory:
    """One step. What follows depends on the action that the receiver really takes."""
    step, state, context, _ = position
    for_outcome, for_signal, *for_consequences, for_reply = draws
    policy, replies, number = announced
    at = (step,) if number is None else (number, step)
    place: tuple = (*at, state)
    if replies is None:
        policy = policy if number is None else jax.tree.map(lambda stack: stack[number], policy)
        policy, at, place = env.resolved(policy, step, state), (step,), ()
        reaction = react(env, env.situation(policy, step, state, context))
        replies = _replies(env, on_average(env, reaction.response))

    outcome = env.draw_outcome(step, state, context, for_outcome)
    signal = env.draw_signal(policy, at, state, outcome, for_signal)
    if _is_certain(env):
        action = entry(replies, (*place, signal))
    else:
        action = pick(replies, (*place, signal), for_reply)
    follows = env.consequences(step, state, outcome, action, for_consequences)._asdict()
    shown = None if context is None else context.values[step]
    return Trajectory(
        state, outcome, signal, action, observed=jnp.array(True), context=shown, **follows
    )


def draws_for(env: Env, stream: Stream, step: Array) -> list[Draw]:
    return stream.draws(_STEPS + step, 3 + env.draws_per_step)


def blank_episode(env: Env) -> Trajectory:
    """An episode of the right shapes, with nothing observed."""

    def any_episode(env: Env) -> Trajectory:
        context = env.public.blank_context()
        start = Position(jnp.int32(0), env.start_state(jnp.int32(0)), context)
        announced = Announcement(env.informed.revelation())
        return play(env, announced, start, Stream.of(jax.random.key(0)))

    shapes = jax.eval_shape(any_episode, remembering(env))
    return jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), shapes)


def check_receivers(env: Env) -> None:
    """Try a user's own receivers on shapes alone, so that a fault is named before any compiling."""
    if type(env.receivers) in NAMED.values():
        return

    def meet(env: Env) -> None:
        step, context = jnp.int32(0), env.public.blank_context()
        situation = env.situation(env.informed.revelation(), step, env.start_state(step), context)
        react(remembering(env), situation)
        if has_memory(receivers := env.receivers):
            memory = receivers.init(env)
            later = receivers.update(env, memory, blank_episode(env))
            require_same_layout(f"{type(receivers).__name__}.update", memory, later)

    jax.eval_shape(meet, env)


def first_past(env: Env) -> Any:
    """What an adversary knows before the first episode."""
    if not isinstance(env.starts, Adversary):
        return None
    if env.starts.past is not None:
        return jax.tree.map(jnp.asarray, env.starts.past)
    return blank_episode(env)


def _is_certain(env: Env) -> bool:
    return env.shares is None and not is_random(env.receivers)


def _replies(env: Env, responses: Float[Array, "... M A"]) -> Array:
    """The action on each signal where that is certain, and else its probabilities."""
    return first_largest(responses, -1) if _is_certain(env) else responses


def _drawn_context(env: Env, stream: Stream) -> Context | None:
    if env.draw_context is not None:
        return env.context_from(env.draw_context(stream.key(_CONTEXT)))
    if env.contexts is not None:
        return env.context_from(uniform(stream.draws(_CONTEXT, 1)[0]) * len(env.contexts))
    return None
