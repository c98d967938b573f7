"""A one-shot persuasion problem, and the program that it stands for."""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxmpp.core.numerics import largest, or_one, positions
from jaxmpp.core.pytree import pytree, static
from jaxmpp.core.workarounds.fusion import materialize
from jaxmpp.persuasion.obedience import advantages, best_actions
from jaxmpp.persuasion.population import Types, each_type, messages
from jaxmpp.persuasion.program import Program
from jaxmpp.persuasion.robust import Advantage, Cuts, RobustSet


@pytree
class Problem:
    """Arrays may have trailing batch axes. With `Types`, the program's actions are the messages.

    Attributes:
        error: What rounding took from each type's payoffs. The scheme is persuasive either way.
        leeway: How much to favour a recommendation that revelation never makes strictly best. It
            may be best at one belief only, which the rounding of the inputs must not remove.
    """

    prior: Float[Array, "W *batch"]
    receiver: Float[Array, "W A *batch"] | Types
    sender: Float[Array, "W A *batch"]
    robust: RobustSet | None = None
    margin: Float[Array, "*batch"] | None = None
    error: Float[Array, "K W A *batch"] | None = None
    leeway: float = static(0.0)

    @property
    def has_cuts(self) -> bool:
        """Whether the robust set's constraints must be found as they bind."""
        return hasattr(self.robust, "worst")

    @property
    def is_tiny(self) -> bool:
        """Whether solving it takes less time than the call."""
        return self.sender.size <= 16 and not self.has_cuts and not isinstance(self.receiver, Types)

    def scaled_advantages(self) -> tuple[Advantage, Float[Array, "M B *batch"]]:
        """The advantages in [-1, 1], and their units. `B` runs over each type's rivals."""
        by_type = [
            advantages(payoffs, self.margin, None if self.error is None else self.error[k])
            for k, payoffs in enumerate(each_type(self.receiver))
        ]
        advantage = materialize(jnp.concatenate(_by_message(by_type), 2))
        if self.leeway:
            is_told = (positions(advantage, 1) == self._safe()[:, None, None]) & (advantage > 0)
            is_clear = (is_told & (self.prior[:, None, None] > 0)).any(0)
            advantage *= jnp.where(~is_clear & (advantage > 0), 1 + self.leeway, 1)
        unit = materialize(jax.lax.stop_gradient(or_one(largest(jnp.abs(advantage)))))
        return advantage / unit, unit

    def program(self, cuts: Cuts | None = None) -> Program:
        advantage, _ = self.scaled_advantages()
        if self.robust is None:
            return Program(self.prior, self._gain(), materialize(advantage), self._safe())
        mass, obedience = self.robust.constraints(self.prior, advantage)
        if cuts is not None:
            obedience = cuts.obedience(self.robust, self.prior, advantage)  # type: ignore[arg-type]
        share = jnp.where(mass == 0, 1, self.prior / or_one(mass))
        return Program(mass, share[:, None] * self._gain(), materialize(obedience), self._safe())

    def _gain(self) -> Float[Array, "W M *batch"]:
        if not isinstance(self.receiver, Types):
            return self.sender
        parts = _by_message([share * self.sender for share in self.receiver.shares])
        return functools.reduce(jnp.add, parts)

    def _safe(self) -> Int[Array, "W *batch"]:
        """The message that tells each type its best action."""
        best = [best_actions(payoffs, self.sender) for payoffs in each_type(self.receiver)]
        return functools.reduce(lambda high, low: high * self.sender.shape[1] + low, best)


def _by_message(by_type: list[Float[Array, "W A ..."]]) -> list[Float[Array, "W M ..."]]:
    """Each type's table, with a column for what each message tells that type."""
    if len(by_type) == 1:
        return by_type
    told = messages(len(by_type), by_type[0].shape[1])
    return [table[:, actions] for table, actions in zip(by_type, told.T, strict=True)]
