"""A process as a neural agent meets it: a vector to look at, and a matrix of weights to choose.

The matrix is one step's scheme. It has a row for each outcome, or for each bin of a continuous one.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array, ArrayLike, Bool, Float

from jaxmpp.core.numerics import at_step, or_one, total
from jaxmpp.core.pytree import pytree, static
from jaxmpp.model.episode import Context, Position
from jaxmpp.model.interface import View
from jaxmpp.model.linear import LinearView, binned
from jaxmpp.model.linear.outcomes import nodes_per_bin
from jaxmpp.model.receivers import Situation
from jaxmpp.model.tabular.view import TabularView
from jaxmpp.persuasion.population import each_type
from jaxmpp.persuasion.responses import is_dominated

Scheme = Float[Array, "rows columns"]
Agent = Callable[[Position], Scheme]  # a pytree
_TAIL = 0.02  # the most probability that lies beyond either end of the bins


@pytree
class TableEncoding:
    view: TabularView

    @property
    def shape(self) -> tuple[int, int]:
        return self.view.shape[2], len(self.view.messages)

    @property
    def choices(self) -> tuple[int, ...] | None:
        """The lengths of the one-hot parts of an observation, if it has no others."""
        return self.view.shape[:2]

    @property
    def constraints(self) -> int:
        """One for each type, recommendation and action."""
        return self.view.messages.size * self.view.shape[3]

    def blank_position(self) -> Position:
        return Position(jnp.int32(0), jnp.int32(0))

    def observation(self, position: Position) -> Float[Array, " size"]:
        return jnp.concatenate(list(map(_one_hot, position[:2], self.view.shape[:2])))

    def revelation(self, position: Position) -> Scheme:
        return self.view.recommending(self._payoffs(position).argmax(-1))

    def is_useful(self, position: Position) -> Bool[Array, " columns"]:
        """False for a column that recommends what a receiver would never do."""
        is_never = is_dominated(self._payoffs(position))
        return ~jnp.take_along_axis(is_never, self.view.messages.T, 1).any(0)

    def rule(self, scheme: Scheme, position: Position) -> Scheme:
        """The scheme as `step` takes it."""
        return scheme

    def policy(self, agent: Agent, context: Any) -> Float[Array, "H S W M"]:
        by_state = jax.vmap(lambda step, state: agent(Position(step, state)), (None, 0))
        return jax.vmap(by_state)(jnp.arange(self.view.horizon), self.view.states)

    def advice(self, scheme: Scheme, position: Position, outcome: Array) -> Float[Array, " M"]:
        """The probability of each recommendation."""
        return scheme[outcome]

    def situations(self, scheme: Scheme, position: Position, priors: Array) -> list[Situation]:
        """What each type of receiver faces, if the `prior` of some `Belief` is true."""
        step, state = position[:2]
        prior = at_step(priors, step)[state if self.view.prior_by_state else ...]
        return [
            Situation(step, state, jnp.arange(len(prior)), prior, receiver, scheme, intended)
            for receiver, intended in zip(
                self._payoffs(position), self.view.messages.T, strict=True
            )
        ]

    def _payoffs(self, position: Position) -> Float[Array, "K W A"]:
        return each_type(self.view.receiver)[:, position.step, position.state]


@pytree
class BinEncoding:
    """Equal bins, over the outcomes that the public bound on `θ` leaves likely in the context.

    As in any binned policy, a last column reveals, and so are outcomes beyond the bins revealed.
    """

    view: LinearView
    bins: int = static()

    @property
    def shape(self) -> tuple[int, int]:
        return self.bins, self.view.actions + 1

    @property
    def choices(self) -> None:
        return None

    @property
    def constraints(self) -> int:
        return self.view.actions**2

    def blank_position(self) -> Position:
        state = jnp.int32(0) if self.view.anchors is None else self.view.anchors[0]
        return Position(jnp.int32(0), state, self.view.blank_context())

    def observation(self, position: Position) -> Float[Array, " size"]:
        """The step, the state, and the contexts from this step on, followed by zeros."""
        step, state, context, _ = position
        horizon, states = self.view.horizon, self.view.states
        to_come = context.values.at[step + jnp.arange(horizon)].get(mode="fill", fill_value=0)  # type: ignore[union-attr]
        place = state if states is None else _one_hot(state, states)
        return jnp.concatenate([_one_hot(step, horizon), place, to_come.ravel()])

    def revelation(self, position: Position) -> Scheme:
        return jnp.zeros(self.shape).at[:, -1].set(1)

    def is_useful(self, position: Position) -> Bool[Array, " columns"]:
        return jnp.ones(self.shape[1], bool)

    def rule(self, scheme: Scheme, position: Position) -> binned.BinnedScheme:
        view = self.view
        phi = view.phi(position.context.values[position.step])  # type: ignore[union-attr]
        means = view.link.function(jnp.array([-1, 1]) * view.theta_bound * jnp.linalg.norm(phi))
        low, high = means + view.noise.quantile(jnp.array([_TAIL, 1 - _TAIL]))
        return binned.BinnedScheme(jnp.linspace(low, high, self.bins + 1), scheme)

    def policy(self, agent: Agent, context: Any) -> binned.BinnedPolicy:
        return _AgentPolicy(self, agent, context)

    def advice(self, scheme: Scheme, position: Position, outcome: Array) -> Float[Array, " M"]:
        edges = self.rule(scheme, position).edges
        receiver = self.view.payoffs(position.step, position.state, outcome)
        return binned.advice(edges, scheme[binned.bin_of(edges, outcome)], receiver, outcome)

    def situations(self, scheme: Scheme, position: Position, means: Array) -> list[Situation]:
        view, (step, state) = self.view, position[:2]
        edges = jnp.pad(self.rule(scheme, position).edges, 1, constant_values=(-jnp.inf, jnp.inf))
        nodes = view.noise.integration(edges, means[step], nodes_per_bin(self.bins))
        outcomes, prior = (x.ravel() for x in nodes)
        advice = jax.vmap(self.advice, (None, None, 0))(scheme, position, outcomes)
        receiver = view.payoffs(step, state, outcomes).T
        return [Situation(step, state, outcomes, prior, receiver, advice, np.arange(view.actions))]


Encoding = TableEncoding | BinEncoding


def encoding_of(view: View, bins: int) -> Encoding:
    if isinstance(view, TabularView):
        return TableEncoding(view)
    if isinstance(view, LinearView):
        return BinEncoding(view, bins)
    raise TypeError(
        f"An agent needs a finite or a linear environment, not a {type(view).__name__}."
    )


def scheme_from(encoding: Encoding, weights: ArrayLike, position: Position) -> Scheme:
    """Rows in proportion to the positive weights, which may lie flat. A row with none reveals."""
    weights = jnp.asarray(weights, float)
    if weights.shape not in (encoding.shape, (math.prod(encoding.shape),)):
        raise ValueError(
            f"action has shape {list(weights.shape)}, but it must be one step's scheme, of shape "
            f"{list(encoding.shape)}, or the same numbers in a vector."
        )
    weights = jnp.maximum(weights.reshape(encoding.shape), 0)
    sums = total(weights, 1)[:, None]
    return jnp.where(sums > 0, weights / or_one(sums), encoding.revelation(position))


@pytree
class _AgentPolicy(binned.BinnedPolicy):
    encoding: BinEncoding
    agent: Agent
    context: Context

    @property
    def receiver(self) -> Partial:  # type: ignore[override]
        return self.encoding.view.receiver

    def rule(self, step: ArrayLike, state: Array) -> binned.BinnedScheme:
        position = Position(jnp.asarray(step), state, self.context)
        return self.encoding.rule(self.agent(position), position)


def _one_hot(index: Array, size: int) -> Float[Array, " size"]:
    return jax.nn.one_hot(index, size, dtype=float)
