"""The public part of a linear environment."""

from typing import ClassVar

import jax
import jax.numpy as jnp
from jax.tree_util import Partial
from jaxtyping import Array, ArrayLike, Float

from jaxmpp.core.numerics import matmul, total
from jaxmpp.core.pytree import pytree, static
from jaxmpp.model.episode import Context
from jaxmpp.model.linear import binned
from jaxmpp.model.linear.outcomes import Link, Noise


@pytree
class LinearQ:
    """`min(ψ·weights + ‖ψ·bonus‖, cap)`. Call it on features whose first axis is `ψ`'s."""

    weights: Float[Array, "... d"]
    bonus: Float[Array, "... d d"] | None = None
    cap: Float[Array, "..."] | None = None

    def __call__(self, features: Float[Array, "d *shape"]) -> Float[Array, "*shape"]:
        flat = features.reshape(len(features), -1)
        q = total(self.weights[:, None] * flat)
        if self.bonus is not None:
            q += jnp.sqrt(total(matmul(self.bonus.T, flat) ** 2))
        return (q if self.cap is None else jnp.minimum(q, self.cap)).reshape(features.shape[1:])


@pytree
class LinearView:
    """The public part of a linear environment. `linear` describes the fields."""

    phi: Partial
    psi: Partial
    receiver: Partial
    link: Link
    noise: Noise
    theta_bound: Float[Array, ""]
    sender_range: Float[Array, " 2"]
    anchors: Float[Array, "anchors state"] | None  # None where states are finitely many
    horizon: int = static()
    actions: int = static()
    states: int | None = static()
    sequences: int = static()  # of contexts, or 0 where they are fresh
    context_size: int = static()
    prior_features: int = static()
    value_features: int = static()
    feedback: ClassVar = None

    @property
    def public(self) -> "LinearView":
        return self

    def payoffs(self, step: ArrayLike, state: Array, outcomes: Array) -> Float[Array, "A ..."]:
        return binned.payoffs(self.receiver, self.actions, step, state, outcomes)

    def features(self, state: Array, outcomes: Array) -> Float[Array, "A d ..."]:
        at_outcomes = jax.vmap(self.psi, (None, 0, None), 1)
        flat = [at_outcomes(state, outcomes.ravel(), jnp.int32(a)) for a in range(self.actions)]
        return jnp.stack(flat).reshape(self.actions, -1, *outcomes.shape).astype(outcomes.dtype)

    def blank_context(self) -> Context:
        return Context(jnp.int32(0), jnp.zeros((self.horizon, self.context_size)))

    def blank_q(self) -> LinearQ:
        return LinearQ(jnp.zeros(self.value_features))

    def revelation(self) -> Partial:
        return Partial(_revealing, self)


def _revealing(view: LinearView, step: Array, state: Array, outcome: Array) -> Array:
    return binned.revealed(view.payoffs(step, state, outcome))
