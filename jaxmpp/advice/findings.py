"""What `design` and `audit` both find out about a rule."""

import dataclasses
import functools
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from jaxmpp.advice import estimating, frames
from jaxmpp.advice.sensitivity import payoff_error
from jaxmpp.advice.task import Task
from jaxmpp.advice.valuation import Play
from jaxmpp.advice.wording import Section, log_sections
from jaxmpp.files.labelled import Model
from jaxmpp.files.policies import Rule

Interval = tuple[float, float]


@dataclass(frozen=True, kw_only=True)
class Findings:
    """Expected totals in the table's units, with receivers who best-respond.

    From logs, every figure but `value` is an estimate, and intervals are approximate.

    Attributes:
        value: The sender's value. From logs, a certified lower bound, or None if there is none.
        estimate: From logs, the point estimate of her value. From a table, her value.
        receiver_value: The receivers' value.
        optimum: The sender's value under the best policy, with no limits and no floor.
        notes: What was left out of the files, adjusted, or found to be at odds.
        confidence: From logs, the probability that the bound holds, and the intervals' level.
        reward_range: From logs, the bounds on a reward that were given.
        interval: From logs, a confidence interval around `estimate`.
        logged: From logs, what the logged policy earned.
        uplift: From logs, `estimate` less `logged`.
    """

    task: Task = field(repr=False)
    rule: Rule = field(repr=False)
    play: Play = field(repr=False)
    value: float | None
    estimate: float
    receiver_value: float
    optimum: float
    notes: tuple[str, ...]
    confidence: float | None = None
    reward_range: Interval | None = None
    interval: Interval | None = None
    logged: float | None = None
    logged_interval: Interval | None = None
    uplift: float | None = None
    uplift_interval: Interval | None = None
    tables: ClassVar[tuple[str, ...]] = ("signals", "estimates", "transitions")

    @property
    def model(self) -> Model:
        return self.task.model

    @property
    def shortfall(self) -> float:
        return self.optimum - self.estimate

    @functools.cached_property
    def signals(self) -> pd.DataFrame:
        """For each signal that is sent: its probability and the `outcomes` that it pools; the
        action `intended` if any, the `response`, whether he `deviates`, and his `gain` by that;
        the payoff that he `expects`, and its `lead` over his next best action."""
        return frames.signal_frame(self.model, self.rule, self.play)

    @functools.cached_property
    def posteriors(self) -> pd.DataFrame:
        """The receiver's belief in each outcome after each signal."""
        return frames.posterior_frame(self.model, self.rule)

    @functools.cached_property
    def estimates(self) -> pd.DataFrame | None:
        """From logs, each cell's visits, prior and mean reward, with NaN for no data."""
        return self.task.plausible and frames.estimate_frame(self.task.plausible.summary)

    @functools.cached_property
    def transitions(self) -> pd.DataFrame | None:
        """From logs, the frequency of each move that was seen."""
        return self.task.plausible and frames.move_frame(self.task.plausible.summary)

    def to_dict(self) -> dict[str, Any]:
        def plain(x: Any) -> Any:
            if isinstance(x, pd.DataFrame):
                return frames.records(x)
            return dataclasses.asdict(x) if dataclasses.is_dataclass(x) else x  # type: ignore[arg-type]

        names = [x.name for x in dataclasses.fields(self) if x.repr]
        facts = {name: getattr(self, name) for name in (*names, "shortfall", *self.tables)}
        return {name: plain(x) for name, x in facts.items() if x is not None or name == "value"}

    def report(self, path: str | os.PathLike) -> None:
        """Write it all on one HTML page, with a plot of the best value against the margin."""
        from jaxmpp.advice.page import write_page  # slow to import

        sections = [*((note, None) for note in self.notes), *self.sections()]
        title = f"Policy {type(self).__name__.lower()}"
        write_page(path, title, sections, self.task, (self.estimate, self.receiver_value))

    def sections(self) -> Iterator[Section]:
        """The findings in paragraphs and short tables, for the terminal and for the page."""
        raise NotImplementedError

    def _log_sections(self, more: dict[str, tuple]) -> Iterator[Section]:
        estimates = {
            "this policy": (self.estimate, self.interval),
            "the logged policy": (self.logged, self.logged_interval),
            "the uplift": (self.uplift, self.uplift_interval),
        }
        if plausible := self.task.plausible:
            yield from log_sections(plausible, estimates | more, self.value, self.receiver_value)

    def _rounded_signals(self) -> pd.DataFrame:
        """`signals` without the tiny payoffs that rounding a policy leaves."""
        places = 2 - int(np.log10(payoff_error(self.task.evaluator) or 1))
        return self.signals.round({"expects": places, "lead": places})


def interval(task: Task, play: Play) -> Interval | None:
    if task.plausible is None:
        return None
    return estimating.estimate(task.plausible.summary, play).interval(task.plausible.confidence)


def findings(
    task: Task, rule: Rule, play: Play, optimum: float | None, deviations: np.ndarray | None = None
) -> dict[str, Any]:
    """The fields of `Findings`. `deviations` are the responses that the log cannot rule out."""
    found = {
        "task": task,
        "rule": rule,
        "play": play,
        "value": play.sender,
        "estimate": play.sender,
        "receiver_value": play.receiver,
        "optimum": play.sender if optimum is None else max(optimum, play.sender),
        "notes": tuple(task.reading.notes),
    }
    if task.plausible is None:
        return found
    summary, confidence = task.plausible.summary, task.plausible.confidence
    known, ours = summary.known, estimating.estimate(summary, play)
    logged = estimating.logged(summary)
    is_bounded = known.payoffs or known.reward_range is not None
    if deviations is not None and deviations.any():
        bias = estimating.bias_from_deviations(summary, rule, play, deviations)
        ours, is_bounded = ours._replace(bias=ours.bias + bias), False
    as_answered = rule._replace(intended=play.told)
    return found | {
        "value": task.plausible.lower_bound(as_answered)[0] if is_bounded else None,
        "confidence": confidence,
        "reward_range": known.reward_range,
        "interval": ours.interval(confidence),
        "logged": logged.value,
        "logged_interval": logged.interval(confidence),
        "uplift": ours.value - logged.value,
        "uplift_interval": ours.less(logged).interval(confidence),
    }
