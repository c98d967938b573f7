"""A normalised program in units that even out its payoffs. Arrays have a last batch axis.

A constraint bounds each entry of a scheme, by the help that it can get over the harm that the
entry does. So do the stakes, where a gain is ruinous. In units of those bounds the coefficients
that matter are of order one, and one tolerance suits them all.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxmpp.core.numerics import largest, or_one, total
from jaxmpp.core.workarounds.fusion import materialize
from jaxmpp.persuasion.program import PerConstraint, Program, Scheme, Terms

_HEAVY = 256  # an entry with this load can hold only a sliver of its outcome


class Scaled(NamedTuple):
    """Attributes:
    load: The harm of an entry of 1 to each constraint, over all the help that there is.
    most: The largest value of each entry at an optimum.
    harm: The most that each slack can fall below zero, or ∞ if it cannot.
    weights: Each slack's coefficients on the scheme, in units of its `harm`.
    """

    program: Program
    load: Terms
    most: Scheme
    harm: PerConstraint
    weights: Terms

    @classmethod
    def of(cls, program: Program, caution: Float[Array, ""]) -> "Scaled":
        """`caution` discounts the help in `weights`, to leave room for a solver's rounding."""
        terms = program.mass[:, None, None] * program.obedience
        help_, harm = jnp.maximum(terms, 0), jnp.maximum(-terms, 0)
        load = harm / materialize(or_one(total(help_)))
        ruin = -program.mass[:, None] * program.gain
        most = 1 / jnp.maximum(jnp.maximum(largest(load, 2), ruin), 1)
        whole = total(most[:, :, None] * harm)
        whole = materialize(jnp.where(whole > 0, whole, jnp.inf))
        return cls(program, load, most, whole, (terms - caution * help_) / whole)

    def completed(self, prices: PerConstraint) -> PerConstraint:
        """The prices, raised until no sliver is the best of its outcome.

        Such a price is too small for a solver to see. Without it the bound would be loose, and
        a simplex would start far outside the feasible set.
        """
        heaviest = largest(self.load, 2)
        priced = materialize(self.program.priced_gain(prices))
        best = largest(jnp.where(heaviest > _HEAVY, -jnp.inf, priced), 1)
        excess = materialize(jnp.where(heaviest > _HEAVY, priced - best[:, None], 0))[:, :, None]
        is_cause = (excess > 0) & (self.load >= heaviest[:, :, None])
        return prices + 1.125 * largest(jnp.where(is_cause, excess / -self.program.obedience, 0))
