"""Confidence regions for a finite prior: OP4's pessimism. The docs derive the constants."""

import math
from typing import Any, Protocol

import jax.numpy as jnp
from jax.scipy.special import xlogy
from jaxtyping import Array, ArrayLike, Float

from jaxmpp.core.numerics import or_one, total
from jaxmpp.core.pytree import pytree, static
from jaxmpp.core.workarounds.fusion import materialize
from jaxmpp.persuasion.robust import Intervals, L1Ball

Counts = Float[Array, "... W"]


class Region(Protocol):
    """A pytree that puts a set of priors, such as `Intervals`, around each row of counts."""

    def around(
        self, counts: Counts, last: Any, delta: ArrayLike, scale: ArrayLike, horizon: int
    ) -> Any:
        """`counts` has a first axis of steps, of length one if they are pooled. `last` is the set
        that it gave last time, or None. `scale` multiplies the set's size."""


@pytree
class KLIntervals:
    """For each outcome, the probabilities near its frequency in KL, at all sample sizes at once."""

    share: float = static(1.0)  # of `delta`, that it may spend

    def around(
        self,
        counts: Counts,
        last: Intervals | None,
        delta: ArrayLike,
        scale: ArrayLike,
        horizon: int,
    ) -> Intervals:
        samples = total(counts, -1)[..., None]
        level = jnp.log(2 * counts.size / (self.share * delta)) + jnp.log(or_one(samples)) / 2
        budget = scale**2 * level / or_one(samples)
        hits, misses = counts / or_one(samples), (samples - counts) / or_one(samples)
        # Both ends of every interval in one flat array, which vectorises.
        ends = ([hits, misses], [misses, hits], [jnp.broadcast_to(budget, hits.shape)] * 2)
        above, below = _log_shrinkage(*(materialize(jnp.stack(x).ravel()) for x in ends)).reshape(
            2, *hits.shape
        )
        lower, upper = hits * jnp.exp(-below), hits - misses * jnp.expm1(-above)
        upper = jnp.where(counts == samples, 1, upper)  # as `n / n` need not round to 1
        is_known = (samples > 0) & (counts.shape[-1] > 1)
        lower, upper = jnp.where(is_known, lower, 0), jnp.where(is_known, upper, 1)
        if last is None:
            return Intervals(lower, upper)
        # All past intervals hold at once. Nested ones also keep the last scheme persuasive.
        floor, ceiling = jnp.maximum(lower, last.lower), jnp.minimum(upper, last.upper)
        overlaps = floor <= ceiling
        return Intervals(jnp.where(overlaps, floor, lower), jnp.where(overlaps, ceiling, upper))


def _log_shrinkage(p: Array, q: Array, budget: Array) -> Array:
    """The `d` at which `KL(p ‖ 1 - q·exp(-d))` meets the budget, where `q = 1 - p`.

    That is convex in `d`, so Newton's steps from above stay above: the interval is never too small.
    """
    rise = jnp.minimum(
        budget + jnp.sqrt(budget * (budget + 2 * p)), jnp.sqrt(jnp.minimum(2 * q, 0.5) * budget)
    )
    near = -jnp.log1p(-jnp.minimum(rise / or_one(q), 1))

    def newton(d: Array) -> Array:
        # These forms of expm1 and log1p are as accurate, and vectorise.
        rise = 2 * q / (1 + 1 / jnp.tanh(d / 2))
        grown = (p + rise) / or_one(p)
        log_grown = jnp.where(grown == 1, 1, jnp.log(grown) / or_one(grown - 1)) * rise
        excess = q * d - jnp.where(p > 0, log_grown, 0) - budget
        return materialize(d - jnp.maximum(excess, 0) * (p + rise) / or_one(rise))

    return newton(newton(materialize(jnp.minimum(near, (budget - xlogy(p, p)) / or_one(q)))))


@pytree
class WeissmanBall:
    """The paper's L1 ball, which holds for each sample size that `episodes` can bring."""

    episodes: int = static()

    def around(
        self, counts: Counts, last: L1Ball | None, delta: ArrayLike, scale: ArrayLike, horizon: int
    ) -> L1Ball:
        samples, outcomes = total(counts, -1), counts.shape[-1]
        sizes = samples.size // len(samples) * horizon * self.episodes
        level = math.log(max(2**outcomes - 2, 1) * sizes) - jnp.log(delta)
        radius = jnp.minimum(scale * jnp.sqrt(2 * level / or_one(samples)), 2)
        return L1Ball(jnp.where((samples > 0) & (outcomes > 1), radius, 2))
