"""Finishing on a vertex, by an exact method that rounding may spoil. The last axis is a batch."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool

from jaxmpp.core.workarounds.fusion import guarded_while
from jaxmpp.persuasion.program import PerConstraint, Program, Scheme
from jaxmpp.solvers.incumbent import Incumbent
from jaxmpp.solvers.scaling import Scaled

Method = Callable[[Scaled, PerConstraint, Array, Array], tuple[Scheme, PerConstraint, Array]]

# By the size of a float, each attempt's share of the prices so far, pivot threshold and caution.
# It starts from zero in case the prices have run away.
_ATTEMPTS = {
    4: [(1, 1, 0), (1, 3, 0), (0, 0.1, 0), (1, 10, 1e-4)],
    8: [(1, 1, 0), (1, 10, 1e-9), (0, 1e-3, 0), (1, 100, 1e-8), (0, 1e-3, 1e-6), (1, 1, 1e-4)],
}


def polish(
    program: Program,
    best: Incumbent,
    wanted: Bool[Array, " B"],
    method: Method,
    retries: bool = True,
) -> Incumbent:
    """Apply `method` until the `wanted` problems are certified. Nearly all are at once."""
    dtype = program.gain.dtype
    attempts = np.array(_ATTEMPTS[dtype.itemsize][: None if retries else 1], dtype)

    def attempt(carry: tuple[Array, Incumbent]) -> tuple[Array, Incumbent]:
        index, best = carry
        kept, threshold, caution = jnp.asarray(attempts)[index]
        is_open, scaled = wanted & best.is_open, Scaled.of(program, caution)
        scheme, prices, pivots = method(scaled, kept * best.prices, is_open, threshold)
        best = best.offered(program, scheme, scaled.completed(prices), is_open)
        return index + 1, best._replace(pivots=best.pivots + pivots)

    def is_due(carry: tuple[Array, Incumbent]) -> Array:
        return (carry[0] < len(attempts)) & (wanted & carry[1].is_open).any()

    return guarded_while(is_due, attempt, (jnp.int32(0), best))[1]
