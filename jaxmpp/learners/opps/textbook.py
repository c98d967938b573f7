"""OPPS as the paper has it: its radii, its exact program, and its turns of exploration.

The paper solves one LP over occupancies. Every constraint of that LP is homogeneous within a
state, so it equals a backward pass in which each state also chooses its own prior.
"""

import math
from dataclasses import KW_ONLY, replace

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from jaxmpp.core import checks
from jaxmpp.core.numerics import or_one, total, weighted_total
from jaxmpp.core.pytree import pytree, static
from jaxmpp.kit.planner import Planner, WarmStarts
from jaxmpp.learners.opps.feedback import ReceiverCounts
from jaxmpp.learners.opps.free_prior import FreePrior
from jaxmpp.learners.opps.search import OPPSState, OptimisticSearch
from jaxmpp.model.tabular import PriorBelief, TabularView
from jaxmpp.model.tabular.view import Stationary
from jaxmpp.persuasion.robust import L1Ball
from jaxmpp.planning.backward import Plan
from jaxmpp.solvers.methods import Pivoting, Solver


def _ball(samples: Array, entries: int, events: int, delta: ArrayLike, scale: ArrayLike) -> L1Ball:
    """The paper's L1 ball around a distribution's frequencies, if `events` such must all hold."""
    radius = scale * jnp.sqrt(2 * entries * (math.log(events) - jnp.log(delta)) / or_one(samples))
    return L1Ball(jnp.where(samples > 0, jnp.minimum(radius, 2), 2))


@pytree
class _PriorBall:
    episodes: int = static()

    def around(
        self, counts: Array, last: L1Ball | None, delta: ArrayLike, scale: ArrayLike, horizon: int
    ) -> L1Ball:
        samples = total(counts, -1)
        return _ball(samples, counts.shape[-1], self.episodes * samples.size, delta, scale)


@pytree
class TextbookOPPS(OptimisticSearch):
    """Build one with `OPPS.textbook`."""

    _: KW_ONLY
    episodes: int = static()
    alpha: float = static(2 / 3)
    solver: Solver = Pivoting()

    def __post_init__(self) -> None:
        object.__setattr__(self, "alpha", float(checks.shaped("alpha", self.alpha)))
        super().__post_init__()

    @property
    def region(self) -> _PriorBall:
        return _PriorBall(self.episodes)

    @property
    def episode_limit(self) -> int:
        return self.episodes

    def counted(self, view: TabularView) -> TabularView:
        """The paper counts each step and state apart."""
        return replace(view, prior_by_state=True, stationary=Stationary())

    def beliefs(self, view: TabularView, seen: ReceiverCounts, priors: PriorBelief) -> FreePrior:
        receiver = seen.estimates(view)
        radii = self._reward_radii(view, receiver.samples, self.radius_scale)
        return FreePrior(priors.prior, priors.region, receiver, radii)

    def q(
        self, view: TabularView, state: OPPSState, step: Array, next_value: Array, key: PRNGKeyArray
    ) -> Float[Array, "S W A"]:
        """The mean reward, its radius, and the best next value in the transitions' ball."""
        counts, cells = state.values, math.prod(view.shape)
        low, high = counts.reward_range(view)
        mean = jnp.where(
            counts.visits > 0, counts.rewards.value / jnp.maximum(counts.visits, 1), low
        )
        reward = mean + (high - low) * self._reward_radii(view, counts.visits, self.bonus_scale)
        if view.feedback == "partial":
            is_sought = step * len(reward) + jnp.arange(len(reward)) == state.plans % cells
            reward = jnp.where(state.episodes < self._exploration(view), is_sought, reward)

        moves = counts.moves.astype(float)
        samples = total(moves)
        frequencies = jnp.where(samples > 0, moves / or_one(samples), 1 / len(moves))
        ball = _ball(samples, len(moves), self.episodes * cells, self.delta, self.bonus_scale)
        hoped = ball.worst(frequencies, -next_value[:, None, None, None])[:, 0, 0]
        return (reward + weighted_total(hoped, next_value)).reshape(view.shape[1:])

    def longest_period(self, view: TabularView, episode: Array) -> Array:
        """While it explores, the schedule applies to whole rounds of the cells' turns."""
        left = self._exploration(view) - episode
        turn = jnp.clip(self.replan_growth * episode / math.prod(view.shape), 1, 2**30)
        return jnp.where(left > 0, jnp.minimum(turn.astype(jnp.int32), left), 2**30)

    @property
    def planner(self) -> Planner:
        return Planner(self.solver, always_polish=True)

    def start(self, warm: WarmStarts) -> WarmStarts:
        """From the last prices alone. The last scheme could pass as optimal without being so."""
        blank = jnp.zeros_like(warm.iterates.scheme)
        return warm._replace(iterates=warm.iterates._replace(scheme=blank))

    def reported(self, view: TabularView, state: OPPSState, plan: Plan) -> Plan:
        """The prior that it planned for is not its estimate, so it gives none."""
        origin = state.values.origin(view) * (state.episodes >= self._exploration(view))
        return plan.above(origin)._replace(prior=None, region=None)

    def _exploration(self, view: TabularView) -> int:
        """How many episodes explore."""
        turns = math.ceil(self.episodes**self.alpha - 1e-9) * (view.feedback == "partial")
        return min(turns * math.prod(view.shape), self.episodes)

    def _reward_radii(self, view: TabularView, samples: Array, scale: ArrayLike) -> Array:
        events = 3 * self.episodes * math.prod(view.shape[: 3 + (view.feedback == "partial")])
        level = math.log(events) - jnp.log(self.delta)
        return jnp.minimum(scale * jnp.sqrt(level / jnp.maximum(samples, 1)), 1)
