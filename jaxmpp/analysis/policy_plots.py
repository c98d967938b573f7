"""Plots of schemes and policies."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from jaxmpp.analysis.figures import (
    Figure,
    GivenAxes,
    given_panels,
    line_styles,
    panels,
    plain,
    with_legend,
)
from jaxmpp.core import checks
from jaxmpp.model.interface import Env
from jaxmpp.model.signals import Signals
from jaxmpp.model.tabular import TabularView
from jaxmpp.persuasion.explain import explain, value_at_belief
from jaxmpp.persuasion.inputs import checked_tables
from jaxmpp.persuasion.payoffs import centred
from jaxmpp.persuasion.population import Types
from jaxmpp.solvers.solve import solve

_MOST_SHOWN = 8


def plot_policy(
    env: Env, policy: ArrayLike | Signals, shown: np.ndarray | None = None, *, ax: GivenAxes = None
) -> Figure:
    """What is recommended in each outcome, for up to eight steps (across) and states (down).

    `shown`, `[H, S]`, is false for the panels to leave empty. `ax` holds one axes for each panel.
    """
    view = env.public
    if not isinstance(view, TabularView):
        raise TypeError(
            "plot_policy draws tabular policies. Call a linear one at the points you want."
        )
    sizes = dict(zip(("steps", "states", "outcomes"), view.shape, strict=False))
    if isinstance(policy, Signals):
        schemes = checks.shaped("policy.scheme", policy.scheme, **sizes, signals=None)
        messages = [f"signal {number}" for number in range(schemes.shape[-1])]
    else:
        schemes = checks.shaped("policy", policy, **sizes, actions=len(view.messages))
        messages = [", ".join(view.labels.actions[a] for a in told) for told in view.messages]
    steps, states = (min(size, _MOST_SHOWN) for size in schemes.shape[:2])
    outcomes = [plain(label) for label in view.labels.outcomes]
    if ax is None:
        height = min(0.75 + 0.25 * len(outcomes), 9) + (0.6 if states == 1 else 0)
        size = (5.5 if steps == 1 else 2.3, height)
        figure, grid = panels(states, steps, size, sharex=True, sharey=True)
        cut = f", in the first {steps} steps and {states} states"
        is_cut = (steps, states) != schemes.shape[:2]
        figure.suptitle("Probability of each recommendation" + cut * is_cut)
    else:
        grid = np.array(given_panels(ax, states * steps)).reshape(states, steps)
    # A population has many messages, of which a policy sends few.
    is_drawn = schemes.any((0, 1, 2)) | (len(messages) == view.shape[3])
    colours = dict(zip(np.flatnonzero(is_drawn), line_styles(is_drawn.sum()), strict=True))
    bars = {}
    for (state, step), axes in np.ndenumerate(grid):
        scheme = schemes[step, state] * (1 if shown is None else shown[step, state])
        for column, style in colours.items():
            bars[messages[column]] = axes.barh(
                outcomes,
                scheme[:, column],
                left=scheme[:, :column].sum(1),
                color=style.get("color"),
            )
        parts = [f"step {step + 1}"] * (steps > 1) + [view.labels.states[state]] * (states > 1)
        axes.set_title(plain(": ".join(parts)), fontsize="small")
        axes.set(xlim=(0, 1), ylim=(len(outcomes) - 0.5, -0.5))
    return with_legend(grid[0, 0], bars, ax is None)


def plot_concavification(prior: Any, receiver: Any, sender: Any, *, ax: GivenAxes = None) -> Figure:
    """With two outcomes: her payoff at each belief, its concave hull, and the best split."""
    prior, receiver, sender, _ = checked_tables(prior, receiver, sender)
    if len(prior) != 2 or isinstance(receiver, Types):
        raise ValueError("A concavification plot needs two outcomes, and one type of receiver.")
    solution = solve(prior, receiver, sender)
    found = explain(prior, receiver, sender, solution.scheme)
    # The payoff jumps only where the receiver is indifferent, so those beliefs are plotted too.
    first, second = (row[:, None] - row for row in receiver)
    crossings = first[first * second < 0] / (first - second)[first * second < 0]
    chances = np.unique(np.concatenate([np.linspace(0, 1, 401), crossings]))
    beliefs = jnp.stack([1 - chances, chances], 1)
    at_beliefs = jax.vmap(
        lambda belief: value_at_belief(belief, jnp.asarray(centred(receiver)), jnp.asarray(sender))
    )
    hull = jax.vmap(lambda belief: solve(belief, receiver, sender).value)(beliefs)
    posteriors = found.posteriors[found.signal_probabilities > 1e-6]

    (axes,) = panels(1, 1, (6, 3.8))[1].flat if ax is None else given_panels(ax, 1)
    heights = np.interp(posteriors[:, 1], chances, hull)
    lines = {
        "with no signal": axes.plot(chances, at_beliefs(beliefs))[0],
        "with the best signal": axes.plot(chances, hull, "--")[0],
        "posteriors": axes.plot(posteriors[:, 1], heights, "o")[0],
        "the prior": axes.plot(prior[1], solution.value, "*", markersize=12)[0],
    }
    axes.set(xlabel="belief in the second outcome", ylabel="sender's payoff")
    return with_legend(axes, lines, ax is None)
