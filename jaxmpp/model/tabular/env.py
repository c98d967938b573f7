"""The tabular environment: its dynamics, and exact expectations under them."""

from dataclasses import replace
from typing import Any, ClassVar, Self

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
from jaxmpp.model.interface import Steady, require_steady
from jaxmpp.model.receivers import Receiver, Situation
from jaxmpp.model.rewards import coin
from jaxmpp.model.signals import Signals, scheme_of
from jaxmpp.model.starts import Starts
from jaxmpp.model.tabular import arguments
from jaxmpp.model.tabular.belief import PriorBelief, SplitQ
from jaxmpp.model.tabular.view import Table, TabularView
from jaxmpp.persuasion import responses
from jaxmpp.persuasion.population import Types, each_type
from jaxmpp.persuasion.regular import has_knife_edge

Policy = Float[Array, "H S W M"] | Signals


@pytree
class TabularEnv(Steady):
    """Build one with `tabular`. A policy for it is an array `[H, S, W, A]`, or `Signals`.

    Attributes:
        hidden_receiver: His payoffs, where the view does not have them.
        usable: By type, the actions that are available and that no other beats at every outcome.
        sender_residue: What rounding took off `sender`.
        origin: An offset that her payoffs share at each step. Planning measures them from it.
        receiver_offset: By type, what was taken off his payoffs, beyond `receiver_origin`.
        prepared: The prior and the transitions as `sampling` prepares them.
    """

    public: TabularView
    prior: Float[Array, "H W"] | Float[Array, "H S W"]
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
    contexts: ClassVar = None
    draw_context: ClassVar = None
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

    @property
    def priors(self) -> Float[Array, "H #S W"]:
        return self.prior if self.public.prior_by_state else self.prior[:, None]

    # Drawing episodes

    @property
    def draws_per_step(self) -> int:
        return 2 if self.public.feedback is None else 2 + 2 * self.public.shape[3]

    def for_many_episodes(self) -> Self:
        tables = (self.prior, self.transition)
        return replace(self, prepared=jax.tree.map(sampling.prepared, tables))

    def start_state(self, index: Array) -> Array:
        return index

    def draw_outcome(self, step: Array, state: Array, context: None, draw: Draw) -> Array:
        table = self.prior if self.prepared is None else self.prepared[0]
        return sampling.pick(table, (step, state)[: table.ndim - 1], draw)

    def draw_signal(
        self, policy: Any, at: tuple, state: Array, outcome: Array, draw: Draw
    ) -> Array:
        return sampling.pick(scheme_of(policy), (*at, state, outcome), draw)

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
    def states(self) -> Array:
        return self.public.states

    @property
    def payoffs(self) -> Table:
        return self.sender

    def expected(self, step: Array, next_value: Float[Array, " S"]) -> Float[Array, "S W A"]:
        moves = self.transition[step].reshape(-1, len(next_value))
        return weighted_total(moves.T, next_value).reshape(self.sender.shape[1:])

    def situation(self, policy: Policy, step: Array, state: Array, context: None) -> Situation:
        intended: Any = self.public.messages.T
        best = None
        if isinstance(policy, Signals):
            intended = policy.intended.T
            if policy.best is not None:
                best = policy.best[step, state].reshape(intended.shape)
                intended = jnp.where(intended < 0, best, intended)
        own = {
            "receiver": each_type(self.receiver)[:, step, state],
            "intended": intended,
            "available": self.usable[:, step, state],
            "fallback": best,
            "type": np.arange(len(intended)),
        }
        return Situation(
            step=step,
            state=state,
            outcomes=jnp.arange(self.public.shape[2]),
            prior=self.prior[(step, state)[: self.prior.ndim - 1]],
            scheme=scheme_of(policy)[step, state],
            **(jax.tree.map(lambda x: x[0], own) if self.shares is None else own),
        )

    def weights(self, situation: Situation, joint: Float[Array, "W A"]) -> Float[Array, "W A"]:
        return joint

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

    def beliefs(
        self, context: None, region: Any = None, margin: Any = None, bins: int = 0
    ) -> PriorBelief:
        return PriorBelief(self.prior, region, None if margin is None else jnp.full(1, margin))

    def regret_baseline(self, policy: Array, q: SplitQ, value: Array) -> tuple[Array, Table]:
        """Zero, and each action's advantage over the optimal scheme. Regret then keeps its
        precision, as it is not the difference of two large totals."""
        optimal = total(self.actions_under(policy) * q.gain, 3)
        return jnp.zeros_like(self.initial), q.gain - optimal[..., None]

    def actions_under(self, policy: Float[Array, "... M"]) -> Float[Array, "... A"]:
        """The probability of each action, if the policy is obeyed."""
        if self.shares is None:
            return policy
        is_told = self.public.messages[:, None] == np.arange(self.public.shape[3])[:, None]
        return matmul(policy, total(is_told * self.shares, 2))

    # Policies

    def checked_policy(self, policy: Any) -> Policy:
        return arguments.checked_policy(self.public, policy)

    def is_tabulated(self, policy: Policy) -> bool:
        return True

    def resolved(self, policy: Policy, step: Array, state: Array) -> Policy:
        return policy

    def repeated(self, scheme: Any) -> Any:
        return arguments.repeated(self.public, scheme)

    def silence(self, context: None) -> Float[Array, "H S W M"]:
        priors = jnp.broadcast_to(self.priors, self.public.shape[:3])[..., None]
        of_type = jax.vmap(jax.vmap(responses.favourite))
        best = jax.vmap(of_type, (None, 0))(priors, each_type(self.receiver))
        return self.public.recommending(jnp.repeat(best, self.public.shape[2], 3))

    # For the host

    def context_from(self, choice: Any) -> None:
        raise ValueError("A tabular environment has no contexts, so drop context.")

    def checked_context(self, context: Any) -> None:
        return None if context is None else self.context_from(context)

    def checked_region(self, robust: Any) -> Any:
        return arguments.checked_region(robust, self.prior)

    def resolutions(self, resolution: int | None) -> list[Self]:
        if resolution is not None:
            raise ValueError("A tabular environment is planned exactly, so drop resolution.")
        return [self]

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


def require_tables(env: Any, purpose: str) -> None:
    require_steady(env)
    if not env.has_tables:
        raise ValueError(f"{purpose} needs a tabular environment.")
