"""The best rule that leaves the receivers at least a given total.

The sender plans as if she shared their payoff at some rate, and the rate is sought along the
frontier of both sides' values. The answer mixes the two neighbouring rules there.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from jaxmpp.advice.demands import NoPolicyError
from jaxmpp.advice.valuation import Evaluator
from jaxmpp.files.labelled import Model
from jaxmpp.files.policies import Rule

Search = Callable[[Model], tuple[Rule, bool]]  # a model's best rule, and whether that is sure
_MOST_ROUNDS = 40


def above_floor(
    search: Search, model: Model, evaluator: Evaluator, floor: float, may_mix: bool
) -> tuple[Rule, bool]:
    """`model` is what is planned for, and `evaluator` where both sides' values are measured."""
    low_rule, is_exact = search(model)
    if (low := evaluator.play(low_rule)).receiver >= floor:
        return low_rule, is_exact
    high_rule, _ = search(replace(model, sender=model.receiver[0]))
    if (high := evaluator.play(high_rule)).receiver < floor - 1e-9 * abs(floor):
        raise NoPolicyError(
            f"receiver_floor is {floor:g}, but the most that was found for receivers is "
            f"{high.receiver:.6g}. Lower it."
        )
    for _ in range(_MOST_ROUNDS):
        if high.receiver <= low.receiver:
            return high_rule, is_exact
        rate = max(low.sender - high.sender, 0) / (high.receiver - low.receiver)
        # A rate of exactly zero would leave the sender's ties to chance.
        rate = max(rate, 1e-9 * abs(low.sender) / (high.receiver - low.receiver))
        rule, _ = search(replace(model, sender=model.sender + rate * model.receiver[0]))
        new = evaluator.play(rule)
        gain = new.sender - low.sender + rate * (new.receiver - low.receiver)
        if gain <= 1e-8 * abs(low.sender - high.sender):
            break
        if new.receiver >= floor - 1e-9 * abs(floor):
            high_rule, high = rule, new
        else:
            low_rule, low = rule, new
    if not may_mix:
        return high_rule, False
    # A little more than is needed, which rounding may take.
    share = min((floor - low.receiver) / (high.receiver - low.receiver) + 2e-5, 1)
    ours, theirs = share * high.visits, (1 - share) * low.visits
    weight = np.divide(ours, ours + theirs, out=np.ones_like(ours), where=ours + theirs > 0)
    scheme = low_rule.scheme + weight[..., None, None] * (high_rule.scheme - low_rule.scheme)
    return high_rule._replace(scheme=scheme), is_exact
