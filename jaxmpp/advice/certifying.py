"""A lower confidence bound on a rule's value from a log, and the rule that maximises it.

The priors, the mean rewards, the transitions and the start states that must be estimated share the
failure probability equally. The bound holds for all rules at once, and so for one chosen by it.
"""

import functools
from dataclasses import replace

import numpy as np
from jaxtyping import Float

from jaxmpp.advice.demands import Demands
from jaxmpp.advice.floor import Search
from jaxmpp.advice.log_summary import Box, LogSummary, can_follow
from jaxmpp.advice.valuation import Evaluator, best_rule
from jaxmpp.files.labelled import Model
from jaxmpp.files.policies import Rule

Values = Float[np.ndarray, "H S"]
_MOST_ITERATIONS, _MOST_PLANS = 50, 4


class ConfidenceSet:
    """Every model that the log leaves plausible. It holds the true one with this confidence."""

    def __init__(self, summary: LogSummary, confidence: float) -> None:
        self.summary, self.confidence = summary, confidence
        model, known = summary.model, summary.known
        learns_moves = model.has_moves and not known.transitions
        delta = (1 - confidence) / (
            1 + (not known.payoffs) + learns_moves + (not model.has_initial)
        )
        self.model = replace(model, sender=summary.least_rewards(delta))
        self._evaluator = Evaluator(self.model)
        self._priors, self._moves, self._starts = Box.around(summary.outcomes, delta), None, None
        if learns_moves:
            lower, upper = Box.around(summary.moves, delta)
            self._moves = Box(lower * can_follow(model), upper * can_follow(model))
        if not model.has_initial:
            lower, upper = Box.around(summary.starts, delta)
            self._starts = Box(lower, upper * model.exists[0])

    @property
    def demands(self) -> Demands:
        return Demands(0.0, *(np.broadcast_to(x, self.model.prior.shape) for x in self._priors))

    @functools.cached_property
    def _first_guess(self) -> Values:
        return self.lower_bound(best_rule(self.model, self.demands))[1]

    def _with_worst_moves(self, value: Values) -> Model:
        if self._moves is None:
            return self.model
        ahead = self.model.next_values(value)[:, None, None, None]
        return replace(self.model, transition=self._moves.worst(ahead))

    def lower_bound(self, rule: Rule) -> tuple[float, Values]:
        """The bound from the start and from each state, for a rule that is always followed.

        Policy iteration finds the least favourable model, with nature as the minimising player.
        """
        play = self._evaluator.play(rule)
        taken, value = play.taken, play.value
        for iteration in range(_MOST_ITERATIONS):
            model = self._with_worst_moves(value)
            by_outcome = (taken * model.q(value)).sum(3)
            model = model.with_prior(self._priors.worst(by_outcome))
            excess = max((value - (model.prior * by_outcome).sum(2))[model.exists].max(), 0)
            if excess <= 1e-12 * abs(value).max() or iteration == _MOST_ITERATIONS - 1:
                break
            value = Evaluator(model).play(rule).value
        initial = model.initial if self._starts is None else self._starts.worst(value[0])
        return float(value[0] @ initial - model.effective_horizon * excess), value

    def best(self, search: Search) -> tuple[Rule, bool]:
        """Plan against the moves that were worst for the last plan, while that raises the bound."""
        if self._moves is None:
            return search(self.model)
        kept, bound, value = None, -np.inf, self._first_guess
        for _ in range(_MOST_PLANS):
            found = search(self._with_worst_moves(value))
            new_bound, value = self.lower_bound(found[0])
            if kept and new_bound <= bound + 1e-9 * abs(bound):
                break
            kept, bound = found, new_bound
        assert kept
        return kept
