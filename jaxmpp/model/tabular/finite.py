"""What all environments with finitely many states and outcomes share."""

from typing import TYPE_CHECKING, Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float

from jaxmpp.core import checks, sampling
from jaxmpp.core.numerics import matmul, total
from jaxmpp.core.placement import in_precision
from jaxmpp.core.randomness import Draw
from jaxmpp.model.interface import Env
from jaxmpp.model.receivers import Situation
from jaxmpp.model.rewards import checked_range
from jaxmpp.model.signals import Signals, scheme_of
from jaxmpp.model.tabular import arguments
from jaxmpp.model.tabular.belief import PriorBelief, SplitQ
from jaxmpp.model.tabular.view import Labels, Stationary, Table, TabularView
from jaxmpp.persuasion import responses
from jaxmpp.persuasion.population import Types, each_type
from jaxmpp.persuasion.robust import Intervals, L1Ball

Policy = Float[Array, "H S W M"] | Signals


class FiniteEnv(Env):
    """An environment whose states and outcomes are numbered, and whose moves are any function.

    A policy for it is an array `[H, S, W, A]`, or `Signals`. A subclass, under `@pytree`, defines
    these as fields or properties:

        initial: `[S]`, the distribution of the start state.
        prior: `[H, W]`, or `[H, S, W]` if it depends on the state.
        receiver: `[H, S, W, A]`, the receiver's payoff.
        payoffs: `[H, S, W, A]`, the sender's mean payoff.
        sender_range: `(low, high)`, public bounds on her rewards.

    It also defines two methods:

        move(step, state, outcome, action, key): Draws her reward and the next state.
        expected(step, next_value): From values `[S]`, the expected next value `[S, W, A]`.
    """

    required: ClassVar[tuple[str, ...]] = (
        *("initial", "prior", "receiver", "payoffs", "sender_range", "move", "expected"),
    )
    is_finite: ClassVar = True

    if TYPE_CHECKING:

        @property
        def prior(self) -> Float[Array, "H *S W"]: ...

        @property
        def receiver(self) -> Table | Types: ...

        @property
        def sender_range(self) -> ArrayLike: ...

    def check(self) -> None:
        any_size = dict.fromkeys(("steps", "states", "outcomes", "actions"))
        receiver = checks.shaped("receiver", self.receiver, **any_size)
        steps, states, outcomes, actions = receiver.shape
        cell = {"states": states, "outcomes": outcomes, "actions": actions}
        payoffs = checks.shaped("payoffs", self.payoffs, steps=steps, **cell)
        checked_range(self.sender_range, payoffs, name="payoffs")
        checks.distributions("initial", self.initial, states=states)
        by_state = {"states": states} if checks.numeric("prior", self.prior).ndim == 3 else {}
        checks.distributions("prior", self.prior, steps=steps, **by_state, outcomes=outcomes)
        checks.shaped("expected(...)", self.expected(jnp.int32(0), jnp.zeros(states)), **cell)
        if not checks.is_traced(receiver):
            error = np.ptp(in_precision(receiver) - receiver, axis=3, keepdims=True)
            is_kept = error <= 1e-4 * np.ptp(receiver, axis=(2, 3), keepdims=True)
            mend = "rounding would blur what each action gains there. Subtract the common offset"
            checks.require("receiver", receiver, is_kept, mend)

    @property
    def public(self) -> TabularView:
        receiver, ends = jnp.asarray(self.receiver, float), jnp.asarray(self.sender_range, float)
        steps, states, outcomes, actions = receiver.shape
        return TabularView(
            known_receiver=receiver,
            sender_range=ends,
            range_residue=jnp.zeros_like(ends),
            receiver_range=None,
            available=None,
            horizon=steps,
            labels=Labels(*(tuple(map(str, range(n))) for n in (states, outcomes, actions))),
            prior_by_state=self._prior.ndim == 3,
            stationary=Stationary(),
            feedback=None,
        )

    @property
    def informed(self) -> TabularView:
        return self.public

    @property
    def priors(self) -> Float[Array, "H #S W"]:
        return self._prior if self._prior.ndim == 3 else self._prior[:, None]

    @property
    def _prior(self) -> Float[Array, "H *S W"]:
        return jnp.asarray(self.prior, float)

    @property
    def states(self) -> Array:
        return self.public.states

    def start_state(self, index: Array) -> Array:
        return index

    def draw_outcome(self, step: Array, state: Array, context: None, draw: Draw) -> Array:
        return sampling.pick(self.priors, (step, state), draw)

    def draw_signal(
        self, policy: Policy, at: tuple, state: Array, outcome: Array, draw: Draw
    ) -> Array:
        return sampling.pick(scheme_of(policy), (*at, state, outcome), draw)

    def situation(self, policy: Policy, step: Array, state: Array, context: None) -> Situation:
        view = self.informed
        intended: Any = view.messages.T
        best = None
        if isinstance(policy, Signals):
            intended = policy.intended.T
            if policy.best is not None:
                best = policy.best[step, state].reshape(intended.shape)
                intended = jnp.where(intended < 0, best, intended)
        own = {
            "receiver": each_type(view.receiver)[:, step, state],
            "intended": intended,
            "available": self.choices(step, state),
            "fallback": best,
            "type": np.arange(len(intended)),
        }
        return Situation(
            step=step,
            state=state,
            outcomes=jnp.arange(view.shape[2]),
            prior=self.priors[step, state if view.prior_by_state else 0],
            scheme=scheme_of(policy)[step, state],
            **(jax.tree.map(lambda x: x[0], own) if self.shares is None else own),
        )

    def choices(self, step: Array, state: Array) -> Bool[Array, "K A"]:
        """The actions that each type of receiver can take."""
        return jnp.ones((1, self.public.shape[3]), bool)

    def q(self, step: Array, next_value: Float[Array, " S"]) -> SplitQ:
        whole = jnp.asarray(self.payoffs)[step] + self.expected(step, next_value)
        return SplitQ(jnp.zeros_like(whole[..., 0]), whole)

    def beliefs(
        self,
        context: None,
        region: Intervals | L1Ball | None = None,
        margin: ArrayLike | None = None,
        bins: int = 0,
    ) -> PriorBelief:
        margins = None if margin is None else jnp.full(1, margin)
        return PriorBelief(self._prior, region, margins)

    def regret_baseline(self, policy: Array, q: SplitQ, value: Array) -> tuple[Array, Table]:
        """Zero, and each action's advantage over the optimal scheme. Regret then keeps its
        precision, as it is not the difference of two large totals."""
        optimal = total(self.actions_under(policy) * q.gain, 3)
        return jnp.zeros_like(value[0]), q.gain - optimal[..., None]

    def actions_under(self, policy: Float[Array, "... M"]) -> Float[Array, "... A"]:
        """The probability of each action, if the policy is obeyed."""
        if self.shares is None:
            return policy
        is_told = self.public.messages[:, None] == np.arange(self.public.shape[3])[:, None]
        return matmul(policy, total(is_told * self.shares, 2))

    def checked_policy(self, policy: Any) -> Policy:
        return arguments.checked_policy(self.public, policy)

    def is_tabulated(self, policy: Policy) -> bool:
        return True

    def repeated(self, scheme: Any) -> Any:
        return arguments.repeated(self.public, scheme)

    def silence(self, context: None) -> Float[Array, "H S W M"]:
        view = self.informed
        priors = jnp.broadcast_to(self.priors, view.shape[:3])[..., None]
        of_type = jax.vmap(jax.vmap(responses.favourite))
        best = jax.vmap(of_type, (None, 0))(priors, each_type(view.receiver))
        return view.recommending(jnp.repeat(best, view.shape[2], 3))

    def checked_region(self, robust: Any) -> Intervals | L1Ball:
        return arguments.checked_region(robust, self._prior)
