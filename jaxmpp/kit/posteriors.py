"""Draws from posteriors."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from jaxmpp.core.numerics import largest, total
from jaxmpp.core.randomness import uniform
from jaxmpp.core.workarounds.fusion import materialize
from jaxmpp.core.workarounds.threefry import threefry


def dirichlet(key: PRNGKeyArray, concentration: Float[Array, "... n"]) -> Float[Array, "... n"]:
    """A distribution along the last axis, from very nearly the Dirichlet law.

    `jax.random.dirichlet` draws its gamma variates one by one, by rejection. Here a variate of
    shape `a` is `U^(1/a)` times one of shape `a + 1`, which is Wilson and Hilferty's cube of a
    normal. Its distribution function is off by less than 0.01, and by less as `a` grows.
    """
    first, second = jax.random.bits(key, (2,), jnp.uint32)
    places = jnp.arange(concentration.size, dtype=jnp.uint32).reshape(concentration.shape)
    level, shrinkage = map(uniform, threefry((first, second), (places, jnp.uint32(0))))
    shape, normal = concentration + 1, 2**0.5 * jax.lax.erf_inv(2 * level - 1)
    root = jnp.maximum(1 - 1 / (9 * shape) + normal / (3 * jnp.sqrt(shape)), 1e-3)
    logs = materialize(jnp.log(shape * root**3) + jnp.log(shrinkage) / concentration)
    weights = materialize(jnp.exp(logs - largest(logs, -1)[..., None]))
    return weights / total(weights, -1)[..., None]
