"""Knowing a function by what it computes: its traced program, with constants by value."""

import hashlib
import os
from pathlib import Path
from types import FunctionType
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal
from jax.sharding import AbstractMesh, Mesh

from jaxmpp import __version__
from jaxmpp.core.digests import array_digest, digest
from jaxmpp.core.workarounds.tiles import Kernel

# Names change no result. Nor do the rules for derivatives, once the program has been traced.
_IDLE = {"name", "debug_info", "jvp_jaxpr_fun", "fwd_jaxpr_thunk", "bwd", "out_trees", "policy"}
_IDLE.add("computation")  # a reduction's function, whose trace stands beside it
_LIBRARY_FOLDERS = (f"{Path(__file__).parents[1]}{os.sep}", f"{Path(jax.__file__).parent}{os.sep}")


class Fingerprint:
    """Of a traced program. It is the same in every process with the same version of JAX.

    Attributes:
        digest: Equal for programs that compute the same from the same inputs, unless they
            call Python.
        calls_python: Whether the program holds a user's Python function, such as a callback,
            or a `jax.Ref`. That has no trace, so `digest` omits it.
        has_own_derivatives: Whether it holds a user's rule for a derivative, which `digest` omits.
    """

    def __init__(self, program: ClosedJaxpr) -> None:
        self.calls_python = self.has_own_derivatives = False
        self._digests: dict[int, tuple[str, Any]] = {}  # with the program, so its id stays its own
        self.digest = digest([self._of(program), jax.__version__])

    def _of(self, x: Any) -> Any:
        if isinstance(x, Jaxpr | ClosedJaxpr):
            if id(x) not in self._digests:
                constants = [self._constant(constant) for constant in getattr(x, "consts", ())]
                self._digests[id(x)] = self._equations(_open(x), constants), x
            return self._digests[id(x)][0]
        if isinstance(x, Kernel):
            return self._of(x.program())
        if isinstance(x, tuple | list):
            return [self._of(value) for value in x]
        if isinstance(x, np.ndarray | jax.Array):
            return array_digest(x)
        if isinstance(x, jax.tree_util.PyTreeDef):  # it names classes, and the program is flat
            return None
        if type(x).__module__.startswith("jax.") and isinstance(getattr(x, "params", None), dict):
            return [type(x).__name__, self._of(sorted(x.params.items()))]  # JAX 0.12's operations
        if _is_a_librarys(function := getattr(x, "callback_func", x)):  # HiGHS, or a generator
            return [function.__module__, function.__qualname__, __version__]
        if (callable(x) and not isinstance(x, Mesh | AbstractMesh)) or " at 0x" in repr(x):
            self.calls_python = True
            return None
        return repr(x)

    def _constant(self, x: Any) -> str:
        if isinstance(x, jax.Ref):  # its value can change without a new trace
            self.calls_python = True
            return "ref"
        return array_digest(x)

    def _equations(self, jaxpr: Jaxpr, constants: list[str]) -> str:
        numbers: dict[Any, int] = {}

        def declared(variables: list) -> list:
            numbers.update({variable: len(numbers) + i for i, variable in enumerate(variables)})
            return [(str(variable.aval.dtype), variable.aval.shape) for variable in variables]

        def read(atoms: list) -> list:
            return [
                (str(x.aval), array_digest(x.val)) if isinstance(x, Literal) else numbers[x]
                for x in atoms
            ]

        lines: list = [constants, declared([*jaxpr.constvars, *jaxpr.invars])]
        for step in jaxpr.eqns:
            self.has_own_derivatives |= _has_a_users_rule(step)
            settings = [(k, self._of(x)) for k, x in sorted(step.params.items()) if k not in _IDLE]
            if step.primitive.name.startswith("random_"):
                with step.ctx.manager:
                    settings.append(("partitionable", jax.threefry_partitionable.value))
            lines.append((step.primitive.name, settings, read(step.invars), declared(step.outvars)))
        return hashlib.sha256(repr([lines, read(jaxpr.outvars)]).encode()).hexdigest()


def _has_a_users_rule(step: JaxprEqn) -> bool:
    """Whether it is a call with a rule for its derivative that may not be ours or JAX's."""
    if step.primitive.name != "custom_jvp_call":
        return step.primitive.name.startswith("custom_vjp")
    file = step.params["jvp_jaxpr_fun"].debug_info.func_filename or ""
    # `defjvps` wraps anyone's rules in a function of JAX's.
    return not file.startswith(_LIBRARY_FOLDERS) or file.endswith("custom_derivatives.py")


def _is_a_librarys(x: object) -> bool:
    """Whether this is a function of ours or of JAX's, which changes only with their versions."""
    is_plain = isinstance(x, FunctionType) and x.__qualname__ == x.__name__ and not x.__closure__
    return is_plain and x.__code__.co_filename.startswith(_LIBRARY_FOLDERS)  # type: ignore[attr-defined]


def used_inputs(program: Jaxpr | ClosedJaxpr) -> list[bool]:
    """For each input, whether anything reads it. Passing it on to a loop or a call is no use."""
    known: dict[int, list[bool]] = {}

    def of_program(inner: Jaxpr | ClosedJaxpr) -> list[bool]:
        if id(inner) not in known:
            jaxpr = _open(inner)
            atoms = list(jaxpr.outvars)
            for step in jaxpr.eqns:
                atoms += [x for x, used in zip(step.invars, of_step(step), strict=True) if used]
            read = {x for x in atoms if not isinstance(x, Literal)}
            known[id(inner)] = [variable in read for variable in jaxpr.invars]
        return known[id(inner)]

    def of_step(step: JaxprEqn) -> list[bool]:
        name, settings = step.primitive.name, step.params
        if name in ("jit", "scan"):
            return of_program(settings["jaxpr"])
        if name == "cond":
            return [True, *map(any, zip(*map(of_program, settings["branches"]), strict=True))]
        constants: list[bool] = []
        if name == "while":
            for part in ("cond", "body"):
                constants += of_program(settings[f"{part}_jaxpr"])[: settings[f"{part}_nconsts"]]
        return constants + [True] * (len(step.invars) - len(constants))

    return of_program(program)


def _open(program: Any) -> Jaxpr:
    return getattr(program, "jaxpr", program)
