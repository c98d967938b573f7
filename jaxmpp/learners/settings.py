"""OP4's settings, in groups, so that an ablation has only those that it uses.

Numbers are leaves, so a grid over them is one more `vmap` and compiles once.
"""

from dataclasses import KW_ONLY
from typing import Any

from jaxtyping import ArrayLike

from jaxmpp.core import checks
from jaxmpp.core.contracts import require_signature
from jaxmpp.core.pytree import fields_of, pytree, static
from jaxmpp.kit.bonuses import Bonus, PracticalBonus
from jaxmpp.kit.regions import KLIntervals, Region
from jaxmpp.solvers.methods import ProjectedGradient, Solver, require_solver

_LIMITS: dict[str, tuple] = {
    "bonus_scale": (0,),
    "untried": (0, 1),
    "radius_scale": (0,),
    "delta": (1e-30, 1),
    "replan_growth": (0,),
    "margin": (0,),
    "explore": (0,),
    "alpha": (0.5, 1),
}
_COUNTS: dict[str, tuple] = {"bins": (2, 256), "history": (), "episodes": ()}
_PARTS = {
    "bonus": ("factor", ("evidence",)),
    "region": ("around", ("counts", "last", "delta", "scale", "horizon")),
}


@pytree
class Planning:
    """
    Attributes:
        replan_growth: A plan made before episode `t` is kept for `max(1, ⌊growth·t⌋)` episodes.
        margin: How much each recommendation must win by, in the receiver's units.
        solver: As for `solve`.
        bins: How many bins a continuous outcome is cut into.
    """

    _: KW_ONLY
    replan_growth: ArrayLike = static(0.0, only_if_zero=True)
    margin: ArrayLike | None = None
    solver: Solver = ProjectedGradient()
    bins: int = static(16)

    def __post_init__(self) -> None:
        check_settings(self)


@pytree
class Learning(Planning):
    """
    Attributes:
        history: With infinitely many states, keep this many episodes exactly. By default next
            states are rounded to the nearest anchor, at a cost that does not grow.
    """

    _: KW_ONLY
    history: int | None = static(None)


@pytree
class Optimism(Learning):
    """
    Attributes:
        bonus_scale: Multiplies the bonus. Less of it risks only regret.
        untried: Where a table's untried cells are valued, from the least (0) to the most (1).
        bonus: The form of the optimism.
    """

    _: KW_ONLY
    bonus_scale: ArrayLike = 1.0
    untried: ArrayLike = 1.0
    bonus: Bonus = PracticalBonus()


@pytree
class Confidence(Planning):
    """
    Attributes:
        radius_scale: Multiplies the region. Below 1, the guarantee of persuasiveness is gone.
        delta: The probability that any policy of a whole run is unpersuasive.
    """

    _: KW_ONLY
    radius_scale: ArrayLike = 1.0
    delta: ArrayLike = 0.05


@pytree
class Pessimism(Confidence):
    """
    Attributes:
        region: The form of the pessimism about a finite prior.
    """

    _: KW_ONLY
    region: Region = KLIntervals()


@pytree
class Settings(Pessimism, Optimism):
    """All of them."""


def check_settings(learner: Any) -> None:
    """Check each field of a learner that has the name of a setting."""
    require_solver(learner.solver)
    for name, value in fields_of(learner).items():
        if value is not None:
            object.__setattr__(learner, name, _checked(name, value))


def _checked(name: str, value: Any) -> Any:
    if name in _COUNTS:
        return checks.whole_number(name, value, *_COUNTS[name])
    if name in _PARTS:
        method, parameters = _PARTS[name]
        label = f"{name} is {value!r}, and its method `{method}`"
        require_signature(label, getattr(value, method, None), parameters)
    if name in _LIMITS:
        checks.require_between(name, value, *_LIMITS[name])
        return float(value) if type(value) is int else value  # so that 1 and 1.0 compile once
    return value
