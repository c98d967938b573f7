"""Derivatives of a solution, from its optimality conditions and never from the iterations.

Each rule is linear in the change of the program, so forward and reverse mode both work.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxmpp.core.numerics import largest, matmul, or_one, total
from jaxmpp.persuasion.program import RUINOUS, PerConstraint, Program, Scheme
from jaxmpp.solvers.primal_dual import Smoothed


def keeping_rule(function: Callable) -> Callable:
    """A `custom_jvp` function whose rule is still there for a second derivative.

    As JAX differentiates a scan, it strips the outermost rule off each call in it, but does not
    look inside a checkpoint.
    """
    wrapped = jax.custom_jvp(jax.checkpoint(function, prevent_cse=False))
    wrapped.defjvp(functools.partial(jax.jvp, function))
    return wrapped


def of_value(
    program: Program, change: Program, normalised: Program, scheme: Scheme, prices: PerConstraint
) -> Float[Array, ""]:
    """The value moves as the Lagrangian does at the solution."""
    # The dual form of the mass's term is also right for an outcome that has no mass yet.
    priced = jnp.where(normalised.gain > RUINOUS, program.priced_gain(prices), -jnp.inf)
    through_payoffs = program.mass * total(scheme * change.priced_gain(prices), 1)
    return total(change.mass * largest(priced, 1) + through_payoffs)


def of_solution(
    program: Program, change: Program, scheme: Scheme, prices: PerConstraint
) -> tuple[Scheme, PerConstraint]:
    """The solution of a normalised program moves so that the same constraints bind."""

    def conditions(program: Program) -> tuple[Scheme, PerConstraint]:
        marginal = program.priced_gain(prices)
        if isinstance(program, Smoothed):
            marginal -= program.strength * scheme
        return marginal, program.slack(scheme)

    (marginal, slack), (d_marginal, d_slack) = jax.jvp(conditions, (program,), (change,))
    # Of each complementary pair the larger is the true non-zero, even in an inexact solution.
    in_use = (scheme > largest(marginal, 1)[:, None] - marginal) & (program.mass[:, None] > 0)
    signal = total(program.mass[:, None] * scheme)[:, None]
    terms = total(jnp.abs(program.terms(scheme)))
    size = or_one(terms / or_one(signal))  # of a constraint's coefficients where they are used
    binds = prices * size * terms > jnp.abs(slack)

    def within_support(x: Float[Array, "W A n"]) -> Float[Array, "W A n"]:
        """Project each outcome's row on the changes that keep its support and its sum."""
        used = in_use[:, :, None].astype(x.dtype)
        return used * (x - (total(used * x, 1) / or_one(total(used, 1)))[:, None])

    outcomes, actions = scheme.shape
    root = jnp.sqrt(jnp.where(program.mass > 0, program.mass, 1))[:, None]
    own_action = jnp.eye(actions, dtype=scheme.dtype)[:, :, None]
    normals = ((program.obedience * binds / size)[:, :, None] * own_action).reshape(
        outcomes, actions, -1
    )
    normals = (root[:, :, None] * within_support(normals)).reshape(scheme.size, -1)
    with jax.default_matmul_precision("highest"):
        cutoff = 100 * float(jnp.finfo(scheme.dtype).eps)
        inverse = keeping_rule(functools.partial(jnp.linalg.pinv, rtol=cutoff))(normals)

    push = (root * within_support(d_marginal[:, :, None])[:, :, 0]).ravel()
    d_joint = -matmul((d_slack / size).ravel(), inverse)
    d_prices = -matmul(inverse, push)
    if isinstance(program, Smoothed):
        free = (push + matmul(normals, d_prices)) / program.strength
        d_prices += program.strength * matmul(inverse, d_joint)
        d_joint += free
    return d_joint.reshape(scheme.shape) / root, d_prices.reshape(prices.shape) / size
