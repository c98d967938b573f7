"""What a run records: the built-in metrics, the diagnostics, and a user's own."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxmpp.core.contracts import require_signature
from jaxmpp.core.pytree import pytree, static
from jaxmpp.core.user_code import is_ours
from jaxmpp.core.workarounds.lanes import as_pytree
from jaxmpp.learners.interface import Learner, first_plan
from jaxmpp.model.drifting import AnyEnv
from jaxmpp.model.episode import Trajectory
from jaxmpp.model.interface import Env
from jaxmpp.model.receivers import remembering
from jaxmpp.model.simulate import blank_episode
from jaxmpp.planning.backward import Plan
from jaxmpp.runs.diagnostics import TERMS

Metric = Callable[[Env, Plan, Trajectory], Any]
_BUILT_IN = {"regret": float, "reward": float, "violations": int, "gap": float, "failures": int}
_TAKEN = {*_BUILT_IN, "uncovered", *TERMS, *Trajectory._fields, "completed", "metrics"}
_TAKEN |= {"episode", "step", "seed", "learner", "env", "policy", "policies", "final_state"}


@pytree
class Recorded:
    """
    Attributes:
        policies: Whether to keep the policy of each checkpoint, or of each logged episode.
        final_state: Whether to return the learner's last state.
        logged: How many episodes to keep whole, for a replay.
    """

    metrics: tuple[tuple[str, Metric], ...] = static(())
    diagnostics: bool = static(False)
    policies: bool = static(False)
    final_state: bool = static(False)
    logged: int = static(0)

    @classmethod
    def of(
        cls, metrics: Mapping[str, Metric] | None, diagnostics: bool, policies: bool = False
    ) -> "Recorded":
        metrics = {} if metrics is None else metrics
        if not isinstance(metrics, Mapping):
            raise TypeError(f"metrics is {metrics!r}, but it must be a dict of functions by name.")
        for name, metric in metrics.items():
            if not isinstance(name, str) or name in _TAKEN:
                raise ValueError(f"A metric cannot be named {name!r}. Give it another name.")
            require_signature(f"The metric {name!r}", metric, ("env", "plan", "episode"))
        return cls(tuple(metrics.items()), bool(diagnostics), bool(policies))

    @property
    def needs_plan(self) -> bool:
        return bool(self.metrics) or self.diagnostics or self.policies

    def measured(self, env: Env, plan: Plan, episode: Trajectory) -> dict[str, Array]:
        """The user's metrics. A truth value is counted, and any other number is an amount."""
        arguments = env, plan, episode
        return {name: _measured(name, metric, *arguments) for name, metric in self.metrics}

    def layout(self, env: AnyEnv, learner: Learner) -> dict[str, jax.ShapeDtypeStruct]:
        """Each metric's shape and dtype for one episode. Counts are integers."""
        kinds = dict(_BUILT_IN)
        if self.diagnostics:
            kinds |= {"uncovered": int} | dict.fromkeys(TERMS * env.at(0).has_tables, float)
        dtypes = {int: jnp.dtype(jnp.int32), float: jnp.result_type(float)}
        layout = {name: jax.ShapeDtypeStruct((), dtypes[kind]) for name, kind in kinds.items()}
        if not self.metrics:
            return layout

        def first(env: AnyEnv, learner: Learner) -> dict[str, Array]:
            opening = remembering(env.at(0))
            return self.measured(opening, first_plan(learner, env), blank_episode(opening))

        own = jax.eval_shape(first, env, learner)
        return layout | {name: own[name] for name, _ in self.metrics}


def _measured(name: str, metric: Metric, *arguments: Any) -> Array:
    checked = functools.partial(_checked_value, name, metric)
    return (checked if is_ours(metric) else as_pytree(checked))(*arguments)


def _checked_value(name: str, metric: Metric, *arguments: Any) -> Array:
    try:
        value = metric(*arguments)
    except Exception as error:
        raise ValueError(f"The metric {name!r} failed. {type(error).__name__}: {error}") from error
    try:
        array = jnp.asarray(value)
    except (TypeError, ValueError):
        array = None
    if array is None or not jnp.isdtype(array.dtype, ("bool", "integral", "real floating")):
        found = getattr(value, "dtype", type(value).__name__)
        raise TypeError(
            f"The metric {name!r} returned {found}, but it must return a real number or an array."
        )
    return array.astype(jnp.int32 if array.dtype == bool else float)
