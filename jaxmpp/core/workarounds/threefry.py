"""JAX's own generator, Threefry-2x32. On a CPU, JAX runs it as a loop that cannot be fused."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir
from jaxtyping import Array

from jaxmpp.core.workarounds.fusion import materialize
from jaxmpp.core.workarounds.grid import LANES
from jaxmpp.core.workarounds.switch import target

_ROTATIONS = (13, 15, 26, 6, 17, 29, 16, 24)


def threefry(key: tuple[Array, Array], counter: tuple[Array, Array]) -> list[Array]:
    words = jnp.broadcast_arrays(*key, *counter)
    if target() == "off":
        return list(_rounds(*words))
    return _threefry.bind(*words, is_paired=target() == "cpu")


def _rounds(first_key: Array, second_key: Array, left: Array, right: Array) -> tuple[Array, Array]:
    keys = (first_key, second_key, first_key ^ second_key ^ jnp.uint32(0x1BD11BDA))
    left, right = left + keys[0], right + keys[1]
    for index in range(20):
        turn = _ROTATIONS[index % 8]
        left += right
        right = ((right << turn) | (right >> (32 - turn))) ^ left
        if index % 4 == 3:
            block = index // 4 + 1
            left, right = left + keys[block % 3], right + keys[(block + 1) % 3] + block
    return left, right


def _lowered(*words: Array, is_paired: bool) -> list[Array]:
    """A CPU's kernel has one result, and one for each word would do all the rounds twice."""
    left, right = _rounds(*words)
    if not is_paired or left.shape[-1:] < (LANES,):  # pairs pay only in a loop that vectorises
        return [left, right]
    is_left = np.array([True, False])
    return list(
        jnp.unstack(materialize(jnp.where(is_left, left[..., None], right[..., None])), axis=-1)
    )


def _batched(
    words: list[Array], axes: list[int | None], is_paired: bool
) -> tuple[list[Array], list[int]]:
    """The new axis goes last, where a scan over the steps leaves it."""
    size, place = next(
        (x.shape[i], x.ndim - 1) for x, i in zip(words, axes, strict=True) if i is not None
    )
    alike = jax.vmap(lambda *words: words, tuple(axes), place, axis_size=size)(*words)
    return _threefry.bind(*alike, is_paired=is_paired), [place, place]


_threefry = Primitive("threefry")
_threefry.multiple_results = True
_threefry.def_impl(_lowered)
_threefry.def_abstract_eval(lambda word, *_, is_paired: [word, word])
batching.primitive_batchers[_threefry] = _batched
mlir.register_lowering(_threefry, mlir.lower_fun(_lowered))
