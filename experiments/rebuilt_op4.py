"""OP4 from public names alone, to compare with the built-in one."""

from typing import Any

import jaxmpp as mp
from jaxmpp import kit


@mp.pytree
class RebuiltOP4:
    """OP4 as a user would write it, for any environment that OP4 takes."""

    def init(self, view: mp.View) -> tuple:
        priors, values = kit.prior_estimator(view), kit.value_estimator(view)
        _, beliefs = priors.beliefs(view, kit.Pessimism(), view.blank_context())
        return priors, values, kit.Planner().init(view, beliefs, values.states(view))

    def plan(self, view: mp.View, state: tuple, key: Any, context: Any) -> tuple[tuple, mp.Plan]:
        priors, values, warm = state
        priors, beliefs = priors.beliefs(view, kit.Pessimism(), context)

        def q(step: Any, values: kit.ValueEstimator, next_value: Any) -> Any:
            return values.q(view, kit.Optimism(), step, next_value, key)

        warm, plan = kit.Planner().plan(
            view, warm, beliefs, q, values, values.episodes, context, values.states(view)
        )
        return (priors, values, warm), plan.above(values.origin(view))

    def update(self, view: mp.View, state: tuple, episodes: mp.Trajectory) -> tuple:
        priors, values, warm = state
        return priors.updated(view, episodes), values.updated(view, episodes), warm
