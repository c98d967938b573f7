"""`run`: one learner on one environment, as a pure function."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxmpp.core import checks
from jaxmpp.core.compiling import jit
from jaxmpp.core.sharding import on_each_device
from jaxmpp.core.workarounds.lanes import preferring_lanes
from jaxmpp.learners.interface import (
    Learner,
    assembled,
    replan_growth,
    require_learner,
    require_suited,
)
from jaxmpp.model.drifting import AnyEnv, require_env
from jaxmpp.runs.checkpoints import checkpoints
from jaxmpp.runs.loop import Carry, Run
from jaxmpp.runs.recording import Metric, Recorded
from jaxmpp.runs.reference import references, refined_for

Amounts = Float[Array, "... checkpoints"]
Counts = Int[Array, "... checkpoints"]


class Metrics(NamedTuple):
    """Cumulative metrics at each checkpoint. Those from `uncovered` on must be asked for.

    Attributes:
        episode: How many episodes each checkpoint covers.
        regret: The optimal value less the policy's exact value, from each episode's start.
        reward: The rewards that the learner saw.
        violations: Episodes whose policy was not persuasive for the true prior.
        gap: The solver's certified bound on the value that it lost.
        failures: Episodes whose regret or gap was not a finite number.
        uncovered: Episodes in which the learner's region missed the true prior.
        optimism: With `noise`, `pessimism` and `prior_error`, the terms that sum to the regret
            while receivers obey. They are for tabular environments.
        metrics: Your own by name. Each is also an attribute.
        policies: The policy of each checkpoint's last episode, stacked.
        final_state: The learner's state after the last episode.
    """

    episode: Counts
    regret: Amounts
    reward: Amounts
    violations: Counts
    gap: Amounts
    failures: Counts
    uncovered: Counts | None = None
    optimism: Amounts | None = None
    noise: Amounts | None = None
    pessimism: Amounts | None = None
    prior_error: Amounts | None = None
    metrics: dict[str, Array] | None = None
    policies: Any = None
    final_state: Any = None

    def __getattr__(self, name: str) -> Array:
        if name not in (self.metrics or ()):
            raise AttributeError(f"This run recorded no metric named {name!r}.")
        return self.metrics[name]  # type: ignore[index]


def run(
    env: AnyEnv,
    learner: Learner,
    key: PRNGKeyArray,
    episodes: int,
    *,
    metrics: Mapping[str, Metric] | None = None,
    diagnostics: bool = False,
    policies: bool = False,
    final_state: bool = False,
) -> Metrics:
    """Run a learner for some episodes. It works under `jit`, and `vmap` over the first three.

    Args:
        metrics: Functions of `(env, plan, episode)` by name, each summed over the episodes.
        diagnostics: Also record the regions' coverage and the terms of the regret.
        policies: Also return the policy at each checkpoint.
        final_state: Also return the learner's last state.
    """
    require_env(env)
    if checks.is_traced(episodes):
        raise TypeError("episodes sets the result's shape, so make it static in your jit.")
    episodes = checks.whole_number("episodes", episodes)
    recorded = replace(Recorded.of(metrics, diagnostics, policies), final_state=bool(final_state))
    env, learner = prepared(env, learner, episodes)
    program = _programs[replan_growth(learner) is not None]
    return program(env, learner, key, recorded, checkpoints(episodes))


def prepared(env: AnyEnv, learner: Learner, episodes: int) -> tuple[AnyEnv, Learner]:
    """Both checked, and as the loop takes them."""
    require_learner(learner, episodes)
    require_suited(learner, env, episodes)
    learner = assembled(learner)
    return refined_for(learner, env), learner


def _run(
    env: AnyEnv, learner: Learner, key: PRNGKeyArray, recorded: Recorded, marks: Any
) -> Metrics:
    def finished(*parts: Any) -> Carry:
        return preferring_lanes(Run.finished, Run(*parts, metrics=recorded))  # type: ignore[misc]

    carry = on_each_device(finished, env, learner, key, references(env), marks)
    records = dict(carry.tally.records)
    own = {name: records.pop(name) for name, _ in recorded.metrics}
    return Metrics(
        marks,
        **records,
        metrics=own or None,
        policies=carry.tally.policies,
        final_state=carry.learner if recorded.final_state else None,
    )


_programs = [jit(_run, many_gathers=flag) for flag in (False, True)]
