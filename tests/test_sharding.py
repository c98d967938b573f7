"""JAX's own ways of using several devices. The checks run in a process that has two."""

import os
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import NamedSharding, PartitionSpec

import jaxmpp as mp
from tests import cases
from tests.learners import Gambler

RECEIVER, SENDER = np.eye(2), np.array([[0.0, 1], [0, 1]])


def solved(guilt):
    return mp.solve(jnp.stack([1 - guilt, guilt]), RECEIVER, SENDER).value


def court(guilt, horizon):
    tables = RECEIVER[None], SENDER[None], np.ones((1, 2, 2, 1)), [1.0]
    return mp.tabular(jnp.stack([1 - guilt, guilt]), *tables, horizon=horizon)


def planned(guilt):
    env = court(guilt, 2)
    return mp.evaluate(env, mp.plan(env).policy).value[0, 0]


def check_two_devices():
    mesh, split = jax.make_mesh((2,), ("runs",)), PartitionSpec("runs")
    guilt, env = np.linspace(0.1, 0.4, 16, dtype=np.float32), cases.judge_with_reputation()

    def ran(guilt):
        key = jax.random.key((1000 * guilt).astype(int))
        rolled = mp.rollout(env, env.public.revelation(), key).reward.sum()
        runs = (mp.run(env, learner, key, 20) for learner in (mp.OP4(), Gambler()))
        return rolled + sum(run.reward[-1] for run in runs)

    for function, expected in (
        (solved, 2 * guilt),
        (jax.grad(lambda x: solved(x) ** 2), 8 * guilt),
        (planned, 4 * guilt),
        (lambda x: mp.plan_discounted(court(x, 1), 0.5).value[0], 4 * guilt),
        (ran, jax.vmap(ran)(guilt)),
    ):
        sharded, batched = jax.device_put(guilt, NamedSharding(mesh, split)), jax.vmap(function)
        by_hand = jax.jit(jax.shard_map(batched, mesh=mesh, in_specs=split, out_specs=split))
        np.testing.assert_allclose(by_hand(sharded), expected, rtol=1e-4)
        with jax.set_mesh(mesh):
            found = jax.jit(batched)(sharded)
        np.testing.assert_allclose(found, expected, rtol=1e-4)
        assert found.sharding.spec == split
    np.testing.assert_allclose(jax.vmap(solved)(sharded), 2 * guilt, rtol=1e-4)
    np.testing.assert_allclose(jax.jit(jax.vmap(planned))(sharded), 4 * guilt, rtol=1e-4)


@pytest.mark.slow
def test_shard_map_and_explicit_meshes_give_one_devices_results():
    program = "from tests.test_sharding import *; check_two_devices()"
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "2", "JAX_PLATFORMS": "cpu"}
    root = Path(__file__).parents[1]
    subprocess.run([sys.executable, "-c", program], env=environment, cwd=root, check=True)
