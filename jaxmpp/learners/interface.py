"""What the episode loop asks of a learner."""

from typing import Any, Protocol

import jax
from jaxtyping import ArrayLike, PRNGKeyArray

from jaxmpp.core.pytree import is_node, is_plain_zero
from jaxmpp.model.drifting import AnyEnv, Drifting
from jaxmpp.model.episode import Context, Trajectory
from jaxmpp.model.interface import Env, View
from jaxmpp.model.simulate import check_receivers
from jaxmpp.model.tabular.view import HiddenPayoffsError
from jaxmpp.planning.backward import Plan
from jaxmpp.planning.ties import with_ties_broken


class Learner(Protocol):
    """A pytree with three pure functions. `view` is `env.public`, and a state is any pytree.

    These attributes are optional:

    - `replan_growth`: a plan made before episode `t` is kept for `max(1, ⌊growth·t⌋)` episodes.
    - `longest_period(view, episode)`: a cap on that.
    - `episode_limit`: the longest run that it is built for.
    - `sees_truth`: if true, `view` is the whole environment. It marks a baseline.
    - `assembled()`: another learner that runs in its place, of which it is a preset.
    """

    def init(self, view: Any) -> Any:
        """The state before any episode."""

    def plan(
        self, view: Any, state: Any, key: PRNGKeyArray, context: Context | None
    ) -> tuple[Any, Plan]:
        """The next state, and the plan for an episode with these contexts."""

    def update(self, view: Any, state: Any, episodes: Trajectory) -> Any:
        """The state after a batch of episodes, `[B, H]`, of which only `observed` steps count."""


def assembled(learner: Any) -> Learner:
    """The learner that really runs. Presets of one structure thus share a compilation."""
    return learner.assembled() if hasattr(learner, "assembled") else learner


def view_for(learner: Learner, env: Env) -> Env | View:
    return env if getattr(learner, "sees_truth", False) else env.public


def replan_growth(learner: object) -> ArrayLike | None:
    """The learner's growth, or None if it is known to replan in every episode."""
    growth = getattr(learner, "replan_growth", 0)
    return None if is_plain_zero(growth) else growth


def first_plan(learner: Learner, env: AnyEnv) -> Plan:
    """The plan that a run starts with, for its shapes."""
    env = env.at(0)
    view, context = view_for(learner, env), env.public.blank_context()
    _, plan = learner.plan(view, learner.init(view), jax.random.key(0), context)
    return plan._replace(policy=with_ties_broken(env, env.checked_policy(plan.policy)))


def require_learner(learner: object, episodes: int) -> None:
    if isinstance(learner, type):
        raise TypeError(f"A learner must be an instance, so write {learner.__name__}().")
    if missing := [name for name in ("init", "plan", "update") if not hasattr(learner, name)]:
        raise TypeError(f"{learner!r} is not a learner, as it has no {', '.join(missing)}.")
    if not is_node(learner):
        name = type(learner).__name__
        raise TypeError(f"{name} must be a pytree, so decorate it with @jaxmpp.pytree.")
    limit = getattr(assembled(learner), "episode_limit", None)
    if limit is not None and episodes > limit:
        raise ValueError(
            f"This learner was built for at most {limit:,} episodes, but {episodes:,} were asked "
            "for. Build it for more, or use OP4(), which needs no run length."
        )


def require_suited(learner: Learner, env: AnyEnv, episodes: int = 1) -> None:
    """Check that the learner, the environment and its receivers can make a run together."""
    if isinstance(env, Drifting):
        env.probe(episodes)
    check_receivers(env.at(0))
    if env.public.feedback is not None:
        try:
            jax.eval_shape(lambda *run: first_plan(*run).policy, learner, env)
        except HiddenPayoffsError as error:
            need = f"{type(learner).__name__} needs the receiver's payoffs"
            raise ValueError(f"{need}, but {error} Use OPPS, or drop feedback.") from None
