"""The public part of a tabular environment."""

from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxmpp.core.pytree import pytree, static
from jaxmpp.persuasion.population import Types, each_type, messages

Table = Float[Array, "H S W A"]


class Labels(NamedTuple):
    """Names for plots and tables."""

    states: tuple[str, ...]
    outcomes: tuple[str, ...]
    actions: tuple[str, ...]


class Stationary(NamedTuple):
    """Which tables are known to be the same at every step, so that a learner can pool its data."""

    prior: bool = False
    receiver: bool = False
    sender: bool = False
    transition: bool = False


class HiddenPayoffsError(ValueError):
    """Something asked a view for the receiver's payoffs, and the environment hides them."""


@pytree
class TabularView:
    """All that a learner knows of a tabular environment before it starts.

    Attributes:
        known_receiver: What `receiver` gives, or None where it is hidden.
        range_residue: What rounding took off `sender_range`.
        receiver_range: Where his payoffs are hidden, public bounds on them.
        feedback: Where his payoffs are hidden, "full" or "partial".
    """

    known_receiver: Table | Types | None
    sender_range: Float[Array, " 2"]
    range_residue: Float[Array, " 2"]
    receiver_range: Float[Array, " 2"] | None
    available: Bool[Array, "H S A"] | None
    horizon: int = static()
    labels: Labels = static()
    prior_by_state: bool = static()
    stationary: Stationary = static()
    feedback: str | None = static()
    sequences: ClassVar = 1

    @property
    def public(self) -> "TabularView":
        return self

    @property
    def receiver(self) -> Table | Types:
        """His payoffs, less any large offset. An unavailable action is beaten at every outcome."""
        if self.known_receiver is None:
            raise HiddenPayoffsError(f"feedback={self.feedback!r} hides view.receiver.")
        return self.known_receiver

    @property
    def shape(self) -> tuple[int, int, int, int]:
        """The numbers of steps, states, outcomes and actions."""
        states, outcomes, actions = map(len, self.labels)
        return self.horizon, states, outcomes, actions

    @property
    def messages(self) -> Int[np.ndarray, "M K"]:
        """The action that each column of a policy recommends to each type."""
        receiver = self.known_receiver
        types = receiver.shares.shape[-1] if isinstance(receiver, Types) else 1
        return messages(types, self.shape[3])

    @property
    def states(self) -> Int[Array, "H S"]:
        return jnp.broadcast_to(jnp.arange(self.shape[1], dtype=jnp.int32), self.shape[:2])

    def blank_context(self) -> None:
        return None

    def blank_q(self) -> Float[Array, "S W A"]:
        return jnp.zeros(self.shape[1:])

    def revelation(self) -> Float[Array, "H S W M"]:
        """Always the receiver's best action for the outcome, the first of them in a tie."""
        return self.recommending(each_type(self.receiver).argmax(-1))

    def recommending(self, actions: Int[Array, "K ..."]) -> Float[Array, "... M"]:
        """The schemes that recommend these actions, by type, for certain."""
        message = jnp.ravel_multi_index(tuple(actions), [self.shape[3]] * len(actions), "clip")
        return jax.nn.one_hot(message, len(self.messages), dtype=self.sender_range.dtype)
