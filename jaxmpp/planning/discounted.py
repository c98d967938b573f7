"""Planning with no fixed horizon, after Gan, Majumdar, Radanovic and Singla (2022)."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float

from jaxmpp.core import checks
from jaxmpp.core.compiling import jit
from jaxmpp.core.numerics import inner, matmul
from jaxmpp.core.sharding import varying_as
from jaxmpp.model.interface import Env
from jaxmpp.model.tabular import TabularEnv, require_tables
from jaxmpp.model.tabular.belief import SplitQ
from jaxmpp.persuasion.payoffs import ruled_out
from jaxmpp.persuasion.population import each_type, with_payoffs
from jaxmpp.persuasion.robust import Intervals, L1Ball
from jaxmpp.planning.backward import Plan, best_plan
from jaxmpp.planning.optimal import checked_safeguards
from jaxmpp.planning.totals import Discounted
from jaxmpp.solvers.methods import ProjectedGradient, Solver, require_solver

Joint = Float[Array, "S W A"]
_MOST_IMPROVEMENTS = 200


def plan_discounted(
    env: TabularEnv,
    discount: ArrayLike,
    receiver_discount: ArrayLike = 0.0,
    *,
    robust: Intervals | L1Ball | None = None,
    margin: ArrayLike | None = None,
    solver: Solver = ProjectedGradient(),  # noqa: B008
) -> Plan:
    """The best stationary policy `[S, W, A]` and its value `[S]`, if a one-step `env` repeats.

    With a `receiver_discount` the receiver is advice-myopic: he plans ahead, but expects no more
    advice. The rest is as for `plan`.
    """
    require_repeating(env, discount)
    require_solver(solver)
    checks.require_between("receiver_discount", receiver_discount, 0, 0.9999)
    if checks.is_traced(receiver_discount) or receiver_discount:
        env, _ = with_foresight(env, receiver_discount)
    return discounted_plan(env, discount, solver, *checked_safeguards(env, margin, robust))


def require_repeating(env: Env, discount: ArrayLike) -> None:
    require_tables(env, "Discounting")
    if env.public.horizon != 1:
        raise ValueError("Discounting repeats one step for ever, so env must have H = 1.")
    checks.require_between("discount", discount, 0, 0.9999)


class Iteration(NamedTuple):
    """The state of policy iteration."""

    number: Array
    joint: Joint
    choice: Any  # whatever `improve` returned beside `joint`
    value: Discounted  # measured from `env.origin`
    rise: Float[Array, " S"]  # what the last improvement gained in one step
    is_stable: Bool[Array, ""]


def policy_iteration(
    env: TabularEnv, discount: ArrayLike, improve: Callable[[SplitQ], tuple[Joint, Any]]
) -> Iteration:
    """`improve(q)` gives the best distribution of outcomes and actions, and how it is achieved."""
    step, payoffs = jnp.int32(0), (env.sender[0] - env.origin[0]) + env.sender_residue[0]

    def iterate(last: Iteration) -> Iteration:
        q = env.q(step, last.value.rest * discount)
        joint, choice = improve(q)
        rise = inner(joint - last.joint, q.gain)
        sizes = jnp.abs(q.gain) + env.expected(step, jnp.abs(last.value.rest))
        rounding = 16 * jnp.finfo(rise.dtype).eps * inner(joint + last.joint, sizes)
        value = Discounted.of(env, joint, inner(joint, payoffs), discount)
        is_stable = (last.number > 0) & ~(rise > rounding).any()
        return Iteration(last.number + 1, joint, choice, value, rise, is_stable)

    zeros = jnp.zeros_like(env.initial)
    shapes = jax.eval_shape(lambda: improve(env.q(step, zeros)))
    joint, choice = jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), shapes)
    first = Iteration(step, joint, choice, Discounted(zeros[0], zeros), zeros, jnp.array(False))
    return jax.lax.while_loop(
        lambda last: ~last.is_stable & (last.number < _MOST_IMPROVEMENTS),
        iterate,
        varying_as(first, env),
    )


@jit
def discounted_plan(
    env: TabularEnv,
    discount: ArrayLike,
    solver: Solver,
    margin: ArrayLike | None = None,
    region: Intervals | L1Ball | None = None,
) -> Plan:
    beliefs = env.beliefs(None, region, margin)

    @jax.jit
    def best_schemes(q: SplitQ) -> tuple[Joint, tuple]:
        found, _ = best_plan(env.informed, env.states, beliefs, lambda *_: q, solver)
        joint = env.priors[0, ..., None] * env.actions_under(found.policy[0])
        return joint, (found.policy[0], found.gap, found.converged)

    last = policy_iteration(env, discount, best_schemes)
    policy, gap, converged = last.choice
    value = last.value.whole + env.origin[0] / (1 - discount)
    return Plan(
        policy,
        value,
        env.sender[0] + discount * matmul(env.transition[0], value),
        env.prior[0],
        # The Bellman operator is a contraction, so no more than this is left to gain.
        gap=(jnp.maximum(last.rise.max(), 0) + gap) / (1 - discount),
        converged=converged & last.is_stable,
    )


@jit
def with_foresight(
    env: TabularEnv, receiver_discount: ArrayLike
) -> tuple[TabularEnv, Float[Array, "K S"]]:
    """Add to each type's payoff what he expects to earn afterwards, without signals.

    Also returns what each state is then worth to each type, up to a constant.
    """
    available, prior = env.public.available, env.priors[0, ..., None]
    is_allowed = jnp.broadcast_to(True if available is None else available, env.usable.shape)

    def best_without_signals(q: SplitQ) -> tuple[Joint, None]:
        means = jnp.where(is_allowed[0, 0], (prior * q.gain).sum(1), -jnp.inf)
        chosen = jax.nn.one_hot(means.argmax(1), means.shape[1], dtype=prior.dtype)
        return prior * chosen[:, None], None

    def of_type(payoffs: Float[Array, "1 S W A"], offset: Float[Array, "1 S W"]) -> tuple:
        # The planner solves the receiver's own problem if his payoffs stand in for the sender's.
        his = replace(env, sender=payoffs, origin=jnp.zeros_like(env.origin), usable=is_allowed)
        with_offset = replace(his, sender_residue=jnp.zeros_like(payoffs) + offset[..., None])
        value = policy_iteration(with_offset, receiver_discount, best_without_signals).value.rest
        his = replace(his, sender_residue=jnp.zeros_like(payoffs))
        gain = his.q(jnp.int32(0), value * receiver_discount).gain
        return (gain if available is None else ruled_out(gain, available[0]))[None], value

    payoffs, values = jax.vmap(of_type)(each_type(env.receiver), env.receiver_offset)
    public = replace(env.public, known_receiver=with_payoffs(env.receiver, payoffs))
    return replace(env, public=public, hidden_receiver=None, usable=is_allowed), values
