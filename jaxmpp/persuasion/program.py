"""The persuasion LP in the one form that every solver reads, with its repair and certificate.

Everything here accepts extra trailing axes, which is how the solvers hold a batch.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import ClassVar

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxmpp.core.numerics import largest, or_one, positions, smallest, total
from jaxmpp.core.pytree import pytree
from jaxmpp.core.workarounds.fusion import materialize
from jaxmpp.persuasion.responses import holds

Scheme = Float[Array, "W A *batch"]
PerConstraint = Float[Array, "A C *batch"]
Terms = Float[Array, "W A C *batch"]

RUINOUS = -1e24  # the lowest gain of a normalised program


@pytree
class Program:
    """Maximise `Σ mass·gain·scheme` such that `Σ_ω mass·obedience·scheme ≥ 0` for all `(a, c)`.

    Coefficients are per unit of `mass`, so a skewed prior does not spoil the conditioning.

    Attributes:
        mass: A bound on each outcome's probability, under every prior that matters.
        gain: The sender's payoff, in her units.
        obedience: `C` constraints on each action, with coefficients in [-1, 1].
        safe: For each outcome, an action with no negative coefficient: full revelation.
    """

    mass: Float[Array, "W *batch"]
    gain: Float[Array, "W A *batch"]
    obedience: Float[Array, "W A C *batch"]
    safe: Int[Array, "W *batch"]

    has_cuts: ClassVar = False

    def program(self, cuts: object = None) -> "Program":
        """A program is the simplest kind of problem: one that is already in this form."""
        return self

    def revelation(self) -> Scheme:
        """The scheme that always recommends the safe action."""
        return materialize((positions(self.gain, 1) == self.safe[:, None]).astype(self.gain.dtype))

    def value(self, scheme: Scheme) -> Float[Array, "*batch"]:
        return materialize(total(self.mass * total(self.gain * scheme, 1)))

    def terms(self, scheme: Scheme) -> Terms:
        """What each outcome adds to each constraint."""
        return (self.mass[:, None] * scheme)[:, :, None] * self.obedience

    def slack(self, scheme: Scheme) -> PerConstraint:
        """Negative where the receiver would deviate."""
        return total(self.terms(scheme))

    def admits(self, scheme: Scheme) -> Bool[Array, "*batch"]:
        """Whether a scheme that was once repaired is still persuasive. An empty one is not."""
        terms = self.terms(scheme)
        is_met = materialize(jnp.where(holds(2 * total(terms), total(jnp.abs(terms))), 1.0, 0.0))
        return smallest(smallest(is_met)) * total(scheme[0]) > 0.5

    def priced_gain(self, prices: PerConstraint) -> Float[Array, "W A *batch"]:
        """The Lagrangian's coefficients."""
        return self.gain + total(self.obedience * prices, 2)

    def bound(self, prices: PerConstraint) -> Float[Array, "*batch"]:
        """No persuasive scheme is worth more than this, whatever the prices ≥ 0."""
        rounding = 2 * float(jnp.finfo(self.gain.dtype).eps) * jnp.abs(self.obedience)
        generous = replace(self, obedience=self.obedience + rounding)
        return materialize(total(self.mass * largest(generous.priced_gain(prices), 1)))

    def is_possible(self) -> Bool[Array, "W A *batch"]:
        """False where an action would harm a constraint that no outcome helps."""
        help_ = materialize(largest(jnp.where(self.mass[:, None, None] > 0, self.obedience, 0)))
        return smallest(jnp.where(help_ > 0, 0, self.obedience), 2) >= 0

    def shortfall(self) -> Float[Array, "W A *batch"]:
        """Each gain less the best that is possible at its outcome, or -∞ if it is not possible."""
        gain = materialize(jnp.where(self.is_possible(), self.gain, -jnp.inf))
        return gain - materialize(largest(gain, 1))[:, None]

    def normalised(self) -> tuple["Program", Float[Array, "*batch"]]:
        """An equivalent program whose gains are in units of the `stakes`, and that unit.

        Full revelation is worth -1 in it, and the sender's own choice 0, unless they are equal.
        """
        shortfall = self.shortfall()
        unit = materialize(or_one(self.stakes(shortfall)))
        return self.in_units(shortfall, unit), unit

    def in_units(self, shortfall: Scheme, unit: Float[Array, "*batch"]) -> "Program":
        is_ruinous = shortfall / -RUINOUS < -unit
        gain = jnp.where(is_ruinous, RUINOUS, jnp.where(is_ruinous, 0, shortfall) / unit)
        return replace(self, gain=materialize(gain))

    def stakes(self, shortfall: Float[Array, "W A *batch"]) -> Float[Array, "*batch"]:
        """What the sender's own choice of actions would add to full revelation."""
        return -total(self.mass * total(jnp.where(self.revelation() > 0, shortfall, 0), 1))


def repair(
    program: Program, scheme: Scheme, terms: Callable[[Scheme], Terms] | None = None
) -> Scheme:
    """Make any array a persuasive scheme, by moving little of it towards full revelation.

    First the entries that harm a broken constraint shrink until it holds. That may break another,
    so each action then keeps its mass where it is safe, and shrinks the rest until all hold. The
    freed mass goes to the safe action, which can only help. `terms` may replace the program's own
    with any whose sum is concave, such as those of the worst prior in a ball.
    """
    terms = terms or program.terms
    is_safe, scheme = program.revelation(), _distributions(program, scheme)

    now = terms(scheme)
    share = _share(total(jnp.maximum(now, 0)), now)
    scheme = _shrunk(scheme, smallest(jnp.where(now < 0, share, 1), 2), is_safe)

    share = _share(total(terms(scheme * is_safe)), terms(scheme))
    return _shrunk(scheme, smallest(share, 1)[None], is_safe)


def _share(kept: PerConstraint, terms: Terms) -> PerConstraint:
    """The factor by which the terms other than `kept` must shrink for a non-negative sum."""
    slack = total(terms)
    share = kept / (kept - slack)
    share = jnp.where(share > _tiny(share) ** (1 / 3), share, 0)
    # Half of the tolerance forgives the solver's rounding, and half is left for the receiver's.
    return materialize(jnp.where(holds(2 * slack, total(jnp.abs(terms))), 1, share))


def _shrunk(scheme: Scheme, share: Float[Array, "#W A *batch"], is_safe: Scheme) -> Scheme:
    freed = materialize(total(scheme * (1 - is_safe) * (1 - share), 1))
    return materialize(jnp.where(is_safe > 0, scheme + freed[:, None], scheme * share))


def _distributions(program: Program, x: Scheme) -> Scheme:
    """Rows that sum to 1. No entry is one minus the rest, which would lose a small one's digits."""
    is_safe = program.revelation()
    is_usable = (x > 0) & ((is_safe > 0) | (program.mass[:, None] * x > _tiny(x) ** 0.5))
    x = jnp.where(is_usable, jnp.minimum(x, 1), 0)
    sums = materialize(total(x, 1))[:, None]
    return materialize(jnp.where(sums > 0, x, is_safe) / or_one(sums))


def _tiny(like: Array) -> float:
    """Entries are kept well above this, since a term that underflows would escape the test."""
    return float(jnp.finfo(like.dtype).tiny)
