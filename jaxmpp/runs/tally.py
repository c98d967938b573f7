"""A run's metrics: their running totals, and their values at the checkpoints."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Int

from jaxmpp.core.numerics import Sum


class Clock(NamedTuple):
    """The episodes that are done, and the next checkpoint's place. A batch of runs shares it."""

    episode: Int[Array, ""]
    checkpoint: Int[Array, ""]


def rows_of(layout: Any, count: int) -> Any:
    """Zeros with a first axis of this length, for each shape in a tree."""
    return jax.tree.map(lambda x: jnp.zeros((count, *x.shape), x.dtype), layout)


class Tally(NamedTuple):
    totals: dict[str, Any]  # counts as integers, and amounts as compensated sums
    records: dict[str, Array]
    policies: Any  # of each checkpoint's last episode, if they are asked for

    @classmethod
    def empty(cls, layout: dict[str, Any], policy: Any, checkpoints: int) -> "Tally":
        totals = {
            name: jnp.zeros(x.shape, x.dtype) if x.dtype.kind == "i" else Sum.zeros(*x.shape)
            for name, x in layout.items()
        }
        return cls(totals, *rows_of((layout, policy), checkpoints))

    def one_row(self) -> "Tally":
        return Tally(self.totals, *jax.tree.map(lambda x: x[:1], self[1:]))

    def with_row(self, slot: Array, part: "Tally") -> "Tally":
        """The totals of a tally with `one_row`, and that row in this slot."""
        kept = jax.tree.map(lambda old, new: old.at[slot].set(new[0]), self[1:], part[1:])
        return Tally(part.totals, *kept)

    def plus(
        self,
        metrics: dict[str, Array],
        policies: Any,
        clock: Clock,
        count: ArrayLike,
        checkpoints: Int[Array, " n"],
    ) -> tuple[Clock, "Tally"]:
        """Add the first `count` episodes of a chunk, and write down the checkpoints among them."""

        def total_after(name: str, count: ArrayLike) -> Any:
            terms, so_far = metrics[name], self.totals[name]
            is_counted = jax.lax.broadcasted_iota(jnp.int32, terms.shape, 0) < count
            if isinstance(so_far, Sum):
                return so_far.plus(jnp.where(is_counted, terms, 0).sum(0))
            return so_far + (is_counted * terms).sum(0, dtype=jnp.int32)

        def is_reached(progress: tuple) -> Array:
            slot = progress[0]
            return (slot < len(checkpoints)) & (checkpoints[slot] <= clock.episode + count)

        def record(progress: tuple) -> tuple:
            slot, kept = progress
            done = 1 if is_single else checkpoints[slot] - clock.episode
            totals = {name: total_after(name, done) for name in self.totals}
            values = {name: x.value if isinstance(x, Sum) else x for name, x in totals.items()}
            row = values, jax.tree.map(lambda x: x[done - 1], policies)
            return slot + 1, jax.tree.map(lambda old, new: old.at[slot].set(new), kept, row)

        start, is_single = (clock.checkpoint, self[1:]), len(metrics["regret"]) == 1
        if is_single:  # writing over the next record each time is quicker than asking when
            slot, kept = clock.checkpoint + is_reached(start), record(start)[1]
        else:
            slot, kept = jax.lax.while_loop(is_reached, record, start)
        totals = {name: total_after(name, count) for name in self.totals}
        return Clock(clock.episode + count, slot), Tally(totals, *kept)
