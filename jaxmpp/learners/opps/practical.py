"""The default OPPS: OP4's intervals and bonus, in an LP of the plain size, with no run length."""

from dataclasses import replace
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from jaxmpp.core import checks
from jaxmpp.core.numerics import or_one, total
from jaxmpp.core.pytree import pytree
from jaxmpp.core.workarounds.fusion import materialize
from jaxmpp.kit.settings import Optimism
from jaxmpp.learners.opps.feedback import Estimates, ReceiverCounts
from jaxmpp.learners.opps.search import OPPSState, OptimisticSearch
from jaxmpp.learners.opps.textbook import TextbookOPPS
from jaxmpp.model.tabular import PriorBelief, TabularView
from jaxmpp.persuasion.obedience import rivals
from jaxmpp.persuasion.program import Program
from jaxmpp.persuasion.robust import Intervals
from jaxmpp.solvers.methods import Solver


@pytree
class HopefulProblem:
    """One state's problem, with each interval read in favour of obedience.

    Attributes:
        level: The logarithm in the intervals for his payoffs, less its part that grows with time.
        scale: Multiplies those intervals.
    """

    prior: Float[Array, "W *batch"]
    region: Intervals
    receiver: Estimates
    level: Float[Array, "*batch"]
    scale: Float[Array, "*batch"]
    gain: Any = None  # [W, A], once the backward pass has it
    has_cuts: ClassVar = False

    def program(self, cuts: None = None) -> Program:
        """A coefficient is the estimate of prior × advantage, plus a bound on its error.

        The errors of the prior and of the two payoffs are independent, so they add in quadrature.
        """
        means, samples = self.receiver.means(unseen=0.5), or_one(self.receiver.samples)
        budget = materialize(self.scale**2 * (self.level + jnp.log(samples) / 2) / samples)
        others = rivals(means.shape[1])
        advantage = means[:, :, None] - means[:, others]
        variance = jnp.maximum(self.receiver.squares / samples - means**2, 0)
        rise, fall = (_rise(x, variance, budget) for x in (means, 1 - means))

        mass = jnp.maximum(self.region.upper, self.prior)
        least = jnp.maximum(self.region.lower, 1 - (total(mass) - mass))  # as priors sum to 1
        prior, lower = (materialize(x / or_one(mass))[:, None, None] for x in (self.prior, least))
        shift = advantage * jnp.where(advantage > 0, 1 - prior, prior - lower)
        hoped = prior * advantage + jnp.sqrt(
            rise[:, :, None] ** 2 + fall[:, others] ** 2 + shift**2
        )
        safe = self.receiver.favourites(means)
        return Program(mass, prior[:, 0] * self.gain, self.receiver.obedience(hoped), safe)


def _rise(mean: Array, variance: Array, budget: Array) -> Array:
    """How far above `mean` the true mean of a reward in [0, 1] can be.

    No such reward has heavier tails than a coin, whose KL interval Bernstein's bound puts in closed
    form. One that has been seen to vary less gets the empirical form of that bound.
    """
    half, square = budget * (4 / 3 - 2 * mean), 1 + 2 * budget
    as_coin = (half + jnp.sqrt(half**2 + 2 * budget * mean * (1 - mean) * square)) / square
    as_seen = jnp.sqrt(2 * variance * budget) + 3 * budget
    return materialize(jnp.minimum(jnp.minimum(as_coin, as_seen), 1 - mean))


@pytree
class HopefulBelief:
    """
    Attributes:
        problem: With axes for steps and states, and as yet no gain.
        exploring: Under partial feedback, the share of a state's visits that explore. Each state
            then has a second problem, which seeks the payoffs that have been seen least.
    """

    problem: HopefulProblem
    exploring: Float[Array, "... S"] | None
    state_axis: ClassVar = 0

    @property
    def prior(self) -> Array:
        return self.problem.prior

    @property
    def region(self) -> Intervals:
        return self.problem.region

    def problems(self, view: TabularView, step: Array, states: Array, q: Array) -> HopefulProblem:
        def by_state(x: Array) -> Array:
            return jnp.broadcast_to(x, q.shape[:2])

        prior, region = jax.tree.map(by_state, (self.prior, self.region))
        greedy = replace(self.problem, prior=prior, region=region, gain=q)
        if self.exploring is None:
            return greedy
        # In her units, so that the solver's gap is.
        unit = self.exploring[:, None, None] * or_one(view.sender_range[1] - view.sender_range[0])
        curious = replace(greedy, gain=unit / jnp.sqrt(1 + greedy.receiver.samples))
        return jax.tree.map(lambda *both: jnp.concatenate(both), greedy, curious)

    def values(self, q: Array, optima: Array) -> Float[Array, " S"]:
        return optima[: len(q)]

    def policy(self, view: TabularView, q: Array, schemes: Array, solver: Solver) -> Array:
        if self.exploring is None:
            return schemes
        (greedy, curious), share = jnp.split(schemes, 2, 1), self.exploring[..., None, None]
        return (1 - share) * greedy + share * curious


@pytree
class OPPS(OptimisticSearch):
    """After Bacchiocchi et al. (2024): it learns the receiver's payoffs too, from `feedback`.

    It is optimistic about everything, obedience included. Its policies are therefore not quite
    persuasive, and `metrics.disobedience` grows sublinearly. The manual's page on receivers
    describes the settings.
    """

    @staticmethod
    def textbook(episodes: int, **settings: Any) -> TextbookOPPS:
        """The paper's radii, program and exploration, for a run of at most this length."""
        return TextbookOPPS(episodes=checks.whole_number("episodes", episodes), **settings)

    def beliefs(
        self, view: TabularView, seen: ReceiverCounts, priors: PriorBelief
    ) -> HopefulBelief:
        receiver = seen.estimates(view)
        level = jnp.log(2 * receiver.samples.size / self.delta)
        level, scale = (jnp.full((1, view.shape[1]), x, float) for x in (level, self.radius_scale))
        problem = HopefulProblem(priors.prior, priors.region, receiver, level, scale)
        if view.feedback == "full":
            return HopefulBelief(problem, None)
        visits = total(total(receiver.samples, -1), -1)
        return HopefulBelief(problem, or_one(visits) ** (self.alpha - 1))

    def q(
        self, view: TabularView, state: OPPSState, step: Array, next_value: Array, key: PRNGKeyArray
    ) -> Array:
        return state.values.q(view, Optimism.of(self), step, next_value, key)
