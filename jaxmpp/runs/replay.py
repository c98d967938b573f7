"""`replay`: one seed of a sweep again, with every step of every episode."""

from collections.abc import Mapping
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr

from jaxmpp.core import checks
from jaxmpp.core.compiling import jit
from jaxmpp.learners.interface import (
    Learner,
    replan_growth,
)
from jaxmpp.model.drifting import AnyEnv, require_env
from jaxmpp.model.signals import scheme_of
from jaxmpp.model.tabular import require_tables
from jaxmpp.runs.commitment import Played
from jaxmpp.runs.loop import Run
from jaxmpp.runs.recording import Metric, Recorded
from jaxmpp.runs.reference import Reference, references
from jaxmpp.runs.run import prepared

_MOST_STEPS = 10**8


def replay(
    env: AnyEnv,
    learner: Learner,
    seed: int,
    episodes: int,
    *,
    metrics: Mapping[str, Metric] | None = None,
    diagnostics: bool = False,
    policies: bool = False,
) -> xr.Dataset:
    """A run's `Trajectory` by (episode, step), and its metrics for each episode, not cumulated.

    With `policies`, `policy` holds each episode's table. The rest is as for `run`.
    """
    require_env(env)
    if policies:
        require_tables(env.at(0), "policies=True in replay, though not in run,")
    episodes = checks.whole_number("episodes", episodes, 1, _MOST_STEPS // env.public.horizon)
    key = jax.random.key(np.uint32(checks.whole_number("seed", seed, 0, 2**32 - 1)))
    recorded = replace(Recorded.of(metrics, diagnostics, policies), logged=episodes)
    env, learner = prepared(env, learner, episodes)
    program = _programs[replan_growth(learner) is not None]
    played = program(env, learner, key, references(env), recorded)
    variables = _labelled(jax.tree.map(lambda x: np.asarray(x)[:episodes], played))
    coordinates = {"episode": np.arange(1, episodes + 1), "step": np.arange(env.public.horizon)}
    return xr.Dataset(variables, coordinates)


def _labelled(played: Played) -> dict[str, tuple]:
    variables = {
        name: (("episode", *(f"{name}_{axis}" for axis in range(x.ndim - 1))), x)
        for name, x in played.metrics.items()
    }
    seen = played.seen._asdict()
    if feedback := seen.pop("feedback"):
        seen |= {f"feedback_{name}": x for name, x in feedback._asdict().items()}
    for name, x in seen.items():
        if x is not None and not name.endswith(("observed", "residue")):
            variables[name] = (("episode", "step", _last_axis(name))[: x.ndim], x)
    if played.policy is not None:
        axes = ("episode", "step", "policy_state", "policy_outcome", "policy_signal")
        variables["policy"] = (axes, scheme_of(played.policy))
    return variables


def _last_axis(name: str) -> str:
    return "feedback_action" if "feedback" in name else f"{name.removeprefix('next_')}_feature"


def _replay(
    env: AnyEnv,
    learner: Learner,
    key: jax.Array,
    reference: Reference | None,
    recorded: Recorded,
) -> Played:
    def play(key: jax.Array) -> Played | None:
        last = jnp.array([recorded.logged], jnp.int32)
        return Run(env, learner, key, reference, last, recorded).finished().log

    return jax.tree.map(lambda x: x[0], jax.vmap(play)(key[None]))


# Batched and compiled as a sweep of one seed is, with a schedule or without, so it rounds alike.
_programs = [jit(_replay, many_gathers=flag) for flag in (False, True)]
