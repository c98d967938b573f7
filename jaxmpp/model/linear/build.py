"""`linear`: a linear environment from a user's functions, checked on probes."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxmpp.core import checks
from jaxmpp.core.compiling import jit
from jaxmpp.core.workarounds.lanes import as_pytree
from jaxmpp.model.linear.env import LinearEnv
from jaxmpp.model.linear.outcomes import LINKS, Link, Noise
from jaxmpp.model.linear.states import StateSpace
from jaxmpp.model.linear.view import LinearView
from jaxmpp.model.receivers import Receiver, receivers_from
from jaxmpp.model.rewards import checked_range, shows_coins
from jaxmpp.model.starts import Starts, checked_starts

_PROBED_STATES = 256


def linear(
    *,
    phi: Callable,
    theta: Any,
    noise: Noise,
    psi: Callable,
    gamma: Any,
    receiver: Callable,
    actions: int,
    contexts: Any,
    theta_bound: float,
    link: Link | str = "identity",
    transition: Any = None,
    initial: Any = None,
    rewards: str = "exact",
    sender_range: tuple[float, float] = (0.0, 1.0),
    receivers: Receiver | str = "best_response",
    starts: Starts = None,
    resolution: int = 64,
) -> LinearEnv:
    """An environment with outcome `link(φ(c)·θ) + noise`, and rewards and transitions linear in ψ.

    Args:
        phi: `context -> [dφ]`, for one step's context.
        theta: `[H, dφ]`, hidden.
        noise: `Noise.gaussian(σ)`, `Noise.uniform(half_width)` or `Noise.of(...)`.
        psi: `(state, outcome, action) -> [dψ]`. Finitely many states are integers.
        gamma: `[H, dψ]`, hidden. The sender's mean payoff is `ψ·γ`.
        receiver: `(step, state, outcome, action) -> payoff`, continuous in the outcome.
        actions: How many there are.
        contexts: `[K, H, context]` to draw from, or `key -> [H, context]` for fresh ones.
        theta_bound: A public bound on the norm of each step's `θ`.
        link: "identity", "logistic" or a `Link`.
        transition: `[H, dψ, S]`, hidden, so that the next state has probabilities `ψ·transition`;
            or a `StateSpace`; or None for a single state.
        initial: The distribution of the start state, by default uniform.
        rewards: With "bernoulli" a learner sees one end of `sender_range`, with mean `ψ·γ`.
        sender_range: Public bounds on the sender's payoff.
        receivers: As for `tabular`.
        starts: `Given` or `Adversary`, in place of random start states and contexts.
        resolution: The bins of the plan that regret is measured against.
    """
    theta = checks.shaped("theta", theta, steps=None, prior_features=None)
    horizon = len(theta)
    gamma = checks.shaped("gamma", gamma, steps=horizon, value_features=None)
    norms = (theta**2).sum(1) ** 0.5
    checks.require(
        "The norm of theta", norms, norms <= theta_bound * (1 + 1e-6), "it exceeds theta_bound"
    )
    if not isinstance(link, Link):
        checks.require_one_of("link", link, LINKS)
        link = LINKS[link]
    if not isinstance(noise, Noise):
        raise TypeError(f"noise is {noise!r}, but it must be a Noise, such as Noise.gaussian(0.1).")

    anchors, states = None, None
    if isinstance(transition, StateSpace):
        first = checks.shaped("StateSpace.starts", transition.starts, starts=None, state=None)
        anchors = checks.shaped(
            "StateSpace.anchors", transition.anchors, anchors=None, state=first.shape[1]
        )
        first, anchors = jnp.asarray(first), jnp.asarray(anchors)
        transition = replace(
            transition, draw=as_pytree(transition.draw), starts=first, anchors=anchors
        )
    elif transition is None:  # the one next state gets whatever weight ψ gives it
        states, transition = 1, jnp.zeros((*gamma.shape, 1))
        if horizon > 1:
            raise ValueError(f"theta has {horizon} steps, so transition is needed.")
    else:
        axes = {"steps": horizon, "value_features": gamma.shape[1], "next_states": None}
        transition = jnp.asarray(checks.shaped("transition", transition, **axes))
        states = transition.shape[2]
    count = states or len(transition.starts)
    initial = np.full(count, 1 / count) if initial is None else initial
    initial = checks.distributions("initial", initial, states=count)

    draw_context = as_pytree(contexts) if callable(contexts) else None
    if draw_context is not None:
        contexts = jax.vmap(draw_context)(jax.random.split(jax.random.key(0), 64))
    contexts = jnp.asarray(
        checks.shaped("contexts", contexts, sequences=None, steps=horizon, context=None)
    )
    sequences, fresh = (len(contexts), None) if draw_context is None else (0, contexts.shape[1:])

    public = LinearView(
        phi=as_pytree(phi),
        psi=as_pytree(psi),
        receiver=as_pytree(receiver),
        link=link,
        noise=noise,
        theta_bound=jnp.asarray(theta_bound, float),
        sender_range=jnp.asarray(checks.shaped("sender_range", sender_range, ends=2)),
        anchors=anchors,
        horizon=horizon,
        actions=checks.whole_number("actions", actions),
        states=states,
        sequences=sequences,
        context_size=contexts.shape[2],
        prior_features=theta.shape[1],
        value_features=gamma.shape[1],
    )
    env = LinearEnv(
        public=public,
        theta=jnp.asarray(theta),
        gamma=jnp.asarray(gamma),
        transition=transition,
        initial=jnp.asarray(initial),
        contexts=contexts if sequences else None,
        draw_context=draw_context,
        receivers=receivers_from(receivers),
        starts=checked_starts(starts, count, sequences, fresh),
        coins=shows_coins(rewards),
        resolution=checks.whole_number("resolution", resolution, 2, 1024),
    )
    _check_model(env, contexts)
    return env


@jit
def _probe(env: LinearEnv, contexts: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    """`φ` at each context, and `ψ` and the receiver's payoff at many states and outcomes."""
    view = env.public
    reach = (
        view.theta_bound
        * jnp.linalg.norm(phi := jax.vmap(jax.vmap(view.phi))(contexts), axis=-1).max()
    )
    low, high = view.link.function(jnp.stack([-reach, reach])) + view.noise.support
    outcomes = jnp.linspace(low, high, 33)
    states = env.states[:, :: -(-env.states.shape[1] // _PROBED_STATES)]
    features = jax.vmap(jax.vmap(lambda state: view.features(state, outcomes)))(states)
    payoffs = jax.vmap(jax.vmap(view.payoffs, (None, 0, None)), (0, 0, None))
    return phi, features, payoffs(jnp.arange(view.horizon), states, outcomes)


def _check_model(env: LinearEnv, contexts: jax.Array) -> None:
    view = env.public
    phi, features, payoffs = _probe(env, contexts)
    checks.shaped(
        "phi(contexts)", phi, sequences=None, steps=None, prior_features=view.prior_features
    )
    axes = dict.fromkeys(("steps", "states", "actions"))
    checks.shaped("receiver(...)", payoffs, **axes, outcomes=None)
    features = checks.shaped(
        "psi(...)", features, **axes, value_features=view.value_features, outcomes=None
    )
    features = features.swapaxes(3, 4)
    if checks.is_traced(features):
        return
    where = " at probe [step, state, action, outcome] = "
    sender = np.einsum("hsawd,hd->hsaw", features, env.gamma)
    checked_range(view.sender_range, sender, name="psi·gamma" + where)
    if isinstance(env.transition, StateSpace):
        checks.require_distributions("psi, as weights of the components," + where, features)
    elif view.horizon > 1:
        for step, (psi, measures) in enumerate(
            zip(features, np.asarray(env.transition), strict=True)
        ):
            name = f"psi·transition[{step}] at probe [state, action, outcome] = "
            checks.require_distributions(name, psi @ measures)
