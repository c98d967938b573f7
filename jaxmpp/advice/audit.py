"""`audit`: how receivers respond to today's policy, and how far it is from the best."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from jaxtyping import Bool

from jaxmpp.advice import frames
from jaxmpp.advice.demands import possible_deviations
from jaxmpp.advice.findings import Findings, findings
from jaxmpp.advice.task import read_task
from jaxmpp.advice.wording import Section, as_text, figure
from jaxmpp.files.policies import read_policy
from jaxmpp.files.sheet import Source


@dataclass(frozen=True, kw_only=True)
class Audit(Findings):
    """`Findings` for a given policy.

    With a margin, an error in the prior or logs, `signals` has a column `sturdy`: whether the
    response would stand under them all.
    """

    is_sturdy: Bool[np.ndarray, "H S N"] | None = field(repr=False)
    tables: ClassVar = ("posteriors", *Findings.tables)

    @functools.cached_property
    def signals(self) -> pd.DataFrame:
        more = {} if self.is_sturdy is None else {"sturdy": self.is_sturdy[..., None]}
        return frames.signal_frame(self.model, self.rule, self.play, **more)

    def sections(self) -> Iterator[Section]:
        yield (
            "What receivers do on each signal, and what they gain by deviating:",
            as_text(self._rounded_signals()),
        )
        yield "What they then believe:", as_text(self.posteriors.query("probability > 0"))
        rows = {
            "The sender's value": self.estimate,
            "The receivers' value": self.receiver_value,
            "The sender's optimum": self.optimum,
            "Distance to the optimum": self.shortfall,
        }
        lines = [f"{name + ':':24} {figure(x)}" for name, x in rows.items()]
        yield "\n".join(["As estimated from the log:"] * bool(self.confidence) + lines), None
        yield from self._log_sections({})


def audit(
    table: Source, policy: Source, transitions: Source | None = None, **problem: Any
) -> Audit:
    """Audit a policy with columns outcome, signal and probability, and optionally step and state.

    Signals may be any labels. One that is named after an action recommends it, and otherwise a
    column `action` may say what it is meant to bring about. The keywords are those of `design`
    from `start` on. The optimum is that of the policies which meet any margin or error.
    """
    task = read_task(table, transitions, **problem)
    model, evaluator = task.model, task.evaluator
    rule = read_policy(policy, model, task.reading)
    play, is_sturdy, deviations = evaluator.play(rule), None, None
    answered = rule._replace(intended=play.told)
    if task.margin or task.prior_error or task.plausible:
        is_sturdy = ~np.asarray(possible_deviations(model, task.demands, answered).any((3, 4)))
    if task.plausible:
        deviations = possible_deviations(model, task.plausible.demands, answered)
    optimum = evaluator.play(task.rounded_best.rule).sender
    return Audit(**findings(task, rule, play, optimum, deviations), is_sturdy=is_sturdy)
