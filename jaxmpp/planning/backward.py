"""The one backward pass, under optimal planning, policy evaluation and the learners."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Shaped

from jaxmpp.core.numerics import at_step
from jaxmpp.core.workarounds.fusion import scan_steps
from jaxmpp.model.interface import Belief, Values, View
from jaxmpp.model.tabular.belief import SplitQ
from jaxmpp.solvers.methods import Solver
from jaxmpp.solvers.optimise import Iterate, Optimum, optimise


class Plan(NamedTuple):
    """A policy, and what its maker knows of it. Only `policy` is required of a learner.

    Attributes:
        policy: `[H, S, W, A]`, or a function of step, state and raw outcome.
        value: `[H, S]`. With infinitely many states, the start states come first.
        q: `[H, S, W, A]`, or a `LinearQ` for each step.
        prior: The prior that was planned for, or with a continuous outcome its mean, by step.
        region: The priors, or means, that the policy is persuasive for.
        gap: A certified bound on the value that the solver lost, over all steps.
        error: For the optimal plan of a continuous outcome, an estimate of what the bins lose.
        converged: Whether every one-shot problem was solved to the solver's target.
    """

    policy: Any
    value: Any = None
    q: Any = None
    prior: Any = None
    region: Any = None
    gap: Any = 0.0
    error: Any = None
    converged: Any = None

    def above(self, origin: Float[Array, " H"] | None) -> "Plan":
        """The plan in the sender's own units, if each step's payoffs were measured from these."""
        q = self.q.whole if isinstance(self.q, SplitQ) else self.q
        if origin is None:
            return self._replace(q=q)
        to_come = jnp.cumsum(origin[::-1])[::-1]
        return self._replace(
            value=self.value + to_come[:, None], q=q + to_come[:, None, None, None]
        )


def backward(
    q_of: Callable[[Array, Any, Values], Any],
    decide: Callable[[Array, Any, Any], tuple[Values, Any]],
    inputs: Any,
    horizon: int,
    terminal: Values,
    guess: Float[Array, "H N"] | None = None,
) -> tuple[Any, Float[Array, "H N"], Any]:
    """From the last step back: `q_of(step, input, next_value)`, then `decide(step, input, q)`.

    Each array of `inputs` has a row for every step, or one for them all. Returns each step's `q`,
    its values, and whatever else `decide` returned. With a `guess` at those values, the steps need
    not wait for each other: each looks ahead to the guess, and all are taken at once.
    """

    def one_step(step: Array, row: Any, next_value: Values) -> tuple[Values, tuple]:
        q = q_of(step, row, next_value)
        value, extra = decide(step, row, q)
        return value, (q, value, extra)

    def in_turn(next_value: Values, step: Array) -> tuple[Values, tuple]:
        return one_step(step, at_step(inputs, step), next_value)

    steps = jnp.arange(horizon, dtype=jnp.int32)
    if guess is None:
        return scan_steps(in_turn, terminal, steps, reverse=True)
    leaves, structure = jax.tree.flatten(inputs)

    def at_once(step: Array, next_value: Values, *row: Array) -> tuple:
        return one_step(step, jax.tree.unflatten(structure, row), next_value)[1]

    axes = (0, 0, *(None if len(x) == 1 else 0 for x in leaves))
    rows = (x[0] if len(x) == 1 else x for x in leaves)
    return jax.vmap(at_once, axes)(steps, jnp.concatenate([guess[1:], terminal[None]]), *rows)


def best_plan(
    view: View,
    states: Shaped[Array, "H N ..."],
    beliefs: Belief,
    q_of: Callable[[Array, Any, Values], Any],
    solver: Solver,
    inputs: Any = None,
    warm: Iterate | None = None,
    thorough: ArrayLike = True,
    guess: Float[Array, "H N"] | None = None,
) -> tuple[Plan, Iterate]:
    """The Bellman equation with persuasiveness. `q_of` is given its step's row of `inputs`."""

    def decide(step: Array, row: tuple, q: Any) -> tuple[Values, Optimum]:
        _, belief, states, warm = row
        problems = belief.problems(view, step, states, q)
        axes = (belief.state_axis, None, 0, None)
        optimum = jax.vmap(optimise, axes)(problems, solver, warm, thorough)
        return belief.values(q, optimum.value), optimum

    q, value, optima = backward(
        lambda step, row, next_value: q_of(step, row[0], next_value),
        decide,
        (inputs, beliefs, states, warm),
        view.horizon,
        jnp.zeros_like(view.sender_range, shape=states.shape[1]),
        guess,
    )
    prior, region = jax.tree.map(
        lambda x: jnp.broadcast_to(x, (view.horizon, *x.shape[1:])), (beliefs.prior, beliefs.region)
    )
    policy = beliefs.policy(view, q, optima.iterate.scheme, solver)
    gap, converged = optima.gap.max(1).sum(), optima.converged.all()
    return Plan(policy, value, q, prior, region, gap, None, converged), optima.iterate
