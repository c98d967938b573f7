"""Exploration bonuses: OP4's optimism. Each gives the factor on an estimate's uncertainty.

That uncertainty is `1 / √visits` in a table, and `‖ψ‖` in the inverse Gram matrix with features.
"""

import math
from typing import NamedTuple, Protocol, TypeGuard

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

from jaxmpp.core.pytree import pytree, static


class Evidence(NamedTuple):
    """What a bonus may depend on, at one step. Payoffs are in the sender's units.

    Attributes:
        visits: To each cell of a table, and at least 1; or None with features.
        variance: Of reward plus next value in each cell, as seen so far; or None with features.
        rounds: Episodes so far.
        size: How many means are estimated in all, or how many features there are.
        most: The width of the payoffs that could still be earned.
        spread: The width of one reward plus the estimated next value.
        delta: The learner's probability of failure.
        reach: The width of one reward or of the next values, whichever is more, leaving out the
            states that this step has never led to; or None with features.
    """

    visits: Array | None
    variance: Array | None
    rounds: Array
    size: int
    most: Array
    spread: Array
    delta: ArrayLike
    reach: Array | None = None


class Bonus(Protocol):
    """A pytree with `factor`. If it also has `noise(evidence)`, a standard normal draw times that
    is added to the factor, for each cell or feature."""

    def factor(self, evidence: Evidence) -> ArrayLike: ...


class NoisyBonus(Bonus, Protocol):
    def noise(self, evidence: Evidence) -> ArrayLike: ...


def is_noisy(bonus: Bonus) -> TypeGuard[NoisyBonus]:
    return hasattr(bonus, "noise")


def _surprise(evidence: Evidence) -> Array:
    """About the variance that one sample of a kind not yet seen would add to a cell.

    A state that was never reached counts for little: it may be out of reach, and so keep its
    optimistic value for ever.
    """
    reach = evidence.spread if evidence.reach is None else evidence.reach
    return jnp.maximum(reach, evidence.spread / 4) ** 2 / (evidence.visits + 20)  # type: ignore[operator]


@pytree
class PracticalBonus:
    """Bernstein's form, with constants that were judged on long runs and have no proof.

    Only the variance's term grows with time. If both did, a learner would go back to cells that it
    knows exactly, and on a schedule stay for a whole period.
    """

    def factor(self, evidence: Evidence) -> Array:
        level = jnp.log(math.e + evidence.rounds)
        if evidence.variance is None:
            return 0.25 * evidence.spread * jnp.sqrt(level)
        return jnp.sqrt(jnp.maximum(0.2 * level * evidence.variance, 42 * _surprise(evidence)))


@pytree
class NoiseBonus:
    """Gaussian noise that follows the variance, around a bonus that soon fades."""

    def factor(self, evidence: Evidence) -> ArrayLike:
        return 0.0 if evidence.variance is None else 2.5 * jnp.sqrt(_surprise(evidence))

    def noise(self, evidence: Evidence) -> Array:
        if evidence.variance is None:
            return 0.5 * evidence.spread
        return jnp.sqrt(0.35 * evidence.variance + 0.5 * _surprise(evidence))


@pytree
class MixtureBonus:
    """The smaller of Hoeffding's and Bernstein's bonuses, each for all visit counts at once.

    Each spends a quarter of `delta`, which leaves half to the region. The docs have the proofs.
    """

    def factor(self, evidence: Evidence) -> Array:
        visits, variance = evidence.visits, evidence.variance
        if visits is None or variance is None:
            raise ValueError("OP4.proved() is proved for tabular environments only. Use OP4().")
        level = math.log(4 * evidence.size) - jnp.log(evidence.delta)
        hoeffding = evidence.most / 2 * jnp.sqrt((1 + 1 / visits) * (jnp.log1p(visits) + 2 * level))
        level += math.log(2 * 16)  # two means in a cell, and sixteen stakes to bet on each
        bernstein = jnp.sqrt(4.5 * variance * level) + 3 * evidence.most * level / jnp.sqrt(visits)
        return jnp.minimum(hoeffding, bernstein)


@pytree
class HoeffdingBonus:
    """The textbook bonus, by a union bound over a run of known length.

    With features it has only the order of the paper's, and no proof of its constant.
    """

    episodes: int = static()

    def factor(self, evidence: Evidence) -> Array:
        level = math.log(2 * evidence.size * self.episodes) - jnp.log(evidence.delta)
        dimension = evidence.size if evidence.visits is None else 1
        return dimension * evidence.most * jnp.sqrt(level / 2)
