"""What obedience asks of a scheme: the receiver's best actions, and by how much they win."""

from typing import Any, TypeVar

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxmpp.core.checks import library_for
from jaxmpp.core.numerics import first_largest, largest

Payoffs = Float[Array, "W A *batch"]
Table = TypeVar("Table", Array, np.ndarray)


def best_actions(receiver: Payoffs, sender: Payoffs) -> Int[Array, "W *batch"]:
    """The receiver's choice when he knows the outcome, with ties going her way."""
    return first_largest(jnp.where(_is_best(receiver), sender, -jnp.inf), 1)


def _is_best(receiver: Payoffs) -> Bool[Array, "W A *batch"]:
    return receiver >= largest(receiver, 1)[:, None]


def rivals(actions: int) -> Int[np.ndarray, "A B"]:
    """The `A - 1` other actions of each action. A lone action is its own rival."""
    return (np.arange(actions)[:, None] + np.arange(1, max(actions, 2))) % actions


def advantages(
    receiver: Payoffs, margin: Float[Array, "*batch"] | None = None, error: Payoffs | None = None
) -> Float[Array, "W A B *batch"]:
    """How much each action beats each of its `rivals` by, less the margin.

    If rounding took `error` from the payoffs, each advantage is the lesser, with it or without.
    """
    advantage = _differences(receiver)
    if margin is None and error is None:
        return advantage
    rounding = None if error is None else jnp.minimum(_differences(error), 0)
    return less_margin(advantage, _is_best(receiver)[:, :, None], margin, rounding)


def less_margin(
    advantage: Table, is_best: Table, margin: Any, rounding: Table | None = None
) -> Table:
    """The rule of the margin, for the solvers' arrays and for exact fractions alike.

    Where an outcome's best action wins by less than the margin, no scheme could do better than
    to reveal it, so it counts as meeting the margin. Full revelation thus stays feasible.
    """
    if margin is not None:
        advantage = advantage - margin
    if rounding is not None:
        advantage = advantage + rounding
    return library_for((advantage, is_best)).where(is_best & (advantage < 0), 0, advantage)


def _differences(payoffs: Payoffs) -> Float[Array, "W A B *batch"]:
    return payoffs[:, :, None] - payoffs[:, rivals(payoffs.shape[1])]
