"""`jit` that is never stale, with the compiler options that suit many small kernels on a CPU.

JAX keeps a trace for as long as a function and its arguments' types stay the same, so it misses an
edit to anything that the function refers to. Our own code does not change. Arguments that hold a
user's code are traced at each call, and compiled again only if the trace is new.
"""

import collections
import contextlib
import functools
import gc
import inspect
import itertools
import threading
import weakref
from collections.abc import Callable, Hashable, Iterator
from typing import Any, ClassVar, TypeVar

import jax
import numpy as np
from jax.extend.core import Primitive, jaxpr_as_fun
from jax.interpreters import mlir

from jaxmpp.core.checks import is_traced
from jaxmpp.core.describing import Description
from jaxmpp.core.fingerprint import Fingerprint

Function = TypeVar("Function", bound=Callable)

_OPTIONS = {"xla_cpu_prefer_vector_width": 512, "xla_llvm_disable_expensive_passes": True}
# JAX 0.10's older emitters compile in half the time, but their gathers are slower.
_QUICK_TO_COMPILE = {"xla_cpu_use_fusion_emitters": False}
_BRIEF = {"xla_backend_optimization_level": 0, "xla_cpu_parallel_codegen_split_count": 2}
_NARROW = {"xla_backend_optimization_level": 2}
chosen_options: dict[str, Any] = {}  # for `jaxmpp check` to try
_DATA = (jax.Array, np.ndarray, np.generic, int, float, str)

# Part of the key of every cache in JAX, so that a new value also passes by users' own `jax.jit`.
_edition = jax.make_user_context(0)
_editions = itertools.count(1)
_digests: dict[int, str] = {}  # of the NumPy arrays that users' code has read, by their ids

# Inside a `jit`, even an operation on nothing gives a tracer. Outside, this one compiles nothing.
_probe = Primitive("probe")
_probe.def_impl(lambda: np.False_)
_probe.def_abstract_eval(lambda: jax.core.ShapedArray((), bool))
mlir.register_lowering(_probe, mlir.lower_fun(lambda: np.False_, multiple_results=False))


def afresh(tree: Any) -> Any:
    """A context in which no earlier trace of the users' code in `tree` is reused."""
    # JAX keeps its float32 copy of an array while any trace holds it, and so misses `x[0] = 1`.
    is_edited = False
    for array, now in Description(tree).arrays:
        if id(array) not in _digests:
            weakref.finalize(array, _digests.pop, id(array), None)
        is_edited |= _digests.get(id(array), now) != now
        _digests[id(array)] = now
    if is_edited:
        forget_programs()
    return _edition(next(_editions))


def forget_programs() -> None:
    for cache in Recent.instances:
        cache.clear()
    jax.clear_caches()
    gc.collect()


@contextlib.contextmanager
def collecting_later() -> Iterator[None]:
    """Tracing makes many objects and little garbage, and Python would keep looking for some."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def is_settled(tree: Any) -> bool:
    """Whether a pytree holds only data and libraries' code, so that its trace cannot go stale."""
    return _is_settled(*jax.tree.flatten(tree))


def _is_settled(leaves: list, structure: Any) -> bool:
    others = [leaf for leaf in leaves if not isinstance(leaf, _DATA)]
    return _is_settled_structure(structure) and (
        not others or Description(others, users_code=False).is_settled
    )


@functools.lru_cache(maxsize=1024)
def _is_settled_structure(structure: Any) -> bool:
    return Description(structure, users_code=False).is_settled


class Recent:
    """The values that were used last, by key. One thread makes a value while the others wait."""

    instances: ClassVar[weakref.WeakSet] = weakref.WeakSet()

    def __init__(self, most: int) -> None:
        self.instances.add(self)
        self._most, self._lock = most, threading.Lock()
        self._entries: collections.OrderedDict[Hashable, list] = collections.OrderedDict()

    def get(self, key: Hashable, make: Callable[[], Any]) -> Any:
        with self._lock:
            entry = self._entries.setdefault(key, [threading.Lock()])
            self._entries.move_to_end(key)
            if len(self._entries) > self._most:
                self._entries.popitem(last=False)
        with entry[0]:
            if len(entry) == 1:
                entry.append(make())
            return entry[1]

    def clear(self) -> None:
        with self._lock:
            self._entries.clear()


@functools.cache
def are_known(*options: tuple[str, Any]) -> bool:
    """XLA's options come and go between releases, and it refuses one that it does not know."""
    try:
        jax.jit(lambda: 0).lower().compile(dict(options))
    except jax.errors.JaxRuntimeError:
        return False
    return True


def compiler_options(
    many_gathers: bool = False, is_tiny: bool = False, is_narrow: bool = False
) -> dict[str, Any]:
    """A brief program compiles in a third of the time, and may run ten times as long. A narrow
    one has only short loops, and is quicker if they are unrolled less."""
    if jax.default_backend() != "cpu":
        return dict(chosen_options)
    wanted = _OPTIONS | ({} if many_gathers else _QUICK_TO_COMPILE)
    wanted |= _BRIEF if is_tiny else _NARROW if is_narrow else {}
    knows_all = are_known(*(_OPTIONS | _QUICK_TO_COMPILE | _BRIEF).items())
    return dict(x for x in wanted.items() if knows_all or are_known(x)) | chosen_options


def jit(
    function: Function,
    *,
    many_gathers: bool = False,
    is_tiny: Callable[[Any], bool] = lambda _: False,
    sees_edits: bool = True,
    **settings: Any,
) -> Function:
    """As `jax.jit`, but an edit to users' code in the arguments takes effect at the next call.

    Args:
        function: Ours. Users' code must reach it through its arguments.
        many_gathers: Spend longer compiling, for faster gathers.
        is_tiny: Whether a call with this first argument does so little that it is not worth
            optimising.
        sees_edits: False keeps JAX's caching, for a function that is called from a Python loop
            and takes far less time than its trace. Under a trace of ours it still sees them.
        settings: For `jax.jit`.
    """
    nested, compiled = jax.jit(function, **settings), Recent(32)
    options = functools.partial(compiler_options, many_gathers)

    @functools.cache
    def outermost(is_tiny: bool) -> Callable:  # JAX allows options only at the top level
        return jax.jit(function, compiler_options=options(is_tiny), **settings)

    def retraced(arguments: tuple, keywords: dict, is_nested: bool) -> Any:
        leaves, of_leaves = _flattened(function, arguments, keywords, settings)
        if _edition.value:  # the caller is already being traced afresh
            return jax.jit(of_leaves)(*leaves)
        with afresh(jax.tree.flatten((arguments, keywords))):
            program, results = jax.make_jaxpr(of_leaves, return_shape=True)(*leaves)

        def build() -> Callable:
            def flat(*leaves: Any) -> list:
                return jaxpr_as_fun(program)(*leaves)

            flat.__name__ = of_leaves.__name__
            return jax.jit(flat, compiler_options=None if is_nested else options())

        found = None if is_traced(program.consts) else Fingerprint(program)
        if not found or found.calls_python or (is_nested and found.has_own_derivatives):
            flat = build()
        else:
            flat = compiled.get((found.digest, is_nested), build)
        return jax.tree.unflatten(jax.tree.structure(results), flat(*leaves))

    @functools.wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        leaves, structure = jax.tree.flatten((arguments, keywords))
        is_nested = is_traced(leaves) or is_traced(_probe.bind())
        if not _is_settled(leaves, structure):
            if sees_edits or _edition.value:
                return retraced(arguments, keywords, is_nested)
        elif _edition.value:
            with _edition(0):
                return nested(*arguments, **keywords)
        chosen = nested if is_nested else outermost(bool(arguments) and is_tiny(arguments[0]))
        return chosen(*arguments, **keywords)

    return call  # type: ignore[return-value]


def _flattened(
    function: Callable, arguments: tuple, keywords: dict, settings: dict[str, Any]
) -> tuple[list, Callable]:
    """The arrays among the arguments, and a new function of them alone."""
    bound = inspect.signature(function).bind(*arguments, **keywords)
    names = list(bound.signature.parameters)
    static = {names[number] for number in np.ravel(settings.get("static_argnums", ()))}
    static.update(np.ravel(settings.get("static_argnames", ())))
    leaves, structure = jax.tree.flatten(
        {name: value for name, value in bound.arguments.items() if name not in static}
    )

    def of_leaves(*leaves: Any) -> Any:
        given = bound.arguments | jax.tree.unflatten(structure, leaves)
        filled = inspect.BoundArguments(bound.signature, given)  # type: ignore[arg-type]
        return function(*filled.args, **filled.kwargs)

    of_leaves.__name__ = getattr(function, "__name__", "function")
    return leaves, of_leaves
