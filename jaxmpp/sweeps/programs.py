"""The episode loop for one structure of environment and learner: traced once, then batched.

All that goes in and out is a flat list of arrays, so a program is known by its trace alone.
"""

import uuid
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun

from jaxmpp.core.digests import digest
from jaxmpp.core.fingerprint import Fingerprint, used_inputs
from jaxmpp.core.placement import in_precision
from jaxmpp.core.recent import Recent
from jaxmpp.core.tracing import collecting_later, fresh_traces, kept_traces, traced
from jaxmpp.core.user_code import has_user_code
from jaxmpp.core.workarounds.lanes import in_lanes
from jaxmpp.core.workarounds.options import Options, compiler_options
from jaxmpp.core.workarounds.switch import target
from jaxmpp.learners.interface import Learner, replan_growth
from jaxmpp.model.drifting import AnyEnv
from jaxmpp.runs.checkpoints import MOST_CHECKPOINTS
from jaxmpp.runs.loop import Run
from jaxmpp.runs.recording import Recorded
from jaxmpp.runs.reference import references
from jaxmpp.sweeps.devices import across_devices

Leaves = list[Any]
Parts = tuple[AnyEnv, Learner, Recorded]
_TINY_BYTES = 2**20  # an environment that needs less is planned in milliseconds
_MOST_KEPT_BYTES = 2**22
_programs, _executables = Recent(64), Recent(32)


class Inputs(NamedTuple):
    """The leaves of a `Run` and its state. The clock is the episode that the state stands at."""

    env: Any = None
    reference: Any = None
    learner: Any = None
    seed: Any = None
    state: Any = None
    schedule: Any = None
    checkpoints: Any = None
    limits: Any = None  # the clock, then `until`, `last` and `may_cut` as for `Run.advance`


class Facts(NamedTuple):
    """What the traces showed."""

    digest: str
    reference_digest: str
    calls_python: bool
    uses_env: list[bool]  # for each leaf
    uses_learner: list[bool]
    state: list[tuple[tuple[int, ...], str]]  # the shape and dtype of each leaf
    records: dict[str, int]  # the leaf of the state that holds each metric


def leaves_of(tree: Any) -> list[np.ndarray]:
    """A tree's numbers on the host, as a program takes them."""
    return [in_precision(x) for x in _as_data(tree)]


def _is_key(x: Any) -> bool:
    return hasattr(x, "dtype") and jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key)


def _as_data(tree: Any) -> Leaves:
    return [jax.random.key_data(x) if _is_key(x) else x for x in jax.tree.leaves(tree)]


def _shaped_as(like: Any, data: Leaves) -> Any:
    leaves, structure = jax.tree.flatten(like)
    data = [
        jax.random.wrap_key_data(x, dtype=old.dtype) if _is_key(old) else x
        for old, x in zip(leaves, data, strict=True)
    ]
    return jax.tree.unflatten(structure, data)


def program_for(parts: Parts) -> "TracedLoop":
    """A user's code is traced anew. Ours is traced once for each shape and setting of JAX."""
    leaves = leaves_of(parts)
    # A program holds on to its example.
    if has_user_code(parts) or sum(x.nbytes for x in leaves) > _MOST_KEPT_BYTES:
        return TracedLoop(parts)
    layout = jax.tree.structure(parts), tuple((x.shape, x.dtype) for x in leaves)
    return _programs.get((layout, _settings()), lambda: TracedLoop(parts))


def _settings() -> str:
    return digest([target(), repr(sorted(jax.config.values.items()))])


class TracedLoop:
    """`parts` are an example of the environment and the learner, and what is recorded."""

    def __init__(self, parts: Parts) -> None:
        self.parts, self.token, self._settings = parts, uuid.uuid4().hex, _settings()
        with fresh_traces() if has_user_code(parts) else kept_traces():
            self._reference, self._loop, self.facts = _trace(*parts)
        # A callback holds on to the very objects that it was traced with.
        self._executables = Recent(8) if self.facts.calls_python else _executables

    def references(self, env: Leaves, of_each: bool) -> Leaves:
        """The optimum of an environment, or of each in a batch."""

        def build() -> Callable:
            function = jaxpr_as_fun(self._reference)

            def references(env: Leaves) -> Leaves:
                return (jax.vmap(function) if of_each else function)(*env)

            return references

        is_tiny = not of_each and self.parts[0].scratch_bytes() < _TINY_BYTES
        options = compiler_options(is_tiny=is_tiny)
        compiled = self._compiled(self.facts.reference_digest, build, (env,), options)
        return jax.device_get(compiled(env))

    def stepper(self, shared: Inputs, own: Inputs) -> Callable:
        """`(shared, own) -> (clock, state)` for a block. Each input is None in one of the two."""
        env, learner, _ = self.parts
        is_narrow = len(own.seed) == 1 and env.scratch_bytes() < _TINY_BYTES
        options = compiler_options(replan_growth(learner) is not None, is_narrow=is_narrow)
        arguments = (tuple(shared), tuple(own))
        return self._compiled(self.facts.digest, self.block, arguments, options)

    def block(self, devices: list | None = None) -> Callable:
        """What `stepper` compiles, by default for the local devices."""
        function = jaxpr_as_fun(self._loop)

        def one_run(shared: Inputs, own: Inputs) -> tuple[jax.Array, Leaves]:
            inputs = [b if a is None else a for a, b in zip(shared, own, strict=True)]
            clock, *state = function(*jax.tree.leaves(inputs))
            return clock, state

        def step_block(shared: Inputs, own: Inputs) -> tuple[jax.Array, Leaves]:
            return in_lanes(one_run, self.parts[:2])(Inputs(*shared), Inputs(*own))

        return across_devices(step_block, devices or jax.local_devices())

    def _compiled(
        self, computes: str, build: Callable, arguments: tuple, options: Options
    ) -> Callable:
        leaves, structure = jax.tree.flatten(arguments)
        variant = digest([computes, str(structure), [x.shape for x in leaves], options])

        @collecting_later()
        def compile_it() -> Callable:
            compiled = jax.jit(build(), compiler_options=dict(options))
            compiled(*arguments)  # while other threads wait, so that they do not compile it too
            return compiled

        return self._executables.get((self._settings, variant), compile_it)


@collecting_later()
def _trace(
    env: AnyEnv, learner: Learner, recorded: Recorded
) -> tuple[ClosedJaxpr, ClosedJaxpr, Facts]:
    """The programs of the reference and of one run. A run whose clock is 0 starts itself."""

    optimum: Any
    start: ClosedJaxpr
    carry: Any

    def shapes(tree: Any) -> Leaves:
        return jax.eval_shape(_as_data, tree)

    def run_of(given: Inputs) -> Run:
        return Run(
            _shaped_as(env, given.env),
            _shaped_as(learner, given.learner),
            jax.random.key(given.seed),
            _shaped_as(optimum, given.reference),
            given.checkpoints,
            recorded,
            _shaped_as(learner, given.schedule),
        )

    def advance(given: Inputs) -> tuple[jax.Array, Leaves]:
        def begin() -> Leaves:
            return _as_data(jaxpr_as_fun(start)(*jax.tree.leaves(given._replace(state=[]))))

        clock, *limits = given.limits
        state = jax.lax.cond(clock == 0, begin, lambda: given.state)
        clock, after = run_of(given).advance(clock, _shaped_as(carry, state), *limits)
        return clock, _as_data(after)

    tables, settings, zero = leaves_of(env), leaves_of(learner), np.int32(0)
    reference, optimum = traced(lambda tables: references(_shaped_as(env, tables)), tables)
    slots, limits = np.zeros(MOST_CHECKPOINTS, np.int32), (zero, zero, zero, np.False_)
    given = Inputs(tables, shapes(optimum), settings, np.uint32(0), [], settings, slots, limits)
    start, carry = traced(lambda given: run_of(given).start(), given)
    given = given._replace(state=shapes(carry))
    loop, _ = traced(advance, given)

    if any(isinstance(x, jax.Ref) for x in (*reference.consts, *loop.consts)):
        raise ValueError(
            "Your code reads a jax.Ref from outside itself, which runs side by side cannot share. "
            "Give it a plain array, or keep the value in the learner's state."
        )
    of_reference, of_loop = Fingerprint(reference), Fingerprint(loop)
    uses = jax.tree.unflatten(jax.tree.structure(given), used_inputs(loop))
    places = jax.tree.unflatten(jax.tree.structure(carry), range(len(given.state))).tally.records
    names = [*Recorded.of(None, recorded.diagnostics).layout(env, learner), *dict(recorded.metrics)]
    facts = Facts(
        digest=digest([of_reference.digest, of_loop.digest, places]),
        reference_digest=of_reference.digest,
        calls_python=of_reference.calls_python or of_loop.calls_python,
        uses_env=np.logical_or(uses.env, used_inputs(reference)).tolist(),
        uses_learner=np.logical_or(uses.learner, uses.schedule).tolist(),
        state=[(x.shape, jnp.dtype(x.dtype).name) for x in given.state],
        records={name: places[name] for name in names},
    )
    return reference, loop, facts
