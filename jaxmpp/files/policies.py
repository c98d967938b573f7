"""A user's policy, whose signals may be badges, tiers or recommendations."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxmpp.files import cells
from jaxmpp.files.cells import CELL
from jaxmpp.files.labelled import Model, Policy
from jaxmpp.files.sheet import Reading, Sheet, Source

_MOST_SIGNALS, _MOST_CELLS = 1000, 2**24


class Rule(NamedTuple):
    """Signals, their probabilities, and the message that each is meant as, or -1 for none."""

    names: list[str]
    scheme: Float[np.ndarray, "H S W N"]
    intended: Int[np.ndarray, "H S N"]

    @classmethod
    def recommending(cls, model: Model, policy: Policy) -> "Rule":
        """The rule whose signals are the messages themselves."""
        intended = np.broadcast_to(np.arange(policy.shape[3]), policy[:, :, 0].shape)
        return cls(model.message_labels, policy, intended)


def read_policy(source: Source, model: Model, reading: Reading) -> Rule:
    namings = ("signal", "recommendation", "action")
    sheet = Sheet(source, "policy", ("outcome", "probability"), (*CELL[:2], *namings), reading)
    column = next((name for name in namings if name in sheet), None)
    if column is None:
        sheet.fail(None, "it lacks the column 'signal'")
    actions = model.message_labels
    signal, names = sheet.labels(column, None if column == "signal" else actions)
    steps, states, outcomes, _ = model.sender.shape
    sizes = {
        "signals": (len(names), _MOST_SIGNALS),
        "steps × states × signals × the larger of outcomes and actions": (
            steps * states * len(names) * max(outcomes, len(model.types) * model.sender.shape[3]),
            _MOST_CELLS,
        ),
    }
    sheet.require_sizes(sizes, "Merge some signals, or audit fewer steps")
    needed = np.broadcast_to(model.exists[..., None], model.prior.shape)
    what = "signal probabilities"
    scheme = cells.distributions(sheet, what, model.axes, CELL[:3], signal, len(names), needed)

    places = {action.casefold(): place for place, action in enumerate(actions)}
    intended = np.array([places.get(name.casefold(), -1) for name in names])
    if column == "signal" and "action" in sheet:
        meant, _ = sheet.labels("action", actions, may_be_blank=True)
        index = [cells.locate(sheet, model.axes, x) if x in sheet else 0 * signal for x in CELL[:2]]
        shape = (*scheme.shape[:2], len(names))
        meant = np.where(meant < 0, np.nan, meant)
        given, _ = cells.agreed(sheet, "action", meant, (*index, signal), shape)
        intended = np.where(np.isnan(given), intended, given).astype(int)
    return Rule(
        names,
        np.broadcast_to(scheme, (*needed.shape, len(names))),
        np.broadcast_to(intended, (steps, states, len(names))),
    )
