"""What the two forms of OPPS share: the settings, the counts and the backward pass."""

from dataclasses import KW_ONLY
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Int, PRNGKeyArray

from jaxmpp.core import checks
from jaxmpp.core.compiling import jit
from jaxmpp.core.pytree import pytree, static
from jaxmpp.kit.counts import OutcomeCounts, TransitionCounts
from jaxmpp.kit.planner import Planner, WarmStarts
from jaxmpp.kit.settings import Pessimism, check_settings
from jaxmpp.learners.interface import replan_growth
from jaxmpp.learners.opps.feedback import ReceiverCounts, by_action
from jaxmpp.model.episode import Trajectory
from jaxmpp.model.interface import Belief
from jaxmpp.model.tabular import PriorBelief, TabularView
from jaxmpp.planning.backward import Plan
from jaxmpp.solvers.methods import ProjectedGradient, Solver


class OPPSState(NamedTuple):
    episodes: Int[Array, ""]
    plans: Int[Array, ""]
    priors: OutcomeCounts
    values: TransitionCounts
    receiver: ReceiverCounts
    warm: WarmStarts


@pytree
class OptimisticSearch:
    """
    Attributes:
        delta: The probability of failure that the confidence bounds are built for.
        radius_scale: Multiplies the bounds on the prior and on the receiver's payoffs. Less of it
            means less disobedience, and risks regret.
        bonus_scale: Multiplies the optimism about the sender's payoffs and the transitions.
        alpha: Under partial feedback, about `T^alpha` of `T` episodes explore.
        replan_growth: A plan made before episode `t` is kept for `max(1, ⌊growth·t⌋)` episodes.
        solver: As for `solve`.
    """

    _: KW_ONLY
    delta: ArrayLike = 0.05
    radius_scale: ArrayLike = 1.0
    bonus_scale: ArrayLike = 1.0
    alpha: ArrayLike = 2 / 3
    replan_growth: ArrayLike = static(0.0, only_if_zero=True)
    solver: Solver = ProjectedGradient()

    def __post_init__(self) -> None:
        check_settings(self)
        checks.require_between("alpha", self.alpha, 0.5, 1)
        if type(self.alpha) is int:  # so that 1 and 1.0 compile once
            object.__setattr__(self, "alpha", float(self.alpha))

    @jit
    def init(self, view: TabularView) -> OPPSState:
        if view.feedback is None:
            raise ValueError(
                "OPPS learns the receiver's payoffs from feedback, so it needs a tabular "
                'environment with feedback="full" or "partial". Where they are known, use OP4.'
            )
        view, zero = self.counted(view), jnp.int32(0)
        priors, receiver = OutcomeCounts.empty(view, Pessimism.of(self)), ReceiverCounts.empty(view)
        beliefs = self.beliefs(view, receiver, priors.beliefs(view, Pessimism.of(self))[1])
        warm = self.planner.init(view, beliefs)
        return OPPSState(zero, zero, priors, TransitionCounts.empty(view), receiver, warm)

    @jit
    def plan(
        self, view: TabularView, state: OPPSState, key: PRNGKeyArray, context: None = None
    ) -> tuple[OPPSState, Plan]:
        """From the last step back, the best scheme for the optimistic `Q` among those that could
        be persuasive, for all that is known."""
        view = self.counted(view)
        priors, of_prior = state.priors.beliefs(view, Pessimism.of(self))
        beliefs = self.beliefs(view, state.receiver, of_prior)

        def q(step: Array, values: TransitionCounts, next_value: Array) -> Array:
            return self.q(view, state._replace(values=values), step, next_value, key)

        warm = self.start(state.warm)
        warm, plan = self.planner.plan(view, warm, beliefs, q, state.values, state.episodes)
        later = state._replace(plans=state.plans + 1, priors=priors, warm=warm)
        return later, self.reported(view, state, plan)

    @jit
    def update(self, view: TabularView, state: OPPSState, episodes: Trajectory) -> OPPSState:
        view = self.counted(view)
        count = state.episodes + episodes.observed.any(1).sum(dtype=jnp.int32)
        shown, his_rewards = by_action(view, episodes)
        return state._replace(
            episodes=count,
            priors=state.priors.updated(view, episodes),
            values=state.values.updated(view, shown)._replace(rounds=count[None]),
            receiver=state.receiver.updated(view, shown, his_rewards),
        )

    def beliefs(self, view: TabularView, seen: ReceiverCounts, priors: PriorBelief) -> Belief:
        """Optimism about obedience: what makes each state's program."""
        raise NotImplementedError

    def q(
        self, view: TabularView, state: OPPSState, step: Array, next_value: Array, key: PRNGKeyArray
    ) -> Array:
        """Optimism about her own payoffs. `state.values` holds this step's counts."""
        raise NotImplementedError

    def counted(self, view: TabularView) -> TabularView:
        """The view that says which counts are pooled."""
        return view

    @property
    def planner(self) -> Planner:
        return Planner(self.solver, always_polish=replan_growth(self) is not None)

    def start(self, warm: WarmStarts) -> WarmStarts:
        """Where the solver starts."""
        return warm

    def reported(self, view: TabularView, state: OPPSState, plan: Plan) -> Plan:
        return plan.above(state.values.origin(view))
