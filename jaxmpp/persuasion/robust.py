"""Sets of priors that a scheme can be made persuasive for. Arrays may have trailing batch axes."""

from typing import Any, NamedTuple, Protocol, Self, runtime_checkable

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int

from jaxmpp.core import checks
from jaxmpp.core.numerics import largest, or_one, positions, total
from jaxmpp.core.pytree import pytree
from jaxmpp.core.workarounds.fusion import materialize

Prior = Float[Array, "W *batch"]
Advantage = Float[Array, "W A B *batch"]
Constraints = tuple[Prior, Float[Array, "W A C *batch"]]


@runtime_checkable
class RobustSet(Protocol):
    """A set of priors, as a pytree. One with too many corners to list adds `L1Ball.worst`."""

    def checked(self, **axes: int) -> Self:
        """The set with its arrays checked against these axes, the last of which is `outcomes`."""

    def constraints(self, prior: Prior, advantage: Advantage) -> Constraints:
        """A program's `mass` and `obedience`, with the rivals running fastest along `C`."""


@pytree
class Intervals:
    """Every prior with `lower ≤ prior ≤ upper`, outcome by outcome.

    The constraints take the worst corner of the box, without asking it to sum to 1. That errs
    on the safe side and keeps the LP as small as the plain one.
    """

    lower: Any
    upper: Any

    def checked(self, **axes: int) -> "Intervals":
        lower = checks.shaped("Intervals.lower", self.lower, **axes)
        upper = checks.shaped("Intervals.upper", self.upper, **axes)
        checks.require("Intervals.lower", lower, lower <= upper, "it cannot exceed upper")
        checks.require("Intervals.upper", upper, upper >= 0, "it cannot be negative")
        return Intervals(lower.clip(0, 1), upper.clip(0, 1))

    def constraints(self, prior: Prior, advantage: Advantage) -> Constraints:
        mass = jnp.maximum(self.upper, prior)
        lower, upper = (
            materialize(x / or_one(mass))[:, None, None] for x in (self.lower, self.upper)
        )
        return mass, jnp.where(advantage > 0, lower, upper) * advantage


@pytree
class Priors:
    """A finite list of priors, `[K, W]`, and so every mixture of them."""

    priors: Any

    def checked(self, **axes: int) -> "Priors":
        priors = checks.shaped("Priors.priors", self.priors, priors=None, **axes)
        checks.require_distributions("Priors.priors", priors)
        return Priors(priors)

    def constraints(self, prior: Prior, advantage: Advantage) -> Constraints:
        mass = jnp.maximum(largest(self.priors), prior)
        shares = self.priors / or_one(mass)
        return mass, jnp.concatenate([share[:, None, None] * advantage for share in shares], 2)


class Cuts(NamedTuple):
    """A pool of the ball's corners, `C` for each action.

    A corner is kept as the scores that rank the outcomes, so it follows the ball when the
    centre or the radius moves, and has a derivative in both.
    """

    scores: Float[Array, "W A C *batch"]
    rival: Int[Array, "A C *batch"]  # a place among the action's rivals, or -1 in an empty slot
    idle: Float[Array, "A C *batch"]  # rounds since it last had a price

    def obedience(self, ball: "L1Ball", prior: Prior, advantage: Advantage) -> Array:
        """Each corner's constraint, for each unit of the ball's `mass`."""
        mass, _ = ball.constraints(prior, advantage)
        is_rival = positions(advantage[0], 1)[:, :, None] == self.rival[:, None]
        chosen = total(jnp.where(is_rival, advantage[:, :, :, None], 0), 2)
        return ball.worst(prior, self.scores) / or_one(mass)[:, None, None] * chosen


@pytree
class L1Ball:
    """Every prior in the simplex within this L1 distance of the given one: the paper's region.

    It has too many corners to list, so the solvers find those that bind, as `Cuts`.
    """

    radius: Float[ArrayLike, "..."]

    def checked(self, **axes: int) -> "L1Ball":
        radius = checks.shaped("L1Ball.radius", self.radius)
        checks.require_between("L1Ball.radius", radius, 0)
        return L1Ball(radius)

    def worst(self, prior: Prior, scores: Float[Array, "W A C *batch"]) -> Array:
        """The priors with the least mean score: mass moves from the highest to the lowest."""
        prior = prior[:, None, None]
        outranks = ranked_above(scores)
        above = total(jnp.where(outranks, prior[:, None], 0))
        removed = materialize(jnp.minimum(jnp.maximum(self.radius / 2 - above, 0), prior))
        is_lowest = materialize(total(outranks.astype(prior.dtype))) == len(prior) - 1
        return prior - removed + jnp.where(is_lowest, total(removed), 0)

    def constraints(self, prior: Prior, advantage: Advantage) -> Constraints:
        """Those of the centre alone."""
        mass = jnp.minimum(prior + self.radius / 2, jnp.maximum(prior, 1))
        return mass, (prior / or_one(mass))[:, None, None] * advantage


def ranked_above(scores: Float[Array, "n ..."]) -> Array:
    """Entry `[j, i]` says whether `j` comes before `i`, from the top, with ties by position."""
    higher, lower = scores[:, None], scores[None]
    return (higher > lower) | ((higher == lower) & (positions(higher) < positions(lower, 1)))
