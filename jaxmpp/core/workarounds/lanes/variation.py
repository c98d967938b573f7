"""Which values of a traced program differ within a batch."""

from collections.abc import Sequence
from typing import NamedTuple

from jax.extend.core import ClosedJaxpr, JaxprEqn, Literal

from jaxmpp.core.workarounds.lanes.boundary import USER_CALL

Flags = Sequence[bool]


def is_our_call(equation: JaxprEqn) -> bool:
    return equation.primitive.name == "jit" and equation.params["name"] != USER_CALL


class Loop(NamedTuple):
    """Which of a loop's arguments vary within the batch, once it is under way."""

    arguments: list[bool]
    first: int  # the place of the carry among them
    carried: list[bool]

    @classmethod
    def of(cls, equation: JaxprEqn, flags: Flags) -> "Loop | None":
        """None if the lanes would stop at different times."""
        p, flags = equation.params, list(flags)
        if equation.primitive.name == "scan":
            body, skipped = p["jaxpr"], 0
            # Told by their ranks, since JAX's releases name the counts differently.
            first = _unstacked(equation.invars, body.jaxpr.invars)
            first -= (count := _unstacked(equation.outvars, body.jaxpr.outvars))
        else:
            body, skipped = p["body_jaxpr"], p["cond_nconsts"]
            first, count = skipped + p["body_nconsts"], len(equation.outvars)
        while True:
            carried = flags[first : first + count]
            later = [
                a or b
                for a, b in zip(carried, varying_results(body, flags[skipped:]), strict=False)
            ]
            if later == carried:
                break
            flags[first : first + count] = later
        if "cond_jaxpr" in p and varying_results(p["cond_jaxpr"], flags[:skipped] + carried)[0]:
            return None
        return cls(flags, first, carried)


def _unstacked(outside: Sequence, inside: Sequence) -> int:
    return sum(a.aval.shape == b.aval.shape for a, b in zip(outside, inside, strict=True))


def varying_in_any(branches: Sequence, flags: Flags) -> list[bool]:
    return list(map(any, zip(*(varying_results(x, flags) for x in branches), strict=True)))


def varying_results(closed: ClosedJaxpr, flags: Flags) -> list[bool]:
    """Which results of a program vary, given which of its arguments do."""
    varying = {x for x, flag in zip(closed.jaxpr.invars, flags, strict=True) if flag}

    def read(atoms: Sequence) -> list[bool]:
        return [not isinstance(x, Literal) and x in varying for x in atoms]

    for equation in closed.jaxpr.eqns:
        name, given = equation.primitive.name, read(equation.invars)
        if not any(given) or name == "anywhere":
            continue
        results = [True] * len(equation.outvars)
        if is_our_call(equation):
            results = varying_results(equation.params["jaxpr"], given)
        elif name == "cond" and not given[0]:
            results = varying_in_any(equation.params["branches"], given[1:])
        elif name in ("scan", "while") and (loop := Loop.of(equation, given)):
            stacked = (
                varying_results(equation.params["jaxpr"], loop.arguments) if name == "scan" else []
            )
            results = loop.carried + stacked[len(loop.carried) :]
        varying.update(x for x, flag in zip(equation.outvars, results, strict=True) if flag)
    return read(closed.jaxpr.outvars)
