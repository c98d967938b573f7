"""The paper's problem in one state: the best prior in a ball, with the best scheme for it.

That is a `Program` with more rows. Each outcome has one for its frequency, and one for the mass
`r`, half the radius, that the ball could add to it. A further column discards mass. It must discard
`(W - 1)·r` of the added mass and `W·r` in all, which leaves a prior in the ball. As a program's
constraints are homogeneous, these quotas come from a last row, which pays a penalty unless it is
discarded too.
"""

from dataclasses import replace
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxmpp.core.numerics import largest, or_one, smallest, total
from jaxmpp.core.pytree import pytree
from jaxmpp.core.workarounds.fusion import materialize
from jaxmpp.learners.opps.feedback import Estimates
from jaxmpp.model.tabular import TabularView
from jaxmpp.persuasion.obedience import rivals
from jaxmpp.persuasion.program import Program
from jaxmpp.persuasion.robust import L1Ball
from jaxmpp.solvers.methods import Solver


@pytree
class FreePrior:
    """A belief, with axes for steps and states. With a `gain`, it is also a state's problem."""

    prior: Float[Array, "... W"]
    region: L1Ball
    receiver: Estimates
    radii: Float[Array, "... W A"]  # of his payoffs
    gain: Any = None
    has_cuts: ClassVar = False
    state_axis: ClassVar = 0

    def problems(self, view: TabularView, step: Array, states: Array, q: Array) -> Self:
        return replace(self, gain=q - jax.vmap(_floor)(q)[:, None, None])

    def values(self, q: Array, optima: Float[Array, " S"]) -> Float[Array, " S"]:
        return optima + jax.vmap(_floor)(q)

    def policy(self, view: TabularView, q: Array, schemes: Array, solver: Solver) -> Array:
        """The joint distribution with its rows normalised. An empty row takes his favourite."""
        _, _, outcomes, actions = view.shape
        taken = schemes[..., :actions] * (schemes[..., :actions] > jnp.finfo(q.dtype).eps)
        kept, added, _ = jnp.split(taken, [outcomes, 2 * outcomes], 2)
        joint = (
            self.prior[..., None] * kept + jnp.expand_dims(self.region.radius, (-2, -1)) / 2 * added
        )
        prior = materialize(total(joint, 3))[..., None]

        def favourites(receiver: Estimates) -> Array:
            return jax.nn.one_hot(receiver.favourites(receiver.means(unseen=0)), actions)

        available = jnp.broadcast_to(self.receiver.available, q[:, :, 0].shape)
        otherwise = jax.vmap(jax.vmap(favourites))(replace(self.receiver, available=available))
        return jnp.where(prior > 0, joint / or_one(prior), otherwise)

    def program(self, cuts: None = None) -> Program:
        """Arrays may have trailing batch axes."""
        means, (outcomes, actions) = self.receiver.means(unseen=0), self.gain.shape[:2]
        advantage = (means + self.radii)[:, :, None] - (means - self.radii)[:, rivals(actions)]
        obedience, safe = self.receiver.obedience(advantage), self.receiver.favourites(means)
        r = self.region.radius / 2 + jnp.zeros_like(self.prior)
        ones = jnp.ones_like(r)
        # Scaling a solution down keeps it feasible, so the quotas are worth less than this penalty.
        penalty = 1.125 * largest(largest(self.gain))

        gain = jnp.concatenate([self.gain, self.gain, jnp.zeros_like(self.gain[:1]) - penalty])
        obedience = jnp.concatenate([obedience, obedience, jnp.zeros_like(obedience[:1])])
        of_all = jnp.concatenate([ones, ones, -r[:1]])
        of_added = jnp.concatenate([0 * ones, ones, -r[:1] * (1 - 1 / outcomes)])
        quotas = jnp.stack([of_all, of_added], 1)[:, None]
        width = max(obedience.shape[2], 2)
        return Program(
            mass=jnp.concatenate([self.prior, r, outcomes * ones[:1]]),
            gain=materialize(_padded(gain, 1, actions + 1)),
            obedience=materialize(
                jnp.concatenate([_padded(x, 2, width) for x in (obedience, quotas)], 1)
            ),
            safe=jnp.concatenate([safe, jnp.full_like(safe, actions), safe[:1]]),
        )


def _floor(q: Float[Array, "W A"]) -> Float[Array, ""]:
    """A level below all of `Q`, so that no more is discarded than must be."""
    low, high = smallest(smallest(q)), largest(largest(q))
    return low - or_one(jnp.maximum(high - low, 1e-3 * jnp.abs(low))) / 8


def _padded(x: Array, axis: int, length: int) -> Array:
    return jnp.pad(x, [(0, length - x.shape[i] if i == axis else 0) for i in range(x.ndim)])
