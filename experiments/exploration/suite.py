"""The tabular suite, and the learners that are scored on it."""

import functools
import math

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

import jaxmpp as mp
from experiments.common import SCHEDULE

_random = functools.partial(mp.make, "random_tabular", rewards="bernoulli", seed=1000)
EPISODES = 10**5
ENVS = {
    **{family: _random(family=family) for family in ("small", "medium", "irregular")},
    **{name: mp.make(name) for name in ("ad_keywords", "online_shopping", "ride_sharing")},
    **{name: mp.make(name) for name in ("deep_sea", "river")},
    "rare_prize": mp.make("rare_prize", chance=0.018),
    **{name: mp.make(name) for name in ("rare_key", "judge", "knife_edge")},
}


@mp.pytree
class SpreadBonus:
    """A bonus that ignores the variance, and follows only the spread of the payoffs."""

    def factor(self, evidence: mp.Evidence) -> Array:
        return 0.25 * evidence.spread * jnp.sqrt(jnp.log(math.e + evidence.rounds))


LEARNERS = {  # with the seeds and the episodes of each
    "OP4": (mp.OP4(**SCHEDULE), 32, 10 * EPISODES),
    "OP4, spread bonus": (mp.OP4(bonus=SpreadBonus(), **SCHEDULE), 32, EPISODES),
    "RandomizedOP4": (mp.RandomizedOP4(**SCHEDULE), 32, EPISODES),
    "OP4.proved": (mp.OP4.proved(**SCHEDULE), 4, EPISODES),
    "OP4.textbook": (mp.OP4.textbook(EPISODES, **SCHEDULE), 4, EPISODES),
    "NoOptimism": (mp.NoOptimism(**SCHEDULE), 32, EPISODES),
    "NoPessimism": (mp.NoPessimism(**SCHEDULE), 32, EPISODES),
    "ExploreThenCommit": (mp.ExploreThenCommit(**SCHEDULE), 4, EPISODES),
    "PolicyGradient": (mp.PolicyGradient(), 4, EPISODES),
    "KnownPrior": (mp.KnownPrior(**SCHEDULE), 4, EPISODES),
    "Rai": (mp.Rai(EPISODES, **SCHEDULE), 4, EPISODES),
    "Myopic": (mp.Myopic(), 1, EPISODES),
    "FullRevelation": (mp.FullRevelation(), 1, EPISODES),
}


def score(env: str, learner: str) -> dict[str, float]:
    made, seeds, episodes = LEARNERS[learner]
    results = mp.sweep(ENVS[env], made, seeds=seeds, episodes=episodes, progress=False).squeeze(
        "learner"
    )
    regret, violations = (results[name].sel(episode=EPISODES) for name in ("regret", "violations"))
    return summarised(regret.values, violations.values) | {
        "slope": mp.regret_exponent(results).estimate.item(),
        "seeds violating": (results.violations[:, -1] > 0).mean().item(),
    }


def summarised(regret: np.ndarray, violations: np.ndarray) -> dict[str, float]:
    return {
        "regret": regret.mean(),
        "worst seed": regret.max(),
        "episodes violating": violations.mean() / EPISODES,
    }
