"""Projected primal-dual gradient steps. Arrays have a last batch axis.

The method is Chambolle and Pock's with diagonal step sizes, reflected and anchored in Halpern's
way, and restarted when its residual has fallen.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float

from jaxmpp.core.numerics import choose, largest, or_one, smallest, total
from jaxmpp.core.pytree import fields_of, pytree
from jaxmpp.core.workarounds.fusion import materialize
from jaxmpp.persuasion.program import PerConstraint, Program, Scheme
from jaxmpp.solvers.incumbent import Incumbent, Point, target_gap

_STEPS_PER_CHECK = 64  # a certificate costs about three steps
_FEW_STEPS = 8  # too few for the anchor to help
_FEW_ACTIONS = 8
_NEWTON_STEPS = 12  # each is exact or drops an entry, and a dozen exhaust a float's range


def project_rows(x: Float[Array, "W A *batch"]) -> Scheme:
    """The nearest distribution to each row: its excess over a threshold, found without sorting."""
    x = materialize(x)
    threshold = _by_top_sums(x) if x.shape[1] <= _FEW_ACTIONS else _by_newton(x)
    return materialize(jnp.maximum(x - threshold[:, None], 0))


def _by_top_sums(x: Float[Array, "W A *batch"]) -> Float[Array, "W *batch"]:
    """The most, over `k`, of the sum of the `k` largest entries less 1, over `k`."""
    sums: list[Array] = []
    for entry in jnp.unstack(x, axis=1):
        longer = [entry, *(shorter + entry for shorter in sums)]
        sums = [*map(jnp.maximum, sums, longer), longer[-1]]
    return materialize(
        functools.reduce(jnp.maximum, [(top - 1) / k for k, top in enumerate(sums, 1)])
    )


def _by_newton(x: Float[Array, "W A *batch"]) -> Float[Array, "W *batch"]:
    def raised(_: ArrayLike, threshold: Array) -> Array:
        excess = jnp.maximum(x - threshold[:, None], 0)
        return threshold + (total(excess, 1) - 1) / or_one(total(jnp.sign(excess), 1))

    return jax.lax.fori_loop(0, _NEWTON_STEPS, raised, largest(x, 1) - 1)


@pytree
class Smoothed(Program):
    """The program less `strength / 2 · Σ mass·scheme²`, so its solution is smooth in the gain."""

    strength: Float[Array, "*batch"]

    @classmethod
    def of(cls, program: Program, smoothing: Array) -> tuple["Smoothed", Array]:
        """As `normalised`, but the unit is her range, unless a rare or ruinous entry sets that."""
        shortfall = program.shortfall()
        stakes = program.stakes(shortfall)
        counts = (program.mass[:, None] > 0) & (shortfall > -jnp.inf)
        spread = or_one(-smallest(smallest(jnp.where(counts, shortfall, 0), 1)))
        unit = jnp.where(stakes > 0, jnp.minimum(spread, 256 * stakes), spread)
        fields = fields_of(program.in_units(shortfall, unit))
        return cls(**fields, strength=smoothing / total(program.mass)), unit

    def value(self, scheme: Scheme) -> Float[Array, "*batch"]:
        return self._less_penalty(self.gain, scheme)

    def bound(self, prices: PerConstraint) -> Float[Array, "*batch"]:
        priced = self.priced_gain(prices)
        best = project_rows((priced - largest(priced, 1)[:, None]) / self.strength)
        return self._less_penalty(priced, best)

    def _less_penalty(self, gain: Scheme, scheme: Scheme) -> Float[Array, "*batch"]:
        return total(self.mass * total((gain - self.strength / 2 * scheme) * scheme, 1))


class Search(NamedTuple):
    """The iteration's state: `age` steps ago, it restarted at `anchor` with `first_residual`."""

    point: Point
    image: Point  # where one step takes `point`
    anchor: Point
    age: Float[Array, " B"]
    first_residual: Float[Array, " B"]
    balance: Float[Array, " B"]  # lengthens the primal step, and shortens the dual one


class Descent(NamedTuple):
    checks: Array
    search: Search
    best: Incumbent
    is_open: Bool[Array, " B"]


def descend(
    program: Program, best: Incumbent, start: Point, wanted: Bool[Array, " B"], steps: int
) -> Incumbent:
    """Improve the incumbent of a normalised program, by up to `steps` steps from `start`."""
    smoothed = isinstance(program, Smoothed)
    magnitude = jnp.abs(program.obedience)
    primal_step = 1 / jnp.maximum(largest(total(magnitude, 2), 1), 1e-2)[:, None]
    dual_step = 1 / jnp.maximum(total(program.mass[:, None, None] * magnitude), 1e-6)
    checks = -(-steps // _STEPS_PER_CHECK)

    def operator(point: Point, balance: ArrayLike) -> Point:
        length = balance * primal_step
        moved = point.scheme + length * program.priced_gain(point.prices)
        if isinstance(program, Smoothed):
            moved /= 1 + length * program.strength
        scheme = project_rows(moved)
        slack = program.slack(2 * scheme - point.scheme)
        return Point(
            scheme, materialize(jnp.maximum(point.prices - dual_step / balance * slack, 0))
        )

    if steps <= _FEW_STEPS and not smoothed:
        point = functools.reduce(lambda point, _: operator(point, 1), range(steps), start)
        best = best.offered(program, point.scheme, point.prices, wanted)
        return best._replace(steps=best.steps + steps * wanted.astype(jnp.int32))

    def step(_: ArrayLike, search: Search) -> Search:
        pull = 1 / (search.age + 1)
        point = jax.tree.map(
            lambda old, new, anchor: materialize((1 - pull) * (2 * new - old) + pull * anchor),
            *search[:3],
        )
        image = operator(point, search.balance)
        return search._replace(point=point, image=image, age=search.age + 1)

    def advanced(progress: Descent) -> Descent:
        search = jax.lax.fori_loop(0, steps // checks, step, progress.search)
        best, is_open = progress.best, progress.is_open
        if smoothed:  # near its optimum the value is flat, so the later scheme is the better
            best = best._replace(
                value=jnp.where(is_open, -jnp.inf, best.value),
                bound=jnp.where(is_open, jnp.inf, best.bound),
            )
        best = best.offered(program, search.image.scheme, search.image.prices, is_open)
        best = best._replace(steps=best.steps + steps // checks * is_open.astype(jnp.int32))
        return Descent(progress.checks + 1, search, best, is_open)

    def distances(a: Point, b: Point) -> tuple[Array, Array]:
        primal = program.mass[:, None] * (a.scheme - b.scheme) ** 2 / primal_step
        return total(total(primal)), total(total((a.prices - b.prices) ** 2 / dual_step))

    def reviewed(progress: Descent) -> Descent:
        """Stop the problems that are solved, and restart those whose residual has fallen."""
        search, image = progress.search, progress.search.image
        primal, dual = distances(image, search.point)
        residual = jnp.sqrt(primal / search.balance + dual * search.balance)
        is_open = progress.best.is_open | (smoothed & (residual > target_gap(residual.dtype) / 10))

        is_stale = search.age > 0.36 * _STEPS_PER_CHECK * (progress.checks - 1)
        primal, dual = distances(image, search.anchor)
        has_moved = (primal > 1e-14) & (dual > 1e-14)
        ideal = jnp.where(has_moved, jnp.sqrt(primal / dual), search.balance)
        balance = jnp.clip(jnp.sqrt(ideal * search.balance), 1e-3, 1e4)
        restarted = Search(image, image, image, jnp.zeros_like(residual), residual, balance)
        search = choose(is_stale | (residual <= 0.2 * search.first_residual), restarted, search)
        return progress._replace(search=search, is_open=progress.is_open & is_open)

    ones = jnp.ones_like(best.value)
    search = Search(start, start, start, jnp.zeros_like(ones), ones, ones)
    first = Descent(jnp.int32(0), search, best, wanted if smoothed else wanted & best.is_open)
    if checks == 1:
        return advanced(first).best
    return jax.lax.while_loop(
        lambda p: (p.checks < checks) & p.is_open.any(), lambda p: reviewed(advanced(p)), first
    ).best
