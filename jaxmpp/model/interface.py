"""What planners, learners and the episode loop ask of an environment.

`tabular/` and `linear/` each implement these, as pytrees. Values are tabulated at `N` states for
each step: all of them, or the starts and then the nodes of a quadrature.
"""

from dataclasses import replace
from typing import Any, ClassVar, Protocol, Self

from jaxtyping import Array, Float, Shaped

from jaxmpp.core.randomness import Draw
from jaxmpp.model.episode import Consequences, Context
from jaxmpp.model.receivers import Receiver, Situation, receivers_from

Values = Float[Array, " N"]


class View(Protocol):
    """The public part of an environment: all that a learner knows before it starts."""

    @property
    def horizon(self) -> int: ...

    @property
    def sequences(self) -> int:
        """How many sequences of contexts there are: 1 if there are none, and 0 if they are new."""

    @property
    def sender_range(self) -> Float[Array, " 2"]: ...

    def blank_context(self) -> Context | None:
        """A context of the right shape."""

    def revelation(self) -> Any:
        """The policy that always recommends the receiver's best action."""


class Belief(Protocol):
    """What a planner believes of each step's prior, and the region to be persuasive for."""

    state_axis: ClassVar[int]  # of the arrays that `problems` returns

    @property
    def prior(self) -> Array: ...

    @property
    def region(self) -> Any: ...

    def problems(self, view: Any, step: Array, states: Array, q: Any) -> Any:
        """From one step's belief and `Q`, a one-shot problem for each state."""

    def values(self, q: Any, optima: Values) -> Values:
        """The states' values, from those problems' optima."""

    def policy(self, view: Any, q: Any, schemes: Array, solver: Any) -> Any:
        """The policy that all the steps' solutions make."""


class Dynamics(Protocol):
    """How an episode is drawn."""

    @property
    def initial(self) -> Float[Array, " starts"]: ...

    @property
    def starts(self) -> Any:
        """`Given`, `Adversary` or None."""

    @property
    def contexts(self) -> Float[Array, "sequences H context"] | None: ...

    @property
    def draw_context(self) -> Any:
        """`key -> [H, context]`, if contexts are fresh."""

    @property
    def draws_per_step(self) -> int:
        """How many draws `consequences` takes."""

    def start_state(self, index: Array) -> Array: ...

    def context_from(self, choice: Any) -> Context | None: ...

    def draw_outcome(self, step: Array, state: Array, context: Any, draw: Draw) -> Array: ...

    def draw_signal(
        self, policy: Any, at: tuple, state: Array, outcome: Array, draw: Draw
    ) -> Array:
        """`at` ends in the step, and may start with an index into a stack of policies."""

    def consequences(
        self, step: Array, state: Array, outcome: Array, action: Array, draws: list[Draw]
    ) -> Consequences: ...


class Expectations(Protocol):
    """How a policy is valued. A `Q` is `payoffs[step] + expected(step, next_value)`."""

    @property
    def states(self) -> Shaped[Array, "H N ..."]: ...

    @property
    def payoffs(self) -> Float[Array, "H ..."]:
        """The sender's, as a table or as weights on features."""

    @property
    def origin(self) -> Float[Array, " H"] | None:
        """An offset that her payoffs share at each step."""

    def expected(self, step: Array, next_value: Values) -> Float[Array, "..."]: ...

    def situation(self, policy: Any, step: Array, state: Array, context: Any) -> Situation: ...

    def weights(self, situation: Situation, joint: Float[Array, "W A"]) -> Float[Array, "..."]:
        """What multiplies a `Q` to give a state's value, if outcomes and actions fall like this."""

    def q(self, step: Array, next_value: Values) -> Any:
        """The true `Q` in the form that beliefs take, with payoffs measured from `origin`."""

    def beliefs(
        self, context: Any, region: Any = None, margin: Any = None, bins: int = 0
    ) -> Belief:
        """The true prior of each step."""

    def receiver_offsets(self, step: Array, state: Array) -> Float[Array, "K #W"]:
        """What a `Situation` leaves out of the receiver's payoffs."""

    def regret_baseline(self, policy: Any, q: Any, value: Array) -> tuple[Array, Array]:
        """From the optimal plan: start values, and payoffs whose total under any policy falls
        short of those values by its regret."""


class Policies(Protocol):
    """The forms that a policy takes."""

    def checked_policy(self, policy: Any) -> Any:
        """A user's policy as the other methods take it."""

    def is_tabulated(self, policy: Any) -> bool:
        """Whether the responses at `states` are all that an episode can need."""

    def resolved(self, policy: Any, step: Array, state: Array) -> Any:
        """The policy as it applies here, with any solving done once."""

    def repeated(self, scheme: Any) -> Any:
        """One step's scheme, as the policy of every step and state."""

    def silence(self, context: Any) -> Any:
        """The policy that always recommends what is best under the prior."""


class Arguments(Protocol):
    """What the public functions need to check their arguments."""

    def checked_context(self, context: Any) -> Context | None: ...

    def checked_region(self, robust: Any) -> Any: ...

    def resolutions(self, resolution: int | None) -> list[Self]:
        """Itself as it is to be planned, and a coarser one if that plan is an approximation."""


class Env(Dynamics, Expectations, Policies, Arguments, Protocol):
    """A Markov persuasion process. `Steady` supplies the last few of these."""

    @property
    def public(self) -> Any:
        """Its `View`."""

    @property
    def receivers(self) -> Receiver: ...

    @property
    def shares(self) -> Float[Array, " K"] | None:
        """Of the receivers' types, if there are several."""

    @property
    def has_tables(self) -> bool:
        """Of priors, payoffs and transitions, as discounting and the terms of regret need."""

    @property
    def is_tiny(self) -> bool:
        """Whether planning it takes little more time than the call."""

    def scratch_bytes(self) -> int:
        """About how much memory one run needs, beyond its state."""

    @property
    def informed(self) -> Any:
        """The view of one who knows the receiver's payoffs."""

    def with_receivers(self, receivers: Receiver | str) -> Self: ...

    def with_bins(self, bins: int) -> Self: ...

    def for_many_episodes(self) -> Self: ...


class Steady:
    """Defaults for an environment that is the same in every episode."""

    drifts: ClassVar = False

    @property
    def is_tiny(self) -> bool:
        return False

    @property
    def informed(self) -> Any:
        return self.public  # type: ignore[attr-defined]

    def at(self, episode: Any) -> Self:
        """The environment of one episode."""
        return self

    def with_receivers(self, receivers: Receiver | str) -> Self:
        return replace(self, receivers=receivers_from(receivers))  # type: ignore[type-var]

    def for_many_episodes(self) -> Self:
        """The same, with whatever makes simulating it faster worked out ahead."""
        return self

    def with_bins(self, bins: int) -> Self:
        """The same, planned on at least this many bins if its outcome is continuous."""
        return self

    def is_regular(self) -> bool | None:
        """Whether robustness costs ever less as doubt shrinks, or None if that is unknown."""
        return None


def require_env(env: object) -> None:
    if isinstance(env, type) or not hasattr(env, "with_receivers"):
        raise TypeError(f"env is {env!r}, but it must come from make, tabular, linear or Drifting.")


def require_steady(env: Any) -> None:
    require_env(env)
    if env.drifts:
        raise TypeError("This environment drifts, so pass one episode's, as env.at(episode).")
