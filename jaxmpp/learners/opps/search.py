"""What the two forms of OPPS share: the settings, the counts and the backward pass."""

from dataclasses import KW_ONLY
from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Int, PRNGKeyArray

from jaxmpp.core.compiling import jit
from jaxmpp.core.pytree import pytree, static
from jaxmpp.kit.counts import OutcomeCounts, TransitionCounts
from jaxmpp.kit.planner import WarmStarts
from jaxmpp.learners.interface import replan_growth
from jaxmpp.learners.opps.feedback import ReceiverCounts, by_action
from jaxmpp.learners.settings import check_settings
from jaxmpp.model.episode import Trajectory
from jaxmpp.model.interface import Belief
from jaxmpp.model.tabular import PriorBelief, TabularView
from jaxmpp.planning.backward import Plan, best_plan
from jaxmpp.solvers.methods import ProjectedGradient, Solver
from jaxmpp.solvers.optimise import Iterate


class OPPSState(NamedTuple):
    episodes: Int[Array, ""]
    plans: Int[Array, ""]
    priors: OutcomeCounts
    values: TransitionCounts
    receiver: ReceiverCounts
    warm: Any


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
    margin: ClassVar = None

    def __post_init__(self) -> None:
        check_settings(self)

    @jit
    def init(self, view: Any) -> OPPSState:
        if view.feedback is None:
            raise ValueError(
                "OPPS learns the receiver's payoffs from feedback, so it needs a tabular "
                'environment with feedback="full" or "partial". Where they are known, use OP4.'
            )
        view, settings = self.counted(view), self._settings()
        counts = (part.empty(view, settings) for part in (OutcomeCounts, TransitionCounts))
        state = OPPSState(jnp.int32(0), jnp.int32(0), *counts, ReceiverCounts.empty(view), None)  # type: ignore[arg-type, call-arg]
        _, beliefs, q = self._parts(view, state, None)
        return state._replace(warm=WarmStarts.cold(view, view.states, beliefs, q, state.values))

    @jit
    def plan(
        self, view: TabularView, state: OPPSState, key: PRNGKeyArray, context: Any = None
    ) -> tuple[OPPSState, Plan]:
        """From the last step back, the best scheme for the optimistic `Q` among those that could
        be persuasive, for all that is known."""
        view = self.counted(view)
        state, beliefs, q = self._parts(view, state, key)
        start, polish = self.start(state)
        plan, iterate = best_plan(
            view, view.states, beliefs, q, self.solver, state.values, start, polish
        )
        warm = state.warm.after(None, (iterate, plan.value), state.episodes, polish)
        return state._replace(plans=state.plans + 1, warm=warm), self.reported(view, state, plan)

    @jit
    def update(self, view: TabularView, state: OPPSState, episodes: Trajectory) -> OPPSState:
        view, settings = self.counted(view), self._settings()
        count = state.episodes + episodes.observed.any(1).sum(dtype=jnp.int32)
        shown, his_rewards = by_action(view, episodes)
        return state._replace(
            episodes=count,
            priors=state.priors.updated(view, settings, episodes),
            values=state.values.updated(view, settings, shown)._replace(rounds=count[None]),
            receiver=state.receiver.updated(view, shown, his_rewards),
        )

    def beliefs(self, view: TabularView, state: OPPSState, priors: PriorBelief) -> Belief:
        """Optimism about obedience: what makes each state's program."""
        raise NotImplementedError

    def q(
        self, view: TabularView, state: OPPSState, step: Array, next_value: Array, key: Any
    ) -> Array:
        """Optimism about her own payoffs. `state.values` holds this step's counts."""
        raise NotImplementedError

    def counted(self, view: TabularView) -> TabularView:
        """The view that says which counts are pooled."""
        return view

    def start(self, state: OPPSState) -> tuple[Iterate, ArrayLike]:
        """Where the solver starts, and whether it must finish, as a few steps would fall behind."""
        warm, is_scheduled = state.warm, replan_growth(self) is not None
        return warm.of(None)[0], is_scheduled or warm.is_polish_due(None, state.episodes)

    def reported(self, view: TabularView, state: OPPSState, plan: Plan) -> Plan:
        return plan.above(state.values.origin(view))

    def _parts(
        self, view: TabularView, state: OPPSState, key: Any
    ) -> tuple[OPPSState, Belief, Any]:
        """The state with the prior's newest region, and the backward pass's beliefs and `Q`."""

        def q(step: Array, values: TransitionCounts, next_value: Array) -> Array:
            return self.q(view, state._replace(values=values), step, next_value, key)

        counts, priors = state.priors.beliefs(view, self._settings(), None)
        return state._replace(priors=counts), self.beliefs(view, state, priors), q

    def _settings(self) -> Any:
        """Itself, as it has those of OP4's settings that the counts read."""
        return self
