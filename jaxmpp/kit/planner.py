"""Where a learner's LPs last ended. From one episode to the next they barely move."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int

from jaxmpp.core.workarounds.indexing import at_step
from jaxmpp.model.episode import Context
from jaxmpp.model.interface import Belief, View
from jaxmpp.solvers.optimise import Iterate, cold_start

# Warm steps follow the LPs. They are polished once the data have grown by one part in this.
_POLISH_EVERY = 16


class WarmStarts(NamedTuple):
    """One set for each sequence of contexts."""

    iterates: Iterate
    values: Float[Array, "sequences H N"]
    polish_at: Int[Array, " sequences"]

    @classmethod
    def cold(
        cls, view: View, states: Array, beliefs: Belief, q_of: Callable, inputs: Any
    ) -> "WarmStarts":
        """For `best_plan` with these arguments."""

        def first_step() -> Iterate:
            step = jnp.int32(0)
            row, belief = at_step((inputs, beliefs), step)
            q = q_of(step, row, jnp.zeros(states.shape[1]))
            return jax.vmap(cold_start, belief.state_axis)(
                belief.problems(view, step, states[0], q)
            )

        axes = (max(view.sequences, 1), view.horizon)
        iterates = jax.tree.map(lambda x: jnp.broadcast_to(x, (*axes, *x.shape)), first_step())
        return cls(iterates, jnp.zeros((*axes, states.shape[1])), jnp.zeros(axes[0], jnp.int32))

    def of(self, context: Context | None) -> tuple[Iterate, Float[Array, "H N"]]:
        return jax.tree.map(lambda x: x[self._slot(context)], self[:2])

    def is_polish_due(self, context: Context | None, episodes: Array) -> Array:
        return episodes >= self.polish_at[self._slot(context)]

    def after(
        self,
        context: Context | None,
        ended: tuple[Iterate, Array],
        episodes: Array,
        polished: ArrayLike,
    ) -> "WarmStarts":
        slot = self._slot(context)
        due = jnp.where(polished, episodes + episodes // _POLISH_EVERY, self.polish_at[slot])
        return jax.tree.map(lambda kept, new: kept.at[slot].set(new), self, WarmStarts(*ended, due))

    def _slot(self, context: Any) -> Any:
        return 0 if len(self.polish_at) == 1 else context.number
