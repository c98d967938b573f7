"""How receivers respond to signals."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol, TypeGuard

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, Shaped

from jaxmpp.core import checks
from jaxmpp.core.contracts import require_signature
from jaxmpp.core.numerics import or_one, total
from jaxmpp.core.pytree import is_node, pytree
from jaxmpp.model.episode import Trajectory
from jaxmpp.model.no_regret import NoRegret
from jaxmpp.persuasion import responses

if TYPE_CHECKING:
    from jaxmpp.model.interface import Env

Response = Float[Array, "M A"]


class Situation(NamedTuple):
    """What a receiver faces at one step and state: a scheme of `M` signals, under the true prior.

    Attributes:
        outcomes: Their indices, or for a continuous outcome the nodes of a quadrature.
        receiver: His payoffs, less any large offset.
        intended: The action that each signal recommends.
        available: False for actions that he cannot take, or that another beats at every outcome.
        fallback: His best action on each signal, if it is the sender who breaks his ties.
        type: Which of a population's types he is.
    """

    step: Int[Array, ""]
    state: Shaped[Array, "..."]
    outcomes: Shaped[Array, " W"]
    prior: Float[Array, " W"]
    receiver: Float[Array, "W A"]
    scheme: Float[Array, "W M"]
    intended: Int[ArrayLike, " M"]
    available: Bool[Array, " A"] | None = None
    fallback: Int[Array, " M"] | None = None
    type: Int[ArrayLike, ""] = 0

    @property
    def joint(self) -> Float[Array, "W M"]:
        """The probability of each outcome and signal."""
        return self.prior[:, None] * self.scheme

    @property
    def obeyed(self) -> Bool[Array, " M"]:
        """Whether the recommendation is a best action, on each signal."""
        return responses.obeys(self.joint, self.receiver, self.receiver[:, self.intended])

    @property
    def best(self) -> Int[Array, " M"]:
        """His best action on each signal, which in a tie is the recommendation."""
        other = self.fallback
        other = responses.favourite(self.joint, self.receiver) if other is None else other
        return jnp.where(self.obeyed, self.intended, other)

    @property
    def losses(self) -> Response:
        """What he expects each action to lose on each signal, against knowing the outcome."""
        return responses.losses(self.joint, self.receiver) / or_one(total(self.joint))[:, None]

    def taking(self, actions: Int[ArrayLike, " M"]) -> Response:
        """The response that takes these actions for certain."""
        return jax.nn.one_hot(actions, self.receiver.shape[1], dtype=self.prior.dtype)


class Receiver(Protocol):
    """A pytree with a pure function `respond`. These are optional:

    - `init(env)`: a memory, which is any pytree of arrays. Without it the memory is None.
    - `update(env, memory, episode)`: the memory after an episode, a `Trajectory` of arrays `[H]`.
    - `is_random = False`: a promise that every response is certain, which saves a draw.
    """

    def respond(self, situation: Situation, memory: Any) -> Response:
        """The probability of each action on each signal."""


class ReceiverWithMemory(Receiver, Protocol):
    def init(self, env: "Env") -> Any: ...

    def update(self, env: "Env", memory: Any, episode: Trajectory) -> Any: ...


@pytree
class BestResponse:
    """Receivers take the best action under the true prior, and follow the advice in a tie."""

    is_random: ClassVar = False

    def respond(self, situation: Situation, memory: None) -> Response:
        return situation.taking(situation.best)


@pytree
class Obedient:
    """Receivers always follow, so an unpersuasive policy can show negative regret."""

    is_random: ClassVar = False

    def respond(self, situation: Situation, memory: None) -> Response:
        return situation.taking(situation.intended)


@pytree
class Quantal:
    """Receivers choose by a softmax of posterior payoffs, at a share of their range."""

    temperature: Float[ArrayLike, "..."] = 0.05

    def __post_init__(self) -> None:
        checks.require_between("temperature", self.temperature, 1e-6)

    def respond(self, situation: Situation, memory: None) -> Response:
        is_met = situation.prior[:, None] > 0
        is_met &= True if situation.available is None else situation.available
        high = situation.receiver.max(where=is_met, initial=-jnp.inf)
        low = situation.receiver.min(where=is_met, initial=jnp.inf)
        logits = -situation.losses / (or_one(high - low) * self.temperature)
        return jax.nn.softmax(logits, where=situation.available)


@pytree
class Remembering:
    """Receivers with their memory as it stands in one episode."""

    receivers: Receiver
    memory: Any

    @property
    def is_random(self) -> bool:
        return is_random(self.receivers)

    def respond(self, situation: Situation, memory: None) -> Response:
        return self.receivers.respond(situation, self.memory)


NAMED: dict[str, Callable[[], Receiver]] = {
    "best_response": BestResponse,
    "obedient": Obedient,
    "quantal": Quantal,
    "no_regret": NoRegret,
}
_SIGNATURES = {
    "respond": ("situation", "memory"),
    "init": ("env",),
    "update": ("env", "memory", "episode"),
}


def receivers_from(receivers: Receiver | str) -> Receiver:
    if isinstance(receivers, type):
        raise TypeError(f"receivers must be an instance, so write {receivers.__name__}().")
    if isinstance(receivers, str) or not hasattr(receivers, "respond"):
        checks.require_one_of("receivers", receivers, NAMED)
        return NAMED[str(receivers)]()
    name = type(receivers).__name__
    if not is_node(receivers):
        raise TypeError(f"{name} must be a pytree, so decorate it with @jaxmpp.pytree.")
    for method in _SIGNATURES if has_memory(receivers) else ["respond"]:
        require_signature(f"{name}.{method}", getattr(receivers, method, None), _SIGNATURES[method])
    return receivers


def is_random(receivers: Receiver) -> bool:
    return getattr(receivers, "is_random", True)


def has_memory(receivers: Receiver) -> TypeGuard[ReceiverWithMemory]:
    return hasattr(receivers, "init") or hasattr(receivers, "update")


def remembering(env: "Env", memory: Any = None) -> "Env":
    """The environment whose receivers have this memory, or else the one that they start with."""
    if not has_memory(env.receivers):
        return env
    memory = env.receivers.init(env) if memory is None else memory
    return env.with_receivers(Remembering(env.receivers, memory))


def response_to(situation: Situation, receivers: Receiver) -> Response:
    response = receivers.respond(situation, None)
    wanted = (situation.scheme.shape[1], situation.receiver.shape[1])
    dtype = getattr(response, "dtype", None)
    if dtype is None or response.shape != wanted or not jnp.issubdtype(dtype, jnp.floating):
        name = type(getattr(receivers, "receivers", receivers)).__name__
        found = repr(response) if dtype is None else f"{dtype}{list(response.shape)}"
        raise TypeError(
            f"{name}.respond returned {found}, but it must return probabilities of shape "
            f"[{wanted[0]} signals, {wanted[1]} actions]. situation.taking(actions) makes them."
        )
    return jnp.asarray(response, situation.prior.dtype)
