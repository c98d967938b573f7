"""OP4: optimistic about its own payoffs, and pessimistic about the prior."""

from dataclasses import KW_ONLY, replace
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int, PRNGKeyArray

from jaxmpp.core import checks
from jaxmpp.core.compiling import jit
from jaxmpp.core.pytree import pytree
from jaxmpp.core.workarounds.fusion import cond_if_any
from jaxmpp.kit.bonuses import Bonus, HoeffdingBonus, MixtureBonus, NoiseBonus
from jaxmpp.kit.counts import OutcomeCounts, TransitionCounts
from jaxmpp.kit.ellipsoid import Regression
from jaxmpp.kit.planner import WarmStarts
from jaxmpp.kit.regions import KLIntervals, WeissmanBall
from jaxmpp.kit.ridge import RidgeValues
from jaxmpp.learners.interface import replan_growth
from jaxmpp.learners.settings import Settings
from jaxmpp.learners.statistics import Statistic, statistics_of, with_statistics
from jaxmpp.model.episode import Context, Trajectory
from jaxmpp.model.interface import Belief
from jaxmpp.model.tabular import TabularView
from jaxmpp.planning.backward import Plan, best_plan
from jaxmpp.solvers.methods import Pivoting, ProjectedGradient, Solver, is_exact
from jaxmpp.solvers.optimise import Iterate


class OP4State(NamedTuple):
    episodes: Int[Array, ""]
    priors: Any  # what estimates the prior, and the region around it
    values: Any  # what estimates `Q`
    warm: WarmStarts


@pytree
class OP4(Settings):
    """The learner of Wu et al. (2022), with estimators to suit the environment.

    It knows the receiver's utility, the features and the range of its own payoff. With
    probability `1 - delta`, every policy of a run of any length is persuasive. The manual's page
    on learners describes the settings.
    """

    @classmethod
    def textbook(cls, episodes: int, **settings: Any) -> Self:
        """The L1 ball and the Hoeffding bonus, for a run of at most this length."""
        episodes = checks.whole_number("episodes", episodes)
        return cls(bonus=HoeffdingBonus(episodes), region=WeissmanBall(episodes), **settings)

    @classmethod
    def proved(cls, **settings: Any) -> Self:
        """The tightest bonus that the docs prove. It and the region fail with `delta` in all."""
        return cls(bonus=MixtureBonus(), region=KLIntervals(share=0.5), **settings)

    @jit
    def init(self, view: Any) -> OP4State:
        public = view.public
        priors, values = (part.empty(public, self) for part in self.estimators(view))
        _, beliefs = self.beliefs(view, priors, public.blank_context())
        q = self._q_function(view, jax.random.key(0))
        warm = WarmStarts.cold(public, values.states(view), beliefs, q, values)
        return OP4State(jnp.int32(0), priors, values, warm)

    @jit
    def plan(
        self, view: Any, state: OP4State, key: PRNGKeyArray, context: Context | None = None
    ) -> tuple[OP4State, Plan]:
        """From the last step back, the best scheme for the optimistic `Q` among those that are
        persuasive for every prior in the region."""
        episodes, priors, values, warm = state
        priors, beliefs = self.beliefs(view, priors, context)
        q = self._q_function(view, key)
        polish = self._problems_jump(view) or warm.is_polish_due(context, episodes)
        start, last_values = warm.of(context)

        def solved(solver: Solver, start: Iterate, *how: Any) -> tuple[Plan, Iterate]:
            states = values.states(view)
            return best_plan(view.public, states, beliefs, q, solver, values, start, *how)

        if self._follows_last_plan(view, start):
            stepping = replace(self.solver, polish=False)  # type: ignore[type-var]
            followed = solved(stepping, start, False, last_values)
            plan, iterate = cond_if_any(
                polish, lambda found: solved(Pivoting(), found[1]), followed
            )
        else:
            plan, iterate = solved(self.solver, start, polish)
        warm = warm.after(context, (iterate, plan.value), episodes, polish)
        return OP4State(episodes, priors, values, warm), plan.above(values.origin(view))

    @jit
    def update(self, view: Any, state: OP4State, episodes: Trajectory) -> OP4State:
        return state._replace(
            episodes=state.episodes + episodes.observed.any(1).sum(dtype=jnp.int32),
            priors=state.priors.updated(view.public, self, episodes),
            values=state.values.updated(view.public, self, episodes),
        )

    def estimators(self, view: Any) -> tuple[Any, Any]:
        """The classes that estimate the prior, and `Q`."""
        if isinstance(view.public, TabularView):
            return OutcomeCounts, TransitionCounts
        return Regression, RidgeValues

    def beliefs(self, view: Any, priors: Any, context: Context | None) -> tuple[Any, Belief]:
        """The pessimistic half: each step's estimate of the prior, and the region around it."""
        return priors.beliefs(view, self, context)

    def q(self, view: Any, values: Any, step: Array, next_value: Array, key: PRNGKeyArray) -> Any:
        """The optimistic half: one step's `Q`, from that step's part of the value estimator."""
        return values.q(view, self, step, next_value, key)

    def statistics(self, view: TabularView, state: OP4State) -> dict[str, Statistic]:
        """What it has learned of a table, by meaning."""
        return statistics_of(view, state)

    def restored(self, view: TabularView, statistics: dict[str, Statistic]) -> OP4State:
        return with_statistics(view, self.init(view), statistics)

    @property
    def episode_limit(self) -> int | None:
        limits = (self.history, getattr(self.region, "episodes", None))
        return min((limit for limit in limits if limit is not None), default=None)

    def _q_function(self, view: Any, key: PRNGKeyArray) -> Any:
        return lambda step, values, next_value: self.q(view, values, step, next_value, key)

    def _follows_last_plan(self, view: Any, start: Iterate) -> bool:
        """Whether, between polishes, each step may look ahead to the last plan's values."""
        takes_steps = type(self.solver) is ProjectedGradient and is_exact(self.solver)
        has_steps = isinstance(view.public, TabularView) and view.public.horizon > 1
        return takes_steps and has_steps and start.cuts is None and not self._problems_jump(view)

    def _problems_jump(self, view: Any) -> bool:
        """Whether a plan's LPs can be far from the last plan's."""
        is_noisy, has_fresh_contexts = hasattr(self.bonus, "noise"), view.public.sequences == 0
        return is_noisy or has_fresh_contexts or replan_growth(self) is not None


@pytree
class RandomizedOP4(OP4):
    """OP4 that explores by Gaussian noise in `Q`, in place of a bonus."""

    _: KW_ONLY
    bonus: Bonus = NoiseBonus()
