"""Payoff tables `[..., W, A]`, prepared so that float32 keeps the differences that decide."""

from typing import Any

import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float

from jaxmpp.core.checks import is_traced, library_for


def offsets(payoff: np.ndarray, available: Any = None) -> Float[np.ndarray, "... W 1"]:
    """What to take from each outcome's payoffs. It is zero in an ordinary table.

    It is the best payoff or the next, whichever is nearer to zero, so that neither a penalty
    nor a huge prize is subtracted from the rest.
    """
    offered = payoff
    if available is not None and not is_traced(available):
        offered = np.where(np.asarray(available)[..., None, :], payoff, -np.inf)
    best = offered.max(-1, keepdims=True)
    second = np.where(offered < best, offered, -np.inf).max(-1, keepdims=True)
    centre = np.where(abs(second) < abs(best), second, best)
    spread = np.where(offered > -np.inf, best - payoff, 0).max((-2, -1), keepdims=True)
    is_far = abs(centre).max(-2, keepdims=True) > 4 * spread
    return np.where(is_far | (abs(centre) > 256 * (best - second)), centre, 0)


def centred(payoff: Any, available: Any = None) -> Any:
    """The table less its `offsets`. Only differences within an outcome decide anything."""
    if is_traced(payoff):
        return payoff  # it has been rounded already
    return payoff - offsets(np.asarray(payoff), available)


def ruled_out(
    receiver: Float[Array, "... W A"], available: Bool[Array, "... A"], margin: ArrayLike = 0.0
) -> Float[Array, "... W A"]:
    """Payoffs under which each available action beats the others by more than the margin."""
    xp = library_for((receiver, available, margin))
    available = available[..., None, :]
    low = xp.where(available, receiver, np.inf).min(-1, keepdims=True)
    high = xp.where(available, receiver, -np.inf).max(-1, keepdims=True)
    drop = xp.maximum(high - low, abs(low) / 1024)
    least = xp.where(drop > 0, drop, np.inf).min(-2, keepdims=True)
    drop = xp.where(drop > 0, drop, xp.where(least < np.inf, least, 1))
    return xp.where(available, receiver, low - drop / 2 - 2 * margin)
