"""Checks of the policies and regions that users pass with a tabular environment."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxmpp.core import checks
from jaxmpp.core.placement import held
from jaxmpp.model.signals import Signals, scheme_of
from jaxmpp.model.tabular.view import TabularView
from jaxmpp.persuasion.robust import Intervals, L1Ball


def checked_policy(view: TabularView, policy: Any) -> Array | Signals:
    """An array with a column for each recommendation stays one. Any other becomes `Signals`."""
    axes = dict(zip(("steps", "states", "outcomes"), view.shape, strict=False))
    scheme = checks.shaped("policy", scheme_of(policy), **axes, signals=None)
    checks.require_distributions("policy", scheme)
    scheme, (messages, types) = jnp.asarray(scheme, view.sender_range.dtype), view.messages.shape
    signals = scheme.shape[3]
    if not isinstance(policy, Signals) and signals == messages:
        return scheme
    intended = getattr(policy, "intended", None)
    intended = checks.numeric("intended", np.full(signals, -1) if intended is None else intended)
    by_type = {"types": types} if intended.ndim > 1 else {}
    intended = checks.shaped("intended", intended, signals=signals, **by_type)
    is_action = (intended % 1 == 0) & (intended >= -1) & (intended < view.shape[3])
    checks.require("intended", intended, is_action, "it must be an action's index, or -1 for none")
    intended = intended.reshape(signals, -1).astype(np.int32)
    intended = checks.library_for(intended).broadcast_to(intended, (signals, types))
    return Signals(scheme, held(intended))


def repeated(view: TabularView, policy: Any) -> Any:
    scheme = checks.numeric("policy", scheme_of(policy))
    if scheme.ndim != 2:
        return policy
    checks.require_distributions("scheme", scheme)
    scheme = checks.shaped("scheme", scheme, outcomes=view.shape[2], signals=None)
    scheme = checks.library_for(scheme).broadcast_to(scheme, (*view.shape[:2], *scheme.shape))
    return Signals(scheme, policy.intended) if isinstance(policy, Signals) else scheme


def checked_region(robust: Any, prior: Array) -> Intervals | L1Ball:
    if isinstance(robust, L1Ball):
        return L1Ball(jnp.full(prior.shape[:-1], robust.checked().radius, prior.dtype))
    if not isinstance(robust, Intervals):
        raise TypeError(f"robust is {robust!r}, but it must be an L1Ball or Intervals.")
    names = ("steps", *["states"] * (prior.ndim - 2), "outcomes")
    ends = (checks.numeric("Intervals", end) for end in (robust.lower, robust.upper))
    every_step = (x[None].repeat(len(prior), 0) if x.ndim < prior.ndim else x for x in ends)
    return Intervals(*every_step).checked(**dict(zip(names, prior.shape, strict=True)))
