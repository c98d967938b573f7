"""Point estimates from a log, with approximate intervals by the delta method.

Each episode's influence on an estimate is worked out, so a difference of two estimates from one
log gets an interval that allows for what they share.
"""

from dataclasses import replace
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from jaxmpp.advice.log_summary import Known, LogSummary, at
from jaxmpp.advice.valuation import Evaluator, Play, silent
from jaxmpp.files.policies import Rule


class Estimate(NamedTuple):
    """A value, each episode's influence on it, and the most bias that missing data can cause."""

    value: float
    influence: Float[np.ndarray, " episodes"]
    bias: float

    def less(self, other: "Estimate") -> "Estimate":
        difference = self.influence - other.influence
        return Estimate(self.value - other.value, difference, self.bias + other.bias)

    def interval(self, confidence: float) -> tuple[float, float]:
        error = NormalDist().inv_cdf((1 + confidence) / 2) * np.linalg.norm(self.influence)
        return float(self.value - error - self.bias), float(self.value + error + self.bias)


def estimate(summary: LogSummary, play: Play) -> Estimate:
    """The estimate of a rule's value, given its `play` on the estimated model."""
    model, log, known = summary.model, summary.log, summary.known
    cell, by_row, bias = log.cell(model), np.zeros(len(log.step)), 0.0

    def add_frequencies(
        counts: np.ndarray, slope: np.ndarray, index: tuple, counted: np.ndarray | bool
    ) -> None:
        """`slope` is the value's derivative in each probability."""
        nonlocal by_row, bias
        slope, samples = _pooled(slope, counts.shape), counts.sum(-1, keepdims=True)
        centred = slope - (counts * slope).sum(-1, keepdims=True) / samples.clip(1)
        by_row += counted * at(centred / samples.clip(1), index)
        bias += np.ptp(slope, -1)[samples[..., 0] == 0].sum()

    by_outcome = (play.taken * model.q(play.value)).sum(3)
    add_frequencies(summary.outcomes, play.visits[..., None] * by_outcome, cell[:3], True)
    flow = (play.visits[..., None] * model.prior)[..., None] * play.taken
    if not known.transitions:
        slope = flow[..., None] * model.next_values(play.value)[:, None, None, None]
        add_frequencies(summary.moves, slope, (*cell, log.next_state), log.next_state >= 0)
    if not model.has_initial:
        add_frequencies(summary.starts, play.value[0], (log.state,), log.step == 0)
    if not known.payoffs:
        flow = _pooled(flow, summary.visits.shape)
        by_row += at(flow / summary.visits.clip(1), cell) * (log.reward - at(summary.means, cell))
        bias += _reward_bias(summary) * flow[summary.visits == 0].sum()
    return Estimate(play.sender, np.bincount(log.episode, by_row), bias)


def bias_from_deviations(
    summary: LogSummary, rule: Rule, play: Play, deviations: Bool[np.ndarray, "H S N K A"]
) -> float:
    """How far the value could move if receivers made the deviations that are not ruled out."""
    model = summary.model
    flow = (play.visits[..., None] * model.prior)[..., None] * rule.scheme
    worth = np.einsum("hswn,hswa->hsna", flow, model.q(play.value))[:, :, :, None]
    change = abs(worth - np.take_along_axis(worth, play.response.swapaxes(2, 3)[..., None], 4))
    if not summary.known.payoffs:
        unseen = np.broadcast_to(summary.visits == 0, model.sender.shape)
        change += _reward_bias(summary) * np.einsum("hswn,hswa->hsna", flow, unseen)[:, :, :, None]
    return float(((change * deviations).max(4) @ model.shares).sum())


def _reward_bias(summary: LogSummary) -> float:
    """How far a reward with no data may be from the mean reward that stands in for it."""
    return max(abs(end - summary.log.reward.mean()) for end in summary.reward_range)


def logged(summary: LogSummary) -> Estimate:
    """What the logged policy earned: the value of the chain of states and rewards that it made.

    For whole episodes from the same start, that is their mean total.
    """
    model, log = summary.model, summary.log
    one = np.s_[:, :, :1, :1]
    chain = replace(
        model,
        axes=model.axes | {"outcome": [""], "action": [""]},
        types=[""],
        shares=np.ones(1),
        available=np.ones_like(model.available[..., :1]),
        receiver=np.zeros_like(model.sender[one])[None],
        sender=model.sender[one],
        prior=model.prior[..., :1],
        transition=model.transition[one],
        stationary=frozenset(),
    )
    rows = log._replace(outcome=0 * log.outcome, action=0 * log.action)
    found = LogSummary.of(rows, chain, Known(False, False, False, summary.known.reward_range))
    return estimate(found, Evaluator(found.model).play(silent(found.model)))


def _pooled(table: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    return table.sum(tuple(axis for axis, size in enumerate(shape) if size == 1), keepdims=True)
