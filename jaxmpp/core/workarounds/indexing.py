"""Reading and adding to tables. XLA gathers and scatters far faster by a single flat index."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int, Shaped

from jaxmpp.core.numerics import Sum
from jaxmpp.core.workarounds.fusion import materialize, out_of_place
from jaxmpp.core.workarounds.switch import target


def flat_index(shape: tuple[int, ...], index: tuple) -> Any:
    """One offset for several indices. An axis of length one stands for every index along it."""
    axes = ((size, i) for size, i in zip(shape, index, strict=True) if size > 1)
    zero = jnp.zeros(jnp.broadcast_shapes(*map(jnp.shape, index)), jnp.int32)
    return functools.reduce(lambda offset, axis: offset * axis[0] + axis[1], axes, zero)


def _plain_index(shape: tuple[int, ...], index: tuple) -> tuple:
    return tuple(i if size > 1 else jnp.zeros_like(i) for size, i in zip(shape, index, strict=True))


def entry(table: Shaped[Array, "..."], index: tuple) -> Shaped[Array, "..."]:
    """`table[index]`, for an index that is known to be in range."""
    if target() == "off":
        return jnp.asarray(table)[_plain_index(table.shape, index)]
    offset = flat_index(table.shape, index)
    return table.ravel().at[offset].get(mode="promise_in_bounds", wrap_negative_indices=False)


def by_step(x: Shaped[Array, "B H"]) -> Shaped[Array, "B H"]:
    """The identity, computed with the steps first, as the simulator leaves its episodes."""
    return out_of_place(x.T).T


def summed(
    sums: Sum, shape: tuple[int, ...], index: tuple[Int[Array, "B H"], ...], amounts: Array
) -> Sum:
    """As `added`, for compensated sums whose first index is the step."""
    if amounts.shape != (1, shape[0]) or target() == "off":
        return sums.plus(added(jnp.zeros_like(sums.value), shape, index, amounts))
    # One episode meets no cell twice, so the rest of the table can be left alone.
    # A step that adds nothing may hold any index, and is sent past the end.
    offsets = jnp.where(amounts != 0, flat_index(shape, index), sums.value.size)[0]
    old = Sum(*(jnp.take(x.ravel(), offsets, mode="clip") for x in sums))
    new = old.plus(amounts[0].astype(old.value.dtype))

    def put(table: Array, entries: Array) -> Array:
        cells = table.ravel().at[offsets]
        return cells.set(entries, wrap_negative_indices=False).reshape(table.shape)

    # Without the barrier, XLA would copy each table so as to read it while it is written.
    return jax.tree.map(put, sums, jax.lax.optimization_barrier(new))


def added(
    table: Shaped[Array, "..."],
    shape: tuple[int, ...],
    index: tuple[Int[Array, "B H"], ...],
    amounts: Shaped[Array, "B H"],
) -> Shaped[Array, "..."]:
    """The table, seen as having this shape, with the amounts added to these cells."""
    amounts = amounts.astype(table.dtype)
    if target() == "off":
        return table.reshape(shape).at[_plain_index(shape, index)].add(amounts).reshape(table.shape)
    # Steps first, as the simulator left them, and not flattened: XLA would copy them one by one.
    cells = table.ravel().at[materialize(flat_index(shape, index).T)]
    return cells.add(materialize(amounts.T), wrap_negative_indices=False).reshape(table.shape)
