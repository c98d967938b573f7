"""OP4's estimate of `θ`: constrained least squares, and the ellipsoid that holds the truth.

A nonlinear link has no statistic of fixed size. So each sample is linearised at the estimate of
its time, as in a Gauss-Newton step, and the ellipsoid also covers what that leaves out. With the
identity link nothing is left out. The docs derive the radius.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from jaxmpp.core.numerics import Sum, matmul, or_one
from jaxmpp.kit.gram import Spectrum, outer_sum
from jaxmpp.kit.settings import Pessimism
from jaxmpp.model.episode import Context, Trajectory
from jaxmpp.model.linear import LinearView, MeanBelief
from jaxmpp.model.linear.outcomes import Link
from jaxmpp.persuasion.robust import Intervals


class Ellipsoid(NamedTuple):
    """One step's region, `centre + axes·u` for `‖u‖ ≤ 1`, and its best guess inside the ball."""

    centre: Float[Array, "... d"]
    axes: Float[Array, "... d d"]
    estimate: Float[Array, "... d"]

    def indices(
        self, view: LinearView, phi: Float[Array, " d"], scale: ArrayLike
    ) -> tuple[Array, Array, Array]:
        """The estimate of `φ·θ`, and the least and the most that it can be."""
        reach = view.theta_bound * jnp.linalg.norm(phi)
        centre, width = matmul(phi, self.centre), scale * jnp.linalg.norm(matmul(phi, self.axes))
        low, high = jnp.clip(centre - width, -reach, reach), jnp.clip(centre + width, -reach, reach)
        return jnp.clip(matmul(phi, self.estimate), low, high), low, high


class Regression(NamedTuple):
    """Sums over the samples, by step. A last row and column hold the targets."""

    samples: Sum  # of (slope·φ, linearised outcome)
    remainders: Sum  # of (φ, −index) times a bound on the slope's error
    worst: Sum  # the squared errors of linearising, at their worst
    fit: Ellipsoid

    @classmethod
    def empty(cls, view: LinearView, settings: Pessimism) -> "Regression":
        gram = Sum.zeros(view.horizon, view.prior_features + 1, view.prior_features + 1)
        return _fitted(view, settings, gram, gram, Sum.zeros(view.horizon))

    def updated(self, view: LinearView, seen: Trajectory) -> "Regression":
        def rows(fit: Ellipsoid, context: Any, outcome: Array) -> tuple[Array, Array, Array]:
            phi = view.phi(context)
            index, low, high = fit.indices(view, phi, 1.0)
            mean, slope = jax.value_and_grad(view.link.function)(index)
            distance = jnp.maximum(high - index, index - low)
            error = _slope_error(view.link, index, slope, jnp.stack([low, high]), distance)
            sample = jnp.append(slope * phi, outcome - mean + slope * index)
            return sample, error * jnp.append(phi, -index), (error * distance) ** 2

        sample, remainder, worst = jax.vmap(jax.vmap(rows), (None, 0, 0))(
            self.fit, seen.context, seen.outcome
        )
        return self._replace(
            samples=self.samples.plus(outer_sum(sample, sample, seen.observed)),
            remainders=self.remainders.plus(outer_sum(remainder, remainder, seen.observed)),
            worst=self.worst.plus(jnp.where(seen.observed, worst, 0).sum(0)),
        )

    def beliefs(
        self, view: LinearView, settings: Pessimism, context: Context
    ) -> tuple["Regression", MeanBelief]:
        view = view.public
        refitted = _fitted(view, settings, *self[:3])
        indices = jax.vmap(lambda fit, c: fit.indices(view, view.phi(c), settings.radius_scale))
        mean, low, high = map(view.link.function, indices(refitted.fit, context.values))
        margin = None if settings.margin is None else jnp.full(mean.shape, settings.margin)
        return refitted, MeanBelief(mean, Intervals(low, high), settings.bins, margin)


def _slope_error(link: Link, index: Array, slope: Array, ends: Array, distance: Array) -> Array:
    """How far from `slope` the link's secants can be, from `index` to anywhere between the ends."""
    runs = ends - index
    secants = (link.function(ends) - link.function(index)) / or_one(runs)
    flattest = jnp.where(jnp.abs(runs) > 1e-2, secants, slope - link.curvature * 1e-2).min()
    return jnp.minimum(
        link.curvature * distance / 2, jnp.maximum(slope - flattest, link.steepest - slope)
    )


def _fitted(
    view: LinearView, settings: Pessimism, samples: Sum, remainders: Sum, worst: Sum
) -> Regression:
    deviation, bound = view.noise.sub_gaussian, view.theta_bound
    ridge = (deviation / bound) ** 2

    def fit(samples: Array, remainders: Array, worst: Array) -> Ellipsoid:
        gram = Spectrum.of(samples[:-1, :-1], ridge)
        rotated = matmul(samples[:-1, -1], gram.vectors)
        centre = matmul(gram.vectors, rotated / gram.values)
        level = 2 * jnp.log(view.horizon / settings.delta) + jnp.log(gram.values / ridge).sum()
        radius = deviation * jnp.sqrt(level) + jnp.sqrt(gram.ridge) * bound
        if view.link.curvature:
            radius = _with_remainders(radius, gram.whitening, centre, remainders, worst)
        estimate = matmul(gram.vectors, _inside_ball(rotated, gram.values, bound))
        return Ellipsoid(centre, radius * gram.whitening, estimate)

    return Regression(
        samples, remainders, worst, jax.vmap(fit)(samples.value, remainders.value, worst.value)
    )


def _with_remainders(
    radius: Array, whitening: Array, centre: Array, remainders: Array, worst: Array
) -> Array:
    """The smaller of two valid radii: from the worst errors, or from those seen at the centre."""
    point = jnp.append(centre, 1)
    rounding = (
        4
        * jnp.finfo(point.dtype).eps
        * matmul(jnp.abs(point), matmul(jnp.abs(remainders), jnp.abs(point)))
    )
    seen = jnp.sqrt(jnp.maximum(matmul(point, matmul(remainders, point)), 0) + rounding)
    relative = matmul(whitening.T, matmul(remainders[:-1, :-1], whitening))
    feedback = jnp.sum(matmul(relative, relative) ** 2) ** (1 / 8)  # at least the root of its norm
    return jnp.minimum(radius + jnp.sqrt(worst), (radius + seen) / jnp.maximum(1 - feedback, 1e-6))


def _inside_ball(target: Array, values: Array, bound: Array) -> Array:
    """Least squares within the ball, in the Gram matrix's axes, by Moré and Sorensen's steps."""
    shift = jnp.zeros_like(bound)
    for _ in range(4):
        point = target / (values + shift)
        norm = jnp.linalg.norm(point)
        shift += (
            jnp.maximum(norm / bound - 1, 0) * norm**2 / or_one((point**2 / (values + shift)).sum())
        )
    point = target / (values + shift)
    return point / jnp.maximum(jnp.linalg.norm(point) / bound, 1)
