"""The parts that OP4 is built from, for writing other learners. The manual has an example.

- Estimators of the prior give beliefs: a point estimate, and a region to be persuasive for.
- Estimators of values hold what was earned, and give an optimistic `Q`.
- `Planner` turns beliefs and any `Q` into a persuasive plan, starting from its last one.
"""

from jaxmpp.kit.bonuses import HoeffdingBonus, MixtureBonus, NoiseBonus, PracticalBonus
from jaxmpp.kit.counts import Cells, OutcomeCounts, TransitionCounts
from jaxmpp.kit.estimators import PriorEstimator, ValueEstimator, prior_estimator, value_estimator
from jaxmpp.kit.planner import Planner, WarmStarts
from jaxmpp.kit.posteriors import dirichlet
from jaxmpp.kit.regions import KLIntervals, WeissmanBall
from jaxmpp.kit.settings import Optimism, Pessimism, check_settings

__all__ = [
    "Cells",
    "HoeffdingBonus",
    "KLIntervals",
    "MixtureBonus",
    "NoiseBonus",
    "Optimism",
    "OutcomeCounts",
    "Pessimism",
    "Planner",
    "PracticalBonus",
    "PriorEstimator",
    "TransitionCounts",
    "ValueEstimator",
    "WarmStarts",
    "WeissmanBall",
    "check_settings",
    "dirichlet",
    "prior_estimator",
    "value_estimator",
]
