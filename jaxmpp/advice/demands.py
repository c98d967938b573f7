"""What it takes to persuade, as linear constraints on the host, in floats or in exact fractions."""

import functools
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped

from jaxmpp.files.labelled import Model
from jaxmpp.files.numerals import as_typed
from jaxmpp.files.policies import Rule
from jaxmpp.persuasion.obedience import less_margin
from jaxmpp.persuasion.responses import is_dominated

exactly = np.frompyfunc(as_typed, 1, 1)


class NoPolicyError(ValueError):
    """No policy was found that meets all that was asked."""


class Demands(NamedTuple):
    """A recommendation must lead by the margin, under every prior between the two ends."""

    margin: float
    lower: Float[np.ndarray, "H S W"]
    upper: Float[np.ndarray, "H S W"]

    def widened(self, margin: float, prior_error: float) -> "Demands":
        upper = np.minimum(self.upper * (1 + prior_error), 1)
        return Demands(margin, self.lower * (1 - prior_error), upper)


class Obedience:
    """The constraints at one step and state: one for each type and rival action."""

    def __init__(self, model: Model, demands: Demands, step: int, state: int) -> None:
        self._payoffs = model.incentives[:, step, state]
        self._margin, self._messages = float(demands.margin), model.messages
        self._ends = np.stack([demands.lower[step, state], demands.upper[step, state]])
        if (self._ends == model.prior[step, state]).all():
            self._ends = np.stack([model.typed_prior[step, state]] * 2)
        self._available = model.available[step, state]
        self.key = b"".join(x.tobytes() for x in (self._payoffs, self._ends, self._available))

    @functools.cached_property
    def _usable(self) -> Bool[np.ndarray, "K A"]:
        """For each type, the available actions that no other beats at every outcome."""
        offered = np.where(self._available, self._payoffs, -np.inf)
        return self._available & ~np.asarray(is_dominated(offered))

    @property
    def sendable(self) -> Bool[np.ndarray, " M"]:
        return self._usable[np.arange(len(self._usable)), self._messages].all(1)

    def terms(
        self, outcomes: Int[np.ndarray, " E"], told: Int[np.ndarray, " E"], exact: bool = False
    ) -> Shaped[np.ndarray, "E C"]:
        """What each unit of probability on an outcome and message adds to that message's slacks."""
        number = exactly if exact else np.asarray
        payoffs, margin = number(self._payoffs[:, outcomes]), number(self._margin)
        lower, upper = number(self._ends[:, outcomes, None])
        own = self._messages[told].T[..., None]
        mine = np.take_along_axis(payoffs, own, 2)
        is_rival = self._usable[:, None]
        is_best = ((mine >= payoffs) | ~is_rival).all(2, keepdims=True)
        lead = less_margin(mine - payoffs, is_best, margin)
        counts = is_rival & (own != np.arange(payoffs.shape[2]))
        terms = counts * lead * np.where(lead > 0, lower, upper)
        return terms.transpose(1, 0, 2).reshape(len(outcomes), -1)

    def deviations(
        self, scheme: Float[np.ndarray, "W N"], intended: Int[np.ndarray, " N"]
    ) -> Bool[np.ndarray, "N K A"]:
        """On each signal, the rivals whose constraint fails in exact fractions."""
        outcomes, signals = np.nonzero(scheme)
        terms = self.terms(outcomes, intended[signals], exact=True)
        sums = slacks(terms, exactly(scheme[outcomes, signals]), signals, len(intended))
        return (sums < 0).reshape(len(intended), len(self._payoffs), -1)


def possible_deviations(
    model: Model, demands: Demands, rule: Rule
) -> Bool[np.ndarray, "H S N K A"]:
    """The actions that each signal's intended ones do not beat as the demands require."""
    known: dict[tuple, np.ndarray] = {}
    found = np.zeros((*rule.intended.shape, len(model.types), model.sender.shape[3]), bool)
    for at in map(tuple, np.argwhere(model.exists)):
        own = Obedience(model, demands, *at)
        key = (own.key, rule.scheme[at].tobytes(), rule.intended[at].tobytes())
        if key not in known:
            known[key] = own.deviations(rule.scheme[at], rule.intended[at])
        found[at] = known[key]
    return found


def slacks(
    terms: Shaped[np.ndarray, "E C"],
    chances: Shaped[np.ndarray, " E"],
    signals: Int[np.ndarray, " E"],
    count: int,
) -> Shaped[np.ndarray, "N C"]:
    sums = np.zeros((count, terms.shape[1]), terms.dtype)
    np.add.at(sums, signals, terms * chances[:, None])
    return sums
