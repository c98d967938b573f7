"""Policies, signals and estimates as DataFrames, by label."""

import functools
from typing import Any

import numpy as np
import pandas as pd

from jaxmpp.advice.log_summary import LogSummary
from jaxmpp.advice.valuation import Play
from jaxmpp.files.cells import long_form
from jaxmpp.files.labelled import Model
from jaxmpp.files.policies import Rule

_MOST_NAMED = 8


def scheme_frame(model: Model, rule: Rule, **columns: np.ndarray) -> pd.DataFrame:
    """A row for each outcome and recommendation. A simple rule's signals get a column too."""
    keep = np.broadcast_to(model.exists[..., None, None], rule.scheme.shape)
    axes = {name: model.axes[name] for name in ("step", "state", "outcome")}
    if rule.names == model.message_labels:
        axes, keep = axes | {"action": rule.names}, keep & model.sendable[:, :, None]
        return long_form(axes, keep, probability=rule.scheme, **columns)
    action = np.array(model.message_labels, object)[rule.intended][:, :, None]
    axes, keep = axes | {"signal": rule.names}, keep & rule.scheme.any(2, keepdims=True)
    return long_form(axes, keep, action=action, probability=rule.scheme, **columns)


def signal_frame(model: Model, rule: Rule, play: Play, **more: np.ndarray) -> pd.DataFrame:
    """A row for each signal that is sent, and each type: what it pools, and what comes of it."""
    joint = model.prior[..., None] * rule.scheme
    chance = joint.sum(2)
    belief = joint / np.where(chance > 0, chance, 1)[:, :, None]

    def expected(payoffs: np.ndarray) -> np.ndarray:
        return np.einsum("hswn,khswa->hsnka", belief, payoffs)

    def of(table: np.ndarray, action: np.ndarray) -> np.ndarray:
        return np.take_along_axis(table, action[..., None], 4)[..., 0]

    usable = np.where(model.available[:, :, None], model.incentives, -np.inf)
    worth = expected(model.incentives - usable.max(4, keepdims=True))
    response, meant = play.response.swapaxes(2, 3), model.messages[rule.intended]
    has_intent = rule.intended[..., None] >= 0
    deviates = has_intent & ~play.obeyed.swapaxes(2, 3)
    is_rival = model.available[:, :, None, None] & (
        response[..., None] != np.arange(worth.shape[4])
    )
    lead = of(worth, response) - np.where(is_rival, worth, -np.inf).max(4)
    actions = np.array([*model.axes["action"], None], object)
    axes = {name: model.axes[name] for name in ("step", "state")}
    is_sent = (model.exists[..., None] & (chance > 0))[..., None]
    return long_form(
        axes | {"signal": rule.names, "type": model.types},
        np.broadcast_to(is_sent, response.shape),
        probability=chance[..., None],
        intended=actions[np.where(has_intent, meant, -1)],
        response=actions[response],
        deviates=deviates,
        gain=np.where(has_intent, deviates * (of(worth, response) - of(worth, meant)), np.nan),
        expects=of(expected(model.receiver), response),
        lead=np.where(np.isfinite(lead), lead.clip(0), np.nan),
        **more,
        outcomes=_pools(model, rule)[..., None],
    )


def _pools(model: Model, rule: Rule) -> np.ndarray:
    """For each signal, a description of the outcomes that send it."""

    @functools.cache
    def described(column: bytes) -> str:
        shares = np.frombuffer(column)
        names = [
            (f"{100 * shares[i]:.{3 if shares[i] < 0.999 else 9}g}% of " if shares[i] < 1 else "")
            + model.axes["outcome"][i]
            for i in np.flatnonzero(shares)
        ]
        rest = f" and {len(names) - _MOST_NAMED:,} more" * (len(names) > _MOST_NAMED)
        return ", ".join(names[:_MOST_NAMED]) + rest

    columns = rule.scheme.swapaxes(2, 3)
    pools = [described(column.tobytes()) for column in columns.reshape(-1, columns.shape[3])]
    return np.array(pools, object).reshape(columns.shape[:3])


def posterior_frame(model: Model, rule: Rule) -> pd.DataFrame:
    joint = (model.prior[..., None] * rule.scheme).swapaxes(2, 3)
    chance = joint.sum(3, keepdims=True)
    axes = {name: model.axes[name] for name in ("step", "state")}
    return long_form(
        axes | {"signal": rule.names, "outcome": model.axes["outcome"]},
        np.broadcast_to(model.exists[..., None, None] & (chance > 0), joint.shape),
        probability=joint / np.where(chance > 0, chance, 1),
    )


def estimate_frame(summary: LogSummary) -> pd.DataFrame:
    """Each cell's visits, prior and mean reward. Pooled counts are repeated at each step."""
    model, has_prior = summary.model, summary.outcomes.any(2, keepdims=True)
    return long_form(
        model.axes,
        model.cells,
        visits=summary.visits.astype(int),
        prior=np.where(has_prior, model.prior, np.nan)[..., None],
        reward=np.where(summary.visits > 0, summary.means, np.nan),
    )


def move_frame(summary: LogSummary) -> pd.DataFrame | None:
    model = summary.model
    if not model.has_moves:
        return None
    steps = len(model.exists) - (model.discount is None)
    moves = np.broadcast_to(summary.moves, model.transition.shape)[:steps]
    frequencies = moves / moves.sum(4, keepdims=True).clip(1)
    return long_form(
        model.axes | {"next_state": model.axes["state"]}, moves > 0, probability=frequencies
    )


def records(table: pd.DataFrame) -> list[dict[str, Any]]:
    return table.astype(object).where(table.notna(), None).to_dict("records")
