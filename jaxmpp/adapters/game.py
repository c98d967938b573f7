"""What the adapters share: the simulator, with vectors for observations and schemes for actions."""

import functools
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from jaxmpp.core import checks
from jaxmpp.core.compiling import jit
from jaxmpp.core.pytree import pytree, static
from jaxmpp.core.workarounds.lanes import as_pytree
from jaxmpp.model.encoding import Encoding, Scheme, encoding_of, scheme_from
from jaxmpp.model.episode import Position
from jaxmpp.model.interface import Env, require_steady
from jaxmpp.model.reactions import react
from jaxmpp.model.receivers import has_memory
from jaxmpp.runs import episodes

Observation = Float[Array, " size"]


@pytree
class Game:
    env: Env
    bins: int = static()

    @classmethod
    def of(cls, env: Env, bins: int) -> Self:
        require_steady(env)
        if env.starts is not None or has_memory(env.receivers):
            raise ValueError(
                "An adapter's episodes are independent, so it takes neither starts= nor receivers "
                "with a memory. Use run or sweep for those."
            )
        return cls(env, checks.whole_number("bins", bins, 2, 256))

    @property
    def encoding(self) -> Encoding:
        return encoding_of(self.env.informed, self.bins)

    def observation_box(self) -> tuple[float, float, tuple[int, ...]]:
        """The least and the most of an entry, and the shape."""
        shape = jax.eval_shape(Game.reset, self, jax.random.key(0))[0].shape
        most = float(np.finfo(np.float32).max) / 4  # so that a sample's arithmetic stays finite
        return (0.0, 1.0, shape) if self.encoding.choices else (-most, most, shape)

    @functools.partial(jit, is_looped=True)
    def reset(self, key: PRNGKeyArray) -> tuple[Observation, Position]:
        position = episodes.reset(self.env, key)
        return self.observe(position), position

    @functools.partial(jit, is_looped=True)
    def step(
        self, key: PRNGKeyArray, position: Position, action: ArrayLike
    ) -> tuple[Observation, Position, Float[Array, ""], dict[str, Array]]:
        env, encoding = self.env, self.encoding
        rule = encoding.rule(scheme_from(encoding, action, position), position)
        later, seen = episodes.step(env, rule, position, key)
        info = {name: getattr(seen, name) for name in ("outcome", "recommendation", "action")}
        info["persuasive"] = react(
            env, env.situation(env.repeated(rule), *position[:3])
        ).obeyed.all()
        return self.observe(later), later, seen.reward, info

    def observe(self, position: Position) -> Observation:
        return self.encoding.observation(position).astype(jnp.float32)

    def policy(self, act: Callable, context: Any) -> Any:
        agent = Partial(_scheme, self, as_pytree(act))
        return self.encoding.policy(agent, self.env.checked_context(context))


def _scheme(game: Game, act: Partial, position: Position) -> Scheme:
    return scheme_from(game.encoding, act(game.observe(position)), position)
