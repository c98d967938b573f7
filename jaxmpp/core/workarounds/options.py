"""The compiler's options that suit many small kernels on a CPU."""

import functools
from typing import Any

import jax

from jaxmpp.core.workarounds.switch import target

Options = tuple[tuple[str, Any], ...]

_ALWAYS = (("xla_cpu_prefer_vector_width", 512), ("xla_llvm_disable_expensive_passes", True))
# JAX 0.10's older emitters compile in half the time, but their gathers are slower.
_FEW_GATHERS = (("xla_cpu_use_fusion_emitters", False),)
_TINY = (("xla_backend_optimization_level", 0), ("xla_cpu_parallel_codegen_split_count", 2))
_NARROW = (("xla_backend_optimization_level", 2),)
# In JAX 0.10 that library crashes on some of the reductions that `chains` otherwise replaces.
_NO_YNNPACK = (("xla_cpu_experimental_ynn_fusion_type", ""),)
on_trial: dict[str, Any] = {}  # further options, which `jaxmpp check` is timing


def compiler_options(
    many_gathers: bool = False, is_tiny: bool = False, is_narrow: bool = False
) -> Options:
    """A tiny program compiles in a third of the time, and may run ten times as long. A narrow
    one has only short loops, and is quicker if they are unrolled less."""
    if jax.default_backend() != "cpu":
        return tuple(on_trial.items())
    if target() != "cpu":
        return _NO_YNNPACK if jax.__version__.startswith("0.10.") else ()
    wanted = _ALWAYS + (() if many_gathers else _FEW_GATHERS)
    wanted += _TINY if is_tiny else _NARROW if is_narrow else ()
    knows_all = are_known(*_ALWAYS, *_FEW_GATHERS, *_TINY)
    return (*(x for x in wanted if knows_all or are_known(x)), *on_trial.items())


@functools.cache
def are_known(*options: tuple[str, Any]) -> bool:
    """XLA's options come and go between releases, and it refuses one that it does not know."""
    try:
        jax.jit(lambda: 0).lower().compile(dict(options))
    except jax.errors.JaxRuntimeError:
        return False
    return True
