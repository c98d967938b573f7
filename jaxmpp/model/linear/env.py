"""The linear environment: its dynamics, and expectations under them by quadrature."""

import math
from dataclasses import KW_ONLY, replace
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array, ArrayLike, Float, Shaped

from jaxmpp.core import checks
from jaxmpp.core.contracts import accepts
from jaxmpp.core.numerics import matmul
from jaxmpp.core.pytree import pytree, static
from jaxmpp.core.randomness import Draw, uniform
from jaxmpp.core.sampling import pick
from jaxmpp.core.workarounds.lanes import as_pytree
from jaxmpp.model.episode import Consequences, Context
from jaxmpp.model.interface import Env
from jaxmpp.model.linear import binned
from jaxmpp.model.linear.belief import MeanBelief, Silent
from jaxmpp.model.linear.binned import BinnedPolicy, BinnedScheme, BinnedTable, FixedRule
from jaxmpp.model.linear.outcomes import nodes_per_bin, normalised
from jaxmpp.model.linear.states import StateSpace
from jaxmpp.model.linear.view import LinearQ, LinearView
from jaxmpp.model.receivers import Receiver, Situation
from jaxmpp.model.rewards import coin
from jaxmpp.model.starts import Starts

Policy = BinnedPolicy | Partial


@pytree
class LinearEnv(Env):
    """Build one with `linear`. A policy for it is a function of step, state and raw outcome."""

    _: KW_ONLY
    public: LinearView
    theta: Float[Array, "H prior_features"]
    gamma: Float[Array, "H d"]
    transition: Float[Array, "H d S"] | StateSpace
    initial: Float[Array, " starts"]
    contexts: Float[Array, "K H context"] | None
    draw_context: Partial | None
    receivers: Receiver
    starts: Starts
    coins: bool = static()
    resolution: int = static()
    required: ClassVar = ()  # `linear` has checked it

    def mean(self, step: ArrayLike, context: Context) -> Float[Array, ""]:
        index = matmul(self.public.phi(context.values[step]), self.theta[step])
        return self.public.link.function(index)

    # Drawing episodes

    @property
    def draws_per_step(self) -> int:
        return 2 + (self.transition.draws if isinstance(self.transition, StateSpace) else 0)

    def start_state(self, index: Array) -> Array:
        return self.transition.starts[index] if isinstance(self.transition, StateSpace) else index

    def context_from(self, choice: Any) -> Context:
        """A sequence of contexts, from its index among the environment's own, or its values."""
        if jnp.ndim(choice) == 2:
            return Context(jnp.int32(0), jnp.asarray(choice, float))
        if self.contexts is None:
            raise ValueError("This environment has no list of contexts, so no index can pick one.")
        number = jnp.clip(jnp.asarray(choice, jnp.int32), 0, len(self.contexts) - 1)
        return Context(number, self.contexts[number])

    def draw_outcome(self, step: Array, state: Array, context: Context, draw: Draw) -> Array:
        return self.mean(step, context) + self.public.noise.quantile(uniform(draw))

    def draw_signal(
        self, policy: Any, at: tuple, state: Array, outcome: Array, draw: Draw
    ) -> Array:
        if not isinstance(policy, BinnedTable):
            return pick(jnp.asarray(policy(at[-1], state, outcome), outcome.dtype), (), draw)
        edges, receiver = policy.edges[at], self.public.payoffs(at[-1], state, outcome)
        scheme = policy.scheme[*at, state, binned.bin_of(edges, outcome)]
        return pick(binned.advice(edges, scheme, receiver, outcome), (), draw)

    def consequences(
        self, step: Array, state: Array, outcome: Array, action: Array, draws: list[Draw]
    ) -> Consequences:
        for_reward, *for_state, for_move = draws
        features = self.public.psi(state, outcome, action)
        reward = matmul(features, self.gamma[step])
        if self.coins:
            reward, _ = coin(reward, self.public.sender_range, for_reward)
        if not isinstance(self.transition, StateSpace):
            return Consequences(reward, pick(matmul(features, self.transition[step]), (), for_move))
        component, uniforms = pick(features, (), for_move), uniform(jnp.stack(for_state))
        return Consequences(reward, self.transition.draw(step, component, uniforms))

    # Expectations

    @property
    def states(self) -> Shaped[Array, "H N ..."]:
        """Where values are tabulated: all states, or the starts and then quadrature nodes."""
        steps, space = jnp.arange(self.public.horizon, dtype=jnp.int32), self.transition
        if not isinstance(space, StateSpace):
            states = jnp.arange(len(self.initial), dtype=jnp.int32)
            return jnp.broadcast_to(states, (len(steps), len(states)))
        components = self.public.value_features
        return jax.vmap(lambda step: space.tabulated(step, components, self._nodes))(steps)

    @property
    def _nodes(self) -> int:
        return max(2, self.resolution // 4)

    @property
    def payoffs(self) -> Float[Array, "H d"]:
        return self.gamma

    def expected(self, step: Array, next_value: Float[Array, " N"]) -> Float[Array, " d"]:
        """The weights of the expected next value on `ψ`."""
        if not isinstance(self.transition, StateSpace):
            return matmul(self.transition[step], next_value)
        return next_value[len(self.initial) :].reshape(-1, self._nodes).mean(1)

    def situation(self, policy: Policy, step: Array, state: Array, context: Context) -> Situation:
        mean, noise = self.mean(step, context), self.public.noise
        if isinstance(policy, BinnedPolicy):
            edges, scheme = policy.rule(step, state)
            count = nodes_per_bin(len(scheme))
            # What lies beyond the outer edges is revealed, as two more bins.
            beyond = jnp.zeros_like(scheme[:1]).at[0, -1].set(1)
            scheme = jnp.concatenate([beyond, scheme, beyond]).T[:, None]
            edges = jnp.pad(edges, 1, constant_values=(-jnp.inf, jnp.inf))
            outcomes, weights = noise.integration(edges, mean, count)
            receiver = self.public.payoffs(step, state, outcomes)
            scheme = scheme[:-1] + scheme[-1] * binned.revealed(receiver)
        else:
            edges = noise.edges(mean, mean, mean, 8 * self.resolution)
            outcomes, weights = noise.integration(edges, mean, nodes_per_bin(len(edges)))
            receiver = self.public.payoffs(step, state, outcomes)
            scheme = jax.vmap(policy, (None, None, 0), 1)(step, state, outcomes.ravel())
        by_node = (x.reshape(len(x), -1).T.astype(mean.dtype) for x in (receiver, scheme))
        prior, intended = normalised(weights).ravel(), np.arange(self.public.actions)
        return Situation(step, state, outcomes.ravel(), prior, *by_node, intended)  # type: ignore[call-arg, arg-type]

    def weights(self, situation: Situation, joint: Float[Array, "W A"]) -> Float[Array, " d"]:
        """The mean of `ψ`."""
        features = self.public.features(situation.state, situation.outcomes)
        return (features * joint.T[:, None]).sum((0, 2))

    def q(self, step: Array, next_value: Float[Array, " N"]) -> LinearQ:
        return LinearQ(self.gamma[step] + self.expected(step, next_value))

    def beliefs(
        self, context: Context, region: None = None, margin: Any = None, bins: int = 0
    ) -> MeanBelief:
        means = jax.vmap(self.mean, (0, None))(jnp.arange(self.public.horizon), context)
        margin = None if margin is None else jnp.full(means.shape, margin)
        return MeanBelief(means, None, bins or self.resolution, margin)

    # Policies

    def checked_policy(self, policy: Any) -> Policy:
        if not callable(policy):
            raise TypeError("policy must be a function of (step, state, outcome) here.")
        return policy if isinstance(policy, BinnedPolicy) else as_pytree(policy)

    def is_tabulated(self, policy: object) -> bool:
        return isinstance(policy, BinnedTable)

    def resolved(self, policy: Policy, step: Array, state: Array) -> Policy:
        if isinstance(policy, BinnedPolicy):
            return FixedRule(policy.receiver, policy.rule(step, state))
        return policy

    def repeated(self, scheme: Any) -> Policy:
        """A function of the outcome alone, or a `BinnedScheme`, as every step's policy."""
        if isinstance(scheme, BinnedScheme):
            return FixedRule(self.public.receiver, scheme)
        return Partial(_of_outcome, as_pytree(scheme)) if _takes_one(scheme) else scheme

    def silence(self, context: Context) -> BinnedPolicy:
        return Silent(self.public, self.beliefs(context).prior)

    # For the host

    def checked_context(self, context: Any) -> Context:
        if isinstance(context, Context):
            return context
        if context is None and self.contexts is None:
            mend = "so pass one, such as reset(env, key).context"
            raise ValueError(f"Contexts are fresh here, {mend}.")
        context = checks.numeric("context", 0 if context is None else context)
        if context.ndim:
            context = checks.shaped("context", context, steps=self.public.horizon, context=None)
        elif self.contexts is not None:
            checks.require_between("context", context, 0, len(self.contexts) - 1)
        return self.context_from(context)

    def with_bins(self, bins: int) -> Self:
        return replace(self, resolution=max(self.resolution, bins))

    def resolutions(self, resolution: int | None) -> list[Self]:
        bins = checks.whole_number("resolution", resolution or self.resolution, 2, 1024)
        return [replace(self, resolution=n) for n in (bins, bins // 2)]

    def scratch_bytes(self) -> int:
        """Features at about a hundred outcomes for each state."""
        states = math.prod(jax.eval_shape(lambda: self.states).shape[:2])
        return 8 * 128 * states * self.public.actions * self.public.value_features


def _takes_one(function: Any) -> bool:
    return not accepts(function, ("step", "state", "outcome")) and accepts(function, ("outcome",))


def _of_outcome(scheme: Partial, step: Array, state: Array, outcome: Array) -> Array:
    return scheme(outcome)
