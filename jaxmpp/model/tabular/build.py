"""`tabular`: an environment from a user's tables, checked and held at full precision."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxmpp.core import checks
from jaxmpp.core.labels import Alignment
from jaxmpp.core.placement import held
from jaxmpp.core.sharding import within_mesh
from jaxmpp.model.receivers import Receiver, receivers_from
from jaxmpp.model.rewards import checked_range, default_range, in_two_parts, shows_coins
from jaxmpp.model.starts import Starts, checked_starts
from jaxmpp.model.tabular.env import TabularEnv
from jaxmpp.model.tabular.view import Labels, Stationary, TabularView
from jaxmpp.persuasion.inputs import checked_mask
from jaxmpp.persuasion.payoffs import offsets, ruled_out
from jaxmpp.persuasion.population import Types, each_type, messages, with_payoffs
from jaxmpp.persuasion.responses import is_dominated

_MOST_TRANSITIONS = 2**27
_AXES = ("states", "outcomes", "actions")


@within_mesh
def tabular(
    prior: Any,
    receiver: Any,
    sender: Any,
    transition: Any,
    initial: Any,
    *,
    horizon: int | None = None,
    rewards: str = "exact",
    sender_range: tuple[float, float] | None = None,
    available: Any = None,
    receivers: Receiver | str = "best_response",
    feedback: str | None = None,
    starts: Starts = None,
    labels: Mapping[str, Sequence[str]] | None = None,
) -> TabularEnv:
    """An environment from tables, with payoffs in any units. pandas inputs are matched by label.

    Args:
        prior: `[H, W]`, or `[H, S, W]` if it depends on the state.
        receiver: `[H, S, W, A]`, his payoff; or `Types`, with such a table for each.
        sender: `[H, S, W, A]`, her mean payoff.
        transition: `[H, S, W, A, S]`, by the action that is taken.
        initial: `[S]`, the distribution of the start state.
        horizon: With this, any table may omit its first axis. It is then the same at every step,
            and learners know that. The prior is `[W]`, `[S, W]`, `[H, 1, W]` or `[H, S, W]`.
        rewards: With "bernoulli" a learner sees one end of `sender_range`, with mean `sender`.
        sender_range: Public bounds on `sender`. By default, the extremes that a receiver's choice
            can bring about; or for "bernoulli" rewards that fit, 0 and 1.
        available: `[H, S, A]`, false for actions that can be neither recommended nor taken.
        receivers: "best_response", "obedient", "quantal", or a `Receiver`.
        feedback: Hides `receiver` from learners. They see both sides' rewards for every action
            if it is "full", and for the action taken if it is "partial".
        starts: `Given` or `Adversary`, in place of draws from `initial`.
        labels: Lists of names under "states", "outcomes" and "actions".
    """
    tables = _Tables(horizon)
    receiver = tables.receiver(receiver)
    prior, sender = tables.prior(prior), tables.read("sender", sender, checks.payoffs, *_AXES)
    transition = tables.read("transition", transition, checks.distributions, *_AXES, "states")
    initial = checks.distributions(
        "initial", tables.align("initial", initial, "states"), states=tables.sizes["states"]
    )
    if available is not None:
        available = tables.read("available", available, _mask, "states", "actions")
    if feedback is not None:
        checks.require_one_of("feedback", feedback, ("full", "partial"))
        if isinstance(receiver, Types):
            raise ValueError("feedback hides one receiver's payoffs, so it cannot go with Types.")

    coins, payoffs = shows_coins(rewards), each_type(receiver)
    is_allowed = np.ones(1, bool) if available is None else available
    is_possible = (prior[:, None] if prior.ndim == 2 else prior)[..., None] > 0
    incentives, offset = _incentives(payoffs, available)
    # Where his payoffs are hidden, a range that left out what he never wants would betray them.
    usable: Any = is_allowed & ((feedback is not None) | ~is_dominated(incentives, is_possible))
    is_met = usable.any(0)[:, :, None] & is_possible
    if sender_range is None:
        sender_range = default_range(sender, is_met, coins)
    else:
        sender_range = checked_range(sender_range, sender, is_met)
    is_revealed = (incentives == incentives.max(-1, keepdims=True)).any(0) & is_possible
    receiver_origin = _origin(offset[..., None], is_possible, (1, 2, 3, 4))

    receiver_range = None
    if feedback is not None:
        receiver_range = default_range(payoffs, is_met, coins)
        # Rewards are shown as they are, unless an offset would leave no digits for the rest.
        width = receiver_range[1] - receiver_range[0]
        receiver_origin = receiver_origin * (abs(receiver_origin) > 1024 * width)
        receiver_range -= receiver_origin

    receiver, (sender_table, sender_residue) = (
        held(with_payoffs(receiver, incentives)),
        in_two_parts(sender),
    )
    public = TabularView(
        None if feedback else receiver,
        *in_two_parts(sender_range),
        receiver_range=held(receiver_range),
        available=held(available),
        horizon=len(sender),
        labels=tables.labels(labels or {}),
        prior_by_state=prior.ndim == 3,
        stationary=Stationary(*(name in tables.stationary for name in Stationary._fields)),
        feedback=feedback,
    )
    return TabularEnv(
        public=public,
        prior=held(prior),
        sender=sender_table,
        transition=held(transition),
        initial=held(initial),
        hidden_receiver=receiver if feedback else None,
        usable=held(usable),
        sender_residue=sender_residue,
        origin=held(_origin(sender, is_revealed, (1, 2, 3))),
        receiver_offset=held(offset - receiver_origin[:, None, None, None]),
        receiver_origin=held(receiver_origin),
        receivers=receivers_from(receivers),
        starts=checked_starts(starts, tables.sizes["states"], 0, None),
        coins=coins,
    )


def require_size(steps: int, states: int, outcomes: int, actions: int) -> None:
    """Refuse tables that are too large, before anything builds them."""
    if (cells := steps * states**2 * outcomes * actions) > _MOST_TRANSITIONS:
        raise ValueError(
            f"{steps:,} steps, {states:,} states, {outcomes:,} outcomes and {actions:,} actions "
            f"need {cells:,} transition probabilities, and the limit is {_MOST_TRANSITIONS:,}. "
            "Merge some of them, or use a linear environment."
        )


class _Tables:
    """Checks each table against those before it, and repeats the ones that have no step axis."""

    def __init__(self, horizon: int | None) -> None:
        self.may_omit_steps = horizon is not None
        steps = None if horizon is None else checks.whole_number("horizon", horizon)
        self.sizes: dict[str, Any] = {"steps": steps} | dict.fromkeys(_AXES)
        self.stationary: set[str] = set()
        self.align = Alignment()

    def read(self, name: str, table: Any, check: Any, *axes: str) -> Any:
        table = checks.numeric(name, self.align(name, table, *axes))
        is_stationary = self.may_omit_steps and table.ndim <= len(axes)
        axes = axes if is_stationary else ("steps", *axes)
        names = [f"next_{axis}" if axis in axes[:i] else axis for i, axis in enumerate(axes)]
        table = check(name, table, **dict(zip(names, map(self.sizes.get, axes), strict=True)))
        self.sizes |= zip(axes, table.shape, strict=True)
        if not is_stationary:
            return table
        self.stationary.add(name.partition(".")[0])
        require_size(*self.sizes.values())
        return table[None].repeat(self.sizes["steps"], 0)

    def receiver(self, receiver: Any) -> Any:
        if not isinstance(receiver, Types):
            return self.read("receiver", receiver, checks.payoffs, *_AXES)
        shares = checks.distributions("Types.shares", receiver.shares, types=None)
        if len(receiver.payoffs) != len(shares):
            found = f"{len(shares)} shares and {len(receiver.payoffs)} tables of payoffs"
            raise ValueError(f"Types has {found}. Give one of each for every type.")
        payoffs = [
            self.read(f"receiver.payoffs[{k}]", table, checks.payoffs, *_AXES)
            for k, table in enumerate(receiver.payoffs)
        ]
        messages(len(shares), self.sizes["actions"])
        return Types(shares, checks.library_for(payoffs).stack(payoffs))

    def prior(self, prior: Any) -> Any:
        rank = checks.numeric("prior", prior).ndim
        if rank == 3 and checks.numeric("prior", prior).shape[1] == 1 < self.sizes["states"]:
            shared = checks.numeric("prior", self.align("prior", prior, "outcomes"))[:, 0]
            sizes = {axis: self.sizes[axis] for axis in ("steps", "outcomes")}
            return checks.distributions("prior", shared, **sizes)
        by_state = ["states"] * (rank > (1 if self.may_omit_steps else 2))
        return self.read("prior", prior, checks.distributions, *by_state, "outcomes")

    def labels(self, given: Mapping[str, Sequence[str]]) -> Labels:
        for axis, names in given.items():
            checks.require_one_of("axis in labels", axis, _AXES)
            if len(set(names)) != len(names) or len(names) != self.sizes[axis]:
                raise ValueError(f"labels[{axis!r}] must hold {self.sizes[axis]} different names.")
        known = self.align.labels | dict(given)
        return Labels(*(tuple(map(str, known.get(a, range(self.sizes[a])))) for a in _AXES))


def _mask(name: str, table: Any, **axes: int) -> Any:
    return checked_mask(table, **axes)


def _incentives(payoffs: Any, available: Any) -> tuple[Any, Any]:
    """His payoffs as the solvers take them, and the offset `[K, H, S, W]` that they lack."""
    offset = np.zeros((*payoffs.shape[:-1], 1))
    if not checks.is_traced(payoffs):  # or else it has been rounded already
        offset = offsets(payoffs, available)
    incentives = payoffs - offset
    return incentives if available is None else ruled_out(incentives, available), offset[..., 0]


def _origin(table: Any, counts: Any, axes: tuple[int, ...]) -> Any:
    """An offset that the entries that count share. Taking it off makes none of them larger."""
    xp = checks.library_for((table, counts))
    low, high = (
        xp.where(counts, table, np.inf).min(axes),
        xp.where(counts, table, -np.inf).max(axes),
    )
    origin = xp.clip(0 * low, low, high).astype(jnp.result_type(float))
    return origin if xp is np else jax.lax.stop_gradient(origin)
