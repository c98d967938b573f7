"""A sweep's program, compiled for H100s on a machine that has none. Nothing is run or timed."""

import importlib.util
import os
import re
import sys
from typing import Any

os.environ |= {"JAX_PLATFORMS": "cpu", "JAX_SKIP_CUDA_CONSTRAINTS_CHECK": "1"}

import jax
import numpy as np
from jax.experimental.topologies import get_topology_desc

import jaxmpp as mp
from experiments.benchmarks.kernels import main_loop
from experiments.benchmarks.timing import row, table
from experiments.opps_instances import random_instance
from jaxmpp.runs.checkpoints import MOST_CHECKPOINTS
from jaxmpp.runs.recording import Recorded
from jaxmpp.sweeps.devices import shardings
from jaxmpp.sweeps.programs import Inputs, TracedLoop, leaves_of

# An H100 SXM, as XLA's `GpuTargetConfigProto` describes a device.
H100 = f"""
    platform_name: "CUDA" device_description_str: "NVIDIA H100 80GB HBM3"
    runtime_version {{ major: 13 }} dnn_version_info {{ major: 9 minor: 7 }}
    gpu_device_info {{
        cuda_compute_capability {{ major: 9 }} core_count: 132 fpus_per_core: 128
        clock_rate_ghz: 1.98 memory_bandwidth: 3352320000000
        device_memory_size: 84978434048 l2_cache_size: {50 * 2**20}
        threads_per_warp: 32 threads_per_block_limit: 1024 threads_per_core_limit: 2048
        registers_per_block_limit: {2**16} registers_per_core_limit: {2**16}
        shared_memory_per_block: {48 * 2**10} shared_memory_per_block_optin: {227 * 2**10}
        shared_memory_per_core: {228 * 2**10}
        block_dim_limit_x: {2**31 - 1} block_dim_limit_y: 65535 block_dim_limit_z: 65535
    }}"""


def jobs() -> dict[str, tuple]:
    """Each one's environment, learner, seeds on a device, and devices."""
    small, op4, many, few = mp.make("random_tabular"), mp.OP4(), 32_768, 1024
    tables = {x: getattr(small, x) for x in ("prior", "sender", "transition", "initial")}
    types = mp.Types([0.5, 0.5], np.stack([small.receiver, small.receiver[..., ::-1]]))
    drifting = mp.Drifting(lambda episode: mp.make("judge", guilt=0.3 + 0.1 * (episode % 2)))
    return {
        "small": (small, op4, many, 1),
        "small, on eight devices": (small, op4, many, 8),
        "small, with 64 seeds": (small, op4, 64, 1),
        "small, with exact solves": (small, mp.OP4(solver=mp.Pivoting()), many, 1),
        "small, with the L1 ball": (small, mp.OP4.textbook(10_000), many, 1),
        "large": (mp.make("random_tabular", family="large"), op4, few, 1),
        "two types of receiver": (mp.tabular(receiver=types, **tables), op4, few, 1),
        "receivers who learn": (small.with_receivers("no_regret"), op4, many, 1),
        "hidden payoffs, with OPPS": (random_instance(), mp.OPPS(), many, 1),
        "drifting": (drifting, op4, many, 1),
        "`contextual`": (mp.make("contextual"), op4, many, 1),
        "`linear`": (mp.make("linear"), op4, few, 1),
        "`linear`, on eight devices": (mp.make("linear"), op4, few, 8),
        "`continuous_state`": (mp.make("continuous_state"), op4, few, 1),
    }


def compiled(env: Any, learner: Any, seeds: int, count: int) -> Any:
    devices = get_topology_desc("h100", "cuda", topology=f"1x1x{count}", target_config=H100).devices
    program, zero = TracedLoop((env, learner, Recorded())), np.int32(0)
    tables, settings = leaves_of(env), leaves_of(learner)
    shared = Inputs(
        env=tables,
        reference=program.references(tables, False),
        schedule=settings,
        checkpoints=np.zeros(MOST_CHECKPOINTS, np.int32),
        limits=(zero, zero, zero, np.False_),
    )
    state = [jax.ShapeDtypeStruct(*leaf) for leaf in program.facts.state]
    own = Inputs(learner=settings, seed=np.uint32(0), state=state)

    def placed(tree: Inputs, runs: tuple, sharding: Any) -> tuple:
        def shape(x: Any) -> jax.ShapeDtypeStruct:
            return jax.ShapeDtypeStruct((*runs, *x.shape), x.dtype, sharding=sharding)

        return tuple(jax.tree.map(shape, tree))

    arguments = map(placed, (shared, own), [(), (seeds * count,)], shardings(devices))
    return jax.jit(program.block(devices)).lower(*arguments).compile()


def main() -> None:
    counts = ("Kernels", "kB a seed", "Waits", "Exchanges", "Memory, kB a seed")
    table("An ordinary episode, as compiled for an H100", "Job", "Seeds on a device", *counts)
    for name, (env, learner, seeds, devices) in jobs().items():
        with mp.workarounds("gpu"):
            program = compiled(env, learner, seeds, devices)
        text, memory = program.as_text(), program.memory_analysis()
        kernels, moved, waits = main_loop(text)
        exchanges = len(re.findall(r" (all-|collective-|reduce-scatter)[\w-]*\(", text))
        held = sum(getattr(memory, f"{x}_size_in_bytes") for x in ("argument", "output", "temp"))
        moved, held = (f"{x / seeds / 1e3:,.0f}" for x in (moved, held))
        row([name, f"{seeds:,}", kernels, moved, waits, exchanges, held])


if __name__ == "__main__":
    if importlib.util.find_spec("jax_cuda13_plugin"):
        main()
    else:
        parts = [f"jax-cuda13-{part}=={jax.__version__}" for part in ("plugin", "pjrt")]
        mend = f"pip install --target FOLDER {' '.join(parts)} nvidia-cuda-nvcc"
        print(f"h100 was skipped. Run `{mend}`, and set PYTHONPATH=FOLDER.", file=sys.stderr)
