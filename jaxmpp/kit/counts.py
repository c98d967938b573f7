"""OP4's estimators for tables. They count in integers, which neither drift nor freeze.

Each table has a row for every step, or one for all steps where the view says that they are alike.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxmpp.core.numerics import (
    Sum,
    largest,
    moments,
    nearest_zero,
    or_one,
    over_root,
    smallest,
    spread_of,
    total,
)
from jaxmpp.core.workarounds.fusion import as_table
from jaxmpp.core.workarounds.indexing import added, by_step, summed
from jaxmpp.kit.bonuses import Evidence, is_noisy
from jaxmpp.kit.settings import Optimism, Pessimism
from jaxmpp.model.episode import Trajectory
from jaxmpp.model.interface import View
from jaxmpp.model.tabular import PriorBelief, TabularView
from jaxmpp.persuasion.robust import Intervals, L1Ball


def _finite(view: View) -> TabularView:
    if not isinstance(view, TabularView):
        raise TypeError("This learner counts states and outcomes, so they must be finitely many.")
    return view


def _rows(view: TabularView, is_stationary: bool) -> int:
    return 1 if is_stationary else view.horizon


class OutcomeCounts(NamedTuple):
    """How often each outcome was seen, by step, and by state if the prior depends on it."""

    counts: Int[Array, "#H *S W"]
    region: Intervals | L1Ball | None  # the last that `beliefs` gave

    @classmethod
    def empty(cls, view: TabularView, settings: Pessimism = Pessimism()) -> "OutcomeCounts":  # noqa: B008
        _, states, outcomes, _ = _finite(view).shape
        shape = (_rows(view, view.stationary.prior), *[states] * view.prior_by_state, outcomes)
        return cls(jnp.zeros(shape, jnp.int32), None).beliefs(view, settings, None)[0]

    def updated(self, view: TabularView, seen: Trajectory) -> "OutcomeCounts":
        steps = jnp.arange(view.horizon, dtype=jnp.int32)
        index = (steps, *[seen.state] * view.prior_by_state, seen.outcome)
        return self._replace(counts=added(self.counts, self.counts.shape, index, seen.observed))

    def beliefs(
        self, view: TabularView, settings: Pessimism, context: None = None
    ) -> tuple["OutcomeCounts", PriorBelief]:
        counts = self.counts.astype(float)
        samples = total(counts, -1)[..., None]
        frequencies = jnp.where(samples > 0, counts / or_one(samples), 1 / counts.shape[-1])
        region = settings.region.around(
            counts, self.region, settings.delta, settings.radius_scale, view.public.horizon
        )
        margin = None if settings.margin is None else jnp.full(1, settings.margin)
        return self._replace(region=region), PriorBelief(frequencies, region, margin)


class Cells(NamedTuple):
    """What was seen of each state, outcome and action. Rewards are measured from the `origin`.

    The first axis is of steps, or has length one where the steps are pooled.

    Attributes:
        visits: How many rewards were seen.
        mean_reward: Their mean, or 0 if there are none.
        reward_variance: Their variance.
        moves: How often each next state followed.
        reward_range: The public bounds on a reward.
    """

    visits: Int[Array, "*H S W A"]
    mean_reward: Float[Array, "*H S W A"]
    reward_variance: Float[Array, "*H S W A"]
    moves: Int[Array, "*H S W A S"]
    reward_range: Float[Array, " 2"]


class TransitionCounts(NamedTuple):
    """The rewards and next states that were seen. `cells` gives them by meaning.

    In the fields, each step's cells of (state, outcome, action) lie flat.
    """

    rounds: Int[Array, "*one"]
    base: Float[Array, "*one"]  # what rewards are measured from, so that an offset costs nothing
    visits: Int[Array, "*H cells"]
    rewards: Sum
    squares: Sum  # of the rewards
    moves: Int[Array, "*H S cells"]  # by next state
    has_reached: Bool[Array, "*H S"]

    @classmethod
    def empty(cls, view: TabularView) -> "TransitionCounts":
        _, states, outcomes, actions = _finite(view).shape
        cells = states * outcomes * actions
        sums = Sum.zeros(_rows(view, view.stationary.sender), cells)
        moves = jnp.zeros((_rows(view, view.stationary.transition), states, cells), jnp.int32)
        base = nearest_zero(*view.sender_range)[None]
        visits = sums.value.astype(jnp.int32)
        return cls(jnp.zeros(1, jnp.int32), base, visits, sums, sums, moves, moves[..., 0] > 0)

    def updated(self, view: TabularView, seen: Trajectory) -> "TransitionCounts":
        steps, shape = jnp.arange(view.horizon, dtype=jnp.int32), view.shape[1:]
        cell = (seen.state, seen.outcome, seen.action)
        residue = 0 if seen.residue is None else seen.residue
        reward = jnp.where(seen.observed, by_step((seen.reward - self.base) + residue), 0)

        cells = (len(self.visits), *shape), (steps, *cell)
        move = (steps, jnp.maximum(seen.next_state, 0), *cell)
        has_moved = seen.observed & (seen.next_state >= 0)
        arrivals = has_moved[..., None] & (seen.next_state[..., None] == view.states[0])
        return self._replace(
            rounds=self.rounds + seen.observed.any(1).sum(dtype=jnp.int32),
            visits=added(self.visits, *cells, seen.observed),
            rewards=summed(self.rewards, *cells, reward),
            squares=summed(self.squares, *cells, reward**2),
            moves=added(self.moves, (*self.moves.shape[:2], *shape), move, has_moved),
            has_reached=self.has_reached | arrivals.reshape(-1, *self.has_reached.shape).any(0),
        )

    @property
    def episodes(self) -> Int[Array, ""]:
        return self.rounds.max()

    def cells(self, view: TabularView) -> Cells:
        """Of every step, or of one if this is that step's part of the counts."""
        visits = self.visits.astype(float)
        mean, error = _mean_and_error(visits, self.rewards.value, self.squares.value)
        flat = (self.visits, mean, error * visits)
        tables = (x.reshape(*x.shape[:-1], *view.shape[1:]) for x in flat)
        moves = jnp.moveaxis(self.moves.reshape(*self.moves.shape[:-1], *view.shape[1:]), -4, -1)
        return Cells(*tables, moves, self.reward_range(view))  # type: ignore[call-arg]

    def reward_range(self, view: TabularView) -> Float[Array, " 2"]:
        return (view.sender_range - self.base) + view.range_residue

    def states(self, view: TabularView) -> Int[Array, "H S"]:
        return view.public.states

    def origin(self, view: TabularView) -> Float[Array, " H"]:
        return jnp.broadcast_to(self.base, (view.public.horizon,))

    def q(
        self,
        view: TabularView,
        settings: Optimism,
        step: Array,
        next_value: Array,
        key: PRNGKeyArray,
    ) -> Float[Array, "S W A"]:
        """`mean reward + mean next value + bonus`, within what can still be earned."""
        view, steps_left = view.public, view.public.horizon - step
        low, high = self.reward_range(view)
        mean, is_tried, evidence = self._estimate(
            view, settings, steps_left, next_value, high - low
        )

        factor = settings.bonus.factor(evidence)
        if is_noisy(settings.bonus):
            draws = jax.random.normal(jax.random.fold_in(key, step), mean.shape, mean.dtype)
            factor += settings.bonus.noise(evidence) * draws
        bonus = over_root(settings.bonus_scale * factor, evidence.visits)  # type: ignore[arg-type]
        q = jnp.clip(mean + bonus, low * steps_left, high * steps_left)
        untried = ((1 - settings.untried) * low + settings.untried * high) * steps_left
        return as_table(jnp.where(is_tried, q, untried), view.shape[1:])

    def _estimate(
        self, view: TabularView, settings: Optimism, steps_left: Array, value: Array, width: Array
    ) -> tuple[Array, Array, Evidence]:
        """The mean of reward plus next value, and whether there is one.

        Pooling can give its two parts unequal numbers of samples.
        """
        level = nearest_zero(smallest(value), largest(value))
        moved, futures, future_squares = moments(self.moves, value - level)
        paid = self.visits.astype(value.dtype)
        samples = jnp.where(steps_left == 1, paid, jnp.minimum(paid, moved))
        reward, reward_error = _mean_and_error(paid, self.rewards.value, self.squares.value)
        future, future_error = _mean_and_error(moved, futures, future_squares)

        is_split = view.stationary.sender or view.stationary.transition
        evidence = Evidence(
            visits=jnp.maximum(samples, 1),
            variance=samples * (reward_error + future_error),
            rounds=self.rounds.astype(value.dtype),
            size=view.horizon * len(samples) * (1 + is_split),
            most=width * steps_left,
            spread=width + spread_of(value),
            delta=settings.delta,
            reach=jnp.maximum(width, spread_of(value, self.has_reached)),
        )
        return reward + future + level, samples > 0, evidence


def _mean_and_error(count: Array, sums: Array, squares: Array) -> tuple[Array, Array]:
    """A sample's mean, and the variance of that mean."""
    each = 1 / jnp.maximum(count, 1)
    return sums * each, jnp.maximum(squares * each - (sums * each) ** 2, 0) * each
