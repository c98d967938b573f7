"""`solve`: the sender's best persuasive scheme for one prior."""

import functools
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from jaxmpp.core import checks
from jaxmpp.core.compiling import jit
from jaxmpp.core.labels import Alignment
from jaxmpp.core.numerics import total
from jaxmpp.persuasion.inputs import checked_set, checked_tables
from jaxmpp.persuasion.payoffs import centred, offsets, ruled_out
from jaxmpp.persuasion.population import Types, each_type, messages, with_payoffs
from jaxmpp.persuasion.problem import Problem
from jaxmpp.persuasion.robust import RobustSet
from jaxmpp.solvers.methods import ProjectedGradient, Solver, require_solver
from jaxmpp.solvers.optimise import Iterate, optimise


class Solution(NamedTuple):
    """The result of `solve`, in the units of the payoffs.

    Attributes:
        scheme: The probability of each message in each outcome. It is always persuasive.
        value: The sender's expected payoff under it.
        gap: A certified bound on how far that is below the optimum.
        converged: Whether the gap is at most 2e-5 of the stakes, or 2e-8 in float64.
        prices: Entry `[a, b]` is what she would gain for each unit of unconditional payoff that a
            receiver told `a` were willing to forgo by not taking `b`. With `Types` it is
            `[message, type, b]`.
        messages: The action that each type takes on each message. With one type, message `a`
            recommends action `a`.
        steps: The gradient steps that the solver took.
        pivots: Its pivots.
    """

    scheme: Float[Array, "... W M"]
    value: Float[Array, "..."]
    gap: Float[Array, "..."]
    converged: Bool[Array, "..."]
    prices: Float[Array, "... A"]
    messages: Int[Array, "... M K"]
    steps: Int[Array, "..."]
    pivots: Int[Array, "..."]


def solve(
    prior: Any,
    receiver: Any,
    sender: Any,
    *,
    robust: RobustSet | None = None,
    margin: ArrayLike | None = None,
    available: Any = None,
    solver: Solver = ProjectedGradient(),  # noqa: B008
) -> Solution:
    """The persuasive scheme that is best for the sender. It works under `jit`, `vmap` and `grad`.

    Args:
        prior: `[W]`, the probability of each outcome.
        receiver: `[W, A]`, his payoff for each outcome and action, in any units, or `Types`.
        sender: `[W, A]`, hers.
        robust: An `L1Ball`, `Intervals` or `Priors`. The scheme is persuasive for each prior in
            it, and the value is still taken under `prior`.
        margin: How much a recommended action must beat the others by, given the recommendation,
            in the receiver's units. Without it he is left indifferent.
        available: `[A]`, false for actions that can be neither recommended nor taken.
        solver: `ProjectedGradient()`, `Pivoting()`, `ExactLP()` or your own `Solver`.

    pandas inputs are matched by label, and the results follow the order of `receiver`.

    >>> judge = solve([0.7, 0.3], [[1, 0], [0, 1]], [[0, 1], [0, 1]])
    >>> round(float(judge.value), 4)
    0.6
    """
    align = Alignment()
    prior, receiver, sender, available = checked_tables(prior, receiver, sender, available, align)
    require_solver(solver)
    if robust is not None:
        robust = checked_set(robust, len(prior), align)
    if margin is not None:
        margin = checks.shaped("margin", margin)
        checks.require_between("margin", margin, 0)

    payoffs, error, offset = centred(each_type(receiver), available), None, None
    if not checks.is_traced(payoffs):
        error = payoffs - payoffs.astype(jnp.result_type(float))
    if not checks.is_traced(sender):
        offset = offsets(sender, available)
        sender = sender - offset
    problem = Problem(prior, with_payoffs(receiver, payoffs), sender, robust, margin, error)
    return _solve(problem, offset, available, solver)


@functools.partial(jit, is_tiny=lambda problem: problem.is_tiny)
def _solve(problem: Problem, offset: Any, available: Any, solver: Solver) -> Solution:
    dtype = jnp.result_type(*jax.tree.leaves(problem))
    problem = jax.tree.map(lambda x: x.astype(dtype), problem)
    if available is not None:
        margin = 0.0 if problem.margin is None else problem.margin
        payoffs = ruled_out(each_type(problem.receiver), available, margin)
        error = None if problem.error is None else jnp.where(available, problem.error, 0)
        problem = replace(problem, receiver=with_payoffs(problem.receiver, payoffs), error=error)
    iterate, value, gap, converged, steps, pivots = optimise(problem, solver, drafts=True)
    if offset is not None:
        value += total(problem.prior * offset[:, 0])
    types, _, actions = each_type(problem.receiver).shape
    told = messages(types, actions)
    prices = _prices_by_pair(problem, iterate, told)
    prices = prices if isinstance(problem.receiver, Types) else prices[:, 0]
    return Solution(iterate.scheme, value, gap, converged, prices, jnp.asarray(told), steps, pivots)


def _prices_by_pair(
    problem: Problem, iterate: Iterate, told: Int[np.ndarray, "M K"]
) -> Float[Array, "M K A"]:
    actions = problem.sender.shape[1]
    _, unit = problem.scaled_advantages()
    if iterate.cuts is None:
        by_rival = iterate.prices.reshape(len(told), -1, unit.shape[1]).sum(1)
    else:
        is_rival = iterate.cuts.rival[..., None] == np.arange(unit.shape[1])
        by_rival = jnp.where(is_rival, iterate.prices[..., None], 0).sum(1)
    by_rival = (by_rival / unit).reshape(*told.shape, -1)
    place = (np.arange(actions) - told[..., None] - 1) % actions  # among the `rivals`
    return jnp.take_along_axis(jnp.pad(by_rival, ((0, 0), (0, 0), (0, 1))), place, 2)
