"""The best persuasive scheme and the best bound found so far. Arrays have a last batch axis."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, Int

from jaxmpp.core.numerics import choose
from jaxmpp.persuasion.program import PerConstraint, Program, Scheme, repair


def target_gap(dtype: DTypeLike) -> float:
    """The gap at which a solve has converged, as a share of the stakes."""
    return 2e-8 if np.dtype(dtype) == np.float64 else 2e-5


class Point(NamedTuple):
    """A candidate, which need not be persuasive."""

    scheme: Scheme
    prices: PerConstraint


class Incumbent(NamedTuple):
    """A persuasive `scheme` and its `value`, `prices` and their `bound`, and the work so far."""

    scheme: Scheme
    value: Float[Array, " B"]
    prices: PerConstraint
    bound: Float[Array, " B"]
    steps: Int[Array, " B"]
    pivots: Int[Array, " B"]

    @classmethod
    def revealing(cls, program: Program) -> "Incumbent":
        """Full revelation, and no prices. Their bound in a normalised program is 0."""
        scheme, prices = program.revelation(), jnp.zeros_like(program.obedience[0])
        none = jnp.zeros_like(program.safe[0])
        return cls(
            scheme, program.value(scheme), prices, jnp.zeros_like(program.mass[0]), none, none
        )

    @property
    def gap(self) -> Float[Array, " B"]:
        return jnp.maximum(self.bound - self.value, 0)

    @property
    def is_open(self) -> Bool[Array, " B"]:
        """Whether more work is due. A NaN problem gets none."""
        return self.gap > target_gap(self.value.dtype)

    def keeping(self, program: Program, scheme: Scheme, wanted: Array) -> "Incumbent":
        """With an earlier solution, if it is still persuasive and better. It needs no repair."""
        value = program.value(scheme)
        is_better = wanted & (value > self.value) & program.admits(scheme)
        return Incumbent(*choose(is_better, (scheme, value), self[:2]), *self[2:])

    def offered(
        self, program: Program, scheme: Scheme, prices: PerConstraint, wanted: Array | bool = True
    ) -> "Incumbent":
        """Repair and certify any candidate, and keep each half of it that is no worse.

        Problems that are not `wanted` stay as they are.
        """
        scheme, prices = repair(program, scheme), jnp.maximum(prices, 0)
        value, bound = program.value(scheme), program.bound(prices)
        primal = choose((value >= self.value) & wanted, (scheme, value), self[:2])
        dual = choose((bound <= self.bound) & wanted, (prices, bound), self[2:4])
        return Incumbent(*primal, *dual, self.steps, self.pivots)
