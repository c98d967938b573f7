"""A Markov persuasion process as a Gymnasium environment."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, UInt32

from jaxmpp.adapters.game import Game
from jaxmpp.core import checks
from jaxmpp.core.compiling import jit
from jaxmpp.envs.registry import make
from jaxmpp.model.episode import Position
from jaxmpp.model.interface import Env

try:
    import gymnasium
except ModuleNotFoundError as error:
    error.add_note('Install the extra: pip install "jaxmpp[gymnasium]".')
    raise

Bits = UInt32[Any, " 2"]  # a key, drawn from Gymnasium's own generator
ID = "jaxmpp/Persuasion-v0"


class GymnasiumEnv(gymnasium.Env):
    """The agent is the sender, and its action is one step's scheme, as weights in [0, 1].

    Args:
        env: Any environment whose episodes are independent, or a name for `make`.
        bins: How many rows a scheme has, if the outcome is continuous.
    """

    def __init__(self, env: Env | str, *, bins: int = 16) -> None:
        self._game = Game.of(make(env) if isinstance(env, str) else env, bins)
        self._position: Position | None = None
        self.action_space = gymnasium.spaces.Box(0.0, 1.0, self._game.encoding.shape)
        self.observation_space = gymnasium.spaces.Box(*self._game.observation_box())
        self.spec = replace(gymnasium.spec(ID), kwargs={"env": env, "bins": bins})

    def reset(
        self, *, seed: int | None = None, options: dict | None = None
    ) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        observation, self._position = _reset(self._game, self._bits())
        return np.array(observation), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        if self._position is None:
            raise gymnasium.error.ResetNeeded("No episode is under way, so call reset first.")
        action = checks.numeric("action", action)
        checks.require("action", action, np.isfinite(action), "it must be a finite number")
        observation, position, reward, info = _step(
            self._game, self._bits(), self._position, action
        )
        is_done = bool(position.done)
        self._position = None if is_done else position
        info = {name: value.item() for name, value in info.items()}
        return np.array(observation), float(reward), is_done, False, info

    def policy(self, act: Callable, context: Any = None) -> Any:
        """The policy of a function from an observation to an action, for `evaluate`.

        It gets one NumPy array at a time, so it may use any library. In a linear environment the
        policy holds for one sequence of contexts, so give both the same.
        """
        return self._game.policy(
            functools.partial(_called, act, self._game.encoding.shape), context
        )

    def _bits(self) -> Bits:
        return self.np_random.integers(2**32, size=2, dtype=np.uint32)


@functools.partial(jit, is_looped=True)
def _reset(game: Game, bits: Bits) -> tuple:
    return game.reset(jax.random.wrap_key_data(bits, impl="threefry2x32"))


@functools.partial(jit, is_looped=True)
def _step(game: Game, bits: Bits, position: Position, action: Array) -> tuple:
    return game.step(jax.random.wrap_key_data(bits, impl="threefry2x32"), position, action)


def _called(act: Callable, shape: tuple[int, ...], observation: Array) -> Array:
    def on_host(observation: Array) -> np.ndarray:
        return np.asarray(act(np.array(observation)), np.float32).reshape(shape)

    result = jax.ShapeDtypeStruct(shape, jnp.float32)
    return jax.pure_callback(on_host, result, observation, vmap_method="sequential")


gymnasium.register(ID, f"{__name__}:GymnasiumEnv")
