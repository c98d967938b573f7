"""A receiver who is told nothing, and learns what each signal is worth."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int

from jaxmpp.core import checks
from jaxmpp.core.numerics import or_one, weighted_total
from jaxmpp.core.pytree import pytree, static
from jaxmpp.core.workarounds.indexing import added
from jaxmpp.model.episode import Trajectory

History = Int[Array, "H S W M"]  # how often each outcome has come with each signal
_SPARE_SIGNALS = 32


@pytree
class NoRegret:
    """Receivers run Hedge on each step, state and signal, and know neither prior nor scheme.

    After acting they see the outcome, and so what each action would have paid. Each plays an
    action with a probability that falls exponentially in what it has lost so far.

    Attributes:
        rate: Multiplies the learning rate, which adapts to the payoffs' units and to the count.
        signals: The most signals that a policy may have: by default 32, or one for each
            recommendation or outcome if that is more.
    """

    rate: Float[ArrayLike, "..."] = 1.0
    signals: int | None = static(None)

    def __post_init__(self) -> None:
        checks.require_between("rate", self.rate, 0)
        if self.signals is not None:
            object.__setattr__(self, "signals", checks.whole_number("signals", self.signals))

    def init(self, env: Any) -> History:
        if not env.is_finite:
            raise ValueError("NoRegret counts states and outcomes, so env must be tabular.")
        steps, states, outcomes, _ = env.public.shape
        signals = max(self.signals or max(_SPARE_SIGNALS, outcomes), len(env.public.messages))
        return jnp.zeros((steps, states, outcomes, signals), jnp.int32)

    def respond(self, situation: Any, history: History) -> Float[Array, "M A"]:
        signals, (_, actions) = len(situation.intended), situation.receiver.shape
        if signals > history.shape[3]:
            raise ValueError(
                f"This policy has {signals} signals, and NoRegret remembers {history.shape[3]}. "
                f"Write NoRegret(signals={signals})."
            )
        is_open = jnp.ones(actions, bool) if situation.available is None else situation.available
        best = situation.receiver.max(1, keepdims=True, where=is_open, initial=-jnp.inf)
        forgone = jnp.where(is_open, best - situation.receiver, 0)
        forgone /= or_one(forgone.max())  # so that its square neither overflows nor underflows
        counts = history[situation.step, situation.state, :, :signals].astype(forgone.dtype)

        lost = jax.vmap(weighted_total, (None, 1))(forgone, counts)
        spread = jnp.sqrt(weighted_total(counts, forgone.max(1) ** 2))
        rate = self.rate * math.sqrt(8 * math.log(actions)) / or_one(spread)
        return jax.nn.softmax(-rate[:, None] * lost, where=is_open)

    def update(self, env: Any, history: History, episode: Trajectory) -> History:
        steps = jnp.arange(len(history), dtype=jnp.int32)
        cell = (steps, episode.state, episode.outcome, episode.recommendation)
        return added(history, history.shape, cell, episode.observed)
