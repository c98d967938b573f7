"""What surrounds a solver: users' own ones, tiles, and what the compiler may do to them."""

import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxmpp as mp
from experiments.benchmarks.families import mixed, robust_sets, solve_all, uneven
from jaxmpp.core.workarounds.grid import Grid
from jaxmpp.core.workarounds.tiles import tile_size, tiled
from jaxmpp.solvers.methods import Knapsack
from tests.cases import JUDGE
from tests.hlo import overwritten_operands
from tests.reference import exact, lp

ROOT = Path(__file__).parents[1]


@mp.pytree
class Wishful:
    """Recommends what the sender likes, and claims that this is certified."""

    price: float = 0.0

    def improve(self, program, best, effort):
        scheme = jax.nn.one_hot(program.gain.argmax(1), program.gain.shape[1], axis=1)
        prices = best.prices + self.price
        return best._replace(scheme=scheme, prices=prices, value=best.bound, steps=best.steps + 7)


def test_a_users_solver_is_repaired_and_certified():
    found = mp.solve(*JUDGE, solver=Wishful())
    np.testing.assert_allclose(found.scheme, [[4 / 7, 3 / 7], [0, 1]], atol=1e-6)
    assert (found.converged, found.steps, found.pivots) == (False, 7, 0)
    assert found.gap == pytest.approx(0.4)


def test_a_solver_must_be_a_pytree():
    class Plain:
        improve = Wishful.improve

    with pytest.raises(TypeError, match=r"Plain must be a pytree"):
        mp.solve(*JUDGE, solver=Plain())


@mp.pytree
class Doubt:
    """Each probability may be off by this share of itself."""

    share: float

    def checked(self, **axes):
        return self

    def constraints(self, prior, advantage):
        return prior, advantage - self.share * abs(advantage)


def test_a_users_robust_set():
    assert mp.solve(*JUDGE, robust=Doubt(0.2)).value == pytest.approx(0.3 + 0.3 * 0.8 / 1.2)


def test_a_solution_reports_its_steps_and_pivots():
    assert mp.solve(*JUDGE)[-2:] == (0, 0)
    assert mp.solve(*JUDGE, solver=mp.Pivoting(9))[-2:] == (0, 1)
    found = mp.solve(*JUDGE, solver=mp.ProjectedGradient(5, polish=False))
    assert (found.steps, found.pivots) == (5, 0)


def test_two_actions_are_solved_in_closed_form():
    problems = [np.concatenate(x) for x in zip(mixed(120, 6, 2), uneven(120, 6, 2), strict=True)]
    found = solve_all(problems, {}, Knapsack())
    assert found.converged.all()
    for verdict in exact.verdicts(problems, found.scheme):
        assert verdict.loss <= 2e-4 * verdict.stakes + 1e-12
        assert verdict.disobedience <= 4e-6


def test_two_actions_are_pivoted_where_both_constraints_bind():
    problems = mixed(240, 6, 2)
    sets = robust_sets("intervals", problems[0])
    found = solve_all(problems, sets, mp.ProjectedGradient())
    assert 0 < (found.pivots > 0).mean() < 0.5
    assert max(abs(x.loss) for x in exact.verdicts(problems, found.scheme, sets)) <= 1e-4


@pytest.mark.parametrize("axes", [(0, 0), (0, -1), (-1, 0), (-1, -1)])
def test_tiles_cover_a_batch_that_they_do_not_divide(axes):
    def kernel(x):
        return x[::-1] + x.sum(0)

    def one(x):
        return tiled(kernel, (x,), 2**18 // 40, x)

    x = np.random.default_rng(0).integers(99, size=(53, 3, 37), dtype=np.int32)
    x = {(0, 0): x.swapaxes(1, 2), (-1, -1): x.swapaxes(0, 1)}.get(axes, x)
    found, expected = (jax.vmap(jax.vmap(f, axes[1]), axes[0])(x) for f in (one, kernel))
    np.testing.assert_array_equal(found, expected)


def test_an_accelerators_tiles_are_balanced():
    steps_and_states, seeds, bytes_each = 20, 32_768, 2100
    grid = Grid.of(steps_and_states, seeds, tile_size(bytes_each, is_cpu=False))
    assert grid.height * grid.width * bytes_each <= 1.5 * 2**28
    assert grid.tiles * grid.height * grid.width == steps_and_states * seeds


def test_op4_stays_persuasive_if_division_is_a_product_with_a_reciprocal():
    command = [sys.executable, "-m", "tests.reciprocals"]
    printed = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout
    inexact, violations = map(float, printed.split())
    assert inexact > 50
    assert violations == 0


def test_the_detector_finds_an_operand_that_is_read_in_two_orders():
    class Compiled(str):
        as_text = str.__str__

    program = """
      %scores = f32[8,4]{1,0} parameter(0)
      %others = f32[8,4]{1,0} parameter(1)
      %flat = f32[32]{0} bitcast(%SOURCE)
      ROOT %product = f32[8,4]{1,0} fusion(%scores, %flat), kind=kLoop, calls=%fused
    """
    found = overwritten_operands(Compiled(program.replace("SOURCE", "scores")))
    assert found == [("product", "scores", "f32[8,4]")]
    assert not overwritten_operands(Compiled(program.replace("SOURCE", "others")))


def test_one_problem_on_a_ball_outside_a_batch():
    """At this size JAX 0.10 can overwrite the ranking of outcomes while it is still in use."""
    problems = list(zip(*mixed(16, 8, 4), strict=True))
    solve = jax.jit(lambda *x: mp.solve(*x, robust=mp.L1Ball(0.1), solver=mp.Pivoting()))
    compiled = solve.lower(*problems[0]).compile()
    assert " fusion(" in compiled.as_text()
    assert not overwritten_operands(compiled)
    for problem in problems:
        best, _ = lp.optimum(*problem, radius=0.1)
        assert compiled(*problem).value == pytest.approx(best, abs=1e-4)
