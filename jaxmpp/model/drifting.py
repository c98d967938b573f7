"""An environment that changes from episode to episode."""

from collections.abc import Callable
from dataclasses import KW_ONLY, replace
from typing import ClassVar, Self

import numpy as np
from jax.tree_util import Partial
from jaxtyping import ArrayLike

from jaxmpp.core.pytree import pytree, static
from jaxmpp.model.interface import Env, View, require_steady
from jaxmpp.model.receivers import Receiver, receivers_from

_PROBES = 17


@pytree
class Drifting:
    """An environment whose tables are a function of the episode, which counts from 0.

    Regret is measured against each episode's own optimum, and a learner sees each episode's view.

    Attributes:
        make: `episode -> env`, in JAX's operations, with the same shapes in every episode.
        receivers: In place of those of `make`'s environments.
    """

    make: Callable
    _: KW_ONLY
    receivers: Receiver | None = None
    bins: int = static(0)
    drifts: ClassVar = True

    def __post_init__(self) -> None:
        if not callable(self.make):
            raise TypeError(f"Drifting takes a function of the episode, but got {self.make!r}.")
        if not isinstance(self.make, Partial):
            object.__setattr__(self, "make", Partial(self.make))
        if self.receivers is not None:
            object.__setattr__(self, "receivers", receivers_from(self.receivers))

    def at(self, episode: ArrayLike) -> Env:
        """The environment of one episode."""
        env = self.make(episode)
        require_steady(env)
        env = env.with_bins(self.bins)
        return env if self.receivers is None else env.with_receivers(self.receivers)

    @property
    def public(self) -> View:
        return self.at(0).public

    def probe(self, episodes: int) -> None:
        """Values cannot be checked inside a run, so check those of some episodes ahead of it."""
        for episode in np.unique(np.linspace(0, episodes - 1, _PROBES).astype(np.int32)):
            try:
                self.at(episode)
            except ValueError as error:
                raise ValueError(f"In episode {episode:,}: {error}") from None

    def with_receivers(self, receivers: Receiver | str) -> Self:
        return replace(self, receivers=receivers_from(receivers))

    def with_bins(self, bins: int) -> Self:
        return replace(self, bins=bins)

    def for_many_episodes(self) -> Self:
        return self

    def scratch_bytes(self) -> int:
        return 4 * self.at(0).scratch_bytes()

    def is_regular(self) -> None:
        return None


AnyEnv = Env | Drifting


def require_env(env: object) -> None:
    if not isinstance(env, Drifting):
        require_steady(env)
