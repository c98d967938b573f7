"""A belief about a continuous outcome's mean, and the programs on bins that follow from it."""

from typing import ClassVar

import jax
import jax.numpy as jnp
from jax.tree_util import Partial
from jaxtyping import Array, ArrayLike, Float

from jaxmpp.core.compiling import jit
from jaxmpp.core.numerics import (
    first_largest,
    largest,
    materialize,
    or_one,
    smallest,
    total,
)
from jaxmpp.core.pytree import pytree, static
from jaxmpp.core.workarounds.lanes import map_in_lanes
from jaxmpp.model.linear.binned import BinnedPolicy, BinnedScheme, BinnedTable, revealed
from jaxmpp.model.linear.outcomes import Nodes, least_integral, nodes_per_bin
from jaxmpp.model.linear.view import LinearQ, LinearView
from jaxmpp.persuasion.obedience import advantages
from jaxmpp.persuasion.program import Program
from jaxmpp.persuasion.robust import Intervals
from jaxmpp.solvers.methods import Solver
from jaxmpp.solvers.optimise import Optimum, optimise


@pytree
class MeanBelief:
    """The mean of a continuous outcome, and the interval of means to be persuasive for."""

    prior: Float[Array, "..."]
    region: Intervals | None
    bins: int = static()
    margin: Float[Array, "..."] | None = None
    state_axis: ClassVar = -1

    def edges(self, view: LinearView) -> Float[Array, " edges"]:
        return view.noise.edges(self.prior, *self._ends(), self.bins)

    def problems(self, view: LinearView, step: Array, states: Array, q: LinearQ) -> Program:
        programs = map_in_lanes(lambda state: self.program(view, step, state, q), states, (view, q))
        return jax.tree.map(lambda x: jnp.moveaxis(x, 0, -1), programs)

    def program(self, view: LinearView, step: ArrayLike, state: Array, q: LinearQ) -> Program:
        """One state's program. Its last column reveals, and has no constraint of its own."""
        edges = jax.lax.stop_gradient(self.edges(view))
        # With no region, nothing but the quadrature stands between the plan and indifference.
        count = nodes_per_bin(len(edges) - 1) * (2 if self.region is None else 1)
        nodes = Nodes.of(edges, count)
        receiver = materialize(view.payoffs(step, state, nodes.outcomes))
        mass, obedience = self._least_advantages(view, nodes, receiver)

        weights = view.noise.weights(nodes, self.prior)
        share = total(weights)
        weights /= or_one(share)
        features = view.features(state, nodes.outcomes)
        by_action = total(features * weights, 2)
        revealing = total(total(features * materialize(revealed(receiver) * weights)[:, None], 2))
        means = materialize(jnp.concatenate([by_action, revealing[None]]).swapaxes(0, 1))
        gain = q(means) * (share / share.sum() / or_one(mass))

        obedience /= or_one(mass)
        obedience /= jax.lax.stop_gradient(materialize(or_one(largest(jnp.abs(obedience), 2))))[
            :, :, None
        ]
        is_safe = smallest(obedience, 1) >= 0
        is_best = is_safe & (materialize(revealed(receiver))[:, 0] > 0)
        safe = first_largest(
            jnp.pad(is_best.astype(mass.dtype), ((0, 1), (0, 0)), constant_values=0.5)
        )
        obedience = jnp.pad(obedience, ((0, 1), (0, 0), (0, 0)))
        return Program(mass, gain.T, jnp.moveaxis(obedience, -1, 0), safe)

    def values(self, q: LinearQ, optima: Float[Array, " N"]) -> Float[Array, " N"]:
        return optima

    def policy(self, view: LinearView, q: LinearQ, schemes: Array, solver: Solver) -> BinnedPolicy:
        if view.states is None:
            return SolvedOnDemand(view, self, q, solver)
        return BinnedTable(
            view.receiver, jax.vmap(lambda belief: belief.edges(view))(self), schemes
        )

    def _ends(self) -> tuple[Array, Array]:
        return (
            (self.prior, self.prior)
            if self.region is None
            else (self.region.lower, self.region.upper)
        )

    def _least_advantages(
        self, view: LinearView, nodes: Nodes, receiver: Float[Array, "A K W"]
    ) -> tuple[Float[Array, " W"], Float[Array, "A B W"]]:
        """Bounds, over all the means, on each bin's mass and on its integrals of the advantages."""
        least, most = map(materialize, view.noise.weight_bounds(nodes, *self._ends()))
        advantage = advantages(receiver[None], self.margin)[0]
        terms = jnp.where(advantage > 0, least, most) * advantage
        return total(most), materialize(least_integral(terms))


@pytree
class SolvedOnDemand(BinnedPolicy):
    """A policy for infinitely many states, which solves an LP at each state that it is asked at."""

    view: LinearView
    beliefs: MeanBelief
    q: LinearQ
    solver: Solver

    @property
    def receiver(self) -> Partial:  # type: ignore[override]
        return self.view.receiver

    def rule(self, step: ArrayLike, state: Array) -> BinnedScheme:
        belief = jax.tree.map(lambda x: x[step], self.beliefs)
        return BinnedScheme(belief.edges(self.view), self._solve(step, state).iterate.scheme)

    @jit
    def value(self, step: ArrayLike, state: ArrayLike) -> Float[Array, ""]:
        """The planner's value of any state."""
        return self._solve(step, jnp.asarray(state)).value

    def _solve(self, step: ArrayLike, state: Array) -> Optimum:
        belief, q = jax.tree.map(lambda x: x[step], (self.beliefs, self.q))
        return optimise(belief.program(self.view, step, state, q), self.solver)


@pytree
class Silent(BinnedPolicy):
    """Recommends what is best under each step's mean, whatever the outcome."""

    view: LinearView
    means: Float[Array, " H"]

    @property
    def receiver(self) -> Partial:  # type: ignore[override]
        return self.view.receiver

    def rule(self, step: ArrayLike, state: Array) -> BinnedScheme:
        view, mean = self.view, self.means[step]
        edges = view.noise.edges(mean, mean, mean, 16)
        outcomes, weights = view.noise.integration(edges, mean, nodes_per_bin(len(edges) - 1))
        best = (view.payoffs(step, state, outcomes) * weights).sum((1, 2)).argmax()
        return BinnedScheme(
            edges, jnp.tile(jax.nn.one_hot(best, view.actions + 1), (len(edges) - 1, 1))
        )
