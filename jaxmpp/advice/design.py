"""`design`: from a payoff table, and perhaps logs, to a policy that can be shipped."""

import functools
import os
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd

from jaxmpp.advice import frames
from jaxmpp.advice.findings import Findings, Interval, findings, interval
from jaxmpp.advice.mixed_integer import Simplicity
from jaxmpp.advice.sensitivity import Sensitivity, sensitivity
from jaxmpp.advice.task import read_task
from jaxmpp.advice.valuation import revealing, silent
from jaxmpp.advice.wording import Section, as_text, figure, figures, sensitivity_sections
from jaxmpp.analysis.export import write_csv
from jaxmpp.core import checks
from jaxmpp.files.labelled import Policy
from jaxmpp.files.sheet import Source
from jaxmpp.model.tabular import TabularEnv

if TYPE_CHECKING:  # slow to import
    from matplotlib.figure import Figure


@dataclass(frozen=True, kw_only=True)
class Design(Findings):
    """A policy and its worth. `Findings` describes the rest.

    Attributes:
        decimals: The places to which the policy is given. It is persuasive exactly as it stands.
        fractions: Where ties leave no such decimals, the exact probabilities.
        is_best: Whether it is sure that no rule within the limits that were set is better.
        full_information: The sender's value if she revealed everything.
        no_information: The sender's value if she revealed nothing.
        receiver_full_information: The receivers' value if she revealed everything.
        receiver_no_information: The receivers' value if she revealed nothing.
        full_information_interval: From logs, a confidence interval around `full_information`.
        no_information_interval: From logs, a confidence interval around `no_information`.
        sensitivity: What the policy earns if the table is slightly off, beside a sturdier one.
    """

    decimals: int
    fractions: np.ndarray | None = field(repr=False)
    is_best: bool
    full_information: float
    no_information: float
    receiver_full_information: float
    receiver_no_information: float
    full_information_interval: Interval | None
    no_information_interval: Interval | None
    sensitivity: Sensitivity
    tables: ClassVar = ("scheme", *Findings.tables)

    @functools.cached_property
    def policy(self) -> Policy:
        """The probability of each recommendation, whichever signal carries it."""
        messages = np.arange(len(self.model.messages))
        return self.rule.scheme @ (self.rule.intended.clip(0)[..., None] == messages)

    @property
    def scheme(self) -> pd.DataFrame:
        """The policy by label, with a row for each outcome and action."""
        parts = () if self.fractions is None else ("numerator", "denominator")
        exact = {x: np.frompyfunc(getattr, 2, 1)(self.fractions, x) for x in parts}
        return frames.scheme_frame(self.model, self.rule, **exact)

    @functools.cached_property
    def env(self) -> TabularEnv:
        """The table's environment, for `plan` and `sweep`."""
        if self.task.plausible:
            raise ValueError(
                "Logs give estimates, not an environment. Use Online to go on learning."
            )
        return self.model.env()

    def to_csv(self, path: str | os.PathLike) -> None:
        write_csv(self.scheme, path, float_format=f"%.{self.decimals}f")

    def plot(self) -> "Figure":
        from jaxmpp.analysis.policy_plots import plot_policy  # slow to import

        return plot_policy(self.model.env(), self.policy, self.model.exists)

    def sections(self) -> Iterator[Section]:
        scheme, task = self.scheme.query("probability > 0"), self.task
        if "numerator" in scheme:
            exact = (
                scheme.pop("numerator").astype(str) + "/" + scheme.pop("denominator").astype(str)
            )
            scheme["probability"] = exact.str.removesuffix("/1")
            yield (
                "Ties leave no decimals that receivers are sure to follow, so these are exact.",
                None,
            )
        verb = "Send each signal" if "signal" in scheme else "Recommend each action"
        yield f"{verb} with this probability:", as_text(scheme, probability=f".{self.decimals}f")
        signals = self._rounded_signals().drop(columns=["intended", "deviates", "gain"])
        if "signal" not in scheme and "type" not in signals:
            signals = signals.drop(columns="response")
        yield (
            "What each signal pools, the payoff that the receiver then expects, and its lead over "
            "his next best action:",
            as_text(signals, probability=".4g"),
        )
        if not self.confidence:
            rows = {
                "this policy": (self.estimate, self.receiver_value),
                "full information": (self.full_information, self.receiver_full_information),
                "no information": (self.no_information, self.receiver_no_information),
            }
            title = "The sender's and the receivers' expected payoffs:"
            yield title, figures(rows, "with", "sender", "receivers")
        if task.limits or task.receiver_floor is not None:
            doubt = "A local search found this policy, so a better one may be within them. "
            yield (
                f"The limits cost {figure(self.shortfall)}: without them the best policy is worth "
                f"{figure(self.optimum)}. {doubt * (not self.is_best)}".strip(),
                None,
            )
        yield from sensitivity_sections(self.sensitivity)
        references = {
            "full information": (self.full_information, self.full_information_interval),
            "no information": (self.no_information, self.no_information_interval),
        }
        yield from self._log_sections(references)


def design(
    table: Source,
    transitions: Source | None = None,
    *,
    receiver_floor: float | None = None,
    signals: int | None = None,
    deterministic: bool = False,
    monotone: bool = False,
    same_steps: bool = False,
    same_states: bool = False,
    **problem: Any,
) -> Design:
    """The best persuasive policy for a table, given as a file or a DataFrame.

    Args:
        table: Columns outcome, action, prior, receiver and sender; optionally step, state,
            initial, available, and type with share.
        transitions: Columns next_state and probability, and any of step, state, outcome, action.
        receiver_floor: The least that the receivers' expected total may be.
        signals: Use at most this many signals at each step and state.
        deterministic: Give each outcome one signal.
        monotone: Send later signals on later outcomes, in the order of the table.
        same_steps: Use one scheme at every step.
        same_states: Use one scheme in every state.

    Keyword Args:
        start: The first state, if the table does not settle that.
        horizon: Repeat a table that has no steps this many times.
        discount: Repeat it for ever, with this discount.
        receiver_discount: With `discount`, a receiver who plans ahead but expects no more advice.
        margin: How much each recommendation must beat the other actions by, in his units.
        prior_error: Stay persuasive if each probability is off by up to this share of itself.
        logs: Columns episode, step, state, outcome, action, reward and next_state. They give the
            prior, the sender's payoffs and the transitions, unless those are known.
        known_payoffs: With logs, that the table's column sender is right.
        reward_range: With logs, bounds on any reward. A certified value needs this or the above.
        confidence: With logs, the probability that the policy is persuasive and earns its value.
        shared_prior: With logs, that the prior is the same in every state, which pools the data.
        columns: With logs, its own column names, as in `{"quality": "outcome"}`.
        skip_incomplete: With logs, leave out the rows that have an empty cell.
        encoding: That of the text files, if it is not UTF-8.
    """
    limits = Simplicity(signals, deterministic, monotone, same_steps, same_states)
    if receiver_floor is not None:
        receiver_floor = float(checks.shaped("receiver_floor", receiver_floor))
    free = read_task(table, transitions, **problem)
    if receiver_floor is not None and len(free.model.types) > 1:
        raise ValueError("receiver_floor needs receivers of one type. Use a margin instead.")
    task = replace(free, limits=limits, receiver_floor=receiver_floor)
    model, evaluator, (rule, decimals, fractions) = task.model, task.evaluator, task.rounded_best
    is_limited = limits or receiver_floor is not None
    optimum = evaluator.play(free.best[0]).sender if is_limited else None
    play, full, none = (evaluator.play(x) for x in (rule, revealing(model), silent(model)))
    return Design(
        **findings(task, rule, play, optimum),
        decimals=decimals,
        fractions=fractions,
        is_best=task.best[1],
        full_information=full.sender,
        no_information=none.sender,
        receiver_full_information=full.receiver,
        receiver_no_information=none.receiver,
        full_information_interval=interval(task, full),
        no_information_interval=interval(task, none),
        sensitivity=sensitivity(task, rule),
    )
