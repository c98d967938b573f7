"""The two estimators that a learner carries, and which ones suit an environment."""

from typing import Any, Protocol, Self

from jaxtyping import Array, Float, Int, PRNGKeyArray, Shaped

from jaxmpp.kit.counts import OutcomeCounts, TransitionCounts
from jaxmpp.kit.ellipsoid import Regression
from jaxmpp.kit.ridge import RidgeValues
from jaxmpp.kit.settings import Optimism, Pessimism
from jaxmpp.model.episode import Trajectory
from jaxmpp.model.interface import Belief, Q, Values, View
from jaxmpp.model.linear import LinearView
from jaxmpp.model.tabular import TabularView


class PriorEstimator(Protocol):
    """What a learner has seen of the outcomes, as a pytree."""

    def updated(self, view: Any, seen: Trajectory) -> Self:
        """With the observed steps of a batch of episodes."""

    def beliefs(self, view: Any, settings: Pessimism, context: Any) -> tuple[Self, Belief]:
        """Itself, with its newest region; and each step's estimate of the prior, in that region."""


class ValueEstimator(Protocol):
    """What a learner has seen of its rewards and moves. Each array has a first axis of steps."""

    @property
    def episodes(self) -> Int[Array, ""]:
        """How many it has seen."""

    def updated(self, view: Any, seen: Trajectory) -> Self:
        """With the observed steps of a batch of episodes."""

    def states(self, view: Any) -> Shaped[Array, "H N ..."]:
        """Where `q` needs the next step's values."""

    def origin(self, view: Any) -> Float[Array, " H"] | None:
        """What each step's rewards are measured from. `Plan.above` adds it back."""

    def q(
        self, view: Any, settings: Optimism, step: Array, next_value: Values, key: PRNGKeyArray
    ) -> Q:
        """The optimistic `Q` of one step. Call it on that step's part of the estimator."""


def prior_estimator(view: View, settings: Pessimism = Pessimism()) -> PriorEstimator:  # noqa: B008
    """With no data: counts of finitely many outcomes, or else least squares in `θ`."""
    known = _supported(view)
    if isinstance(known, TabularView):
        return OutcomeCounts.empty(known, settings)
    return Regression.empty(known, settings)


def value_estimator(view: View, settings: Optimism = Optimism()) -> ValueEstimator:  # noqa: B008
    """With no data: counts for finitely many cells, or else ridge regression on `ψ`."""
    known = _supported(view)
    if isinstance(known, TabularView):
        return TransitionCounts.empty(known)
    return RidgeValues.empty(known, settings.history)


def _supported(view: View) -> TabularView | LinearView:
    if not isinstance(known := view.public, TabularView | LinearView):
        raise TypeError(
            f"There are estimators for finite and linear environments, but not for a "
            f"{type(known).__name__}. Subclass FiniteEnv, or write a learner for this view."
        )
    return known
