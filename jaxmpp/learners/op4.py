"""OP4: optimistic about its own payoffs, and pessimistic about the prior."""

from dataclasses import KW_ONLY
from typing import Any, NamedTuple, Self

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Int, PRNGKeyArray

from jaxmpp import kit
from jaxmpp.core import checks
from jaxmpp.core.compiling import jit
from jaxmpp.core.pytree import pytree, register, static
from jaxmpp.kit.bonuses import Bonus, is_noisy
from jaxmpp.kit.regions import Region
from jaxmpp.learners.interface import replan_growth
from jaxmpp.learners.statistics import Statistic, statistics_of, with_statistics
from jaxmpp.model.episode import Context, Trajectory
from jaxmpp.model.interface import Belief, Q, Values, View
from jaxmpp.model.tabular import TabularView
from jaxmpp.planning.backward import Plan
from jaxmpp.solvers.methods import ProjectedGradient, Solver


class OP4State(NamedTuple):
    episodes: Int[Array, ""]
    priors: kit.PriorEstimator
    values: kit.ValueEstimator
    warm: kit.WarmStarts


@pytree
class OP4:
    """The learner of Wu et al. (2022), with estimators to suit the environment.

    It knows the receiver's utility, the features and the range of its own payoff. With
    probability `1 - delta`, every policy of a run of any length is persuasive. Its numbers are
    leaves, so a grid over them compiles once.

    Attributes:
        bonus: The form of the optimism.
        bonus_scale: Multiplies the bonus. Less of it risks only regret.
        untried: Where a table's untried cells are valued, from the least (0) to the most (1).
        region: The form of the pessimism about a finite prior.
        radius_scale: Multiplies the region. Below 1, the guarantee of persuasiveness is gone.
        delta: The probability that any policy of a whole run is unpersuasive.
        margin: How much each recommendation must win by, in the receiver's units.
        replan_growth: A plan made before episode `t` is kept for `max(1, ⌊growth·t⌋)` episodes.
        solver: As for `solve`.
        bins: How many bins a continuous outcome is cut into.
        history: With infinitely many states, keep this many episodes exactly. By default next
            states are rounded to the nearest anchor, at a cost that does not grow.
    """

    _: KW_ONLY
    bonus: Bonus = kit.Optimism.bonus
    bonus_scale: ArrayLike = 1.0
    untried: ArrayLike = 1.0
    region: Region = kit.Pessimism.region
    radius_scale: ArrayLike = 1.0
    delta: ArrayLike = 0.05
    margin: ArrayLike | None = None
    replan_growth: ArrayLike = static(0.0, only_if_zero=True)
    solver: Solver = ProjectedGradient()
    bins: int = static(16)
    history: int | None = static(None)

    def __init_subclass__(cls) -> None:
        register(cls)  # so that a subclass with no new fields needs no decorator

    def __post_init__(self) -> None:
        kit.check_settings(self)

    @classmethod
    def textbook(cls, episodes: int, **settings: Any) -> Self:
        """The L1 ball and the Hoeffding bonus, for a run of at most this length."""
        length = checks.whole_number("episodes", episodes)
        return cls(bonus=kit.HoeffdingBonus(length), region=kit.WeissmanBall(length), **settings)

    @classmethod
    def proved(cls, **settings: Any) -> Self:
        """The tightest bonus that the docs prove. It and the region fail with `delta` in all."""
        return cls(bonus=kit.MixtureBonus(), region=kit.KLIntervals(share=0.5), **settings)

    @jit
    def init(self, view: View) -> OP4State:
        priors, values = self.estimators(view)
        _, beliefs = self.beliefs(view, priors, view.public.blank_context())
        warm = self.planner.init(view, beliefs, values.states(view))
        return OP4State(jnp.int32(0), priors, values, warm)

    @jit
    def plan(
        self, view: View, state: OP4State, key: PRNGKeyArray, context: Context | None = None
    ) -> tuple[OP4State, Plan]:
        """From the last step back, the best scheme for the optimistic `Q` among those that are
        persuasive for every prior in the region."""
        episodes, priors, values, warm = state
        priors, beliefs = self.beliefs(view, priors, context)

        def q(step: Array, values: kit.ValueEstimator, next_value: Values) -> Q:
            return self.q(view, values, step, next_value, key)

        states = values.states(view)
        warm, plan = self.planner.plan(view, warm, beliefs, q, values, episodes, context, states)
        return OP4State(episodes, priors, values, warm), plan.above(values.origin(view))

    @jit
    def update(self, view: View, state: OP4State, episodes: Trajectory) -> OP4State:
        return state._replace(
            episodes=state.episodes + episodes.observed.any(1).sum(dtype=jnp.int32),
            priors=state.priors.updated(view.public, episodes),
            values=state.values.updated(view.public, episodes),
        )

    def beliefs(
        self, view: View, priors: kit.PriorEstimator, context: Context | None
    ) -> tuple[kit.PriorEstimator, Belief]:
        """The pessimistic half: each step's estimate of the prior, and the region around it."""
        return priors.beliefs(view, self.pessimism, context)

    def q(
        self,
        view: View,
        values: kit.ValueEstimator,
        step: Array,
        next_value: Values,
        key: PRNGKeyArray,
    ) -> Q:
        """The optimistic half: one step's `Q`, from that step's part of the value estimator."""
        return values.q(view, self.optimism, step, next_value, key)

    def estimators(self, view: View) -> tuple[kit.PriorEstimator, kit.ValueEstimator]:
        """Both, with no data."""
        return kit.prior_estimator(view, self.pessimism), kit.value_estimator(view, self.optimism)

    @property
    def pessimism(self) -> kit.Pessimism:
        return kit.Pessimism.of(self)

    @property
    def optimism(self) -> kit.Optimism:
        return kit.Optimism.of(self)

    @property
    def planner(self) -> kit.Planner:
        is_scheduled = replan_growth(self) is not None
        return kit.Planner(self.solver, always_polish=is_scheduled or is_noisy(self.bonus))

    @property
    def episode_limit(self) -> int | None:
        limits = (self.history, getattr(self.region, "episodes", None))
        return min((limit for limit in limits if limit is not None), default=None)

    def statistics(self, view: TabularView, state: OP4State) -> dict[str, Statistic]:
        """What it has learned of a table, by meaning."""
        return statistics_of(view, state)

    def restored(self, view: TabularView, statistics: dict[str, Statistic]) -> OP4State:
        return with_statistics(view, self.init(view), statistics)


@pytree
class RandomizedOP4(OP4):
    """OP4 that explores by Gaussian noise in `Q`, in place of a bonus."""

    _: KW_ONLY
    bonus: Bonus = kit.NoiseBonus()
