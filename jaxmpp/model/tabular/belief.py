"""A belief about a finite prior, and the one-shot problems that follow from it."""

from typing import Any, ClassVar

import jax
from jaxtyping import Array, Float

from jaxmpp.core.numerics import total
from jaxmpp.core.pytree import pytree
from jaxmpp.model.tabular.view import TabularView
from jaxmpp.persuasion.payoffs import ruled_out
from jaxmpp.persuasion.population import each_type, with_payoffs
from jaxmpp.persuasion.problem import Problem
from jaxmpp.solvers.methods import Solver


@pytree
class SplitQ:
    """`Q` as the part that an outcome's actions share, and the rest, which decides the scheme."""

    shared: Float[Array, "... S W"]
    gain: Float[Array, "... S W A"]

    @property
    def whole(self) -> Float[Array, "... S W A"]:
        return self.shared[..., None] + self.gain


@pytree
class PriorBelief:
    """A prior `[W]` or `[S, W]`, and the region around it to be persuasive for."""

    prior: Float[Array, "... W"]
    region: Any = None  # a `RobustSet` with the same leading axes
    margin: Float[Array, "..."] | None = None
    state_axis: ClassVar = 0

    def problems(self, view: TabularView, step: Array, states: Array, q: Array | SplitQ) -> Problem:
        def problem(payoffs: Array, gain: Array, prior: Array, region: Any) -> Problem:
            return Problem(prior, with_payoffs(view.receiver, payoffs), gain, region, self.margin)

        payoffs = each_type(view.receiver)[:, step]
        if self.margin is not None and view.available is not None:
            payoffs = ruled_out(payoffs, view.available[step], self.margin)
        gain, axis = q.gain if isinstance(q, SplitQ) else q, 0 if view.prior_by_state else None
        return jax.vmap(problem, (1, 0, axis, axis))(payoffs, gain, self.prior, self.region)

    def values(self, q: Array | SplitQ, optima: Float[Array, " S"]) -> Float[Array, " S"]:
        return optima + total(self.prior * q.shared, 1) if isinstance(q, SplitQ) else optima

    def policy(self, view: TabularView, q: Array | SplitQ, schemes: Array, solver: Solver) -> Array:
        return schemes
