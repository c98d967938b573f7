"""What OPPS learns of the receiver, from the rewards that feedback shows."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxmpp.core.numerics import Sum, first_largest, largest, or_one
from jaxmpp.core.pytree import pytree
from jaxmpp.core.workarounds.fusion import materialize
from jaxmpp.core.workarounds.indexing import added
from jaxmpp.model.episode import Trajectory
from jaxmpp.model.tabular import TabularView
from jaxmpp.persuasion.obedience import rivals


def by_action(view: TabularView, seen: Trajectory) -> tuple[Trajectory, Float[Array, "rows H"]]:
    """Episodes with a row for each action that feedback shows, and the receiver's rewards in them.

    An action that was not taken pays, but leads nowhere.
    """
    if seen.feedback is None:
        raise ValueError("OPPS learns from Trajectory.feedback, which these episodes lack.")
    actions = jnp.arange(view.shape[3], dtype=jnp.int32)[:, None, None]
    hers, his, is_shown, residue = jax.tree.map(lambda x: jnp.moveaxis(x, -1, 0), seen.feedback)
    is_taken = seen.action == actions
    if view.feedback == "partial":
        return seen, jnp.where(is_taken, his, 0).sum(0)
    rows = seen._replace(
        action=actions,
        reward=hers,
        residue=residue,
        next_state=jnp.where(is_taken, seen.next_state, -1),
        observed=seen.observed & is_shown,
        feedback=None,
    )
    return jax.tree.map(
        lambda x: jnp.broadcast_to(x, his.shape).reshape(-1, view.horizon), (rows, his)
    )


@pytree
class Estimates:
    """What is known of the receiver in one state, or in each. Methods take trailing batch axes."""

    samples: Float[Array, "... W A"]
    sums: Float[Array, "... W A"]
    squares: Float[Array, "... W A"]
    available: Bool[Array, "... A"]

    def means(self, unseen: float) -> Float[Array, "W A *batch"]:
        means = jnp.clip(self.sums / or_one(self.samples), 0, 1)
        return materialize(jnp.where(self.samples > 0, means, unseen))

    def favourites(self, means: Float[Array, "W A *batch"]) -> Int[Array, "W *batch"]:
        return first_largest(jnp.where(self.available, means, -jnp.inf), 1)

    def obedience(self, advantage: Float[Array, "W A B *batch"]) -> Float[Array, "W A B *batch"]:
        """Constraints in [-1, 1]. An unavailable action is no rival, and is never recommended."""
        advantage = materialize(
            jnp.where(self.available[rivals(len(self.available))], advantage, 0)
        )
        unit = materialize(or_one(largest(jnp.abs(advantage))))
        return jnp.where(self.available[:, None], advantage / unit, -1)


class ReceiverCounts(NamedTuple):
    """His rewards, as shares of their public range."""

    samples: Int[Array, "#H S W A"]
    rewards: Sum
    squares: Sum

    @classmethod
    def empty(cls, view: TabularView) -> "ReceiverCounts":
        shape = (1 if view.stationary.receiver else view.horizon, *view.shape[1:])
        return cls(jnp.zeros(shape, jnp.int32), Sum.zeros(*shape), Sum.zeros(*shape))

    def updated(self, view: TabularView, seen: Trajectory, rewards: Array) -> "ReceiverCounts":
        low, high = view.receiver_range  # type: ignore[misc]
        shares = jnp.where(seen.observed, (rewards - low) / or_one(high - low), 0)
        cell = (jnp.arange(view.horizon, dtype=jnp.int32), seen.state, seen.outcome, seen.action)
        shape = self.samples.shape
        return ReceiverCounts(
            added(self.samples, shape, cell, seen.observed),
            self.rewards.plus(added(jnp.zeros(shape), shape, cell, shares)),
            self.squares.plus(added(jnp.zeros(shape), shape, cell, shares**2)),
        )

    def estimates(self, view: TabularView) -> Estimates:
        every = jnp.ones((1, *view.shape[1::2]), bool)
        available = every if view.available is None else view.available
        return Estimates(
            self.samples.astype(float), self.rewards.value, self.squares.value, available
        )
