"""The problem that a payoff table and its transitions describe."""

from collections.abc import Collection
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from jaxmpp.core import checks
from jaxmpp.files import cells
from jaxmpp.files.cells import CELL, Axes
from jaxmpp.files.labelled import Model
from jaxmpp.files.payoffs import MOST_PROBLEMS, PayoffTable
from jaxmpp.files.sheet import Reading, Sheet, Source
from jaxmpp.model.tabular import TabularEnv


def read_env(
    table: Source,
    transitions: Source | None = None,
    *,
    start: str | None = None,
    horizon: int | None = None,
    encoding: str | None = None,
    **options: Any,
) -> TabularEnv:
    """The environment of a payoff table, for `plan` and `sweep`. Other keywords go to `tabular`."""
    return read_model(table, transitions, Reading(encoding), start, horizon).env(**options)


def read_model(
    table: Source,
    transitions: Source | None,
    reading: Reading,
    start: str | None = None,
    horizon: int | None = None,
    discount: float | None = None,
    learned: Collection[str] = (),
) -> Model:
    """The columns that are `learned` from logs are not read. Logs also give the dynamics."""
    needs = [name for name in ("prior", "receiver", "sender") if name not in learned]
    optional = ("step", "state", "initial", "type", "share", "available")
    sheet = Sheet(table, "payoff table", ("outcome", "action", *needs), optional, reading)
    payoffs = PayoffTable(sheet)
    axes, shape = dict(payoffs.axes), payoffs.shape
    uniform = np.full(shape[:3], 1 / shape[2])
    prior, typed_prior = (uniform, uniform) if "prior" in learned else payoffs.prior()
    sender = np.zeros(shape) if "sender" in learned else payoffs.sender()
    receiver, shares, initial = payoffs.receiver(), payoffs.shares(), payoffs.initial(start)
    if initial is None and not learned:
        mend = "Name the first with start (--start), or add a column 'initial' of probabilities"
        sheet.fail(None, f"it has several states. {mend}")

    if horizon is not None:
        if "step" in sheet:
            sheet.fail(None, "its step column sets the horizon, so drop one or the other")
        horizon = checks.whole_number("horizon", horizon, 1, MOST_PROBLEMS)
        axes["step"] = [str(step + 1) for step in range(horizon)]
        payoffs.require_size(axes)
    shape = tuple(map(len, axes.values()))
    if discount is not None and shape[0] > 1:
        sheet.fail(None, "a discounted problem repeats one step for ever, so drop the steps")
    has_next_step = (np.arange(shape[0]) < shape[0] - 1) | (discount is not None)
    exists = np.broadcast_to(payoffs.exists, shape[:2])
    available = np.broadcast_to(payoffs.available, (*shape[:2], shape[3]))

    stationary = set() if "step" in sheet else {"prior", "receiver", "sender", "transition"}
    if transitions is None:
        if has_next_step.any() and shape[1] > 1 and not learned:
            mend = "so a table of transitions is needed too"
            sheet.fail(None, f"it has several states and steps, {mend}")
        moves = np.array(1 / shape[1])
    elif not has_next_step.any():
        mend = "Add steps, a horizon or a discount"
        sheet.fail(None, f"it has one step, so transitions lead nowhere. {mend}")
    else:
        given = Sheet(
            transitions, "table of transitions", ("next_state", "probability"), CELL, reading
        )
        needed = (has_next_step[:, None] & exists)[..., None, None] & available[:, :, None]
        moves = _transition(given, axes, np.broadcast_to(needed, shape), exists)
        stationary = stationary - {"transition"} if "step" in given else stationary | {"transition"}
    return Model(
        axes=axes,
        types=payoffs.types,
        shares=shares,
        exists=exists,
        available=available,
        receiver=np.broadcast_to(receiver, (len(shares), *shape)),
        sender=np.broadcast_to(sender, shape),
        prior=np.broadcast_to(prior, shape[:3]),
        typed_prior=np.broadcast_to(typed_prior, shape[:3]),
        transition=np.broadcast_to(moves, (*shape, shape[1])),
        initial=exists[0] / exists[0].sum() if initial is None else initial,
        has_initial=initial is not None,
        stationary=frozenset(stationary),
        discount=discount,
    )


def _transition(
    sheet: Sheet, axes: Axes, needed: Bool[np.ndarray, "H S W A"], exists: Bool[np.ndarray, "H S"]
) -> Float[np.ndarray, "#H #S #W #A S"]:
    targets, states = cells.locate(sheet, axes, "next_state"), axes["state"]
    what = "transition probabilities"
    moves = cells.distributions(sheet, what, axes, CELL, targets, len(states), needed)
    if not exists.all():
        is_absent = ~np.roll(exists, -1, 0)[:, None, None, None]
        if (is_lost := needed[..., None] & (moves > 0) & is_absent).any():
            *cell, target = np.argwhere(is_lost)[0]
            lost = f"{cells.name_cell(axes, CELL, cell)} leads to state {states[target]!r}"
            sheet.fail(
                targets == target, f"{lost}, which has no payoffs at the next step. Add them"
            )
    return moves
