"""OP4 with one thing taken away or given, to show what each of its parts is worth."""

from dataclasses import KW_ONLY, replace
from typing import Any, ClassVar, Self

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, PRNGKeyArray

from jaxmpp import kit
from jaxmpp.core import checks
from jaxmpp.core.pytree import fields_of, pytree, static
from jaxmpp.kit.bonuses import Bonus
from jaxmpp.kit.regions import Region
from jaxmpp.learners.op4 import OP4, OP4State
from jaxmpp.model.episode import Context, Trajectory
from jaxmpp.model.interface import Belief, Env, Q, Values, View
from jaxmpp.solvers.methods import Solver


@pytree
class Ablation:
    """Has only those of OP4's settings that it uses, and runs as the OP4 that is `assembled`."""

    _: KW_ONLY
    margin: ArrayLike | None = OP4.margin
    replan_growth: ArrayLike = static(OP4.replan_growth, only_if_zero=True)
    solver: Solver = OP4.solver
    bins: int = static(OP4.bins)

    def __init_subclass__(cls) -> None:
        if ignored := vars(cls).keys() & {"init", "plan", "update", "beliefs", "q"}:
            name = f"{cls.__name__}.{min(ignored)}"
            raise TypeError(f"An ablation runs as an OP4, so {name} would never run. Subclass OP4.")

    def __post_init__(self) -> None:
        kit.check_settings(self)

    def assembled(self) -> OP4:
        raise NotImplementedError

    def __getattr__(self, name: str) -> Any:
        if name not in ("init", "plan", "update", "statistics", "restored"):
            raise AttributeError(f"{type(self).__name__} has no {name!r}.")
        return getattr(self.assembled(), name)


@pytree
class NoOptimism(Ablation):
    """Greedy in its estimates of its own payoffs, with untried cells at their worst."""

    _: KW_ONLY
    region: Region = OP4.region
    radius_scale: ArrayLike = OP4.radius_scale
    delta: ArrayLike = OP4.delta
    history: int | None = static(OP4.history)

    def assembled(self) -> OP4:
        return OP4(bonus_scale=0, untried=0, **fields_of(self))


@pytree
class _Optimistic(Ablation):
    _: KW_ONLY
    bonus: Bonus = OP4.bonus
    bonus_scale: ArrayLike = OP4.bonus_scale
    untried: ArrayLike = OP4.untried
    history: int | None = static(OP4.history)


@pytree
class NoPessimism(_Optimistic):
    """Persuasive only for its estimate of the prior, so receivers often disobey."""

    def assembled(self) -> OP4:
        return OP4(radius_scale=0, **fields_of(self))


@pytree
class KnownPrior(_Optimistic):
    """Is told the true prior, and learns only its payoffs and the transitions."""

    sees_truth: ClassVar = True

    def assembled(self) -> OP4:
        return _ToldPrior(**fields_of(self))


@pytree
class Rai(Ablation):
    """Zu, Iyer and Xu's learner: it knows all but the prior, and is robust to an L1 ball.

    Their model has one step and one state. Here it also plans ahead, with the true transitions.
    """

    episodes: int = static()
    _: KW_ONLY
    radius_scale: ArrayLike = OP4.radius_scale
    delta: ArrayLike = OP4.delta
    sees_truth: ClassVar = True

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "episodes", checks.whole_number("episodes", self.episodes))

    def assembled(self) -> OP4:
        settings = fields_of(self)
        return _ToldValues(region=kit.WeissmanBall(settings.pop("episodes")), **settings)


@pytree
class ExploreThenCommit(OP4):
    """Explores with thrice the bonus for `explore` episodes, then stops learning and is greedy."""

    explore: ArrayLike = 1000.0

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.require_between("explore", self.explore, 0)

    def q(
        self,
        view: View,
        values: kit.ValueEstimator,
        step: Array,
        next_value: Values,
        key: PRNGKeyArray,
    ) -> Q:
        explores = values.episodes < self.explore
        bonus_scale, untried = 3 * explores * self.bonus_scale, explores * self.untried
        phase = replace(self.optimism, bonus_scale=bonus_scale, untried=untried)
        return values.q(view, phase, step, next_value, key)

    def update(self, view: View, state: OP4State, episodes: Trajectory) -> OP4State:
        numbers = state.episodes + episodes.observed.any(1).cumsum()
        observed = episodes.observed & (numbers <= self.explore)[:, None]
        return super().update(view, state, episodes._replace(observed=observed))


@pytree
class _ToldPrior(OP4):
    sees_truth: ClassVar = True

    def estimators(self, view: View) -> tuple[kit.PriorEstimator, kit.ValueEstimator]:
        return _Truth(), kit.value_estimator(view, self.optimism)


@pytree
class _ToldValues(OP4):
    sees_truth: ClassVar = True

    def estimators(self, view: View) -> tuple[kit.PriorEstimator, kit.ValueEstimator]:
        return kit.prior_estimator(view, self.pessimism), _Truth()


@pytree
class _Truth:
    """Stands in for either estimator. It reads the environment, and has nothing to learn."""

    @property
    def episodes(self) -> Array:
        return jnp.int32(0)

    def updated(self, view: View, seen: Trajectory) -> Self:
        return self

    def beliefs(
        self, view: Env, settings: kit.Pessimism, context: Context | None
    ) -> tuple[Self, Belief]:
        return self, view.beliefs(context, margin=settings.margin, bins=settings.bins)

    def states(self, view: Env) -> Array:
        return view.states

    def origin(self, view: Env) -> Array | None:
        return view.origin

    def q(
        self, view: Env, settings: kit.Optimism, step: Array, next_value: Values, key: PRNGKeyArray
    ) -> Q:
        return view.q(step, next_value)
