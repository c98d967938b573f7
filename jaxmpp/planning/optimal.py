"""`plan`: the best persuasive policy for a known environment."""

import functools
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

from jaxmpp.core import checks
from jaxmpp.core.compiling import jit
from jaxmpp.model.episode import Context
from jaxmpp.model.interface import Env, require_steady
from jaxmpp.persuasion.robust import Intervals, L1Ball
from jaxmpp.planning.backward import Plan, best_plan
from jaxmpp.solvers.methods import ProjectedGradient, Solver, require_solver


def plan(
    env: Env,
    context: Any = None,
    *,
    resolution: int | None = None,
    robust: Intervals | L1Ball | None = None,
    margin: ArrayLike | None = None,
    solver: Solver = ProjectedGradient(),  # noqa: B008
) -> Plan:
    """The optimal policy and its values. It works under `jit`, `vmap` and `grad`.

    Args:
        env: The environment.
        context: In a linear one, a context sequence's index (by default 0) or its values.
        resolution: In a linear one, the outcome's bins; a quarter as many nodes integrate over
            each component of an infinite state space. `Plan.error` estimates what they lose.
        robust: In a tabular one, an `L1Ball` around each prior, or `Intervals` of its shape.
        margin: As for `solve`.
        solver: As for `solve`.

    >>> import jaxmpp as mp
    >>> round(float(mp.plan(mp.make("judge")).value[0, 0]), 4)
    0.6
    """
    require_steady(env)
    require_solver(solver)
    given = env.checked_context(context), solver, *checked_safeguards(env, margin, robust)
    fine, *coarse = (optimal_plan(version, *given) for version in env.resolutions(resolution))
    if not coarse:
        return fine
    starts = len(env.initial)
    change = jnp.abs(fine.value[0, :starts] - coarse[0].value[0, :starts]).max()
    return fine._replace(error=change + fine.gap)


def checked_safeguards(env: Env, margin: Any, robust: Any) -> tuple[Any, Any]:
    if margin is not None:
        margin = checks.shaped("margin", margin)
        checks.require_between("margin", margin, 0)
    return margin, None if robust is None else env.checked_region(robust)


@functools.partial(jit, is_tiny=lambda env: env.is_tiny)
def optimal_plan(
    env: Env, context: Context | None, solver: Solver, margin: Any = None, region: Any = None
) -> Plan:
    return plan_from_origin(env, context, solver, margin, region).above(env.origin)


def plan_from_origin(
    env: Env, context: Context | None, solver: Solver, margin: Any = None, region: Any = None
) -> Plan:
    """The optimal plan, with payoffs measured from `env.origin`."""

    def q(step: Array, _: None, next_value: Array) -> Any:
        return env.q(step, next_value)

    return best_plan(env.informed, env.states, env.beliefs(context, region, margin), q, solver)[0]
