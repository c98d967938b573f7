"""Findings in words and short tables, for the terminal and for the page."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import astuple

import numpy as np
import pandas as pd

from jaxmpp.advice.certifying import ConfidenceSet
from jaxmpp.advice.frames import estimate_frame
from jaxmpp.advice.sensitivity import Sensitivity

Section = tuple[str, pd.DataFrame | None]  # a paragraph, and a table of text that it introduces
_MOST_ROWS = 199


def sensitivity_sections(found: Sensitivity) -> Iterator[Section]:
    policies = [found.policy, found.sturdier] if found.sturdier else [found.policy]
    cases = (
        "the table is right",
        f"receivers value an action {found.payoff_error:g} more or less",
        f"probabilities are off by {found.prior_error:.0%} of their size",
    )
    rows = dict(zip(cases, zip(*map(astuple, policies), strict=True), strict=True))
    names = ("this policy", "sturdier policy")[: len(policies)]
    yield (
        "The sender's payoff under small errors, in the worst direction tried:",
        figures(rows, "if", *names),
    )
    if found.sturdier:
        options = " ".join(f"--{name.replace('_', '-')} {x:g}" for name, x in found.options.items())
        yield f"For the sturdier policy, use {options}", None


def log_sections(
    plausible: ConfidenceSet, by_name: dict[str, tuple], bound: float | None, receiver_value: float
) -> Iterator[Section]:
    """What a log shows. `by_name` holds each estimate of the sender's value, with its interval."""
    level, known = f"{100 * plausible.confidence:g}%", plausible.summary.known
    rows = {name: (estimate, *interval) for name, (estimate, interval) in by_name.items()}
    title = f"The sender's payoff by the log, with approximate {level} intervals:"
    yield title, figures(rows, "of", "estimate", "from", "to")
    yield f"Receivers get about {figure(receiver_value)} with this policy.", None
    if bound is not None:
        low, high = known.reward_range or (0, 0)
        proviso = (
            "the table's payoffs are right"
            if known.payoffs
            else f"rewards lie in [{low:g}, {high:g}]"
        )
        promise = f"receivers respond as shown and it earns at least {figure(bound)}"
        yield f"With {level} confidence, {promise}, if {proviso}.", None
    elif known.payoffs or known.reward_range:
        yield (
            "No bound is certified, as the log leaves open how receivers answer some signal.",
            None,
        )
    else:
        yield (
            "No bound is certified, as a log can miss a rare, large loss. To get one, give "
            "--reward-range LOW HIGH or --known-payoffs.",
            None,
        )
    estimates = estimate_frame(plausible.summary)
    estimates["note"] = np.where(estimates.visits, "", "no data")
    gaps = (
        " Where there are no data, they take the mean reward and even chances of moving, and the "
        "intervals allow for anything else"
    )
    yield (
        "These are the log's estimates." + f"{gaps}:" * (not estimates.visits.all()),
        as_text(estimates),
    )


def figure(x: float) -> str:
    return format(x + 0.0, ",.6g" if abs(x) < 1e5 else ",.2f")


def figures(rows: Mapping[str, Sequence[float]], *header: str) -> pd.DataFrame:
    return pd.DataFrame([[name, *map(figure, x)] for name, x in rows.items()], columns=header)


def as_text(table: pd.DataFrame, **formats: str) -> pd.DataFrame:
    """The first rows as text, with each run of identical steps given once."""

    def text(name: str, x: object) -> str:
        if pd.isna(x):
            return "-"
        return format(x + 0.0, formats.get(name, ",.6g")) if isinstance(x, float) else str(x)

    table = _merge_identical_steps(table) if "step" in table else table
    shown = {name: [text(name, x) for x in table[name].head(_MOST_ROWS)] for name in table}
    if len(table) > _MOST_ROWS:
        for name, cells in shown.items():
            cells.append(
                f"{len(table) - _MOST_ROWS:,} more rows" if name == table.columns[0] else "..."
            )
    return pd.DataFrame(shown)


def _merge_identical_steps(table: pd.DataFrame) -> pd.DataFrame:
    steps, starts = np.unique(table["step"], return_index=True)
    rows = pd.util.hash_pandas_object(table.drop(columns="step").round(12), index=False)
    contents = np.add.reduceat(rows.to_numpy(), starts)
    opens = np.append(True, contents[1:] != contents[:-1])
    firsts, lasts = steps[opens], steps[np.roll(opens, -1)]
    names = {a: str(a) if a == b else f"{a}-{b}" for a, b in zip(firsts, lasts, strict=True)}
    table = table[table["step"].isin(firsts)]
    return table.assign(step=table["step"].map(names))
