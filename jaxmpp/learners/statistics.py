"""What tabular OP4 has learned, by meaning: the form in which it is saved and restored."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxmpp.core.numerics import Sum
from jaxmpp.kit.counts import OutcomeCounts, TransitionCounts
from jaxmpp.model.rewards import in_two_parts
from jaxmpp.model.tabular import TabularView
from jaxmpp.persuasion.robust import Intervals

_CELL = ("step", "state", "outcome", "action")


class Statistic(NamedTuple):
    """A step axis of length one stands for all the steps, pooled."""

    axes: tuple[str, ...]
    values: np.ndarray


def statistics_of(view: TabularView, state: Any) -> dict[str, Statistic]:
    priors, values = jax.device_get((state.priors, state.values))
    shape = (-1, *view.shape[1:])
    visits = values.visits.reshape(shape)
    sums, squares = (
        (x.value.astype(float) - x.excess).reshape(shape) for x in (values.rewards, values.squares)
    )
    deviations = np.maximum(squares - sums**2 / np.maximum(visits, 1), 0)
    moves = np.moveaxis(values.moves, 1, -1).reshape(*shape, view.shape[1])
    of_prior = ("step", *["state"] * view.prior_by_state, "outcome")
    found = {
        "episodes": Statistic((), np.asarray(state.episodes)),
        "outcomes": Statistic(of_prior, priors.counts),
        "visits": Statistic(_CELL, visits),
        "rewards": Statistic(_CELL, sums + float(values.base[0]) * visits),
        "squared_deviations": Statistic(_CELL, deviations),
        "moves": Statistic((*_CELL, "next_state"), moves),
    }
    if isinstance(priors.region, Intervals):
        found |= {
            end: Statistic(of_prior, getattr(priors.region, end)) for end in ("lower", "upper")
        }
    return found


def with_statistics(view: TabularView, blank: Any, statistics: dict[str, Statistic]) -> Any:
    """A first state, filled in. What is given by step is pooled where the view allows it."""
    given = {name: np.asarray(statistic.values) for name, statistic in statistics.items()}
    episodes = jnp.asarray(given["episodes"], jnp.int32)
    return blank._replace(
        episodes=episodes,
        priors=_outcome_counts(blank.priors, given),
        values=_transition_counts(view, blank.values, given)._replace(rounds=episodes[None]),
    )


def _outcome_counts(blank: OutcomeCounts, given: dict[str, np.ndarray]) -> OutcomeCounts:
    region = blank.region
    if isinstance(region, Intervals) and np.shape(given.get("lower", 0)) == region.lower.shape:
        region = Intervals(*(jnp.asarray(given[end], float) for end in ("lower", "upper")))
    return OutcomeCounts(jnp.asarray(_pooled(given["outcomes"], blank.counts), jnp.int32), region)


def _transition_counts(
    view: TabularView, blank: TransitionCounts, given: dict[str, np.ndarray]
) -> TransitionCounts:
    base, visits = float(blank.base[0]), given["visits"]
    sums = given["rewards"] - base * visits
    if "squared_deviations" in given:
        squares = given["squared_deviations"] + sums**2 / np.maximum(visits, 1)
    else:  # as if each reward had been at an end of the range, which varies the most
        low, high = np.asarray(view.sender_range, float) - base + np.asarray(view.range_residue)
        squares = (low + high) * sums - low * high * visits
    moves = np.moveaxis(given["moves"], -1, 1)
    if len(moves) > len(blank.moves):
        moves = moves[:-1]  # a log does not show where the last step led
    moves = _pooled(moves, blank.moves)

    def compensated(sums: np.ndarray) -> Sum:
        value, residue = in_two_parts(_pooled(sums, blank.visits))
        return Sum(value, -residue)

    return blank._replace(
        visits=jnp.asarray(_pooled(visits, blank.visits), jnp.int32),
        rewards=compensated(sums),
        squares=compensated(squares),
        moves=jnp.asarray(moves, jnp.int32),
        has_reached=jnp.asarray(moves.any(-1)),
    )


def _pooled(table: np.ndarray, like: Any) -> np.ndarray:
    table = table.sum(0, keepdims=True) if len(like) == 1 else table
    if table.size != like.size:
        raise ValueError(
            f"These statistics have {len(table)} row(s) of steps, and the learner needs "
            f"{len(like)}. Restore them with the table and the horizon that they were saved with."
        )
    return table.reshape(like.shape)
