"""How many runs go in a block, and whether a sweep fits at all."""

import math

import numpy as np

from jaxmpp.runs.periods import CHUNK
from jaxmpp.sweeps.devices import Machine
from jaxmpp.sweeps.series import Job

chosen: dict[str, int] = {}  # a "size" for `jaxmpp check` to try
_CPU_BLOCK_BYTES = 2**25
_HEAVY_BYTES = 2**20  # more than eight such runs leave the cache, and a pair gains nothing
# The sizes on one device, and an episode's fixed cost in runs.
_CPU = (2 ** np.arange(1, 7), 5)
_ACCELERATOR = (2 ** np.arange(6, 16), 2048)
# A short sweep of few seeds mostly waits for the compiler, so all such sweeps share one size.
_FEW_SEEDS, _FEW_EPISODES, _SHARED_SIZE = 48, 2e6, 16


def bytes_per_run(job: Job) -> int:
    """An estimate of the memory that one run needs while it is advancing."""
    env, state = job.program.parts[0], job.program.facts.state
    scratch = env.scratch_bytes() + (128 * CHUNK * env.public.horizon if job.growth else 0)
    carried = sum(math.prod(shape) * np.dtype(dtype).itemsize for shape, dtype in state)
    return 3 * carried + scratch + (2 * job.source.bytes if job.source.maker else 0)


def block_size(
    runs: int, seeds: int, episodes: int, each: int, machine: Machine, workers: int
) -> int:
    """The power of two that should finish soonest, given that a run needs `each` bytes."""
    if each > machine.memory:
        raise ValueError(
            f"One run needs about {in_units(each)}, and the {machine.kind} has "
            f"{in_units(machine.memory)}. Use fewer states, outcomes or steps."
        )
    is_cpu, lanes = machine.platform == "cpu", workers * machine.devices
    (sizes, overhead), budget = (
        (_CPU, _CPU_BLOCK_BYTES) if is_cpu else (_ACCELERATOR, machine.memory // 2)
    )
    most = 2 ** int(math.log2(max(1, budget // each)))
    if is_cpu and each >= _HEAVY_BYTES:
        most = 1 if most < 4 else min(most, 8)
    is_short = seeds <= _FEW_SEEDS and seeds * episodes <= _FEW_EPISODES
    if is_cpu and is_short and _SHARED_SIZE / 2 < runs <= 8 * _FEW_SEEDS:
        sizes = sizes[sizes <= max(2, min(_SHARED_SIZE, 32 // lanes))][-1:]
    elif is_cpu and (runs == 1 or each >= 2**18):
        sizes = np.append(1, sizes)
    sizes = np.minimum(chosen.get("size", sizes), [most])
    rounds = np.maximum(np.ceil(runs / sizes / machine.devices) / workers, 1)
    return int(sizes[np.argmin(rounds * (sizes + overhead))]) * machine.devices


def in_units(count: float) -> str:
    return f"{count / 2**30:,.1f} GB" if count >= 2**30 else f"{max(count / 2**20, 1):,.0f} MB"
