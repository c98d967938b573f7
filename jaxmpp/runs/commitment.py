"""A policy that the sender has committed to: what it is worth, and an episode under it."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxmpp.core.numerics import everywhere
from jaxmpp.core.randomness import Stream
from jaxmpp.model.episode import Context, Position, Trajectory
from jaxmpp.model.interface import Env
from jaxmpp.model.receivers import Remembering
from jaxmpp.model.simulate import Announcement, play
from jaxmpp.model.tabular import TabularEnv
from jaxmpp.planning.backward import Plan
from jaxmpp.planning.ties import with_ties_broken
from jaxmpp.planning.totals import behaviour
from jaxmpp.runs import diagnostics
from jaxmpp.runs.recording import Recorded
from jaxmpp.runs.reference import Reference


class Played(NamedTuple):
    seen: Trajectory
    metrics: dict[str, Array]
    policy: Any  # if it is to be recorded


class Commitment(NamedTuple):
    announcement: Announcement
    regret: Float[Array, " starts"]
    metrics: dict[str, Array]  # those that no draw affects
    plan: Any  # a `Plan`, or None if nothing will read it
    reference: Any  # likewise

    @classmethod
    def to(
        cls, plan: Plan, env: Env, context: Context | None, reference: Reference, recorded: Recorded
    ) -> "Commitment":
        plan = plan._replace(policy=with_ties_broken(env, env.checked_policy(plan.policy)))
        found = behaviour(env, plan.policy, context)
        regret = reference.regret(env, found)
        metrics = {
            "violations": ~everywhere(found.reaction.obeyed),
            "gap": jnp.asarray(plan.gap, regret.dtype),
        }
        if recorded.diagnostics:
            metrics["uncovered"] = ~diagnostics.is_covered(env, context, plan)
        is_read = recorded.needs_plan or isinstance(env.receivers, Remembering)
        announcement = Announcement.of(env, plan.policy, found.response)
        return cls(announcement, regret, metrics, *((plan, reference) if is_read else (None, None)))

    def of_sequence(self, number: Array) -> "Commitment":
        """One of a stack. The policy stays in the stack, or each episode would copy it."""
        own = jax.tree.map(lambda x: x[number], self[1:])
        return Commitment(self.announcement._replace(number=number), *own)

    def play(
        self, env: Env, index: Array, start: Position, stream: Stream, recorded: Recorded
    ) -> Played:
        """One episode, from the start state with this index."""
        seen, regret = play(env, self.announcement, start, stream), self.regret[index]
        failed = ~jnp.isfinite(regret + self.metrics["gap"])
        metrics = self.metrics | {"regret": regret, "reward": seen.reward.sum(), "failures": failed}
        if recorded.diagnostics and isinstance(env, TabularEnv):
            metrics |= diagnostics.decomposition(env, self.reference.policy, self.plan, seen)
        metrics |= recorded.measured(env, self.plan, seen)
        return Played(seen, metrics, self.plan.policy if recorded.policies else None)
