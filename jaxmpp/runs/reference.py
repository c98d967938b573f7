"""The optimum that regret is measured against."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxmpp.core.compiling import jit
from jaxmpp.learners.interface import Learner
from jaxmpp.model.drifting import AnyEnv, Drifting
from jaxmpp.model.episode import Context
from jaxmpp.model.interface import Env
from jaxmpp.planning.optimal import plan_from_origin
from jaxmpp.planning.totals import Behaviour, totals
from jaxmpp.solvers.methods import Pivoting


class Reference(NamedTuple):
    """As `env.regret_baseline` gives it, with the optimal policy where that is a table."""

    value: Float[Array, "... starts"]
    payoffs: Float[Array, "..."]
    policy: Float[Array, "... H S W M"] | None

    def regret(self, env: Env, behaviour: Behaviour) -> Float[Array, " starts"]:
        earned = totals(env, behaviour.weights, behaviour.mean(self.payoffs))
        return self.value - earned[0, : len(self.value)]


def refined_for(learner: Learner, env: AnyEnv) -> AnyEnv:
    """Plan more finely than the learner does, so that its bins show up as regret."""
    return env.with_bins(4 * getattr(learner, "bins", 0))


def sequences_of(env: Env) -> Context:
    assert env.contexts is not None
    return Context(jnp.arange(len(env.contexts), dtype=jnp.int32), env.contexts)


def reference_for(env: Env, context: Context | None) -> Reference:
    plan = plan_from_origin(env, context, Pivoting())
    policy = plan.policy if env.has_tables else None
    return Reference(*env.regret_baseline(plan.policy, plan.q, plan.value), policy)


@jit
def references(env: AnyEnv) -> Reference | None:
    """The reference of each context sequence, or None where each episode has its own."""
    if isinstance(env, Drifting) or env.draw_context is not None:
        return None
    if env.contexts is None:
        return jax.tree.map(lambda x: x[None], reference_for(env, None))
    return jax.lax.map(lambda context: reference_for(env, context), sequences_of(env))
