"""Gram matrices that stay usable in float32, with collinear features too."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float


def outer_sum(
    left: Float[Array, "B H m"], right: Float[Array, "B H n"], observed: Bool[Array, "B H"]
) -> Float[Array, "H m n"]:
    left, right = (jnp.where(observed[..., None], x, 0) for x in (left, right))
    return jnp.einsum("bhm,bhn->hmn", left, right, precision="highest")


class Spectrum(NamedTuple):
    """A Gram matrix plus `ridge` times the identity, in its own axes."""

    values: Float[Array, " d"]
    vectors: Float[Array, "d d"]
    ridge: Float[Array, ""]

    @classmethod
    def of(cls, gram: Float[Array, "d d"], ridge: ArrayLike) -> "Spectrum":
        # An eigenvalue below the rounding of the largest is noise, so the ridge covers it.
        ridge += 2 * jnp.finfo(gram.dtype).eps * jnp.trace(gram)
        values, vectors = jnp.linalg.eigh(gram)
        return cls(jnp.maximum(values, 0) + ridge, vectors, jnp.asarray(ridge))

    @property
    def whitening(self) -> Float[Array, "d d"]:
        """A square root of the inverse: `‖x·whitening‖` is the norm of `x` in the inverse."""
        return self.vectors / jnp.sqrt(self.values)
