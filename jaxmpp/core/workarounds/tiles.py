"""Run a kernel on tiles of problems with the batch axis last, under any nesting of `vmap`.

`vmap` puts the batch first, which leaves only axes of length 2 to 8 to vectorise over, and
makes each problem wait for the slowest of the whole batch. Tiles mend both. The call is a JAX
primitive, so the kernel is traced once, when it is lowered, and not once for each `vmap`.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir

from jaxmpp.core.workarounds.fusion import guarded_while
from jaxmpp.core.workarounds.grid import LANES, Grid

_CPU_TILE_BYTES = 2**18  # stays in a core's cache
_ACCELERATOR_TILE_BYTES = 2**28
_WIDEST_CPU_TILE = 320
_DRAFTS_PAY_FROM = 2**20  # bytes in a batch; a second kernel takes a second or two to compile


def tiled(
    kernel: Callable[..., Any],
    arguments: tuple,
    bytes_each: int,
    like: Any,
    *,
    draft: Callable[..., tuple[Any, jax.Array]] | None = None,
    is_ours: bool = True,
) -> Any:
    """Apply `kernel`, whose arguments and results all have a last batch axis, to one problem.

    Args:
        kernel: A function at the top level of a module.
        arguments: Those of one problem.
        bytes_each: The working memory of one problem.
        like: The shapes of the result, which has no derivative.
        draft: A quicker kernel in half the memory, which also says which results are good enough.
            A large batch on a CPU goes through it first, and the rest one by one through `kernel`.
        is_ours: False if the kernel runs a user's code. It is then also traced at once, so that
            errors show, and a sweep's fingerprint follows the edits.
    """
    arguments = jax.tree.map(jnp.asarray, arguments)
    leaves, tree = jax.tree.flatten(arguments)
    alone = (jax.ShapeDtypeStruct((*x.shape, 1), x.dtype) for x in leaves)
    shapes, result_tree = jax.tree.flatten(like)
    results = _tiles.bind(
        *leaves,
        kernel=kernel,
        draft=draft,
        tree=tree,
        settings=str(tree),
        traced=None if is_ours else jax.make_jaxpr(kernel)(*jax.tree.unflatten(tree, alone)),
        outer=(),
        inner=(),
        shapes=tuple((x.shape, x.dtype) for x in shapes),
        bytes_each=bytes_each,
        is_x64=jax.config.values["jax_enable_x64"],
    )
    return jax.tree.unflatten(result_tree, results)


def tile_size(bytes_each: int, is_cpu: bool) -> int:
    if not is_cpu:
        return max(_ACCELERATOR_TILE_BYTES // bytes_each, 1)
    size = min(_WIDEST_CPU_TILE, _CPU_TILE_BYTES // bytes_each)
    return size if size >= LANES else 1  # a large problem vectorises along its own rows


def _redone(results: list, is_good: jax.Array, kernel: Callable, tile: list) -> list:
    def redo(carry: tuple[list, jax.Array]) -> tuple[list, jax.Array]:
        results, is_good = carry
        lane = jnp.argmin(is_good)
        found = kernel([jax.lax.dynamic_slice_in_dim(x, lane, 1, -1) for x in tile])
        put = functools.partial(jax.lax.dynamic_update_slice_in_dim, start_index=lane, axis=-1)
        return list(map(put, results, found)), is_good.at[lane].set(True)

    return guarded_while(lambda carry: ~carry[1].all(), redo, (results, is_good))[0]


def _on_tiles(
    *given: jax.Array,
    outer: tuple[int, ...],
    inner: tuple[int, ...],
    is_cpu: bool,
    kernel: Callable[..., Any],
    draft: Callable[..., tuple[Any, jax.Array]] | None,
    tree: Any,
    bytes_each: int,
    shapes: tuple,
    is_x64: bool,
    **_: Any,
) -> list[jax.Array]:
    """Each array has the batch axes `outer` in front, and `inner` behind."""
    rows, columns = math.prod(outer), math.prod(inner)
    if not is_cpu or rows * columns < max(LANES, _DRAFTS_PAY_FROM / bytes_each):
        draft = None
    grid = Grid.of(rows, columns, tile_size(bytes_each // 2 if draft else bytes_each, is_cpu))

    def finished(tile: list[jax.Array]) -> list[jax.Array]:
        return jax.tree.leaves(kernel(*jax.tree.unflatten(tree, tile)))

    def on_tile(tile: list[jax.Array]) -> list[jax.Array]:
        if draft is None:
            return finished(tile)
        results, is_good = draft(*jax.tree.unflatten(tree, tile))
        return _redone(jax.tree.leaves(results), is_good, finished, tile)

    def fill(number: Any, results: list[jax.Array]) -> list[jax.Array]:
        found = on_tile([grid.cut(x, number, is_cpu) for x in batch])
        return [grid.pasted(x, number, part) for x, part in zip(results, found, strict=True)]

    with jax.enable_x64(is_x64):
        own = slice(len(outer), -len(inner) or None)
        batch = [x.reshape(rows, *x.shape[own], columns) for x in given]
        results = [jnp.zeros((rows, *shape, columns), dtype) for shape, dtype in shapes]
        if grid.tiles == 1:
            results = fill(0, results)
        elif grid.tiles:
            results = jax.lax.fori_loop(0, grid.tiles, fill, results)
        return [x.reshape(*outer, *x.shape[1:-1], *inner) for x in results]


def _with_one_more_axis(
    leaves: list, axes: list, outer: tuple[int, ...], inner: tuple[int, ...], **parameters: Any
) -> tuple[list, list]:
    """The new axis stays last if it is there already, and else goes first, so nothing is moved."""
    first, axis = next(pair for pair in zip(leaves, axes, strict=True) if pair[1] is not None)
    size, place = first.shape[axis], -1 if axis == first.ndim - 1 else 0

    def placed(x: jax.Array, axis: int | None) -> jax.Array:
        if axis is None:
            x, axis = jnp.broadcast_to(x, (size, *x.shape)), 0
        return jnp.moveaxis(x, axis, place)

    outer, inner = (outer, (*inner, size)) if place else ((size, *outer), inner)
    results = _tiles.bind(*map(placed, leaves, axes), outer=outer, inner=inner, **parameters)
    return results, [place % x.ndim for x in results]


def _shapes(*_: Any, shapes: tuple, outer: tuple, inner: tuple, **__: Any) -> list:
    return [jax.core.ShapedArray((*outer, *shape, *inner), dtype) for shape, dtype in shapes]


_tiles = Primitive("tiles")
_tiles.multiple_results = True
_tiles.def_impl(functools.partial(_on_tiles, is_cpu=True))
_tiles.def_abstract_eval(_shapes)
batching.primitive_batchers[_tiles] = _with_one_more_axis
mlir.register_lowering(_tiles, mlir.lower_fun(functools.partial(_on_tiles, is_cpu=False)))
mlir.register_lowering(_tiles, mlir.lower_fun(functools.partial(_on_tiles, is_cpu=True)), "cpu")
