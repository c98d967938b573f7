"""`obedience_slack`: by how much a policy's recommendations win, as a function to differentiate."""

from typing import Any

from jaxtyping import Array, Float

from jaxmpp.core.compiling import jit
from jaxmpp.core.numerics import total
from jaxmpp.model.episode import Context
from jaxmpp.model.interface import Env, require_steady
from jaxmpp.model.reactions import at_every_state, for_each_type
from jaxmpp.model.receivers import Situation
from jaxmpp.planning.ties import with_ties_broken


def obedience_slack(env: Env, policy: Any, context: Any = None) -> Float[Array, "... H S M A"]:
    """What a receiver gains by following each recommendation in place of each action.

    That is `Σ μ(ω) π(m|ω) (u(ω,m) − u(ω,b))`, by step, state, recommendation `m` and action `b`, in
    his own units. A policy is persuasive where none of it is negative. Several types add an axis
    before the recommendations'. The arguments are those of `evaluate`.
    """
    require_steady(env)
    return _slack(env, env.checked_policy(policy), env.checked_context(context))


def leads(situation: Situation) -> Float[Array, "W M A"]:
    """At each outcome, a recommendation's lead over each action, times its chance of being sent."""
    receiver = situation.receiver
    return situation.scheme[..., None] * (receiver[:, situation.intended, None] - receiver[:, None])


def expected(situation: Situation, by_outcome: Float[Array, "W M A"]) -> Float[Array, "M A"]:
    return total(situation.prior[:, None, None] * by_outcome)


@jit
def _slack(env: Env, policy: Any, context: Context | None) -> Array:
    policy = with_ties_broken(env, policy)

    def at(step: Array, state: Array) -> Array:
        situation = env.situation(policy, step, state, context)
        return for_each_type(env, lambda one: expected(one, leads(one)), situation)

    return at_every_state(env, at, policy)
