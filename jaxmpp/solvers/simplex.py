"""A dense dual simplex that starts from any prices. Arrays have a last batch axis.

Why dual: the LP is massively primal degenerate, as every constraint of an unused action is
tight, and a dual method never stalls on that.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxmpp.core.numerics import first_largest, positions, smallest, total
from jaxmpp.core.workarounds.fusion import materialize, out_of_place
from jaxmpp.persuasion.program import PerConstraint, Scheme
from jaxmpp.solvers import tableau as tableaux
from jaxmpp.solvers.scaling import Scaled
from jaxmpp.solvers.tableau import Tableau, take


class Tolerances(NamedTuple):
    feasible: float  # a basic variable this far below zero is left alone
    pivot: float | Array  # the smallest pivot, relative to its row
    cost: float  # costs are perturbed by this much against cycling, and may be off by as much
    residue: float  # a sum this much smaller than its terms is zero


_TOLERANCES = {4: Tolerances(1e-7, 1e-5, 1e-6, 1e-6), 8: Tolerances(1e-12, 1e-9, 1e-13, 1e-13)}


def pivoted(
    scaled: Scaled,
    prices: PerConstraint,
    wanted: Bool[Array, " B"],
    threshold: Float[Array, ""],
    most_pivots: int | None = None,
) -> tuple[Scheme, PerConstraint, Int[Array, " B"]]:
    """The vertex reached, its prices, and the pivots made. `threshold` scales the least pivot."""
    shape = scaled.weights.shape[:3]
    tolerances = _TOLERANCES[prices.dtype.itemsize]
    tolerances = tolerances._replace(pivot=tolerances.pivot * threshold)
    limit = most_pivots or 10 * sum(tableaux.tableau_shape(*shape))
    is_wide = tableaux.is_wide(*shape)

    def pivot(carry: tuple[Tableau, Array, Array]) -> tuple[Tableau, Array, Array]:
        tableau, pivots, is_open = carry
        if is_wide:
            tableau = tableaux.with_worst_constraint(scaled, tableau)
        tableau, has_moved = _pivot(tableau, is_open, tolerances, is_wide)
        is_feasible = False if is_wide else smallest(tableau.level) >= -tolerances.feasible
        pivots += has_moved
        return tableau, pivots, has_moved & (pivots < limit) & jnp.logical_not(is_feasible)

    start, direction = tableaux.first_tableau(scaled, scaled.completed(prices), tolerances.cost)
    first = (start, jnp.zeros(wanted.shape, jnp.int32), wanted)
    end, pivots, _ = jax.lax.while_loop(lambda carry: carry[2].any(), pivot, first)
    return *tableaux.read(scaled, end, direction), pivots


def _cancelled(old: Array, change: Array, tolerances: Tolerances) -> Array:
    """A sum, with exact zeros where only rounding is left. Such residue would become a pivot."""
    new = old + change
    return jnp.where(jnp.abs(new) < tolerances.residue * jnp.abs(old), 0, new)


def _pivot(
    tableau: Tableau, wanted: Bool[Array, " B"], tolerances: Tolerances, keeps_rows: bool
) -> tuple[Tableau, Bool[Array, " B"]]:
    body, level, cost, basic, nonbasic = tableau

    # Steepest edge picks the row: the violation that is deepest in distance.
    violation = jnp.where(level < -tolerances.feasible, level**2, -1)
    norms = materialize(1 + total(body**2, 1))
    leaving = first_largest(violation / norms)
    row, depth = take(body, leaving * len(cost) + positions(cost)), take(level, leaving)
    active = wanted & (depth < -tolerances.feasible)

    # Harris's ratio test picks the column: the largest pivot among the near ties.
    noise = tolerances.pivot * jnp.sqrt(take(norms, leaving))
    eligible = row > noise
    leeway = cost * (1 + tolerances.residue) + tolerances.cost / 4
    limit = materialize(smallest(jnp.where(eligible, leeway / row, jnp.inf)))
    entering = first_largest(jnp.where(eligible & (cost <= limit * row), row, -1))
    column, pivot = take(body, positions(level) * len(cost) + entering), take(row, entering)

    # The program is feasible, so a row with no pivot is only rounding, and is set to zero.
    moves = active & (pivot > noise)
    pivot = jnp.where(moves, pivot, jnp.inf)  # an infinite pivot changes nothing
    in_row = _is_at(level, jnp.where(moves & (not keeps_rows), leaving, -1))
    in_column = _is_at(cost, jnp.where(moves, entering, -1))
    new_row, step = materialize(jnp.where(in_column, 1, -row) / pivot), -depth / pivot
    column = materialize(jnp.where(in_row, 1, column))
    kept = body * _mask(~in_row, body)[:, None] * _mask(~in_column, body)
    is_settled = _is_at(level, jnp.where(active, leaving, -1))
    body = _cancelled(kept, column[:, None] * new_row, tolerances)
    return Tableau(
        body=out_of_place(body) if len(wanted) > 1 else body,
        level=jnp.where(is_settled, in_row * step, _cancelled(level, column * step, tolerances)),
        cost=jnp.maximum(
            jnp.where(in_column, 0, cost) + materialize(take(cost, entering)) * new_row, 0
        ),
        basic=jnp.where(in_row, take(nonbasic, entering), basic),
        nonbasic=jnp.where(in_column, take(basic, leaving), nonbasic),
    ), active


def _mask(keeps: Bool[Array, "n B"], like: Array) -> Float[Array, "n B"]:
    """Masks that multiply vectorise better than nested selections, in the largest of the loops."""
    return materialize(keeps.astype(like.dtype))


def _is_at(x: Float[Array, "n B"], place: Int[Array, " B"]) -> Bool[Array, "n B"]:
    """Compared as floats, whose lanes are as wide as those that the answer selects."""
    return jax.lax.broadcasted_iota(x.dtype, x.shape, 0) == materialize(place.astype(x.dtype))
