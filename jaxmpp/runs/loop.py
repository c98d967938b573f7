"""The one episode loop.

It advances in periods. A period is the episodes that share one round of planning, and they are
drawn in chunks. Periods and chunks follow from the learner's schedule alone, so neither the
checkpoints nor the points at which the host stops the loop can change a result.
"""

import functools
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Int, PRNGKeyArray

from jaxmpp.core.pytree import pytree
from jaxmpp.core.randomness import Stream
from jaxmpp.learners.interface import Learner, first_plan, replan_growth, view_for
from jaxmpp.model.drifting import AnyEnv
from jaxmpp.model.episode import Trajectory
from jaxmpp.model.interface import Env
from jaxmpp.model.receivers import Remembering, has_memory, remembering
from jaxmpp.model.simulate import begin, blank_episode, first_past
from jaxmpp.model.starts import Adversary
from jaxmpp.runs.commitment import Played
from jaxmpp.runs.periods import CHUNK, Period, Sender
from jaxmpp.runs.recording import Recorded
from jaxmpp.runs.reference import Reference
from jaxmpp.runs.tally import Clock, Tally, rows_of

_PLANNING = 2**20  # the learner's branch of an episode's stream, far from the environment's


class Carry(NamedTuple):
    """One run's state between periods."""

    learner: Any
    past: Any  # as an adversary remembers it
    memory: Any  # the receivers'
    tally: Tally
    log: Played | None = None  # of each episode, in a replay


LoopState = tuple[Clock, Carry]


@pytree
class Run:
    """All that stays fixed in one run.

    Attributes:
        reference: By context sequence, or None where each episode has its own optimum.
        checkpoints: They may be padded with later episodes.
        schedule: The learner whose replanning schedule every run in a batch uses, so that the
            runs share one clock. By default it is `learner`.
    """

    env: AnyEnv
    learner: Learner
    key: PRNGKeyArray
    reference: Reference | None
    checkpoints: Int[Array, " checkpoints"]
    metrics: Recorded = Recorded()
    schedule: Learner | None = None

    def start(self) -> Carry:
        env = self.env.at(0)
        layout: Any = self.metrics.layout(self.env, self.learner)
        state = self.learner.init(view_for(self.learner, env))
        memory = env.receivers.init(env) if has_memory(env.receivers) else None
        # Python numbers would change their type in the first episode, which a loop forbids.
        memories = jax.tree.map(
            lambda x: jnp.asarray(x, jnp.result_type(x)), (state, first_past(env), memory)
        )
        policy = first_plan(self.learner, env).policy if self.metrics.policies else None
        log = None
        if logged := self.metrics.logged:
            log = rows_of(Played(blank_episode(env), layout, policy), logged + CHUNK)
        return Carry(*memories, Tally.empty(layout, policy, len(self.checkpoints)), log)  # type: ignore[call-arg]

    def finished(self) -> Carry:
        """The state after the last checkpoint."""
        last = self.checkpoints[-1]
        return self.advance(jnp.int32(0), self.start(), last, last, True)[1]

    def advance(
        self, episode: Array, carry: Carry, until: ArrayLike, last: ArrayLike, may_cut: ArrayLike
    ) -> tuple[Array, Carry]:
        """Run the periods that start before `until`.

        One that would pass the `last` episode is cut short if `may_cut`, and else left undone.
        """
        run, stream = replace(self, env=self.env.for_many_episodes()), Stream.of(self.key)

        def is_due(until: ArrayLike, now: LoopState) -> Array:
            first = now[0].episode
            return (first < until) & (may_cut | (self.period_length(first) <= last - first))

        def periods(run: Run, until: ArrayLike, now: LoopState) -> LoopState:
            def next_period(now: LoopState) -> LoopState:
                first = now[0].episode
                end = first + jnp.minimum(self.period_length(first), last - first)
                return run._play_period(stream, *now, end)

            return jax.lax.while_loop(functools.partial(is_due, until), next_period, now)

        def to_next_checkpoint(now: LoopState) -> LoopState:
            """The records stay out of the inner loop, which is quicker if all it holds is small."""
            (first, slot), carry = now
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

    def period_length(self, episode: Array) -> Array:
        learner: Any = self.schedule or self.learner
        if (growth := replan_growth(learner)) is None:
            return jnp.int32(1)
        longest = 2**30
        if hasattr(learner, "longest_period"):
            longest = learner.longest_period(self.env.public, episode)
        # The factor keeps a product such as 0.02 × 150 from rounding to just below 3.
        return jnp.clip(growth * episode * (1 + 2e-7), 1, longest).astype(jnp.int32)

    def _play_period(self, stream: Stream, clock: Clock, carry: Carry, end: Array) -> LoopState:
        """The sender commits to a policy, receivers meet it, and everyone learns."""
        opening = remembering(self.env.at(clock.episode), carry.memory)
        period = self._planned(opening, stream.at(clock.episode), clock.episode, carry)
        has_past = isinstance(opening.receivers, Remembering) or isinstance(
            opening.starts, Adversary
        )
        width = 1 if has_past else period.width

        def episode(number: Array, past: Any, memory: Any) -> Played:
            env = remembering(self.env.at(number), memory)
            index, start = begin(env, stream.at(number), number, past)
            commitment = period.commitment(env, start.context)
            return commitment.play(env, index, start, stream.at(number), self.metrics)

        def chunk(now: LoopState) -> LoopState:
            clock, carry = now
            numbers = clock.episode + jnp.arange(width, dtype=jnp.int32)
            played = jax.vmap(episode, (0, None, None))(numbers, carry.past, carry.memory)
            count = jnp.minimum(width, end - clock.episode) if width > 1 else 1
            return self._learn(clock, carry, played, count)

        now = (clock, carry._replace(learner=period.state))
        if replan_growth(self.learner) is None:
            return chunk(now)
        return jax.lax.while_loop(lambda now: now[0].episode < end, chunk, now)

    def _planned(self, env: Env, stream: Stream, episode: Array, carry: Carry) -> Period:
        """The period that starts at this episode."""
        key, context = stream.key(_PLANNING), begin(env, stream, episode, carry.past)[1].context
        sender = Sender(self.learner, carry.learner, key, self.reference, self.metrics)
        if replan_growth(self.learner) is None:
            return sender.one_episode(env, context)
        if self.reference is None:
            return sender.fixed_estimates(env, context)
        return sender.fixed_policies(env, context)

    def _learn(self, clock: Clock, carry: Carry, played: Played, count: ArrayLike) -> LoopState:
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
