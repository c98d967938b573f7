"""Single operations on arrays whose last axis is the batch.

A rule applies only where it gives what `jax.vmap` gives, up to the order of a sum of floats.
"""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxmpp.core.numerics import positions, total
from jaxmpp.core.workarounds.chains import LONGEST_CHAIN
from jaxmpp.core.workarounds.fusion import materialize

_ELEMENTWISE = {
    *("abs", "add", "add_any", "ceil", "clamp", "div", "floor", "max", "min", "mul", "neg", "rem"),
    *("round", "sign", "sub", "integer_pow", "pow", "rsqrt", "sqrt", "square", "cos", "sin"),
    *("erf", "erf_inv", "exp", "exp2", "expm1", "log", "log1p", "logistic", "tanh"),
    *("eq", "ge", "gt", "is_finite", "le", "lt", "ne", "select_n", "and", "not", "or", "xor"),
    *("shift_left", "shift_right_arithmetic", "shift_right_logical"),
    *("convert_element_type", "copy", "materialize", "stop_gradient", "threefry"),
}
_NO_PROMISES = {"unique_indices": False, "indices_are_sorted": False}
_PARTS, _THIN = 10, 4
_INDICES = (np.int32, np.int64)
_FLOATS = (np.float32, np.float64)  # XLA sums a narrower float in a wider one
_FROM_THE_FRONT = {
    *(f"reduce_{name}" for name in ("and", "max", "min", "or", "prod", "sum")),
    *("argmax", "argmin", "cummax", "cummin", "cumsum"),
    *("concatenate", "rev", "split", "squeeze", "stack", "unstack"),
}


class Value(NamedTuple):
    array: Any
    varies: bool  # within the batch, along the last axis

    @property
    def shape(self) -> tuple[int, ...]:
        return jnp.shape(self.array)[: -1 if self.varies else None]


class Lanes(NamedTuple):
    width: int

    def spread(self, x: Value, shape: tuple[int, ...] | None = None) -> Any:
        """The array with a batch axis, whether or not it varies."""
        shape, axes = x.shape if shape is None else shape, list(range(len(x.shape)))
        if x.varies and x.shape == shape:
            return x.array
        return lax.broadcast_in_dim(x.array, (*shape, self.width), axes + [len(shape)] * x.varies)

    def apply(self, name: str, p: dict, bind: Callable, xs: list[Value], shape: tuple) -> Any:
        """The results of the operation with parameters `p`, or None if there is no rule for it."""
        first, whole, rank = xs[0].array, (*shape, self.width), len(shape)
        if name in _ELEMENTWISE:
            return bind(*(self.spread(x, shape) for x in xs))
        if name == "reduce_sum" and first.dtype in _FLOATS:
            return [functools.reduce(_sum, sorted(p["axes"], key=lambda axis: -axis), first)]
        if name in _FROM_THE_FRONT:
            return bind(*map(self.spread, xs))
        if name == "broadcast_in_dim":
            return [lax.broadcast_in_dim(first, whole, (*p["broadcast_dimensions"], rank))]
        if name == "reshape" and p["dimensions"] is None:
            return [lax.reshape(first, whole)]
        if name == "transpose":
            return [lax.transpose(first, (*p["permutation"], rank))]
        if name == "slice":
            limits, strides = (*p["limit_indices"], self.width), p["strides"] and (*p["strides"], 1)
            return [lax.slice(first, (*p["start_indices"], 0), limits, strides)]
        if name == "pad" and not xs[1].varies:
            return bind(first, xs[1].array, padding_config=(*p["padding_config"], (0, 0, 0)))
        if name in ("dynamic_slice", "dynamic_update_slice") and rank:
            tables, starts = xs[:-rank], [jnp.asarray(x.array) for x in xs[-rank:]]
            if not any(x.varies for x in xs[-rank:]) and starts[0].dtype in _INDICES:
                sizes = {"slice_sizes": whole} if name == "dynamic_slice" else {}
                return bind(*map(self.spread, tables), *starts, jnp.zeros_like(starts[0]), **sizes)
        if name == "dot_general":
            return self._product(p, xs[0], xs[1], shape)
        if name == "gather":
            return self._gather(p, bind, xs[0], xs[1], rank)
        if name in ("scatter", "scatter-add"):
            return self._scatter(p, bind, *xs)
        return None

    def _product(self, p: dict, left: Value, right: Value, shape: tuple) -> list | None:
        """A short sum of products, which fuses with its neighbours as a matrix product does not."""
        summed, shared = p["dimension_numbers"]
        longest = LONGEST_CHAIN * (2 if left.varies and right.varies else 1)
        if len(summed[0]) != 1 or not (length := left.shape[summed[0][0]]):
            return None
        # A matrix product would first move the lanes of its factors, which pays only if it is wide.
        common = length * math.prod(left.shape[axis] for axis in shared[0])
        is_thin = min(math.prod(x.shape) for x in (left, right)) <= _THIN * common
        if length > longest and not (is_thin and left.varies and right.varies):
            return None
        dtypes = {left.array.dtype, right.array.dtype, p["preferred_element_type"]} - {None}
        if len(dtypes) > 1 or left.array.dtype not in _FLOATS:
            return None
        full, factors = (length, *shape), []
        following = itertools.count(1 + len(shared[0]))
        for x, (axis,), batch in zip((left, right), summed, shared, strict=True):
            fixed = {axis: 0} | {old: 1 + new for new, old in enumerate(batch)}
            places = [fixed[i] if i in fixed else next(following) for i in range(len(x.shape))]
            places += [len(full)] * x.varies
            ordered = lax.transpose(x.array, np.argsort(places).tolist())
            factors.append(lax.broadcast_in_dim(ordered, (*full, self.width), sorted(places)))
        return [_sum(factors[0] * factors[1], 0)]

    def _gather(self, p: dict, bind: Callable, table: Value, indices: Value, rank: int) -> list:
        numbers, sizes = p["dimension_numbers"], p["slice_sizes"]
        if not indices.varies:
            numbers = numbers._replace(offset_dims=(*numbers.offset_dims, rank))
            sizes = (*sizes, self.width)
            return bind(table.array, indices.array, dimension_numbers=numbers, slice_sizes=sizes)
        if table.varies and self._is_flat(table, indices, numbers.collapsed_slice_dims):
            # Whatever it was promised, XLA clips the index of a read.
            offsets = self._offsets(table, indices, p["mode"] != lax.GatherScatterMode.FILL_OR_DROP)
            return bind(table.array.ravel(), offsets, **_NO_PROMISES)
        if table.varies:
            numbers, sizes = _by_lane(numbers, "start_indices", table, indices), (*sizes, 1)
        places = jnp.swapaxes(indices.array, -1, -2)
        return bind(
            table.array, places, dimension_numbers=numbers, slice_sizes=sizes, **_NO_PROMISES
        )

    def _scatter(self, p: dict, bind: Callable, table: Value, indices: Value, new: Value) -> list:
        numbers = p["dimension_numbers"]
        if not indices.varies:
            window = (*numbers.update_window_dims, len(new.shape))
            numbers = numbers._replace(update_window_dims=window)
            return bind(
                self.spread(table), indices.array, self.spread(new), dimension_numbers=numbers
            )
        if self._is_flat(table, indices, numbers.inserted_window_dims):
            offsets = self._offsets(table, indices, p["mode"] == lax.GatherScatterMode.CLIP)
            flat = self.spread(table).ravel(), offsets, self.spread(new)
            return [bind(*flat, **_NO_PROMISES)[0].reshape(-1, self.width)]
        numbers = _by_lane(numbers, "scatter_indices", table, indices)
        places = jnp.swapaxes(self.spread(indices), -1, -2)
        changes = {"dimension_numbers": numbers, **_NO_PROMISES}
        return bind(self.spread(table), places, self.spread(new), **changes)

    def _is_flat(self, table: Value, indices: Value, indexed_axes: tuple) -> bool:
        """Whether single entries of a vector are meant, by a type that holds any lane's offset."""
        fits = indices.array.dtype in _INDICES and table.array.size < 2**30 / self.width
        return len(table.shape) == 1 and indexed_axes == (0,) and fits

    def _offsets(self, table: Value, indices: Value, is_clipped: bool) -> Any:
        """Each lane's places in a flattened table. One index is far quicker than a pair.

        An index out of range goes to the nearest end, or just past it, and never to another lane.
        """
        beyond = 0 if is_clipped else 1
        places = jnp.clip(indices.array[..., 0, :], -beyond, table.shape[0] - 1 + beyond)
        return (places * self.width + positions(places, -1))[..., None]


def _sum(x: Any, axis: int) -> Any:
    """By chains of slices, which fuse with what is summed, so that it need not be stored."""
    length = x.shape[axis]
    if length <= LONGEST_CHAIN:
        return total(x, axis)
    part, rest = divmod(length, _PARTS)
    parts = (lax.slice_in_dim(x, i * part, (i + 1) * part, axis=axis) for i in range(_PARTS))
    sums = _sum(materialize(functools.reduce(lax.add, parts)), axis)
    return (
        sums + total(lax.slice_in_dim(x, length - rest, length, axis=axis), axis) if rest else sums
    )


def _by_lane(numbers: Any, of_indices: str, table: Value, indices: Value) -> Any:
    """Dimension numbers under which each lane's indices refer to its own table."""
    extra = {"operand": len(table.shape), of_indices: len(indices.shape) - 1}
    fields = {f"{name}_batching_dims": axis for name, axis in extra.items()}
    return numbers._replace(**{f: (*getattr(numbers, f), axis) for f, axis in fields.items()})
