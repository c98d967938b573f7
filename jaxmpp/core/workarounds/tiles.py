"""Run a kernel on tiles of problems with the batch axis last, under any nesting of `vmap`.

`vmap` puts the batch first, which leaves only axes of length 2 to 8 to vectorise over, and
makes each problem wait for the slowest of the whole batch. Tiles mend both. The call is a JAX
primitive, so the kernel is traced when it is lowered, and not once for each `vmap`.
"""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import ClosedJaxpr, Primitive
from jax.interpreters import batching, mlir
from jax.tree_util import PyTreeDef
from jaxtyping import Array

from jaxmpp.core.tracing import fresh_traces, kept_traces
from jaxmpp.core.user_code import has_user_code
from jaxmpp.core.workarounds.fusion import guarded_while
from jaxmpp.core.workarounds.grid import LANES, Grid
from jaxmpp.core.workarounds.switch import choice, target

_CPU_TILE_BYTES = 2**18  # stays in a core's cache
_ACCELERATOR_TILE_BYTES = 2**28
_WIDEST_CPU_TILE = 320
_DRAFTS_PAY_FROM = 2**20  # bytes in a batch; a second kernel takes a second or two to compile
Shapes = tuple[jax.ShapeDtypeStruct, ...]


@dataclasses.dataclass(frozen=True)
class Kernel:
    """What `tiled` was given, and all else that is needed to trace it later."""

    function: Callable[..., Any]
    draft: Callable[..., tuple[Any, Array]] | None
    bytes_each: int
    structure: PyTreeDef
    arguments: Shapes  # of one problem
    results: Shapes
    has_user_code: bool
    is_x64: bool
    target: str

    def trace(self, function: Callable, leaves: list[Array]) -> Any:
        traces = fresh_traces() if self.has_user_code else kept_traces()
        with traces, jax.enable_x64(self.is_x64), choice(self.target):
            return function(*jax.tree.unflatten(self.structure, leaves))

    def program(self) -> ClosedJaxpr:
        """What it computes, on a tile of one problem."""
        tile = [jax.ShapeDtypeStruct((*x.shape, 1), x.dtype) for x in self.arguments]
        return self.trace(jax.make_jaxpr(self.function), tile)  # type: ignore[arg-type]


def tiled(
    function: Callable[..., Any],
    arguments: tuple,
    bytes_each: int,
    like: Any,
    draft: Callable[..., tuple[Any, Array]] | None = None,
) -> Any:
    """Apply `function`, whose arguments and results all have a last batch axis, to one problem.

    Args:
        function: One at the top level of a module.
        arguments: Those of one problem.
        bytes_each: The working memory of one problem.
        like: The shapes of the result, which has no derivative.
        draft: A quicker function in half the memory, which also says which results are good
            enough. A large batch on a CPU goes through it first, and the rest one by one through
            `function`.
    """
    arguments = jax.tree.map(jnp.asarray, arguments)
    if target() == "off":
        alone = function(*jax.tree.map(lambda x: x[..., None], arguments))
        return jax.tree.map(lambda x: x[..., 0], alone)
    leaves, structure = jax.tree.flatten(arguments)
    given, wanted = (
        tuple(jax.ShapeDtypeStruct(x.shape, x.dtype) for x in jax.tree.leaves(tree))
        for tree in (leaves, like)
    )
    settings = has_user_code(arguments), jax.enable_x64.value, target()
    kernel = Kernel(function, draft, bytes_each, structure, given, wanted, *settings)
    results = _tiles.bind(*leaves, kernel=kernel, outer=(), inner=())
    return jax.tree.unflatten(jax.tree.structure(like), results)


def tile_size(bytes_each: int, is_cpu: bool) -> int:
    if not is_cpu:
        return max(_ACCELERATOR_TILE_BYTES // bytes_each, 1)
    size = min(_WIDEST_CPU_TILE, _CPU_TILE_BYTES // bytes_each)
    return size if size >= LANES else 1  # a large problem vectorises along its own rows


def _redone(results: list, is_good: Array, finished: Callable, tile: list) -> list:
    def redo(carry: tuple[list, Array]) -> tuple[list, Array]:
        results, is_good = carry
        lane = jnp.argmin(is_good)
        found = finished([jax.lax.dynamic_slice_in_dim(x, lane, 1, -1) for x in tile])
        put = functools.partial(jax.lax.dynamic_update_slice_in_dim, start_index=lane, axis=-1)
        return list(map(put, results, found)), is_good.at[lane].set(True)

    return guarded_while(lambda carry: ~carry[1].all(), redo, (results, is_good))[0]


def _on_tiles(
    *given: Array, kernel: Kernel, outer: tuple[int, ...], inner: tuple[int, ...]
) -> list[Array]:
    """Each array has the batch axes `outer` in front, and `inner` behind."""
    rows, columns, is_cpu = math.prod(outer), math.prod(inner), kernel.target == "cpu"
    is_large = rows * columns >= max(LANES, _DRAFTS_PAY_FROM / kernel.bytes_each)
    draft = kernel.draft if is_cpu and is_large else None
    grid = Grid.of(rows, columns, tile_size(kernel.bytes_each // (2 if draft else 1), is_cpu))

    def finished(tile: list[Array]) -> list[Array]:
        return jax.tree.leaves(kernel.trace(kernel.function, tile))

    def on_tile(tile: list[Array]) -> list[Array]:
        if draft is None:
            return finished(tile)
        results, is_good = kernel.trace(draft, tile)
        return _redone(jax.tree.leaves(results), is_good, finished, tile)

    def fill(number: Array | int, results: list[Array]) -> list[Array]:
        found = on_tile([grid.cut(x, number, is_cpu) for x in batch])
        return [grid.pasted(x, number, part) for x, part in zip(results, found, strict=True)]

    with jax.enable_x64(kernel.is_x64):
        own = slice(len(outer), -len(inner) or None)
        batch = [x.reshape(rows, *x.shape[own], columns) for x in given]
        results = [jnp.zeros((rows, *x.shape, columns), x.dtype) for x in kernel.results]
        if grid.tiles == 1:
            results = fill(0, results)
        elif grid.tiles:
            results = jax.lax.fori_loop(0, grid.tiles, fill, results)
        return [x.reshape(*outer, *x.shape[1:-1], *inner) for x in results]


def _with_one_more_axis(
    leaves: list, axes: list, kernel: Kernel, outer: tuple[int, ...], inner: tuple[int, ...]
) -> tuple[list, list]:
    """The new axis stays last if it is there already, and else goes first, so nothing is moved."""
    first, axis = next(pair for pair in zip(leaves, axes, strict=True) if pair[1] is not None)
    size, place = first.shape[axis], -1 if axis == first.ndim - 1 else 0

    def placed(x: Array, axis: int | None) -> Array:
        if axis is None:
            x, axis = jnp.broadcast_to(x, (size, *x.shape)), 0
        return jnp.moveaxis(x, axis, place)

    outer, inner = (outer, (*inner, size)) if place else ((size, *outer), inner)
    results = _tiles.bind(*map(placed, leaves, axes), kernel=kernel, outer=outer, inner=inner)
    return results, [place % x.ndim for x in results]


def _shapes(*_: Any, kernel: Kernel, outer: tuple, inner: tuple) -> list:
    return [jax.core.ShapedArray((*outer, *x.shape, *inner), x.dtype) for x in kernel.results]


_tiles = Primitive("tiles")
_tiles.multiple_results = True
_tiles.def_impl(_on_tiles)
_tiles.def_abstract_eval(_shapes)
batching.primitive_batchers[_tiles] = _with_one_more_axis
mlir.register_lowering(_tiles, mlir.lower_fun(_on_tiles))
