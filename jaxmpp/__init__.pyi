from . import kit as kit, metrics as metrics
from .advice.audit import audit as audit
from .advice.design import design as design
from .advice.online import Online as Online
from .analysis.conformance import check_env as check_env, check_learner as check_learner
from .analysis.export import to_csv as to_csv, to_latex as to_latex
from .analysis.plots import (
    plot_ablation as plot_ablation,
    plot_decomposition as plot_decomposition,
    plot_metric as plot_metric,
    plot_regret as plot_regret,
)
from .analysis.policy_plots import (
    plot_concavification as plot_concavification,
    plot_policy as plot_policy,
)
from .analysis.report import report as report
from .analysis.statistics import (
    mean_interval as mean_interval,
    paired_difference as paired_difference,
    regret_exponent as regret_exponent,
    summary as summary,
    violation_rate as violation_rate,
)
from .core.pytree import pytree as pytree, static as static
from .core.workarounds.switch import workarounds as workarounds
from .envs.registry import make as make
from .files.model import read_env as read_env
from .kit.bonuses import Bonus as Bonus, Evidence as Evidence
from .kit.regions import Region as Region
from .learners.baselines import (
    FullRevelation as FullRevelation,
    Myopic as Myopic,
    NoInformation as NoInformation,
    Oracle as Oracle,
)
from .learners.comparisons import (
    ExploreThenCommit as ExploreThenCommit,
    KnownPrior as KnownPrior,
    NoOptimism as NoOptimism,
    NoPessimism as NoPessimism,
    Rai as Rai,
)
from .learners.interface import Learner as Learner
from .learners.op4 import OP4 as OP4, RandomizedOP4 as RandomizedOP4
from .learners.opps import OPPS as OPPS
from .learners.policy_gradient import PolicyGradient as PolicyGradient
from .learners.posterior_sampling import PosteriorSampling as PosteriorSampling
from .model.drifting import Drifting as Drifting
from .model.episode import (
    Context as Context,
    Feedback as Feedback,
    Position as Position,
    Trajectory as Trajectory,
)
from .model.interface import Env as Env, View as View
from .model.linear import LinearEnv as LinearEnv, StateSpace as StateSpace, linear as linear
from .model.linear.outcomes import Link as Link, Noise as Noise
from .model.no_regret import NoRegret as NoRegret
from .model.receivers import (
    BestResponse as BestResponse,
    Obedient as Obedient,
    Quantal as Quantal,
    Receiver as Receiver,
    Situation as Situation,
)
from .model.signals import Signals as Signals
from .model.starts import Adversary as Adversary, Given as Given
from .model.tabular import (
    FiniteEnv as FiniteEnv,
    TabularEnv as TabularEnv,
    TabularView as TabularView,
    tabular as tabular,
)
from .persuasion.explain import explain as explain, regularity as regularity
from .persuasion.population import Types as Types
from .persuasion.robust import (
    Intervals as Intervals,
    L1Ball as L1Ball,
    Priors as Priors,
    RobustSet as RobustSet,
)
from .planning.backward import Plan as Plan
from .planning.discounted import plan_discounted as plan_discounted
from .planning.evaluate import Evaluation as Evaluation, evaluate as evaluate
from .planning.optimal import plan as plan
from .planning.slack import obedience_slack as obedience_slack
from .runs.episodes import reset as reset, rollout as rollout, step as step
from .runs.replay import replay as replay
from .runs.run import Metrics as Metrics, run as run
from .solvers.methods import (
    ExactLP as ExactLP,
    Pivoting as Pivoting,
    ProjectedGradient as ProjectedGradient,
    Solver as Solver,
)
from .solvers.solve import Solution as Solution, solve as solve
from .sweeps.results import history as history, load as load
from .sweeps.sweep import sweep as sweep

__version__: str
