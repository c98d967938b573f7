"""OP4 with one thing taken away or given, to show what each of its parts is worth."""

from dataclasses import replace
from typing import Any, ClassVar

from jaxtyping import Array, ArrayLike, PRNGKeyArray

from jaxmpp.core.pytree import fields_of, pytree, static
from jaxmpp.kit.regions import WeissmanBall
from jaxmpp.learners.op4 import OP4, OP4State
from jaxmpp.learners.settings import Confidence, Learning, Optimism, Pessimism, Settings
from jaxmpp.model.episode import Context, Trajectory
from jaxmpp.model.interface import Belief, Env


class Preset:
    """A learner that has some of OP4's settings, and runs as the OP4 that it `assembled`."""

    def assembled(self) -> OP4:
        raise NotImplementedError

    def __getattr__(self, name: str) -> Any:
        if name not in ("init", "plan", "update", "statistics", "restored"):
            raise AttributeError(f"{type(self).__name__} has no {name!r}.")
        return getattr(self.assembled(), name)


@pytree
class NoOptimism(Pessimism, Learning, Preset):
    """Greedy in its estimates of its own payoffs, with untried cells at their worst."""

    def assembled(self) -> OP4:
        return OP4(bonus_scale=0, untried=0, **fields_of(self))


@pytree
class NoPessimism(Optimism, Preset):
    """Persuasive only for its estimate of the prior, so receivers often disobey."""

    def assembled(self) -> OP4:
        return OP4(radius_scale=0, **fields_of(self))


@pytree
class KnownPrior(Optimism, Preset):
    """Is told the true prior, and learns only its payoffs and the transitions."""

    sees_truth: ClassVar = True

    def assembled(self) -> OP4:
        return _Told(priors=_TruePriors, **fields_of(self))


@pytree
class Rai(Confidence, Preset):
    """Zu, Iyer and Xu's learner: it knows all but the prior, and is robust to an L1 ball.

    Their model has one step and one state. Here it also plans ahead, with the true transitions.
    """

    episodes: int = static()
    sees_truth: ClassVar = True

    def assembled(self) -> OP4:
        settings = fields_of(self)
        return _Told(values=_TrueValues, region=WeissmanBall(settings.pop("episodes")), **settings)


@pytree
class ExploreThenCommit(OP4):
    """Explores with thrice the bonus for `explore` episodes, then stops learning and is greedy."""

    explore: ArrayLike = 1000.0

    def q(self, view: Any, values: Any, step: Array, next_value: Array, key: PRNGKeyArray) -> Any:
        explores = values.rounds < self.explore
        phase = replace(
            self, bonus_scale=3 * explores * self.bonus_scale, untried=explores * self.untried
        )
        return values.q(view, phase, step, next_value, key)

    def update(self, view: Any, state: OP4State, episodes: Trajectory) -> OP4State:
        numbers = state.episodes + episodes.observed.any(1).cumsum()
        observed = episodes.observed & (numbers <= self.explore)[:, None]
        return super().update(view, state, episodes._replace(observed=observed))


@pytree
class _Told(OP4):
    """OP4 with the truth in place of one of its estimators."""

    priors: Any = static(None)
    values: Any = static(None)
    sees_truth: ClassVar = True

    def estimators(self, view: Any) -> tuple[Any, Any]:
        priors, values = super().estimators(view)
        return self.priors or priors, self.values or values


class _Truth:
    """An estimator with nothing to learn."""

    @classmethod
    def empty(cls, view: Any, settings: Settings) -> Any:
        return cls()

    def updated(self, view: Any, settings: Settings, seen: Trajectory) -> Any:
        return self


@pytree
class _TruePriors(_Truth):
    def beliefs(self, env: Env, settings: Settings, context: Context | None) -> tuple[Any, Belief]:
        return self, env.beliefs(context, margin=settings.margin, bins=settings.bins)


@pytree
class _TrueValues(_Truth):
    def states(self, env: Env) -> Array:
        return env.states

    def origin(self, env: Env) -> Array | None:
        return env.origin

    def q(self, env: Env, settings: Settings, step: Array, next_value: Array, key: Any) -> Any:
        return env.q(step, next_value)
