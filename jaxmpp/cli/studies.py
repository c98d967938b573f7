"""Commands for regret studies."""

import contextlib
import os
import sys
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

import jaxmpp as mp
from jaxmpp.cli.printing import say, show

if TYPE_CHECKING:  # slow to import
    import xarray as xr

Results = Annotated[Path, Argument(metavar="DIR", help="A results folder.")]
Number = Annotated[int | None, Option("--study", help="From `history`. [default: the latest]")]
RequireGpu = Annotated[bool, Option("--require-gpu", help="Refuse to fall back to the CPU.")]


def run(
    study: Annotated[Path, Argument(help="A TOML file.")],
    out: Annotated[Path | None, Option(help="The results folder. [default: runs/STUDY]")] = None,
    seeds: Annotated[int | None, Option(help="In place of the study's.")] = None,
    episodes: Annotated[int | None, Option(help="In place of the study's.")] = None,
    scheduler: Annotated[str | None, Option(help="The address of a Dask scheduler.")] = None,
    workers: Annotated[int | None, Option(help="Blocks at once. [default: all cores]")] = None,
    save_every: Annotated[float, Option(help="Seconds between saves of a block.")] = 30.0,
    require_gpu: RequireGpu = False,
) -> None:
    """Run what a study's folder lacks, and save its results and a plot."""
    from jaxmpp.analysis.report import plottable
    from jaxmpp.cli.study_file import read_study

    if scheduler:  # the workers need the GPUs, and may be on this machine
        import jax

        jax.config.update("jax_platforms", "cpu")
    out = out or Path("runs", study.stem)
    arguments = read_study(study, seeds=seeds, episodes=episodes)
    with _client(scheduler) as client, warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*failed numerically")  # printed with the summary
        try:
            results = mp.sweep(
                **arguments,
                out=out,
                client=client,
                workers=workers,
                save_every=save_every,
                require_gpu=require_gpu,
            )
        except KeyboardInterrupt:
            say(
                f"Interrupted. The work so far is in {out}, and the same command resumes it.",
                file=sys.stderr,
                flush=True,
            )
            os._exit(130)  # a worker that is compiling cannot be stopped, so do not wait for it
    _summarise(results)
    mp.plot_regret(plottable(results)).savefig(out / "regret.png")
    say(f"\nResults are in {out}, and the plot is {out / 'regret.png'}.")


def report(folder: Results, study: Number = None) -> None:
    """Write one self-contained HTML page about a results folder."""
    results = _load(folder, study)
    mp.report(results, folder / "report.html", folder.resolve().name)
    _summarise(results)
    say(f"\nThe report is {folder / 'report.html'}.")


def export(
    folder: Results,
    file: Annotated[Path, Argument(help="A .csv for every run, or a .tex for the summary.")],
    study: Number = None,
) -> None:
    """Write a results folder as a tidy CSV, or its summary as a LaTeX table."""
    from jaxmpp.analysis.export import to_csv, to_latex

    results = _load(folder, study)
    (to_latex if file.suffix.lower() == ".tex" else to_csv)(results, file)
    _warn(results)


def history(folder: Results) -> None:
    """List the studies that a results folder has held."""
    from jaxmpp.sweeps.results import history

    show(history(folder).reset_index())


def envs() -> None:
    """List the named environments and their settings."""
    from jaxmpp.envs import registry

    for name in registry.names():
        settings = ", ".join(f"{key}={value!r}" for key, value in registry.settings(name).items())
        say(f"{name}\n    {registry.summary(name)}\n    {settings}")


def check(
    require_gpu: RequireGpu = False,
    seeds: Annotated[int | None, Option(help="[default: to suit the device]")] = None,
    full: Annotated[
        bool, Option("--full", help="Time all that a GPU would, on a CPU too.")
    ] = False,
) -> None:
    """Check and time the product on this machine's device."""
    from jaxmpp.analysis.selfcheck import self_check

    passed = True
    for line, is_good in self_check(require_gpu, seeds, full):
        say(f"{'' if is_good is None else 'ok' if is_good else 'FAIL':4} {line}", flush=True)
        passed &= is_good is None or is_good
    raise typer.Exit(0 if passed else 1)


def _client(scheduler: str | None) -> contextlib.AbstractContextManager:
    if scheduler is None:
        return contextlib.nullcontext()
    try:
        from distributed import Client
    except ImportError:
        raise ValueError('--scheduler needs Dask. Install the extra "jaxmpp[dask]".') from None
    try:
        return Client(scheduler)
    except ValueError as error:
        raise ValueError(
            f"--scheduler must be an address such as tcp://HOST:8786 ({error})."
        ) from None


def _load(folder: Path, study: int | None) -> "xr.Dataset":
    with warnings.catch_warnings(action="ignore"):  # `_warn` prints them plainly
        return mp.load(folder, study)


def _summarise(results: "xr.Dataset") -> None:
    from jaxmpp.analysis.statistics import readable

    show(readable(mp.summary(results)))
    _warn(results)


def _warn(results: "xr.Dataset") -> None:
    for name in ("missing", "failed"):
        if name in results.attrs:
            say(f"Warning: {results.attrs[name]}", file=sys.stderr)
