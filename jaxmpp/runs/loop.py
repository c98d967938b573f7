"""The one episode loop.

It advances in periods. A period is the episodes that share one round of planning, and they are
drawn in chunks. Periods and chunks follow from the learner's schedule alone, so neither the
checkpoints nor the points at which the host stops the loop can change a result.
"""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Int, PRNGKeyArray

from jaxmpp.core.pytree import pytree
from jaxmpp.core.randomness import Stream
from jaxmpp.learners.interface import Learner, first_plan, replan_growth, view_for
from jaxmpp.model.episode import Context, Trajectory
from jaxmpp.model.interface import Env
from jaxmpp.model.receivers import has_memory, remembering
from jaxmpp.model.simulate import begin, blank_episode, first_past
from jaxmpp.model.starts import Adversary
from jaxmpp.runs.commitment import Commitment, Played
from jaxmpp.runs.recording import Recorded
from jaxmpp.runs.reference import Reference, reference_for, sequences_of
from jaxmpp.runs.tally import Clock, Tally, rows_of

_PLANNING = 2**20  # the learner's branch of an episode's stream, far from the environment's
CHUNK, _CHUNK_OF_SOLVES = 128, 16


class Carry(NamedTuple):
    """One run's state between periods."""

    learner: Any
    past: Any  # as an adversary remembers it
    memory: Any  # the receivers'
    tally: Tally
    log: Played | None = None  # of each episode, in a replay


Progress = tuple[Clock, Carry]


@pytree
class Run:
    """All that stays fixed in one run.

    Attributes:
        reference: By context sequence, or None where each episode has its own optimum.
        checkpoints: They may be padded with later episodes.
        schedule: Lends its schedule to a whole batch, which keeps the clock out of `vmap`.
    """

    env: Any
    learner: Learner
    key: PRNGKeyArray
    reference: Reference | None
    checkpoints: Int[Array, " checkpoints"]
    metrics: Recorded = Recorded()
    schedule: Learner | None = None

    def start(self, logged: int = 0) -> Carry:
        env = self.env.at(0)
        layout: Any = self.metrics.layout(self.env, self.learner)
        state = self.learner.init(view_for(self.learner, env))
        memory = env.receivers.init(env) if has_memory(env.receivers) else None
        # Python numbers would change their type in the first episode, which a loop forbids.
        memories = jax.tree.map(
            lambda x: jnp.asarray(x, jnp.result_type(x)), (state, first_past(env), memory)
        )
        policy = first_plan(self.learner, env).policy if self.metrics.policies else None
        log = (
            rows_of(Played(blank_episode(env), layout, policy), logged + CHUNK) if logged else None
        )
        return Carry(*memories, Tally.empty(layout, policy, len(self.checkpoints)), log)  # type: ignore[call-arg]

    def advance(
        self, episode: Array, carry: Carry, until: ArrayLike, last: ArrayLike, may_cut: ArrayLike
    ) -> tuple[Array, Carry]:
        """Run the periods that start before `until`.

        One that would pass the `last` episode is cut short if `may_cut`, and else left undone.
        """
        run, stream = replace(self, env=self.env.for_many_episodes()), Stream.of(self.key)

        def is_due(until: ArrayLike, progress: Progress) -> Array:
            first = progress[0].episode
            return (first < until) & (may_cut | (self.period(first) <= last - first))

        def periods(run: Run, until: ArrayLike, progress: Progress) -> Progress:
            def next_period(progress: Progress) -> Progress:
                first = progress[0].episode
                end = first + jnp.minimum(self.period(first), last - first)
                return run._play_period(stream, *progress, end)

            return jax.lax.while_loop(functools.partial(is_due, until), next_period, progress)

        def to_next_checkpoint(progress: Progress) -> Progress:
            """The records stay out of the inner loop, which is quicker if all it holds is small."""
            (first, slot), carry = progress
            due = self.checkpoints[slot]
            start = Clock(first, jnp.int32(0)), carry._replace(tally=carry.tally.one_row())
            part = replace(run, checkpoints=due[None])
            (end, passed), after = periods(part, jnp.minimum(until, due), start)
            tally = carry.tally.with_row(slot, after.tally)
            return Clock(end, slot + passed), after._replace(tally=tally)

        start = Clock(episode, (self.checkpoints <= episode).sum(dtype=jnp.int32)), carry
        if replan_growth(self.learner) is None:
            is_left = functools.partial(is_due, until)
            clock, carry = jax.lax.while_loop(is_left, to_next_checkpoint, start)
        else:
            clock, carry = periods(run, until, start)
        return clock.episode, carry

    def period(self, episode: Array) -> Array:
        learner: Any = self.schedule or self.learner
        if (growth := replan_growth(learner)) is None:
            return jnp.int32(1)
        longest = 2**30
        if hasattr(learner, "longest_period"):
            longest = learner.longest_period(self.env.public, episode)
        # The factor keeps a product such as 0.02 × 150 from rounding to just below 3.
        return jnp.clip(growth * episode * (1 + 2e-7), 1, longest).astype(jnp.int32)

    def _play_period(self, stream: Stream, clock: Clock, carry: Carry, end: Array) -> Progress:
        """The sender commits to a policy, receivers meet it, and everyone learns."""
        state, commitment_for, width = self._commit(stream.at(clock.episode), clock.episode, carry)

        def episode(number: Array, past: Any, memory: Any) -> Played:
            env = remembering(self.env.at(number), memory)
            index, start = begin(env, stream.at(number), number, past)
            commitment = commitment_for(env, start.context)
            return commitment.play(env, index, start, stream.at(number), self.metrics)

        def chunk(progress: Progress) -> Progress:
            clock, carry = progress
            numbers = clock.episode + jnp.arange(width, dtype=jnp.int32)
            played = jax.vmap(episode, (0, None, None))(numbers, carry.past, carry.memory)
            count = jnp.minimum(width, end - clock.episode) if width > 1 else 1
            return self._learn(clock, carry, played, count)

        progress = (clock, carry._replace(learner=state))
        if replan_growth(self.learner) is None:
            return chunk(progress)
        return jax.lax.while_loop(lambda progress: progress[0].episode < end, chunk, progress)

    def _commit(
        self, stream: Stream, first: Array, carry: Carry
    ) -> tuple[Any, Callable[[Env, Context | None], Commitment], int]:
        """The learner's state after planning for a period, what it is committed to in each of the
        episodes, and how many of those can be drawn at once."""
        opening, key = self.env.at(first), stream.key(_PLANNING)
        has_past = has_memory(opening.receivers) or isinstance(opening.starts, Adversary)

        def commit(state: Any, env: Env, context: Context | None) -> tuple[Any, Commitment]:
            state, plan = self.learner.plan(view_for(self.learner, env), state, key, context)
            return state, Commitment.to(
                plan, env, context, self._reference(env, context), self.metrics
            )

        env = remembering(opening, carry.memory)
        context = begin(env, stream, first, carry.past)[1].context
        if replan_growth(self.learner) is None:
            state, held = commit(carry.learner, env, context)
            return state, lambda *_: held, 1
        if self.reference is None:  # the estimates stay, and the schemes follow the episode
            state, _ = commit(carry.learner, env, context)
            return state, lambda *now: commit(state, *now)[1], 1 if has_past else _CHUNK_OF_SOLVES
        if env.contexts is None:
            state, held = commit(carry.learner, env, None)
            held = held._replace(announcement=held.announcement.for_many_episodes(env))
        else:
            state, held = jax.lax.scan(
                lambda state, context: commit(state, env, context), carry.learner, sequences_of(env)
            )

        def kept(env: Env, context: Context | None) -> Commitment:
            own = held if context is None else held.of_sequence(context.number)
            if not has_memory(opening.receivers):
                return own
            return Commitment.to(own.plan, env, context, own.reference, self.metrics)

        width = _CHUNK_OF_SOLVES if held.announcement.replies is None else CHUNK
        return state, kept, 1 if has_past else width

    def _reference(self, env: Env, context: Context | None) -> Reference:
        if self.reference is None:
            return reference_for(env, context)
        return jax.tree.map(lambda x: x[0 if context is None else context.number], self.reference)

    def _learn(self, clock: Clock, carry: Carry, played: Played, count: ArrayLike) -> Progress:
        """Take in the first `count` episodes of a chunk."""
        env, (state, past, memory, tally, log) = self.env.at(clock.episode), carry
        first: Trajectory = jax.tree.map(lambda x: x[0], played.seen)
        if isinstance(env.starts, Adversary):
            past = env.starts.remember(past, first)
        if has_memory(env.receivers):
            memory = env.receivers.update(env, memory, first)

        is_counted = (jnp.arange(len(played.seen.reward)) < count)[:, None]
        seen = played.seen._replace(observed=played.seen.observed & is_counted)
        state = self.learner.update(view_for(self.learner, env), state, seen)

        def write(log: Array, rows: Array) -> Array:
            return jax.lax.dynamic_update_slice_in_dim(
                log, rows.astype(log.dtype), clock.episode, 0
            )

        log = None if log is None else jax.tree.map(write, log, played)
        clock, tally = tally.plus(played.metrics, played.policy, clock, count, self.checkpoints)
        return clock, Carry(state, past, memory, tally, log)
