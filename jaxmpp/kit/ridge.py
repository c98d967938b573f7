"""OP4's estimate of `Q` with features: ridge value iteration and the elliptical bonus."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxmpp.core.numerics import Sum, matmul
from jaxmpp.core.pytree import is_plain_zero
from jaxmpp.kit.bonuses import Evidence, is_noisy
from jaxmpp.kit.gram import Spectrum, outer_sum
from jaxmpp.kit.settings import Optimism
from jaxmpp.model.episode import Trajectory
from jaxmpp.model.linear import LinearQ, LinearView

_RIDGE = 1e-2


class RidgeValues(NamedTuple):
    """Sums over the samples, by step.

    `moves` sums `ψ` in a slot for each next state: the state itself if they are finitely many,
    and otherwise its nearest anchor, or with an exact history a slot of its own, `history`.
    """

    rounds: Int[Array, "*H"]
    samples: Sum  # of ψ times (ψ, reward)
    moves: Sum
    history: Float[Array, "*H N state"] | None

    @classmethod
    def empty(cls, view: LinearView, kept_episodes: int | None) -> "RidgeValues":
        steps, features, slots, history = view.horizon, view.value_features, view.states, None
        if view.anchors is not None:
            slots = kept_episodes or len(view.anchors)
            if kept_episodes:
                history = jnp.broadcast_to(view.anchors[0], (steps, slots, view.anchors.shape[1]))
        sums = Sum.zeros(steps, features, features + 1), Sum.zeros(steps, slots, features)  # type: ignore[arg-type]
        return cls(jnp.zeros(steps, jnp.int32), *sums, history)

    @property
    def episodes(self) -> Int[Array, ""]:
        return self.rounds.max()

    def updated(self, view: LinearView, seen: Trajectory) -> "RidgeValues":
        psi = jax.vmap(jax.vmap(view.psi))(seen.state, seen.outcome, seen.action)
        psi = jnp.where(seen.observed[..., None], psi, 0).astype(seen.reward.dtype)
        steps, history = jnp.arange(view.horizon), self.history
        if view.anchors is None:
            slots = seen.next_state
        elif history is None:
            slots = ((seen.next_state[:, :, None] - view.anchors) ** 2).sum(-1).argmin(-1)
        else:
            slots = jnp.where(
                seen.observed, self.rounds + seen.observed.cumsum(0) - 1, history.shape[1]
            )
            history = history.at[steps, slots].set(seen.next_state, mode="drop")
        rows = jnp.concatenate([psi, seen.reward[..., None]], -1)
        moves = jnp.zeros_like(self.moves.value).at[steps, slots].add(psi, mode="drop")
        return RidgeValues(
            self.rounds + seen.observed.sum(0, dtype=jnp.int32),
            self.samples.plus(outer_sum(psi, rows, seen.observed)),
            self.moves.plus(moves),
            history,
        )

    def states(self, view: LinearView) -> Array:
        """Where each step's value is needed: at the slots of the step before."""
        view = view.public
        if self.history is not None:
            return jnp.roll(self.history, 1, 0)
        states = jnp.arange(view.states, dtype=jnp.int32) if view.anchors is None else view.anchors  # type: ignore[arg-type]
        return jnp.broadcast_to(states, (view.horizon, *states.shape))

    def origin(self, view: LinearView) -> None:
        """The features need not span a constant, so payoffs are taken as they are."""

    def q(
        self,
        view: LinearView,
        settings: Optimism,
        step: Array,
        next_value: Array,
        key: PRNGKeyArray,
    ) -> LinearQ:
        """The optimistic `Q`, from one step's sums."""
        view = view.public
        gram = Spectrum.of(self.samples.value[:, :-1], _RIDGE)
        low, high = view.sender_range
        steps_left = view.horizon - step
        spread = high - low + next_value.max() - next_value.min()
        rounds = self.rounds.astype(spread.dtype)
        most = (high - low) * steps_left
        evidence = Evidence(None, None, rounds, view.value_features, most, spread, settings.delta)
        returns = self.samples.value[:, -1] + matmul(next_value, self.moves.value)
        weights = matmul(gram.whitening, matmul(returns, gram.whitening))
        uncertainty = gram.whitening * settings.bonus_scale
        if is_noisy(settings.bonus):
            draws = jax.random.normal(jax.random.fold_in(key, step), weights.shape, weights.dtype)
            weights += settings.bonus.noise(evidence) * matmul(uncertainty, draws)
        factor = settings.bonus.factor(evidence)
        bonus = None if is_plain_zero(factor) else uncertainty * factor
        return LinearQ(weights, bonus, high * steps_left)
