"""The problem that `design` and `audit` are given, read once, and the search for its best rule."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass

from jaxmpp.advice.certifying import ConfidenceSet
from jaxmpp.advice.demands import Demands
from jaxmpp.advice.floor import above_floor
from jaxmpp.advice.log_summary import Known, LogSummary
from jaxmpp.advice.mixed_integer import Simplicity
from jaxmpp.advice.rounding import Rounded, rounded
from jaxmpp.advice.rules import sharing, simple_rule
from jaxmpp.advice.valuation import Evaluator, best_rule, far_sighted
from jaxmpp.core import checks
from jaxmpp.files.labelled import Model
from jaxmpp.files.logs import checked_reward_range, read_log
from jaxmpp.files.model import read_model
from jaxmpp.files.policies import Rule
from jaxmpp.files.sheet import Reading, Source


@dataclass(frozen=True)
class Task:
    """With logs, `evaluator` holds the estimated model, and `plausible` the models around it."""

    evaluator: Evaluator
    reading: Reading
    margin: float
    prior_error: float
    plausible: ConfidenceSet | None = None
    limits: Simplicity = Simplicity()  # noqa: RUF009
    receiver_floor: float | None = None

    @property
    def model(self) -> Model:
        return self.evaluator.model

    @property
    def demands(self) -> Demands:
        exact = Demands(0.0, self.model.prior, self.model.prior)
        demands = self.plausible.demands if self.plausible else exact
        return demands.widened(self.margin, self.prior_error)

    @functools.cached_property
    def best(self) -> tuple[Rule, bool]:
        """The best rule, and whether none within the limits can be better."""
        return (
            self.plausible.best(self._with_floor)
            if self.plausible
            else self._with_floor(self.model)
        )

    @property
    def rounded_best(self) -> Rounded:
        value = self.evaluator.play(self.best[0]).value
        q, groups = self.model.q(value - value[:, :1]), sharing(self.model, self.limits)
        return rounded(self.model, self.demands, self.best[0], q, groups)

    def _with_floor(self, model: Model) -> tuple[Rule, bool]:
        if self.receiver_floor is None:
            return self._with_limits(model)
        return above_floor(
            self._with_limits, model, self.evaluator, self.receiver_floor, not self.limits
        )

    def _with_limits(self, model: Model) -> tuple[Rule, bool]:
        rule = best_rule(model, self.demands)
        return simple_rule(model, self.demands, self.limits, rule) if self.limits else (rule, True)


def read_task(
    table: Source,
    transitions: Source | None,
    *,
    start: str | None = None,
    horizon: int | None = None,
    discount: float | None = None,
    receiver_discount: float = 0.0,
    margin: float = 0.0,
    prior_error: float = 0.0,
    logs: Source | None = None,
    known_payoffs: bool = False,
    reward_range: tuple[float, float] | None = None,
    confidence: float = 0.95,
    shared_prior: bool = False,
    columns: Mapping[str, str] | None = None,
    skip_incomplete: bool = False,
    encoding: str | None = None,
) -> Task:
    """Check the options, which `design` describes, and read the files."""
    for_logs = {
        "known_payoffs": known_payoffs,
        "reward_range": reward_range is not None,
        "confidence": confidence != 0.95,
        "shared_prior": shared_prior,
        "columns": columns,
        "skip_incomplete": skip_incomplete,
    }
    if logs is None and (unused := [name for name, is_set in for_logs.items() if is_set]):
        raise ValueError(f"{unused[0]} applies to logs, and none were given.")
    if receiver_discount and discount is None:
        raise ValueError("receiver_discount needs a discount too.")
    if receiver_discount and logs is not None:
        raise ValueError(
            "A log cannot show what a receiver who plans ahead expects. Drop receiver_discount, "
            "and add what he expects to the receiver's payoffs."
        )
    for name, number, low, high in (
        ("discount", discount or 0, 0, 0.9999),
        ("receiver_discount", receiver_discount, 0, 0.9999),
        ("margin", margin, 0, float("inf")),
        ("prior_error", prior_error, 0, 1),
        ("confidence", confidence, 0.5, 1 - 1e-9),
    ):
        checks.require_between(name, checks.shaped(name, number), low, high)

    reading, margin, prior_error = Reading(encoding), float(margin), float(prior_error)
    learned = () if logs is None else ("prior", *["sender"] * (not known_payoffs))
    model = read_model(table, transitions, reading, start, horizon, discount, learned)
    if logs is None:
        model = far_sighted(model, receiver_discount) if receiver_discount else model
        return Task(Evaluator(model), reading, margin, prior_error)
    reward_range = None if reward_range is None else checked_reward_range(reward_range)
    log, _ = read_log(logs, model, reading, reward_range, columns, skip_incomplete, known_payoffs)
    known = Known(known_payoffs, transitions is not None, shared_prior, reward_range)
    summary = LogSummary.of(log, model, known)
    for note in (*summary.gaps(), *summary.contradictions()):
        reading.note(note)
    plausible = ConfidenceSet(summary, confidence)
    return Task(Evaluator(summary.model), reading, margin, prior_error, plausible)
