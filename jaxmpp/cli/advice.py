"""Commands for users' own tables."""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

from typer import Argument, Option
from typer.models import OptionInfo

import jaxmpp as mp
from jaxmpp.cli.printing import say, show, show_json

if TYPE_CHECKING:  # slow to import
    from jaxmpp.advice.findings import Findings

Result = TypeVar("Result", bound="Findings")


def _switch(name: str, meaning: str) -> OptionInfo:
    return Option(f"--{name}", help=meaning)


Table = Annotated[Path, Argument(help="Payoffs: outcome, action, prior, receiver, sender.")]
Transitions = Annotated[
    Path | None, Option(help="state, outcome, action, next_state, probability.")
]
Start = Annotated[str | None, Option(help="The first state.")]
Horizon = Annotated[int | None, Option(help="Repeat a table that has no steps.")]
Discount = Annotated[float | None, Option(help="Repeat the table for ever.")]
ReceiverDiscount = Annotated[float, Option(help="For a receiver who plans ahead.")]
Margin = Annotated[float, Option(help="How much advice must win by, in the receiver's units.")]
PriorError = Annotated[float, Option(help="How far each probability may be off: 0.05 is 5% of it.")]
Logs = Annotated[Path | None, Option(help="Estimate all that is not known from this log.")]
KnownPayoffs = Annotated[bool, _switch("known-payoffs", "With logs, trust the sender's payoffs.")]
RewardRange = Annotated[tuple[float, float] | None, Option(help="With logs, bounds on a reward.")]
Confidence = Annotated[float, Option(help="With logs, that the certified value holds.")]
SharedPrior = Annotated[bool, _switch("shared-prior", "With logs, pool all states' outcomes.")]
Columns = Annotated[
    list[str] | None, Option("--column", help="A log's own name for a column: quality=outcome.")
]
SkipIncomplete = Annotated[bool, _switch("skip-incomplete", "Leave out a log's rows with gaps.")]
Encoding = Annotated[str | None, Option(help="That of the text files, if it is not UTF-8.")]
Report = Annotated[Path | None, Option(help="Write it all on this HTML page.")]
AsJson = Annotated[bool, _switch("json", "Print JSON.")]


def design(
    table: Table,
    transitions: Transitions = None,
    start: Start = None,
    horizon: Horizon = None,
    discount: Discount = None,
    receiver_discount: ReceiverDiscount = 0.0,
    margin: Margin = 0.0,
    prior_error: PriorError = 0.0,
    receiver_floor: Annotated[float | None, Option(help="The least that receivers get.")] = None,
    signals: Annotated[int | None, Option(help="Use at most this many signals.")] = None,
    deterministic: Annotated[bool, _switch("deterministic", "One signal an outcome.")] = False,
    monotone: Annotated[bool, _switch("monotone", "Pool only neighbouring outcomes.")] = False,
    same_steps: Annotated[bool, _switch("same-steps", "One scheme at every step.")] = False,
    same_states: Annotated[bool, _switch("same-states", "One scheme in every state.")] = False,
    logs: Logs = None,
    known_payoffs: KnownPayoffs = False,
    reward_range: RewardRange = None,
    confidence: Confidence = 0.95,
    shared_prior: SharedPrior = False,
    columns: Columns = None,
    skip_incomplete: SkipIncomplete = False,
    encoding: Encoding = None,
    csv: Annotated[Path | None, Option(help="Write the policy to this file.")] = None,
    plot: Annotated[Path | None, Option(help="Draw the policy in this file.")] = None,
    report: Report = None,
    as_json: AsJson = False,
) -> None:
    """Find the best policy that receivers will follow."""
    found = _run(mp.design, **locals())
    if csv:
        found.to_csv(csv)
    if plot:
        found.plot().savefig(plot)


def audit(
    table: Table,
    policy: Annotated[Path, Argument(help="Today's policy: outcome, signal, probability.")],
    transitions: Transitions = None,
    start: Start = None,
    horizon: Horizon = None,
    discount: Discount = None,
    receiver_discount: ReceiverDiscount = 0.0,
    margin: Margin = 0.0,
    prior_error: PriorError = 0.0,
    logs: Logs = None,
    known_payoffs: KnownPayoffs = False,
    reward_range: RewardRange = None,
    confidence: Confidence = 0.95,
    shared_prior: SharedPrior = False,
    columns: Columns = None,
    skip_incomplete: SkipIncomplete = False,
    encoding: Encoding = None,
    report: Report = None,
    as_json: AsJson = False,
) -> None:
    """Show how receivers respond to today's policy, and what it leaves on the table."""
    _run(mp.audit, **locals())


def _run(
    command: Callable[..., Result], columns: list[str] | None, as_json: bool, **options: Any
) -> Result:
    outputs = {name: options.pop(name, None) for name in ("csv", "plot", "report")}
    inputs = [x for x in options.values() if isinstance(x, Path)]
    inputs += [x.with_name(x.name.partition("#")[0]) for x in inputs if "#" in x.name]
    for output in filter(None, outputs.values()):
        if output.exists() and any(x.exists() and output.samefile(x) for x in inputs):
            mend = "Choose another name"
            raise ValueError(f"{output} is an input, and would be overwritten. {mend}.")
    if unpaired := [pair for pair in columns or () if "=" not in pair]:
        raise ValueError(f"--column is {unpaired[0]!r}, but it must be like quality=outcome.")
    _silence_native_stdout()
    renames = dict(pair.rsplit("=", 1) for pair in columns or ())
    found = command(columns=renames, **options)
    if as_json:
        show_json(found.to_dict())
    else:
        for number, (text, table) in enumerate(found.sections()):
            say("\n" * bool(number) + text + "\n" * (table is not None))
            if table is not None:
                show(table)
    if outputs["report"]:
        found.report(outputs["report"])
    return found


def _silence_native_stdout() -> None:
    """HiGHS may print a line of debugging, whatever its options, which would spoil our JSON."""
    if (ours := sys.__stdout__) is sys.stdout and ours is not None:
        ours.flush()
        sys.stdout = os.fdopen(os.dup(1), "w", encoding=ours.encoding, errors=ours.errors)
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
