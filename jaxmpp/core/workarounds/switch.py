"""The one switch for all the workarounds."""

import contextlib
import os
from collections.abc import Iterator

import jax

from jaxmpp.core import checks

_CHOICES = ("auto", "cpu", "gpu", "off")
# JAX keys its caches by this too, so no trace outlives the choice that it was made under.
choice = jax.make_user_context(os.environ.get("JAXMPP_WORKAROUNDS") or "auto")


def target() -> str:
    """Whose workarounds apply: "cpu", "gpu", or "off" for none."""
    if choice.value == "auto":
        return "cpu" if jax.default_backend() == "cpu" else "gpu"
    checks.require_one_of("JAXMPP_WORKAROUNDS", choice.value, _CHOICES)
    return choice.value


@contextlib.contextmanager
def workarounds(which: str) -> Iterator[None]:
    """A context that chooses the compiler workarounds of the whole process.

    Args:
        which: "off" for plain JAX, which is slower; "cpu" or "gpu" for those of that device,
            whichever device runs them; or "auto" for those of JAX's default device. The default
            is the variable `JAXMPP_WORKAROUNDS`, or else "auto".
    """
    checks.require_one_of("workarounds", which, _CHOICES)
    before = choice.get_global()
    choice.set_global(which)
    try:
        yield
    finally:
        choice.set_global(before)
