"""A user's one-shot problem: matched by label, checked, and made ready for float32."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp

from jaxmpp.core import checks
from jaxmpp.core.labels import Alignment
from jaxmpp.core.pytree import fields_of
from jaxmpp.persuasion.population import Types, checked_types
from jaxmpp.persuasion.robust import RobustSet


def checked_tables(
    prior: Any, receiver: Any, sender: Any, available: Any = None, align: Alignment | None = None
) -> tuple:
    """The four arguments as checked arrays, in the order of the receiver's labels if any."""
    align = align or Alignment()
    if isinstance(receiver, Types):
        shares = align("receiver.shares", receiver.shares, "types")
        receiver = Types(shares, align("receiver.payoffs", receiver.payoffs, "outcomes", "actions"))
    else:
        receiver = align("receiver", receiver, "outcomes", "actions")
    sender = align("sender", sender, "outcomes", "actions")

    prior = checks.distributions("prior", align("prior", prior, "outcomes"), outcomes=None)
    if checks.is_traced(prior):
        prior = jnp.where(prior < 0, 0, prior)
        prior /= jax.lax.stop_gradient(prior.sum())
    if isinstance(receiver, Types):
        receiver = checked_types("receiver", receiver, outcomes=len(prior), actions=None)
        actions = receiver.payoffs.shape[-1]
    else:
        receiver = checks.payoffs("receiver", receiver, outcomes=len(prior), actions=None)
        actions = receiver.shape[-1]
    sender = checks.payoffs("sender", sender, outcomes=len(prior), actions=actions)
    if available is not None:
        available = checked_mask(align("available", available, "actions"), actions=actions)
    return prior, receiver, sender, available


def checked_mask(available: Any, **axes: int) -> Any:
    available = checks.shaped("available", available, **axes) != 0
    count = available.sum(-1)
    checks.require("The number of actions in available", count, count > 0, "one is needed")
    return available


def checked_set(robust: object, outcomes: int, align: Alignment) -> RobustSet:
    if not isinstance(robust, RobustSet) or isinstance(robust, type):
        raise TypeError(f"robust is {robust!r}, but it must be an L1Ball, Intervals or Priors.")
    kind = type(robust).__name__
    fields = {k: align(f"{kind}.{k}", x, None, "outcomes") for k, x in fields_of(robust).items()}
    return replace(robust, **fields).checked(outcomes=outcomes)  # type: ignore[type-var]
