"""A user's problem: float64 tables on the host, with the labels of their axes."""

import functools
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxmpp.files.cells import CELL, Axes
from jaxmpp.model.tabular import TabularEnv, tabular
from jaxmpp.persuasion.population import Types, messages

Policy = Float[np.ndarray, "H S W M"]
Table = Float[np.ndarray, "H S W A"]


@dataclass(frozen=True)
class Model:
    """An axis with no column has one empty label. Tables that repeat are views, not copies.

    Attributes:
        exists: False for a state at a step where the table does not list it.
        typed_prior: The prior before any rescaling, which exact checks use.
        stationary: The names of the tables that were given without steps.
        discount: If there is one, the only step repeats for ever.
        foresight: What a receiver who plans ahead adds to each payoff.
    """

    axes: Axes
    types: list[str]
    shares: Float[np.ndarray, " K"]
    exists: Bool[np.ndarray, "H S"]
    available: Bool[np.ndarray, "H S A"]
    receiver: Float[np.ndarray, "K H S W A"]
    sender: Table
    prior: Float[np.ndarray, "H S W"]
    typed_prior: Float[np.ndarray, "H S W"]
    transition: Float[np.ndarray, "H S W A S"]
    initial: Float[np.ndarray, " S"]
    has_initial: bool
    stationary: frozenset[str]
    discount: float | None
    foresight: Float[np.ndarray, "K H S W A"] | None = None

    @functools.cached_property
    def incentives(self) -> Float[np.ndarray, "K H S W A"]:
        """What the receiver maximises."""
        return self.receiver if self.foresight is None else self.receiver + self.foresight

    @property
    def has_moves(self) -> bool:
        """Whether transitions matter: there are several states, and more than one step."""
        return self.exists.shape[1] > 1 and (len(self.exists) > 1 or self.discount is not None)

    @property
    def effective_horizon(self) -> float:
        return len(self.exists) if self.discount is None else 1 / (1 - self.discount)

    @property
    def messages(self) -> Int[np.ndarray, "M K"]:
        """The action that each column of a policy recommends to each type."""
        return messages(len(self.types), len(self.axes["action"]))

    @property
    def message_labels(self) -> list[str]:
        actions = self.axes["action"]
        if len(self.types) == 1:
            return actions
        return [
            " / ".join(f"{kind}: {actions[a]}" for kind, a in zip(self.types, row, strict=True))
            for row in self.messages
        ]

    @property
    def sendable(self) -> Bool[np.ndarray, "H S M"]:
        return np.asarray(self.available[..., self.messages].all(-1))

    @property
    def cells(self) -> Bool[np.ndarray, "H S W A"]:
        """Which combinations of step, state, outcome and action can occur."""
        can_occur = (self.exists[..., None] & self.available)[:, :, None]
        return np.broadcast_to(can_occur, self.sender.shape)

    def with_prior(self, prior: Float[np.ndarray, "#H #S W"]) -> Self:
        prior = np.broadcast_to(prior, self.prior.shape)
        return replace(self, prior=prior, typed_prior=prior)

    def first_step(self) -> Self:
        tables = ("exists", "available", "sender", "prior", "typed_prior", "transition")
        first: dict[str, Any] = {name: getattr(self, name)[:1] for name in tables}
        return replace(self, receiver=self.receiver[:, :1], **first)

    def next_values(self, value: Float[np.ndarray, "H S"]) -> Float[np.ndarray, "H S"]:
        """For each step, the value of each next state, with any discount."""
        if self.discount is not None:
            return self.discount * value
        return np.concatenate([value[1:], np.zeros_like(value[:1])])

    def q(self, value: Float[np.ndarray, "H S"]) -> Table:
        return self.sender + np.einsum("hswat,ht->hswa", self.transition, self.next_values(value))

    def by_message(self, table: Table) -> Policy:
        """A table's mean over the types, if each does as the message says."""
        return table[..., self.messages] @ self.shares

    def env(self, shared_prior: bool | None = None, **options: Any) -> TabularEnv:
        """By default, states share a prior if theirs are equal. Other keywords go to `tabular`."""
        if shared_prior is None:
            shared_prior = bool((self.prior == self.prior[:, :1]).all())

        def given(name: str, table: np.ndarray) -> np.ndarray:
            return table[0] if name in self.stationary else table

        prior = given("prior", self.prior[:, :1] if shared_prior else self.prior)
        receiver = np.stack([given("receiver", own) for own in self.incentives])
        defaults: dict[str, Any] = {
            "labels": {f"{axis}s": self.axes[axis] for axis in CELL[1:]},
            "available": None if self.available.all() else self.available,
            "horizon": len(self.exists),
        }
        return tabular(
            prior[0] if shared_prior and prior.ndim == 2 else prior,
            Types(self.shares, receiver) if len(receiver) > 1 else receiver[0],
            given("sender", self.sender),
            given("transition", self.transition),
            self.initial,
            **defaults | options,
        )

    def reordered(self, labels: Axes) -> Self:
        """The same problem, with its states, outcomes, actions and types in the given order."""
        places = {
            axis: [[x.casefold() for x in own].index(x.casefold()) for x in labels[axis]]
            for axis, own in (self.axes | {"type": self.types}).items()
            if axis != "step"
        }
        kind, state, outcome, action = (np.array(places[axis]) for axis in ("type", *CELL[1:]))
        steps = np.arange(len(self.exists))
        return replace(
            self,
            axes=self.axes | {x: [self.axes[x][i] for i in places[x]] for x in CELL[1:]},
            types=[self.types[i] for i in kind],
            shares=self.shares[kind],
            exists=self.exists[:, state],
            available=self.available[np.ix_(steps, state, action)],
            receiver=self.receiver[np.ix_(kind, steps, state, outcome, action)],
            sender=self.sender[np.ix_(steps, state, outcome, action)],
            prior=self.prior[np.ix_(steps, state, outcome)],
            typed_prior=self.typed_prior[np.ix_(steps, state, outcome)],
            transition=self.transition[np.ix_(steps, state, outcome, action, state)],
            initial=self.initial[state],
        )
