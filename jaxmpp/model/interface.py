"""What planners, learners and the episode loop ask of an environment.

Values are tabulated at `N` states for each step: all of them, or else the start states and then
the nodes of a quadrature.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, Self

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray, Shaped

from jaxmpp.core.pytree import is_node
from jaxmpp.core.randomness import Draw, key_from
from jaxmpp.model.episode import Consequences, Context
from jaxmpp.model.receivers import BestResponse, Receiver, Situation, receivers_from
from jaxmpp.model.starts import Starts
from jaxmpp.solvers.methods import Solver

Values = Float[Array, " N"]
# Each kind of environment has its own form of these.
Policy = Any
Q = Any


class View(Protocol):
    """The public part of an environment: all that a learner knows before it starts."""

    @property
    def public(self) -> Self:
        """Itself, so that `x.public` is a view whether `x` is a view or an environment."""

    @property
    def horizon(self) -> int: ...

    @property
    def sequences(self) -> int:
        """How many sequences of contexts there are: 1 if there are none, and 0 if they are new."""

    @property
    def sender_range(self) -> Float[Array, " 2"]: ...

    @property
    def feedback(self) -> str | None:
        """None, unless the receiver's payoffs are hidden."""

    def blank_context(self) -> Context | None:
        """A context of the right shape."""

    def blank_q(self) -> Q:
        """One step's `Q`, of the right shape."""

    def revelation(self) -> Policy:
        """The policy that always recommends the receiver's best action."""


class Belief(Protocol):
    """What a planner believes of each step's prior, and the region to be persuasive for."""

    state_axis: ClassVar[int]  # of the arrays that `problems` returns

    @property
    def prior(self) -> Array: ...

    @property
    def region(self) -> Any: ...

    def problems(self, view: Any, step: Array, states: Array, q: Q) -> Any:
        """From one step's belief and `Q`, a `Problem` or a `Program` for each state."""

    def values(self, q: Q, optima: Values) -> Values:
        """The states' values, from those problems' optima."""

    def policy(self, view: Any, q: Q, schemes: Array, solver: Solver) -> Policy:
        """The policy that all the steps' solutions make."""


class Env:
    """A Markov persuasion process. A new kind is a subclass under `@pytree`.

    It defines the members that `required` names, and every other one has a default. With finitely
    many states and outcomes, subclass `FiniteEnv`, which asks for less.

    Attributes:
        receivers: How they respond. Declare it as a field if it is to be changed.
        starts: `Given` or `Adversary`, in place of draws from `initial`.
        contexts: The sequences of contexts to draw from, if there are any.
        draw_context: `key -> [H, context]`, if each episode has new contexts.
        origin: An offset that the sender's payoffs share at each step. `q` leaves it out.
    """

    required: ClassVar[tuple[str, ...]] = (
        *("public", "initial", "states", "payoffs", "expected", "situation", "beliefs"),
        *("draw_outcome", "draw_signal", "move"),
    )
    drifts: ClassVar = False
    is_finite: ClassVar = False  # in its states and outcomes
    has_tables: ClassVar = False  # of transitions, which discounting and the regret's terms need

    receivers: Receiver = BestResponse()
    starts: Starts = None
    contexts: Float[Array, "sequences H context"] | None = None
    draw_context: Callable[[PRNGKeyArray], Array] | None = None
    origin: Float[Array, " H"] | None = None

    # What a subclass must define. The first four may be fields or properties.

    if TYPE_CHECKING:

        @property
        def public(self) -> View: ...

        @property
        def initial(self) -> Float[Array, " starts"]:
            """The distribution of the start state."""

        @property
        def states(self) -> Shaped[Array, "H N ..."]:
            """Where values are tabulated."""

        @property
        def payoffs(self) -> Float[Array, "H ..."]:
            """The sender's mean payoffs, as a table or as weights on features."""

        def expected(self, step: Array, next_value: Values) -> Float[Array, "..."]:
            """The expected next value, in the form of one step's `payoffs`."""

        def situation(
            self, policy: Policy, step: Array, state: Array, context: Any
        ) -> Situation: ...

        def beliefs(
            self, context: Any, region: Any = None, margin: Any = None, bins: int = 0
        ) -> Belief:
            """The true prior of each step."""

        def draw_outcome(self, step: Array, state: Array, context: Any, draw: Draw) -> Array: ...

        def draw_signal(
            self, policy: Policy, at: tuple, state: Array, outcome: Array, draw: Draw
        ) -> Array:
            """`at` ends in the step, and may start with an index into a stack of policies."""

        def move(
            self, step: Array, state: Array, outcome: Array, action: Array, key: PRNGKeyArray
        ) -> tuple[ArrayLike, ArrayLike]:
            """Draw the sender's reward and the next state. An own `consequences` replaces it."""

    # Drawing episodes

    @property
    def draws_per_step(self) -> int:
        """How many draws `consequences` takes."""
        return 2

    def start_state(self, index: Array) -> Array:
        return self.states[0, index]

    def context_from(self, choice: Any) -> Context | None:
        """A sequence of contexts, from its index or its values."""
        raise ValueError("This environment has no contexts, so drop context.")

    def consequences(
        self, step: Array, state: Array, outcome: Array, action: Array, draws: list[Draw]
    ) -> Consequences:
        reward, next_state = self.move(step, state, outcome, action, key_from(draws))
        return Consequences(jnp.asarray(reward, float), jnp.asarray(next_state, state.dtype))

    def for_many_episodes(self) -> Self:
        """The same, with whatever makes simulating it faster worked out ahead."""
        return self

    # Valuing a policy

    @property
    def shares(self) -> Float[Array, " K"] | None:
        """Of the receivers' types, if there are several."""
        return None

    @property
    def informed(self) -> View:
        """The view of one who knows the receiver's payoffs."""
        return self.public

    def q(self, step: Array, next_value: Values) -> Q:
        """The true `Q`, in the form that `beliefs` takes."""
        return self.payoffs[step] + self.expected(step, next_value)

    def weights(self, situation: Situation, joint: Float[Array, "W A"]) -> Float[Array, "..."]:
        """What multiplies a `Q` to give a state's value, if outcomes and actions fall like this."""
        return joint

    def receiver_offsets(self, step: Array, state: Array) -> Float[Array, "#K #W"]:
        """What a `Situation` leaves out of the receiver's payoffs."""
        return jnp.zeros((1, 1))

    def regret_baseline(self, policy: Policy, q: Q, value: Array) -> tuple[Array, Array]:
        """From the optimal plan: start values, and payoffs whose total under any policy falls
        short of those values by its regret."""
        return value[0, : len(self.initial)], self.payoffs

    # The forms of a policy

    def checked_policy(self, policy: Any) -> Policy:
        """A user's policy, as the other methods take it."""
        return policy

    def is_tabulated(self, policy: Policy) -> bool:
        """Whether the responses at `states` are all that an episode can need."""
        return False

    def resolved(self, policy: Policy, step: Array, state: Array) -> Policy:
        """The policy as it applies here, with any solving done once."""
        return policy

    def repeated(self, scheme: Any) -> Policy:
        """One step's scheme as the policy of every step and state. A whole policy stays."""
        return scheme

    def silence(self, context: Any) -> Policy:
        """The policy that always recommends what is best under the prior."""
        raise NotImplementedError(f"Define {type(self).__name__}.silence, to use NoInformation.")

    # For the public functions and for sweeps

    def check(self) -> None:
        """Raise an error that names a member of the wrong shape or value."""

    def at(self, episode: ArrayLike) -> Self:
        """The environment of one episode. Only a `Drifting` one changes."""
        return self

    def with_receivers(self, receivers: Receiver | str) -> Self:
        if "receivers" not in vars(self):
            raise TypeError(f"Give {type(self).__name__} a field `receivers`, to change them.")
        return replace(self, receivers=receivers_from(receivers))  # type: ignore[type-var]

    def with_bins(self, bins: int) -> Self:
        """The same, planned on at least this many bins if its outcome is continuous."""
        return self

    def resolutions(self, resolution: int | None) -> list[Self]:
        """Itself as it is to be planned, and a coarser one if that plan is an approximation."""
        if resolution is not None:
            raise ValueError("This environment is planned exactly, so drop resolution.")
        return [self]

    def checked_context(self, context: Any) -> Context | None:
        return None if context is None else self.context_from(context)

    def checked_region(self, robust: Any) -> Any:
        raise ValueError("robust applies to tabular environments only.")

    def is_regular(self) -> bool | None:
        """Whether robustness costs ever less as doubt shrinks, or None if that is unknown."""
        return None

    @property
    def is_tiny(self) -> bool:
        """Whether planning it takes little more time than the call."""
        return False

    def scratch_bytes(self) -> int:
        """About how much memory one run needs, beyond its state."""
        return 128 * self.payoffs.size


def require_steady(env: object) -> None:
    """Check that this is a whole environment, and the same in every episode."""
    if not isinstance(env, Env):
        if getattr(env, "drifts", False):
            raise TypeError("This environment drifts, so pass one episode's, as env.at(episode).")
        mend = "it must come from make, tabular, linear or Drifting, or be a subclass of Env"
        raise TypeError(f"env is {env!r}, but {mend}.")
    kind = type(env)
    if not is_node(env):
        raise TypeError(f"{kind.__name__} must be a pytree, so decorate it with @jaxmpp.pytree.")
    missing = [name for name in env.required if name not in vars(env) and not hasattr(kind, name)]
    if "move" in missing and kind.consequences is not Env.consequences:
        missing.remove("move")
    if missing:
        raise TypeError(f"{kind.__name__} must define {', '.join(missing)}. See help(jaxmpp.Env).")
    if "_is_checked" not in vars(env) and env.required:  # once, as `step` is called in loops
        if receivers_from(env.receivers) is not env.receivers:
            raise TypeError(f"receivers is a name, so use with_receivers({env.receivers!r}).")
        env.check()
        vars(env)["_is_checked"] = True
