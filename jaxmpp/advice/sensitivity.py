"""What a rule earns if the table is slightly wrong about the receivers."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Float

from jaxmpp.advice.demands import NoPolicyError
from jaxmpp.advice.task import Task
from jaxmpp.advice.valuation import Evaluator, Play
from jaxmpp.files.labelled import Model
from jaxmpp.files.policies import Rule

_ERROR, _MOST_ACTIONS = 0.01, 6


@dataclass(frozen=True)
class ValuesUnderError:
    """A rule's value as the table stands, and under the worst of each kind of error."""

    as_given: float
    payoffs_off: float
    prior_off: float


@dataclass(frozen=True)
class Sensitivity:
    """How a policy fares under small errors, beside the best one that is built to bear them.

    Attributes:
        payoff_error: How much more or less receivers are taken to value any one action.
        prior_error: How far each probability is taken to be off, as a share of itself.
        policy: This policy's values.
        sturdier: The values of the policy that `options` give, unless that is this policy.
        options: The keywords of `design` that give it.
    """

    payoff_error: float
    prior_error: float
    policy: ValuesUnderError
    sturdier: ValuesUnderError | None
    options: dict[str, float]


def sensitivity(task: Task, rule: Rule) -> Sensitivity:
    error = payoff_error(task.evaluator)
    options = {"margin": max(task.margin, error), "prior_error": max(task.prior_error, _ERROR)}
    rules = [rule]
    if (task.margin, task.prior_error) != tuple(options.values()):
        try:
            rules.append(replace(task, **options).best[0])  # type: ignore[arg-type]
        except NoPolicyError:
            options = {}

    def least(models: Iterator[Model]) -> np.ndarray:
        evaluators = map(Evaluator, models)
        return np.min([[evaluator.play(x).sender for x in rules] for evaluator in evaluators], 0)

    plays = [task.evaluator.play(x) for x in rules]
    ties = sum(_near_ties(task.model, *pair, error) for pair in zip(rules, plays, strict=True))
    actions = np.argsort(-ties, kind="stable")[:_MOST_ACTIONS]
    as_given = np.array([play.sender for play in plays])
    worst = map(
        least, (_other_payoffs(task.model, actions, error), _other_priors(task.evaluator, actions))
    )
    ours, *other = (ValuesUnderError(*row) for row in np.stack([as_given, *worst], 1).tolist())
    return Sensitivity(error, _ERROR, ours, next(iter(other), None), options if other else {})


def payoff_error(evaluator: Evaluator) -> float:
    """A hundredth of the median lead of an outcome's best action, to one significant digit."""
    model = evaluator.model
    payoffs = np.where(evaluator.usable[:, :, :, None], model.incentives, -np.inf)[:, model.exists]
    best = payoffs.max(-1, keepdims=True)
    leads = best[..., 0] - np.where(payoffs < best, payoffs, -np.inf).max(-1)
    weights = model.shares[:, None, None] * model.prior[model.exists] * np.isfinite(leads)
    if not weights.any():
        return 0.0
    leads, weights = leads[weights > 0], weights[weights > 0]
    return float(f"{_ERROR * np.quantile(leads, 0.5, weights=weights, method='inverted_cdf'):.1g}")


def _near_ties(model: Model, rule: Rule, play: Play, error: float) -> Float[np.ndarray, " A"]:
    """How often each action is one of several that are within the error of a signal's best."""
    joint = ((play.visits[..., None] * model.prior)[..., None] * rule.scheme).swapaxes(2, 3)
    chance = joint.sum(3, keepdims=True)
    worth = np.where(model.available[:, :, None], joint @ model.incentives, -np.inf)
    is_close = worth >= worth.max(4, keepdims=True) - error * chance
    return (chance * is_close * (is_close.sum(4, keepdims=True) > 1)).sum((0, 1, 2, 3))


def _other_payoffs(model: Model, actions: np.ndarray, error: float) -> Iterator[Model]:
    for is_it in np.eye(model.sender.shape[3])[actions]:
        for change in (error, -error):
            yield replace(model, receiver=model.receiver + change * is_it)


def _other_priors(evaluator: Evaluator, actions: np.ndarray) -> Iterator[Model]:
    """For each action, the prior that leans most towards or against the outcomes that suit it."""
    model, usable = evaluator.model, np.expand_dims(evaluator.usable.any(0), 2)
    payoffs = np.einsum("k,khswa->hswa", model.shares, model.incentives)
    for action in actions:
        others = np.where(usable, payoffs, -np.inf)
        others[..., action] = -np.inf
        lead = np.nan_to_num(payoffs[..., action] - others.max(3), posinf=0)
        suits = usable[..., action] & (lead > (model.prior * lead).sum(2, keepdims=True))
        mass = (model.prior * suits).sum(2, keepdims=True)
        moved = _ERROR * np.minimum(mass, 1 - mass)
        change = moved * np.where(suits, 1 / mass.clip(1e-300), -1 / (1 - mass).clip(1e-300))
        yield model.with_prior(model.prior * (1 + change))
        yield model.with_prior(model.prior * (1 - change))
