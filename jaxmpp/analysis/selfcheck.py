"""Checks and times the product on the device at hand, with only its core dependencies."""

import contextlib
import tempfile
import time
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
import xarray as xr

from jaxmpp.core import checks
from jaxmpp.core.workarounds import options as compiler
from jaxmpp.envs.registry import make
from jaxmpp.learners.op4 import OP4
from jaxmpp.planning.evaluate import evaluate
from jaxmpp.planning.optimal import plan
from jaxmpp.solvers.methods import ExactLP, Pivoting, ProjectedGradient
from jaxmpp.solvers.solve import solve
from jaxmpp.sweeps import sizing
from jaxmpp.sweeps.devices import Machine
from jaxmpp.sweeps.results import load
from jaxmpp.sweeps.sweep import sweep

Line = tuple[str, bool | None]  # with whether it passed, or None for a figure alone
_LAST_START, _SECONDS_EACH = 400, 3  # no timing starts later, so that all ends within 8 minutes
_LOOPS_ON_DEVICE = {"xla_gpu_enable_command_buffer": "FUSION,CUBLAS,CUSTOM_CALL,CONDITIONAL,WHILE"}


def self_check(require_gpu: bool, seeds: int | None, full: bool = False) -> Iterator[Line]:
    """Lines to print. On a GPU, or with `full`, the table of timings follows the checks."""
    began, machine = time.monotonic(), Machine.here()
    if require_gpu:
        machine.require_gpu()
    is_cpu = machine.platform == "cpu"
    seeds = checks.whole_number("seeds", (16 if is_cpu else 1024) if seeds is None else seeds)
    yield f"{machine.devices} {machine.kind} device(s), JAX {jax.__version__}", None
    yield from _solvers(64 * seeds)
    yield from _learning(seeds)
    for name, measure in _timings(is_cpu) if full or not is_cpu else ():
        text, passed = measure() if time.monotonic() - began < _LAST_START else ("no time", None)
        yield f"{name}: {text}", passed


def _timed(function: Callable, *arguments: Any, **keywords: Any) -> tuple[Any, float]:
    began = time.perf_counter()
    result = jax.block_until_ready(function(*arguments, **keywords))
    return result, time.perf_counter() - began


def _solvers(count: int) -> Iterator[Line]:
    rng = np.random.default_rng(0)
    problems = jax.device_put((rng.dirichlet(np.ones(8), count), *rng.random((2, count, 8, 4))))
    exact = jax.vmap(lambda *x: solve(*x, solver=ExactLP()).value)(*(x[:64] for x in problems))
    for solver in (ProjectedGradient(), Pivoting()):
        batched = jax.jit(jax.vmap(lambda *tables, solver=solver: solve(*tables, solver=solver)))
        (found, first), (_, again) = _timed(batched, *problems), _timed(batched, *problems)
        error = max(float(abs(found.value[:64] - exact).max()), float(found.gap.max()))
        name = f"{type(solver).__name__} at 8×4"
        timing = f"{again / count * 1e6:.3g} µs each, first call {first:.1f} s"
        yield f"{name}: within {error:.0e} of HiGHS, {timing}", error <= 1e-4

    env = make("random_tabular")
    error = abs(evaluate(env, plan(env).policy).value - plan(env, solver=ExactLP()).value).max()
    yield f"plan and evaluate: within {error:.0e} of HiGHS", bool(error <= 1e-4)
    slope = jax.grad(lambda p: solve([1 - p, p], [[1, 0], [0, 1]], [[0, 1], [0, 1]]).value)(0.3)
    yield f"the judge's gradient: {slope:.4f}, and in theory 2", bool(abs(slope - 2) <= 1e-3)


def _learning(seeds: int) -> Iterator[Line]:
    small, scheduled = make("random_tabular"), OP4(replan_growth=0.02)
    for name, env, learner, episodes in (
        ("tabular OP4", small, OP4(), 3000),
        ("tabular OP4 on a schedule", small, scheduled, 100_000),
        ("contextual OP4 on a schedule", make("contextual"), scheduled, 10_000),
    ):
        results = sweep(env, learner, seeds=seeds, episodes=episodes, progress=False)
        regret = results.regret.mean("seed").squeeze()
        growth = float(np.log10(regret[-1] / regret.sel(episode=episodes // 10, method="nearest")))
        text, passed = _persuasiveness(results)
        yield f"{name}, {seeds:,} seeds: exponent {growth:.2f}, {text}", passed and 0 < growth < 0.8

    with tempfile.TemporaryDirectory() as folder:
        settings: dict[str, Any] = {"seeds": seeds, "progress": False}
        sweep(small, OP4(), episodes=100, out=folder, **settings)
        sweep(small, OP4(), episodes=200, out=folder, **settings)
        is_same = load(folder).equals(sweep(small, OP4(), episodes=200, **settings))
    yield "a saved and extended sweep equals an unbroken one", is_same


def _persuasiveness(results: xr.Dataset) -> tuple[str, bool]:
    """At most `delta` of the seeds may violate, give or take chance."""
    share, delta = float((results.violations[..., -1] > 0).mean()), 0.05
    allowed = delta + 3 * (delta / results.sizes["seed"]) ** 0.5
    return f"{share:.1%} of seeds violate", share <= allowed and not results.failures.any()


def _timings(is_cpu: bool) -> Iterator[tuple[str, Callable[[], Line]]]:
    """The most telling first: the table of sizes, then the settings that matter."""
    few, some, many = (16, 64, 256) if is_cpu else (64, 1024, 100_000)

    def row(name: str, seeds: int, change: str = "", **settings: Any) -> tuple[str, Callable]:
        title = f"{name}, {seeds:,} seeds" + f", {change}" * bool(change)
        return title, lambda: _speed(name, seeds, **settings)

    yield from (row("random_tabular", seeds) for seeds in (few, some, many))
    yield from (row("linear", seeds) for seeds in (few, some, many))
    yield row("random_tabular", many, "on a schedule", learner=OP4(replan_growth=0.02))
    for seeds in () if is_cpu else (few, many):
        yield row("random_tabular", seeds, "loops in command buffers", options=_LOOPS_ON_DEVICE)
    for size in (few, some // 2) if is_cpu else (2**13, 2**17):
        yield row("random_tabular", many, f"blocks of {size:,}", size=size)
    yield row("random_tabular", many, "pivoting", learner=OP4(solver=Pivoting()))
    yield from (row(name, some) for name in ("contextual", "continuous_state"))


def _speed(name: str, seeds: int, learner: Any = None, options: Any = (), size: int = 0) -> Line:
    """The rate leaves out what a sweep of one episode costs."""
    if not compiler.are_known(*dict(options).items()):
        return "this JAX does not offer that", None

    def run(episodes: int) -> tuple[xr.Dataset, float]:
        arguments = make(name), learner or OP4()
        return _timed(sweep, *arguments, seeds=seeds, episodes=episodes, progress=False)

    with contextlib.ExitStack() as stack:
        stack.enter_context(_changed(compiler.on_trial, dict(options)))
        stack.enter_context(_changed(sizing.chosen, {"size": size} if size else {}))
        (_, first), (_, fixed), episodes, seconds = run(1), run(1), 1, 0.0
        while seconds < _SECONDS_EACH and episodes < 10**7:
            episodes *= 10 if seconds < _SECONDS_EACH / 5 else 3
            results, whole = run(episodes)
            seconds = whole - fixed
    text, passed = _persuasiveness(results)
    rate = f"{seeds * (episodes - 1) / seconds:,.0f} episodes/s over {episodes:,}"
    return f"{rate}, {fixed:.2f} s besides, first call {first:.1f} s, {text}", passed


@contextlib.contextmanager
def _changed(settings: dict[str, Any], changes: dict[str, Any]) -> Iterator[None]:
    settings.update(changes)
    try:
        yield
    finally:
        for name in changes:
            del settings[name]
