"""Random draws addressed by counters, so that batching and chunking cannot change them."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray, UInt32

from jaxmpp.core.workarounds.fusion import materialize
from jaxmpp.core.workarounds.grid import LANES

_ROTATIONS = (13, 15, 26, 6, 17, 29, 16, 24)
_DRAWS_PER_BRANCH = 256
Draw = UInt32[Array, "..."]  # 32 random bits


def uniform(draw: Draw) -> Float[Array, "..."]:
    """A number strictly between 0 and 1, the same in either precision."""
    return ((draw >> 9).astype(jnp.int32).astype(float) + 0.5) * 2.0**-23


def threefry(key: tuple[Array, Array], counter: tuple[Array, Array]) -> list[Array]:
    """JAX's own generator, Threefry-2x32. On a CPU, JAX runs it as a loop that cannot be fused."""
    return _threefry.bind(*jnp.broadcast_arrays(*key, *counter))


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


def _rounds_on_cpu(*words: Array) -> list[Array]:
    """A kernel there has one result, and one for each word would do all the rounds twice."""
    left, right = _rounds(*words)
    if left.shape[-1:] < (LANES,):  # pairs pay only in a loop that vectorises
        return [left, right]
    is_left = np.array([True, False])
    return list(
        jnp.unstack(materialize(jnp.where(is_left, left[..., None], right[..., None])), axis=-1)
    )


def _batched(words: list[Array], axes: list[int | None]) -> tuple[list[Array], list[int]]:
    """The new axis goes last, where a scan over the steps leaves it."""
    size, place = next(
        (x.shape[i], x.ndim - 1) for x, i in zip(words, axes, strict=True) if i is not None
    )
    alike = jax.vmap(lambda *words: words, tuple(axes), place, axis_size=size)(*words)
    return _threefry.bind(*alike), [place, place]


_threefry = Primitive("threefry")
_threefry.multiple_results = True
_threefry.def_impl(_rounds)
_threefry.def_abstract_eval(lambda word, *_: [word, word])
batching.primitive_batchers[_threefry] = _batched
mlir.register_lowering(_threefry, mlir.lower_fun(_rounds))
mlir.register_lowering(_threefry, mlir.lower_fun(_rounds_on_cpu), "cpu")


class Stream(NamedTuple):
    """The random numbers of one episode of one run. Different branches are independent."""

    words: UInt32[Array, " 2"]
    episode: UInt32[Array, ""]

    @classmethod
    def of(cls, key: PRNGKeyArray) -> "Stream":
        return cls(jax.random.bits(key, (2,), jnp.uint32), jnp.uint32(0))

    def at(self, episode: ArrayLike) -> "Stream":
        return Stream(self.words, jnp.asarray(episode).astype(jnp.uint32))

    def draws(self, branch: ArrayLike, count: int) -> list[Draw]:
        """Unused ones cost nothing."""
        pairs = range((count + 1) // 2)
        return [word for pair in pairs for word in self._words(branch, pair)][:count]

    def key(self, branch: ArrayLike) -> PRNGKeyArray:
        return jax.random.wrap_key_data(jnp.stack(self._words(branch, 0)), impl="threefry2x32")

    def _words(self, branch: ArrayLike, pair: int) -> list[Array]:
        place = jnp.asarray(branch).astype(jnp.uint32) * _DRAWS_PER_BRANCH + pair
        return threefry((self.words[0], self.words[1]), (self.episode, place))
