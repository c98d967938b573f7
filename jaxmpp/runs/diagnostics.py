"""Optional metrics: whether the region held the truth, and the four terms of the regret."""

import jax.numpy as jnp
from jaxtyping import Array

from jaxmpp.model.episode import Context, Trajectory
from jaxmpp.model.interface import Env
from jaxmpp.model.tabular import TabularEnv
from jaxmpp.persuasion.robust import L1Ball
from jaxmpp.planning.backward import Plan, backward
from jaxmpp.planning.totals import behaviour, totals

TERMS = ("optimism", "noise", "pessimism", "prior_error")


def is_covered(env: Env, context: Context | None, plan: Plan) -> Array:
    """A plan with no region stands for its own prior alone, or if it has none for every prior."""
    truth, region = env.beliefs(context).prior, plan.region
    rounding = 4 * jnp.finfo(truth.dtype).eps
    if region is None:
        return jnp.all(plan.prior is None or jnp.isclose(plan.prior, truth))
    if isinstance(region, L1Ball):
        return (jnp.abs(truth - plan.prior).sum(-1) <= region.radius + rounding).all()
    slack = rounding * jnp.abs(truth)
    return ((region.lower <= truth + slack) & (truth - slack <= region.upper)).all()


def decomposition(
    env: TabularEnv, optimum: Array, plan: Plan, seen: Trajectory
) -> dict[str, Array]:
    """The paper's Lemma 6.1. The terms sum to the regret in each episode in which receivers obey.

    They are NaN for a plan that does not give its `q` and `prior`.
    """
    if plan.q is None or plan.prior is None:
        return dict.fromkeys(TERMS, jnp.array(jnp.nan, float))
    view = env.public
    steps = jnp.arange(view.horizon)

    def joint(prior: Array, policy: Array) -> Array:
        return (prior if prior.ndim == 3 else prior[:, None])[..., None] * env.actions_under(policy)

    def following(values: Array) -> Array:
        return jnp.concatenate([values[1:], jnp.zeros_like(values[:1])])

    def expected(values: Array) -> Array:
        return jnp.einsum("hswat,ht->hswa", env.transition, following(values), precision="highest")

    def under_optimum(rewards: Array) -> Array:
        """The expected sum of `rewards` `[H, S]` along the optimal policy's trajectories."""
        moves = jnp.einsum("hswa,hswat->hst", best, env.transition, precision="highest")
        _, values, _ = backward(
            lambda step, _, next_value: rewards[step] + (moves[step] * next_value).sum(1),
            lambda step, _, q: (q, None),
            None,
            view.horizon,
            jnp.zeros_like(rewards[0]),
        )
        return values[0, seen.state[0]]

    best = joint(env.prior, optimum)
    believed = (plan.q * joint(plan.prior, plan.policy)).sum((2, 3))
    real = (plan.q * joint(env.prior, plan.policy)).sum((2, 3))
    found = behaviour(env, plan.policy, None)
    achieved = totals(env, found.weights, found.mean(env.sender))
    error = env.sender + expected(believed) - plan.q
    state, cell = (steps, seen.state), (steps, seen.state, seen.outcome, seen.action)
    choice = (real - achieved)[state] - (plan.q - env.sender - expected(achieved))[cell]
    move = (
        expected(believed - achieved)[cell] - following(believed - achieved)[steps, seen.next_state]
    )
    return {
        "optimism": under_optimum((best * error).sum((2, 3))) - error[cell].sum(),
        "noise": (choice + move).sum(),
        "pessimism": under_optimum((best * plan.q).sum((2, 3)) - believed),
        "prior_error": (believed - real)[state].sum(),
    }
