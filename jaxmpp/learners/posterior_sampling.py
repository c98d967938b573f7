"""Posterior sampling, written with public names only, as a model for a learner of your own."""

from dataclasses import KW_ONLY

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

import jaxmpp as mp
from jaxmpp import kit

State = tuple[kit.OutcomeCounts, kit.TransitionCounts, kit.WarmStarts]


@mp.pytree
class PosteriorSampling:
    """Plans for rewards and transitions that are drawn from their posteriors.

    The prior is not sampled: every plan is persuasive for a whole region of priors, as OP4's is.
    It needs finitely many states and outcomes. Its settings mean what OP4's do.
    """

    _: KW_ONLY
    radius_scale: ArrayLike = 1.0
    delta: ArrayLike = 0.05
    margin: ArrayLike | None = None
    replan_growth: ArrayLike = mp.static(0.0, only_if_zero=True)
    solver: mp.Solver = mp.ProjectedGradient()

    def __post_init__(self) -> None:
        kit.check_settings(self)

    def init(self, view: mp.TabularView) -> State:
        outcomes = kit.OutcomeCounts.empty(view, kit.Pessimism.of(self))
        _, beliefs = outcomes.beliefs(view, kit.Pessimism.of(self))
        return outcomes, kit.TransitionCounts.empty(view), kit.Planner().init(view, beliefs)

    def plan(
        self, view: mp.TabularView, state: State, key: PRNGKeyArray, context: None = None
    ) -> tuple[State, mp.Plan]:
        outcomes, counts, warm = state
        outcomes, beliefs = outcomes.beliefs(view, kit.Pessimism.of(self))
        model = _sampled_model(counts.cells(view), key)
        planner = kit.Planner(self.solver, always_polish=True)
        warm, plan = planner.plan(view, warm, beliefs, _q, model, counts.episodes)
        return (outcomes, counts, warm), plan.above(counts.origin(view))

    def update(self, view: mp.TabularView, state: State, episodes: mp.Trajectory) -> State:
        outcomes, counts, warm = state
        return outcomes.updated(view, episodes), counts.updated(view, episodes), warm


def _sampled_model(cells: kit.Cells, key: PRNGKeyArray) -> tuple[Array, Array]:
    """Normal mean rewards and Dirichlet transitions, each with a prior that is worth one visit."""
    for_rewards, for_moves = jax.random.split(key)
    visits, (low, high) = cells.visits, cells.reward_range
    mean = (visits * cells.mean_reward + (low + high) / 2) / (visits + 1)
    variance = (visits * cells.reward_variance + (high - low) ** 2 / 4) / (visits + 1)
    noise = jnp.sqrt(variance / (visits + 1)) * jax.random.normal(for_rewards, mean.shape)
    return mean + noise, kit.dirichlet(for_moves, cells.moves + 1 / cells.moves.shape[-1])


def _q(step: Array, model: tuple[Array, Array], next_value: Array) -> Float[Array, "S W A"]:
    rewards, transitions = model
    return rewards + (transitions * next_value).sum(-1)
