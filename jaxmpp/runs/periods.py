"""The three ways in which a round of planning commits the sender for a period of episodes."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
from jaxtyping import PRNGKeyArray

from jaxmpp.learners.interface import Learner, view_for
from jaxmpp.model.episode import Context
from jaxmpp.model.interface import Env
from jaxmpp.model.receivers import Remembering
from jaxmpp.runs.commitment import Commitment
from jaxmpp.runs.recording import Recorded
from jaxmpp.runs.reference import Reference, reference_for, sequences_of

CHUNK = 128  # episodes that are drawn together
_CHUNK_OF_SOLVES = 16  # the same, if each of them solves LPs


class Period(NamedTuple):
    """
    Attributes:
        state: The learner's, after it has planned.
        commitment: What the sender is committed to in an episode, by its environment and contexts.
        width: How many episodes to draw together, if they are independent.
    """

    state: Any
    commitment: Callable[[Env, Context | None], Commitment]
    width: int


class Sender(NamedTuple):
    """A learner who is about to plan. Each public method starts a period at this episode."""

    learner: Learner
    state: Any
    key: PRNGKeyArray
    references: Reference | None
    recorded: Recorded

    def one_episode(self, env: Env, context: Context | None) -> Period:
        """With no schedule, as in the paper: one plan for one episode."""
        state, commitment = self._planned(env, context)
        return Period(state, lambda *_: commitment, 1)

    def fixed_estimates(self, env: Env, context: Context | None) -> Period:
        """On a schedule, where no two episodes are alike: each gets a plan from the same data."""
        state, _ = self._planned(env, context)
        later = self._replace(state=state)
        return Period(state, lambda *episode: later._planned(*episode)[1], _CHUNK_OF_SOLVES)

    def fixed_policies(self, env: Env, context: Context | None) -> Period:
        """On a schedule, where episodes repeat: one plan for each sequence of contexts."""

        def next_plan(state: Any, context: Context) -> tuple[Any, Commitment]:
            return self._replace(state=state)._planned(env, context)

        if env.contexts is None:
            state, held = self._planned(env, None)
            held = held._replace(announcement=held.announcement.for_many_episodes(env))
        else:
            state, held = jax.lax.scan(next_plan, self.state, sequences_of(env))

        def commitment(env: Env, context: Context | None) -> Commitment:
            own = held if context is None else held.of_sequence(context.number)
            if not isinstance(env.receivers, Remembering):
                return own
            # The policy stays, but receivers with a memory answer it anew in each episode.
            return Commitment.to(own.plan, env, context, own.reference, self.recorded)

        solves = held.announcement.replies is None
        return Period(state, commitment, _CHUNK_OF_SOLVES if solves else CHUNK)

    def _planned(self, env: Env, context: Context | None) -> tuple[Any, Commitment]:
        state, plan = self.learner.plan(view_for(self.learner, env), self.state, self.key, context)
        return state, Commitment.to(plan, env, context, self._optimum(env, context), self.recorded)

    def _optimum(self, env: Env, context: Context | None) -> Reference:
        if self.references is None:
            return reference_for(env, context)
        return jax.tree.map(lambda x: x[0 if context is None else context.number], self.references)
