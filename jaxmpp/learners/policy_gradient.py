"""`PolicyGradient`: REINFORCE for the sender, with obedience as an augmented Lagrangian."""

import math
from collections.abc import Callable
from dataclasses import KW_ONLY
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.lax import stop_gradient
from jax.tree_util import Partial
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from jaxmpp.core import checks
from jaxmpp.core.compiling import jit
from jaxmpp.core.numerics import choose, nearest_zero, or_one
from jaxmpp.core.pytree import pytree, static
from jaxmpp.kit import Pessimism, PriorEstimator, prior_estimator
from jaxmpp.learners.networks import Network, Perceptron, Table
from jaxmpp.model.encoding import Encoding, Scheme, encoding_of
from jaxmpp.model.episode import Context, Position, Trajectory
from jaxmpp.model.interface import View
from jaxmpp.model.receivers import Situation
from jaxmpp.planning.backward import Plan
from jaxmpp.planning.slack import expected, leads

_HEAD_START = 2.0  # of full revelation, in logits
_MEMORY = 1000  # episodes, over which the returns' mean and variance are kept
_LEAST_LEAD = 0.015  # as a share of its terms, that a slack keeps against the optimiser's jitter
_CRITIC_RATE = 1e-2


class Trained(NamedTuple):
    parameters: Any
    optimizer: Any

    def stepped(self, optimizer: optax.GradientTransformation, gradient: Any) -> "Trained":
        updates, state = optimizer.update(gradient, self.optimizer, self.parameters)
        return Trained(optax.apply_updates(self.parameters, updates), state)


class Moments(NamedTuple):
    """Of the recent returns from each step. They take the sender's units out of the gradient."""

    mean: Float[Array, " H"]
    variance: Float[Array, " H"]

    def after(self, returns: Float[Array, "B H"], observed: Array, episodes: Array) -> "Moments":
        count = observed.sum(0)
        share = jnp.minimum(count / jnp.clip(episodes, 1, _MEMORY), 1)

        def moved(old: Array, samples: Array) -> Array:
            return old + share * jnp.where(observed, samples - old, 0).sum(0) / or_one(count)

        mean = moved(self.mean, returns)
        return Moments(mean, moved(self.variance, (returns - mean) ** 2))


class PolicyGradientState(NamedTuple):
    episodes: Int[Array, ""]
    actor: Trained
    critic: Trained  # of the standardised return, and of the multipliers
    returns: Moments
    priors: PriorEstimator  # of which only the point estimate is used


@pytree
class PolicyGradient:
    """A sender who models neither its payoffs nor the transitions, and promises no obedience.

    It takes one step of its optimiser after each episode. It estimates the slack of each state that
    it visited from the outcomes so far, and from the receiver's known payoffs.

    Attributes:
        optimizer: Any from optax. By default Adam, at a rate of 0.01.
        policy: Has `init(key, observation)` and `apply(parameters, observation)`, as a Flax module
            does, and gives a scheme's logits. Or a function from their number to such a thing. By
            default a table, or a small network for a linear environment.
        step_scale: Multiplies the optimiser's steps. A grid over it compiles once.
        penalty: How hard a shortfall in slack pushes back.
        caution: How many standard errors of slack it aims to keep.
        bins: How many bins a continuous outcome is cut into.
    """

    _: KW_ONLY
    optimizer: optax.GradientTransformation | None = static(None)
    policy: Network | Callable[[int], Network] | None = static(None)
    step_scale: ArrayLike = 1.0
    penalty: ArrayLike = 100.0
    caution: ArrayLike = 2.0
    bins: int = static(16)

    def __post_init__(self) -> None:
        if not (self.optimizer is None or {"init", "update"} <= set(dir(self.optimizer))):
            raise TypeError(
                f"optimizer is {self.optimizer!r}, but it must be like optax.adam(0.01)."
            )
        if not (self.policy is None or callable(self.policy) or _is_network(self.policy)):
            raise TypeError(f"policy is {self.policy!r}, but it must have init and apply.")
        for name in ("step_scale", "penalty", "caution"):
            checks.require_between(name, getattr(self, name), 0)
        object.__setattr__(self, "bins", checks.whole_number("bins", self.bins, 2, 256))

    @jit
    def init(self, view: View) -> PolicyGradientState:
        encoding = encoding_of(view, self.bins)
        first = encoding.observation(encoding.blank_position())

        def untrained(network: Network, optimizer: optax.GradientTransformation) -> Trained:
            parameters = network.init(jax.random.key(0), first)
            return Trained(parameters, optimizer.init(parameters))

        return PolicyGradientState(
            jnp.int32(0),
            untrained(self._actor(encoding), self._optimizer),
            untrained(_critic(encoding), optax.adam(_CRITIC_RATE)),
            Moments(*jnp.zeros((2, view.horizon))),
            prior_estimator(view),
        )

    @jit
    def plan(
        self,
        view: View,
        state: PolicyGradientState,
        key: PRNGKeyArray,
        context: Context | None = None,
    ) -> tuple[PolicyGradientState, Plan]:
        encoding = encoding_of(view, self.bins)
        agent = Partial(PolicyGradient._scheme, self, encoding, state.actor.parameters)
        return state, Plan(encoding.policy(agent, context))

    @jit
    def update(
        self, view: View, state: PolicyGradientState, episodes: Trajectory
    ) -> PolicyGradientState:
        encoding, observed = encoding_of(view, self.bins), episodes.observed
        count = state.episodes + observed.any(1).sum(dtype=jnp.int32)
        returns = _returns(view, episodes)
        moments = state.returns.after(returns, observed, count)
        returns = (returns - moments.mean) / jnp.sqrt(or_one(moments.variance))
        priors = state.priors.updated(view, episodes)
        priors, _ = priors.beliefs(view, Pessimism(), view.blank_context())

        def of_episode(parameters: tuple, seen: Trajectory, returns: Array) -> Array:
            context = None if seen.context is None else Context(jnp.int32(0), seen.context)
            prior = priors.beliefs(view, Pessimism(), context)[1].prior

            def of_step(step: Array, seen: Trajectory, earned: Array) -> Array:
                position = Position(step, seen.state, context)
                return self._loss(encoding, parameters, position, seen, earned, prior, count)

            return jax.vmap(of_step)(jnp.arange(view.horizon), seen, returns)

        def loss(parameters: tuple) -> Array:
            losses = jax.vmap(of_episode, (None, 0, 0))(parameters, episodes, returns)
            return jnp.where(observed, losses, 0).sum() / or_one(count - state.episodes)

        for_actor, for_critic = jax.grad(loss)((state.actor.parameters, state.critic.parameters))
        actor = state.actor.stepped(self._optimizer, for_actor)
        critic = state.critic.stepped(optax.adam(_CRITIC_RATE), for_critic)
        later = PolicyGradientState(count, actor, critic, moments, priors)
        return choose(observed.any(), later, state)

    def _loss(
        self,
        encoding: Encoding,
        parameters: tuple,
        position: Position,
        seen: Trajectory,
        earned: Array,
        prior: Array,
        episodes: Array,
    ) -> Float[Array, ""]:
        """At one step: the negated Lagrangian for the actor, plus squared errors for the critic."""
        scheme = self._scheme(encoding, parameters[0], position)
        predicted = _critic(encoding).apply(parameters[1], encoding.observation(position))
        baseline, multipliers = predicted[0], predicted[1:]

        found = [self._slack(one, episodes) for one in encoding.situations(scheme, position, prior)]
        slack, relative = jnp.stack(found, 1).reshape(2, -1)
        pressure = stop_gradient(jnp.maximum(multipliers - self.penalty * relative, 0))
        chance = encoding.advice(scheme, position, seen.outcome)[seen.recommendation]
        lagrangian = stop_gradient(earned - baseline) * jnp.log(chance + 1e-12)
        lagrangian += (pressure * slack).sum()
        # Moving the multipliers towards the pressure is the method of multipliers' own update.
        return (baseline - earned) ** 2 + ((multipliers - pressure) ** 2).sum() - lagrangian

    def _slack(self, situation: Situation, episodes: Array) -> Float[Array, "2 M A"]:
        """The slack beyond a margin for its errors, free of the receiver's units in two ways.

        The first is a share of what he has at stake between the two actions, and is linear in the
        scheme. The second is a share of its own terms, so it shows a rare signal's shortfall too.
        """
        always = situation._replace(scheme=jnp.ones_like(situation.scheme))
        sent = leads(situation) / or_one(expected(situation, jnp.abs(leads(always))))
        terms = expected(situation, jnp.abs(sent))
        error = jnp.sqrt(expected(situation, sent**2) / jnp.maximum(episodes, 1))
        share = stop_gradient(jnp.minimum(_LEAST_LEAD + self.caution * error / or_one(terms), 0.5))
        slack = expected(situation, sent) - share * terms
        return jnp.stack([slack, slack / or_one(terms)])

    def _scheme(self, encoding: Encoding, parameters: Any, position: Position) -> Scheme:
        logits = self._actor(encoding).apply(parameters, encoding.observation(position))
        if jnp.size(logits) != math.prod(encoding.shape):
            raise ValueError(
                f"policy gives {jnp.size(logits)} logits, but a scheme here has shape "
                f"{list(encoding.shape)}, so it must give {math.prod(encoding.shape)}."
            )
        logits = logits.reshape(encoding.shape) + _HEAD_START * encoding.revelation(position)
        return jax.nn.softmax(logits, where=encoding.is_useful(position))

    def _actor(self, encoding: Encoding) -> Network:
        outputs, given = math.prod(encoding.shape), self.policy
        if given is None:
            return _default(encoding, outputs)
        return given if _is_network(given) else given(outputs)  # type: ignore[return-value, operator]

    @property
    def _optimizer(self) -> optax.GradientTransformation:
        return optax.chain(self.optimizer or optax.adam(1e-2), optax.scale(self.step_scale))


def _critic(encoding: Encoding) -> Network:
    return _default(encoding, 1 + encoding.constraints)


def _default(encoding: Encoding, outputs: int) -> Network:
    return Table(outputs, *encoding.choices) if encoding.choices else Perceptron(outputs)


def _is_network(x: Any) -> bool:
    return hasattr(x, "init") and hasattr(x, "apply") and not isinstance(x, type)


def _returns(view: View, seen: Trajectory) -> Float[Array, "B H"]:
    """From each step on, without any offset, and as a share of the range so that squares fit."""
    low, high = view.sender_range
    rewards = (seen.reward - nearest_zero(low, high)) + (
        0 if seen.residue is None else seen.residue
    )
    return jax.lax.cumsum(jnp.where(seen.observed, rewards, 0), 1, True) / or_one(high - low)
