"""The public range of the sender's payoff, and what a learner is shown of that payoff."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxmpp.core import checks, sampling
from jaxmpp.core.placement import held
from jaxmpp.core.randomness import Draw


def default_range(payoffs: Any, is_met: Any, coins: bool) -> Any:
    """The extremes of the payoffs that can be met. Coins whose means allow it show 0 or 1."""
    xp = checks.library_for((payoffs, is_met))
    low, high = xp.where(is_met, payoffs, np.inf).min(), xp.where(is_met, payoffs, -np.inf).max()
    ends = xp.where(coins & (low >= 0) & (high <= 1), xp.arange(2.0), xp.stack([low, high]))
    return ends if xp is np else jax.lax.stop_gradient(ends)


def checked_range(sender_range: Any, sender: Any, is_met: Any = True, name: str = "sender") -> Any:
    low, high = ends = checks.shaped("sender_range", sender_range, ends=2)
    slack = 1e-6 * (high - low)
    is_outside = is_met & ((sender < low - slack) | (sender > high + slack))
    checks.require(name, sender, ~is_outside, "that is outside sender_range. Widen the range")
    return ends


def shows_coins(rewards: str) -> bool:
    checks.require_one_of("rewards", rewards, ("exact", "bernoulli"))
    return rewards == "bernoulli"


def in_two_parts(x: Any) -> tuple[Array, Array]:
    """`x` in JAX's precision, and what rounding took off it.

    Beside a large offset, the differences that decide a policy lie in the second part.
    """
    if checks.is_traced(x):
        return x, jnp.zeros_like(x)
    rounded = np.asarray(x, jnp.result_type(float))
    return held((rounded, (x - rounded).astype(rounded.dtype)))


def coin(
    mean: Array, ends: Float[Array, " 2"], draw: Draw, residues: tuple[Any, Any] = (0.0, (0.0, 0.0))
) -> tuple[Array, Array]:
    """One of the ends, with this mean, and its residue. A mean beyond them is shown as it is."""
    (low, high), (residue, (low_residue, high_residue)) = ends, residues
    above, below = (mean - low) + (residue - low_residue), (high - mean) + (high_residue - residue)
    is_high = sampling.coin(above, below, draw)
    is_inside = jnp.minimum(above, below) >= -1e-5 * (above + below)
    return (
        jnp.where(is_inside, jnp.where(is_high, high, low), mean),
        jnp.where(is_inside, jnp.where(is_high, high_residue, low_residue), residue),
    )
