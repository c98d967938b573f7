import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxmpp as mp
from experiments.benchmarks.families import draw
from tests.cases import JUDGE, tables
from tests.reference import lp

STEP = 1e-6


def central(function, point, direction):
    above, below = (
        function(*(x + sign * STEP * d for x, d in zip(point, direction, strict=True)))
        for sign in (1, -1)
    )
    return (np.asarray(above) - np.asarray(below)) / (2 * STEP)


def directions(point, seed, distributions=(0,)):
    """A random direction, along which the arguments at these places still sum to one."""
    rng = np.random.default_rng(seed)
    drawn = [rng.normal(size=np.shape(x)) for x in point]
    for place in distributions:
        drawn[place] = point[place] * (
            drawn[place] - (point[place] * drawn[place]).sum(-1, keepdims=True)
        )
    return drawn


def test_the_judges_derivatives():
    _, receiver, sender = JUDGE

    def value(guilt, sender):
        return mp.solve(jnp.stack([1 - guilt, guilt]), receiver, sender).value

    along_prior, in_sender = jax.grad(value, (0, 1))(0.3, sender)
    assert along_prior == pytest.approx(2, abs=1e-3)
    np.testing.assert_allclose(in_sender, [[0.4, 0.3], [0, 0.3]], atol=1e-4)


@pytest.mark.parametrize("kind", ["plain", "ball", "box"])
def test_value_and_scheme_against_finite_differences_of_highs(kind, x64):
    def ours(prior, receiver, sender, size):
        robust = {
            "plain": None,
            "ball": mp.L1Ball(size),
            "box": mp.Intervals(prior * (1 - size), prior * (1 + size)),
        }
        found = mp.solve(prior, receiver, sender, robust=robust[kind])
        return jnp.append(found.scheme, found.value)

    def highs(prior, receiver, sender, size):
        sets = {
            "plain": {},
            "ball": {"radius": size},
            "box": {"box": (prior * (1 - size), prior * (1 + size))},
        }
        value, scheme = lp.optimum(prior, receiver, sender, **sets[kind])
        return np.append(scheme, value)

    points = (*draw("uniform", 12, 4, 3), np.full(12, 0.05))
    tangents = tuple(directions(points, 0))

    @jax.jit
    @jax.vmap
    def both_modes(point, tangent):
        jacobians = jax.jacrev(ours, (0, 1, 2, 3))(*point)
        backwards = sum(
            j.reshape(13, -1) @ jnp.ravel(t) for j, t in zip(jacobians, tangent, strict=True)
        )
        return jax.jvp(ours, point, tangent)[1], backwards

    expected = [central(highs, [x[i] for x in points], [t[i] for t in tangents]) for i in range(12)]
    assert np.abs(expected)[:, :-1].max() > 0.1
    for found in both_modes(points, tangents):
        np.testing.assert_allclose(found, expected, atol=1e-4, rtol=1e-3)


def test_gradients_are_finite_with_an_unused_action_and_an_empty_outcome():
    point = (
        jnp.array([0.7, 0.3, 0]),
        jnp.array([[1.0, 0, -5], [0, 1, -5], [0, 1, -5]]),
        jnp.tile(jnp.arange(3.0), (3, 1)),
    )
    of_value, of_scheme = jax.jit(jax.jacrev(lambda *x: mp.solve(*x)[1::-1], (0, 1, 2)))(*point)
    assert all(np.isfinite(x).all() for x in (*of_value, *of_scheme))
    assert of_value[0][2] == pytest.approx(2, abs=1e-3)  # the empty outcome would count as guilt


def test_smoothing_gives_the_scheme_a_gradient_at_a_bounded_cost(x64):
    solver = mp.ProjectedGradient(smoothing=0.2)
    points = tuple(draw("uniform", 12, 4, 3))
    solve = jax.jit(jax.vmap(lambda *x: mp.solve(*x, solver=solver)))
    found = solve(*points)
    loss = np.array([lp.optimum(*x)[0] for x in zip(*points, strict=True)]) - found.value
    assert found.converged.all()
    assert 1e-4 < loss.max() <= 0.1
    assert np.all(loss <= found.gap + 1e-9)

    tangents = [1e2 * t for t in directions(points, 1)]
    ours = jax.jvp(lambda *x: solve(*x).scheme, points, tuple(tangents))[1]
    np.testing.assert_allclose(
        ours / 1e2,
        central(lambda *x: solve(*x).scheme, points, tangents) / 1e2,
        atol=2e-3,
        rtol=2e-3,
    )
    in_sender = jax.jvp(
        lambda sender: solve(*points[:2], sender).scheme, points[2:], (tangents[2],)
    )[1]
    assert abs(in_sender).max() > 10


def test_memory_does_not_grow_with_the_steps():
    def memory(steps):
        solver = mp.ProjectedGradient(steps, polish=False)
        gradient = jax.jit(jax.grad(lambda prior: mp.solve(prior, *JUDGE[1:], solver=solver).value))
        return gradient.lower(JUDGE[0]).compile().memory_analysis().temp_size_in_bytes

    assert memory(64 * 10_000) == memory(64 * 10)


def test_the_gradient_of_a_plan_passes_through_every_step(x64):
    point = tables(mp.make("random_tabular", horizon=3, states=2))
    gradients = jax.jit(
        jax.grad(lambda *x: mp.plan(mp.tabular(*x, [1, 0])).value[0, 0], (0, 1, 2, 3))
    )(*point)
    for place, direction in enumerate(directions(point, 2, (0, 3))):
        alone = [direction if other == place else 0 for other in range(4)]
        expected = central(lambda *x: lp.backward_induction(*x)[0, 0], point, alone)
        assert abs(expected) > 1e-3
        assert (gradients[place] * direction).sum() == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("twice", [jax.hessian, lambda f: jax.grad(jax.grad(f))])
def test_second_derivatives_pass_through_plan(twice):
    def convicted_innocents(guilt):  # guilt / (1 - guilt)
        tables = np.eye(2)[None], [[[0, 1], [0, 1]]], np.ones((1, 2, 2, 1)), [1.0]
        env = mp.tabular(jnp.stack([1 - guilt, guilt]), *tables, horizon=2)
        return mp.plan(env).policy[0, 0, 0, 1]

    assert twice(convicted_innocents)(0.3) == pytest.approx(2 / 0.7**3, rel=1e-4)
