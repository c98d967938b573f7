"""Timing, and the tables that report it."""

import time
from collections.abc import Callable, Sequence
from typing import Any

import jax

from jaxmpp.sweeps import programs


def forget_programs() -> None:
    """So that the next sweep traces and compiles, as in a new process."""
    programs._programs.clear()
    programs._executables.clear()
    jax.clear_caches()


def seconds(function: Callable[[], Any]) -> float:
    began = time.perf_counter()
    jax.block_until_ready(function())
    return time.perf_counter() - began


def _turn(function: Callable[[], Any]) -> float:
    """A quick function is called again and again, or it would be timed on its rival's caches."""
    taken = [seconds(function)]
    while sum(taken) < 0.1:
        taken.append(seconds(function))
    return min(taken)


def race(*functions: Callable[[], Any], rounds: int = 3) -> list[float]:
    """Each function's best time. They take turns, so a busy spell on the machine slows them all."""
    taken = [[_turn(function) for function in functions] for _ in range(rounds)]
    return [min(column) for column in zip(*taken, strict=True)]


def first_and_best(function: Callable[[], Any]) -> tuple[float, float]:
    """The first call, which compiles, and the best of the next ones."""
    return seconds(function), race(function)[0]


def duration(time: float) -> str:
    unit, scale = next(
        (pair for pair in (("s", 1), ("ms", 1e-3), ("µs", 1e-6)) if time >= pair[1]), ("ns", 1e-9)
    )
    return f"{time / scale:.{3 if time / scale < 999 else 4}g} {unit}"


def times(ratio: float) -> str:
    return f"{ratio:.{0 if ratio >= 20 else 1 if ratio >= 2 else 2}f}×"


def table(title: str, *columns: str) -> None:
    print(f"\n### {title}\n")
    row(columns)
    row(["---"] * len(columns))


def row(cells: Sequence[Any]) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)
