"""A normalised program as a scaled simplex tableau, and back. Arrays have a last batch axis.

Any prices give a start. The constraints weighted by the prices sum to one valid inequality.
Adding it with an elastic variable, at a penalty of one, leaves the optimum as it is, and makes
"each outcome takes its best priced gain" a dual feasible basis whose bound is the prices' own.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxmpp.core.numerics import first_largest, largest, or_one, positions, total
from jaxmpp.core.workarounds.fusion import materialize
from jaxmpp.persuasion.program import PerConstraint, Scheme
from jaxmpp.solvers.scaling import Scaled


class Tableau(NamedTuple):
    """`basic = level + body · nonbasic`, and each nonbasic variable loses `cost` a unit.

    Labels number the scheme's entries, then the slacks, then the elastic variable and its surplus.
    A narrow tableau has a row for each basic variable. A wide one has too many constraints for
    that: it keeps a row for each entry of the scheme, and a last one for the constraint in hand.
    """

    body: Float[Array, "rows columns B"]
    level: Float[Array, "rows B"]
    cost: Float[Array, "columns B"]
    basic: Int[Array, "rows B"]
    nonbasic: Int[Array, "columns B"]


def is_wide(outcomes: int, actions: int, constraints: int) -> bool:
    return constraints > 2 * outcomes


def tableau_shape(outcomes: int, actions: int, constraints: int) -> tuple[int, int]:
    wide = is_wide(outcomes, actions, constraints)
    rows = outcomes * actions + 2 if wide else outcomes + actions * constraints + 1
    return rows, outcomes * (actions - 1) + 1


def take(x: Array, offsets: Int[Array, "*shape B"]) -> Array:
    """Each problem's own entries, by their offsets in its flattened part of `x`."""
    flat = offsets * x.shape[-1] + positions(offsets, -1)
    return x.reshape(-1).at[flat].get(mode="promise_in_bounds", wrap_negative_indices=False)


def first_tableau(
    scaled: Scaled, prices: PerConstraint, jitter: float
) -> tuple[Tableau, PerConstraint]:
    """The tableau, and the prices that a unit of the surplus's cost stands for.

    Gains are perturbed by about `jitter`, against cycling.
    """
    program, most, weights = scaled.program, scaled.most, scaled.weights
    outcomes, actions, constraints, width = weights.shape
    entries, dtype = outcomes * actions, most.dtype

    subsidy = materialize(total(program.obedience * prices, 2))
    priced = materialize(program.gain + subsidy + jitter * program.revelation())
    key = first_largest(priced, 1)
    is_key = materialize((positions(priced, 1) == key[:, None]).astype(dtype))

    # Each column moves probability from its outcome's key action to another.
    outcome = np.repeat(np.arange(outcomes, dtype=np.int32), actions - 1)[:, None]
    turn = np.tile(np.arange(1, actions, dtype=np.int32), outcomes)[:, None]
    source = jnp.repeat(key, actions - 1, 0)
    target = jnp.where(source + turn < actions, source + turn, source + turn - actions)
    gaining, losing = target + outcome * actions, source + outcome * actions
    size = materialize(take(most, gaining))
    action = np.arange(actions, dtype=np.int32)[:, None, None]
    move = materialize(jnp.where(action == target, size, 0) - jnp.where(action == source, size, 0))
    is_own = (np.arange(outcomes)[:, None, None] == outcome).astype(dtype)
    moved = jnp.repeat(program.mass, actions - 1, 0) * size

    penalty = materialize(or_one(largest(program.mass * largest(jnp.abs(subsidy) * most, 1))))
    elastic_row = (moved * (take(subsidy, losing) - take(subsidy, gaining)) / penalty)[None]
    elastic_level = -total(program.mass * total(subsidy * is_key, 1))[None] / penalty
    numbers = np.arange(entries, entries + actions * constraints + 2, dtype=np.int32)
    labels = jnp.broadcast_to(numbers[:, None], (len(numbers), width))
    surplus = np.zeros((tableau_shape(outcomes, actions, constraints)[0], 1, width), dtype)
    if is_wide(outcomes, actions, constraints):
        scheme_rows = (is_own[:, None] * move / most[:, :, None]).reshape(entries, -1, width)
        body = [scheme_rows, elastic_row, elastic_row]
        level = [(is_key / most).reshape(entries, width), elastic_level, elastic_level]
        basic = [positions(level[0]), labels[-2:-1], labels[-2:-1]]
        surplus[-2:] = 1
    else:
        key_level = 1 / total(is_key * most, 1)
        slack_rows = move[:, None] * jnp.repeat(jnp.moveaxis(weights, 0, 2), actions - 1, 2)
        slack_rows = slack_rows.reshape(actions * constraints, len(size), width)
        body = [-is_own * size * key_level[:, None], slack_rows, elastic_row]
        level = [key_level, total(weights * is_key[:, :, None]).reshape(-1, width), elastic_level]
        basic = [positions(key) * actions + key, labels[:-1]]
        surplus[-1] = 1

    spread = (jitter * (1 + np.arange(len(size)) * 0.6180339887 % 1)).astype(dtype)
    loss = take(priced, losing) - take(priced, gaining) + spread[:, None]
    return Tableau(
        body=jnp.concatenate([jnp.concatenate(body), surplus], 1),
        level=jnp.concatenate(level),
        cost=jnp.concatenate([moved * loss, penalty[None]]),
        basic=jnp.concatenate(basic),
        nonbasic=jnp.concatenate([gaining, labels[-1:]]),
    ), prices / penalty


def with_worst_constraint(scaled: Scaled, tableau: Tableau) -> Tableau:
    """A wide tableau, whose last row is now the constraint that its scheme breaks the most."""
    outcomes, actions, constraints, width = scaled.weights.shape
    scheme = scaled.most * tableau.level[: outcomes * actions].reshape(scaled.most.shape)
    slacks = materialize(total(scaled.weights * scheme[:, :, None])).reshape(-1, width)
    worst = first_largest(-slacks)
    outcome = np.arange(outcomes, dtype=np.int32)[:, None]
    entries = worst // constraints + outcome * actions
    weights = take(scaled.weights, worst + outcome * len(slacks)) * take(scaled.most, entries)
    rows = take(tableau.body, entries[:, None] * len(tableau.cost) + positions(tableau.cost))
    return tableau._replace(
        body=tableau.body.at[-1].set(materialize(total(weights[:, None] * rows))),
        level=tableau.level.at[-1].set(take(slacks, worst)),
        basic=tableau.basic.at[-1].set(outcomes * actions + worst),
    )


def read(
    scaled: Scaled, tableau: Tableau, direction: PerConstraint
) -> tuple[Scheme, PerConstraint]:
    """The scheme and the prices, given the `direction` that came with the first tableau."""
    outcomes, actions, constraints, _ = scaled.weights.shape
    entries, slacks = outcomes * actions, actions * constraints
    if is_wide(outcomes, actions, constraints):
        levels = tableau.level[:entries]
    else:
        levels = _by_label(tableau.level, tableau.basic, entries + slacks + 2)[:entries]
    costs = _by_label(tableau.cost, tableau.nonbasic, entries + slacks + 2)[entries:]
    prices = costs[:slacks].reshape(direction.shape) / scaled.harm + costs[-1] * direction
    return materialize(scaled.most * levels.reshape(scaled.most.shape)), prices


def _by_label(values: Array, labels: Array, count: int) -> Array:
    places = (labels * labels.shape[1] + positions(labels, 1)).ravel()
    table = jnp.zeros(count * labels.shape[1], values.dtype)
    return table.at[places].set(values.ravel(), mode="promise_in_bounds").reshape(count, -1)
