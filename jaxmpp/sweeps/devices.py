"""The machine that a sweep runs on."""

import contextlib
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxmpp.sweeps.quotas import host_cores, host_memory


class Machine(NamedTuple):
    platform: str
    kind: str
    devices: int
    cores: int
    memory: int  # bytes, of one device

    @classmethod
    def here(cls) -> "Machine":
        device = jax.local_devices()[0]
        memory = (device.memory_stats() or {}).get("bytes_limit", host_memory())
        return cls(
            device.platform, device.device_kind, jax.local_device_count(), host_cores(), memory
        )

    def require_gpu(self, where: str = "") -> None:
        if self.platform == "cpu":
            mend = 'Install "jax[cuda13]", or do not require one.'
            raise ValueError(f"JAX finds no GPU{where}. {mend}")

    @property
    def threads(self) -> int:
        """XLA runs small kernels on one core, so each core of a CPU gets its own block."""
        return max(1, self.cores // self.devices) if self.platform == "cpu" else 1


def on_the_host() -> Any:
    """A context in which new arrays stay off any GPU."""
    try:
        return jax.default_device(jax.local_devices(backend="cpu")[0])
    except RuntimeError:  # JAX_PLATFORMS leaves the CPU out
        return contextlib.nullcontext()


def shardings(devices: list) -> tuple[NamedSharding, NamedSharding]:
    """For what the runs share, and for what they do not."""
    mesh = Mesh(np.array(devices), ("runs",))
    return NamedSharding(mesh, PartitionSpec()), NamedSharding(mesh, PartitionSpec("runs"))


def placed(shared: Any, batch: Any) -> tuple[Any, Any]:
    """Both on the local devices, as `across_devices` takes them."""
    if jax.local_device_count() == 1:
        return jax.device_put((shared, batch), jax.local_devices()[0])
    return jax.device_put((shared, batch), shardings(jax.local_devices()))


def across_devices(function: Callable, devices: list) -> Callable:
    """Split `function(shared, batch) -> (shared, batch)` over the devices.

    Each device then runs its own loops, and never waits for another's slowest problem.
    """
    if len(devices) == 1:
        return function
    whole, split = shardings(devices)
    specs = (whole.spec, split.spec)
    return jax.shard_map(
        function, mesh=whole.mesh, in_specs=specs, out_specs=specs, check_vma=False
    )
