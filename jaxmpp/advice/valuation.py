"""`plan` and `evaluate` for a user's tables, in float64.

Margins, regions and payoffs are all arguments, so every variant of a problem shares one compiled
program for planning and one for evaluation.
"""

import functools
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float, Int

from jaxmpp.advice.demands import Demands, NoPolicyError
from jaxmpp.files.labelled import Model, Policy, Table
from jaxmpp.files.policies import Rule
from jaxmpp.model.signals import Signals
from jaxmpp.model.tabular import TabularEnv
from jaxmpp.persuasion.robust import Intervals
from jaxmpp.planning.backward import Plan
from jaxmpp.planning.discounted import plan_discounted, with_foresight
from jaxmpp.planning.evaluate import evaluate
from jaxmpp.planning.optimal import plan
from jaxmpp.solvers.methods import ExactLP, Knapsack, Pivoting, Solver


class Play(NamedTuple):
    """What comes of a rule when receivers best-respond.

    Attributes:
        sender: The sender's expected total from the start.
        receiver: The receivers' expected total from the start.
        value: The sender's expected total from each step and state.
        visits: The probability of reaching each step and state, times any discount.
        response: The action that each type takes on each signal.
        obeyed: Whether he follows the signal's intention, if it has one.
        told: The message that those responses amount to.
        taken: The probability of each action at each outcome.
    """

    sender: float
    receiver: float
    value: Float[np.ndarray, "H S"]
    visits: Float[np.ndarray, "H S"]
    response: Int[np.ndarray, "H S K N"]
    obeyed: Bool[np.ndarray, "H S K N"]
    told: Int[np.ndarray, "H S N"]
    taken: Table


def _env(model: Model) -> TabularEnv:
    with jax.enable_x64(True):
        return replace(model, stationary=frozenset()).env(shared_prior=False)


def _are_steps_identical(model: Model, *more: np.ndarray) -> bool:
    """Whether one state repeats with the same tables, so that one step stands for them all."""
    tables = (*model.receiver, model.sender, model.available, model.prior, *more)
    is_one_state = model.exists.shape[1] == 1 < len(model.exists)
    return is_one_state and all(not x.strides[0] or (x == x[:1]).all() for x in tables)


class Evaluator:
    """Evaluates rules on one model, whose environment it builds once."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self._one_step = Evaluator(model.first_step()) if _are_steps_identical(model) else None

    @functools.cached_property
    def _env(self) -> TabularEnv:
        return _env(self.model)

    @property
    def usable(self) -> Bool[np.ndarray, "K #H S A"]:
        """The actions that are available, and that no other beats at every outcome."""
        return np.asarray((self._one_step or self)._env.usable)

    def play(self, rule: Rule) -> Play:
        if self._one_step is None or not _are_steps_identical(self.model, *rule[1:]):
            return self._played(rule)
        steps, first = len(rule.scheme), Rule(rule.names, rule.scheme[:1], rule.intended[:1])
        sender, receiver, value, *rest = self._one_step.play(first)
        repeated = (np.broadcast_to(x, (steps, *x.shape[1:])) for x in rest)
        value = np.arange(steps, 0, -1)[:, None] * value
        return Play(steps * sender, steps * receiver, value, *repeated)

    def _played(self, rule: Rule) -> Play:
        model, (_, _, outcomes, actions) = self.model, self.model.sender.shape
        messages, types = model.messages.shape
        # `evaluate` takes one intention for each column, so each signal is split by intention.
        pairs = np.arange(len(rule.names)) * (messages + 1) + rule.intended + 1
        distinct, column = np.unique(pairs, return_inverse=True)
        column = column.reshape(pairs.shape)[:, :, None]
        width = messages if len(distinct) <= messages else -(-len(distinct) // 8) * 8
        scheme, intended = np.zeros((*model.prior.shape, width)), np.full((width, types), -1)
        np.put_along_axis(scheme, column.repeat(outcomes, 2), rule.scheme, 3)
        meant = distinct % (messages + 1) - 1
        intended[: len(meant)] = np.where(meant[:, None] < 0, -1, model.messages[meant])
        with jax.enable_x64(True):
            found = evaluate(self._env, Signals(scheme, intended), discount=model.discount)
            found = jax.device_get(found)
        response, obeyed = (
            np.take_along_axis(x.reshape(*model.exists.shape, types, width), column, 3)
            for x in (found.response.argmax(-1), found.obeyed)
        )
        is_taken = response[..., None] == np.arange(actions)
        taken = rule.scheme @ np.einsum("k,hskna->hsna", model.shares, is_taken)
        joint = (model.prior[..., None] * rule.scheme)[:, :, None] @ is_taken
        his = np.einsum("k,hskwa,khswa->hs", model.shares, joint, model.receiver)
        return Play(
            sender=float(found.value[0] @ model.initial),
            receiver=float((found.visits * his).sum()),
            value=found.value,
            visits=found.visits,
            response=response,
            obeyed=obeyed,
            told=np.ravel_multi_index(tuple(np.moveaxis(response, 2, 0)), [actions] * types),
            taken=taken,
        )


def best_rule(model: Model, demands: Demands) -> Rule:
    """The best rule that meets the demands. One that the solvers cannot vouch for is refused."""
    if _are_steps_identical(model, *demands[1:]):
        first = Demands(demands.margin, demands.lower[:1], demands.upper[:1])
        policy = _best_policy(model.first_step(), first)
    else:
        policy = _best_policy(model, demands)
    return Rule.recommending(model, np.broadcast_to(policy, (*model.prior.shape, policy.shape[-1])))


def _best_policy(model: Model, demands: Demands) -> Policy:
    """The optimal policy, planned again with clipped payoffs if a huge one spoils the precision.

    The solvers' error grows with the largest payoff, even one that the policy never meets. The
    plan for the clipped payoffs is kept only if it avoids every loss that was clipped.
    """

    def is_met(policy: Policy) -> Bool[np.ndarray, "H S W A"]:
        is_taken = (model.messages[..., None] == np.arange(model.sender.shape[3])).any(1)
        return (model.prior[..., None] * policy > 0) @ is_taken & model.cells

    found = _planned(model, demands)
    met = model.sender[is_met(found.policy)]
    distances = abs(model.sender[model.cells] - met.min())
    spread = max(np.ptp(met), np.quantile(distances, 0.5, method="lower"))
    reach = 1e4 * model.effective_horizon * spread
    clipped = model.sender.clip(met.min() - reach, met.max() + reach)
    if found.gap > 1e-6 * spread and (clipped != model.sender).any():
        policy = _planned(replace(model, sender=clipped), demands).policy
        if not (is_met(policy) & (clipped > model.sender)).any():
            return policy
    return found.policy


def _planned(model: Model, demands: Demands) -> Plan:
    # HiGHS is the quicker on large problems. On small ones, importing and calling it is the cost.
    solvers: list[Solver] = [ExactLP(), Pivoting()]
    if model.prior.shape[2] * len(model.messages) <= 256:
        solvers = [Knapsack()] * (len(model.messages) == 2) + solvers[::-1]
    safeguards: dict[str, Any] = {"robust": Intervals(*demands[1:]), "margin": demands.margin}
    with jax.enable_x64(True):
        env = _env(model)
        for solver in solvers:
            if model.discount is None:
                found = plan(env, solver=solver, **safeguards)
            else:
                found = plan_discounted(env, model.discount, solver=solver, **safeguards)
            if (found := jax.device_get(found)).converged:
                return found
    raise NoPolicyError(
        f"The solvers could not certify the best policy: up to {found.gap:.3g} may be left to "
        "gain. If a huge payoff stands for a forbidden action, write no in a column 'available'."
    )


def revealing(model: Model) -> Rule:
    """Full revelation, with ties in the sender's favour: the best rule for every prior at once."""
    return best_rule(model, Demands(0.0, np.zeros(model.prior.shape), np.ones(model.prior.shape)))


def silent(model: Model) -> Rule:
    return Rule([""], np.ones((*model.prior.shape, 1)), np.full((*model.exists.shape, 1), -1))


def far_sighted(model: Model, receiver_discount: float) -> Model:
    """The model with receivers who plan ahead, but expect no more advice."""
    with jax.enable_x64(True):
        values = np.asarray(with_foresight(_env(model), float(receiver_discount))[1])
    ahead = [receiver_discount * model.transition @ (value - value.min()) for value in values]
    return replace(model, foresight=np.stack(ahead))
