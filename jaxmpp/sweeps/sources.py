"""Where a run's environment comes from: one for all seeds, or a fresh instance for each."""

import contextlib
import functools
from typing import Any

import jax
import numpy as np

from jaxmpp import __version__
from jaxmpp.core.digests import array_digest, digest
from jaxmpp.core.placement import in_numpy
from jaxmpp.core.recent import Recent
from jaxmpp.envs.registry import make
from jaxmpp.model.drifting import AnyEnv, require_env
from jaxmpp.sweeps.devices import on_the_host
from jaxmpp.sweeps.programs import leaves_of

_KEPT_BYTES = 2**28  # of instances, so that the next learner need not make them again


class Source:
    """`env` is the environment, or with a `maker` its instance for seed 0."""

    def __init__(self, env: AnyEnv, maker: functools.partial | None = None) -> None:
        require_env(env)
        self.env, self.maker, self.tables = env, maker, leaves_of(env)
        self.bytes = sum(x.nbytes for x in self.tables)
        self._instances = Recent(max(1, _KEPT_BYTES // (self.bytes + 4096)))

    def __reduce__(self) -> tuple:
        return Source, (self.env, self.maker)

    @classmethod
    def of(cls, given: Any, settings: dict[str, Any], is_fresh: bool) -> "Source":
        """From an environment, a name or a function, with the grid's keywords."""
        maker = functools.partial(make, given) if isinstance(given, str) else given
        if callable(maker):
            maker = functools.partial(maker, **settings)
            if is_fresh and "seed" in maker.keywords:
                raise ValueError("fresh_instances seeds each environment itself, so drop its seed.")
            return cls(maker(seed=0), maker) if is_fresh else cls(maker())
        require_env(given)
        if "receivers" in settings:
            given = given.with_receivers(settings.pop("receivers"))
        if settings or is_fresh:
            wish = "fresh_instances" if is_fresh else f"A grid over env.{next(iter(settings))}"
            raise ValueError(
                f"{wish} must build environments, so pass a name or a function as env."
            )
        return cls(given)

    @functools.cached_property
    def digests(self) -> list[str]:
        return [array_digest(x) for x in self.tables]

    @functools.cached_property
    def recipe(self) -> str | None:
        """What tells this source from another with the same `env`. That is a named environment's
        name and keywords. For any other it is "tags", as only its instances tell."""
        if self.maker is None:
            return None
        keywords = self.maker.keywords
        is_plain = all(isinstance(x, int | float | str | None) for x in keywords.values())
        if self.maker.func is make and is_plain:
            return digest([__version__, self.maker.args, keywords])
        return "tags"

    def instance(self, seed: int) -> list[np.ndarray]:
        def build() -> list[np.ndarray]:
            with on_the_host(), contextlib.nullcontext() if self.recipe == "tags" else in_numpy():
                env = self.maker(seed=seed)  # type: ignore[misc]
            tables = leaves_of(env)
            if _layout(env, tables) != self._layout:
                raise ValueError(
                    f"The environments of seeds 0 and {seed} differ in their shapes, options or "
                    "functions, but fresh_instances may change only numbers. Define functions "
                    "once, and bind their arrays with jax.tree_util.Partial."
                )
            return tables

        return self._instances.get(seed, build)

    def tags(self, seeds: np.ndarray) -> np.ndarray:
        """A number for each seed, which changes if its instance does."""
        tags = (digest([seed, *map(array_digest, self.instance(seed))]) for seed in seeds.tolist())
        return np.array([int(tag, 16) >> 11 for tag in tags])  # JSON holds 53 bits

    def is_irregular(self, seeds: np.ndarray) -> bool:
        """Of fresh instances, whether any of the first few is."""
        envs = (self.maker(seed=int(seed)) for seed in seeds[:4]) if self.maker else [self.env]
        return any(env.is_regular() is False for env in envs)

    @functools.cached_property
    def _layout(self) -> tuple:
        return _layout(self.env, self.tables)


def _layout(env: AnyEnv, tables: list[np.ndarray]) -> tuple:
    return jax.tree.structure(env), [(x.shape, x.dtype) for x in tables]
