"""Digests of this package's own code, for where there is no trace of it to compare."""

import functools
import hashlib
import inspect
import sys
import types
from pathlib import Path
from typing import Any

from jaxmpp.core.compiling import forget_programs
from jaxmpp.core.describing import Description, digest, instructions, members

_LAYERS = ("core", "persuasion", "solvers", "model", "planning", "envs", "kit", "learners", "runs")
_TRACED = (*_LAYERS, "metrics", "sweeps.programs")
_last_seen: dict[str, str] = {}


@functools.cache
def installed_digest() -> str:
    """Of the files that a run's results can depend on. It is the same for every Python."""
    root = Path(__file__).parents[1]
    files = [root / "metrics.py", *(x for name in _LAYERS for x in (root / name).rglob("*.py"))]
    texts = sorted(file.read_text(encoding="utf-8") for file in files)
    return hashlib.sha256("".join(texts).encode()).hexdigest()[:16]


def loaded_digest() -> str:
    """Of that code as this process holds it. If it has been patched, its old traces are dropped."""
    prefixes = tuple(f"jaxmpp.{name}" for name in _TRACED)
    modules = {name: x for name, x in sys.modules.copy().items() if name.startswith(prefixes)}
    del modules["jaxmpp.core.compiling"]  # it holds the caches
    now = {
        name: digest([_of(x, name) for key, x in vars(module).items() if _is_fixed(key, x)])
        for name, module in modules.items()
    }
    if any(_last_seen.get(name, value) != value for name, value in now.items()):
        forget_programs()
    _last_seen.update(now)
    return digest([installed_digest(), now])


def _is_fixed(name: str, value: Any) -> bool:
    """Code and constants, as against caches."""
    return name.isupper() or isinstance(value, type) or hasattr(inspect.unwrap(value), "__code__")


def _of(x: Any, module: str) -> Any:
    if isinstance(x, type):
        if x.__module__ != module:
            return x.__qualname__
        generated = (*getattr(x, "_fields", ()), "_field_defaults", "_make", "_replace", "_asdict")
        return [_of(value, "") for name, value in members(x) if name not in generated]
    x = getattr(x, "fget", x)
    while not _is_users_function(x) and hasattr(x, "__wrapped__"):
        x = x.__wrapped__
    if isinstance(x, types.FunctionType) and not _is_users_function(x):
        return _of_code(x.__code__)
    return Description(x, our_closures=False).data


def _is_users_function(x: Any) -> bool:
    return isinstance(x, types.FunctionType) and x.__globals__.get("__name__", "")[:3] != "jax"


@functools.cache
def _of_code(code: types.CodeType) -> str:
    return digest(instructions(code, None))
