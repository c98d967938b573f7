"""A Dask cluster as a pool. A block stays on one worker, and starts from its last save if lost."""

import collections
import functools
import time
import uuid
from concurrent import futures
from typing import Any, NamedTuple

import jax

from jaxmpp.core.recent import Recent
from jaxmpp.core.workarounds import switch
from jaxmpp.sweeps import shipping
from jaxmpp.sweeps.blocks import Progress, Runner
from jaxmpp.sweeps.devices import Machine
from jaxmpp.sweeps.pools import Bench, Report, Slice
from jaxmpp.sweeps.programs import program_for
from jaxmpp.sweeps.progress import announce
from jaxmpp.sweeps.series import Job

_benches = Recent(16)  # on a worker, by sweep


class Parcel(NamedTuple):
    """A job on its way to a worker, with what the worker must find that it computes."""

    token: str
    program_token: str
    content: bytes
    digest: str
    workarounds: str  # that the digest was taken under


class Cluster:
    slice_seconds, spare = 5.0, 0

    def __init__(self, client: Any, workers: int | None, require_gpu: bool) -> None:
        self._client, self._workers, self._token = client, workers, uuid.uuid4().hex
        self._require_gpu, self._machines = require_gpu, dict[str, Machine]()
        self._homes: dict[int, str] = {}  # the worker that holds each block, or "" for any
        self._sent: dict[futures.Future, str] = {}  # each unanswered order, with its worker
        self._parcel = functools.lru_cache(maxsize=32)(_parcel)
        self._threads, self._ask_at, self._last = dict[str, int](), 0.0, 0
        self._is_waiting = False
        # An adaptive cluster starts a worker only for a task, and keeps one that holds a result.
        self._demand = client.submit(int, pure=False)
        try:
            self.workers()
            while not self._machines:
                time.sleep(0.1)
                self.workers()
        except BaseException:
            self._demand.release()
            raise
        self.machine = min(self._machines.values(), key=lambda machine: machine.memory)
        # The client only traces. This has no effect once JAX has started, as it has on a worker.
        if not jax.config.values["jax_platforms"]:
            jax.config.update("jax_platforms", "cpu")

    def workers(self) -> int:
        if time.monotonic() > self._ask_at:
            self._refresh()
        if joined := [address for address in self._threads if address not in self._machines]:
            for address, machine in self._run(Machine.here, workers=joined).items():
                if self._require_gpu:
                    machine.require_gpu(f" on the worker {address}")
                self._machines[address] = machine
        return self._workers or max(1, sum(self._threads.values()))

    def _refresh(self) -> None:
        self._threads, self._ask_at = self._client.nthreads(), time.monotonic() + 1
        if not self._threads and not self._is_waiting:
            announce(f"Waiting for a worker to join Dask at {self._client.scheduler.address}.")
        self._is_waiting = not self._threads
        # Despite `allow_other_workers`, Dask never gives a waiting task to a worker that joins
        # later, unless the task names that worker.
        for sent, home in self._sent.copy().items():
            if home and home not in self._threads:
                sent.cancel()

    def submit(self, job: Job, order: Slice) -> futures.Future[Any]:
        if order.task:
            self._last = order.task.episodes
        if order.block not in self._homes:
            load = collections.Counter(self._homes.copy().values())
            self._homes[order.block] = min(
                self._threads,
                key=lambda address: load[address] / self._threads[address],
                default="",
            )
        home = self._homes[order.block]
        choice = {"workers": [home], "allow_other_workers": True} if home else {}
        executor = self._client.get_executor(pure=False, **choice)
        sent = executor.submit(_work, self._token, order, order.task and self._parcel(job))
        received: futures.Future = futures.Future()

        def arrive(sent: futures.Future) -> None:
            del self._sent[sent]
            if sent.cancelled():
                # Dask places it next, and so gives up on a block that kills every worker.
                self._homes[order.block] = ""
                received.set_result(None)
                return
            try:
                report, self._homes[order.block] = sent.result()
                if report is None or report.reached == self._last:
                    del self._homes[order.block]
                received.set_result(report)
            except BaseException as error:
                received.set_exception(error)

        self._sent[sent] = home
        sent.add_done_callback(arrive)
        return received

    def unfinished(self) -> dict[int, Progress]:
        found = [x for held in self._run(_unfinished, self._token).values() for x in held.items()]
        return dict(sorted(found, key=lambda entry: entry[1].reached))

    def close(self) -> None:
        if self._client.status == "running":
            self._demand.release()
            for future in self._sent.copy():
                future.cancel()
            self._client.run(_forget, self._token, on_error="ignore")

    def _run(self, function: Any, *arguments: Any, **choice: Any) -> dict[str, Any]:
        """A result from each worker, but for one that is lost meanwhile."""
        found = self._client.run(function, *arguments, on_error="return", **choice)
        for result in found.values():
            if isinstance(result, Exception) and not isinstance(result, OSError):
                raise result
        return {address: x for address, x in found.items() if not isinstance(x, Exception)}


def _parcel(job: Job) -> Parcel:
    program = job.program
    content = shipping.packed((program.parts, job.source, job.growth))
    return Parcel(uuid.uuid4().hex, program.token, content, program.facts.digest, switch.target())


def _work(sweep: str, order: Slice, parcel: Parcel | None) -> tuple[Report | None, str]:
    from distributed import get_worker

    bench, address = _benches.get(sweep, Bench), get_worker().address

    def opened() -> Runner:
        assert parcel and order.task
        with jax.enable_x64(order.task.x64):
            parts, source, growth = shipping.unpacked(parcel.content)
            program = bench.runners.get(parcel.program_token, lambda: program_for(parts))
            twin = program
            if parcel.workarounds != switch.target():  # as when the client has no GPU
                with switch.choice(parcel.workarounds):
                    twin = program_for(parts)
        if twin.facts.digest != parcel.digest:
            raise ValueError(
                f"On the worker {address}, {type(parts[1]).__name__} computes something other than "
                "it does here. Give the workers the same packages, files and JAX settings, and "
                "restart them."
            )
        return Runner(Job(program, source, growth))

    return bench.work(order, lambda: bench.runners.get(parcel and parcel.token, opened)), address


def _unfinished(sweep: str) -> dict[int, Progress]:
    return _benches.get(sweep, Bench).unfinished()


def _forget(sweep: str) -> None:
    bench = _benches.get(sweep, Bench)
    bench.blocks.clear()
    bench.runners.clear()
