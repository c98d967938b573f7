"""The best simple rule: few signals, deterministic, monotone, or shared by steps or states.

Policy iteration improves each scheme by a mixed-integer program, which is exact unless steps or
states share schemes. Shared deterministic rules are enumerated where there are few.
"""

import itertools
from collections.abc import Iterator

import numpy as np
from jaxtyping import Int

from jaxmpp.advice.demands import Demands, NoPolicyError, Obedience, possible_deviations
from jaxmpp.advice.mixed_integer import SimpleScheme, Simplicity, best_scheme
from jaxmpp.advice.rounding import Group
from jaxmpp.advice.valuation import Evaluator, Play
from jaxmpp.files.labelled import Model
from jaxmpp.files.policies import Rule

_MOST_CANDIDATES, _MOST_SCHEMES, _MOST_ROUNDS = 1000, 1000, 10


def sharing(model: Model, limits: Simplicity) -> list[Group]:
    """The steps and states that exist, grouped by the scheme that they use."""
    groups: dict[tuple, list] = {}
    for step, state in np.argwhere(model.exists).tolist():
        key = (step * (not limits.same_steps), state * (not limits.same_states))
        groups.setdefault(key, []).append((step, state))
    return list(groups.values())


def simple_rule(
    model: Model, demands: Demands, limits: Simplicity, best: Rule
) -> tuple[Rule, bool]:
    """A rule within the limits, and whether it is sure to be the best. `best` has no limits."""
    evaluator, groups = Evaluator(model), sharing(model, limits)
    if len(groups) > _MOST_SCHEMES and model.exists.shape[1] > 1:
        raise ValueError(
            f"A simple rule for this table needs {len(groups):,} schemes, and the limit is "
            f"{_MOST_SCHEMES:,}. Plan fewer steps, or ask for the same rule at every step."
        )
    # If steps or states that affect each other share a scheme, policy iteration may miss the best.
    is_coupled = model.has_moves and any(len(group) > 1 for group in groups)
    if is_coupled and limits.deterministic:
        partitions = list(itertools.islice(_partitions(model, limits), _MOST_CANDIDATES + 1))
        if len(partitions) ** len(groups) <= _MOST_CANDIDATES:
            return _best_of_all(evaluator, demands, groups, partitions), True

    solved: dict[tuple, SimpleScheme] = {}
    tried: list[tuple[Rule, Play]] = []
    play = unlimited = evaluator.play(best)
    has_settled = False
    while not has_settled and len(tried) < _MOST_ROUNDS:
        rule = _improved(model, demands, limits, groups, play, solved)
        play = evaluator.play(rule)
        has_settled = any(np.allclose(play.value, x.value, 1e-10, 0) for _, x in tried)
        tried.append((rule, play))
    rule, play = max(reversed(tried), key=lambda pair: pair[1].sender)
    if play.sender >= unlimited.sender - 1e-9 * abs(unlimited.sender):
        return rule, True
    return rule, has_settled and not is_coupled and all(x.is_best for x in solved.values())


def _improved(
    model: Model,
    demands: Demands,
    limits: Simplicity,
    groups: list[Group],
    play: Play,
    solved: dict[tuple, SimpleScheme],
) -> Rule:
    """One step of policy iteration: each group's best scheme under the values of `play`."""
    gains = model.prior[..., None] * model.by_message(model.q(play.value - play.value[:, :1]))
    gains -= np.where(model.sendable[:, :, None], gains, -np.inf).max(3, keepdims=True)
    schemes = []
    for group in groups:
        totals: dict[bytes, np.ndarray] = {}
        problems, keys = {}, []
        weights = np.array([play.visits[at] for at in group]) + 1e-6  # no state is ignored
        for at, weight in zip(group, weights / weights.sum(), strict=True):
            own = Obedience(model, demands, *at)
            problems[own.key], totals[own.key] = own, totals.get(own.key, 0) + weight * gains[at]
            keys.append(own.key)
        gain = np.stack(list(totals.values()))
        key = (*problems, gain.astype(np.float32).tobytes())
        if key not in solved:
            solved[key] = best_scheme(list(problems.values()), gain, limits)
        places = {key: place for place, key in enumerate(problems)}
        schemes.append((solved[key].scheme, solved[key].intended[[places[key] for key in keys]]))
    return _assembled(model, groups, schemes)


def _assembled(model: Model, groups: list[Group], schemes: list[tuple]) -> Rule:
    """Signals are numbered in the order of the first outcome that sends them."""
    count = max(scheme.shape[1] for scheme, _ in schemes)
    table, intended = (
        np.zeros((*model.prior.shape, count)),
        np.full((*model.exists.shape, count), -1),
    )
    table[~model.exists, :, 0] = 1
    for group, (scheme, told) in zip(groups, schemes, strict=True):
        steps, states = np.transpose(group)
        is_sent = scheme > 0
        order = np.lexsort((-is_sent[::-1].argmax(0), is_sent.argmax(0)))
        table[steps, states, :, : len(order)] = scheme[:, order]
        intended[steps, states, : len(order)] = told[..., order]
    return Rule([f"signal {number + 1}" for number in range(count)], table, intended)


def _partitions(model: Model, limits: Simplicity) -> Iterator[Int[np.ndarray, " W"]]:
    """Each way to pool the outcomes, as the signal that each sends."""
    outcomes = model.prior.shape[2]
    unfinished = [[0]]
    while unfinished:
        start = unfinished.pop()
        if len(start) == outcomes:
            yield np.array(start)
        else:
            ceiling = min(max(start) + 2, limits.signals or outcomes)
            unfinished += [[*start, x] for x in range(start[-1] * limits.monotone, ceiling)]


def _best_of_all(
    evaluator: Evaluator, demands: Demands, groups: list[Group], partitions: list
) -> Rule:
    model, count = evaluator.model, np.max(partitions) + 1
    tried: list[tuple] = []
    for choice in itertools.product(partitions, repeat=len(groups)):
        schemes = [(np.eye(count)[signals], np.full(count, -1)) for signals in choice]
        rule = _assembled(model, groups, schemes)
        tried.append((evaluator.play(rule).sender, len(tried), schemes))
    for *_, schemes in sorted(tried, key=lambda x: (-x[0], x[1])):
        rule = _assembled(model, groups, schemes)
        rule = rule._replace(intended=evaluator.play(rule).told)
        if not possible_deviations(model, demands, rule).any():
            return rule
    raise NoPolicyError(
        "No rule this simple is sure to be followed. Allow more signals, or a smaller margin or "
        "error in the prior."
    )
