"""Random draws addressed by counters, so that batching and chunking cannot change them."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray, UInt32

from jaxmpp.core.workarounds.threefry import threefry

_DRAWS_PER_BRANCH = 256
Draw = UInt32[Array, "..."]  # 32 random bits


def uniform(draw: Draw) -> Float[Array, "..."]:
    """A number strictly between 0 and 1, the same in either precision."""
    return ((draw >> 9).astype(jnp.int32).astype(float) + 0.5) * 2.0**-23


def key_from(draws: list[Draw]) -> PRNGKeyArray:
    """A key for `jax.random`, from two draws."""
    return jax.random.wrap_key_data(jnp.stack(draws), impl="threefry2x32")


class Stream(NamedTuple):
    """The random numbers of one episode of one run. Different branches are independent."""

    words: UInt32[Array, " 2"]
    episode: UInt32[Array, ""]

    @classmethod
    def of(cls, key: PRNGKeyArray) -> "Stream":
        """From the key's own words, since some of JAX's generators depend on the batch."""
        data = jax.random.key_data(key)
        further = data[2:4] if len(data) > 2 else jnp.zeros(2, jnp.uint32)
        left, right = threefry((data[0], data[1]), (further, jnp.arange(2, dtype=jnp.uint32)))
        return cls(left ^ right, jnp.uint32(0))

    def at(self, episode: ArrayLike) -> "Stream":
        return Stream(self.words, jnp.asarray(episode).astype(jnp.uint32))

    def draws(self, branch: ArrayLike, count: int) -> list[Draw]:
        """Unused ones cost nothing."""
        pairs = range((count + 1) // 2)
        return [word for pair in pairs for word in self._words(branch, pair)][:count]

    def key(self, branch: ArrayLike) -> PRNGKeyArray:
        return key_from(self._words(branch, 0))

    def _words(self, branch: ArrayLike, pair: int) -> list[Array]:
        place = jnp.asarray(branch).astype(jnp.uint32) * _DRAWS_PER_BRANCH + pair
        return threefry((self.words[0], self.words[1]), (self.episode, place))
