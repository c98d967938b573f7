"""Several devices, and several worker processes."""

import contextlib
import dataclasses
import functools
import os
import pickle
import re
import signal
import subprocess
import sys
import time
import types
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr

import jaxmpp as mp
from jaxmpp.sweeps import quotas, shipping
from jaxmpp.sweeps.cluster import Cluster
from tests import cases
from tests.learners import Gambler
from tests.test_edits import learners_with
from tests.test_storage import gamble

ROOT = Path(__file__).parents[1]
pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings(
        "ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning"
    ),
]


def test_four_devices_match_one_with_a_seed_count_that_does_not_divide(tmp_path):
    program = (
        "import jax, jaxmpp as mp; from tests.cases import judge_with_reputation as env\n"
        "assert jax.device_count() == 4\n"
        f"mp.sweep(env(), mp.OP4(), seeds=13, episodes=3000, out={str(tmp_path)!r}, save_every=1)"
    )
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "4", "JAX_PLATFORMS": "cpu"}
    subprocess.run([sys.executable, "-c", program], env=environment, cwd=ROOT, check=True)
    local = mp.sweep(cases.judge_with_reputation(), mp.OP4(), seeds=13, episodes=3000)
    assert mp.load(tmp_path).reward.equals(local.reward)
    xr.testing.assert_allclose(mp.load(tmp_path).regret, local.regret, rtol=1e-4)


@contextlib.contextmanager
def local_client():
    distributed = pytest.importorskip("distributed")
    local = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0", "dashboard": False},
    }
    platforms = jax.config.values["jax_platforms"]
    with (
        distributed.LocalCluster(n_workers=0, threads_per_worker=1, **local) as cluster,
        distributed.Client(cluster) as client,
    ):
        try:
            yield client
        finally:
            jax.config.update("jax_platforms", platforms)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """A client, and the processes of its two workers."""
    with local_client() as client:
        command = [sys.executable, "-m", "distributed.cli.dask_worker", client.scheduler.address]
        command += ["--no-nanny", "--no-dashboard", "--nthreads=1", "--host=127.0.0.1"]
        command += ["--dashboard-address=127.0.0.1:0"]
        command += [f"--local-directory={tmp_path_factory.mktemp('dask')}"]
        workers = [subprocess.Popen(command, cwd=ROOT, stderr=subprocess.DEVNULL) for _ in range(2)]
        try:
            client.wait_for_workers(2, timeout=120)
            yield client, workers
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()


def test_workers_run_a_notebooks_code_as_it_is_now(cluster, monkeypatch):
    monkeypatch.setitem(sys.modules, "util", types.ModuleType("util"))
    sys.modules["util"].__file__ = "util.py"  # which no worker has
    for x, regret in ((0.1, 23), (0.4, 2)):
        results = mp.sweep(
            mp.make("judge"),
            learners_with(x)["module"],
            metrics={"lies": lambda env, plan, episode: plan.policy[0, 0, 0, 1]},
            seeds=2,
            episodes=100,
            client=cluster[0],
        ).sel(episode=100)
        np.testing.assert_allclose(results.regret, regret, rtol=1e-4)
        np.testing.assert_allclose(results.lies, 100 * x, rtol=1e-4)


def test_a_class_is_the_same_pytree_on_a_worker_however_it_was_registered(cluster):
    struct, tree_util = pytest.importorskip("flax.struct"), jax.tree_util

    class Plain:
        def __init__(self, x, size):
            self.x, self.size = x, size

    class ByFunctions(Plain): ...

    tree_util.register_pytree_node(
        ByFunctions, lambda node: ([node.x], node.size), lambda size, x: ByFunctions(*x, size)
    )

    @functools.partial(tree_util.register_dataclass, data_fields=["x"], meta_fields=["size"])
    class ByFields(Plain): ...

    @tree_util.register_pytree_with_keys_class
    class ByMethods(Plain):
        def tree_flatten_with_keys(self):
            return [(tree_util.GetAttrKey("x"), self.x)], self.size

        @classmethod
        def tree_unflatten(cls, size, x):
            return cls(*x, size)

    @dataclasses.dataclass
    class Dropping:
        x: float
        size: int
        note: str = ""

    tree_util.register_dataclass(Dropping, ["x"], ["size"], ["note"])

    @tree_util.register_static
    @dataclasses.dataclass(frozen=True)
    class Static:
        x: float
        size: int

    class Node(struct.PyTreeNode):
        x: float
        size: int = struct.field(pytree_node=False)

    class Child(Node):
        y: float = 3.0

    class Named(NamedTuple):
        x: float
        size: int

    def described(parcel):
        tree = jax.tree.map(lambda x: x + 1, shipping.unpacked(parcel))
        # A class that is sent by value loses its qualified name.
        return re.sub(r"\w+\.<locals>\.", "", str(jax.tree.flatten_with_path(tree)))

    kinds = (ByFunctions, ByFields, ByMethods, Dropping, Static, Node, Child, Named)
    parcel = shipping.packed([kind(1.0, 2) for kind in kinds])
    assert cluster[0].submit(described, parcel).result() == described(parcel)


def test_a_flax_learner_keeps_its_static_fields_and_its_states_on_a_worker(cluster):
    @functools.partial(jax.tree_util.register_dataclass, data_fields=["won"], meta_fields=["size"])
    @dataclasses.dataclass
    class State:
        won: jax.Array
        size: int

    struct = pytest.importorskip("flax.struct")

    @struct.dataclass
    class Learner:
        boldness: float = 0.4
        size: int = struct.field(pytree_node=False, default=3)

        def init(self, view):
            return State(jnp.zeros(self.size), self.size)

        def plan(self, view, state, key, context):
            won = state.won.reshape(state.size)[0]
            return state, Gambler(self.boldness).plan(view, won, key, context)[1]

        def update(self, view, state, episodes):
            return State(Gambler().update(view, state.won, episodes), state.size)

    results = gamble(None, Learner(), seeds=2, client=cluster[0])
    np.testing.assert_array_equal(results.reward, gamble(seeds=2).reward)


def test_a_worker_that_computes_something_else_or_has_no_gpu_is_named(cluster, monkeypatch):
    @mp.pytree
    class Local(Gambler):
        def init(self, view):
            return jnp.float32(os.getpid())

    with pytest.raises(ValueError, match=r"On the worker tcp.*Local computes something other"):
        gamble(None, Local(), seeds=2, client=cluster[0])
    if jax.default_backend() == "cpu":
        with pytest.raises(ValueError, match="no GPU on the worker tcp"):
            gamble(client=cluster[0], require_gpu=True)


def test_state_stays_on_the_workers_and_a_lost_one_changes_no_result(cluster, monkeypatch):
    (client, workers), submit, exchanges = cluster, Cluster.submit, []

    by_pid, pids = {worker.pid: worker for worker in workers}, client.run(os.getpid)

    def watched(pool, job, order):
        # Kill the very worker that holds this unfinished block, so that state is surely lost.
        if order.task is None and sum(sent.task is None for sent, _ in exchanges) == 7:
            victim = by_pid[pids[pool._homes[order.block]]]
            victim.kill()
            victim.wait()
        exchanges.append((order, submit(pool, job, order)))
        return exchanges[-1][1]

    monkeypatch.setattr(Cluster, "submit", watched)
    monkeypatch.setattr(Cluster, "slice_seconds", 0.02)
    size = {"seeds": 128, "episodes": 100_000}
    results = gamble(client=client, save_every=1e9, **size)
    assert [worker.poll() for worker in workers].count(-signal.SIGKILL) == 1
    assert results.equals(gamble(**size))
    reports = [(order, future.result()) for order, future in exchanges]
    assert any(report is None for _, report in reports)
    between_saves = [x for x in reports if not x[0].task and x[1] and x[1].reached < 100_000]
    assert max(len(pickle.dumps(exchange)) for exchange in between_saves) < 1000


def test_a_sweep_waits_aloud_for_an_adaptive_cluster_and_for_a_killed_workers_successor(
    monkeypatch, capsys
):
    submit, orders, said = Cluster.submit, [], []

    def watched(pool, job, order):
        orders.append(order)
        if len(orders) != 2:
            return submit(pool, job, order)
        said.append(capsys.readouterr().err)
        (nanny,) = client.cluster.workers.values()
        os.kill(nanny.pid, signal.SIGKILL)
        while pool._homes[order.block] in client.nthreads():
            time.sleep(0.01)
        pool._refresh()  # the order now reaches a cluster that has no worker
        return submit(pool, job, order)

    monkeypatch.setattr(Cluster, "submit", watched)
    monkeypatch.setattr(Cluster, "slice_seconds", 0.02)
    with local_client() as client:
        client.cluster.adapt(minimum=0, maximum=1)
        results = gamble(client=client, seeds=2, workers=1)
    assert results.equals(gamble(seeds=2, workers=1))
    for text in (*said, capsys.readouterr().err):
        assert text.count("Waiting for a worker") == 1


def test_highs_without_a_cpu_device_says_what_to_set(monkeypatch):
    def only_a_gpu(backend=None):
        raise RuntimeError(f"Unknown backend {backend}")

    monkeypatch.setattr(jax, "local_devices", only_a_gpu)
    monkeypatch.setattr(type(jax.config), "values", jax.config.values | {"jax_platforms": "cuda"})
    with pytest.raises(ValueError, match="Set JAX_PLATFORMS=cuda,cpu"):
        mp.solve(np.full(7, 1 / 7), np.eye(7), np.eye(7), solver=mp.ExactLP())


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        (
            "0::/job/step",
            {
                "job/cpu.max": "50000 100000",
                "job/memory.max": "1000000",
                "job/step/memory.max": "max",
            },
        ),
        (
            "4:memory:/job\n1:cpu,cpuacct:/",
            {
                "cpu/cpu.cfs_quota_us": "100000",
                "cpu/cpu.cfs_period_us": "100000",
                "memory/job/memory.limit_in_bytes": "1000000",
            },
        ),
    ],
)
def test_a_machine_is_sized_to_its_quota(tmp_path, monkeypatch, membership, files):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | {"proc/self/cgroup": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(quotas, "_ROOT", tmp_path)
    assert (quotas.host_cores(), quotas.host_memory()) == (1, 1_000_000)


def test_named_environments_reach_a_worker_with_the_same_structure():
    for name in ("ride_sharing", "contextual", "continuous_state"):
        env = mp.make(name)
        assert jax.tree.structure(pickle.loads(pickle.dumps(env))) == jax.tree.structure(env)
