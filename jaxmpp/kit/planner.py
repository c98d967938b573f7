"""The backward pass of a learner, whose problems barely move from one episode to the next.

Each plan starts from the last one's solutions, and takes a few gradient steps. It is polished,
which means solved exactly, only when the data have grown by a set share. Every plan is persuasive
for the beliefs, polished or not.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, Shaped

from jaxmpp.core.numerics import at_step
from jaxmpp.core.pytree import pytree, static
from jaxmpp.core.workarounds.fusion import cond_if_any
from jaxmpp.model.episode import Context
from jaxmpp.model.interface import Belief, Q, Values, View
from jaxmpp.model.tabular import TabularView
from jaxmpp.planning.backward import Plan, best_plan
from jaxmpp.solvers.methods import Pivoting, ProjectedGradient, Solver, is_exact, require_solver
from jaxmpp.solvers.optimise import Iterate, cold_start

States = Shaped[Array, "H N ..."]
_POLISH_EVERY = 16  # the data grow by one part in this between polishes


class WarmStarts(NamedTuple):
    """Where the last plan ended, for each sequence of contexts."""

    iterates: Iterate
    values: Float[Array, "*sequences H N"]
    polish_at: Int[Array, "*sequences"]  # a count of episodes


@pytree
class Planner:
    """Makes a learner's plans. Its state is a `WarmStarts`, which the learner carries.

    Attributes:
        solver: As for `solve`.
        always_polish: Solve every plan exactly. Set it if one plan's `Q` can be far from the
            last one's, as it is with random draws or with many episodes between plans.
    """

    solver: Solver = ProjectedGradient()
    always_polish: bool = static(False)

    def __post_init__(self) -> None:
        require_solver(self.solver)

    def init(self, view: View, beliefs: Belief, states: States | None = None) -> WarmStarts:
        """The state before any plan. Only the shapes of the arguments matter."""
        view, states, step = view.public, _states(view, states), jnp.int32(0)
        problems = at_step(beliefs, step).problems(view, step, states[0], view.blank_q())
        cold = jax.vmap(cold_start, beliefs.state_axis)(problems)
        axes = (max(view.sequences, 1), view.horizon)
        iterates = jax.tree.map(lambda x: jnp.broadcast_to(x, (*axes, *x.shape)), cold)
        values = jnp.zeros((*axes, states.shape[1]))
        return WarmStarts(iterates, values, jnp.zeros(axes[0], jnp.int32))

    def plan(
        self,
        view: View,
        warm: WarmStarts,
        beliefs: Belief,
        q: Callable[[Array, Any, Values], Q],
        data: Any,
        episodes: Int[Array, ""],
        context: Context | None = None,
        states: States | None = None,
    ) -> tuple[WarmStarts, Plan]:
        """From the last step back, the best scheme for `Q` that is persuasive under the beliefs.

        Args:
            view: The environment's public part.
            warm: The planner's state.
            beliefs: From an estimator of the prior.
            q: `(step, that step's part of data, next values [N]) -> Q`, for a table `[S, W, A]`.
            data: Any pytree of arrays with a first axis of steps, or of length one for all steps.
            episodes: How many the learner has seen.
            context: The episode's, in a linear environment.
            states: Where values are needed, in a linear environment: its estimator's `states`.
        """
        view, states = view.public, _states(view, states)
        slot = 0 if context is None or len(warm.polish_at) == 1 else context.number
        last: WarmStarts = jax.tree.map(lambda x: x[slot], warm)
        always_polish = self.always_polish or view.sequences == 0  # new contexts, new problems
        polish = always_polish or episodes >= last.polish_at

        def solved(solver: Solver, start: Iterate, **how: Any) -> tuple[Plan, Iterate]:
            return best_plan(view, states, beliefs, q, solver, data, start, **how)

        if always_polish or not self._can_lag(view, last.iterates):
            plan, iterates = solved(self.solver, last.iterates, thorough=polish)
        else:
            # Each step looks ahead to the last plan's values, so all steps are solved at once.
            stepping = replace(self.solver, polish=False)  # type: ignore[type-var]
            lagged = solved(stepping, last.iterates, thorough=False, guess=last.values)
            plan, iterates = cond_if_any(polish, lambda x: solved(Pivoting(), x[1]), lagged)

        polish_at = jnp.where(polish, episodes + episodes // _POLISH_EVERY, last.polish_at)
        ended = WarmStarts(iterates, plan.value, polish_at)
        return jax.tree.map(lambda kept, new: kept.at[slot].set(new), warm, ended), plan

    def _can_lag(self, view: View, start: Iterate) -> bool:
        """Lagging saves a GPU many kernels. It needs several steps of plain, finite problems."""
        takes_steps = type(self.solver) is ProjectedGradient and is_exact(self.solver)
        has_steps = isinstance(view, TabularView) and view.horizon > 1
        return takes_steps and has_steps and start.cuts is None


def _states(view: View, states: States | None) -> States:
    if states is not None:
        return states
    if not isinstance(view.public, TabularView):
        raise TypeError("This environment is not finite, so pass states=values.states(view).")
    return view.public.states
