"""The settings of the two estimators, and the checks of a learner's settings."""

from dataclasses import KW_ONLY, fields
from typing import Any, Self

from jaxtyping import ArrayLike

from jaxmpp.core import checks
from jaxmpp.core.contracts import require_signature
from jaxmpp.core.pytree import fields_of, pytree, static
from jaxmpp.kit.bonuses import Bonus, PracticalBonus
from jaxmpp.kit.regions import KLIntervals, Region
from jaxmpp.solvers.methods import require_solver

_LIMITS: dict[str, tuple] = {
    "bonus_scale": (0,),
    "untried": (0, 1),
    "radius_scale": (0,),
    "delta": (1e-30, 1),
    "replan_growth": (0,),
    "margin": (0,),
}
_COUNTS: dict[str, tuple] = {"bins": (2, 256), "history": ()}
_PARTS = {
    "bonus": ("factor", ("evidence",)),
    "region": ("around", ("counts", "last", "delta", "scale", "horizon")),
}


class _Settings:
    def __post_init__(self) -> None:
        check_settings(self)

    @classmethod
    def of(cls, learner: object) -> Self:
        """With the values of the learner's attributes that have the same names."""
        names = (field.name for field in fields(cls))  # type: ignore[arg-type]
        return cls(**{name: getattr(learner, name) for name in names if hasattr(learner, name)})


@pytree
class Pessimism(_Settings):
    """How an estimator of the prior forms its beliefs. The fields are described under `OP4`."""

    _: KW_ONLY
    region: Region = KLIntervals()
    radius_scale: ArrayLike = 1.0
    delta: ArrayLike = 0.05
    margin: ArrayLike | None = None
    bins: int = static(16)


@pytree
class Optimism(_Settings):
    """How an estimator of values forms `Q`. The fields are described under `OP4`."""

    _: KW_ONLY
    bonus: Bonus = PracticalBonus()
    bonus_scale: ArrayLike = 1.0
    untried: ArrayLike = 1.0
    delta: ArrayLike = 0.05
    history: int | None = static(None)


def check_settings(learner: object) -> None:
    """Check each field of a learner that has the name of one of OP4's settings."""
    for name, value in fields_of(learner).items():
        if name == "solver":
            require_solver(value)
        elif value is not None:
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
