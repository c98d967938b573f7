"""The tabular environment: its dynamics, and exact expectations under them."""

from dataclasses import KW_ONLY, replace
from typing import ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxmpp.core import sampling
from jaxmpp.core.numerics import choose, matmul, total, weighted_total
from jaxmpp.core.pytree import pytree, static
from jaxmpp.core.randomness import Draw
from jaxmpp.core.workarounds.indexing import entry
from jaxmpp.model.episode import Consequences, Feedback
from jaxmpp.model.interface import Env, require_steady
from jaxmpp.model.receivers import Receiver
from jaxmpp.model.rewards import coin
from jaxmpp.model.starts import Starts
from jaxmpp.model.tabular.belief import SplitQ
from jaxmpp.model.tabular.finite import FiniteEnv
from jaxmpp.model.tabular.view import Table, TabularView
from jaxmpp.persuasion.population import Types, each_type
from jaxmpp.persuasion.regular import has_knife_edge


@pytree
class TabularEnv(FiniteEnv):
    """Build one with `tabular`. A policy for it is an array `[H, S, W, A]`, or `Signals`.

    Attributes:
        hidden_receiver: His payoffs, where the view does not have them.
        usable: By type, the actions that are available and that no other beats at every outcome.
        sender_residue: What rounding took off `sender`.
        origin: An offset that her payoffs share at each step. Planning measures them from it.
        receiver_offset: By type, what was taken off his payoffs, beyond `receiver_origin`.
        prepared: The prior and the transitions as `sampling` prepares them.
    """

    _: KW_ONLY
    public: TabularView = None  # type: ignore[assignment]  # this hides the inherited property
    prior: Float[Array, "H *S W"]
    sender: Table
    transition: Float[Array, "H S W A S"]
    initial: Float[Array, " S"]
    hidden_receiver: Table | None
    usable: Bool[Array, "K H S A"]
    sender_residue: Table
    origin: Float[Array, " H"]
    receiver_offset: Float[Array, "K H S W"]
    receiver_origin: Float[Array, " K"]
    receivers: Receiver
    starts: Starts
    coins: bool = static()
    prepared: tuple[Array, Array] | None = None
    required: ClassVar = ()  # `tabular` has checked it
    has_tables: ClassVar = True

    @property
    def receiver(self) -> Table | Types:
        return self.public.receiver if self.hidden_receiver is None else self.hidden_receiver

    @property
    def shares(self) -> Float[Array, " K"] | None:
        return self.receiver.shares if isinstance(self.receiver, Types) else None

    @property
    def informed(self) -> TabularView:
        return replace(self.public, known_receiver=self.receiver)

    # Drawing episodes

    @property
    def draws_per_step(self) -> int:
        return 2 if self.public.feedback is None else 2 + 2 * self.public.shape[3]

    def for_many_episodes(self) -> Self:
        tables = (self.prior, self.transition)
        return replace(self, prepared=jax.tree.map(sampling.prepared, tables))

    def draw_outcome(self, step: Array, state: Array, context: None, draw: Draw) -> Array:
        table = self.prior if self.prepared is None else self.prepared[0]
        return sampling.pick(table, (step, state)[: table.ndim - 1], draw)

    def consequences(
        self, step: Array, state: Array, outcome: Array, action: Array, draws: list[Draw]
    ) -> Consequences:
        for_reward, for_move, *for_feedback = draws
        cell = (step, state, outcome, action)
        table = self.transition if self.prepared is None else self.prepared[1]
        reward, residue = self._reward(cell, for_reward)
        feedback = self._feedback(cell, (reward, residue), for_feedback) if for_feedback else None
        return Consequences(reward, sampling.pick(table, cell, for_move), residue, feedback)

    def _reward(self, cell: tuple, draw: Draw) -> tuple[Array, Array]:
        mean, residue = entry(self.sender, cell), entry(self.sender_residue, cell)
        if not self.coins:
            return mean, residue
        return coin(mean, self.public.sender_range, draw, (residue, self.public.range_residue))

    def _feedback(self, cell: tuple, reward: tuple, draws: list[Draw]) -> Feedback:
        (*place, taken), actions = cell, jnp.arange(self.public.shape[3], dtype=jnp.int32)
        for_her, for_him = jnp.stack(draws).reshape(2, -1)
        others = self._reward((*place, actions), for_her)
        hers, residue = choose(actions == taken, reward, others)
        his = each_type(self.receiver)[0, *place] + self.receiver_offset[0, *place]
        if self.coins:
            his, _ = coin(his, self.public.receiver_range, for_him)  # type: ignore[arg-type]
        shown = (actions == taken) | (self.public.feedback == "full")
        shown &= self.usable[0, *place[:2]]
        hers, his, residue = (jnp.where(shown, x, 0) for x in (hers, his, residue))
        return Feedback(hers, his, shown, residue)

    # Expectations

    @property
    def payoffs(self) -> Table:
        return self.sender

    def expected(self, step: Array, next_value: Float[Array, " S"]) -> Float[Array, "S W A"]:
        moves = self.transition[step].reshape(-1, len(next_value))
        return weighted_total(moves.T, next_value).reshape(self.sender.shape[1:])

    def choices(self, step: Array, state: Array) -> Bool[Array, "K A"]:
        return self.usable[:, step, state]

    def receiver_offsets(self, step: Array, state: Array) -> Float[Array, "K W"]:
        return self.receiver_offset[:, step, state] + self.receiver_origin[:, None]

    def q(self, step: Array, next_value: Float[Array, " S"]) -> SplitQ:
        """Each action is measured against the one whose `Q` is nearest zero, table by table, so
        that whatever they share cancels exactly, however large it is."""
        sender, residue = self.sender[step], self.sender_residue[step]
        whole = (sender - self.origin[step]) + residue + self.expected(step, next_value)
        size = jnp.where(self.usable[:, step].any(0)[:, None], jnp.abs(whole), jnp.inf)
        is_base = jax.nn.one_hot(size.argmin(2), size.shape[2], dtype=whole.dtype)

        def beyond_base(table: Array) -> Array:
            weights = jnp.expand_dims(is_base, range(3, table.ndim))
            return table - total(weights * table, 2)[:, :, None]

        future = matmul(beyond_base(self.transition[step]), next_value)
        return SplitQ(
            total(is_base * whole, 2), beyond_base(sender) + beyond_base(residue) + future
        )

    # For the host

    @property
    def is_tiny(self) -> bool:
        return self.sender.size <= 256 and self.shares is None

    def scratch_bytes(self) -> int:
        cells = self.sender.size // self.public.shape[3] * len(self.public.messages)
        return 8 * cells * self.sender.dtype.itemsize * self.usable.shape[0] * self.public.shape[3]

    def is_regular(self) -> bool | None:
        if self.shares is not None or self.public.feedback is not None:
            return None
        *places, outcomes, actions = self.public.shape
        is_possible = np.broadcast_to(
            np.asarray(self.prior).reshape(places[0], -1, outcomes) > 0, (*places, outcomes)
        )
        receiver = np.asarray(self.receiver).reshape(-1, outcomes, actions)
        is_fragile = has_knife_edge(receiver, is_possible.reshape(-1, outcomes))
        return None if is_fragile is None else not is_fragile


def require_tables(env: Env, purpose: str) -> None:
    require_steady(env)
    if not env.has_tables:
        raise ValueError(f"{purpose} needs a tabular environment.")
