"""The `jaxmpp` command. Heavy imports wait until a command needs them."""

import atexit
import contextlib
import gc
import io
import os
import sys
from pathlib import Path

import typer

from jaxmpp.cli import advice, studies
from jaxmpp.cli.printing import say
from jaxmpp.cli.refusals import is_refusal

app = typer.Typer(
    help="Markov persuasion processes: regret studies, and policies from your own tables.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for command in (
    studies.run,
    studies.report,
    studies.export,
    studies.history,
    studies.envs,
    studies.check,
    advice.design,
    advice.audit,
):
    app.command()(command)


@app.callback()
def configure_jax() -> None:
    keep_compiled_programs()
    # HiGHS's callback needs a CPU device. The first platform in the list stays the default.
    if (platforms := os.environ.get("JAX_PLATFORMS")) and "cpu" not in platforms.split(","):
        os.environ["JAX_PLATFORMS"] = f"{platforms},cpu"


def keep_compiled_programs() -> None:
    # JAX reads these settings as it is imported. An empty folder name turns its cache off.
    if "jax" in sys.modules or "JAX_COMPILATION_CACHE_DIR" in os.environ:
        return
    with contextlib.suppress(OSError, RuntimeError):  # there may be no home to write in
        folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "jaxmpp")
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if _is_private(folder):  # JAX runs whatever it finds there
            os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder)
            os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
            os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", str(2**30))
            _add_access_times(folder)


def _add_access_times(folder: Path) -> None:
    """JAX 0.10 writes none without a limit on size, and with one it fails where any is missing."""
    names = set(os.listdir(folder))
    for name in names:
        if name.endswith("-cache") and (stamp := name.removesuffix("cache") + "atime") not in names:
            (folder / stamp).touch()  # an empty one is the oldest, and is evicted first


def _is_private(folder: Path) -> bool:
    status = folder.stat()
    is_mine = os.name == "nt" or (status.st_uid == os.getuid() and not status.st_mode & 0o022)
    return is_mine and os.access(folder, os.W_OK)


def main() -> None:
    gc.set_threshold(1_000_000)  # imports and tracing make many objects, and little garbage
    atexit.register(gc.freeze)  # nor need any be collected as the process ends
    if isinstance(sys.stdout, io.TextIOWrapper):  # a label may hold what the terminal cannot show
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app()
    except Exception as error:
        if not is_refusal(error):
            raise
        message = str(error) or "There is not enough memory."
        if isinstance(error, OSError) and error.strerror:
            message = f"{error.filename}: {error.strerror}." if error.filename else error.strerror
        say(f"Error: {message}", file=sys.stderr)
        sys.exit(1)
